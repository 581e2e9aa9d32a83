"""From a fit to a sweep, in scaled coordinates, to its result in the caller's units."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import TINY
from oscjax.signals.conversion import legendre_to_powers
from oscjax.signals.multichannel.candidates import Projection, project
from oscjax.signals.multichannel.diagnostics import diagnostics
from oscjax.signals.multichannel.fields import Named, propagated
from oscjax.signals.multichannel.uncertainty import coefficients_in, parameters_of, uncertainty_of
from oscjax.signals.resonance.model import MagnitudeModel, ResonanceModel
from oscjax.signals.resonance.result import Resonance, ResonanceErrors
from oscjax.signals.resonance.search import Fit, Moves
from oscjax.signals.resonance.sweep import NEPERS_PER_DECIBEL
from oscjax.signals.whiteness import residual_tests

_DERIVED = ("quality", "damping_ratio", "amplitude", "baseline")


def result_of(best: Fit, *, shared: bool) -> Resonance:
    """Without `shared`, the one sensor has no axis."""
    model = best.model
    sweep = model.sweep
    by_frequency = np.argsort(model.poles[0])
    resonant = by_frequency[model.is_resonant[by_frequency]]
    others = by_frequency[~model.is_resonant[by_frequency]]
    uncertainty = uncertainty_of(best, sweep.u)
    optimum = parameters_of(best.projection)
    terms = min(model.form.degree + 1, Moves(sweep).degrees[-1]) + 1  # With room for the next, which is in doubt.

    def fields(model: ResonanceModel, points: np.ndarray) -> Named:
        named = _fields(model, points, resonant, others, terms)
        if shared:
            return named
        return named | {name: named[name].squeeze(axis) for name, axis in Resonance.SENSOR_AXES.items()}

    values = {name: values[0] for name, values in fields(model, optimum[None]).items()}
    found = diagnostics(
        best, uncertainty, (model.contribution(best.projection.coefficients, line) for line in resonant)
    )
    if sweep.scale == "db":
        found |= _diagnostics_in_decibels(best)
    if not shared:
        found |= {name: found[name][0] for name in ("noise", "r_squared")}
    searched = sweep.centre + sweep.half_span * np.array([-1.0, 1.0])
    result = Resonance(
        **values,
        **found,
        stderr=None,  # type: ignore[arg-type]
        correlation=None,
        modes=np.int64(len(resonant)),
        searched=searched,
        faults=np.int64(sweep.faults + len(model.form.glitches)),
        scale=sweep.scale,
        line=model.form.shape,
        sign=model.form.sign,
        inputs=("f",),
        sensors=tuple(f"h{sensor}" for sensor in range(len(model.local))) if shared else ("h",),
        shared=shared,
        robust=sweep.options.robust,
        needs_x64=precision.beyond_float32(*searched),
    )

    doubts = [] if sweep.options.white_noise else list(_doubts_of_form(best))
    alternatives = [fields(other.model, parameters_of(other)[None]) for _, other in doubts]

    def quantities(points: np.ndarray) -> Named:
        """Each point ends with its share of the way to each alternative."""
        named = fields(model, points[:, : len(optimum)])
        for shares, other in zip(points[:, len(optimum) :].T, alternatives, strict=True):
            named = {name: named[name] + np.multiply.outer(shares, other[name][0] - values[name]) for name in named}
        moved = result.replace(**named)
        return named | {name: getattr(moved, name) for name in _DERIVED}

    root = np.diag(np.sqrt([0.0] * len(optimum) + [weight for weight, _ in doubts]))
    root[: len(optimum), : len(optimum)] = uncertainty.root
    _, errors, correlation = propagated(quantities, np.pad(optimum, (0, len(doubts))), root, Resonance.FITTED)
    return result.replace(stderr=ResonanceErrors(**errors), correlation=correlation)


def _diagnostics_in_decibels(best: Fit) -> Named:
    """Those that depend on the scale, which the fit itself has made linear."""
    channels = best.model.channels
    is_fitted = np.broadcast_to(best.model.weights > 0, channels.values.shape)
    levels = np.log(best.model.levels(best.projection.coefficients) + TINY) / NEPERS_PER_DECIBEL
    data = np.where(is_fitted, np.log(channels.values) / NEPERS_PER_DECIBEL, 0)
    residuals = np.where(is_fitted, data - levels, 0)
    variances = np.mean(residuals**2, axis=1, where=is_fitted)
    found = {
        "noise": np.sqrt(variances * channels.size / max(best.dof, 1)),
        "r_squared": np.maximum(1 - variances / (np.var(data, axis=1, where=is_fitted) + TINY), 0),
    }
    if channels.sigmas is not None:
        return found
    tests = residual_tests(residuals, is_fitted.sum(axis=1), [levels * is_fitted])
    varies = not channels.is_white and tests.fails_whiteness.any()
    return found | {"chi_squared": np.sum(residuals**2), "heteroscedastic": np.bool_(varies)}


def _doubts_of_form(best: Fit) -> Iterator[tuple[float, Projection[ResonanceModel]]]:
    """For each kind of term that was left out: the probability that it is real, and one Gauss-Newton step with it.

    A background or a delay that is too weak to earn its penalty can still bias a line. As in model averaging (Buckland,
    Burnham and Augustin, 1997), the square of that shift joins the variance, times the probability. The odds are even
    where the term's gain lies half way between what noise gains on average and the penalty.
    """
    model = best.model
    reference = best.projection
    variance = max(reference.cost, model.channels.size) / max(best.dof, 1) * best.noise.serial.highest_density
    for changes in Moves(model.sweep).extensions(model):
        start = project(model.changed(reference, **changes), reference.weighting)
        rates = (start.model.rates + start.normal_equations.step()).clip(*start.model.limits)
        other = project(start.model.with_rates(rates), reference.weighting)
        gain = (reference.cost - other.cost) / variance
        even_odds = (start.model.penalty - model.penalty + start.model.parameter_count - model.parameter_count) / 2
        if np.isfinite(gain):  # A step that overshoots, along a term that the others all but repeat, gets no weight.
            yield float(1 / (1 + np.exp((even_odds - gain) / 2))), other


def _fields(
    model: ResonanceModel,
    points: Float[np.ndarray, "points fitted"],
    resonant: np.ndarray,
    others: np.ndarray,
    room: int,
) -> Named:
    """The fitted fields of a `Resonance` at each point, with `room` for so many background terms."""
    sweep = model.sweep
    form = model.form
    scales = model.channels.scales
    poles, local, ripples = model.split(points)
    positions, log_half_widths = poles.swapaxes(0, 1)
    frequencies = sweep.centre + sweep.half_span * positions
    linewidths = 2 * sweep.half_span * np.exp(log_half_widths)
    if isinstance(model, MagnitudeModel):
        strengths = local[..., : len(model.terms)] * scales[:, None] ** 2
    else:
        strengths = coefficients_in(points, model) * scales[:, None]
    terms = form.degree + 1
    shapes = strengths[..., terms : terms + model.count].mT + 0j
    if form.asymmetric:
        shapes += 1j * strengths[..., terms + model.count :].mT
    background = strengths[..., :terms]
    if terms:  # The matrix is for powers of x - 1/2, which is u / 2.
        background = background @ legendre_to_powers(form.degree, 0.5).T / 2.0 ** np.arange(terms)
    nothing = np.zeros((len(points), len(scales)))
    return {
        "frequency": frequencies[:, resonant],
        "linewidth": linewidths[:, resonant],
        "shapes": shapes[:, resonant],
        "background": np.pad(background, ((0, 0), (0, 0), (0, room - terms))),
        "delay": local[..., 0] / (2 * np.pi * sweep.half_span) if form.delayed else nothing,
        "offset": local[..., -1] * scales if form.raised else nothing,
        "ripples": ripples,
        "outer_frequency": frequencies[:, others],
        "outer_linewidth": linewidths[:, others],
        "outer_shapes": shapes[:, others],
    }
