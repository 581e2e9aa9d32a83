"""The search: from a weak form to the solved equation, choosing the terms afresh at every stage.

At each stage the trajectory must follow the equation over some time, its memory. A short memory makes the fit a weak
form, which is nearly linear and needs no start. The memory grows until it is infinite and the trajectory is a solution.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from oscjax.core.formatting import counted
from oscjax.core.progress import shown
from oscjax.inverse.budget import Budget
from oscjax.inverse.discovery.challengers import challengers
from oscjax.inverse.discovery.first_guess import Curves
from oscjax.inverse.discovery.fitting import Fit, fitted, refined
from oscjax.inverse.discovery.grid import Grid
from oscjax.inverse.discovery.library import Library
from oscjax.inverse.discovery.noise import noise_deviations
from oscjax.inverse.discovery.objective import Objective, objective_of
from oscjax.inverse.discovery.rounds import MAX_ROUNDS, Standing, judged_round, linearised
from oscjax.inverse.discovery.steps import Equation, weak_form_steps

# The first memory is the longer of so many samples and so many of the motion's time scales.
_FIRST_MEMORY_SAMPLES = 2.0
_FIRST_MEMORY_SCALES = 0.3
_MEMORY_GROWTH = 4.0

_MAX_FINAL_ROUNDS = 8
_LARGER_SIZES = 2  # Beyond the best equation's: enough for the figure to show that the error levels off.
_MAX_RESTARTS = 3  # Of the last stage, each from a better equation that the sweep over the sizes found.
_ASSUMED_NOISE = 0.03  # Of an unknown's size, where an interpolant leaves no residuals. The first round corrects it.


def searched(library: Library, grid: Grid, curves: Curves, budget: Budget) -> Standing | None:
    """The last stage that could be fitted, if any. It has slack only if no solution was found near the data."""
    longest = max(np.ptp(grid.t[nodes]) for nodes in grid.nodes_by_recording())
    time_scale = min(curves.time_scale(grid), longest)
    first = max(_FIRST_MEMORY_SAMPLES * grid.spacing, _FIRST_MEMORY_SCALES * time_scale)
    finite_stages = max(int(np.floor(np.log(longest / first) / np.log(_MEMORY_GROWTH))) + 1, 0)
    memories = [*(first * _MEMORY_GROWTH ** np.arange(finite_stages)), np.inf]

    with shown(f"discover: order {max(library.orders.values())}", len(memories)) as show:
        standing = _weak_form(library, grid, curves, first)
        for done, memory in enumerate(memories, start=1):
            following = None if standing is None or budget.is_spent else _stage(standing, memory, budget)
            if following is None:
                break
            standing = following
            show(done, counted(len(standing.best.equation.support), "term"))
    if standing is None:
        return None
    standing = _challenged(standing, memories, budget)
    return _swept(standing, budget) if standing.is_solved else standing


def _challenged(standing: Standing, memories: Sequence[float], budget: Budget) -> Standing:
    """With the challengers judged. If one wins, or only they have solutions, the last stage begins again from it."""
    solved = standing
    if not standing.is_solved:
        solved = standing._replace(
            linear=standing.linear._replace(objective=standing.objective.with_memory(np.inf)), fits=[]
        )
    for fit in challengers(standing, memories, budget):
        solved = solved.with_fit(fit)
    if not solved.fits:
        return standing
    if solved.best is standing.best:
        return solved
    return _stage(solved, np.inf, budget) or standing


def _swept(standing: Standing, budget: Budget) -> Standing:
    """With every size judged. If that finds a better equation, the last stage begins again from it."""
    for restart in itertools.count():
        winner = standing.best
        standing = _with_every_size(standing, budget)
        if standing.best is winner or restart == _MAX_RESTARTS or budget.is_spent:
            break
        following = _stage(standing, np.inf, budget)
        if following is None:
            break
        standing = following
    return standing


def _with_every_size(standing: Standing, budget: Budget) -> Standing:
    """With a good equation of each smaller size judged too, and of some larger ones."""
    subsets = standing.linear.subsets(standing.criterion)
    smaller = larger = standing.best.equation.support
    proposals = subsets.promising(smaller)
    for size in reversed(range(1, len(smaller))):
        if budget.is_spent:
            return standing
        shortened = [smaller[:drop] + smaller[drop + 1 :] for drop in range(size + 1)]
        proposed = next(([support] for support in proposals if len(support) == size), [])
        smaller = min([*shortened, *proposed], key=subsets.score)
        standing = standing.with_fit_of(smaller)
    for _ in range(min(_LARGER_SIZES, standing.objective.library.size - len(larger))):
        larger = subsets.best_extension(larger)
        standing = standing.with_fit_of(larger)
    return standing


def _weak_form(library: Library, grid: Grid, curves: Curves, memory: float) -> Standing | None:
    """The first choice, from the terms' integrals along the curves: x₁ - x₀ = Σ c ∫ term dt over each step.

    The noise in these equations is correlated, and the regression weights them for that, as WENDy does (Bortz,
    Messenger and Dukic, 2023).
    """
    x = curves.states(library.orders, grid, grid.t)
    objective = objective_of(library, grid, x, memory)
    if curves.interpolate:
        deviations = _ASSUMED_NOISE * objective.sizes[grid.observations.entry]
    else:
        deviations = noise_deviations(grid.observations, grid.observed(x), grid.observed(x) - grid.observations.value)
    steps = weak_form_steps(library, grid, curves.states(library.orders, grid, grid.stage_times))
    no_terms = Fit(Equation(library, (), np.zeros(0)), x, steps, np.inf)
    return judged_round(objective.with_deviations(deviations), no_terms)


def _stage(standing: Standing, memory: float, budget: Budget) -> Standing | None:
    """Rounds at one memory, until the best equation stays the same. None if it cannot be fitted."""
    latest = None
    for _ in range(MAX_ROUNDS if np.isfinite(memory) else _MAX_FINAL_ROUNDS):
        objective, incumbent = refined(standing.objective, standing.best)
        objective = objective.with_memory(memory)
        incumbent = fitted(objective, incumbent.equation, incumbent.x)
        reweighted = _reweighted(objective, incumbent)
        if reweighted is None:
            break
        following = judged_round(reweighted, fitted(reweighted, incumbent.equation, incumbent.x))
        if following is None:
            break
        standing = latest = following
        if standing.best.equation.support == incumbent.equation.support or budget.is_spent:
            break
    return latest


def _reweighted(objective: Objective, fit: Fit) -> Objective | None:
    """The objective with the noise that all candidates together leave about `fit`."""
    linear = linearised(objective, fit) if np.isfinite(fit.cost) else None
    if linear is None:
        return None
    grid = objective.grid
    residuals = linear.noise * objective.deviations
    deviations = noise_deviations(grid.observations, grid.observed(fit.x), residuals, linear.leverages())
    return objective.with_deviations(deviations)
