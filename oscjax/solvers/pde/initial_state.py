"""The state of a solution at one time, and the first such state."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.forms import Term
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.grid import Coefficients, TensorGrid
from oscjax.solvers.pde.mesh import Nodes
from oscjax.solvers.pde.tensor import apply_kronecker

_MAX_NEWTON_ITERATIONS = 50  # Undamped, from 1: each halves the distance to a far root of a quadratic.
_NEWTON_TOL = 1e-13  # A relative correction this small is rounding.

NodalValues = Float[np.ndarray, "*nodes components"]


class TimeState(NamedTuple):
    """Column j of `derivatives` holds the coefficients of time derivative j.

    There are at least two columns. For an equation of first order the second only predicts the next step.
    """

    grid: TensorGrid
    derivatives: Coefficients

    @property
    def values(self) -> Coefficients:
        """The first column."""
        return self.derivatives[:, :1]

    @property
    def velocities(self) -> Coefficients:
        """The second column."""
        return self.derivatives[:, 1:2]

    @property
    def columns(self) -> list[Coefficients]:
        """Each time derivative by itself."""
        return np.hsplit(self.derivatives, self.derivatives.shape[1])

    def projected_on(self, grid: TensorGrid) -> "TimeState":
        """The same state on another grid."""
        return TimeState(grid, grid.projected_from(self.grid, self.derivatives))


class _Component(NamedTuple):
    """One of the functions that the initial conditions fix."""

    unknown: int
    time_order: int


def initial_state(grid: TensorGrid) -> TimeState:
    """Solves the initial conditions at each interpolation node by Newton's method, and interpolates."""
    time_orders = grid.problem.orders[:, grid.problem.time]
    components = [_Component(unknown, lower) for unknown, order in enumerate(time_orders) for lower in range(order)]
    nodes = [operators.interpolation_nodes(modes) for modes in grid.modes.max(axis=0).tolist()]
    values = _nodal_values(grid, nodes, components)

    derivatives = np.zeros((grid.size, max(2, time_orders.max())))
    tensors = grid.unpack(derivatives)
    for column, (unknown, time_order) in enumerate(components):
        truncations = [
            operators.in_each_element(mesh, operators.reference_interpolation(own_nodes)[:modes])
            for mesh, own_nodes, modes in zip(grid.meshes, nodes, grid.modes[unknown], strict=True)
        ]
        tensors[unknown][..., time_order] = apply_kronecker(truncations, values[..., column])
    return TimeState(grid, derivatives)


def _nodal_values(grid: TensorGrid, nodes: list[Nodes], components: list[_Component]) -> NodalValues:
    problem = grid.problem
    subject = f"The conditions at {problem.place_text(problem.time, problem.origin[problem.time])}"
    is_linear = all(condition.is_linear for condition in problem.initial_conditions)
    start = 0.0 if is_linear else 1.0  # A nonlinear condition is often singular at zero.
    values = np.full((*(grid.element_counts * grid.modes.max(axis=0)), len(components)), start)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        try:
            correction = _newton_correction(grid, nodes, components, values)
        except np.linalg.LinAlgError:
            raise ValueError(f"{subject} do not fix the initial state.") from None
        values = values - correction
        if not np.isfinite(values).all():
            raise ValueError(f"{subject} are not finite all over that face.")
        magnitudes = np.abs(values).max(axis=tuple(range(grid.dimension)))
        if np.all(np.abs(correction) <= _NEWTON_TOL * magnitudes):
            return values
    raise ValueError(f"{subject} could not be solved for the initial state. Give its values directly.")


def _newton_correction(
    grid: TensorGrid, nodes: list[Nodes], components: list[_Component], values: NodalValues
) -> NodalValues:
    """Each node by itself. Derivatives in space, as in u_t(x,0) = -u_x(x,0), lag by one iteration."""
    problem = grid.problem
    space = [line[..., 0] for line in grid.space_coordinates(nodes)]
    coordinates = grid.with_time(space, problem.origin[problem.time])
    residuals = np.zeros((*values.shape, 1))
    jacobian = np.zeros((*values.shape, len(components)))
    for row, condition in enumerate(problem.initial_conditions):
        terms = condition.terms
        columns = [components.index(_Component(term.unknown, term.orders[problem.time])) for term in terms]
        arguments = [
            _space_derivative(grid, nodes, term, values[..., column])
            for term, column in zip(terms, columns, strict=True)
        ]
        residuals[..., row, 0] = condition(coordinates, arguments)
        for term, column, partial in zip(terms, columns, condition.partials(coordinates, arguments), strict=True):
            if sum(term.orders) == term.orders[problem.time]:
                jacobian[..., row, column] += partial
    return np.linalg.solve(jacobian, residuals)[..., 0]


def _space_derivative(
    grid: TensorGrid, nodes: list[Nodes], term: Term, values: Float[np.ndarray, "*nodes"]
) -> Float[np.ndarray, "*nodes"]:
    """From nodal values to those of their interpolant's derivative, of the orders in space that `term` has."""
    orders = [term.orders[axis] for axis in grid.problem.space_axes]
    if not any(orders):
        return values
    coefficients = apply_kronecker(list(map(operators.interpolation, grid.meshes, nodes)), values)
    return apply_kronecker(list(map(operators.evaluation, grid.meshes, map(len, nodes), nodes, orders)), coefficients)
