"""An approximate inverse of the linearised equations by fast diagonalisation (Lynch, Rice and Thomas, 1964).

Each equation is replaced by the nearest sum of operators along single directions, acting on its own unknown. In the
eigenvectors of those operators the sum is diagonal. This is exact for the Laplacian with constant coefficients, and
costs a few dense products where sparse LU takes seconds, or in three dimensions does not fit.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.arrays import TINY
from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.collocation import CollocationSystem, Jacobian, continuity_rows
from oscjax.solvers.pde.grid import Coefficients, TensorGrid
from oscjax.solvers.pde.sparse_lu import Inverse, Shifts
from oscjax.solvers.pde.tensor import apply_along, apply_kronecker, replaced

MAX_AXIS_COEFFICIENTS = 1500  # The dense eigenproblem's work grows as the cube of this.
_REAL_SPECTRUM = 1e-9  # Relative imaginary parts below this are rounding, which splits a periodic axis's pairs.
_WORK_PER_EIGENPROBLEM_CUBED = 1.5e-9
_WORK_PER_BYTE = 5e-9  # Of the rows, in a solve.
_WORK_PER_BYTE_AND_AXIS_COEFFICIENT = 1e-11

_TIME = -1  # The direction of a time derivative, and of the term without any derivative.


class _PureDerivative(NamedTuple):
    """A derivative along one direction alone."""

    direction: int
    order: int


_UNDIFFERENTIATED = _PureDerivative(_TIME, 0)


class _AxisEigensystem(NamedTuple):
    """The operator along one direction, as a map of the values at the Gauss points.

    Those values and the *constraints*, which are the rows of continuity and of the conditions, fix a series.

    Attributes:
        eigenvalues: Of the operator where the constraints are zero.
        vectors: Its eigenvectors, in columns.
        inverse_vectors: Their inverse.
        lifting: From the constraints to the operator's result, for a series that is zero at the Gauss points.
        to_tau: From the values and the constraints to the continuity rows and the tau rows.
        to_coefficients: From the values, the continuity rows and the tau rows to the coefficients.
    """

    eigenvalues: Inexact[np.ndarray, " gauss"]
    vectors: Inexact[np.ndarray, "gauss gauss"]
    inverse_vectors: Inexact[np.ndarray, "gauss gauss"]
    lifting: Float[np.ndarray, "gauss constraints"]
    to_tau: Float[np.ndarray, "constraints size"]
    to_coefficients: Float[np.ndarray, "size size"]


class _SeparableOperator(NamedTuple):
    """One unknown's equation, divided by `weight`, as a sum over directions with the summed `eigenvalues`."""

    weight: np.ndarray
    axes: list[_AxisEigensystem]
    eigenvalues: Inexact[np.ndarray, "*gauss columns"]


def fast_diagonalization_inverse(
    system: CollocationSystem, jacobian: Jacobian, shifts: Shifts, budget: Budget
) -> Inverse | None:
    """None where the method does not apply: to one direction, to odd orders, or to conditions that join unknowns."""
    grid = system.grid
    if grid.dimension == 1 or np.any(grid.orders % 2):
        return None
    if np.max(grid.shapes) > MAX_AXIS_COEFFICIENTS:
        raise Breakdown("an axis would need too many elements")
    separable = []
    for unknown in range(len(grid.shapes)):
        try:
            operator = _separable_operator(system, jacobian, unknown, shifts, budget)
        except np.linalg.LinAlgError:  # The conditions along some direction do not fix a series.
            return None
        if operator is None:
            return None
        separable.append(operator)
    work_per_byte = _WORK_PER_BYTE + _WORK_PER_BYTE_AND_AXIS_COEFFICIENT * sum(grid.shapes[0])

    def solve(rows: Coefficients) -> Coefficients:
        budget.spend(rows.nbytes * work_per_byte)
        return grid.pack(list(map(_solve_separable, separable, grid.unpack(rows))))

    return solve


def _solve_separable(operator: _SeparableOperator, rows: np.ndarray) -> np.ndarray:
    """From one unknown's tensor of rows to its tensor of coefficients."""
    axes = operator.axes
    gauss = tuple(slice(len(axis.eigenvalues)) for axis in axes)
    constraints = [replaced(gauss, direction, slice(own.stop, None)) for direction, own in enumerate(gauss)]

    source = rows[gauss] / operator.weight[..., None]
    for direction, axis in enumerate(axes):
        if axis.lifting.size:
            source -= apply_along(axis.lifting, rows[constraints[direction]], direction)
    amplitudes = apply_kronecker([axis.inverse_vectors for axis in axes], source) / operator.eigenvalues
    values = apply_kronecker([axis.vectors for axis in axes], amplitudes)

    # The rows at the vertices are tau rows already. With the faces' rows in that form too, the rest is a product.
    tau_form = rows.copy()
    tau_form[gauss] = values if rows.dtype == complex else values.real
    for direction, axis in enumerate(axes):
        whole_lines = tau_form[replaced(gauss, direction, slice(None))]
        tau_form[constraints[direction]] = apply_along(axis.to_tau, whole_lines, direction)
    return apply_kronecker([axis.to_coefficients for axis in axes], tau_form)


def _separable_operator(
    system: CollocationSystem, jacobian: Jacobian, unknown: int, shifts: Shifts, budget: Budget
) -> _SeparableOperator | None:
    grid = system.grid
    coefficients = _pure_coefficients(system, jacobian, unknown)
    orders = grid.problem.orders[unknown, grid.problem.space_axes].tolist()
    leading = [_PureDerivative(direction, order) for direction, order in enumerate(orders) if order]
    if not coefficients or not all(np.all(coefficients.get(derivative, 0)) for derivative in leading):
        return None
    weight = _best_weight(coefficients, leading)
    coefficients = {derivative: coefficient / weight for derivative, coefficient in coefficients.items()}

    axes = []
    for direction in range(grid.dimension):
        conditions = _mean_conditions(system, jacobian, unknown, direction)
        if not conditions.any(axis=1).all():
            return None
        profiles = _profiles(grid, coefficients, direction)
        axes.append(_axis_eigensystem(grid, unknown, direction, profiles, conditions, budget))

    eigenvalues = np.zeros_like(shifts)
    for derivative, coefficient in coefficients.items():
        if derivative.direction == _TIME:
            eigenvalues = eigenvalues + coefficient.mean() * shifts**derivative.order
    for along_axis in np.ix_(*(axis.eigenvalues for axis in axes)):
        eigenvalues = eigenvalues + along_axis[..., None]
    return _SeparableOperator(weight, axes, eigenvalues)


def _pure_coefficients(
    system: CollocationSystem, jacobian: Jacobian, unknown: int
) -> dict[_PureDerivative, np.ndarray]:
    """The coefficients, in an unknown's own equation, of its derivatives that are not mixed."""
    problem = system.grid.problem
    coefficients = {}
    for term, partial in zip(problem.equations[unknown].terms, jacobian[unknown], strict=True):
        axes = np.flatnonzero(term.orders).tolist()
        if term.unknown != unknown or len(axes) > 1:
            continue
        is_spatial = bool(axes) and axes[0] != problem.time_axis
        direction = problem.space_axes.index(axes[0]) if is_spatial else _TIME
        coefficients[_PureDerivative(direction, sum(term.orders))] = partial[..., 0]
    return coefficients


def _best_weight(coefficients: Mapping[_PureDerivative, np.ndarray], leading: list[_PureDerivative]) -> np.ndarray:
    """The coefficient to divide the equation by, so that each highest derivative's varies along its own direction only.

    For the Laplacian in polar coordinates that is 1/r^2.
    """
    in_time = [derivative for derivative in coefficients if derivative.direction == _TIME and derivative.order]

    def nonseparability(weight: np.ndarray) -> float:
        total = 0.0
        for derivative in (*leading, *in_time):
            ratio = coefficients[derivative] / weight
            total += np.ptp(np.log(np.abs(ratio / _mean_profile(ratio, derivative.direction)) + TINY))
        return float(np.nan_to_num(total, nan=np.inf))

    of_one_sign = [values for values in coefficients.values() if np.all(values > 0) or np.all(values < 0)]
    return min(of_one_sign, key=nonseparability, default=np.ones(()))


def _mean_profile(coefficient: np.ndarray, direction: int) -> np.ndarray:
    """The mean over all other directions."""
    return coefficient.mean(tuple(other for other in range(coefficient.ndim) if other != direction), keepdims=True)


def _profiles(
    grid: TensorGrid, coefficients: Mapping[_PureDerivative, np.ndarray], direction: int
) -> dict[int, Float[np.ndarray, " gauss"]]:
    """By order, the coefficients of the operator along `direction`."""
    profiles = {
        derivative.order: _mean_profile(coefficient, direction).ravel()
        for derivative, coefficient in coefficients.items()
        if derivative.direction == direction
    }
    # In time this term changes at every step, which would call for a new eigensystem. There only its mean is used.
    if grid.problem.time_axis is None and _UNDIFFERENTIATED in coefficients:
        reaction = coefficients[_UNDIFFERENTIATED]
        profiles[0] = _mean_profile(reaction, direction).ravel() - reaction.mean()
    return profiles


def _mean_conditions(
    system: CollocationSystem, jacobian: Jacobian, unknown: int, direction: int
) -> Float[np.ndarray, "order size"]:
    """One unknown's rows on the faces normal to `direction`: their normal derivatives, with mean coefficients."""
    grid = system.grid
    axis = grid.problem.space_axes[direction]
    size = grid.shapes[unknown][direction]
    rows = np.zeros((grid.orders[unknown, direction], size))
    for block, partials in zip(system.blocks, jacobian, strict=True):
        if block.normal != direction or block.owner != unknown:
            continue
        if block.residual is None:
            closures = block.operands[0].matrices[direction].toarray()
            rows[: len(closures)] = closures
            continue
        row_from_end = block.where[direction].start - size
        for term, operand, partial in zip(block.residual.terms, block.operands, partials, strict=True):
            if term.unknown == unknown and sum(term.orders) == term.orders[axis]:
                rows[row_from_end] += partial.mean() * operand.matrices[direction].toarray()[0]
    return rows


def _axis_eigensystem(
    grid: TensorGrid,
    unknown: int,
    direction: int,
    profiles: Mapping[int, Float[np.ndarray, " gauss"]],
    conditions: Float[np.ndarray, "order size"],
    budget: Budget,
) -> _AxisEigensystem:
    values = grid.evaluation(unknown, direction).toarray()
    operator = np.zeros_like(values)
    for order, profile in profiles.items():
        operator += grid.evaluation(unknown, direction, order).toarray() * profile[:, None]
    constraints = np.concatenate([continuity_rows(grid, unknown, direction).toarray(), conditions])
    tau_constraints = continuity_rows(grid, unknown, direction, with_tau=True).toarray()
    shift = _spectral_shift(grid, unknown, direction, profiles)

    key = (shift, operator.shape, operator.tobytes(), constraints.tobytes(), tau_constraints.tobytes())
    work = _WORK_PER_EIGENPROBLEM_CUBED * values.shape[1] ** 3
    return budget.reuse_or_compute(
        key, work, lambda: _diagonalized(operator, values, constraints, tau_constraints, shift)
    )


def _spectral_shift(
    grid: TensorGrid, unknown: int, direction: int, profiles: Mapping[int, Float[np.ndarray, " gauss"]]
) -> float:
    """About the geometric mean of the operator's extreme eigenvalues, with the sign that keeps it off the spectrum."""
    order = int(grid.problem.orders[unknown, grid.problem.space_axes[direction]])
    if order == 0:
        return 1.0
    coefficient = np.abs(profiles[1]).mean() if order == 1 else profiles[order].mean() * (-1) ** (order // 2)
    mesh = grid.meshes[direction]
    squared_wavenumber = grid.points**2 / (mesh.widths.min() * mesh.length)
    return float(coefficient * squared_wavenumber ** (order / 2))


def _diagonalized(
    operator: Float[np.ndarray, "gauss size"],
    values: Float[np.ndarray, "gauss size"],
    constraints: Float[np.ndarray, "constraints size"],
    tau_constraints: Float[np.ndarray, "constraints size"],
    shift: float,
) -> _AxisEigensystem:
    """By shift and invert. On a graded mesh the spectrum spans many decades, and so both ends keep their digits."""
    gauss_count = len(operator)
    shifted_inverse = equilibrated_inverse(np.concatenate([operator + shift * values, constraints]))
    reciprocals, vectors = np.linalg.eig(values @ shifted_inverse[:, :gauss_count])
    if np.all(np.abs(reciprocals.imag) <= _REAL_SPECTRUM * np.abs(reciprocals)):
        vectors = np.where(reciprocals.imag < 0, vectors.imag, vectors.real)
        reciprocals = reciprocals.real
    from_constraints = equilibrated_inverse(np.concatenate([values, constraints]))
    return _AxisEigensystem(
        eigenvalues=1 / reciprocals - shift,
        vectors=vectors,
        inverse_vectors=np.linalg.inv(vectors),
        lifting=operator @ from_constraints[:, gauss_count:],
        to_tau=tau_constraints @ from_constraints,
        to_coefficients=equilibrated_inverse(np.concatenate([values, tau_constraints])),
    )


def equilibrated_inverse(matrix: Float[np.ndarray, "size size"]) -> Float[np.ndarray, "size size"]:
    """The inverse, found with each row scaled to 1, since rows of different kinds have different units."""
    row_norms = np.abs(matrix).sum(axis=1)
    return np.linalg.inv(matrix / row_norms[:, None]) / row_norms
