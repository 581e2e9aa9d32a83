"""A trained network as a solution."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from oscjax.core.figures import figure, plain
from oscjax.core.heat_maps import draw, plane
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.pinn.trials import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PinnSolution(Solution):
    """What `solve(..., method="pinn")` returns.

    Attributes:
        form: The network and the trial solution around it.
        weights: The network's variables.
        params: The problem's parameters, with the trained values of those in `learnt`.
        loss: The final loss.
        residual: The equations' residuals at `shown_points`, with a last axis of equations.
    """

    form: Trial
    weights: Any
    params: dict[str, Any]
    learnt: tuple[str, ...] = static()
    loss: Any
    residual: Any

    def at(self, point: jax.Array) -> jax.Array:
        values = self.form.function(self.weights, self.params, self.inputs, self.names)(*point)
        return values[0] if len(self.names) == 1 else values

    def described(self) -> str:
        count = sum(np.size(leaf) for leaf in jax.tree.leaves(self.weights))
        kind = "soft conditions" if self.form.conditions is None else "hard conditions"
        kind = kind if self.form.trial is None else "your trial solution"
        learnt = "".join(f", {name} = {np.array2string(np.asarray(self.params[name]))}" for name in self.learnt)
        return f"a network of {count:,} weights with {kind}, loss {float(self.loss):.1e}{learnt}"

    def summary(self) -> str:
        advice = "\n  The network has not found the solution. Try more steps, another network or the default method."
        return super().summary() + advice * bool(self.error > 0.1)

    def plot(self) -> "Figure":
        """The solution and its residual; with several axes, heat maps of them and slices."""
        if len(self.inputs) > 1:
            return draw(self, np.asarray(self.residual), "t" if "t" in self.inputs else None)
        (t,), labels = shown_points(self.inputs, self.bounds), [plain(name) for name in self.names]
        page, (left, right) = figure(1, 2, size=(4.4, 3.4))
        left.plot(t, self(t), linewidth=1.2, label=labels if len(labels) > 1 else labels[0])
        left.set(xlabel=plain(self.inputs[0]), title=f"Solution (error {float(self.error):.0e})")
        if len(labels) <= 10:
            left.legend(frameon=False)
        right.plot(t, self.residual, linewidth=1)
        right.set(xlabel=plain(self.inputs[0]), title="Residual")
        return page


def shown_points(axes: tuple[str, ...], bounds: Any) -> list[np.ndarray]:
    """For each axis, the coordinates at which the figure shows the residual."""
    if len(axes) > 1:
        return plane(bounds, axes.index("t") if "t" in axes else None)
    return [np.linspace(bounds[0, 0], bounds[0, 1], 2001)[1::2]]
