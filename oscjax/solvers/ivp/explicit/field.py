"""An equation and its variational equations, evaluated at all points of a step and for all members of a batch."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core import kernels
from oscjax.core.arrays import AnyArray, Flag, PyTree, Scalar
from oscjax.equations.analysis import explicit_form
from oscjax.equations.analysis.system import error_controlled
from oscjax.numerics.derivatives import leaf_directions
from oscjax.solvers.ivp.sensitivities import Levels, differentiated
from oscjax.solvers.ivp.statement import InitialValueProblem

Times: TypeAlias = Float[jax.Array, " points *members"]
Values: TypeAlias = Float[jax.Array, "directions unknowns points *members"]  # One row of the jet at several points.
Entries: TypeAlias = Float[jax.Array, "directions unknowns *members"]  # One row at one point.
State: TypeAlias = Sequence[Entries]  # The rows of a jet below the first.

POINTS = 2  # The axis of the points in `Values`.

# With more numbers at a point, a library's matrix product gains more than a loop in one kernel does.
_MAX_KERNEL_ENTRIES = 128
# A kernel's compilation grows faster than its length. For a longer equation it costs seconds, and saves milliseconds.
_MAX_KERNEL_OPERATIONS = 300


class Field(NamedTuple):
    """Gives the highest derivatives of a solution and of its sensitivities.

    Attributes:
        problem: The problem, or one for each member.
        on_cpu: Whether it will run on a CPU.
        levels: The derivatives to follow; see `sensitivities`.
        leaf_shapes: The shapes of the leaves of one problem, if there are any `levels`.
        members: The size of the batch, if there is one.
        member_axes: `vmap`'s axes of the leaves of `problem`, in that case.
    """

    problem: InitialValueProblem
    on_cpu: bool
    levels: Levels = ()
    leaf_shapes: tuple[tuple[int, ...], ...] = ()
    members: int | None = None
    member_axes: PyTree = None

    @property
    def orders(self) -> tuple[int, ...]:
        """The order of each unknown's highest derivative."""
        return self.problem.system.orders

    @property
    def level_shape(self) -> tuple[int, ...]:
        """The axes that the directions have before they are flattened, outermost level first."""
        probes = [leaf_directions({leaf: np.zeros(self.leaf_shapes[leaf]) for leaf in level}) for level in self.levels]
        return tuple(1 + len(next(iter(directions.values()))) for directions in reversed(probes))

    @property
    def fits_one_kernel(self) -> bool:
        """Whether the march is best compiled by `kernels.in_one_kernel`."""
        operations = explicit_form.operation_count(self.problem.system)
        is_small = len(self.orders) <= _MAX_KERNEL_ENTRIES and operations <= _MAX_KERNEL_OPERATIONS
        return self.on_cpu and is_small and explicit_form.is_elementwise(self.problem.system)

    def alone(self) -> "Field":
        """The equation without its sensitivities."""
        return self._replace(levels=())

    def shaped(self, table: np.ndarray) -> np.ndarray:
        """`table` with an axis for the members, if there are any."""
        return table if self.members is None else table[..., None]

    def is_in_state(self, row: int) -> Bool[np.ndarray, "1 unknowns *members"]:
        """The unknowns that use this row of the jet."""
        return self.shaped(error_controlled(self.orders)[None, row])

    def of_unknowns(self, state: Sequence[jax.Array]) -> jax.Array:
        """From an array for each row of the state, each unknown's own: that of its underived value."""
        orders = np.array(self.orders).reshape(-1, *[1] * (state[0].ndim - 2))
        own = state[-1]
        for order in sorted(set(self.orders))[:-1]:
            own = jnp.where(orders == order, state[order - 1], own)
        return own

    def pooled(self, sizes: Entries) -> Entries:
        """`sizes`, with the largest of each array unknown in all of its entries; see `system.pooled`."""
        system = self.problem.system
        if not system.has_arrays:
            return sizes
        firsts = sorted({column for _, column in system.jet_indices})
        parts = jnp.split(sizes, firsts[1:], axis=1)
        largest = [jnp.broadcast_to(kernels.fused_max(part, [1])[:, None], part.shape) for part in parts]
        return jnp.concatenate(largest, axis=1)

    def with_slack(self, sizes: Entries, slack: Entries | Scalar) -> Entries:
        """The `pooled` sizes, plus `slack` times the largest in each direction."""
        if len(self.orders) == 1:
            return sizes
        return self.pooled(sizes) + slack * kernels.fused_max(sizes, [1])[:, None]

    def first_state(self) -> State:
        """The initial values."""
        rows = self._differentiated(self._over_members(lambda problem, _: problem.first_edge().state), None)
        by_direction = rows.reshape(-1, *rows.shape[len(self.levels) :])
        return list(jnp.moveaxis(by_direction, (-2, -1), (0, 2)))

    def forcing(self, t: Times) -> PyTree:
        """What `highest` needs of the times alone."""
        at_points = self._over_points(explicit_form.forcing_at)
        return self._differentiated(lambda problem, _: at_points(problem, t), None)

    def own_forcing(self, forcing: PyTree) -> PyTree:
        """That part of `forcing` which belongs to the equation `alone`."""
        return jax.tree.map(lambda part: part[(0,) * len(self.levels)], forcing)

    def highest(self, t: Times, forcing: PyTree, state: Sequence[Values]) -> Values:
        """The highest derivatives."""
        at_points = self._over_points(explicit_form.highest_at)
        arguments = (forcing, self._terms([None, *state]))
        return self._by_unknown(self._differentiated(lambda problem, given: at_points(problem, t, *given), arguments))

    def roundoff(self, t: Times, forcing: PyTree, jet: Sequence[Values], sizes: Sequence[Entries]) -> Values:
        """For the equation `alone`: the bound of `explicit_form.roundoff_at`."""
        everywhere = [jnp.broadcast_to(row[:, :, None], jet[0].shape) for row in sizes]
        at_points = self._over_points(explicit_form.roundoff_at)
        return self._by_unknown(at_points(self.problem, t, forcing, self._terms(jet), self._terms(everywhere)))

    def pulse_arguments(self, t: Times, jet: Sequence[Values]) -> list[Float[jax.Array, " points ..."]]:
        """For the equation `alone`: those of `pulses`."""
        return self._over_points(explicit_form.pulse_arguments_at)(self.problem, t, self._terms(jet))

    def transformed(self, matrix: Float[np.ndarray, "targets points"], values: Values) -> Values:
        """`matrix` times `values` along their points."""
        if self.fits_one_kernel:
            return kernels.fused_sum(values[:, :, :, None] * self.shaped(matrix.T), [POINTS])
        return jnp.einsum("tp,dup...->dut...", matrix, values, precision="highest")

    def combined(self, weights: Float[AnyArray, " stages"], stacked: jax.Array) -> jax.Array:
        """The sum of `stacked` along its first axis, with these `weights`."""
        if self.fits_one_kernel:
            return kernels.fused_sum(stacked * weights.reshape(-1, *[1] * (stacked.ndim - 1)), [0])
        return jnp.tensordot(weights, stacked, 1, precision="highest")

    def integrated(self, table: Float[np.ndarray, "rows targets data"], row: int, h: Scalar, highest: Values) -> Values:
        """The part of one row of the jet that is due to the highest derivatives in a step of size h."""
        values = self.transformed(table[row, :, : highest.shape[POINTS]], highest)
        return h**row * values if row else values

    def continued(self, table: Float[np.ndarray, "rows targets data"], row: int, h: Scalar, state: State) -> AnyArray:
        """The rest of that row, which is due to the state at the step's start: a Taylor polynomial."""
        columns = table[row, :, -len(state) :].T
        total = state[0][:, :, None] * self.shaped(columns[0])
        for lower in range(1, row):
            total = h * total + state[lower][:, :, None] * self.shaped(columns[lower])
        return total

    def rows_at(self, table: np.ndarray, h: Scalar, highest: Values, state: State) -> list[Values]:
        """The rows of the state at the targets of a table."""
        rows = range(1, len(state) + 1)
        return [self.continued(table, row, h, state) + self.integrated(table, row, h, highest) for row in rows]

    def _terms(self, jet: Sequence[Values | None]) -> list[jax.Array | None]:
        """The equation's terms, with the axes of the levels, the points and the members before their own."""
        system = self.problem.system

        def term(row: Values | None, column: int, shape: tuple[int, ...]) -> jax.Array | None:
            if row is None:
                return None
            entries = jax.lax.slice_in_dim(row, column, column + math.prod(shape), axis=1)
            entries_last = jnp.moveaxis(entries, 1, -1) if shape else entries
            return entries_last.reshape(*self.level_shape, *row.shape[POINTS:], *shape)

        places = zip(system.jet_indices, system.term_shapes, strict=True)
        return [term(jet[row], column, shape) for (row, column), shape in places]

    def _by_unknown(self, outputs: Sequence[jax.Array]) -> Values:
        """From a result for each of the equation's outputs, with axes as in `_terms`."""
        system = self.problem.system
        order = explicit_form.equation_of_each_unknown(system)
        outputs = [output.reshape(-1, *output.shape[len(self.levels) :]) for output in outputs]
        if not system.has_arrays:
            return jnp.stack([outputs[equation] for equation in order], axis=1)
        joined = jnp.concatenate([jnp.moveaxis(output, -1, 1) for output in outputs], axis=1)
        return joined if (np.diff(order) > 0).all() else joined[:, order]

    def _differentiated(self, function: Callable[[InitialValueProblem, PyTree], PyTree], argument: PyTree) -> PyTree:
        return differentiated(function, self.levels, self.leaf_shapes)(self.problem, argument)

    def _over_members(self, function: Callable[[InitialValueProblem, PyTree], PyTree]) -> Callable[..., PyTree]:
        if self.members is None:
            return function
        return jax.vmap(function, (self.member_axes, 0), axis_size=self.members)

    def _over_points(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """A function of a system at one point, for a problem and arrays that begin with the points and the members.

        `vmap` puts its axis first, so in this order of nesting no array is transposed.
        """
        at_point = self._over_members(lambda problem, arguments: function(problem.system, *arguments))
        return lambda problem, *arguments: jax.vmap(at_point, (None, 0))(problem, arguments)


def any_member(flags: Bool[jax.Array, "*members"]) -> Flag:
    """Whether any of `flags` is set."""
    return flags.any() if flags.ndim else flags
