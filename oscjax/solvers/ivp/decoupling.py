"""Newton's matrix for a step whose Jacobian is frozen, split into one small system for each pair of nodes.

With J_m the Jacobian by row m of the jet, and A the rule's matrix of integration, Newton's matrix is the sum of the
Kronecker products (h A)^m x J_m. In the eigenvectors of A it falls apart into the matrices P(h μ), where P(s) is the
sum of s^m J_m and μ is an eigenvalue (Butcher, 1976; Hairer and Wanner II, section IV.8). An even number of Radau nodes
gives conjugate pairs, of which one each is enough.

Where the equations can be ordered into a narrow band, the Jacobian takes as many evaluations as the band has diagonals
(Curtis, Powell and Reid, 1974), and the work of a step is in proportion to the number of unknowns.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float, Int

from oscjax.core.arrays import Scalar, finite_or_zero
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES
from oscjax.equations.analysis.coupling import Coupling, Pattern
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.system import Jet, System, highest_pattern, is_permutation
from oscjax.equations.problem import MAX_UNKNOWNS
from oscjax.numerics.banded import BandFactors, factor_band, solve_band
from oscjax.solvers.ivp.sliding import max_slides
from oscjax.solvers.ivp.stability import growth_exponent
from oscjax.solvers.ivp.stages import MAX_GROWTH_PER_NODE, Sides
from oscjax.solvers.ode.collocation import Rule
from oscjax.solvers.ode.residuals import Equation

_MIN_BANDED_SIZE = 25  # For fewer unknowns a full inverse is as quick, and the search for a band is not worth its time.
_MAX_BAND_SHARE = 0.25  # Of a row. LAPACK is so much quicker at each entry that a wider band gains nothing.
MAX_MATRIX_ENTRIES = 4_000_000  # A step keeps some twenty numbers for each, and its work grows faster still.
_MAX_PIVOT_OVERREACH = 4.0  # A pivot near a pole says that the step is too long, but not by how much.


class Frozen(NamedTuple):
    """Newton's matrix, factored.

    Attributes:
        solve: Applies its inverse.
        solve_transposed: Applies the inverse of its transpose.
        instability: The step size over the largest that follows every instability of the frozen Jacobian.
    """

    solve: Callable[[Sides], Sides]
    solve_transposed: Callable[[Sides], Sides]
    instability: Scalar


class _Modes(NamedTuple):
    """One of each conjugate pair of A's eigenvalues, with its left and right eigenvectors as rows.

    They are scaled so that A is the real part of `right.T @ diag(eigenvalues) @ left`.
    """

    eigenvalues: Complex[np.ndarray, " pairs"]
    left: Complex[np.ndarray, "pairs nodes"]
    right: Complex[np.ndarray, "pairs nodes"]

    @property
    def from_nodes(self) -> Float[np.ndarray, "pairs 2 nodes"]:
        """From real values at the nodes to the real and the imaginary part in each mode."""
        return np.stack([self.left.real, self.left.imag], axis=1)

    @property
    def to_nodes(self) -> Float[np.ndarray, "nodes pairs 2"]:
        """The way back."""
        return np.stack([self.right.real.T, -self.right.imag.T], axis=2)

    def transposed(self) -> "_Modes":
        return _Modes(self.eigenvalues, self.right, self.left)


class _Band(NamedTuple):
    """An order of the equations and of the columns in which no entry lies more than `width` from the diagonal."""

    equations: Int[np.ndarray, " size"]
    columns: Int[np.ndarray, " size"]
    width: int


def frozen_at(system: System, equation: Equation, rule: Rule, step_size: Scalar, t: Scalar, jet: Jet) -> Frozen:
    """Freezes the Jacobian at one point. Raises `ValueError` if that would take too much memory."""
    band = _band_of(system)
    size = jet.shape[1]
    row_length = size if band is None else 2 * band.width + 1
    if size * row_length > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"Implicit steps for these {size:,} unknowns need a matrix with {row_length:,} entries in each row, and "
            f"the limit is {MAX_MATRIX_ENTRIES:,} entries in all. Use fewer unknowns, or couple each to fewer others."
        )

    def residuals(jet: Jet) -> jax.Array:
        return equation(t, jet).residual

    if band is None:
        return _frozen_dense(system, rule, step_size, finite_or_zero(jax.jacfwd(residuals)(jet)))
    return _frozen_band(system, rule, step_size, band, _band_rows(band, residuals, jet))


@functools.cache
def _modes(rule: Rule) -> _Modes:
    eigenvalues, vectors = np.linalg.eig(rule.values[: rule.count, 1, : rule.count])
    is_upper = eigenvalues.imag > 0
    left = np.linalg.inv(vectors)[is_upper]
    right = 2 * vectors.T[is_upper]  # The conjugate adds as much again to the real part.
    return _Modes(eigenvalues[is_upper], left, right)


def _matrix_polynomial(
    jacobians: Float[jax.Array, "rows a b"], points: Complex[jax.Array, " points"]
) -> Complex[jax.Array, "a b points"]:
    """P(s) at each point, by Horner's rule."""
    total = jacobians[-1, :, :, None].astype(complex)
    for jacobian in jacobians[-2::-1]:
        total = total * points[None, None] + jacobian[..., None].astype(complex)
    return total


# ---- Full matrices


def _frozen_dense(
    system: System, rule: Rule, step_size: Scalar, jacobian: Float[jax.Array, "columns rows columns"]
) -> Frozen:
    """Keeps the inverses, since one product of real matrices is far quicker in XLA than LAPACK's substitutions."""
    modes = _modes(rule)
    shifts = step_size.astype(complex) * modes.eigenvalues
    matrices = _matrix_polynomial(jacobian.transpose(1, 0, 2), shifts).transpose(2, 0, 1)
    row_scales = (1 / (abs(matrices.real) + abs(matrices.imag)).max(axis=2)).astype(complex)
    inverses = jnp.linalg.inv(matrices * row_scales[:, :, None]) * row_scales[:, None]
    real_inverses = jnp.block([[inverses.real, -inverses.imag], [inverses.imag, inverses.real]])

    def solve(right_sides: Sides) -> Sides:
        in_modes = jnp.tensordot(modes.from_nodes, right_sides, 1)
        solutions = real_inverses @ in_modes.reshape(len(inverses), -1, right_sides.shape[2])
        return jnp.tensordot(modes.to_nodes, solutions.reshape(in_modes.shape), 2)

    def solve_transposed(right_sides: Sides) -> Sides:
        return jax.linear_transpose(solve, right_sides)(right_sides)[0]

    unknowns = len(system.orders)
    growth = growth_exponent(step_size * state_matrices(system, jacobian[None, :unknowns, :, :unknowns]))
    return Frozen(solve, solve_transposed, growth / (MAX_GROWTH_PER_NODE * rule.count))


# ---- Band matrices


def _band_of(system: System) -> _Band | None:
    """The narrowest band that is found, if it is worth using. The weight of a slide may reach any equation."""
    if len(system.orders) < _MIN_BANDED_SIZE or max_slides(system):
        return None
    coupling = system.coupling
    return None if coupling is None else _narrow_band(coupling, highest_pattern(system))


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _narrow_band(coupling: Coupling, highest: Pattern) -> _Band | None:
    """Puts each column's highest derivative on the diagonal, where it is a safe pivot for any short step.

    Then the order is the given one, or the reverse Cuthill-McKee order if that is narrower.
    """
    from scipy.sparse import csgraph

    size = coupling.size
    if not is_permutation(highest) and size <= MAX_UNKNOWNS:  # It can afford pivoting, and the full test of stability.
        return None

    column_of = Coupling.of(highest).matched_columns()
    if (column_of < 0).any():
        return None
    equation_of = np.argsort(column_of)
    matrix = coupling.matrix()[equation_of]
    rows, columns = matrix.nonzero()

    def band_in(order: np.ndarray) -> _Band:
        places = np.argsort(order)
        return _Band(equation_of[order], order, max(int(abs(places[rows] - places[columns]).max()), 1))

    bands = band_in(np.arange(size)), band_in(csgraph.reverse_cuthill_mckee(matrix))
    band = min(bands, key=lambda band: band.width)
    return band if 2 * band.width + 1 <= _MAX_BAND_SHARE * size else None


def _band_rows(band: _Band, residuals: Callable[[Jet], jax.Array], jet: Jet) -> Float[jax.Array, "rows size diagonals"]:
    """Each J_m as `factor_band` takes it. Columns a band's length apart share no equation, and so one derivative."""
    rows, size = jet.shape
    colours = 2 * band.width + 1
    has_colour = jnp.arange(colours)[:, None] == (np.argsort(band.columns) % colours)[None]
    seeds = jnp.where(has_colour[None, :, None], np.eye(rows)[:, None, :, None], 0.0).reshape(-1, rows, size)
    derivatives = jax.vmap(lambda seed: jax.jvp(residuals, (jet,), (seed,))[1])(seeds).reshape(rows, colours, size)

    places = np.arange(size)[:, None] + np.arange(-band.width, band.width + 1)[None]
    is_inside = (places >= 0) & (places < size)
    return jnp.where(is_inside[None], finite_or_zero(derivatives[:, places % colours, band.equations[:, None]]), 0)


def _frozen_band(
    system: System, rule: Rule, step_size: Scalar, band: _Band, jacobians: Float[jax.Array, "rows size diagonals"]
) -> Frozen:
    """One more matrix, P(s) for a real s, shows instabilities: a pivot changes sign as a real rate passes 1/s."""
    modes = _modes(rule)
    shifts = step_size.astype(complex) * np.append(modes.eigenvalues, 1 / (MAX_GROWTH_PER_NODE * rule.count))
    factors = factor_band(_matrix_polynomial(jacobians, shifts))
    of_modes = jax.tree.map(lambda factor: factor[..., :-1], factors)

    solve = functools.partial(_solve_in_band, modes, of_modes, band.equations, band.columns)

    def solve_transposed(right_sides: Sides) -> Sides:
        return _solve_in_band(modes.transposed(), of_modes.transposed(), band.columns, band.equations, right_sides)

    if not is_permutation(highest_pattern(system)):  # Then no pivot has a sign that is known for a short step.
        return Frozen(solve, solve_transposed, 0.0)
    relative_pivots = finite_or_zero(factors.pivots[:, -1].real / jacobians[0, :, band.width])
    return Frozen(solve, solve_transposed, jnp.minimum(1 - relative_pivots.min(), _MAX_PIVOT_OVERREACH))


def _solve_in_band(
    modes: _Modes, factors: BandFactors, equations: np.ndarray, columns: np.ndarray, right_sides: Sides
) -> Sides:
    parts = jnp.tensordot(modes.from_nodes, right_sides, 1)
    in_modes = _reordered(jax.lax.complex(parts[:, 0], parts[:, 1]).transpose(1, 0, 2), equations)
    solutions = _reordered(solve_band(factors, in_modes), np.argsort(columns)).transpose(1, 0, 2)
    return jnp.tensordot(modes.to_nodes, jnp.stack([solutions.real, solutions.imag], axis=1), 2)


def _reordered(array: jax.Array, order: Int[np.ndarray, " size"]) -> jax.Array:
    is_in_order = (order == np.arange(len(order))).all()
    return array if is_in_order else array.at[order].get(unique_indices=True, mode="promise_in_bounds")
