"""Further modes beside a ringdown's first, such as a higher mode of the same body, or the hum of the mains."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import TINY
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.fitting import RingdownFit, RingdownModel
from oscjax.signals.scaling import part_of
from oscjax.signals.spectrum import PeriodogramCache

_MIN_CYCLES = 2.0  # In the stretch. Anything slower is left to the trend.
_GUARD_CYCLES = 2.5  # Fourier bins of the stretch. Nearer to a mode than that and its width, a peak is its misfit.
_BACKBONE_POINTS = 8
_ENVELOPES = 3  # The slowest decays that are tried.
_BLOCK = 160  # Frequencies whose median is the level of the spectrum there.


class Line(NamedTuple):
    """A mode to add, in cycles and e-foldings in the record."""

    frequency: float
    decay: float = 0.0


def strongest_line(fit: RingdownFit, least_gain: float) -> Line | None:
    """The peak of the residuals that stands highest over the spectrum around it, in the stretch with most energy."""
    main = int(np.bincount(fit.samples.stretch, np.sum(fit.curves**2, axis=0)).argmax())
    (rows,) = np.nonzero(fit.samples.stretch == main)
    part = part_of(fit.samples.part, rows, fit.residuals[rows])
    spectra = PeriodogramCache(part)
    duration = part.times.span
    decays = [decay for decay in spectra.decays(onset=0) if decay > 0]
    best = None
    best_height = 0.0
    for decay in [0.0, *decays[:_ENVELOPES]]:
        periodogram = spectra.at(onset=0, decay=decay)
        cycles = periodogram.frequencies
        gains = periodogram.gains(part.y - part.y.mean())
        blocks = np.array_split(gains, max(len(gains) // _BLOCK, 1))
        levels = np.concatenate([np.full(len(block), np.median(block)) for block in blocks])
        is_open = (cycles > _MIN_CYCLES + decay / np.pi) & ~is_taken(fit.model, cycles / duration, duration)
        is_open &= gains * part.scale**2 > least_gain
        is_open[1:-1] &= (gains[1:-1] >= gains[:-2]) & (gains[1:-1] >= gains[2:])
        heights = np.where(is_open, gains / (levels + TINY), 0)
        if heights.max() > best_height:
            best = Line(cycles[heights.argmax()] / duration, decay / duration)
            best_height = heights.max()
    return best


def is_distinct(fit: RingdownFit, mode: int) -> bool:
    """Whether a mode lies in the band, lasts a cycle, and is clear of the others. Else it follows their misfit."""
    values = fit.model.values
    largest = values.amplitude[mode].max()
    frequency = laws.polynomial(values.frequency[mode], largest)
    decay = laws.polynomial(values.damping[mode], largest) / largest
    low, high = fit.signal.times.band
    own_line = frequency + decay / np.pi * np.linspace(-1, 1, _BACKBONE_POINTS)
    is_clear = not is_taken(without_mode(fit.model, mode), own_line, fit.samples.tau.max()).any()
    return bool(max(low, decay) < frequency < high and is_clear)


def is_taken(model: RingdownModel, frequencies: Float[np.ndarray, " _"], duration: float) -> Bool[np.ndarray, " _"]:
    """Which frequencies lie in the band that a mode or one of its harmonics sweeps, or in its skirts."""
    values = model.values
    found = np.zeros(len(frequencies), bool)
    for mode in range(model.mode_count):
        largest = values.amplitude[mode].max()
        smallest = laws.trajectory(largest, values.damping[mode], np.array(duration)).amplitude
        backbone = laws.polynomial(values.frequency[mode], np.linspace(smallest, largest, _BACKBONE_POINTS))
        skirt = _GUARD_CYCLES / duration + laws.polynomial(values.damping[mode], largest) / largest
        for order in [1, *np.array(laws.HARMONIC_ORDERS)[model.is_free.harmonics[mode].any(axis=(1, 2))]]:
            found |= (frequencies > order * backbone.min() - skirt) & (frequencies < order * backbone.max() + skirt)
    return found


def with_line(fit: RingdownFit, line: Line, *, damped: bool, fixed: bool = False) -> RingdownModel:
    """The model with one more mode, whose amplitude and phase in each stretch are those of the residuals."""
    samples = fit.samples
    wave = samples.part.weights * np.exp((2j * np.pi * line.frequency - line.decay) * samples.tau)
    products = fit.residuals * wave.conj()
    sums = np.bincount(samples.stretch, products.real) + 1j * np.bincount(samples.stretch, products.imag)
    phasors = 2 * sums / np.bincount(samples.stretch, abs(wave) ** 2)

    def with_room(field: np.ndarray) -> np.ndarray:
        return field.copy() if field.ndim == 1 else np.concatenate([field, np.zeros_like(field[:1])])

    values, is_free = jax.tree.map(with_room, (fit.model.values, fit.model.is_free))
    values.amplitude[-1] = abs(phasors)
    values.phase[-1] = np.angle(phasors)
    values.frequency[-1, 0] = line.frequency
    values.damping[-1, laws.VISCOUS] = line.decay
    is_free.amplitude[-1] = True
    is_free.phase[-1] = True
    is_free.frequency[-1, 0] = not fixed
    is_free.damping[-1, laws.VISCOUS] = damped or line.decay > 0
    return fit.model._replace(values=values, is_free=is_free)


def without_mode(model: RingdownModel, mode: int) -> RingdownModel:
    def shortened(field: np.ndarray) -> np.ndarray:
        return field if field.ndim == 1 else np.delete(field, mode, axis=0)

    values, is_free = jax.tree.map(shortened, (model.values, model.is_free))
    return model._replace(values=values, is_free=is_free)
