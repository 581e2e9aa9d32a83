"""A trained network as a solution."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import heat_maps, precision
from oscjax.core.arrays import AnyArray, PyTree, Scalar, namespace
from oscjax.core.formatting import counted
from oscjax.core.records import static
from oscjax.core.results import are_outside, in_order, nan_where, stacked_points
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.geometry import Region, surveyed
from oscjax.equations.faces import MAX_AXES
from oscjax.equations.regions import RegionSource
from oscjax.networks.modules import Variables
from oscjax.pinn import figures
from oscjax.pinn.points import Bounds
from oscjax.pinn.trials import StartedTrial, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TRUSTED_ERROR = 1e-2  # The error's estimate is a linearisation, which says little of a network that is further off.
_SHOWN_POINTS = 1000  # Along an ODE's axis.
_TABLE_ROWS = 10_000  # With more axes than a grid can have.
_MAX_GATHERED_WEIGHTS = 300  # A copy of a window's weights for each point is cheap only for a network this small.


class PinnSolution(Solution):
    """What `solve(..., method="pinn")` returns.

    Attributes:
        form: The network and the trial solution around it.
        weights: The network's variables.
        correction: None, or a direction in the network's "params". The solution is then the trial solution plus its
            derivative along that direction, which is the solution of the linearised problem for its error.
        region: The test of the part of the domain that was solved, as it was stated, or None for all of it.
        time: The name of the axis along which the problem evolves, or None.
        edges: None, or the rising ends of the windows of time. The arrays in `form`, `weights` and `correction` then
            have a first axis of windows, and the last edge is repeated for windows that only pad it.
        params: The problem's parameters, with the trained values of those in `learnt`.
        loss: The final loss; with windows, the largest.
        residual: The equations' residuals at `shown_points`, with a last axis of equations.
        deviation: The solution less its reference at those points, if that was given as a function.
        history: By "step": the "loss", each of its terms, the "error" against the reference, if there was one,
            and without a recipe, where it is known as the training goes, the "estimated_error".
    """

    form: Trial | StartedTrial
    weights: Variables
    correction: PyTree = None
    region: RegionSource | None = static(default=None)
    time: str | None = static(default=None)
    edges: Float[AnyArray, " windows+1"] | None = None
    params: dict[str, Any]
    learnt: tuple[str, ...] = static()
    loss: Scalar
    residual: Float[AnyArray, "*shown equations"]
    deviation: Float[AnyArray, "*shown unknowns"] | None = None
    history: dict[str, Float[AnyArray, " rows"]] = dataclasses.field(default_factory=dict)

    @property
    def windows(self) -> Any:
        """The number of windows of time, each with a network of its own."""
        return 1 if self.edges is None else (self.edges < self.edges[..., -1:]).sum(axis=-1)

    def end_widths(self) -> Float[AnyArray, "inputs 2"] | None:
        """One plain network may be extrapolated as far as the user asks. Corrections and windows soon run wild."""
        if self.edges is None and self.correction is None and isinstance(self.form, Trial):
            return None
        lengths = self.bounds[:, 1:] - self.bounds[:, :1]
        if self.edges is None:
            return lengths * np.ones((1, 2))
        widths = self.edges[1:] - self.edges[:-1]
        xp = namespace(widths, lengths)
        is_time = np.array(self.inputs)[:, None] == self.time
        return xp.where(is_time, xp.stack([widths[0], widths[self.windows - 1]])[None], lengths)

    def contains(self, *coordinates: Any) -> Any:
        """Whether points are in the region that was solved, or on its boundary."""
        points = stacked_points(precision.unshared(in_order(self.inputs, coordinates, {})))
        rows = points.reshape(-1, len(self.inputs))
        is_inside = ~are_outside(rows, namespace(rows).asarray(self.bounds)).any(axis=1)
        if self.region is not None:
            is_inside &= self._geometry().contains(rows)
        return is_inside.reshape(points.shape[:-1])[()]

    def _geometry(self) -> Region:
        return Region(source=self.region, axes=self.inputs, bounds=self.bounds, params=self.params)

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values, as for any `Solution`. Outside a region it raises, or gives NaN under a trace."""
        values = super().__call__(*args, extrapolate=extrapolate, **named)
        if self.region is None or extrapolate:
            return values
        coordinates = in_order(self.inputs, args, named)
        is_outside = ~self.contains(*coordinates)
        if precision.tracing():
            return nan_where(is_outside, values)
        if is_outside.any():
            point = stacked_points(coordinates).reshape(-1, len(self.inputs))[is_outside.argmax()]
            place = ", ".join(f"{axis} = {x:.10g}" for axis, x in zip(self.inputs, point, strict=True))
            raise ValueError(
                f"{place} is outside the region that was solved. contains(...) tells which points are inside, and "
                "where_defined(...) gives NaN at the others."
            )
        return values

    def where_defined(self, *coordinates: Any) -> Any:
        values = super().__call__(*coordinates)
        if self.region is None:
            return values
        xp = namespace(values)
        is_inside = xp.reshape(self.contains(*coordinates), values.shape[: values.ndim - (len(self.names) > 1)])
        return xp.where(is_inside[..., None] if len(self.names) > 1 else is_inside, values, np.nan)[()]

    def table(self) -> dict[str, np.ndarray]:
        """A column for each axis and each unknown: on `grid` within the region, or with many axes at random points."""
        if self.region is None and len(self.inputs) <= MAX_AXES:
            return super().table()
        if len(self.inputs) > MAX_AXES:
            points = surveyed(self._geometry()).inside[:_TABLE_ROWS]
        else:
            points = np.stack(np.meshgrid(*self.grid(), indexing="ij"), axis=-1).reshape(-1, len(self.inputs))
        columns = points[self.contains(*points.T)].T
        unknowns = self(*columns).reshape(columns.shape[1], len(self.names)).T
        return dict(zip(self.inputs, columns, strict=True)) | dict(zip(self.names, unknowns, strict=True))

    def at(self, point: jax.Array) -> jax.Array:
        pieces = (self.form, self.weights, self.correction)
        if self.edges is None:
            values = self._value(pieces, point)
        else:
            edges = jnp.asarray(self.edges)
            after = jnp.searchsorted(edges, point[self.inputs.index(self.time)], side="right")
            window = jnp.clip(after, 1, self.windows) - 1
            if self._weights_in_window() <= _MAX_GATHERED_WEIGHTS:
                values = self._value(jax.tree.map(lambda leaf: jnp.asarray(leaf)[window], pieces), point)
            else:
                values = jax.lax.map(lambda piece: self._value(piece, point), pieces)[window]
        return values[0] if len(self.names) == 1 else values

    def _value(self, piece: tuple[Any, Variables, PyTree], point: jax.Array) -> jax.Array:
        form, variables, correction = piece

        def of_weights(trained: PyTree) -> jax.Array:
            return form.function({**variables, "params": trained}, self.params, self.inputs, self.names)(*point)

        if correction is None:
            return of_weights(variables["params"])
        value, change = jax.jvp(of_weights, (variables["params"],), (correction,))
        return value + change

    def _weights_in_window(self) -> int:
        total = sum(np.size(leaf) for leaf in jax.tree.leaves(self.weights["params"]))
        return total if self.edges is None else total // (len(self.edges) - 1)

    def described(self) -> str:
        networks = "a network" if self.windows == 1 else f"{counted(int(self.windows), 'window')}, each a network"
        if isinstance(self.form, StartedTrial) or self.form.conditions is not None:
            conditions = "hard conditions"
        else:
            conditions = "soft conditions" if self.form.trial is None else "your trial solution"
        learnt = "".join(f", {name} = {np.array2string(np.asarray(self.params[name]))}" for name in self.learnt)
        count = self._weights_in_window()
        where = f"where {self.region}: " if isinstance(self.region, str) else "on a region: " if self.region else ""
        return f"{where}{networks} of {count:,} weights with {conditions}, loss {float(self.loss):.1e}{learnt}"

    def summary(self) -> str:
        if self.error > MAX_TRUSTED_ERROR:
            return f"{super().summary()}\n  The network has not found the solution."
        return super().summary()

    def plot(self) -> "Figure":
        """The solution, its error against the reference or else its residual, and the loss's terms by step."""
        if len(self.inputs) > 1:
            return figures.draw_field(self, self.residual, self.deviation, self.time, self.history)
        (t,) = shown_points(self.bounds, None)
        return figures.draw_curves(self, t, self.residual, self.deviation, self.history)


def shown_points(bounds: Bounds, time: int | None) -> list[np.ndarray]:
    """For each axis, the coordinates at which the figure shows the residual. None lies on a face."""
    if len(bounds) > 1:
        return heat_maps.plane(bounds, time)
    return [np.linspace(bounds[0, 0], bounds[0, 1], 2 * _SHOWN_POINTS + 1)[1::2]]
