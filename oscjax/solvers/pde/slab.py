"""The solution over one time step, or the whole of a steady solution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.forms import Term
from oscjax.numerics import chebyshev
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.grid import TensorGrid
from oscjax.solvers.pde.mesh import Nodes
from oscjax.solvers.pde.tensor import apply_kronecker


class Span(NamedTuple):
    """A time step, in offsets from the initial time. Backward in time, `stop` is below `start`."""

    start: float
    stop: float

    @property
    def length(self) -> float:
        """The signed step size."""
        return self.stop - self.start


INSTANT = Span(0.0, 0.0)  # The span of the initial state, and of a steady solution.


class Slab(NamedTuple):
    """A space-time slab: each coefficient in space is a Chebyshev series in time. A steady one has one mode."""

    grid: TensorGrid
    coefficients: Float[np.ndarray, "size time_modes"]
    span: Span = INSTANT

    @property
    def time_modes(self) -> int:
        """The number of coefficients in time."""
        return self.coefficients.shape[1]

    def times_at(self, nodes: Nodes) -> Float[np.ndarray, " nodes"] | None:
        """The times at points of the reference interval; None for a steady solution."""
        problem = self.grid.problem
        if problem.time_axis is None:
            return None
        return problem.origin[problem.time] + (self.span.start + self.span.length * (np.array(nodes) + 1) / 2)

    def forward(self) -> "Slab":
        """The same function, with a span that runs forward in time."""
        if self.span.length >= 0:
            return self
        parities = (-1) ** np.arange(self.time_modes)
        return Slab(self.grid, self.coefficients * parities, Span(self.span.stop, self.span.start))

    def on_lattice(self, term: Term, lines: Sequence[Float[np.ndarray, " _"]]) -> Float[np.ndarray, "*lines"]:
        """The derivative that `term` names, on the product of one line of offsets for each axis of the problem."""
        grid = self.grid
        problem = grid.problem
        modes = grid.modes[term.unknown].tolist()
        matrices = [
            operators.evaluation_at(grid.meshes[direction], modes[direction], lines[axis], term.orders[axis])
            for direction, axis in enumerate(problem.space_axes)
        ]
        values = apply_kronecker(matrices, grid.unpack(self.coefficients)[term.unknown])
        if problem.time_axis is None:
            return values[..., 0]
        order = term.orders[problem.time]
        reference_times = 2 * (lines[problem.time] - self.span.start) / self.span.length - 1
        in_time = chebyshev.vandermonde(reference_times, self.time_modes, order) * (2 / self.span.length) ** order
        return np.moveaxis(values @ in_time.T, -1, problem.time)
