"""The times of a signal, and the frequencies that they can show.

Inside the search, time is x, from 0 at the first sample to 1 at the last. So a frequency counts cycles in the record,
and a decay counts e-foldings.
"""

import dataclasses
import math

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS
from oscjax.signals.inputs import Unfittable
from oscjax.signals.options import FitOptions
from oscjax.signals.rounding import RMS_PER_STEP, last_printed_digit

MIN_FILLED_SHARE = 0.7  # Of a lattice. From here on, no alias can be half as strong as its original.
_MIN_CYCLES = 0.05  # Anything slower is a parabola.
_MAX_CYCLES = 1 << 21  # The widest search, unless even samples hold more. It bounds a periodogram's memory.
_MAX_FREQUENCY = 1e12  # In cycles. Beyond it float64 cannot hold a phase.
_ROUNDINGS = 4  # Times that differ by fewer rounding errors are the same.

# Uneven times show frequencies far above the average Nyquist frequency (Eyer and Bartholdi, 1999), so the search goes
# as far as is cheap. Each pair is a number of cycles for each sample, and its cap; the pair that gives more applies.
_UNEVEN_REACH = ((250, 100_000), (4, 500_000))
_MIN_UNEVEN_REACH = 20_000  # Cycles, such as a period of hours in years of nightly observations.
_FEW_GAPS = 20  # With no more gaps than this, so wide a search would find a chance fit.

# Of the mean gap to the median one. Purely random times have 1 / log 2 = 1.44.
_MIN_CLUSTER_RATIO = 2.0  # Beyond it, the median gap gives the usual rate of sampling.
_MIN_BURST_RATIO = 4.0  # Beyond it, the samples come in bursts.

# Sampling is even, and shows nothing above its Nyquist frequency, if the last decile of the gaps is within this factor
# of the first. Purely random times have 22, and a clock whose tick is nearly a step has 2.
_MAX_EVEN_SPREAD = 2.5
_EVEN_TAILS = 10

_MAX_JITTER = 0.02  # Of a step: times this near to a lattice count as on it.
_MAX_STEPS_IN_SHORTEST_GAP = 24  # Finer lattices are rare, and each one tried costs time.
_MIN_GAPS_FOR_FINER_LATTICE = 9  # Fewer gaps would fit some fine lattice by chance.
_MAX_LATTICE_STEPS = 1e9  # A finer lattice is treated as uneven times.
_SHORTEST_GAP_SPREAD = 1.2  # Gaps within this factor of the shortest are the same number of steps, with jitter.
_PROBED_GAPS = 32  # A lattice is tried on these first, which rejects most at little cost.
_GAP_TOLERANCE = 0.1  # In steps, for such a trial.
_STEP_TOLERANCE = 0.01  # The relative error of the trial's step, which adds up over a long gap.

_MAX_STRAY_GAPS = 10  # The longest gaps, which are not counted as part of the stretches that hold samples.
_MIN_GAPS_FOR_STRAYS = 4 * _MAX_STRAY_GAPS + 1  # So that those are under a quarter of all.
_MIN_REACH_IN_STRETCHES = 1 / 20  # Cycles for each sample. A search that ends below this would miss most signals.


@dataclasses.dataclass(frozen=True, eq=False)
class TimeAxis:
    """Sorted times, t = first + span · x.

    Attributes:
        steps: The number of steps in the record if all times lie on a lattice, else 0.
        nyquist: Half the usual rate of sampling: that of the mean gap, or of the median gap for clustered times.
        band: The lowest and highest frequency to search.
        rounding: The rounding error of x.
        in_bursts: Whether the samples come in bursts, which splits each peak of the spectrum into fringes.
        alias_free: Whether they fill most of a lattice, with the band below its Nyquist frequency.
        is_retimed: Whether `t` holds even times in the place of the rounded or jittered ones that were given.
    """

    t: Float[np.ndarray, " samples"]
    x: Float[np.ndarray, " samples"]
    first: float
    span: float
    steps: int
    nyquist: float
    band: tuple[float, float]
    rounding: float
    in_bursts: bool
    alias_free: bool
    is_retimed: bool = False


def in_window(t: Float[np.ndarray, " samples"], window: tuple[float, float] | None) -> Bool[np.ndarray, " samples"]:
    """Which times are known and inside the window."""
    if window is None:
        return np.isfinite(t)
    return np.isfinite(t) & (t >= window[0]) & (t <= window[1])


def time_axis(t: Float[np.ndarray, " samples"], options: FitOptions, eps: float = EPS) -> TimeAxis:
    """The axis of sorted, finite times, whose relative rounding error is `eps`."""
    first = float(t[0])
    last = float(t[-1])
    span = last - first
    if not 0 < span < math.inf:
        raise Unfittable(f"The times must cover a finite stretch, but run from {first:g} to {last:g}.")
    x = (t - first) / span
    gaps = x[1:] - x[:-1]
    gaps = gaps[gaps > _ROUNDINGS * EPS]
    steps = _lattice_steps(x, gaps)

    rounding = eps * max(abs(first), abs(last)) / span
    if steps and _distance_from_lattice(x, steps) > _ROUNDINGS * (rounding + EPS) * steps:  # Even, but printed short.
        printed_step = min(last_printed_digit(t) / span, 2 * _MAX_JITTER / steps)
        rounding = max(rounding, RMS_PER_STEP * printed_step)

    middle = len(gaps) // 2
    median_nyquist = 0.5 / float(np.partition(gaps, middle)[middle])
    mean_nyquist = len(gaps) / 2
    is_clustered = median_nyquist > _MIN_CLUSTER_RATIO * mean_nyquist
    nyquist = min(median_nyquist if is_clustered else mean_nyquist, _MAX_CYCLES)
    reach = _default_reach(len(gaps), steps, nyquist)
    if reach > (1 + 2 * _MAX_JITTER) * median_nyquist and _is_nearly_even(gaps):
        reach = median_nyquist
    if options.frequency_range:
        band = _requested_band(options.frequency_range, span, steps, reach)
    else:
        _refuse_stray_times(t, gaps, median_nyquist, reach)
        band = (_MIN_CYCLES, reach)
    return TimeAxis(
        t=t,
        x=x,
        first=first,
        span=span,
        steps=steps,
        nyquist=min(nyquist, reach),
        band=band,
        rounding=rounding,
        in_bursts=median_nyquist > _MIN_BURST_RATIO * mean_nyquist,
        alias_free=0 < MIN_FILLED_SHARE * steps < len(gaps) and band[1] <= steps / 2,
    )


def _is_nearly_even(gaps: Float[np.ndarray, " gaps"]) -> bool:
    """Whether the times are those of even sampling, but for rounding, jitter and a few pauses."""
    tail = len(gaps) // _EVEN_TAILS
    ordered = np.partition(gaps, [tail, -1 - tail])
    return bool(ordered[-1 - tail] < _MAX_EVEN_SPREAD * ordered[tail])


def _default_reach(gap_count: int, steps: int, nyquist: float) -> float:
    """The highest frequency that is searched unless the caller gives one."""
    reach = max(gap_count, nyquist, *(min(rate * gap_count, cap) for rate, cap in _UNEVEN_REACH))
    if gap_count > _FEW_GAPS:
        reach = max(reach, _MIN_UNEVEN_REACH)
    return min(reach, steps / 2) if steps else reach


def _requested_band(
    frequency_range: tuple[float, float], span: float, steps: int, default_reach: float
) -> tuple[float, float]:
    """The caller's range in cycles."""
    low = frequency_range[0] * span
    high = frequency_range[1] * span
    if high == math.inf:
        high = default_reach
    if steps and low <= _MIN_CYCLES:  # Every frequency above the lattice's limit has an alias inside the range.
        high = min(high, steps / 2)
    low = max(low, min(_MIN_CYCLES, high / 2))
    if not 0 < high - low <= max(_MAX_CYCLES, default_reach) or high > _MAX_FREQUENCY:
        raise ValueError(
            f"frequency_range spans {low:.3g} to {high:.3g} cycles in this record, but a search covers at most "
            f"{_MAX_CYCLES:,}. Give a narrower one, in cycles for each unit of t."
        )
    return low, high


def _refuse_stray_times(
    t: Float[np.ndarray, " samples"], gaps: Float[np.ndarray, " gaps"], median_nyquist: float, reach: float
) -> None:
    """Raises where a few gaps make the record so long that the search would end far below what the samples show."""
    if median_nyquist <= _MAX_CYCLES or len(gaps) < _MIN_GAPS_FOR_STRAYS:
        return
    sampled_share = np.sort(gaps)[:-_MAX_STRAY_GAPS].sum()
    if sampled_share * reach < _MIN_REACH_IN_STRETCHES * len(gaps):
        raise Unfittable(
            f"The gap after t = {t[np.diff(t).argmax()]:.15g} is so long that a search would span "
            f"{median_nyquist:.2g} cycles, and the limit is {_MAX_CYCLES:,}. "
            "Drop a stray time, fit one stretch with window, or give a frequency_range."
        )


def _lattice_steps(x: Float[np.ndarray, " samples"], gaps: Float[np.ndarray, " gaps"]) -> int:
    """The fewest equal steps from 0 to 1 that pass through every x, or 0."""
    shortest = gaps[gaps < _SHORTEST_GAP_SPREAD * gaps.min()].mean()
    max_division = _MAX_STEPS_IN_SHORTEST_GAP if len(gaps) >= _MIN_GAPS_FOR_FINER_LATTICE else 1
    for division in range(1, max_division + 1):
        rate = division / shortest
        probed = gaps[:_PROBED_GAPS] * rate
        if (abs(probed - np.rint(probed)) < _GAP_TOLERANCE + _STEP_TOLERANCE * probed).all():
            steps = np.rint(gaps * rate).sum()
            if steps < _MAX_LATTICE_STEPS and _distance_from_lattice(x, steps) < _MAX_JITTER:
                return int(steps)
    return 0


def _distance_from_lattice(x: Float[np.ndarray, " samples"], steps: int) -> float:
    """The largest distance of any x from the lattice, in steps."""
    positions = x * steps
    return abs(positions - np.rint(positions)).max()
