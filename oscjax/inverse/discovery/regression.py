"""The fit of a trajectory, linearised, with the states eliminated: a linear regression on the coefficients alone.

For given coefficients, the best states and the multipliers λ = defect / slack solve a banded saddle-point system (Bock,
1983). Its work is linear in the nodes, and it is stable even where the equation is chaotic. One factorisation serves
every candidate of the library.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from oscjax.inverse.discovery.grid import States
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.steps import Equation, StepJacobian, Steps, defects_by_candidates, step_jacobian

_RCOND = 1e-10  # Columns of unit length that are more nearly dependent than this count as dependent.
_SPARE_PROBES = 4  # Beyond the dimension of a space, so that random vectors span it well.


class Regression(NamedTuple):
    """What changes of some candidates' coefficients do, once the states have adapted to them.

    Each array's first row is its value with no change, and the others are its derivatives by the coefficients.

    Attributes:
        residuals: Those of the measured values, followed by the defects that have slack, all standardised.
        moves: The changes of the states.
        multipliers: Half the derivatives of the cost by the defects.
    """

    residuals: Float[np.ndarray, "1+candidates rows"]
    moves: Float[np.ndarray, "1+candidates nodes state"]
    multipliers: Float[np.ndarray, "1+candidates steps state"]

    def best_weights(self, columns: Sequence[int] | np.ndarray) -> tuple[Float[np.ndarray, " 1+candidates"], int]:
        """1 and then the least-squares changes, where only these candidates change; and how many are independent."""
        rows = 1 + np.asarray(columns, int)
        norms = np.linalg.norm(self.residuals[rows], axis=1)
        norms[norms == 0] = 1
        scaled, _, rank, _ = np.linalg.lstsq(self.residuals[rows].T / norms, -self.residuals[0], rcond=_RCOND)
        weights = np.zeros(len(self.residuals))
        weights[0] = 1
        weights[rows] = scaled / norms
        return weights, int(rank)


def regression_at(
    objective: Objective, equation: Equation, x: States, steps: Steps, candidates: Sequence[int]
) -> Regression | None:
    """The regression on `candidates` about the trajectory `x`, whose steps are given. None if that is not finite."""
    grid = objective.grid
    jacobian = step_jacobian(equation, grid, steps, objective.sizes)
    by_candidates = defects_by_candidates(equation.library, grid, steps, jacobian, candidates)
    by_candidates[~np.isfinite(by_candidates).all(axis=(1, 2))] = 0  # A term that is undefined here is no candidate.
    data_residuals = objective.residuals(x)
    defects = np.concatenate([steps.defects[None], by_candidates])
    moves, multipliers = _best_moves(objective, jacobian, data_residuals[None], defects)
    if not (np.isfinite(moves).all() and np.isfinite(multipliers).all()):
        return None

    of_data = grid.observed(moves) / objective.deviations
    of_data[0] += data_residuals
    has_slack = objective.slack > 0
    of_defects = multipliers[:, has_slack] * np.sqrt(objective.slack[has_slack])
    return Regression(np.hstack([of_data, of_defects]), moves, multipliers)


def free_motions(objective: Objective, equation: Equation, steps: Steps) -> Float[np.ndarray, "state nodes state"]:
    """The changes of a solution that keep its coefficients, each of which changes χ² by 1 in each recording.

    They span the responses to random data, which unlike those to initial values stay bounded in chaos.
    """
    grid = objective.grid
    size = len(objective.sizes)
    probes = np.random.default_rng(0).normal(size=(size + _SPARE_PROBES, len(objective.deviations)))
    jacobian = step_jacobian(equation, grid, steps, objective.sizes)
    moves, _ = _best_moves(objective, jacobian, probes, np.zeros((len(probes), *steps.defects.shape)))
    seen = grid.observed(moves) / objective.deviations
    motions = np.empty_like(moves[:size])
    for index, nodes in enumerate(grid.nodes_by_recording()):
        own = seen[:, grid.recording[grid.observations.node] == index]
        squares, mixtures = np.linalg.eigh(own @ own.T)
        motions[:, nodes] = np.tensordot((mixtures[:, -size:] / np.sqrt(squares[-size:])).T, moves[:, nodes], axes=1)
    return motions


def _best_moves(
    objective: Objective,
    jacobian: StepJacobian,
    residuals: Float[np.ndarray, "first values"],
    defects: Float[np.ndarray, "cases steps state"],
) -> tuple[Float[np.ndarray, "cases nodes state"], Float[np.ndarray, "cases steps state"]]:
    """The states' changes and the multipliers for each case of defects. Only the first cases have residuals.

    Both are NaN if the system is singular.
    """
    observations = objective.grid.observations
    units = objective.units
    shape = nodes, size = len(objective.grid.t), len(units)
    places = observations.node * size + observations.entry
    weights = units[observations.entry] / objective.deviations

    def summed_by_entry(terms: np.ndarray) -> np.ndarray:
        return np.bincount(places, terms, nodes * size).reshape(shape)

    sides = np.zeros((len(defects), nodes, 2 * size))
    sides[: len(residuals), :, :size] = [-summed_by_entry(weights * own) for own in residuals]
    sides[:, :-1, size:] = -defects / units
    band = _saddle_point_band(objective, jacobian, summed_by_entry(weights**2))
    width = 2 * size - 1
    *_, solved, is_singular = lapack.dgbsv(width, width, band, sides.reshape(len(sides), -1).T, True, True)
    solved = np.full(sides.shape, np.nan) if is_singular else solved.T.reshape(sides.shape)
    return solved[..., :size] * units, solved[:, :-1, size:] / units


def _saddle_point_band(
    objective: Objective, jacobian: StepJacobian, information: Float[np.ndarray, "nodes state"]
) -> Float[np.ndarray, "diagonals 2*nodes*state"]:
    """The matrix [[information, Bᵀ], [B, -slack]] for the defects' Jacobian B, in the storage of LAPACK's `gbsv`.

    The unknowns are each node's state followed by the multipliers of the step from it. Where no step follows, those
    multipliers are set to zero.
    """
    is_step = objective.grid.is_step
    units = objective.units
    nodes, size = information.shape
    main = 2 * (2 * size - 1)
    columns = np.zeros((nodes, 2 * size, main + 2 * size))
    columns[:, :size, main] = information
    columns[:-1, size:, main] = np.where(is_step[:, None], -objective.slack / units**2, -1)
    columns[-1, size:, main] = -1

    scaling = is_step[:, None, None] * (units / units[:, None])
    defect, entry = np.indices((size, size))
    for shift, block in enumerate([jacobian.by_start * scaling, jacobian.by_end * scaling]):
        below = size + defect - entry - 2 * size * shift
        columns[shift : nodes - 1 + shift, entry, main + below] = block
        columns[:-1, size + defect, main - below] = block
    return columns.reshape(2 * nodes * size, -1).T
