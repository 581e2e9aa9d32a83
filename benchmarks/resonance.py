"""`fit_resonance`: `python -m benchmarks.resonance [statistics speed peer command]`."""

import numpy as np

import oscjax
from benchmarks import sensors_common as common
from benchmarks.timing import table, timed

NOISE = 0.02


def lorentzian(parameters, f):
    frequency, quality = parameters[:2]
    return 1 / (1 + 2j * quality * (f[None] / frequency - 1))


def peak(xp, parameters, f):
    return (parameters[2] + 1j * parameters[3]) * lorentzian(parameters, f)


def notch(xp, parameters, f):
    cable = xp.exp(-2j * np.pi * parameters[6] * (f - 5000))
    return (parameters[4] + 1j * parameters[5] + peak(xp, parameters, f)) * cable


def peak_magnitude(xp, parameters, f):
    return parameters[2] * abs(lorentzian(parameters, f))


def notch_decibels(xp, parameters, f):
    return 20 * xp.log10(abs(parameters[4] + peak(xp, parameters, f)))


def narrow(curve, others, samples=401):
    """A resonance of Q = 3,000, in a sweep of 12 linewidths."""
    return common.Case(np.linspace(4990, 5010, samples), curve, np.array([5001.0, 3000.0, *others]), 1)


def structure(samples, sensors):
    """The receptances of three modes, with complex shapes."""

    def curve(xp, parameters, f):
        ratios = f / parameters[:3, None]
        real, imaginary = parameters[6:].reshape(2, sensors, 3)
        return (real + 1j * imaginary) @ (1 / (ratios + 1j * parameters[3:6, None] * (ratios**2 - 1)))

    shapes = np.random.default_rng(0).normal(size=(2, 3 * sensors)) * [[0.1], [1]]
    return common.Case(np.linspace(0, 200, samples), curve, np.array([30, 85, 150, 15, 40, 30, *shapes.ravel()]), 3)


PEAK = (0.6, 0.8)
NOTCH = (-0.65, -0.25, 0.96, 0.28, 0.2)
DIP = (-0.65, -0.25, 1)


def fit(case, h):
    return oscjax.fit_resonance(case.x, h if len(h) > 1 else h[0], throw=False)


def statistics(count=200):
    one = NOISE * np.eye(1)
    shared = np.linalg.cholesky(NOISE**2 * (0.1 * np.eye(3) + 0.9))
    trials = {
        "Complex peak": (narrow(peak, PEAK), one),
        "Complex notch with a delay": (narrow(notch, NOTCH), one),
        "Complex peak on a background of 2 standard errors": (narrow(notch, (*PEAK, 0.002, 0, 0)), one),
        "Magnitude of a peak": (narrow(peak_magnitude, [1]), one),
        "Asymmetric dip in dB, noise 0.2 dB": (narrow(notch_decibels, DIP), 0.2 * np.eye(1)),
        "3 sensors, 3 modes, noise unequal by 20 times": (structure(401, 3), NOISE * np.diag([0.2, 1, 4])),
        "3 sensors, 3 modes, noise shared, correlation 0.9": (structure(401, 3), shared),
    }
    rows = []
    for name, (case, mixing) in trials.items():
        random = np.random.default_rng(1)
        exact = case.exact()
        fits = [fit(case, exact + mixing @ common.draw(random, exact)) for _ in range(count)]
        least = common.bound(case, lambda h, mixing=mixing: np.linalg.solve(mixing, h))
        rows.append([name, *common.statistics_row(case, fits, "quality", least)])
    table(f"Accuracy, {count} draws", ["Case", *common.STATISTICS], rows)

    random = np.random.default_rng(2)
    case = narrow(peak, PEAK)
    noises = [common.draw(random, case.exact()) for _ in range(count)]
    kinds = {"complex": np.asarray, "magnitude": abs, "dB": lambda h: 20 * np.log10(abs(h)) - 60}
    rows = [[name, f"{np.mean([fit(case, kind(h)).modes > 0 for h in noises]):.1%}"] for name, kind in kinds.items()]
    table(f"Noise alone, {count} draws", ["Values", "With a resonance"], rows)


def speed():
    cases = {
        "Complex notch with a delay, 401 samples": narrow(notch, NOTCH),
        "The same, 10,001 samples": narrow(notch, NOTCH, 10_001),
        "Dip in dB, 401 samples": narrow(notch_decibels, DIP),
        "3 sensors, 3 modes, 1,601 samples": structure(1601, 3),
        "8 sensors, 3 modes, 1,601 samples": structure(1601, 8),
        "16 sensors, 3 modes, 1,601 samples": structure(1601, 16),
    }
    rows = []
    for name, case in cases.items():
        h = case.exact() + NOISE * common.draw(np.random.default_rng(1), case.exact())
        rows.append([name, *common.speed_row(case, h, lambda case=case, h=h: fit(case, h))])
    table("Speed", ["Case", *common.SPEED], rows)


def peer(count=20):
    case = structure(1601, 4)
    truth = case.truth[:6].reshape(2, 3)
    random = np.random.default_rng(1)

    def ours(h):
        found = fit(case, h)
        return found.frequency, found.quality

    def theirs(h):
        frequencies, ratios = common.sdypy_modes(case.x, h, truth[0])
        return frequencies, 0.5 / ratios

    sweeps = [case.exact() + NOISE * common.draw(random, case.exact()) for _ in range(count)]
    least = common.bound(case, lambda h: h / NOISE).reshape(2, 3)
    rows = []
    for name, method in {"oscjax": ours, "SDyPy": theirs}.items():
        seconds, found = zip(*(timed(lambda h=h, method=method: method(h)) for h in sweeps), strict=True)
        rows.append([name, *np.sqrt(np.mean(((found - truth) / least) ** 2, axis=(0, 2))), 1e3 * min(seconds)])
    table(f"4 sensors, 3 modes, 1,601 samples, {count} draws", ["", *common.STATISTICS[:2], "ms"], rows)


def command():
    case = narrow(notch, NOTCH, 10_000)
    (h,) = case.exact() + NOISE * common.draw(np.random.default_rng(1), case.exact())
    seconds = common.command_seconds("fit_resonance", "frequency,real,imag", [case.x, h.real, h.imag])
    print(f"\n10,000 complex rows take {seconds:.2f} s as a command.")


if __name__ == "__main__":
    common.run_parts(statistics, speed, peer, command)
