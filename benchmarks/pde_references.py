"""Reference solutions for Burgers' and the Allen-Cahn equation, by methods that share nothing with `oscjax.solve`.

Each returns `[times, points]` on the grid `T`, `X`, and takes its resolution, so that convergence can be shown.
"""

import numpy as np
from scipy import fft

X, T = np.linspace(-1, 1, 1025), np.linspace(0, 1, 101)


def burgers(nodes=512, x=X, times=T):
    """u_t + u u_x = nu u_xx from -sin(pi x), nu = 0.01/pi, by the Cole-Hopf integral and the trapezoidal rule.

    u = -<sin(pi y)>, weighted by exp(-z^2 - cos(pi y) / (2 pi nu)) over z, where y = x - z sqrt(4 nu t).
    """
    nu, z, rows = 0.01 / np.pi, np.linspace(-13, 13, nodes), []  # The cosine can outweigh exp(-z^2) only to |z| = 10.
    for t in times:
        y = x[:, None] - z * np.sqrt(4 * nu * t)
        weights = np.exp(-(z**2) - np.cos(np.pi * y) / (2 * np.pi * nu))
        rows.append(-(np.sin(np.pi * y) * weights).sum(axis=1) / weights.sum(axis=1))
    return np.array(rows)


def allen_cahn(modes=8192, steps=20):
    """u_t = 1e-4 u_xx + 5u - 5u^3 from x^2 cos(pi x), periodic, by a cosine series and exponential Runge-Kutta.

    `steps` is for each interval of `T`. The series starts from the exact coefficients, since the slope jumps at the
    ends and sampling would alias.
    """
    k, h = np.arange(modes + 1), (T[1] - T[0]) / steps
    m = np.array([k - 1, k + 1])
    series = np.where(m == 0, 2 / 3, 4 * (-1.0) ** m / (np.pi * np.where(m == 0, 1, m)) ** 2).sum(axis=0) / 4
    rate = -1e-4 * h * (np.pi * k) ** 2
    z = rate[:, None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)  # Means over a circle avoid cancellation.
    e, whole, half = np.exp(z), np.exp(rate), np.exp(rate / 2)
    first, middle, last = -4 - z + e * (4 - 3 * z + z**2), 2 + z + e * (z - 2), -4 - 3 * z - z**2 + e * (4 - z)
    q, *weights = (h * (w / z**3).mean(axis=1).real for w in ((np.exp(z / 2) - 1) * z**2, first, middle, last))

    def reaction(series):
        u = fft.dct(series, 1)
        return fft.idct(5 * u - 5 * u**3, 1)

    rows = [X**2 * np.cos(np.pi * X)]
    for _ in T[1:]:
        for _ in range(steps):
            now = reaction(series)
            a = half * series + q * now
            at_a = reaction(a)
            at_b = reaction(half * series + q * at_a)
            at_c = reaction(half * a + q * (2 * at_b - now))
            series = whole * series + weights[0] * now + 2 * weights[1] * (at_a + at_b) + weights[2] * at_c
        rows.append(fft.dct(series, 1)[np.rint(np.abs(X) * modes).astype(int)])
    return np.array(rows)
