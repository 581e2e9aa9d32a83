"""Why an equation may fail to explain a record. Each cause is named only if the data show its sign."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from oscjax.inverse.linearity import generic_constants
from oscjax.inverse.optimum import ShootingOptimum
from oscjax.inverse.search import MultistartResult
from oscjax.numerics.periodogram import binned_periodogram
from oscjax.numerics.residual_statistics import robust_deviation

_MIN_SHARE = 0.5  # A cause must account for this much of the squared residuals.
_PROBES = 16  # Points at which f is tested for periodicity.
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1])  # It is blind to terms up to the cube.
_ROUNDING = 1e-9
_WILD_DEVIATIONS = 10.0
_MAX_WILD_SHARE = 0.05
_MIN_OFFSET = 0.3  # Of the standard deviation. A smaller mean may be that of a few cycles.
_BINS_PER_SAMPLE = 4  # For the periodogram, which is padded by as much again.
_MAX_BINS = 1 << 18

_GENERAL = "Check the equation for a missing term, such as an offset or a drive; or give a guess, or more starts."


def likely_cause(search: MultistartResult, best: ShootingOptimum) -> str:
    """One sentence or two, on what to change."""
    return next(_causes(search, best), _GENERAL)


def _causes(search: MultistartResult, best: ShootingOptimum) -> Iterator[str]:
    """The most telling first."""
    model = search.model
    data = best.problem.shooter.data
    samples = data.joined()
    residuals = np.concatenate([shot.residuals for shot in best.iterate.shots])
    worst = int(np.argmax(np.sum(residuals**2, axis=0) / data.total_squares))
    is_measured = ~np.isnan(samples.values[:, worst])
    t = samples.t[is_measured]
    values = samples.values[is_measured, worst]
    misses = residuals[is_measured, worst]
    name = data.channels[worst]

    for channel, column in zip(model.channels, samples.values.T, strict=True):
        reach = np.nanmax(abs(column))
        if channel.order == 0 and reach > 2 * np.pi and _is_angle(search, model.entries.index(channel)):
            yield (
                f"The equation takes the sine or cosine of {model.label(channel)}, which reaches {reach:.3g}. "
                "If that is in degrees, convert the data to radians, or multiply by pi/180 inside the function."
            )

    is_wild = abs(misses - np.median(misses)) > _WILD_DEVIATIONS * robust_deviation(misses)
    if is_wild.mean() < _MAX_WILD_SHARE and np.sum(misses[is_wild] ** 2) > _MIN_SHARE * np.sum(misses**2):
        place = f"{model.problem.axes[0]} = {t[abs(misses).argmax()]:.10g}"
        yield f"A few wild values of {name} swamp the rest, the worst at {place}. Mark them as missing."

    if not data.relative and abs(values.mean()) > _MIN_OFFSET * values.std() and _rests_at_zero(search):
        yield (
            f"The values of {name} lie around {values.mean():.3g}, but the equation rests at zero. "
            "Subtract the offset, or add the missing term: a constant."
        )

    omega, share = _strongest_sinusoid(t, misses)
    if len(data.recordings) == 1 and share > _MIN_SHARE:
        is_drift = omega * np.ptp(t) < 2 * np.pi
        left = "a slow drift" if is_drift else f"an oscillation of angular frequency {omega:.4g}"
        yield f"Most of what is left of {name} is {left}. Look for a missing term that would cause it, such as a drive."

    if model.drives.labels:
        yield (
            "Check that each input is the right column and is not delayed, and that the equation has no missing term; "
            "or give a guess, or more starts."
        )


def _is_angle(search: MultistartResult, entry: int) -> bool:
    """Whether f is a polynomial of low degree in one entry of the state, plus a function of period 2π."""
    model = search.model
    t = np.full(_PROBES, search.best.grid.t[0])
    theta = model.theta_of(generic_constants(search.scales, t))
    x = np.random.default_rng(0).random((_PROBES, len(model.entries)))
    unit = np.arange(x.shape[1]) == entry

    def vanishes(step: float) -> np.ndarray:
        rates = np.array([model.linearize(t, x + k * step * unit, theta).rates for k in range(5)])
        difference = np.tensordot(_FOURTH_DIFFERENCE, rates, 1)
        return (abs(difference) <= _ROUNDING * abs(rates).max(axis=0)).all(axis=0)

    return bool((vanishes(2 * np.pi) & ~vanishes(2.0)).any())


def _rests_at_zero(search: MultistartResult) -> bool:
    """Whether the zero state is an equilibrium, for any inputs of zero."""
    model = search.model
    t = search.best.grid.t[:_PROBES]
    zeros = np.zeros((len(t), len(model.entries)))
    return not model.linearize(t, zeros, search.best.theta, np.zeros((len(t), len(model.drives.labels)))).rates.any()


def _strongest_sinusoid(t: Float[np.ndarray, " samples"], y: Float[np.ndarray, " samples"]) -> tuple[float, float]:
    """Its angular frequency, and the share of the sum of squares of `y` that it explains."""
    span = np.ptp(t)
    bins = min(_BINS_PER_SAMPLE * len(t), _MAX_BINS)
    omegas, powers = binned_periodogram((t - t.min()) / span, y - y.mean(), bins, _BINS_PER_SAMPLE * bins)
    is_resolved = omegas <= np.pi * len(t)
    omega = omegas[is_resolved][powers[is_resolved].argmax()] / span
    phases = omega * (t - t.min())
    basis = np.column_stack([np.cos(phases), np.sin(phases)])
    explained = basis @ np.linalg.lstsq(basis, y)[0]
    return omega, np.sum(explained**2) / np.sum(y**2)
