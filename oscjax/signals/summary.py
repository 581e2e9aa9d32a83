"""An `Oscillation` in words."""

import math

import numpy as np

from oscjax.core.formatting import with_error
from oscjax.signals.options import MOST_FOUND_MODES
from oscjax.signals.oscillation import Oscillation


def summary(ring: Oscillation) -> str:
    """The values with their errors, and whatever should make a reader doubt them."""
    if np.ndim(ring.offset):
        return _batch(ring)
    count, errors = int(ring.modes), ring.stderr
    clear = count - int(ring.wander.sum())
    title = f"{clear or 'No'} mode{'s' * (clear != 1)}{' and a wandering baseline' * (clear < count)}"
    title += f" in {int(ring.samples):,} samples"
    quality = f"R² = {float(ring.r_squared):.6g}, residual noise {float(ring.noise):.3g}"
    if ring.weighted and ring.dof > 0:
        quality += f", χ²/dof = {float(ring.chi_squared / ring.dof):.3g}"
    degree = int(np.flatnonzero(np.asarray(ring.trend)).max(initial=-1)) + 1
    formula = "offset" + " + trend" * bool(degree)
    if count:
        formula += f" + {'Σ ' * (count > 1)}amplitude{' exp(-decay τ)' * bool(np.any(ring.decay[:count]))}"
        formula += " cos(2π frequency τ + phase)"
    lines = [f"{title}: {quality}", f"{ring.output} = {formula}"]
    if count or degree:
        lines[-1] += f", τ = {ring.inputs[0]}" + f" {'+-'[int(ring.t0 > 0)]} {abs(ring.t0):.15g}" * bool(ring.t0)
    for mode in range(clear):
        names = ["frequency", "period", "omega", "amplitude", "phase", "sine_phase"]
        names = names if ring.frequency[mode] else ["frequency", "amplitude", "phase"]
        names += ["decay", "quality"][: 1 + bool(ring.frequency[mode])] * bool(errors.decay[mode] or ring.decay[mode])
        lines.append(f"Mode {mode + 1}" + " (growing)" * bool(ring.decay[mode] < 0))
        for name in names:
            text = with_error(getattr(ring, name)[mode], getattr(errors, name)[mode])
            held = " (fixed)" * bool(name == "frequency" and ring.frequency[mode] and not errors.frequency[mode])
            lines.append(f"  {name.replace('_', ' '):<11}{text}{held}")
    lines.append(f"{'offset':<13}{with_error(ring.offset, errors.offset)}")
    lines += [f"{f'trend τ^{j + 1}':<13}{with_error(ring.trend[j], errors.trend[j])}" for j in range(degree)]
    return "\n".join(lines + _remarks(ring))


def _remarks(ring: Oscillation) -> list[str]:
    count, errors, remarks = int(ring.modes), ring.stderr, []
    if not count and ring.noise > 0:
        remarks.append("No frequency from {:.4g} to {:.4g} stands out from the noise.".format(*ring.searched))
    if np.isfinite(ring.onset):
        level = with_error(ring.jump, errors.jump)
        remarks.append(
            f"The ringing begins at {float(ring.onset):.15g}. Before that it is quiet, {level} from the offset."
        )
    if (clear := count - int(ring.wander.sum())) < count:
        which = f"Mode {count} follows" if clear + 1 == count else f"Modes {clear + 1} to {count} follow"
        slow = ", ".join(f"{frequency:.3g}" for frequency in ring.frequency[clear:count])
        remarks.append(
            f"{which} the baseline, at frequency {slow}: random drift explains that as well as an oscillation does. "
            "A frequency range above it leaves it out."
        )
    for mode in range(clear):
        frequency, name = float(ring.frequency[mode]), f"Mode {mode + 1}"
        if np.isfinite(alias := float(ring.alias[mode])):
            remarks.append(
                f"{name} is ambiguous: an alias at frequency {alias:.7g} fits equally well. "
                "A frequency range settles which is meant."
            )
        if ring.drift[mode]:
            remarks.append(
                f"{name} is given as steady, but its amplitude drifts by {float(ring.drift[mode]):+.0%} over the "
                "record. Set damped to fit that as an exponential."
            )
        if not ring.snr[mode] > (4.3 if errors.frequency[mode] else 3):
            remarks.append(f"{name} may be noise: it is no stronger than a chance peak.")
        elif not errors.amplitude[mode] < ring.amplitude[mode] and ring.decay[mode] >= 0:
            remarks.append(f"{name} is poorly determined: its amplitude is within a standard error of 0.")
        elif frequency and errors.frequency[mode] and np.isclose(frequency, ring.searched, 1e-12, 0).any():
            remarks.append(f"{name} lies at the edge of the frequency range; the best fit is probably outside it.")
    if crowd := _crowd(ring, clear):
        remarks.append(
            f"Modes {', '.join(str(mode + 1) for mode in crowd)} overlap. They may be one oscillation whose amplitude "
            "or frequency changes, as when a drive stops: then fit a window of free ringing, or use identify."
        )
    if ring.structured:
        limit = f" The search stops at {count} modes; modes= takes more." * (count == MOST_FOUND_MODES)
        remarks.append(
            "The residuals still have structure: this sum of modes does not explain the data fully, "
            f"and the errors, which assume independent noise, may be too small.{limit}"
        )
    if ring.weighted and ring.dof > 0 and ring.chi_squared > ring.dof + 4 * math.sqrt(2 * ring.dof) + 4:
        factor = math.sqrt(ring.chi_squared / ring.dof)
        remarks.append(f"The residuals are {factor:.3g} times the error bars, so the errors are too small by as much.")
    if ring.faults:
        remarks.append(
            f"Left out: {int(ring.faults):,} sample{'s' * int(ring.faults > 1)} clipped at the highest or lowest "
            "value, or far beyond all others. With robust off, every sample is fitted."
        )
    if ring.outliers:
        what = f"{int(ring.outliers):,} sample{'s lie' if ring.outliers > 1 else ' lies'} far from the fit"
        remarks.append(what + (" and got next to no weight." if ring.robust else "; a robust fit sets outliers aside."))
    return remarks + ["The fit did not converge."] * (not ring.converged)


def _crowd(ring: Oscillation, count: int) -> list[int]:
    """The most modes, if three or more, of which each lies within a few linewidths of the next."""
    if count < 3 or ring.data is None:
        return []
    order, t = np.argsort(ring.frequency[:count]), ring.data[0][np.isfinite(ring.data[0])]
    widths = 1.25 / np.ptp(t) + abs(ring.decay[order]) / (2 * np.pi)
    apart = np.diff(ring.frequency[order]) > widths[1:] + widths[:-1]
    crowd = max(np.split(order, np.flatnonzero(apart) + 1), key=len)
    return sorted(crowd.tolist()) if len(crowd) >= 3 else []


def _batch(ring: Oscillation) -> str:
    counts, frequency = np.bincount(np.ravel(ring.modes)), np.asarray(ring.frequency)[..., :1]
    lines = [
        f"Fits of {ring.offset.size:,} signals, shape {ring.offset.shape}: {int(ring.converged.sum()):,} converged"
    ]
    lines += [f"  {number:,} with {modes} mode{'s' * (modes != 1)}" for modes, number in enumerate(counts) if number]
    if np.isfinite(frequency).any():
        lines.append(f"  strongest frequency: {np.nanmin(frequency):.6g} to {np.nanmax(frequency):.6g}")
    doubts = {
        "an alias that fits equally well": np.isfinite(ring.alias).any(axis=-1),
        "structure left in the residuals": ring.structured,
        "glitches or clipped samples left out": np.asarray(ring.faults) > 0,
    }
    return "\n".join(lines + [f"  {int(flags.sum()):,} with {what}" for what, flags in doubts.items() if flags.any()])
