"""Damped least-squares steps for a Jacobian that is block bidiagonal in the states and dense in the constants.

The normal equations are banded with a dense border. The band is solved by Cholesky's method and the border through its
Schur complement, so the work is linear in the number of nodes.
"""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy.linalg import LinAlgError, solveh_banded


@dataclasses.dataclass(frozen=True)
class BorderedJacobian:
    """A `Structured` Jacobian J for `least_squares`. Its variables are the state at each node, and then θ.

    Attributes:
        blocks: Each node's rows. Their columns are that node's state, the next one's, and θ.
        band: The part of JᵀJ between states, in LAPACK's lower band storage.
        border: Its part between states and θ.
        corner: Its part within θ.
        norms: Those of J's columns.
        stiffness: The diagonal of any last rows, which read θ alone.
    """

    blocks: Float[np.ndarray, "nodes rows 2*state+constants"]
    band: Float[np.ndarray, "2*state nodes*state"]
    border: Float[np.ndarray, "nodes*state constants"]
    corner: Float[np.ndarray, "constants constants"]
    norms: Float[np.ndarray, " variables"]
    stiffness: Float[np.ndarray, " _"]

    def __matmul__(self, step: Float[np.ndarray, " variables"]) -> Float[np.ndarray, " nodes*rows"]:
        of_states, of_theta = np.split(step, [len(self.border)])
        own = of_states.reshape(len(self.blocks), -1)
        following = np.roll(own, -1, axis=0)
        shared = np.broadcast_to(of_theta, (len(own), len(of_theta)))
        of_nodes = np.einsum("nrc,nc->nr", self.blocks, np.hstack([own, following, shared]))
        return np.append(of_nodes, self.stiffness * of_theta[: len(self.stiffness)])

    def damped_step(
        self, r: Float[np.ndarray, " nodes*rows"], penalty: Float[np.ndarray, " variables"]
    ) -> Float[np.ndarray, " variables"]:
        """The s that minimises |r + J s|² + Σ penalty s², or NaN if the normal equations are singular."""
        size = len(self.band) // 2
        of_nodes, of_prior = np.split(r, [len(r) - len(self.stiffness)])
        by_node = np.einsum("nrc,nr->nc", self.blocks, of_nodes.reshape(len(self.blocks), -1))
        own, following, shared = np.hsplit(by_node, [size, 2 * size])
        state_gradient = (own + np.roll(following, 1, axis=0)).ravel()
        theta_gradient = shared.sum(axis=0)
        theta_gradient[: len(of_prior)] += self.stiffness * of_prior

        state_penalty, theta_penalty = np.split(penalty, [len(self.border)])
        band = self.band.copy()
        band[0] += state_penalty
        try:
            solved = solveh_banded(band, np.column_stack([state_gradient, self.border]), lower=True, check_finite=False)
            solved_gradient = solved[:, 0]
            solved_border = solved[:, 1:]
            schur = self.corner + np.diag(theta_penalty) - self.border.T @ solved_border
            right_side = self.border.T @ solved_gradient - theta_gradient
            units = np.sqrt(self.corner.diagonal() + theta_penalty)
            theta_step = np.linalg.solve(schur / np.outer(units, units), right_side / units) / units
        except LinAlgError:
            return np.full(len(penalty), np.nan)
        return np.concatenate([-solved_gradient - solved_border @ theta_step, theta_step])


def bordered_jacobian(
    blocks: Float[np.ndarray, "nodes rows 2*state+constants"], size: int, stiffness: Float[np.ndarray, " _"]
) -> BorderedJacobian:
    """Assembles the normal equations, for a state of `size` entries. The last node's rows read no next state."""
    own = slice(0, size)
    following = slice(size, 2 * size)
    theta = slice(2 * size, None)
    grams = np.ascontiguousarray(blocks[..., : 2 * size].mT) @ blocks

    state_rows = grams[:, own].copy()  # Of JᵀJ. The block of the node before adds to them.
    state_rows[1:, :, own] += grams[:-1, following, following]
    state_rows[1:, :, theta] += grams[:-1, following, theta]
    band = np.zeros((2 * size, len(blocks) * size))
    for entry in range(size):
        band[: 2 * size - entry, entry::size] = state_rows[:, entry, entry : 2 * size].T

    by_theta = blocks.reshape(-1, blocks.shape[-1])[:, theta]
    corner = by_theta.T @ by_theta
    corner[np.diag_indices(len(stiffness))] += stiffness**2
    border = state_rows[:, :, theta].reshape(len(blocks) * size, len(corner))
    norms = np.sqrt(np.concatenate([band[0], corner.diagonal()]))
    return BorderedJacobian(blocks, band, border, corner, norms, stiffness)
