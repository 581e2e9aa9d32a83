"""From a fit in scaled coordinates to values, errors and diagnostics in the caller's units."""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.signals.candidates import Candidate
from oscjax.signals.estimates import Estimates
from oscjax.signals.noise import Uncertainty
from oscjax.signals.parameters import ParameterLayout, time_origin, wrapped
from oscjax.signals.projection import Projection
from oscjax.signals.scaling import ScaledSignal

_MIN_LIKENESS = 0.7  # The correlation from which two modes may be cancelling one another.
# A mode swings if it makes so many cycles in the record, and while it decays by a factor e.
_MIN_SWINGS = 1.0
_MIN_SWINGS_PER_E_FOLDING = 0.15  # A damping ratio of 0.73, beyond which a resonance has no peak.


class Diagnostics(NamedTuple):
    """What the search found out beside the fit. See the fields of `Oscillation`.

    Attributes:
        aliases: In cycles.
        energies: Each mode's weighted sum of squares, or 0 if it only follows the baseline.
    """

    aliases: Float[np.ndarray, " modes"]
    drifts: Float[np.ndarray, " modes"]
    energies: Float[np.ndarray, " modes"]
    parameter_count: int
    structured: bool
    outliers: int
    converged: bool
    t0: float
    onset: float


class PublicParameters(NamedTuple):
    """The result's parameters are `units` times `values`, but for the signal's centre.

    `jacobian` holds the derivatives of `values` by the parameters that were fitted.
    """

    values: Float[np.ndarray, " parameters"]
    jacobian: Float[np.ndarray, "parameters fitted"]
    units: Float[np.ndarray, " parameters"]


def estimates_of(best: Candidate, uncertainty: Uncertainty, diagnostics: Diagnostics) -> Estimates:
    """The one row for a sum of modes."""
    signal = best.projection.signal
    order = _order_of_modes(best, is_wander=diagnostics.energies == 0)
    public = _public_parameters(best.projection, (diagnostics.t0 - signal.times.first) / signal.times.span, order)
    return public_row(signal, best.cost, public, uncertainty, diagnostics, order).map(
        lambda field: np.asarray(field)[None]
    )


def public_row(
    signal: ScaledSignal,
    cost: float,
    public: PublicParameters,
    uncertainty: Uncertainty,
    diagnostics: Diagnostics,
    order: Int[np.ndarray, " modes"],
) -> Estimates:
    """The estimates of any fit to `signal`, without the axis of rows. `public` already has its modes in `order`."""
    values = public.units * public.values
    values[0] += signal.centre
    dof = round(signal.count) - diagnostics.parameter_count
    residual_variance = cost / max(dof, 1)
    variance = signal.sigma**2 if signal.sigma else residual_variance
    matrix = public.jacobian @ uncertainty.unit_covariance @ public.jacobian.T
    deviations = np.sqrt(abs(matrix.diagonal()))
    divisors = np.where(deviations > 0, deviations, 1)
    is_undetermined = (public.jacobian[:, uncertainty.is_undetermined] != 0).any(axis=1)
    return Estimates(
        values=values,
        errors=public.units * np.where(is_undetermined, np.inf, deviations * math.sqrt(variance)),
        correlation=matrix / divisors / divisors[:, None],
        alias=diagnostics.aliases[order] / signal.times.span,
        drift=diagnostics.drifts[order],
        snr=np.sqrt(diagnostics.energies / (variance * uncertainty.noise_levels))[order],
        t0=diagnostics.t0,
        onset=diagnostics.onset,
        modes=len(order),
        converged=diagnostics.converged,
        r_squared=_r_squared(signal, cost),
        noise=signal.scale * math.sqrt(residual_variance),
        chi_squared=cost * np.square(1 / signal.sigma if signal.sigma else signal.scale),
        samples=len(signal.y),
        dof=dof,
        structured=diagnostics.structured,
        correlated=uncertainty.correlated,
        heteroscedastic=uncertainty.heteroscedastic,
        outliers=diagnostics.outliers,
        faults=len(signal.fault_times),
        retimed=signal.times.is_retimed,
        searched=np.array(signal.times.band) / signal.times.span,
    )


def _order_of_modes(best: Candidate, is_wander: Bool[np.ndarray, " modes"]) -> Int[np.ndarray, " modes"]:
    """As a person would point at them: those that swing by falling energy, then those that creep, and wander last.

    A mode's energy counts only as far as it shows, and is not cancelled by the modes that resemble it.
    """
    vectors = best.projection.mode_vectors
    overlaps = vectors.T @ vectors
    is_alike = overlaps**2 >= _MIN_LIKENESS**2 * np.outer(best.energies, best.energies)
    shown = np.minimum(best.energies, np.vecdot(is_alike @ overlaps, is_alike))
    frequencies, decays = best.model.rates.reshape(2, -1)
    creeps = frequencies < np.maximum(_MIN_SWINGS, _MIN_SWINGS_PER_E_FOLDING * abs(decays))
    return np.lexsort((-best.energies, -shown, creeps, is_wander))


def origin(signal: ScaledSignal, start: int, stop: int) -> float:
    """t0, for ringing from the sample `start` to that before `stop`. A faulty first sample still counts."""
    t = signal.times.t
    if not start:
        return time_origin(float(signal.fault_times.min(initial=t[0])), float(t[stop - 1]))
    if t[start - 1] <= 0 < t[start]:  # The strike came at 0, after the last quiet sample or with it.
        return 0.0
    return time_origin(float(t[start]), float(t[stop - 1]))


def _r_squared(signal: ScaledSignal, cost: float) -> float:
    weights = signal.weights**2
    total = weights @ (signal.y - weights @ signal.y / weights.sum()) ** 2
    return max(1 - cost / total, 0.0) if total > 0 else 1.0


def _public_parameters(projection: Projection, x0: float, order: Int[np.ndarray, " modes"]) -> PublicParameters:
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
    jacobian[polynomial, polynomial] = legendre_to_powers(model.degree, x0)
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
    return PublicParameters(values, jacobian[:, projection.is_fitted], units)


@functools.lru_cache(maxsize=16)
def legendre_to_powers(degree: int, x0: float) -> Float[np.ndarray, "powers polynomials"]:
    """The matrix from coefficients of Legendre's polynomials of 2x - 1 to those of their Taylor series about x0."""
    legendre = np.polynomial.legendre
    rows = []
    for power in range(degree + 1):
        derivatives = legendre.legder(np.eye(degree + 1), power, scl=2)
        rows.append(legendre.legval(2 * x0 - 1, derivatives) / math.factorial(power))
    return np.array(rows)
