"""Gradient matching: constants that make f match the smoothing splines' derivatives (Varah, 1982).

It is biased by the smoothing, but it solves no equation and has few false minima, so it gives good starting points.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import finite_or_zero
from oscjax.equations.analysis.dimensions import Drive
from oscjax.inverse.drives import InputValues
from oscjax.inverse.ode_model import ConstantMask, OdeModel, States, StateSizes, Theta, Times
from oscjax.inverse.state_estimate import StateEstimate
from oscjax.numerics.periodogram import highest_peaks
from oscjax.optimize.levenberg import least_squares

_MAX_POINTS = 500  # A starting point needs no more, and thousands of θ may be tried on them.
_MAX_JACOBIAN_ENTRIES = 1 << 18  # Held at once: 2 MB.
_MAX_FREQUENCIES = 6000  # In the scan for a drive, at steps of one radian over the record.
_DRIVE_CANDIDATES = 4  # The best peaks of that scan. Each costs a few descents.
_RIDGE = 1e-12  # On normal equations with a unit diagonal, for constants that cannot be separated.
_MAX_STEPS = 30  # Of Levenberg-Marquardt, which stops at a relative gain of `_TOLERANCE`. This is only a start.
_TOLERANCE = 1e-5
_BLUR_RADIANS = 0.2  # To either side. The splines' derivatives show nothing of an input's faster changes.
_HIDDEN_RANGE = (0.5, 1.0)  # Of its size: values for a hidden entry that keep clear of zero, where f may be singular.


class Match(NamedTuple):
    """A local minimum of the mismatch."""

    cost: float
    theta: Theta


@dataclasses.dataclass(frozen=True)
class GradientMatching:
    """The least-squares problem `weights` · (f(`t`, `x`, `u`, θ) - `rates`) = 0."""

    model: OdeModel
    t: Times
    x: States
    u: InputValues
    rates: States
    weights: States

    def linearize(
        self, thetas: Theta
    ) -> tuple[Float[np.ndarray, "thetas rows"], Float[np.ndarray, "thetas rows constants"]]:
        """The residuals and their Jacobian, for each of `thetas`."""
        count, constants = thetas.shape
        field = self.model.linearize(
            np.tile(self.t, count),
            np.tile(self.x, (count, 1)),
            np.repeat(thetas, len(self.t), axis=0),
            np.tile(self.u, (count, 1)),
        )
        used = self.weights.any(axis=0)
        weights = self.weights[:, used].ravel()
        residuals = (field.rates[:, used].reshape(count, -1) - self.rates[:, used].ravel()) * weights
        jacobians = field.by_theta[:, used].reshape(count, len(weights), constants) * weights[:, None]
        return residuals, finite_or_zero(jacobians)

    def gauss_newton_steps(self, thetas: Theta, free: ConstantMask) -> tuple[Theta, Float[np.ndarray, " thetas"]]:
        """Each of `thetas` after one step in the `free` constants, and the cost that the linear model predicts."""
        moved = thetas.copy()
        costs = np.empty(len(thetas))
        batch = _MAX_JACOBIAN_ENTRIES // (self.rates.size * max(len(free), 1)) + 1
        for first in range(0, len(thetas), batch):
            rows = slice(first, first + batch)
            residuals, jacobians = self.linearize(thetas[rows])
            steps, costs[rows] = _linear_fits(jacobians[..., free], residuals)
            moved[rows, free] += steps
        is_finite = np.isfinite(moved).all(axis=1) & ~np.isnan(costs)
        return self.model.clipped(moved), np.where(is_finite, costs, np.inf)

    def nearest_minimum(self, start: Theta) -> Match:
        """By Levenberg-Marquardt."""

        def linearize(theta: Theta) -> tuple[np.ndarray, np.ndarray]:
            (residuals,), (jacobian,) = self.linearize(self.model.clipped(theta)[None])
            return residuals, jacobian * ~self.model.active_bounds(theta, residuals @ jacobian)

        found = least_squares(
            lambda theta: linearize(theta)[0], start, linearize=linearize, host=True, steps=_MAX_STEPS, tol=_TOLERANCE
        )
        return Match(float(np.nan_to_num(found.cost, nan=np.inf)), self.model.clipped(found.params))

    def minima(self, thetas: Theta, linear: ConstantMask, count: int) -> list[Match]:
        """The minima near the best `count` of `thetas`, ranked once their `linear` constants are fitted."""
        moved, costs = self.gauss_newton_steps(thetas, linear)
        return [self.nearest_minimum(theta) for theta in moved[np.argsort(costs)[:count]]]

    def drive_frequencies(
        self, theta: Theta, drive: Drive, max_omega: float, held: ConstantMask
    ) -> Float[np.ndarray, " candidates"]:
        """A drive's best angular frequencies, by a scan in which the constants that are not `held` take one step."""
        span = np.ptp(self.t)
        radians = np.arange(1, min(max_omega * span, _MAX_FREQUENCIES) + 3)  # A little past it, for a peak there.
        omegas = radians / span
        thetas = self.model.theta_of(drive.tuned(self.model.constants_of(theta), omegas))
        free = ~held & (np.arange(len(theta)) != drive.constant)
        _, costs = self.gauss_newton_steps(thetas, free)
        costs[(thetas != self.model.clipped(thetas)).any(axis=1)] = np.inf
        heights = np.pad(-costs, 1, constant_values=-np.inf)  # So that either end can be a peak.
        return omegas[highest_peaks(heights, _DRIVE_CANDIDATES) - 1]


def gradient_matching(
    model: OdeModel, estimate: StateEstimate, sizes: StateSizes, rng: np.random.Generator
) -> GradientMatching:
    """The problem at a random choice of the nodes that have samples. Hidden entries are given random values."""
    grid = estimate.grid
    is_known = ~np.isnan(estimate.x[:, ~estimate.hidden]).any(axis=1)
    nodes = np.flatnonzero(grid.weights.any(axis=1) & is_known)
    if not len(nodes):
        nodes = np.arange(len(grid.t))
    nodes = np.sort(rng.permutation(nodes)[:_MAX_POINTS])

    x = estimate.x[nodes]
    rates = estimate.rates[nodes]
    rate_sizes = estimate.omega * sizes * grid.envelope[nodes]
    blur = _BLUR_RADIANS / estimate.omega
    return GradientMatching(
        model=model,
        t=grid.t[nodes],
        x=np.where(np.isnan(x), sizes * rng.uniform(*_HIDDEN_RANGE, x.shape), x),
        u=model.drives.means(grid.recording[nodes], grid.t[nodes] - blur, grid.t[nodes] + blur),
        rates=np.nan_to_num(rates),
        weights=model.is_top_entry / rate_sizes * ~np.isnan(rates),
    )


def _linear_fits(
    jacobians: Float[np.ndarray, "thetas rows free"], residuals: Float[np.ndarray, "thetas rows"]
) -> tuple[Float[np.ndarray, "thetas free"], Float[np.ndarray, " thetas"]]:
    """The steps s that minimise |r + J s|², by the normal equations of scaled columns, and those minima."""
    columns = np.ascontiguousarray(jacobians.mT)
    norms = np.linalg.norm(columns, axis=2, keepdims=True)
    columns = np.nan_to_num(columns / norms)
    grams = columns @ columns.mT + _RIDGE * np.eye(columns.shape[1])
    coefficients = np.linalg.solve(grams, columns @ residuals[..., None])
    steps = -np.where(norms > 0, coefficients / norms, 0)[..., 0]
    return steps, np.sum((residuals - (coefficients.mT @ columns)[:, 0]) ** 2, axis=1)
