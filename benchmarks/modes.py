"""`fit` on realistic ringdowns, and beside lmfit and harminv.

    python -m benchmarks.modes [mixes] [bound] [speed] [harminv] [command]

`harminv` needs the program of that name, which Debian packages.
"""

import functools
import subprocess
import sys
import tempfile

import numpy as np

import oscjax
from benchmarks.ringdowns import recordings
from benchmarks.timing import ROOT, best, fresh, table

T = np.linspace(0, 20, 600)
NOISE = 0.02
# offset, amplitude, phase, frequency, softening, viscous, drag
SWING = np.array([0.3, 1.0, 0.4, 1.5, -0.15, 0.06, 0.12])


def swing(t, offset, amplitude, phase, frequency, softening, viscous, drag):
    """da/dt = -viscous a - drag a², with the frequency + softening a², in closed form."""
    fall = np.exp(-viscous * t)
    growth = 1 + drag * amplitude * (1 - fall) / viscous
    a = amplitude * fall / growth
    integral_of_square = (amplitude - a - viscous / drag * np.log(growth)) / drag
    return offset + a * np.cos(2 * np.pi * (frequency * t + softening * integral_of_square) + phase)


def swing_means(values):
    """The mean frequency and decay over T, weighted by the squared amplitude."""
    _, amplitude, _, frequency, softening, viscous, drag = values
    t = np.linspace(T[0], T[-1], 4001)
    fall = np.exp(-viscous * t)
    a = amplitude * fall / (1 + drag * amplitude * (1 - fall) / viscous)
    return np.trapezoid(a**2 * np.array([frequency + softening * a**2, viscous + drag * a])) / np.trapezoid(a**2)


def jacobian(function, values, step=1e-6):
    moves = step * np.eye(len(values))
    return np.array([function(values + move) - function(values - move) for move in moves]).T / (2 * step)


def mixes(count=200, seed=11):
    right = 0
    decay_errors = []
    for recording in recordings(count, seed):
        ring = oscjax.fit(recording.t, recording.y, throw=False)
        if ring.modes == 1 and abs(ring.frequency[0] / recording.frequency - 1) < 0.01:
            right += 1
            decay_errors.append(abs(ring.decay[0] / recording.decay - 1))
        else:
            print(f"missed {recording.effects}: {ring.frequency[:4]} for {recording.frequency:.4g}", flush=True)
    row = (count, f"{right / count:.1%}", *(f"{error:.1%}" for error in np.quantile(decay_errors, [0.5, 0.95])))
    table("Random mixes", ("draws", "one mode, within 1%", "error of decay: median", "95th percentile"), [row])


def bound(count=200):
    """The bound is for the true law, which `fit` is not told."""
    slopes = jacobian(lambda values: swing(T, *values), SWING)
    of_means = jacobian(swing_means, SWING)
    bounds = NOISE * np.sqrt(np.diag(of_means @ np.linalg.inv(slopes.T @ slopes) @ of_means.T))
    exact = swing(T, *SWING)
    rings = [oscjax.fit(T, exact + noise) for noise in np.random.default_rng(1).normal(0, NOISE, (count, len(T)))]
    rows = []
    for name, truth, least in zip(("frequency", "decay"), swing_means(SWING), bounds, strict=True):
        misses = np.array([getattr(ring, name)[0] for ring in rings]) - truth
        errors = np.array([getattr(ring.stderr, name)[0] for ring in rings])
        rows.append(
            (f"mean {name}", np.sqrt(np.mean(misses**2)) / least, f"{np.mean(abs(misses) < 1.96 * errors):.1%}")
        )
    inside = [(low < exact) & (exact < high) for low, high in (ring.band(T) for ring in rings)]
    rows.append(("band", "", f"{np.mean(inside):.1%}"))
    table(f"A softening mode with drag, {count} draws", ("quantity", "RMS / bound", "95% covers"), rows)


def damped_cosines(t, offset, *modes):
    frequency, amplitude, phase, decay = np.reshape(modes, (-1, 4)).T[..., None]
    return offset + np.sum(amplitude * np.exp(-decay * t) * np.cos(2 * np.pi * frequency * t + phase), axis=0)


def modes_of(count):
    return [0.3, *np.ravel([(0.7 + 1.13 * mode, 1 / (1 + mode / 4), mode, 0.1 + 0.03 * mode) for mode in range(count)])]


def speed():
    """lmfit is told the model and starts from the truth. Its Jacobian is by differences, as by default."""
    import lmfit

    def from_truth(model, t, signals, truth):
        start = lmfit.create_params(**{f"p{index}": value for index, value in enumerate(truth)})
        return [lmfit.minimize(lambda p, y=y: model(t, *p.valuesdict().values()) - y, start) for y in signals]

    stated = {"damped": True, "trend": 0, "onset": False}
    long = np.linspace(0, 20, 10_000)
    cases = (
        ("1 mode, 1,000 × 600, stated", damped_cosines, T, modes_of(1), 1000, {"modes": 1, **stated}),
        ("1 mode, 600, stated", damped_cosines, T, modes_of(1), 1, {"modes": 1, **stated}),
        ("1 mode, 600, defaults", damped_cosines, T, modes_of(1), 1, {}),
        ("3 modes, 10,000, stated", damped_cosines, long, modes_of(3), 1, {"modes": 3, **stated}),
        ("3 modes, 10,000, defaults", damped_cosines, long, modes_of(3), 1, {}),
        ("12 modes, 10,000, defaults", damped_cosines, long, modes_of(12), 1, {}),
        ("softening with drag, 600, defaults", swing, T, SWING, 1, {}),
    )
    rows = []
    for name, model, t, truth, count, options in cases:
        signals = model(t, *truth) + np.random.default_rng(2).normal(0, NOISE, (count, len(t)))
        ours = best(functools.partial(oscjax.fit, t, signals.squeeze(), **options), 0.1) / count
        compared = signals[:30]
        theirs = best(functools.partial(from_truth, model, t, compared, truth), 0.1) / len(compared)
        rows.append((name, 1e3 * ours, 1e3 * theirs, theirs / ours))
    table("Against lmfit from the truth", ("task", "oscjax, ms each", "lmfit, ms each", "ratio"), rows)


def harminv_modes(y, highest, basis_size):
    """Rows of frequency, decay, quality and amplitude."""
    line = ["harminv", "-t", str(T[1]), "-f", str(basis_size), "-Q", "0", "-F", f"0.2-{highest}"]
    text = "\n".join(map(repr, (y - y.mean()).tolist()))
    output = subprocess.run(line, input=text, capture_output=True, text=True, check=True).stdout
    return np.array([row.split(",")[:4] for row in output.splitlines()[1:]], float).reshape(-1, 4)


def harminv(count=20):
    """Each true mode is matched with the nearest found. harminv gets its best of three sizes of basis."""

    def errors(found, truth):
        nearest = [rows[abs(rows[:, :1] - truth[:, 0]).argmin(axis=0), :2] for rows in found if len(rows)]
        return np.median(abs(np.array(nearest) - truth), axis=(0, 1)).tolist()

    rows = []
    for modes, noise in ((1, 0.02), (3, 0.02), (3, 0.2), (12, 0.02)):
        values = modes_of(modes)
        truth = np.reshape(values[1:], (-1, 4))[:, [0, 3]]
        signals = damped_cosines(T, *values) + np.random.default_rng(3).normal(0, noise, (count, len(T)))
        ours = [np.c_[ring.frequency, ring.decay] for ring in (oscjax.fit(T, y) for y in signals)]
        runs = ([harminv_modes(y, truth[-1, 0] + 1, size) for y in signals] for size in (30, 100, 250))
        theirs = min(runs, key=lambda found: errors(found, truth))
        counts = (int(np.median([len(each) for each in found])) for found in (ours, theirs))
        rows.append((modes, noise, *errors(ours, truth), *errors(theirs, truth), *counts))
    header = ("modes", "noise", "our error of f", "of decay", "harminv's of f", "of decay", "our modes", "harminv's")
    table(f"Against harminv, medians of {count} draws", header, rows)


def command():
    t = np.linspace(0, 100, 10_000)
    noise = np.random.default_rng(4).normal(0, NOISE, len(t))
    signals = {
        "3 modes": damped_cosines(t / 5, *modes_of(3)),
        "softening with drag": swing(t, *SWING[:-2], *SWING[-2:] / 5),
        "the same, struck twice": swing(t % 50, *SWING[:-2], *SWING[-2:] / 2),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, y in signals.items():
            np.savetxt(f"{folder}/ring.csv", np.c_[t, y + noise], "%.5f", ",", header="t,y", comments="")
            flags = f"--data={folder}/ring.csv", f"--workdir={folder}/{len(rows)}"
            rows.append((name, *fresh(ROOT / "launch.py", "fit", *flags)[:2]))
    table("The command on 10,000 rows", ("signal", "seconds", "GB"), rows)


def main():
    parts = {part.__name__: part for part in (command, speed, harminv, bound, mixes)}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
