"""One signal, sorted and scaled, and the frequencies that its times can show.

Inside the search, time is x, from 0 at the first sample to 1 at the last. So a frequency counts cycles in the record,
and a decay counts e-foldings.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from oscjax.signals.faults import faulty
from oscjax.signals.options import Options

SLOWEST = 0.05  # Cycles. Anything slower is a parabola.
MOST_CYCLES = 1 << 21  # The widest search, unless even samples hold more.
LONG = 40_000  # Samples from which a record is first searched through a part of them.
FILLED = 0.7  # The share of a lattice from which no alias can be half as strong as its original.
_THINNED = 12_000
_JITTER = 0.02  # Of a step: times this near to a lattice count as on it.
_ROUNDED = 0.33  # The RMS error of rounding to whole steps, 1/√12, and a margin.
_EPS = float(np.finfo(float).eps)


class Unfittable(ValueError):
    """The samples of a signal cannot determine the model. In a batch, that signal alone fails."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sampling:
    """Sorted times, t = first + span · x.

    Attributes:
        steps: The number of steps in the record if all times lie on a lattice, else 0.
        nyquist: Half the usual rate of sampling: that of the median gap, or of the mean gap for scattered times.
        band: The lowest and highest frequency to search.
        rounding: The rounding error of x.
        clustered: Whether the samples come in bursts, which splits each peak of the spectrum into fringes.
        unambiguous: Whether they fill most of a lattice, with the band below its limit, which leaves no alias.
    """

    t: np.ndarray
    x: np.ndarray
    first: float
    span: float
    steps: int
    nyquist: float
    band: tuple[float, float]
    rounding: float
    clustered: bool
    unambiguous: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """A signal, centre + scale · y, with a weight for each residual.

    Attributes:
        sigma: The error bar of y where the weight is 1, or None if the residuals are to set it.
        rounding: The error of y that rounding alone explains.
        count: The number of samples, less those that a robust fit has set aside.
        polynomials: `[degree + 1, samples]`, Legendre's polynomials of 2x - 1.
    """

    times: Sampling
    y: np.ndarray
    weights: np.ndarray
    centre: float
    scale: float
    sigma: float | None
    rounding: float
    count: float
    polynomials: np.ndarray
    faults: np.ndarray  # The times of glitches and clipped samples, which are left out.


def sampling(t: np.ndarray, options: Options, eps: float = _EPS) -> Sampling:
    """The sampling of sorted, finite times, whose relative rounding error is `eps`."""
    first, span = float(t[0]), float(t[-1]) - float(t[0])
    if not 0 < span < math.inf:
        raise Unfittable(f"The times must cover a finite stretch, but run from {first:g} to {t[-1]:g}.")
    x = (t - first) / span
    rounding = eps * max(abs(first), abs(float(t[-1]))) / span
    gaps = np.diff(x)
    gaps = gaps[gaps > 4 * _EPS]
    steps, count = _lattice(x, gaps), len(gaps)
    if steps and abs(x * steps - np.rint(x * steps)).max() > 4 * (rounding + _EPS) * steps:
        rounding = max(
            rounding, _ROUNDED * min(_last_digit(t) / span, 2 * _JITTER / steps)
        )  # Even times, printed short.
    usual = 0.5 / np.partition(gaps, count // 2)[count // 2]
    nyquist = min(usual if usual > count else count / 2, MOST_CYCLES)
    reach = max(min(250 * count, 100_000), 20_000 * (count > 20), min(4 * count, 500_000), count, nyquist)
    if steps and (steps <= 2 * reach or steps <= 2 * count):
        reach = steps / 2
    low, high = SLOWEST, reach
    if usual > MOST_CYCLES and count > 40 and not options.frequency_range:
        stretches = np.sort(gaps)[:-10].sum()
        if stretches * reach < count / 20:
            after = t[np.diff(x).argmax()]
            raise Unfittable(
                f"The gap after t = {after:.15g} is so long that a search would span {usual:.2g} cycles, and the limit "
                f"is {MOST_CYCLES:,}. Drop a stray time, fit one stretch with window, or give a frequency_range."
            )
    if options.frequency_range:
        low, high = (frequency * span for frequency in options.frequency_range)
        high = reach if high == math.inf else high
        if steps and low < steps / 2:  # Every higher frequency has a twin below this one.
            high = min(high, steps / 2) if low <= SLOWEST else high
        low = max(low, min(SLOWEST, high / 2))
        if not 0 < high - low <= max(MOST_CYCLES, reach) or high > 1e12:
            raise ValueError(
                f"frequency_range spans {low:.3g} to {high:.3g} cycles in this record, but a search covers at most "
                f"{MOST_CYCLES:,}. Give a narrower one, in cycles for each unit of t."
            )
    unambiguous = 0 < FILLED * steps < count and high <= steps / 2
    return Sampling(
        t, x, first, span, steps, min(nyquist, reach), (low, high), rounding, usual > 2 * count, unambiguous
    )


def _lattice(x: np.ndarray, gaps: np.ndarray) -> int:
    """The fewest equal steps from 0 to 1 that pass through every x, or 0."""
    least = gaps[gaps < 1.2 * gaps.min()].mean()
    for parts in range(1, 25 if len(gaps) > 8 else 2):
        some = gaps[:32] * (parts / least)
        if (abs(some - np.rint(some)) < 0.1 + 0.01 * some).all():
            steps = np.rint(gaps * (parts / least)).sum()
            if steps < 1e9 and abs(x * steps - np.rint(x * steps)).max() < _JITTER:
                return int(steps)
    return 0


def usable(t: np.ndarray, options: Options) -> np.ndarray:
    """Which times are known and inside the window."""
    return np.isfinite(t) & (t >= options.window[0]) & (t <= options.window[1]) if options.window else np.isfinite(t)


def recording(
    t: np.ndarray, y: np.ndarray, sigma: np.ndarray | None, options: Options, eps: tuple[float, float]
) -> Recording:
    """The complete samples of one signal. `eps` holds the relative rounding errors of t and y."""
    kept = np.flatnonzero(usable(t, options) & np.isfinite(y) & (True if sigma is None else np.isfinite(sigma)))
    if len(kept) < (needed := max(options.fewest_parameters + (sigma is None), 2)):
        where = " inside the window" if options.window else ""
        known = t[np.isfinite(t)]
        span = f"the times run from {known.min():.10g} to {known.max():.10g}" if known.size else "no time is known"
        cure = f"Widen the window ({span})" if options.window else "Give more samples"
        cure += ", or ask for fewer modes or a lower trend." if needed > 2 else "."
        raise Unfittable(f"There are {len(kept)} complete samples{where}, but this fit needs {needed}. {cure}")
    kept = kept[np.argsort(t[kept], kind="stable")]
    faults = faulty(y[kept]) if options.screen else np.zeros(len(kept), bool)
    faults &= len(kept) - faults.sum() > 2 * needed
    lost, kept = t[kept[faults]], kept[~faults]
    times, y = sampling(t[kept], options, eps[0]), y[kept]
    if (distinct := 1 + np.count_nonzero(np.diff(times.x))) < options.fewest_parameters:
        raise Unfittable(f"There are only {distinct} different times. Ask for fewer modes or a lower trend.")
    size = float(abs(y).max())
    ordered = np.sort(y)
    centre = float(ordered[len(y) // 2])
    scale = float(abs(y - centre).max()) or size or 1.0
    quantum = max(_quantum((ordered - centre) / scale), _last_digit(y) / scale)
    rounding = max(2 * eps[1] * size / scale, 1e-14, _ROUNDED * quantum * (quantum < 1 / 16))
    weights, unit = np.ones(len(y)), None
    if sigma is not None:
        least = float(sigma[kept].min())
        weights = least / sigma[kept]
        mean = math.sqrt(np.mean(weights**2))
        weights, unit = weights / mean, least / mean / scale
    polynomials = np.polynomial.legendre.legvander(2 * times.x - 1, options.degree).T
    scaled = (y - centre) / scale
    return Recording(times, scaled, weights, centre, scale, unit, rounding, len(y), polynomials, lost)


def thinned(record: Recording, highest: float) -> tuple[Recording, np.ndarray]:
    """Some samples of a long recording, to search up to the frequency `highest`, and their places in it.

    They are drawn at random from equal shares, so that a higher frequency turns into noise and not into an alias.
    """
    edges = np.linspace(0, len(record.y), _THINNED + 1).astype(int)
    rows, times = np.random.default_rng(0).integers(edges[:-1], edges[1:]), record.times
    rows[[0, -1]] = 0, len(record.y) - 1
    band = times.band[0], min(times.band[1], max(highest, times.band[0] + 1000))
    nyquist = min(times.nyquist * _THINNED / len(record.y), band[1])
    part: dict[str, Any] = {
        "y": record.y[rows],
        "weights": record.weights[rows],
        "polynomials": record.polynomials[:, rows],
    }
    times = dataclasses.replace(times, t=times.t[rows], x=times.x[rows], band=band, nyquist=nyquist)
    return dataclasses.replace(record, times=times, count=record.count * _THINNED / len(record.y), **part), rows


def _last_digit(values: np.ndarray) -> float:
    """The power of ten, from 1 down, to which values were rounded when printed, or 0."""
    some, digits = values[:: 1 + len(values) // 100], 10.0 ** np.arange(13)
    if len(some) < 16 or not 0 < (size := abs(some).max()) < 1e12:
        return 0.0
    whole = some * digits[digits * size < 1e12, None]
    fits = (abs(whole - np.rint(whole)) <= 1e-15 * abs(whole)).all(axis=1)
    return float(1 / digits[fits.argmax()]) if fits.any() else 0.0


def _quantum(ordered: np.ndarray) -> float:
    """The step to which sorted values were rounded, if it is a fine one, else 0."""
    gaps = np.diff(ordered)
    gaps = gaps[gaps > 1e-13]
    if len(gaps) < 16:
        return 0.0
    multiples = gaps / gaps.min()
    return float(gaps.min()) if abs(multiples - np.rint(multiples)).max() < 0.01 and multiples.max() > 1.5 else 0.0
