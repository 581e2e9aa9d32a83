"""From a fit to several sensors, in scaled coordinates, to its result in the caller's units."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Inexact, Int

from oscjax.core import precision
from oscjax.numerics.periodogram import power
from oscjax.signals.conversion import legendre_to_powers
from oscjax.signals.modal_sum import damping_ratio
from oscjax.signals.multichannel.candidates import Candidate
from oscjax.signals.multichannel.diagnostics import diagnostics
from oscjax.signals.multichannel.fields import Named, propagated
from oscjax.signals.multichannel.uncertainty import coefficients_in, parameters_of, uncertainty_of
from oscjax.signals.parameters import time_origin
from oscjax.signals.penalties import frequency_penalty
from oscjax.signals.sensors.model import SharedModel
from oscjax.signals.sensors.motion import Motion
from oscjax.signals.sensors.recording import Recording
from oscjax.signals.sensors.result import SharedErrors, SharedOscillation
from oscjax.signals.sensors.ringdown_search import RingdownFit
from oscjax.signals.sensors.search import Fit, Selected

# The fitted fields, but for the centres, at some vectors of parameters. The first is the optimum.
FieldsAt: TypeAlias = Callable[[Float[np.ndarray, "points fitted"]], Named]

_MAX_FLOAT32_CYCLES = 2000  # From t = 0. Beyond them, float32 misplaces a phase by a thousandth of a radian.
_MIN_PENALTIES = 4.0  # A mode whose χ² in the innovations is below so many times that of a chance peak is faint.
_MIN_RINGING_CYCLES = 1.0  # A real mode with fewer in the record is more a baseline than an oscillation.


def result_of(selected: Selected | RingdownFit, whole: Recording, *, shared: bool) -> SharedOscillation:
    """Without `shared`, the one sensor has no axis."""
    best: Candidate[Any] = selected.best if isinstance(selected, Selected) else selected
    model = best.model
    times = whole.times
    order = _order(best)
    if isinstance(selected, Selected):
        fields_at, others = _of_modes(selected, order)
    else:
        fields_at, others = _of_ringdown(selected, whole, order)

    def quantities(points: np.ndarray) -> Named:
        named = _with_derived(fields_at(points))
        axes = {} if shared else SharedOscillation.SENSOR_AXES
        return named | {name: named[name].squeeze(axis) for name, axis in axes.items() if name in named}

    uncertainty = uncertainty_of(best, model.recording.times.x)
    names = SharedOscillation.FITTED
    values, errors, correlation = propagated(quantities, parameters_of(best.projection), uncertainty.root, names)
    fitted = {name: values[name] for name in names if name in values}
    fitted["offset"] = fitted["offset"] + (whole.centres if shared else whole.centres[0])
    found = diagnostics(best, uncertainty, (model.contribution(best.projection.coefficients, mode) for mode in order))
    if not shared:
        found |= {name: found[name][0] for name in ("noise", "r_squared")}
    cycles = abs(times.t).max() * abs(values["frequency"]).max(initial=0)
    return SharedOscillation(
        **fitted,
        **found,
        **others,
        stderr=SharedErrors(**errors),
        correlation=correlation,
        modes=np.int64(len(order)),
        searched=np.array(whole.band) / times.span,
        faults=np.int64(whole.faults),
        retimed=np.bool_(times.is_retimed),
        inputs=("t",),
        sensors=tuple(f"y{sensor}" for sensor in range(len(model.target))) if shared else ("y",),
        shared=shared,
        needs_x64=precision.beyond_float32(times.t[0], times.t[-1]) or bool(cycles > _MAX_FLOAT32_CYCLES),
        robust=whole.options.robust,
    )


def _order(best: Fit | RingdownFit) -> Int[np.ndarray, " modes"]:
    """By falling energy, with each sensor's over that of its noise.

    Last come the modes that do not ring, and those that hardly stand out from coloured noise, such as a wander.
    """
    projection = best.projection
    model = projection.model
    variances = power(projection.misfit()).mean(axis=1) + model.channels.floors**2
    keys = []
    for mode in range(model.mode_count):
        part = model.contribution(projection.coefficients, mode)
        innovations = best.noise.serial.innovations(best.noise.weighting.mixing @ (part * projection.weights))
        is_faint = power(innovations).sum() < _MIN_PENALTIES * frequency_penalty(model.recording.times)
        is_slow = False
        if isinstance(model, SharedModel) and not model.recording.is_complex:
            is_slow = model.form.modes[mode].frequency < _MIN_RINGING_CYCLES
        keys.append((is_slow, is_faint, -power(part).sum(axis=1) @ (1 / variances)))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), int)


def _with_derived(named: Named) -> Named:
    frequency, decay, shapes = named["frequency"], named["decay"], named["shapes"]
    return named | {
        "amplitude": abs(shapes),
        "phase": np.angle(shapes * np.exp(-1j * np.angle(shapes[0]))),  # From the optimum's, so that it cannot wrap.
        "period": 1 / abs(frequency),
        "quality": np.pi * abs(frequency) / decay,
        "damping_ratio": damping_ratio(frequency, decay),
    }


def _trend(coefficients: Inexact[np.ndarray, "points sensors linear"], degree: int, x0: float, span: float) -> Named:
    powers = coefficients[..., : degree + 1] @ legendre_to_powers(degree, x0).T
    return {"offset": powers[..., 0], "trend": powers[..., 1:] / span ** np.arange(1, degree + 1)}


def _of_modes(selected: Selected, order: Int[np.ndarray, " modes"]) -> tuple[FieldsAt, dict[str, Any]]:
    """The fitted fields of a sum of modes, and the others that are its own."""
    model = selected.best.model
    form = model.form
    times = model.recording.times
    t0 = _origin(model)
    x0 = (t0 - times.first) / times.span

    def fields_at(points: np.ndarray) -> Named:
        coefficients = coefficients_in(points, model) * model.channels.scales[:, None]
        rates = np.tile(form.rates, (len(points), 1))
        rates[:, form.is_free_rate] = points[:, : len(model.rates)]
        frequencies, decays = np.split(rates, 2, axis=1)

        # From the waves' own origins to x0. A change of rate keeps a mode's value at the onset.
        exponents = 2j * np.pi * frequencies - decays
        to_origin = np.exp(2j * np.pi * (frequencies[0] * x0 % 1) - decays[0] * (x0 - model.waveforms.anchors))
        factors = to_origin * np.exp((exponents - exponents[0]) * (x0 - model.onset_time))
        return _trend(coefficients, form.degree, x0, times.span) | {
            "frequency": frequencies[:, order] / times.span,
            "decay": decays[:, order] / times.span,
            "shapes": (model.amplitudes(coefficients).mT * factors[:, :, None])[:, order],
            "jump": coefficients[..., form.degree + 1] if form.onset else np.zeros_like(coefficients[..., 0]),
        }

    onset = times.t[form.onset] if form.onset else np.float64(-np.inf)
    return fields_at, {"t0": np.float64(t0), "onset": onset, "alias": selected.aliases[order] / times.span}


def _origin(model: SharedModel) -> float:
    t = model.recording.times.t
    onset = model.form.onset
    if not onset:
        return time_origin(model.recording.start, float(t[-1]))
    if t[onset - model.strike - 1] <= 0 < t[onset]:  # The strike came at 0.
        return 0.0
    return time_origin(float(t[onset]), float(t[-1]))


def _of_ringdown(
    best: RingdownFit, whole: Recording, order: Int[np.ndarray, " modes"]
) -> tuple[FieldsAt, dict[str, Any]]:
    """The same for a ringdown, whose t0 is the start of its first stretch."""
    model = best.model
    ringing = model.ringing
    times = whole.times
    scales = model.channels.scales
    terms = model.degree + 1
    is_before = times.x < ringing.starts[0]
    off_trend = whole.channels.values - best.projection.coefficients[:, :terms] @ whole.axis.polynomials[:terms]
    shares = whole.channels.is_present & is_before
    jump = scales * np.sum(off_trend * shares, axis=1) / np.maximum(shares.sum(axis=1), 1)
    is_fundamental = np.array([[term[:2] == (mode, 1) for term in model.terms] for mode in order])

    def fields_at(points: np.ndarray) -> Named:
        coefficients = coefficients_in(points, model) * scales[:, None]
        matrices = np.tile(ringing.matrix, (len(points), 1, 1))
        matrices[:, ringing.is_free] = points[:, : len(model.rates)]
        motion = Motion.from_matrix(matrices)
        frequencies, decays = motion.means(ringing.stops - ringing.starts)
        factors = model.factors(coefficients).mT
        at_start = motion.path(ringing.starts, ringing.starts[:1]).waves(model.terms).swapaxes(0, 1)
        levels = np.zeros((len(points), len(ringing.starts), len(scales)), coefficients.dtype)
        if model.has_levels:
            levels[:, 1:] = coefficients[..., terms : model.baseline_count].mT
        return _trend(coefficients, model.degree, ringing.starts[0], times.span) | {
            "frequency": frequencies[:, order] / times.span,
            "decay": decays[:, order] / times.span,
            "shapes": is_fundamental @ (factors * at_start),
            "jump": np.tile(jump, (len(points), 1)),
            "motion": motion.in_unit(1 / times.span).matrix()[:, order],
            "factors": factors,
            "levels": levels,
        }

    stretches = times.first + times.span * np.column_stack([ringing.starts, ringing.stops])
    given = model.recording.times.t
    places = np.argsort(order).tolist()
    return fields_at, {
        "t0": stretches[0, 0],
        "onset": given[0] if is_before.any() else np.float64(-np.inf),
        "alias": np.full(len(order), np.nan),
        "stretches": stretches,
        "terms": tuple((places[term.mode], term.order, term.power) for term in model.terms),
    }
