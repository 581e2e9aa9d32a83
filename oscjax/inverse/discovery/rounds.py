"""One round of the search: linearise the best fit in every candidate, propose subsets, and judge their own fits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import finite_or_zero
from oscjax.inverse.discovery.criterion import Criterion, criterion_of, is_rival, price_of_sizes
from oscjax.inverse.discovery.fitting import Fit, fitted
from oscjax.inverse.discovery.library import Support
from oscjax.inverse.discovery.noise import pattern_dispersion, redundancy
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.regression import Regression, free_motions, regression_at
from oscjax.inverse.discovery.steps import Equation
from oscjax.inverse.discovery.subsets import Subsets
from oscjax.optimize.covariance import whitening

MAX_ROUNDS = 3  # In a stage with slack, which only has to lead to the next.
_MAX_PROPOSALS = 3  # In a round with slack.
_MAX_FINAL_PROPOSALS = 8
_SAME_SCORE = 0.5  # Two fits of one optimum differ by less.
_MAX_FITTED_SHARE = 0.5  # Of the values: the most coefficients in the regression whose residuals stand for the noise.

# While the best fit leaves so many times the noise's variance, the regression promises more than it can keep. Warier
# proposals then take that misfit for noise, and again what is left of it after each division by the second number.
_MAX_TRUSTED_MISFIT = 2.0
_WARINESS_STEP = 10.0


class Linearised(NamedTuple):
    """The regression in every candidate `about` a fit.

    Attributes:
        regression: In the coefficients themselves, and not in their changes.
        noise: The standardised residuals that all candidates together leave, scaled up for what those absorb. As in
            Mallows's Cp, the largest model stands for the noise, so that a missing term cannot pass for it.
        variance: Their mean square, with that of the defects added.
        largest: The candidates of that model.
    """

    objective: Objective
    about: Fit
    regression: Regression
    noise: Float[np.ndarray, " values"]
    variance: float
    largest: Int[np.ndarray, " candidates"]

    def leverages(self) -> Float[np.ndarray, " values"]:
        """How much of each value's noise the largest model absorbs, by its coefficients and its initial values."""
        basis = whitening(self.regression.residuals[1 + self.largest].T).basis[: len(self.noise)]
        motions = free_motions(self.objective, self.about.equation, self.about.steps)
        by_starts = self.objective.grid.observed(motions) / self.objective.deviations
        return np.sum(basis**2, axis=1) + np.sum(finite_or_zero(by_starts) ** 2, axis=0)

    def subsets(self, criterion: Criterion) -> Subsets:
        return Subsets(self.regression.residuals, criterion, len(self.objective.library.orders))

    def fit_of(self, support: Support) -> Fit:
        """A subset's own fit, from the coefficients and the trajectory that the regression predicts."""
        weights, _ = self.regression.best_weights(support)
        equation = Equation(self.objective.library, support, weights[1:][list(support)])
        return fitted(self.objective, equation, self.about.x + np.tensordot(weights, self.regression.moves, axes=1))


class Standing(NamedTuple):
    """Where the search stands: the `fits` that one round has judged."""

    linear: Linearised
    criterion: Criterion
    fits: list[Fit]

    @property
    def objective(self) -> Objective:
        return self.linear.objective

    @property
    def is_solved(self) -> bool:
        """Whether the trajectories are solutions."""
        return self.objective.memory == np.inf

    @property
    def best(self) -> Fit:
        return min(self.fits, key=self.score)

    def score(self, fit: Fit) -> float:
        return self.criterion.score(fit.equation.support, fit.cost) + price_of_sizes(fit.shares)

    def with_fit_of(self, support: Support) -> "Standing":
        """The same, once these candidates have been judged too."""
        if any(fit.equation.support == support for fit in self.fits):
            return self
        return self.with_fit(self.linear.fit_of(support))

    def with_fit(self, fit: Fit) -> "Standing":
        """The same, with this fit too. Of two fits of the same candidates, the better is kept."""
        same = [other for other in self.fits if other.equation.support == fit.equation.support]
        if any(self.score(other) <= self.score(fit) + _SAME_SCORE for other in same):
            return self
        others = [other for other in self.fits if other.equation.support != fit.equation.support]
        return self._replace(fits=[*others, fit])


def linearised(objective: Objective, fit: Fit) -> Linearised | None:
    """None if the regression is not finite."""
    library = objective.library
    regression = regression_at(objective, fit.equation, fit.x, fit.steps, range(library.size))
    if regression is None:
        return None
    own = np.array(fit.equation.support, int)
    for rows in regression:
        rows[0] -= np.tensordot(fit.equation.coefficients, rows[1 + own], axes=1)

    values = len(objective.deviations)
    freedom = values - len(objective.grid.first_nodes) * len(objective.sizes)
    simplest = np.argsort(library.degrees, kind="stable")[: int(_MAX_FITTED_SHARE * freedom)]
    largest = np.union1d(simplest, own)
    weights, rank = regression.best_weights(largest)
    residuals = weights @ regression.residuals * np.sqrt(values / max(freedom - rank, 1))
    return Linearised(objective, fit, regression, residuals[:values], float(residuals @ residuals / values), largest)


def judged_round(objective: Objective, incumbent: Fit) -> Standing | None:
    """The `incumbent` and the subsets that its regression proposes, or None if none of them can be fitted."""
    linear = linearised(objective, incumbent)
    if linear is None:
        return None
    repeats = redundancy(objective.grid.observations, linear.noise)
    dispersion = repeats
    if objective.memory == np.inf:
        dispersion = max(repeats, pattern_dispersion(objective.grid.observations, linear.noise))
    criterion = criterion_of(objective.library, len(linear.noise), repeats, dispersion * max(linear.variance, 1))
    standing = Standing(linear, criterion, [incumbent] if np.isfinite(incumbent.cost) else [])

    proposals = linear.subsets(criterion).promising(incumbent.equation.support)
    limit = _MAX_FINAL_PROPOSALS if standing.is_solved else _MAX_PROPOSALS
    for support, predicted in proposals.items():
        if len(standing.fits) > limit:
            break
        if not standing.fits or _is_worth_fitting(standing, support, predicted):
            standing = standing.with_fit_of(support)
    for support in _wary_proposals(standing):
        standing = standing.with_fit_of(support)
    return standing if np.isfinite(standing.best.cost) else None


def _is_worth_fitting(standing: Standing, support: Support, predicted: float) -> bool:
    """Whether a proposal may win or, in the last stage, be listed beside the winner."""
    best = standing.best
    excess = predicted - standing.score(best)
    return excess < 0 or (standing.is_solved and is_rival(excess, set(support) > set(best.equation.support)))


def _wary_proposals(standing: Standing) -> Iterator[Support]:
    linear, criterion, fits = standing
    least_cost = min(fit.cost for fit in fits)
    if np.isinf(least_cost):
        least_cost = np.sum(linear.regression.residuals[0] ** 2)
    misfit = least_cost / len(linear.noise) / max(linear.variance, 1)
    while _MAX_TRUSTED_MISFIT < misfit < np.inf:
        wary = criterion._replace(dispersion=criterion.dispersion * misfit)
        yield next(iter(linear.subsets(wary).promising(linear.about.equation.support)))
        misfit /= _WARINESS_STEP
