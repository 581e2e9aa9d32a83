"""The search for a surrogate's worst error, which random members miss where it is confined to a thin set.

Each round solves a few more members, from two methods:

- A (1+λ) evolution strategy climbs the error from each of a few *leaders*, which start as the worst surveyed members.
- Bisection narrows *brackets*: pairs of nearby members whose solutions differ most. If a separatrix lies between them,
  their difference stays as they close in on it, as in edge tracking (Skufca, Yorke and Eckhardt, 2006). A network puts
  that separatrix in a slightly different place, and is wholly wrong in between.

Members are placed by the fractions of their parameters' ranges. The code runs in NumPy, and under a trace in JAX.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Integer, finite_or_zero, namespace
from oscjax.numerics.linalg import squared_distances
from oscjax.surrogates.family import Family
from oscjax.surrogates.reference import ReferenceSolver, Times, Values
from oscjax.surrogates.result import Surrogate
from oscjax.surrogates.survey import (
    SHARED_TIMES,
    TIMES,
    Survey,
    relative_errors,
    spread_over_windows,
    stratified,
    uniform_numbers,
    with_shared_times,
)


@dataclasses.dataclass(frozen=True)
class _Settings:
    """A round solves leaders · (offspring + 2 (parts - 1)) members, which is one block of the reference solver.

    Attributes:
        leaders: Each has a bracket of its own, and as many again start from the steepest pairs of the survey.
        separation: They start at least this far apart, so that they do not all climb one peak.
        offspring: Of each leader in a round.
        parts: Into which a round cuts each bracket.
        radii: An offspring's distance from its leader is log-uniform in this range, as a peak's width is unknown. So
            is the distance of a time from the leader's worst time, as a share of the domain.
        times_near_leader: The rest of a round's times are spread over the windows.
        min_growth: A round that raises the worst error by a smaller factor has found nothing new.
        patience: After so many such rounds in a row the search ends, unless a bracket may still hide a larger error.
        max_rounds: These narrow a bracket of the survey to about the rounding of a parameter.
    """

    leaders: int = 4
    separation: float = 0.1
    offspring: int = 10
    parts: int = 4
    radii: tuple[float, float] = (3e-4, 0.3)
    times_near_leader: int = 12
    min_growth: float = 1.05
    patience: int = 3
    max_rounds: int = 22


_SETTINGS = _Settings()
_MIN_DISTANCE = 1e-6  # Added to the distance between two members, which may be the same corner.


class Peaks(NamedTuple):
    """Members, each with its largest error and the time of that."""

    fractions: Float[AnyArray, "*members params"]
    errors: Float[AnyArray, "*members"]
    times: Float[AnyArray, "*members"]

    def at(self, index: AnyArray) -> "Peaks":
        """Those at this index."""
        return Peaks(self.fractions[index], self.errors[index], self.times[index])


class _Brackets(NamedTuple):
    """Pairs of members, with their *signatures*: their scaled solutions at the times that all members share."""

    fractions: Float[AnyArray, "brackets 2 params"]
    signatures: Float[AnyArray, "brackets 2 values"]


class _Search(NamedTuple):
    """`idle_rounds` counts the rounds since the `worst` error last grew."""

    leaders: Peaks
    brackets: _Brackets
    worst: Peaks
    rounds: Integer
    idle_rounds: Integer


class _Draws(NamedTuple):
    """The uniform numbers of all rounds. Each step has one for its radius, and then one for each coordinate."""

    member_steps: Float[AnyArray, "rounds leaders offspring 1+params"]
    time_steps: Float[AnyArray, "rounds leaders times 2"]
    time_offsets: Float[AnyArray, "rounds 1 1"]


def worst_case(
    surrogate: Surrogate, family: Family, solve: ReferenceSolver, survey: Survey, errors: Values, key: jax.Array
) -> Peaks:
    """The worst member that the search finds, from the `errors` of `surrogate` on the survey."""
    peaks = _peaks(survey.fractions, survey.times, errors)
    leaders = _best_apart(peaks.errors, survey.fractions)
    brackets = _first_brackets(survey, leaders)
    search = _Search(peaks.at(leaders), brackets, peaks.at(leaders[0]), rounds=0, idle_rounds=0)
    one_round = functools.partial(_one_round, surrogate, family, solve, survey.scales, _draws(key, len(family.names)))
    if precision.tracing():
        return jax.lax.while_loop(_may_find_worse, one_round, search).worst
    while _may_find_worse(search):
        search = one_round(search)
    return search.worst


def _may_find_worse(search: _Search) -> Flag:
    """Across a bracket whose ends agree to within the worst error, a misplaced separatrix would do no more harm."""
    signatures = search.brackets.signatures
    has_open_bracket = abs(signatures[:, 1] - signatures[:, 0]).max() > search.worst.errors
    is_climbing = search.idle_rounds < _SETTINGS.patience
    has_time = search.rounds < _SETTINGS.max_rounds
    return (has_open_bracket | is_climbing) & has_time & (search.worst.errors < np.inf)


def _one_round(
    surrogate: Surrogate,
    family: Family,
    solve: ReferenceSolver,
    scales: Float[AnyArray, " unknowns"],
    draws: _Draws,
    search: _Search,
) -> _Search:
    xp = namespace(search.leaders.errors)
    offspring = search.leaders.fractions[:, None] + _steps(draws.member_steps[search.rounds])
    offspring = offspring.clip(0, 1).reshape(-1, len(family.names))
    cuts = _cuts(search.brackets)
    fractions = xp.vstack([offspring, cuts.reshape(-1, len(family.names))])
    times = xp.tile(_round_times(surrogate, search, draws), (len(fractions), 1))

    params = family.params_at(fractions)
    values = solve(params, times)
    peaks = _peaks(fractions, times, relative_errors(surrogate, params, times, values, scales))

    by_leader = peaks.errors[: len(offspring)].reshape(_SETTINGS.leaders, _SETTINGS.offspring)
    best_offspring = _SETTINGS.offspring * np.arange(_SETTINGS.leaders) + by_leader.argmax(axis=1)
    cut_signatures = _signatures(values[len(offspring) :], scales).reshape(*cuts.shape[:2], -1)
    has_grown = peaks.errors.max() > _SETTINGS.min_growth * search.worst.errors
    return _Search(
        leaders=_worse_of(search.leaders, peaks.at(best_offspring)),
        brackets=_narrowed(search.brackets, cuts, cut_signatures),
        worst=_worse_of(search.worst, peaks.at(peaks.errors.argmax())),
        rounds=search.rounds + 1,
        idle_rounds=xp.where(has_grown, 0, search.idle_rounds + 1),
    )


def _peaks(fractions: Float[AnyArray, "members params"], times: Times, errors: Values) -> Peaks:
    by_time = errors.max(axis=2)
    return Peaks(fractions, by_time.max(axis=1), times[np.arange(len(times)), by_time.argmax(axis=1)])


def _worse_of(old: Peaks, new: Peaks) -> Peaks:
    xp = namespace(new.errors)
    is_worse = xp.asarray(new.errors > old.errors)
    return Peaks(
        xp.where(is_worse[..., None], new.fractions, old.fractions),
        xp.where(is_worse, new.errors, old.errors),
        xp.where(is_worse, new.times, old.times),
    )


def _best_apart(
    scores: Float[AnyArray, " members"], fractions: Float[AnyArray, "members params"]
) -> Int[AnyArray, " leaders"]:
    """The members with the highest scores, highest first, leaving out any that is close to an earlier one."""
    xp = namespace(scores)
    chosen = []
    for _ in range(_SETTINGS.leaders):
        best = scores.argmax()
        chosen.append(best)
        is_close = abs(fractions - fractions[best][None]).max(axis=1) < _SETTINGS.separation
        scores = xp.where(is_close, -np.inf, scores)
    return xp.stack(chosen)


def _draws(key: jax.Array, params: int) -> _Draws:
    member_shape = (_SETTINGS.leaders, _SETTINGS.offspring, 1 + params)
    time_shape = (_SETTINGS.leaders, _SETTINGS.times_near_leader, 2)
    ends = np.cumsum([np.prod(member_shape), np.prod(time_shape), 1])
    uniform = uniform_numbers(key, (_SETTINGS.max_rounds, ends[-1]))
    member_steps, time_steps, time_offsets = namespace(uniform).split(uniform, ends[:-1], axis=1)
    return _Draws(member_steps.reshape(-1, *member_shape), time_steps.reshape(-1, *time_shape), time_offsets[..., None])


def _steps(uniform: Float[AnyArray, "... 1+axes"]) -> Float[AnyArray, "... axes"]:
    """Random steps, each within a cube of a log-uniform radius."""
    smallest, largest = _SETTINGS.radii
    radii = smallest * (largest / smallest) ** uniform[..., :1]
    return radii * (2 * uniform[..., 1:] - 1)


def _round_times(surrogate: Surrogate, search: _Search, draws: _Draws) -> Float[AnyArray, "1 times"]:
    """The times for all members of a round: near each leader's worst time, and spread over the windows."""
    xp = namespace(search.leaders.times)
    low, high = surrogate.bounds[0]
    near_leaders = search.leaders.times[:, None] + (high - low) * _steps(draws.time_steps[search.rounds])[..., 0]
    places = stratified(draws.time_offsets[search.rounds], TIMES - near_leaders.size)
    return with_shared_times(
        surrogate, xp.hstack([near_leaders.reshape(1, -1), spread_over_windows(surrogate, places)])
    )


def _signatures(values: Values, scales: Float[AnyArray, " unknowns"]) -> Float[AnyArray, "members values"]:
    return finite_or_zero(values[:, -SHARED_TIMES:] / scales[None, None]).reshape(len(values), -1)


def _first_brackets(survey: Survey, leaders: Int[AnyArray, " leaders"]) -> _Brackets:
    """The steepest pairs of the survey, and the steepest pair of each leader.

    Steepness is the squared difference of two solutions over the members' distance. Unlike a difference quotient, it
    ranks a large jump above a smooth slope between closer members.
    """
    xp = namespace(survey.values)
    signatures = _signatures(survey.values, survey.scales)
    distances = xp.sqrt(abs(squared_distances(survey.fractions, survey.fractions)))
    steepness = abs(squared_distances(signatures, signatures)) / (distances + _MIN_DISTANCE)
    first_ends = xp.concatenate([_best_apart(steepness.max(axis=1), survey.fractions), leaders])
    ends = xp.column_stack([first_ends, steepness[first_ends].argmax(axis=1)])
    return _Brackets(survey.fractions[ends], signatures[ends])


def _cuts(brackets: _Brackets) -> Float[AnyArray, "brackets cuts params"]:
    """The members that cut each bracket into equal parts."""
    first = brackets.fractions[:, :1]
    last = brackets.fractions[:, 1:]
    shares = np.arange(1, _SETTINGS.parts) / _SETTINGS.parts
    return first + (last - first) * shares[None, :, None]


def _narrowed(
    brackets: _Brackets,
    cuts: Float[AnyArray, "brackets cuts params"],
    cut_signatures: Float[AnyArray, "brackets cuts values"],
) -> _Brackets:
    """Of each bracket, the part across which the solution changes most."""
    xp = namespace(cut_signatures)
    fractions = xp.concatenate([brackets.fractions[:, :1], cuts, brackets.fractions[:, 1:]], axis=1)
    signatures = xp.concatenate([brackets.signatures[:, :1], cut_signatures, brackets.signatures[:, 1:]], axis=1)
    steepest = abs(xp.diff(signatures, axis=1)).max(axis=2).argmax(axis=1)
    ends = np.arange(len(cuts))[:, None], xp.column_stack([steepest, steepest + 1])
    return _Brackets(fractions[ends], signatures[ends])
