"""Whether an optimum can be trusted: it explains the data, and no other constants do as well.

The second question is that of practical identifiability: what these data, with their noise, can separate.
"""

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.budget import Budget
from oscjax.inverse.causes import likely_cause
from oscjax.inverse.ode_model import ConstantMask, OdeModel, Theta
from oscjax.inverse.optimum import ShootingOptimum
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.inverse.search import MultistartResult

# Another optimum is a different answer if a constant differs by so many standard errors, and by more than rounding.
_DISTINCT_ERRORS = 3.0
_DISTINCT_FRACTION = 1e-5
_MAX_RIVAL_EXCESS = 4.0  # Of χ²: two standard errors, within which the data cannot rule an answer out.
_MAX_TIE_EXCESS = 1e-2  # Of χ²: so close an answer is a symmetry of the problem, and no chance of the noise.

_MAX_UNEXPLAINED = 0.5  # The share of the signal, apart from noise, that an answer may leave.
_CHANCE_DEVIATIONS = 4.0  # A cost within so many standard deviations of what noise leaves is no sign of a misfit.
_NOISE_PEAK = 4.0  # Times the logarithm of the count: the χ² that noise alone can lend to the best of all frequencies.
_MAX_RELATIVE_ERROR = 0.5  # With a larger one, zero is within two standard errors.
_MAX_CORRELATION = 0.9995  # Beyond it, a combination of two constants is known 30 times better than either.

_PATCHWORK = "No solution that was found explains the data: only short pieces of solutions follow them."
_DRIFTING = (
    "The fit was still improving at its last step, as when a constant drifts towards zero or infinity. "
    "Give bounds, or write the equation with fewer constants."
)


def choose_optimum(model: OdeModel, optima: list[ShootingOptimum]) -> tuple[ShootingOptimum, list[str]]:
    """The best of `optima`, and notes on its rivals. Raises `ConvergenceError` if only a guess could choose."""
    best = min(optima, key=lambda optimum: optimum.cost)
    if best.errors.free.any():
        return best, []
    errors = np.sqrt(best.theta_covariance.diagonal())
    notes = []
    for rival in optima:
        resolution = np.maximum(_DISTINCT_ERRORS * errors, _DISTINCT_FRACTION * abs(best.theta))
        differing = abs(rival.theta - best.theta) > resolution
        excess = (rival.cost - best.cost) / best.variance
        if not differing.any() or excess > _MAX_RIVAL_EXCESS:
            continue
        if excess > _MAX_TIE_EXCESS:
            values = _as_text(model, rival.theta, differing)
            notes.append(f"The data fit {values} almost as well (χ² is {excess:.2g} higher).")
        else:
            best, tie_notes = _break_tie(model, best, rival, differing)
            notes += tie_notes
    return best, notes


def _break_tie(
    model: OdeModel, first: ShootingOptimum, second: ShootingOptimum, differing: ConstantMask
) -> tuple[ShootingOptimum, list[str]]:
    """Of two optima that fit equally well, the one nearer to the guess, or else the one that is positive."""
    first_values = model.constants_of(first.theta)[differing]
    second_values = model.constants_of(second.theta)[differing]
    guess = model.guess[differing]
    if not np.isnan(guess).all():
        leanings = (abs(second_values - guess) - abs(first_values - guess)) / abs(second_values - first_values)
        nearer = second if np.nansum(leanings) < 0 else first
        return nearer, []

    first_is_positive = (first_values > 0).all()
    if first_is_positive == (second_values > 0).all():
        raise ConvergenceError(
            f"These data cannot separate {model.listed(differing)}: {_as_text(model, first.theta, differing)} and "
            f"{_as_text(model, second.theta, differing)} fit them equally well. Choose with a guess or bounds."
        )
    taken, left = (first, second) if first_is_positive else (second, first)
    values = _as_text(model, left.theta, differing)
    return taken, [f"The data fit {values} equally well. The positive constants were taken; a guess can choose."]


def _as_text(model: OdeModel, theta: Theta, marked: ConstantMask) -> str:
    constants = model.constants_of(theta)
    return ", ".join(f"{model.names[index]} = {constants[index]:.4g}" for index in np.flatnonzero(marked))


def lack_of_fit(search: MultistartResult, trajectory: Trajectory) -> str | None:
    """Why `trajectory` does not explain the data, if it does not."""
    grid = trajectory.grid
    cost = trajectory.data_cost
    total = grid.total_squares
    noise = search.noise_variance * grid.value_count
    variables = search.model.variable_count(0) + len(grid.first_nodes) * trajectory.x.shape[1]
    freedom = max(grid.value_count - variables, 1)

    explains_signal = cost <= noise + _MAX_UNEXPLAINED * (total - noise)
    may_be_noise = cost <= min((1 + _CHANCE_DEVIATIONS * np.sqrt(2 / freedom)) * noise, total)
    if not (explains_signal or may_be_noise):
        return (
            f"No solution that was found explains the data: the best leaves {cost / total:.0%} of their "
            f"variance, where noise accounts for about {min(noise / total, 1):.0%}."
        )
    chance_gain = (_NOISE_PEAK * np.log(grid.value_count) + variables) * cost / freedom
    if cost > _MAX_UNEXPLAINED * total and total - cost < chance_gain:
        return "Nothing in the data stands clear of their noise."
    return None


def failure(search: MultistartResult, best: ShootingOptimum, budget: Budget) -> str | None:
    """Why the optimum is no answer, if it is none. Raises `ConvergenceError` where its values would be arbitrary."""
    misfit = lack_of_fit(search, best.trajectory) or (_PATCHWORK if best.is_patchwork else None)
    if misfit:
        misfit = f"{misfit} {likely_cause(search, best)}"
    if (budget.is_spent and not best.converged) or (misfit and search.was_cut_short):
        spent = f"The budget of {budget.seconds:g} s ran out before the fit was finished. Raise it, or give a guess."
        return f"{spent} {misfit}" if misfit else spent
    if best.errors.free.any():
        raise ConvergenceError(misfit or _free_variables(search.model, best))
    drifting = None if best.converged else _DRIFTING
    return misfit or _poorly_determined(search.model, best) or drifting


def _free_variables(model: OdeModel, best: ShootingOptimum) -> str:
    """Names the constants and initial values in the Jacobian's null space."""
    count = len(model.names)
    free_constants = best.errors.free[:count]
    free_entries: set[int] = set()
    for segment in best.problem.segments:
        is_free = best.errors.free[segment.columns[count:]]
        free_entries.update(np.flatnonzero(segment.free)[is_free])
    initial_values = [f"the initial value of {model.label(model.entries[entry])}" for entry in sorted(free_entries)]

    names = model.listed(free_constants, *initial_values)
    are_several = free_constants.sum() + len(initial_values) > 1
    trouble = f"separate {names}: they can change together" if are_several else f"show {names}: it can change"
    return (
        f"These data cannot {trouble} without changing the fit. Give one a value in params or conditions, "
        "or measure more of the unknowns."
    )


def _poorly_determined(model: OdeModel, best: ShootingOptimum) -> str | None:
    """Names the constants of which the noise leaves only a combination known, or no upper limit."""
    matrix = best.theta_covariance
    errors = np.sqrt(matrix.diagonal())
    is_vague = (errors > _MAX_RELATIVE_ERROR * abs(best.theta)) & ~best.at_bounds & ~model.is_weight
    are_correlated = abs(matrix) > _MAX_CORRELATION * np.outer(errors, errors)
    are_tied = are_correlated & np.outer(is_vague, is_vague) & ~np.eye(len(errors), dtype=bool)
    if are_tied.any():
        return (
            f"These data cannot separate {model.listed(are_tied.any(axis=0))}: within the noise "
            "they fix only a combination. Give one a value in params, or record more of the motion."
        )
    may_be_infinite = is_vague & model.inverted
    if may_be_infinite.any():
        return (
            f"These data do not show {model.listed(may_be_infinite)}: within the noise, an infinite "
            "value fits them too. Leave that term out, give a value in params, or record more of the motion."
        )
    return None
