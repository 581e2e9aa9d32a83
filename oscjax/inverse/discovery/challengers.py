"""Plainer equations that the rounds would not propose, because the regression about the winner is wrong about them.

That regression holds for equations whose perturbations behave as the winner's do. So a winner that imitates a fast
relaxation by many cubic terms, or sticking friction by smooth ones, hides the equation that it imitates. Each
challenger is therefore followed on its own through all the memories. It keeps the winner's grid and noise, so their
costs compare.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from oscjax.inverse.budget import Budget
from oscjax.inverse.discovery.criterion import WINDOW
from oscjax.inverse.discovery.fitting import Fit, fitted
from oscjax.inverse.discovery.library import Library, Support
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.rounds import MAX_ROUNDS, Standing, judged_round
from oscjax.inverse.discovery.steps import Equation, weak_form_steps


def challengers(standing: Standing, memories: Sequence[float], budget: Budget) -> Iterator[Fit]:
    """The solved fits of those that do not fall too far behind the best equation of `standing`."""
    if not budget.is_spent and (fit := _of_lower_degree(standing, memories)):
        yield fit
    for support in _supports_with_switches(standing.best.equation):
        if not budget.is_spent and (fit := _followed(standing, support, memories)):
            yield fit


def _hopeless_cost(standing: Standing) -> float:
    """Beyond it, a fit is no rival of the best. Slack only lowers the least cost, so this holds at every memory."""
    return standing.criterion.dispersion * (standing.score(standing.best) + WINDOW)


def _of_lower_degree(standing: Standing, memories: Sequence[float]) -> Fit | None:
    """The end of a search among the terms whose degree is below the winner's highest."""
    winner = standing.best
    library = winner.equation.library
    highest = library.degrees[list(winner.equation.support)].max(initial=0)
    kept = np.flatnonzero(library.degrees < highest)
    if not len(kept):
        return None
    plainer = Library(library.orders, tuple(term for term in library.terms if term.degree < highest))
    objective = dataclasses.replace(standing.objective, library=plainer)

    steps = weak_form_steps(plainer, objective.grid, winner.steps.states)
    fit = Fit(Equation(plainer, (), np.zeros(0)), winner.x, steps, np.inf)
    for stage, memory in enumerate(memories):
        objective = objective.with_memory(memory)
        incumbent = fitted(objective, fit.equation, fit.x) if stage else fit  # The first has no terms to fit.
        settled = _settled(objective, incumbent)
        if settled is None:
            return None
        cost_with_all_terms = settled.linear.variance * len(objective.deviations)
        if cost_with_all_terms > _hopeless_cost(standing):
            return None
        fit = settled.best
    support = tuple(kept[list(fit.equation.support)].tolist())
    return fit._replace(equation=Equation(library, support, fit.equation.coefficients))


def _settled(objective: Objective, incumbent: Fit) -> Standing | None:
    """Rounds with one objective, until the best equation stays the same. None if one of them fails."""
    for _ in range(MAX_ROUNDS):
        judged = judged_round(objective, incumbent)
        if judged is None or judged.best.equation.support == incumbent.equation.support:
            break
        incumbent = judged.best
    return judged


def _supports_with_switches(winner: Equation) -> Iterator[Support]:
    """For each switch, the winner with it in place of the terms in its variables: all, or the nonlinear ones."""
    library = winner.library
    terms = library.terms * len(library.orders)
    rows, _ = library.located(range(library.size))
    found = {winner.support}
    for switch in (index for index, term in enumerate(terms) if term.is_switched):
        imitators = {
            index
            for index in winner.support
            if rows[index] == rows[switch] and terms[index].variables & terms[switch].variables
        }
        for dropped in (imitators, {index for index in imitators if terms[index].degree > 1}):
            kept = set(winner.support) - dropped
            support = tuple(sorted(kept | {switch}))
            if support not in found and imitators:
                found.add(support)
                yield support


def _followed(standing: Standing, support: Support, memories: Sequence[float]) -> Fit | None:
    """The fit of these candidates, from the winner's trajectory. Its coefficients suit the imitation, so are not used.

    Only the last fit is judged. Where the motion sticks, one with slack may stop far short of its optimum, so that its
    cost bounds nothing.
    """
    fit = standing.best
    fit = fit._replace(equation=Equation(fit.equation.library, support, np.zeros(len(support))))
    for memory in memories:
        fit = fitted(standing.objective.with_memory(memory), fit.equation, fit.x)
    return fit if fit.cost <= _hopeless_cost(standing) else None
