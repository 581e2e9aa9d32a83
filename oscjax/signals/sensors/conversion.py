"""From a fit to several sensors, in scaled coordinates, to its result in the caller's units."""

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.signals.conversion import legendre_to_powers
from oscjax.signals.multichannel.diagnostics import diagnostics
from oscjax.signals.multichannel.fields import Named, propagated
from oscjax.signals.multichannel.uncertainty import coefficients_in, parameters_of, uncertainty_of
from oscjax.signals.parameters import time_origin
from oscjax.signals.sensors.model import SharedModel
from oscjax.signals.sensors.result import SharedErrors, SharedOscillation
from oscjax.signals.sensors.search import Fit, Selected

_MAX_FLOAT32_CYCLES = 2000  # From t = 0. Beyond them, float32 misplaces a phase by a thousandth of a radian.
_MIN_RINGING_CYCLES = 1.0  # A real mode with fewer in the record is more a baseline than an oscillation.


def result_of(selected: Selected, *, shared: bool) -> SharedOscillation:
    """Without `shared`, the one sensor has no axis."""
    best, aliases = selected
    model = best.model
    recording = model.recording
    times = recording.times
    order = _order(best)
    t0 = _origin(model)
    uncertainty = uncertainty_of(best, times.x)

    def quantities(points: np.ndarray) -> Named:
        named = _quantities(model, points, (t0 - times.first) / times.span, order)
        if shared:
            return named
        return named | {name: named[name].squeeze(axis) for name, axis in SharedOscillation.SENSOR_AXES.items()}

    values, errors, correlation = propagated(
        quantities, parameters_of(best.projection), uncertainty.root, SharedOscillation.FITTED
    )
    fitted = {name: values[name] for name in SharedOscillation.FITTED}
    fitted["offset"] = fitted["offset"] + (recording.centres if shared else recording.centres[0])
    found = diagnostics(best, uncertainty, (model.contribution(best.projection.coefficients, mode) for mode in order))
    if not shared:
        found |= {name: found[name][0] for name in ("noise", "r_squared")}
    cycles = abs(times.t).max() * abs(values["frequency"]).max(initial=0)
    return SharedOscillation(
        **fitted,
        **found,
        stderr=SharedErrors(**errors),
        correlation=correlation,
        modes=np.int64(len(order)),
        t0=np.float64(t0),
        onset=times.t[model.form.onset] if model.form.onset else np.float64(-np.inf),
        alias=aliases[order] / times.span,
        searched=np.array(recording.band) / times.span,
        faults=np.int64(recording.faults),
        inputs=("t",),
        sensors=tuple(f"y{sensor}" for sensor in range(len(model.target))) if shared else ("y",),
        shared=shared,
        needs_x64=precision.beyond_float32(times.t[0], times.t[-1]) or bool(cycles > _MAX_FLOAT32_CYCLES),
        robust=recording.options.robust,
    )


def _order(best: Fit) -> np.ndarray:
    """By falling energy, with each sensor on its own scale. Modes that do not ring come last."""
    model = best.model
    modes = model.form.modes
    parts = (model.contribution(best.projection.coefficients, index) for index in range(len(modes)))
    energies = np.array([power(part).sum(axis=1) for part in parts]).reshape(len(modes), len(model.target))
    shares = energies / (power(model.target).sum(axis=1) + TINY)
    is_slow = [not model.recording.is_complex and mode.frequency < _MIN_RINGING_CYCLES for mode in modes]
    return np.lexsort((-shares.sum(axis=1), is_slow))


def _origin(model: SharedModel) -> float:
    t = model.recording.times.t
    onset = model.form.onset
    if not onset:
        return time_origin(model.recording.start, float(t[-1]))
    if t[onset - model.strike - 1] <= 0 < t[onset]:  # The strike came at 0.
        return 0.0
    return time_origin(float(t[onset]), float(t[-1]))


def _quantities(model: SharedModel, points: Float[np.ndarray, "points fitted"], x0: float, order: np.ndarray) -> Named:
    """The values for each vector of parameters, but for the centres. The first is the optimum."""
    form = model.form
    span = model.recording.times.span
    coefficients = coefficients_in(points, model) * model.channels.scales[:, None]
    rates = np.tile(form.rates, (len(points), 1))
    rates[:, form.is_free_rate] = points[:, : len(model.rates)]
    frequencies, decays = np.split(rates, 2, axis=1)

    # From the waves' own origins to x0. A change of rate keeps a mode's value at the onset.
    exponents = 2j * np.pi * frequencies - decays
    to_origin = np.exp(2j * np.pi * (frequencies[0] * x0 % 1) - decays[0] * (x0 - model.waveforms.anchors))
    factors = to_origin * np.exp((exponents - exponents[0]) * (x0 - model.onset_time))
    shapes = (model.amplitudes(coefficients).mT * factors[:, :, None])[:, order]
    powers = coefficients[..., : form.degree + 1] @ legendre_to_powers(form.degree, x0).T
    frequency = frequencies[:, order] / span
    decay = decays[:, order] / span
    return {
        "frequency": frequency,
        "decay": decay,
        "shapes": shapes,
        "offset": powers[..., 0],
        "trend": powers[..., 1:] / span ** np.arange(1, form.degree + 1),
        "jump": coefficients[..., form.degree + 1] if form.onset else np.zeros_like(powers[..., 0]),
        "amplitude": abs(shapes),
        "phase": np.angle(shapes * np.exp(-1j * np.angle(shapes[0]))),  # From the optimum's, so that it cannot wrap.
        "period": 1 / abs(frequency),
        "quality": np.pi * abs(frequency) / decay,
        "damping_ratio": decay / np.hypot(2 * np.pi * frequency, decay),
    }
