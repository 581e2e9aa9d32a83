"""From a fit in scaled coordinates to values, errors and diagnostics in the caller's units."""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.signals.candidates import Candidate
from oscjax.signals.estimates import Estimates
from oscjax.signals.noise import Uncertainty
from oscjax.signals.parameters import ParameterLayout, time_origin, wrapped
from oscjax.signals.projection import Projection
from oscjax.signals.wander import follows_baseline


class Diagnostics(NamedTuple):
    """What the search found out beside the fit. See the fields of `Oscillation`; aliases are in cycles."""

    aliases: Float[np.ndarray, " modes"]
    drifts: Float[np.ndarray, " modes"]
    structured: bool
    outliers: int


class _PublicParameters(NamedTuple):
    """The result's parameters are `units` times `values`, but for the signal's centre.

    `jacobian` holds the derivatives of `values` by the parameters that were fitted.
    """

    values: Float[np.ndarray, " parameters"]
    jacobian: Float[np.ndarray, "parameters fitted"]
    units: Float[np.ndarray, " parameters"]


def estimates_of(best: Candidate, uncertainty: Uncertainty, diagnostics: Diagnostics) -> Estimates:
    """The one row for a fit. Modes come by falling energy, and those that follow the baseline last."""
    projection = best.projection
    signal = projection.signal
    times = signal.times
    own_energies = np.where(follows_baseline(best), 0, best.energies)
    order = np.lexsort((-best.energies, -own_energies))
    t0 = _origin(projection)
    public = _public_parameters(projection, (t0 - times.first) / times.span, order)
    values = public.units * public.values
    values[0] += signal.centre

    dof = round(signal.count) - best.model.parameter_count
    residual_variance = best.cost / max(dof, 1)
    variance = signal.sigma**2 if signal.sigma else residual_variance
    matrix = public.jacobian @ uncertainty.unit_covariance @ public.jacobian.T
    deviations = np.sqrt(abs(matrix.diagonal()))
    divisors = np.where(deviations > 0, deviations, 1)
    is_undetermined = (public.jacobian[:, uncertainty.is_undetermined] != 0).any(axis=1)

    row = Estimates(
        values=values,
        errors=public.units * np.where(is_undetermined, np.inf, deviations * math.sqrt(variance)),
        correlation=matrix / divisors / divisors[:, None],
        alias=diagnostics.aliases[order] / times.span,
        drift=diagnostics.drifts[order],
        snr=np.sqrt(own_energies / (variance * uncertainty.noise_levels))[order],
        t0=t0,
        onset=times.t[best.model.onset] if best.model.onset else -np.inf,
        modes=len(order),
        converged=projection.converged or best.is_exact,
        r_squared=_r_squared(projection),
        noise=signal.scale * math.sqrt(residual_variance),
        chi_squared=best.cost * np.square(1 / signal.sigma if signal.sigma else signal.scale),
        samples=len(signal.y),
        dof=dof,
        structured=diagnostics.structured,
        correlated=uncertainty.correlated,
        heteroscedastic=uncertainty.heteroscedastic,
        outliers=diagnostics.outliers,
        faults=len(signal.fault_times),
        searched=np.array(times.band) / times.span,
    )
    return row.map(lambda field: np.asarray(field)[None])


def _origin(projection: Projection) -> float:
    """t0. A faulty first sample still counts as the start."""
    t = projection.signal.times.t
    onset = projection.model.onset
    if not onset:
        return time_origin(float(projection.signal.fault_times.min(initial=t[0])), float(t[-1]))
    if t[onset - 1] <= 0 < t[onset]:  # The strike came at 0, after the last quiet sample or with it.
        return 0.0
    return time_origin(float(t[onset]), float(t[-1]))


def _r_squared(projection: Projection) -> float:
    weights = projection.signal.weights**2
    y = projection.signal.y
    total = weights @ (y - weights @ y / weights.sum()) ** 2
    return max(1 - projection.cost / total, 0.0) if total > 0 else 1.0


def _public_parameters(projection: Projection, x0: float, order: Int[np.ndarray, " modes"]) -> _PublicParameters:
    """Powers of x - x0 for Legendre's polynomials, and an amplitude and a phase at x0 for each cosine and sine."""
    model = projection.model
    waveforms = projection.waveforms
    count = len(model.modes)
    layout = ParameterLayout(model.degree, count)
    values = np.zeros(layout.size)
    jacobian = np.zeros((layout.size, model.linear_count + 2 * count))
    units = np.ones(layout.size)
    scale = projection.signal.scale
    rate = np.float64(1 / projection.signal.times.span)

    polynomial = slice(model.degree + 1)
    jacobian[polynomial, polynomial] = _legendre_to_powers(model.degree, x0)
    if model.onset:
        jacobian[layout.jump, model.degree + 1] = 1
    values[: layout.jump + 1] = jacobian[: layout.jump + 1, : model.linear_count] @ projection.coefficients
    units[polynomial] = scale * rate ** np.arange(model.degree + 1)
    units[layout.jump] = scale

    # Each mode's rows, which follow `order`, and its columns.
    rank = order.argsort()
    frequency = layout.indices("frequency")[rank]
    amplitude = layout.indices("amplitude")[rank]
    phase = layout.indices("phase")[rank]
    decay = layout.indices("decay")[rank]
    by_cosine = model.baseline_count + np.arange(count)
    by_sine = by_cosine + count
    by_frequency = by_sine + count
    by_decay = by_frequency + count

    values[frequency] = waveforms.frequencies
    values[decay] = waveforms.decays
    jacobian[frequency, by_frequency] = 1
    jacobian[decay, by_decay] = 1
    units[frequency] = rate
    units[decay] = rate

    has_sine = np.array([not mode.cosine_only for mode in model.modes], bool)
    a = projection.cosines
    b = projection.sines * has_sine
    radius = np.hypot(a, b)
    divisor = np.where(radius > 0, radius, 1)
    values[amplitude] = radius
    jacobian[amplitude, by_cosine] = a / divisor
    jacobian[amplitude, by_sine] = b / divisor
    jacobian[amplitude, by_decay] = radius * (waveforms.anchors - x0)
    units[amplitude] = scale * np.exp(waveforms.decays * (waveforms.anchors - x0))  # Its square might overflow.

    values[phase] = wrapped(2 * np.pi * (waveforms.frequencies * x0 % 1) - np.arctan2(b, a))
    jacobian[phase, by_cosine] = b / divisor**2
    jacobian[phase, by_sine] = -a / divisor**2 * has_sine
    jacobian[phase, by_frequency] = 2 * np.pi * x0
    return _PublicParameters(values, jacobian[:, projection.is_fitted], units)


@functools.lru_cache(maxsize=16)
def _legendre_to_powers(degree: int, x0: float) -> Float[np.ndarray, "powers polynomials"]:
    """The matrix from coefficients of Legendre's polynomials of 2x - 1 to those of their Taylor series about x0."""
    legendre = np.polynomial.legendre
    rows = []
    for power in range(degree + 1):
        derivatives = legendre.legder(np.eye(degree + 1), power, scl=2)
        rows.append(legendre.legval(2 * x0 - 1, derivatives) / math.factorial(power))
    return np.array(rows)
