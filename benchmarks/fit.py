"""`fit` against SciPy, HOBIT, Astropy and bicfit, and our least squares against Optimistix.

    python -m benchmarks.fit [scale] [single] [batch] [statistics] [coverage] [peers] [solver]

`batch` needs only SciPy, and uses the GPU if there is one.
"""

import functools
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import curve_fit
from scipy.signal import butter, lfilter

import oscjax
from benchmarks.timing import ROOT, best, fresh, table, timed
from experiments import sine_fit

X = sine_fit.X
STEADY = {"modes": 1, "damped": False}


def draws(count, seed=1):
    return sine_fit.drawn(sine_fit.Settings(draws=count), np.random.default_rng(seed))


def cosine(x, offset, amplitude, omega, phase, decay=None):
    return offset + (amplitude if decay is None else amplitude * np.exp(-decay * x)) * np.cos(omega * x + phase)


def cosine_jacobian(x, offset, amplitude, omega, phase):
    slope = -amplitude * np.sin(omega * x + phase)
    return np.array([np.ones_like(x), np.cos(omega * x + phase), x * slope, slope]).T


def from_fft(x, y, jacobian=None, damped=False):
    """curve_fit from the peak of an FFT that is padded four times, so that it finds the right frequency."""
    spectrum = np.fft.rfft(y - y.mean(), 4 * len(y))
    peak = abs(spectrum).argmax()
    omega = 2 * np.pi * peak / (4 * len(y) * (x[1] - x[0]))
    guess = [y.mean(), 2 * abs(spectrum[peak]) / len(y), omega, np.angle(spectrum[peak]) - omega * x[0]]
    return curve_fit(cosine, x, y, [*guess, 0.0] if damped else guess, jac=jacobian)[0]


def loop(x, signals, **options):
    return np.array([from_fft(x, y, **options) for y in signals])


def batch():
    random = np.random.default_rng(0)
    large = 10_000 if jax.default_backend() == "cpu" else 200_000
    cases = ((100, 1000, False), (100, large, False), (1000, 1000, False), (200, 2000, True))
    rows = [batch_row(random, samples, count, damped) for samples, count, damped in cases]
    columns = ("signals × samples", "first call, s", "oscjax, µs each", "curve_fit, µs", "ratio", "same ω")
    table("Batches", columns, rows)


def batch_row(random, samples, count, damped, compared=300):
    """One call on `count` signals, against a loop of curve_fit over the first few."""
    x = np.linspace(-5, 5, samples)
    omega = random.uniform(3 if damped else 1, 10, (count, 1))
    phase = random.uniform(-np.pi, np.pi, (count, 1))
    y = cosine(x, 10, 5, omega, phase, 0.2 if damped else 0) + 1.5 * random.normal(size=(count, samples))
    call = functools.partial(oscjax.fit, x, y, modes=1, damped=damped)
    first, ring = timed(call)
    ours = best(call, 1.0) / count

    peer_call = functools.partial(loop, x, y[:compared], damped=damped)
    jacobians = [None] if damped else [None, cosine_jacobian]
    peer = min(best(functools.partial(peer_call, jacobian=jacobian)) for jacobian in jacobians) / compared
    agreeing = np.mean(abs(peer_call()[:, 2] - ring.omega[:compared, 0]) < 1e-4)
    label = f"{count:,} × {samples} damped" if damped else f"{count:,} × {samples}"
    return label, first, ours * 1e6, peer * 1e6, peer / ours, agreeing


def single():
    y = draws(1).y[0]
    settings = sine_fit.Settings()
    calls = {
        "oscjax.fit(modes=1, damped=False)": lambda: oscjax.fit(X, y, **STEADY).omega[0],
        "oscjax.fit, all defaults": lambda: oscjax.fit(X, y).omega[0],
        "curve_fit from an FFT guess": lambda: from_fft(X, y, cosine_jacobian)[2],
        "HOBIT, 500 trials": lambda: sine_fit.hobit(settings, X, y)[2],
    }
    rows = [(name, *timed(call), best(call)) for name, call in calls.items()]
    rows = [(name, first, 1e3 * later, later / rows[0][3], f"{omega:.5f}") for name, first, omega, later in rows]
    table("One signal of 100 samples", ("method", "first call, s", "later, ms", "over the first row", "ω"), rows)


def statistics(count=10_000):
    omega, bound, y = draws(count)
    rows = []
    for name, options in (("modes=1, damped=False", STEADY), ("all defaults", {})):
        seconds, ring = timed(functools.partial(oscjax.fit, X, y, **options))
        miss = ring.omega[:, 0] - omega
        shares = (abs(miss) < np.pi / 10, abs(miss) < 1.96 * ring.stderr.omega[:, 0], ring.modes == 1)
        ratio = np.sqrt(np.mean(miss**2) / np.mean(bound**2))
        rows.append((name, f"{ratio:.3f}", *(f"{share.mean():.2%}" for share in shares), seconds))
    table(f"{count:,} draws", ("options", "RMS / bound", "right ω", "95% covers", "one mode", "seconds"), rows)

    random = np.random.default_rng(2)
    rows = []
    times = {"100 even": X, "20 even": X[:20], "2,000 even": np.arange(2000.0), "100 uneven": random.random(100)}
    for (name, t), count in zip(times.items(), (3000, 1000, 500, 300), strict=True):
        rows.append((name, count, f"{np.mean(oscjax.fit(t, random.normal(size=(count, len(t)))).modes > 0):.2%}"))
    table("Pure noise, all defaults", ("times", "draws", "with a mode"), rows)


NOISE_FILTERS = {
    "white": ([1], [1]),
    "AR(1), 0.8": ([1], [1, -0.8]),
    "moving average of 5": (np.ones(5), [1]),
    "low-pass": butter(4, 0.15),
    "band-pass around the mode": butter(2, [0.02, 0.12], "band"),
}


def coverage(count=400):
    """The share of 95% intervals that hold the truth, over the four parameters of a ringdown."""
    random = np.random.default_rng(5)
    t = np.linspace(0, 20, 500)
    truth = {"frequency": 0.5, "amplitude": 1.0, "phase": 0.3, "decay": 0.1}
    signal = cosine(t, 0, truth["amplitude"], 2 * np.pi * truth["frequency"], truth["phase"], truth["decay"])
    white = random.normal(size=(count, 2 * len(t)))
    noises = {name: lfilter(*taps, white)[:, len(t) :] for name, taps in NOISE_FILTERS.items()}
    noises["in proportion to the signal"] = signal * noises["white"]

    def covered(y, noise):
        ring = oscjax.fit(t, y, modes=1, damped=True, trend=0, onset=False, noise=noise)
        inside = [abs(getattr(ring, name) - value) < 1.96 * getattr(ring.stderr, name) for name, value in truth.items()]
        return f"{np.mean(inside):.1%}"

    rows = []
    for name, noise in noises.items():
        y = signal + 0.05 * noise / noise.std()
        rows.append((name, covered(y, "auto"), covered(y, "white")))
    table(f"Coverage in {count} draws", ("noise", "default", 'noise="white"'), rows)


def peers():
    import bicfit
    from astropy.timeseries import LombScargle

    def lomb_scargle(t, y, highest, method):
        frequency, power = LombScargle(t, y).autopower(method=method, maximum_frequency=highest)
        return frequency[power.argmax()]

    def row(task, name, truth, signals, *calls):
        """Ours is the first call. The peer is the fastest of the others."""
        times = [best(functools.partial(call, signals[0]), 0.2) for call in calls]
        peer = 1 + int(np.argmin(times[1:]))
        errors = [float(np.median([abs(calls[i](y) - truth) for y in signals])) for i in (0, peer)]
        return task, name, 1e3 * times[0], 1e3 * times[peer], times[peer] / times[0], *errors

    random = np.random.default_rng(3)
    rows = []
    for count, highest in ((100, 50), (300, 20_000), (20_000, 50_000)):
        t = np.sort(random.random(count))
        truth = 0.6173 * highest
        signals = np.cos(2 * np.pi * truth * t) + 0.3 * random.normal(size=(5, count))
        calls = [lambda y, t=t, top=highest: oscjax.fit(t, y, frequency_range=(0, top), trend=0, **STEADY).frequency[0]]
        methods = ["fast", "cython"] if count < 200 else ["fast"]
        calls += [functools.partial(lomb_scargle, t, highest=highest, method=method) for method in methods]
        rows.append(row(f"{count:,} uneven, to {highest:,} cycles", "LombScargle", truth, signals, *calls))
    for count in (240, 2000):
        t = np.linspace(0, 6, count)
        signals = cosine(t, 0.4, 1.5, 2 * np.pi * 1.7, 0.6, 0.35) + 0.02 * random.normal(size=(5, count))

        def ours(y, t=t):
            return oscjax.fit(t, y, modes=1, damped=True, trend=0).frequency[0]

        def theirs(y, t=t):
            return abs(bicfit.fit_damped_cosine(t, y, n_modes=1, post_fit=True).pulsations[0]) / (2 * np.pi)

        rows.append(row(f"ringdown of {count:,}", "bicfit", 1.7, signals, ours, theirs))
    table("Peers", ("task", "peer", "oscjax, ms", "peer, ms", "ratio", "our error of f", "the peer's"), rows)


MILLION = """
import json, time, numpy as np, oscjax
random = np.random.default_rng(0)
t = np.sort(random.random(10**6)) if {uneven} else np.linspace(0, 1, 10**6)
y = sum(np.exp(-(2 + 3 * i) * t) * np.cos(2 * np.pi * (1234.5 + 4321.3 * i) * t) / (1 + i) for i in range({modes}))
y = y + 0.1 * random.normal(size=len(t)) + {walk} * random.normal(size=len(t)).cumsum()
print(json.dumps(dict(modes=int(oscjax.fit(t, y).modes))))
"""


def scale():
    rows = []
    for name, uneven, modes, walk in (
        ("even, 1 mode", False, 1, 0),
        ("even, 9 modes", False, 9, 0),
        ("uneven, 3 modes", True, 3, 0),
        ("even, 1 mode on a random walk", False, 1, 1e-3),
    ):
        seconds, memory, found = fresh("-c", MILLION.format(uneven=uneven, modes=modes, walk=walk))
        rows.append((f"a million samples, {name}", seconds, memory, found["modes"]))
    with tempfile.TemporaryDirectory() as folder:
        t = np.arange(10**6) / 1000
        y = cosine(t, 0.4, 1.5, 107.0, 0.6, 0.003) + 0.02 * np.random.default_rng(0).normal(size=len(t))
        np.savetxt(f"{folder}/million.csv", np.c_[t, y], "%.5f", ",", header="t,y", comments="")
        for name, data in (
            ("clean.csv", ROOT / "tests/exports/clean.csv"),
            ("a million rows", f"{folder}/million.csv"),
        ):
            flags = "fit", f"--data={data}", f"--workdir={folder}/{len(rows)}"
            rows.append((f"the command on {name}", *fresh(ROOT / "launch.py", *flags)[:2], ""))
    table("New processes, all defaults", ("task", "seconds", "GB", "modes"), rows)


def solver():
    import lineax
    import optimistix

    random = np.random.default_rng(4)
    rows = []
    with jax.enable_x64(True):
        x = jnp.linspace(0, 3, 200)

        def ringdown(p):
            return p[0] + p[1] * jnp.exp(-p[2] * x) * jnp.cos(p[3] * x + p[4])

        def network(p):
            return jnp.tanh(x[:, None] * p[:20] + p[20:40]) @ p[40:]

        noise = 0.02 * random.normal(size=200)
        for name, model, y, start in (
            ("ringdown, 5", ringdown, ringdown([0.4, 1.5, 0.35, 10.7, 0.6]) + noise, [0, 1, 0.1, 10.3, 0.2]),
            ("tanh network, 60", network, x**2 + jnp.sin(5 * x), random.normal(size=60)),
        ):

            def residuals(p, _=None, model=model, y=y):
                return model(p) - y

            def theirs(linear):
                method = optimistix.LevenbergMarquardt(1e-8, 1e-8, linear_solver=linear)
                return lambda p: optimistix.least_squares(residuals, method, p, max_steps=100, throw=False).value

            solvers = {
                "oscjax, QR": lambda p: oscjax.least_squares(residuals, p).params,
                "oscjax, Cholesky": lambda p: oscjax.least_squares(residuals, p, solver="cholesky").params,
                "Optimistix, QR": theirs(lineax.QR()),
                "Optimistix, Cholesky": theirs(lineax.Normal(lineax.Cholesky())),
            }
            for label, solve in solvers.items():
                call = functools.partial(jax.jit(solve), jnp.array(start, float))
                first, end = timed(call)
                rows.append((name, label, first, 1e3 * best(call), float(jnp.sum(residuals(end) ** 2))))
    table("Least squares, 100 steps at most", ("parameters", "solver", "first call, s", "later, ms", "cost"), rows)


def main():
    """`scale` is first, since a new process's peak memory counts that of its parent."""
    parts = {part.__name__: part for part in (scale, single, batch, statistics, coverage, peers, solver)}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
