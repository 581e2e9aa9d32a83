"""From a fitted ringdown to values, errors and diagnostics in the caller's units.

A mode whose frequency and decay change is given their means over its ringing, weighted by its squared amplitude. So it
has the frequency at which its energy lies, and the decay of the exponential that loses energy as fast.
"""

import math

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.numerics.residual_statistics import lag_one_correlation, robust_deviation
from oscjax.optimize.covariance import whitening
from oscjax.signals.conversion import Diagnostics, PublicParameters, legendre_to_powers, origin, public_row
from oscjax.signals.estimates import Estimates
from oscjax.signals.noise import FittedSamples, Uncertainty, uncertainty_from_samples
from oscjax.signals.options import FitOptions
from oscjax.signals.parameters import ParameterLayout, wrapped
from oscjax.signals.penalties import is_structured, outlier_threshold
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.fields import Oscillators, Ringdown
from oscjax.signals.ringdowns.fitting import RingdownFit

_LOST_SHARES = (0.01, 0.2)  # Of its highest amplitude: a mode is lost at the noise's level, but between these.
_STEP = 1e-2  # Of central differences, in standard errors.
_MIN_NOISE = 1e-6  # The steps are at least those for this noise, so that rounding does not swamp the differences.


def ringdown_estimates(fit: RingdownFit, options: FitOptions) -> Estimates:
    """The one row for a ringdown. Modes come by falling energy."""
    model = fit.model
    part = fit.samples.part
    is_free = model.is_free.flat()
    cost = float(fit.residuals @ fit.residuals)
    variance = part.sigma**2 if part.sigma else cost / (part.count - is_free.sum())
    structured = bool(is_structured(part.times, part.count, lag_one_correlation(fit.residuals), peak=0.0))
    uncertainty = _uncertainty(fit, options)

    # From here on, the fitted parameters are the uncorrelated combinations of the model's.
    directions = np.zeros((is_free.sum(), len(is_free)))
    directions[:, is_free] = _square_root(uncertainty.unit_covariance).T
    uncorrelated = uncertainty._replace(
        unit_covariance=np.eye(len(directions)), is_undetermined=np.zeros(len(directions), bool)
    )

    order = np.argsort(-fit.energies)
    start, stop = model.stretches[0]
    t0 = origin(fit.signal, start, stop)
    x0 = (t0 - part.times.first) / part.times.span
    ringdown = _in_callers_units(fit, order, x0, math.sqrt(variance) * directions)
    public = _public_parameters(fit, order, x0, directions, _STEP * max(math.sqrt(variance), _MIN_NOISE))
    deviations = abs(fit.residuals) / max(robust_deviation(fit.residuals), part.rounding)
    diagnostics = Diagnostics(
        aliases=np.full(model.mode_count, np.nan),
        drifts=np.zeros(model.mode_count),
        energies=fit.energies,
        parameter_count=len(directions),
        structured=structured,
        outliers=0 if uncertainty.heteroscedastic else int(np.sum(deviations > outlier_threshold(part.count))),
        converged=fit.converged,
        t0=t0,
        onset=fit.signal.times.t[start] if start else -np.inf,
    )
    row = public_row(part, cost, public, uncorrelated, diagnostics, order)
    return row._replace(ringdown=ringdown).map(lambda field: np.asarray(field)[None])


def _uncertainty(fit: RingdownFit, options: FitOptions) -> Uncertainty:
    is_free = fit.model.is_free
    jacobian = fit.factor[:, :-1]
    if options.white_noise:
        _, root, is_undetermined = whitening(jacobian)
        return Uncertainty(root @ root.T, is_undetermined, np.ones(fit.model.mode_count))
    part = fit.samples.part
    ringing = fit.curves.sum(axis=0)
    fitted = part.y - fit.residuals / (part.weights + TINY) + part.centre / part.scale
    place = is_free.shaped(np.cumsum(is_free.flat()) - 1)
    mode_vectors = jacobian[:, place.amplitude].sum(axis=-1)
    samples = FittedSamples(part.times.x, fit.residuals, fitted, ringing)
    return uncertainty_from_samples(samples, jacobian, mode_vectors, lambda rows: fit.jacobian(is_free, rows).T)


def _square_root(covariance: Float[np.ndarray, "free free"]) -> Float[np.ndarray, "free free"]:
    """L with L Lᵀ = `covariance`, by way of the correlations, since the variances differ by many powers of ten."""
    deviations = np.sqrt(covariance.diagonal()) + TINY
    variances, axes = np.linalg.eigh(covariance / deviations / deviations[:, None])
    return deviations[:, None] * axes * np.sqrt(np.maximum(variances, 0))


def _public_parameters(
    fit: RingdownFit, order: np.ndarray, x0: float, directions: Float[np.ndarray, "free parameters"], step: float
) -> PublicParameters:
    model = fit.model
    signal = fit.signal
    layout = ParameterLayout(model.degree, model.mode_count)
    offsets = step * np.vstack([np.zeros(directions.shape[1]), directions, -directions])
    moved = model.values.shaped(model.values.flat() + offsets)
    vectors = _averages(fit, moved, order, x0)
    forward, backward = np.split(vectors[1:], 2)

    values = vectors[0]
    values[layout.jump] = _levels_of_rest(fit)[0]
    values[layout.indices("phase")] = wrapped(values[layout.indices("phase")])
    rate = np.float64(1 / signal.times.span)
    units = np.ones(layout.size)
    units[: layout.jump] = signal.scale * rate ** np.arange(layout.jump)
    units[[layout.jump, *layout.indices("amplitude")]] = signal.scale
    units[[*layout.indices("frequency"), *layout.indices("decay")]] = rate
    return PublicParameters(values, (forward - backward).T / (2 * step), units)


def _averages(
    fit: RingdownFit, values: Oscillators, order: np.ndarray, x0: float
) -> Float[np.ndarray, "points public"]:
    """The vector of `ParameterLayout`, in scaled units, for each of many `values`."""
    durations = _durations(fit)
    damping = values.damping[:, :, None]
    integrals = laws.trajectory(values.amplitude, damping, durations, laws.FREQUENCY_TERMS + 1).integrals.sum(axis=-1)
    integrals = np.moveaxis(integrals, 0, -1)  # Of a, a², a³ and so on.
    frequency = np.vecdot(values.frequency, integrals[..., 1:]) / integrals[..., 1]
    decay = np.vecdot(values.damping, integrals[..., : len(laws.DAMPING_TERMS)]) / integrals[..., 1]

    tau = np.array(x0 - fit.signal.times.x[fit.model.stretches[0, 0]])
    path = laws.trajectory(values.amplitude[..., 0], values.damping, tau, laws.FREQUENCY_TERMS - 1)
    phase = values.phase[..., 0] + 2 * np.pi * (
        values.frequency[..., 0] * tau + laws.shift_in_cycles(values.frequency, path)
    )
    degree = fit.model.degree
    baseline = values.baseline[:, : degree + 1] @ legendre_to_powers(degree, x0).T
    per_mode = (each[:, order] for each in (frequency, path.amplitude, phase, decay))
    return np.hstack([baseline, np.zeros((len(baseline), 1)), *per_mode])


def _levels_of_rest(fit: RingdownFit) -> Float[np.ndarray, " stretches+1"]:
    """The mean distance from the baseline before the first stretch and after each."""
    edges = np.array([0, *fit.model.stretches.ravel(), len(fit.signal.y)]).reshape(-1, 2)
    off_baseline = fit.off_baseline
    return np.array([off_baseline[start:stop].mean() if stop > start else 0.0 for start, stop in edges])


def _lowest_amplitudes(fit: RingdownFit) -> Float[np.ndarray, " modes"]:
    """Those at the ends of the stretches, but no lower than where a mode is lost in the noise."""
    values = fit.model.values
    at_ends = laws.trajectory(values.amplitude, values.damping[:, None], _durations(fit)).amplitude.min(axis=1)
    highest = values.amplitude.max(axis=1)
    return np.maximum(at_ends, np.clip(fit.residuals.std(), *np.outer(_LOST_SHARES, highest)))


def _durations(fit: RingdownFit) -> Float[np.ndarray, " stretches"]:
    starts, stops = fit.model.stretches.T
    return fit.signal.times.x[stops - 1] - fit.signal.times.x[starts]


def _in_callers_units(
    fit: RingdownFit, order: np.ndarray, x0: float, deviations: Float[np.ndarray, "free parameters"]
) -> Ringdown:
    model = fit.model
    signal = fit.signal
    rate = np.float64(1 / signal.times.span)
    terms = model.degree + 1
    to_powers = legendre_to_powers(model.degree, x0).T * rate ** np.arange(terms)
    orders = 1 + np.flatnonzero(model.is_free.harmonics.any(axis=(0, 2, 3))).max(initial=0)

    def converted(vector: np.ndarray) -> Oscillators:
        values = model.values.shaped(vector)
        return Oscillators(
            baseline=values.baseline[..., :terms] @ to_powers,
            level=values.level,
            amplitude=values.amplitude[..., order, :],
            phase=values.phase[..., order, :],
            damping=rate * values.damping[..., order, :],
            frequency=rate * values.frequency[..., order, :],
            harmonics=values.harmonics[..., order, :orders, :, :],
        )

    values = converted(model.values.flat())
    values.baseline[0] += signal.centre / signal.scale
    times = signal.times
    t = times.t
    starts, stops = model.stretches.T
    rings_on = stops == np.append(starts[1:], len(t))  # Until the next stretch, or the record's end.
    return Ringdown(
        start=times.first + times.span * times.x[starts] if times.is_retimed else t[starts],
        stop=np.where(rings_on, np.append(t[starts[1:]], np.inf), t[stops - 1]),
        rest=signal.scale * _levels_of_rest(fit)[1:],
        scale=signal.scale,
        values=values,
        deviations=converted(deviations),
        lowest=_lowest_amplitudes(fit)[order],
        left_out=len(t) - len(fit.residuals),
    )
