"""The peers of `periodic` and `response`: shooting with SciPy's compiled integrators, and PyCont-Lite.

The shooting is tuned by hand as an expert would: scalar arithmetic, analytic Jacobians, a transient that is just long
enough, and a loose tolerance for Newton's first step. A `planar(t, x, y, p)` returns the field, its Jacobian by rows,
and its derivative by p. A driven one has the period 2π.
"""

import math

import numpy as np
import scipy.integrate
import scipy.optimize


def van_der_pol(t, x, y, mu):
    return y, mu * (1 - x * x) * y - x, 0, 1, -2 * mu * x * y - 1, mu * (1 - x * x), 0, 0


def brusselator(t, x, y, b):
    q = x * x * y
    return 1 + q - (b + 1) * x, b * x - q, 2 * x * y - b - 1, x * x, b - 2 * x * y, -x * x, 0, 0


def fitzhugh(t, v, w, current):
    return v - v**3 / 3 - w + current, 0.08 * (v + 0.7 - 0.8 * w), 1 - v * v, -1, 0.08, -0.064, 0, 0


def duffing(damping, cubic, force):
    def planar(t, x, y, w):
        g = (force * math.cos(t) - damping * y - x - cubic * x**3) / w
        return y / w, g, 0, 1 / w, -(1 + 3 * cubic * x * x) / w, -damping / w, -y / w / w, -g / w

    return planar


def integrate(method, function, start, end, tol):
    if method == "LSODA":
        return scipy.integrate.odeint(function, start, [0, end], rtol=tol, atol=tol, tfirst=True, mxstep=10**6)[-1]
    solver = scipy.integrate.ode(function).set_integrator("dop853", rtol=tol, atol=tol, nsteps=10**6)
    return solver.set_initial_value(start).integrate(end)


def monodromy(method, planar, p, state, period, tol, by_parameter=False):
    """The state after a period, and its Jacobian by the first state and perhaps by p."""

    def variational(t, z):
        x, y, a, c, b, d = z.tolist()
        f, g, fx, fy, gx, gy, _, _ = planar(t, x, y, p)
        return [f, g, fx * a + fy * c, gx * a + gy * c, fx * b + fy * d, gx * b + gy * d]

    def with_parameter(t, z):
        x, y, a, c, b, d, u, v = z.tolist()
        f, g, fx, fy, gx, gy, fp, gp = planar(t, x, y, p)
        return [
            f,
            g,
            fx * a + fy * c,
            gx * a + gy * c,
            fx * b + fy * d,
            gx * b + gy * d,
            fx * u + fy * v + fp,
            gx * u + gy * v + gp,
        ]

    function, sensitivities = (with_parameter, [1, 0, 0, 1, 0, 0]) if by_parameter else (variational, [1, 0, 0, 1])
    end = integrate(method, function, [*state, *sensitivities], period, tol)
    return end[:2], end[2:].reshape(-1, 2).T


def limit_cycle(method, tol, planar, p, start, duration):
    """The period. A transient gives the last two peaks, and Newton's method starts from there."""
    times = np.linspace(0, duration, 400)
    path = scipy.integrate.odeint(
        lambda z, t: planar(t, *z.tolist(), p)[:2], start, times, rtol=1e-5, atol=1e-7, mxstep=10**6
    )
    x = path[:, 0] - path[200:, 0].mean()
    *_, first, second = np.flatnonzero((x[:-1] < 0) & (x[1:] >= 0))
    period = times[second] - times[first]
    state = path[first + (second - first) // 4]  # On the slow part, if there is one, where Newton's method is at ease.
    own_tol = max(tol, 1e-6)
    for _ in range(12):
        end, matrix = monodromy(method, planar, p, state, period, own_tol)
        jacobian = np.block(
            [
                [matrix - np.eye(2), np.array(planar(0, *end, p)[:2])[:, None]],
                [np.array([*planar(0, *state, p)[:2], 0])],
            ]
        )
        step = np.linalg.solve(jacobian, np.append(state - end, 0))
        state = state + step[:2]
        period += step[2]
        size = max(abs(step[:2]).max(), abs(step[2]) / period)
        if own_tol == tol and size < 1e-6:
            break
        own_tol = tol if size < 1e-2 else own_tol
    return period


def folds(method, tol, planar, low, high, length=0.05):
    """Pseudo-arclength continuation of a driven orbit with steps of one length, and Brent's method for its folds."""

    def corrected(z, normal):
        for own_tol in (1e-6, *[tol] * 8):
            end, matrix = monodromy(method, planar, z[2], z[:2], 2 * math.pi, own_tol, by_parameter=True)
            jacobian = np.vstack([matrix - np.eye(2, 3), normal])
            step = np.linalg.solve(jacobian, np.append(z[:2] - end, 0))
            z = z + step
            if own_tol == tol and abs(step).max() < 1e-5:
                break
        tangent = np.linalg.solve(jacobian, [0, 0, 1])
        return z, tangent / np.linalg.norm(tangent)

    found = []
    z, tangent = corrected(np.array([0, 0, low]), np.array([0, 0, 1.0]))
    while z[2] < high:
        following, next_tangent = corrected(z + length * tangent, tangent)
        if tangent[2] * next_tangent[2] < 0:
            at = lambda s, z=z, tangent=tangent: corrected(z + s * tangent, tangent)  # noqa: E731
            found.append(at(scipy.optimize.brentq(lambda s, at=at: at(s)[1][2], 0, length, xtol=1e-6))[0][2])
        z, tangent = following, next_tangent
    return found


def pycont_folds(residuals, start, low, high, length):
    """The folds that PyCont-Lite finds, with its other searches switched off."""
    import pycont

    options = {
        "initial_directions": "increase_p",
        "param_max": high,
        "tolerance": 1e-10,
        "bifurcation_detection": False,
        "analyze_stability": False,
    }
    result = pycont.arclengthContinuation(
        residuals, start, low, 1e-6, length, length / 5, 2000, options, pycont.Verbosity.OFF
    )
    return [event.p for event in result.events if event.kind == "LP"]


def pycont_driven_folds(tol, planar, low, high):
    def residuals(state, p):
        return integrate("dop853", lambda t, z: planar(t, *z.tolist(), p)[:2], state, 2 * math.pi, tol) - state

    return pycont_folds(residuals, scipy.optimize.fsolve(residuals, [0.5, 0], (low,), xtol=1e-12), low, high, 0.05)
