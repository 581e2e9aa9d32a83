"""The global search, by multistart: each start is continued to a solution, until enough of them agree.

On a long record the starts compete within a window, and the winners are carried over ever longer windows.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.errors import ConvergenceError
from oscjax.core.progress import shown
from oscjax.equations.analysis.dimensions import NaturalScales
from oscjax.inverse.budget import Budget
from oscjax.inverse.constants import scales_of_entries
from oscjax.inverse.continuation import MAX_PENALTY, continue_to_solution, geometric_stages
from oscjax.inverse.gradient_matching import gradient_matching
from oscjax.inverse.linearity import divisors, linear_constants
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import OdeModel, StateSizes
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.inverse.starts import StartSetting, starting_trajectories
from oscjax.inverse.state_estimate import StateEstimate, estimate_state, root_mean_squares, variations
from oscjax.inverse.symmetry import require_separable, with_conventional_signs
from oscjax.numerics.residual_statistics import lag_one_correlation

DEFAULT_STARTS = 60
_CEILING = 1.1  # A start is given up once it costs this multiple of the best so far.
_COST_RESOLUTION = 1e-3  # Of what the noise leaves. Costs that are closer than this are equal.

# Under a loose penalty a hidden unknown takes up the equation's misfit, which draws every start to the size at which
# it does that best. So the best trajectory is tried again with that unknown rescaled, under a firm penalty.
_HIDDEN_RESCALINGS = (4.0, 0.25)
_FIRM_PENALTY = 20.0  # Radians: about three cycles.

_WINDOW_NODES = 1200  # About 80 cycles. More make each start slower, and hardly better judged.
_MAX_UNWINDOWED_NODES = 1800  # Up to here, a window would save less than carrying the winners on costs.
_WINDOW_GROWTH = 5.0  # The most from one window to the next. Less is surer, and slower.
_CARRYING_PENALTY = 500.0  # The last on the longer windows: about 80 cycles. Shooting is faster than firmer stages.

_MAX_CONTENDERS = 3  # Each costs a fit by shooting.
_MAX_CONTENDER_EXCESS = 10.0  # Of χ² over the best: about three standard errors.
_MAX_CONTENDED_SHARE = 0.5  # Of the data's variance. A fit that leaves more has no rival worth finishing.
# Two sets of constants differ if one constant does by a share of its value plus a share of its scale.
_DISTINCT_VALUE = 0.03
_DISTINCT_SCALE = 1e-4


@dataclasses.dataclass(frozen=True)
class _StoppingRule:
    """How many starts must reach the best cost. The less sure the fit, the more. Each trades time for reliability.

    Attributes:
        agreement: The ratio of costs within which two starts agree.
        explained_share: A fit explains the data if it leaves less than this share of their variance.
        white_noise_ratio: White residuals are mere noise below this multiple of the splines' estimate of it.
        coloured_noise_ratio: The same for correlated residuals, which suggest a false minimum.
        white_deviations: Residuals are white if their lag-one correlation is within so many standard errors.
        linear_at_noise: The count where only noise is left, and gradient matching has a single minimum.
        at_noise: The count where only noise is left.
        hidden_at_noise: The same with a hidden unknown.
        explained: The count where the data are explained. It doubles with a hidden unknown.
        unexplained: The count otherwise, which doubles likewise.
        stalled: The number of stalled starts after which a good stalled one is taken.
        twin_starts: A hidden unknown often has a twin of the other sign, with some constants negative. So many
            starts look for the positive one.
    """

    agreement: float = 1.01
    explained_share: float = 0.1
    white_noise_ratio: float = 1.5
    coloured_noise_ratio: float = 0.3
    white_deviations: float = 2.5
    linear_at_noise: int = 1
    at_noise: int = 2
    hidden_at_noise: int = 5
    explained: int = 4
    unexplained: int = 12
    stalled: int = 4
    twin_starts: int = 20


_STOP = _StoppingRule()


class MultistartResult(NamedTuple):
    """What the search found.

    Attributes:
        model: The equation, with its divisors inverted.
        best: The trajectory of least cost.
        rivals: Others that came close to it, with different constants.
        state_sizes: How much each entry of the state varies.
        theta_scales: A typical size for each entry of θ, or for a change of an instant.
        scales: The results of dimensional analysis.
        noise_variance: The mean squared weighted residual that noise alone would leave on the grid.
        was_cut_short: Whether the budget ended the search.
    """

    model: OdeModel
    best: Trajectory
    rivals: tuple[Trajectory, ...]
    state_sizes: StateSizes
    theta_scales: Float[np.ndarray, " constants"]
    scales: NaturalScales
    noise_variance: float
    was_cut_short: bool


def multistart(
    model: OdeModel, data: MeasuredData, seed: int, max_starts: int, budget: Budget, max_penalty: float = MAX_PENALTY
) -> MultistartResult:
    """Tries at most `max_starts` starting points; fewer once several agree, or one leaves nothing but noise.

    Under a lower `max_penalty`, the trajectories obey the equation only loosely.
    """
    rng = np.random.default_rng(seed)
    estimate = estimate_state(model, data)
    scales = scales_of_entries(model.layout, model.form, model.guess, root_mean_squares(estimate.x), estimate.omega)
    require_separable(model, estimate.grid.t, scales)
    sizes = variations(estimate.x, otherwise=scales.state)

    first_window, *longer_windows = _windows(estimate, sizes)
    setting = _start_setting(model, estimate.part(first_window), scales, sizes, rng)
    model = setting.model
    ranked = _ranked_trajectories(setting, max_starts, rng, budget, max_penalty)

    theta_scales = np.where(scales.is_instant, 1 / estimate.omega, model.theta_of(scales.constants))
    contenders = _contenders(setting, ranked, theta_scales)
    with shown("identify: longer windows", max(len(longer_windows), 1)) as show:
        for done, window in enumerate(longer_windows, start=1):
            part = estimate.part(window)
            starts = [_extended(own, part) for own in contenders]
            penalty = min(max_penalty, _CARRYING_PENALTY)
            contenders = [continue_to_solution(model, part, sizes, own, budget, max_penalty=penalty) for own in starts]
            show(done, f"{len(part.x):,} of {len(estimate.x):,} nodes")
    best, *rivals = contenders
    return MultistartResult(
        model=model,
        best=best,
        rivals=tuple(rivals),
        state_sizes=variations(best.x, otherwise=sizes),
        theta_scales=theta_scales,
        scales=scales,
        noise_variance=estimate.noise_variance,
        was_cut_short=budget.is_spent,
    )


def _start_setting(
    model: OdeModel, estimate: StateEstimate, scales: NaturalScales, sizes: StateSizes, rng: np.random.Generator
) -> StartSetting:
    """Inverts the divisors, which makes f linear in them, and sets up gradient matching where it can work."""
    probe = gradient_matching(model, estimate, sizes, rng)
    model = dataclasses.replace(model, inverted=divisors(model, probe.t, probe.x, scales))
    if estimate.hidden.any() or not model.names:
        return StartSetting(model, estimate, scales, sizes, None, np.zeros(len(model.names), bool))
    matching = gradient_matching(model, estimate, sizes, rng)
    linear = linear_constants(model, matching.t, matching.x, scales)
    return StartSetting(model, estimate, scales, sizes, matching, linear)


def _ranked_trajectories(
    setting: StartSetting, max_starts: int, rng: np.random.Generator, budget: Budget, max_penalty: float
) -> list[Trajectory]:
    """The end of each start's continuation, by rising cost."""
    continued = functools.partial(
        continue_to_solution, setting.model, setting.estimate, setting.sizes, max_penalty=max_penalty
    )
    tried: list[Trajectory] = []
    with shown("identify: starting points", max_starts) as show:
        for start in itertools.islice(starting_trajectories(setting, rng), max_starts):
            ceiling = _CEILING * min((trajectory.cost for trajectory in tried), default=np.inf)
            tried.append(continued(start, budget, ceiling))
            unexplained = min(trajectory.cost for trajectory in tried) / start.grid.total_squares
            show(len(tried), f"the best leaves {unexplained:.2%} of the variance")
            if budget.is_spent or _may_stop(setting, tried):
                break
    best = min(tried, key=lambda trajectory: trajectory.cost)
    if not np.isfinite(best.cost):
        raise ConvergenceError(
            "The equation is not finite along the data for any constants that were tried. Check that it is defined "
            "for the measured values, or give a guess."
        )
    ceiling = _CEILING * best.cost
    for start in _with_hidden_rescaled(setting, best):
        if not budget.is_spent:
            tried.append(continued(start, budget, ceiling, first_penalty=min(_FIRM_PENALTY, max_penalty)))
    return sorted(tried, key=lambda trajectory: trajectory.cost)


def _with_hidden_rescaled(setting: StartSetting, best: Trajectory) -> Iterator[Trajectory]:
    """Starts, in each of which one hidden unknown is larger or smaller than in `best`."""
    owners = np.array([entry.unknown for entry in setting.model.entries])
    for unknown in np.unique(owners[setting.estimate.hidden]):
        for factor in _HIDDEN_RESCALINGS:
            yield Trajectory(best.grid, best.x * np.where(owners == unknown, factor, 1), best.theta)


def _may_stop(setting: StartSetting, tried: list[Trajectory]) -> bool:
    """Applies the `_StoppingRule`."""
    best = min(tried, key=lambda trajectory: trajectory.cost)
    if not np.isfinite(best.cost):
        return False
    has_hidden = setting.estimate.hidden.any()
    is_explained = best.cost < _STOP.explained_share * best.grid.total_squares
    if best.stalled and is_explained and not has_hidden:
        return sum(trajectory.stalled for trajectory in tried) >= _STOP.stalled

    noise_squares = setting.estimate.noise_variance * best.grid.value_count
    same_cost = _STOP.agreement * best.cost + _COST_RESOLUTION * noise_squares
    agreeing = [trajectory for trajectory in tried if trajectory.cost <= same_cost]
    may_be_twin = has_hidden and all((trajectory.theta < 0).any() for trajectory in agreeing)
    if may_be_twin and len(tried) < _STOP.twin_starts:
        return False

    noise_ratio = _STOP.white_noise_ratio if _has_white_residuals(best) else _STOP.coloured_noise_ratio
    if not (is_explained and best.cost < noise_ratio * noise_squares):
        needed = _STOP.explained if is_explained else _STOP.unexplained
        return len(agreeing) >= (2 * needed if has_hidden else needed)
    if has_hidden:
        return len(agreeing) >= _STOP.hidden_at_noise
    return len(agreeing) >= (_STOP.linear_at_noise if setting.linear.all() else _STOP.at_noise)


def _has_white_residuals(trajectory: Trajectory) -> bool:
    series = trajectory.data_residuals.T[trajectory.grid.weights.T > 0]  # One channel after another.
    return lag_one_correlation(series) < _STOP.white_deviations / np.sqrt(len(series))


def _contenders(
    setting: StartSetting, ranked: list[Trajectory], theta_scales: Float[np.ndarray, " constants"]
) -> list[Trajectory]:
    """The best trajectory, and those with other constants that came close to it, all with conventional signs."""
    best = ranked[0]
    count = best.grid.value_count
    noise_squares = setting.estimate.noise_variance * count
    max_cost = best.cost * (1 + _MAX_CONTENDER_EXCESS / count) + _COST_RESOLUTION * noise_squares
    is_worth_rivals = best.cost < _MAX_CONTENDED_SHARE * best.grid.total_squares

    def differ(new: Trajectory, old: Trajectory) -> bool:
        resolution = _DISTINCT_VALUE * abs(old.theta) + _DISTINCT_SCALE * theta_scales
        return bool((abs(new.theta - old.theta) > resolution).any())

    contenders: list[Trajectory] = []
    for trajectory in ranked if is_worth_rivals else [best]:
        if trajectory.cost > max_cost or len(contenders) == _MAX_CONTENDERS:
            break
        candidate = with_conventional_signs(setting.model, trajectory, setting.scales)
        if all(differ(candidate, contender) for contender in contenders):
            contenders.append(candidate)
    return contenders


def _windows(estimate: StateEstimate, sizes: StateSizes) -> list[slice]:
    """Ever longer runs of nodes, from the one where the state moves most to the whole grid."""
    count = len(estimate.x)
    if count <= _MAX_UNWINDOWED_NODES:
        return [slice(0, count)]
    speeds = np.nan_to_num(estimate.rates / sizes / estimate.grid.envelope)
    motion = np.cumsum(np.sum(speeds**2, axis=1))
    middle = int(np.argmax(motion[_WINDOW_NODES:] - motion[:-_WINDOW_NODES])) + _WINDOW_NODES // 2
    lengths = geometric_stages(_WINDOW_NODES, count, _WINDOW_GROWTH).round().astype(int)
    firsts = np.clip(middle - lengths // 2, 0, count - lengths)
    return [slice(first, first + length) for first, length in zip(firsts, lengths, strict=True)]


def _extended(shorter: Trajectory, estimate: StateEstimate) -> Trajectory:
    """A start on a longer window: the estimated state, with the constants and the mean hidden entries of `shorter`."""
    x = np.where(np.isnan(estimate.x), shorter.x.mean(axis=0), estimate.x)
    return Trajectory(estimate.grid, x, shorter.theta)
