"""Multiple shooting (Bock, 1981): least squares on the true solutions over all segments together.

The variables are θ, and then the free entries of each segment's first state. The residuals are the data's, and the
weighted jumps of the state between segments. The method of multipliers drives those jumps to zero (Nocedal and Wright,
Numerical Optimization, chapter 17): each is shifted by the sum of its earlier values. With one segment for each
recording, this is single shooting.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.progress import shown
from oscjax.inverse.budget import Budget
from oscjax.inverse.flow import TOLERANCE
from oscjax.inverse.shooting import Shooter, ShootingSegment, Shot, ShotJacobian
from oscjax.numerics.linalg import triangular_factor
from oscjax.optimize.levenberg import least_squares

Variables: TypeAlias = Float[np.ndarray, " variables"]
Jumps: TypeAlias = Float[np.ndarray, "joins state"]
AugmentedRows: TypeAlias = Float[np.ndarray, "_ variables+1"]  # Rows of a Jacobian, with their residuals appended.

_JUMP_WEIGHT = 10.0  # Beside that of all the data of one segment. More closes the jumps sooner, and slows each descent.
_MIN_CHI_SQUARED_GAIN = 1e-5  # A step that gains less moves the variables by under 0.003 of a standard error.
_MIN_GAIN_OF_NETWORKS = 0.03  # Their weights creep on for long after the function has settled.
_FIRST_DAMPING = 1e-12  # The search ends near the optimum, so the first step is Gauss and Newton's.


class ShootingIterate(NamedTuple):
    """Variables with their shots."""

    variables: Variables
    shots: tuple[Shot, ...]

    @property
    def jacobians(self) -> list[ShotJacobian]:
        """Those of the shots."""
        return [shot.jacobian() for shot in self.shots]


class _OutOfTime(Exception):
    """Ends a descent from inside `least_squares`."""


@dataclasses.dataclass(frozen=True)
class MultipleShooting:
    """The least-squares problem on these `segments`, whose variables have the typical sizes `scales`."""

    shooter: Shooter
    segments: tuple[ShootingSegment, ...]
    scales: Variables

    @functools.cached_property
    def joins(self) -> list[int]:
        """The segments that continue the one before."""
        recordings = [segment.recording for segment in self.segments]
        return [index for index in range(1, len(recordings)) if recordings[index] == recordings[index - 1]]

    @functools.cached_property
    def jump_sizes(self) -> Jumps:
        """The state's size at each join."""
        return np.reshape([self.segments[index].sizes for index in self.joins], (-1, len(self.shooter.model.entries)))

    @functools.cached_property
    def signal_squares(self) -> float:
        """The cost if every value were missed by its channel's size."""
        data = self.shooter.data
        return sum(np.sum((data.sizes / part.sigma) ** 2, where=~np.isnan(part.values)) for part in data.recordings)

    @functools.cached_property
    def jump_weights(self) -> Jumps:
        """The penalty's weight on each jump."""
        return _JUMP_WEIGHT * np.sqrt(self.signal_squares / len(self.segments)) / self.jump_sizes

    @property
    def residual_floor(self) -> float:
        """One more residual, for the solver's error, so that a fit to data without noise also comes to an end."""
        return TOLERANCE * np.sqrt(self.signal_squares * self.shooter.data.value_count)

    def shots(self, variables: Variables) -> tuple[Shot, ...]:
        """Solves every segment."""
        return tuple(self.shooter.shot(segment, variables[segment.columns]) for segment in self.segments)

    def jumps(self, shots: tuple[Shot, ...]) -> Jumps:
        """The last state of each segment less the first of the next."""
        return np.reshape([shots[index - 1].last - shots[index].first for index in self.joins], self.jump_sizes.shape)

    def largest_jump(self, shots: tuple[Shot, ...]) -> float:
        """Beside the state's size. It is NaN if a shot ends early."""
        return float(abs(self.jumps(shots) / self.jump_sizes).max(initial=0))

    def residuals(self, shots: tuple[Shot, ...], shifts: Jumps) -> Float[np.ndarray, " rows"]:
        """The data's, the shifted jumps', any prior's, and the floor."""
        of_data = [shot.residuals.ravel() for shot in shots]
        of_jumps = self.jump_weights * (self.jumps(shots) + shifts)
        of_prior = self.shooter.model.prior.residuals(shots[0].stretch.theta)
        return np.concatenate([*of_data, of_jumps.ravel(), of_prior, [self.residual_floor]])

    def channel_rows(self, iterate: ShootingIterate, channel: int) -> AugmentedRows:
        """One channel's rows, with each segment's reduced to their triangular factor, which keeps JᵀJ and Jᵀr."""
        blocks = []
        for segment, shot, jacobian in zip(self.segments, iterate.shots, iterate.jacobians, strict=True):
            rows = np.column_stack([jacobian.residuals[:, channel], shot.residuals[:, channel]])
            if len(rows):
                blocks.append(self._widened(triangular_factor([rows]), np.append(segment.columns, -1)))
        return np.vstack(blocks)

    def data_rows(self, iterate: ShootingIterate) -> AugmentedRows:
        """Those of all channels."""
        return np.vstack([self.channel_rows(iterate, channel) for channel in range(len(self.shooter.data.channels))])

    def prior_rows(self, iterate: ShootingIterate) -> AugmentedRows:
        """Those of the prior on the weights of unknown functions, if there are any."""
        prior = self.shooter.model.prior
        rows = prior.stiffness[:, None] * np.eye(len(prior.stiffness), len(self.scales) + 1)
        rows[:, -1] = prior.residuals(iterate.variables)
        return rows

    def jump_rows(self, iterate: ShootingIterate, shifts: Jumps) -> AugmentedRows:
        """The rows of the weighted jumps."""
        rows = np.zeros((*self.jump_sizes.shape, len(self.scales) + 1))
        for join, index in enumerate(self.joins):
            before = self._widened(iterate.shots[index - 1].jacobian().last, self.segments[index - 1].columns)
            after = self._widened(iterate.shots[index].jacobian().first, self.segments[index].columns)
            rows[join] = before - after
        rows[..., -1] = self.jumps(iterate.shots) + shifts
        return (self.jump_weights[..., None] * rows).reshape(-1, rows.shape[-1])

    def within_bounds(self, iterate: ShootingIterate, rows: AugmentedRows) -> AugmentedRows:
        """The `rows` with zeros for each constant that a bound holds."""
        count = len(self.shooter.model.names)
        is_held = self.shooter.model.active_bounds(iterate.variables[:count], rows[:, -1] @ rows[:, :count])
        return rows * ~np.pad(is_held, (0, rows.shape[1] - count))

    def _widened(self, block: Float[np.ndarray, "rows own"], columns: np.ndarray) -> AugmentedRows:
        rows = np.zeros((len(block), len(self.scales) + 1))
        rows[:, columns] = block
        return rows


def descend(
    problem: MultipleShooting, start: ShootingIterate, shifts: Jumps, max_steps: int, budget: Budget
) -> tuple[ShootingIterate, bool]:
    """Levenberg-Marquardt for fixed `shifts`: where it ends, and whether that is a minimum."""
    latest = start  # The last point that was accepted.

    @functools.lru_cache(maxsize=2)  # The accepted point, and the one on trial.
    def shots_at(variables: bytes) -> tuple[Shot, ...]:
        return start.shots if variables == start.variables.tobytes() else problem.shots(np.frombuffer(variables))

    def moved_to(variables: Variables) -> ShootingIterate:
        return ShootingIterate(variables, shots_at(variables.tobytes()))

    def residuals(variables: Variables) -> np.ndarray:
        if budget.is_spent:
            raise _OutOfTime
        return problem.residuals(shots_at(variables.tobytes()), shifts)

    def linearize(variables: Variables) -> tuple[np.ndarray, np.ndarray]:
        nonlocal latest
        latest = moved_to(variables)
        show(next(accepted), f"cost {sum(np.sum(shot.residuals**2) for shot in latest.shots):.6g}")
        blocks = [problem.data_rows(latest), problem.jump_rows(latest, shifts), problem.prior_rows(latest)]
        rows = problem.within_bounds(latest, np.vstack(blocks))
        return rows[:, -1], rows[:, :-1]

    min_gain = _MIN_GAIN_OF_NETWORKS if problem.shooter.model.functions else _MIN_CHI_SQUARED_GAIN
    tol = min_gain / problem.shooter.data.value_count  # The cost is about one variance for each value.
    accepted = itertools.count()
    with shown("identify: final fit", max_steps) as show:
        try:
            found = least_squares(
                residuals,
                start.variables,
                linearize=linearize,
                host=True,
                steps=max_steps,
                tol=tol,
                damping=_FIRST_DAMPING,
            )
        except _OutOfTime:
            return latest, False
    return moved_to(found.params), bool(found.converged)
