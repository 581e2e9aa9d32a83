"""An `Oscillation` in words."""

import math
from collections.abc import Iterator

import numpy as np

from oscjax.core.formatting import counted, with_error
from oscjax.signals import backbones
from oscjax.signals.modal_sum import ModalSum
from oscjax.signals.options import MAX_CHOSEN_MODES
from oscjax.signals.ringdowns import laws

# The signal-to-noise ratios that noise reaches by chance: at its highest peak, and at a frequency that was given.
_CHANCE_SNR = 4.3
_CHANCE_SNR_IF_FIXED = 3.0
_AT_EDGE = 1e-12  # Relative. A frequency that the range holds back equals its end, but for rounding.
_CHI_SQUARED_DEVIATIONS = 4  # Beyond this many of its standard deviations, χ² says that the error bars are too small.
_CHI_SQUARED_SKEW = 4  # Added to that limit, for the long tail at few degrees of freedom.
_OVERLAP_CYCLES = 1.25  # The half width of a steady mode's peak and its first sidelobe, in cycles in the record.
_BENT_BACKBONE = 0.03  # A relative change of frequency. Under viscous damping the decay then changes by as much.
_MIN_OVERLAPPING_MODES = 3  # Two are an ordinary beat.


def summary(ring: ModalSum) -> str:
    """The values with their errors, and whatever should make a reader doubt them."""
    if np.ndim(ring.offset):
        return "\n".join(_batch_lines(ring))
    modes = range(_true_mode_count(ring))
    lines = [*(_leading_line(ring, mode) for mode in modes), _headline(ring), _formula(ring)]
    for mode in modes:
        lines += _mode_lines(ring, mode)
    lines.append(f"{'offset':<13}{with_error(ring.offset, ring.stderr.offset)}")
    for term in range(_degree(ring)):
        label = f"trend τ^{term + 1}"
        lines.append(f"{label:<13}{with_error(ring.trend[term], ring.stderr.trend[term])}")
    return "\n".join([*lines, *_remarks_on_model(ring), *_remarks_on_samples(ring)])


def _true_mode_count(ring: ModalSum) -> int:
    """The modes that do not follow a wandering baseline. They come first."""
    return int(ring.modes) - int(ring.wander.sum())


def _degree(ring: ModalSum) -> int:
    """That of the trend, without a batch's padding."""
    return len(np.trim_zeros(np.asarray(ring.trend), "b"))


def _headline(ring: ModalSum) -> str:
    count = _true_mode_count(ring)
    text = counted(count, "mode") if count else "No modes"
    if ring.wander.any():
        text += " and a wandering baseline"
    text += f" in {int(ring.samples):,} samples: R² = {float(ring.r_squared):.6g}"
    text += f", residual noise {float(ring.noise):.3g}"
    if ring.weighted and ring.dof > 0:
        text += f", χ²/dof = {float(ring.chi_squared / ring.dof):.3g}"
    return text


def _formula(ring: ModalSum) -> str:
    count = int(ring.modes)
    terms = ["offset"]
    if _degree(ring):
        terms.append("trend")
    if count:
        amplitude = "Σ amplitude" if count > 1 else "amplitude"
        envelope = " exp(-decay τ)" if np.any(ring.decay[:count]) else ""
        constant = f"{amplitude}{envelope} cos(2π frequency τ + phase)"
        terms.append("ringing that follows the laws below" if ring.nonlinear.any() else constant)
    text = f"{ring.output} = {' + '.join(terms)}"
    if len(terms) > 1:
        text += f", τ = {ring.inputs[0]}"
        if ring.t0:
            sign = "-" if ring.t0 > 0 else "+"
            text += f" {sign} {abs(ring.t0):.15g}"
    return text


def units(ring: ModalSum) -> dict[str, str]:
    """Those of a frequency, a decay and an amplitude, each after a space, or empty where unknown."""
    time, signal = ring.units
    if getattr(ring, "origins", None) is not None:
        time = "s"
    per_time = f" per {time}" if time else ""
    return {"frequency": " Hz" if time == "s" else per_time, "decay": per_time, "amplitude": f" {signal}".rstrip()}


def _quantity(ring: ModalSum, name: str, mode: int) -> str:
    return with_error(getattr(ring, name)[mode], getattr(ring.stderr, name)[mode]) + units(ring).get(name, "")


def _leading_line(ring: ModalSum, mode: int) -> str:
    """What most readers want of a mode."""
    oscillates = ring.frequency[mode] != 0
    orders = ring.harmonic_orders[mode]
    mean = "mean " if ring.nonlinear[mode] else ""
    parts = [f"{mean}frequency {_quantity(ring, 'frequency', mode)}" if oscillates else "an exponential, frequency 0"]
    if oscillates and not ring.stderr.frequency[mode]:
        parts[0] += " (fixed)"
    if ring.decay[mode] or ring.stderr.decay[mode]:
        parts.append(f"{mean}decay {_quantity(ring, 'decay', mode)}" + " (growing)" * bool(ring.decay[mode] < 0))
        parts += [f"damping ratio {_quantity(ring, 'damping_ratio', mode)}"] * bool(oscillates)
    else:
        parts.append("steady")
    parts.append(f"amplitude {_quantity(ring, 'amplitude', mode)}")
    harmonic = f" (harmonic {orders.max()} of mode {orders.argmax() + 1})" if orders.any() else ""
    return f"Mode {mode + 1}{harmonic}: {', '.join(parts)}"


def _mode_lines(ring: ModalSum, mode: int) -> Iterator[str]:
    """The rest."""
    names = ["period", "omega", "phase", "sine_phase"] if ring.frequency[mode] else ["phase"]
    if ring.frequency[mode] and (ring.decay[mode] or ring.stderr.decay[mode]):
        names.append("quality")
    yield f"Mode {mode + 1}"
    for name in names:
        yield f"  {name.replace('_', ' '):<11}{_quantity(ring, name, mode)}"
    if ring.nonlinear[mode]:
        yield from _law_lines(ring, mode)
    if ring.ringdown is not None and ring.has_ringdown:
        (present,) = np.nonzero(ring.ringdown.values.harmonics[mode].any(axis=(1, 2)))
        orders = sorted(laws.HARMONIC_ORDERS[index] for index in present)
        if any(orders):
            yield f"  {'harmonics':<11}at {', '.join(f'{order:g}' for order in orders if order)} times the frequency"
        if 0 in orders:
            yield f"  {'centre':<11}moves with the amplitude"


def _law_lines(ring: ModalSum, mode: int) -> Iterator[str]:
    curves, errors = backbones.backbone(ring, mode)
    if np.ptp(curves["frequency"]):
        ends = (
            f"{with_error(curves['frequency'][end], errors['frequency'][end])}{units(ring)['frequency']} "
            f"at amplitude {curves['amplitude'][end]:.3g}"
            for end in (0, -1)
        )
        yield f"  {'backbone':<11}from {' to '.join(ends)}"
    terms = backbones.damping(ring, mode)
    factors = dict(zip(laws.DAMPING_TERMS, ("", " a", " a²"), strict=True))
    law = " + ".join(f"({with_error(*terms[name])}){factors[name]}" for name in terms)
    yield f"  {'damping':<11}{' + '.join(terms)}: the amplitude a falls at the rate {law}"
    if np.ptp(curves["frequency"]) > _BENT_BACKBONE * ring.frequency[mode]:
        yield f"  {'':<11}So nonlinear a spring bends the decay too. For the forces themselves, use identify."


def _remarks_on_stretches(ring: ModalSum) -> Iterator[str]:
    ringdown = ring.ringdown
    assert ringdown is not None
    if ring.nonlinear.any():
        yield "Means are over the free ringing, weighted by the squared amplitude. The backbone has the whole curves."
    is_used = ringdown.stop > ringdown.start
    starts = ringdown.start[is_used]
    last = ringdown.stop[is_used][-1]
    if len(starts) > 1:
        times = ", ".join(f"{start:.10g}" for start in starts)
        yield f"It is set ringing {len(starts)} times, at {times}. The amplitude and phase are those of the first."
    elif np.isfinite(ring.onset):
        yield f"The free ringing begins at {float(ring.onset):.15g}."
    if np.isfinite(last):
        yield f"The ringing ends at {last:.10g}."
    if ringdown.left_out:
        yield f"Left out: {counted(int(ringdown.left_out), 'sample')} at rest, pulled or driven."


def _remarks_on_model(ring: ModalSum) -> Iterator[str]:
    count = int(ring.modes)
    true_count = _true_mode_count(ring)
    if not count and ring.noise > 0:
        low, high = ring.searched
        yield f"No frequency from {low:.4g} to {high:.4g} stands out from the noise."
    if ring.has_ringdown:
        yield from _remarks_on_stretches(ring)
    elif np.isfinite(ring.onset):
        level = with_error(ring.jump, ring.stderr.jump)
        yield f"The ringing begins at {float(ring.onset):.15g}. Before that it is quiet, {level} from the offset."
    if true_count < count:
        which = f"Mode {count} follows" if true_count + 1 == count else f"Modes {true_count + 1} to {count} follow"
        frequencies = ", ".join(f"{frequency:.3g}" for frequency in ring.frequency[true_count:count])
        yield (
            f"{which} the baseline, at frequency {frequencies}: random drift explains that as well as an oscillation "
            "does. A frequency range above it leaves it out."
        )
    for mode in range(true_count):
        yield from _remarks_on_mode(ring, mode)
    overlapping = _overlapping_modes(ring)
    if overlapping:
        numbers = ", ".join(str(mode + 1) for mode in overlapping)
        yield (
            f"Modes {numbers} overlap. They may be one oscillation that does not ring down freely, such as a chirp or "
            "a response to a varying force: then fit a window of free ringing, or use identify."
        )
    if ring.structured:
        limit = f" The search stops at {count} modes; modes= takes more." if count == MAX_CHOSEN_MODES else ""
        yield f"The residuals still have structure: this model does not explain the data fully.{limit}"
    kinds = {"is correlated": ring.correlated, "varies in size": ring.heteroscedastic}
    found = [kind for kind, applies in kinds.items() if applies]
    if found:
        yield f"The errors allow for noise that {' and '.join(found)}."
    elif ring.structured:
        yield "The errors are those of white noise."


def _remarks_on_mode(ring: ModalSum, mode: int) -> Iterator[str]:
    name = f"Mode {mode + 1}"
    if np.isfinite(ring.alias[mode]):
        yield (
            f"{name} is ambiguous: an alias at frequency {float(ring.alias[mode]):.7g} fits equally well. "
            "A frequency range settles which is meant."
        )
    if ring.drift[mode]:
        yield (
            f"{name} is given as steady, but its amplitude drifts by {float(ring.drift[mode]):+.0%} over the "
            "record. Set damped to fit that as an exponential."
        )
    frequency = float(ring.frequency[mode])
    was_searched = bool(ring.stderr.frequency[mode])
    if frequency and was_searched and np.isclose(frequency, ring.searched, rtol=_AT_EDGE, atol=0).any():
        yield f"{name} lies at the edge of the frequency range; the best fit is probably outside it."
    is_weak = not ring.snr[mode] > (_CHANCE_SNR if was_searched else _CHANCE_SNR_IF_FIXED)
    if is_weak and ring.correlated and ring.structured:
        yield (
            f"{name} is not a sharp line: much is left at the frequencies around it. It may be a cycle whose period "
            "or amplitude varies, or a band of noise."
        )
    elif is_weak:
        yield f"{name} may be noise: it is no stronger than a chance peak."
    elif not ring.stderr.amplitude[mode] < ring.amplitude[mode] and ring.decay[mode] >= 0:
        yield f"{name} is poorly determined: its amplitude is within a standard error of 0."


def _remarks_on_samples(ring: ModalSum) -> Iterator[str]:
    if ring.weighted and ring.dof > 0:
        limit = ring.dof + _CHI_SQUARED_DEVIATIONS * math.sqrt(2 * ring.dof) + _CHI_SQUARED_SKEW
        if ring.chi_squared > limit:
            factor = math.sqrt(ring.chi_squared / ring.dof)
            yield f"The residuals are {factor:.3g} times the error bars, so the errors are too small by as much."
    if ring.retimed:
        yield "The times look rounded or jittered, so the samples were taken as evenly spaced."
    if ring.faults:
        yield (
            f"Left out: {counted(int(ring.faults), 'faulty sample')} (stand-ins for missing values, glitches or "
            "clipped peaks). With robust off, every sample is fitted."
        )
    if ring.outliers:
        verb = "lies" if ring.outliers == 1 else "lie"
        ending = " and got next to no weight." if ring.robust else "; a robust fit sets outliers aside."
        yield f"{counted(int(ring.outliers), 'sample')} {verb} far from the fit{ending}"
    if not ring.converged:
        yield "The fit did not converge."


def _overlapping_modes(ring: ModalSum) -> list[int]:
    """The longest chain of modes of which each lies within a few linewidths of the next, if it is long enough."""
    count = _true_mode_count(ring)
    if count < _MIN_OVERLAPPING_MODES or ring.data is None:
        return []
    t, _ = ring.data
    order = np.argsort(ring.frequency[:count])
    half_widths = _OVERLAP_CYCLES / np.ptp(t[np.isfinite(t)]) + abs(ring.decay[order]) / (2 * np.pi)
    is_apart = np.diff(ring.frequency[order]) > half_widths[1:] + half_widths[:-1]
    chain = max(np.split(order, np.flatnonzero(is_apart) + 1), key=len)
    return sorted(chain.tolist()) if len(chain) >= _MIN_OVERLAPPING_MODES else []


def _batch_lines(ring: ModalSum) -> Iterator[str]:
    yield f"Fits of {ring.offset.size:,} signals, shape {ring.offset.shape}: {int(ring.converged.sum()):,} converged"
    for modes, signals in enumerate(np.bincount(np.ravel(ring.modes))):
        if signals:
            yield f"  {signals:,} with {counted(modes, 'mode')}"
    strongest = np.asarray(ring.frequency)[..., :1]
    if np.isfinite(strongest).any():
        yield f"  strongest frequency: {np.nanmin(strongest):.6g} to {np.nanmax(strongest):.6g}"
    doubts = {
        "an alias that fits equally well": np.isfinite(ring.alias).any(axis=-1),
        "a frequency or decay that depends on the amplitude": ring.nonlinear.any(axis=-1),
        "structure left in the residuals": ring.structured,
        "errors that allow for correlated or varying noise": ring.correlated | ring.heteroscedastic,
        "stand-ins, glitches or clipped samples left out": np.asarray(ring.faults) > 0,
    }
    for doubt, applies in doubts.items():
        if applies.any():
            yield f"  {int(applies.sum()):,} with {doubt}"
