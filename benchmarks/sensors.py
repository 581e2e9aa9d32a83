"""`fit` for shared modes and complex samples: `python -m benchmarks.sensors [statistics speed peer command]`."""

import numpy as np
from scipy.signal import lfilter

import oscjax
from benchmarks import sensors_common as common
from benchmarks.timing import table, timed

NOISE = 0.1


def ringdown(samples, sensors, frequencies, is_complex=False):
    """Over five seconds, with decays from 0.3 to 1, random shapes and offsets."""
    modes = len(frequencies)

    def curve(xp, parameters, t):
        exponents = 2j * np.pi * parameters[:modes] - parameters[modes : 2 * modes]
        real, imaginary = parameters[2 * modes :][: 2 * modes * sensors].reshape(2, sensors, modes)
        values = (real + 1j * imaginary) @ xp.exp(exponents[:, None] * t)
        offsets = parameters[2 * modes * (1 + sensors) :].reshape(-1, sensors, 1)
        return values + offsets[0] + 1j * offsets[1] if is_complex else values.real + offsets[0]

    linear = np.random.default_rng(0).normal(size=sensors * (2 * modes + 1 + is_complex))
    truth = np.concatenate([frequencies, np.linspace(0.3, 1, modes), linear])
    return common.Case(np.linspace(0, 5, samples), curve, truth, modes)


def fit(case, y):
    return oscjax.fit(case.x, y, shared=True) if len(y) > 1 else oscjax.fit(case.x, y[0])


def statistics(count=200):
    four = ringdown(400, 4, [3, 7.5, 20])
    even = NOISE * np.eye(4)
    unequal = NOISE * np.diag([0.1, 0.5, 2, 5])
    shared = np.linalg.cholesky(NOISE**2 * (0.1 * np.eye(4) + 0.9))
    trials = {
        "4 sensors, 3 modes": (four, even, 0),
        "Noise unequal by 50 times": (four, unequal, 0),
        "Noise shared, correlation 0.9": (four, shared, 0),
        "Unequal, shared and AR(1), 0.7": (four, unequal @ shared / NOISE / 2, 0.7),
        "2 modes, half a Fourier bin apart": (ringdown(400, 4, [5, 5.1]), even / 2, 0),
        "Complex, 3 modes": (ringdown(400, 1, [-7.5, -3, 3.3], is_complex=True), NOISE * np.eye(1), 0),
    }
    rows = []
    for name, (case, mixing, memory) in trials.items():
        random = np.random.default_rng(1)
        exact = case.exact()
        noises = (mixing @ lfilter([1], [1, -memory], common.draw(random, exact)) for _ in range(count))
        fits = [fit(case, exact + noise) for noise in noises]
        least = common.bound(case, lambda y, a=mixing, b=memory: lfilter([1, -b], [1], np.linalg.solve(a, y)))
        rows.append([name, *common.statistics_row(case, fits, "decay", least)])
    table(f"Accuracy, {count} draws", ["Case", *common.STATISTICS], rows)

    random = np.random.default_rng(2)
    silent = [fit(four, shared @ random.normal(size=(4, 400))).modes > 0 for _ in range(count)]
    print(f"\nShared noise alone has a mode in {np.mean(silent):.1%} of {count} draws.")


def speed():
    rows = []
    for samples, sensors, frequencies in [
        (1000, 1, [-7.5, -3, 3.3]),
        (10_000, 1, [-7.5, -3, 3.3]),
        (1000, 3, [3, 7.5, 20]),
        (10_000, 3, [3, 7.5, 20]),
        (2000, 8, [3, 7.5, 12, 20, 31]),
    ]:
        case = ringdown(samples, sensors, frequencies, is_complex=sensors == 1)
        y = case.exact() + NOISE * common.draw(np.random.default_rng(1), case.exact())
        name = f"{samples:,} samples, {f'{sensors} sensors' if sensors > 1 else 'complex'}, {case.modes} modes"
        rows.append([name, *common.speed_row(case, y, lambda case=case, y=y: fit(case, y))])
    table("Speed", ["Case", *common.SPEED], rows)


def peer(count=20):
    """SDyPy is given the Fourier transforms, as of a hammer test, without the offsets."""
    case = ringdown(1000, 4, [3, 7.5, 20])
    frequencies, decays = case.truth[:6].reshape(2, 3)
    offsets = case.truth[-4:, None]
    random = np.random.default_rng(1)
    f = np.fft.rfftfreq(len(case.x), case.x[1])

    def ours(y):
        ring = fit(case, y)
        return [values[np.argsort(ring.frequency[:3])] for values in (ring.frequency, ring.decay)]

    def theirs(y):
        natural, ratios = common.sdypy_modes(f, np.fft.rfft(y - offsets), frequencies)
        return natural * np.sqrt(1 - ratios**2), 2 * np.pi * natural * ratios

    signals = [case.exact() + NOISE * common.draw(random, case.exact()) for _ in range(count)]
    least = common.bound(case, lambda y: y / NOISE).reshape(2, 3)
    rows = []
    for name, method in {"oscjax": ours, "SDyPy": theirs}.items():
        seconds, found = zip(*(timed(lambda y=y, method=method: method(y)) for y in signals), strict=True)
        misses = (np.array(found) - [frequencies, decays]) / least
        rows.append([name, *np.sqrt(np.mean(misses**2, axis=(0, 2))), 1e3 * min(seconds)])
    table(f"4 sensors, 3 modes, 1,000 samples, {count} draws", ["", *common.STATISTICS[:2], "ms"], rows)


def command():
    case = ringdown(10_000, 3, [3, 7.5, 20])
    y = case.exact() + NOISE * common.draw(np.random.default_rng(1), case.exact())
    seconds = common.command_seconds("fit", "t,ax,ay,az", [case.x, *y], "--signal=ax,ay,az")
    print(f"\n10,000 rows of 3 sensors take {seconds:.2f} s as a command.")


if __name__ == "__main__":
    common.run_parts(statistics, speed, peer, command)
