"""An unknown function, as the data give it."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Scalar
from oscjax.core.figures import figure, plain
from oscjax.core.records import static
from oscjax.core.results import Result
from oscjax.inverse.functions.ansatz import Ansatz, Arguments
from oscjax.numerics.propagation import band_about

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_VISITED = 500  # Points that are kept, for the figure.
_PLOTTED_POINTS = 400
_MARGIN = 0.01  # Of each range. The record's extremes are themselves uncertain, and lie between its samples.


class LearntFunction(Result):
    """A function in an equation. Its `bounds` are the range of each argument that the data cover.

    Attributes:
        name: As the equation has it.
        ansatz: The network, with its weights and scales.
        covariance_root: A square root of the weights' covariance.
        dof: The degrees of freedom of the noise's estimated variance.
        visited: Some of the arguments that it had in the data. Several arguments seldom fill their `bounds`.
        error: The largest half-width of the 95% `band` there, over the function's largest magnitude.
    """

    name: str = static()
    ansatz: Ansatz
    covariance_root: Float[AnyArray, "weights rank"]
    dof: Scalar
    visited: Float[AnyArray, "points inputs"]
    error: Scalar

    @classmethod
    def of(
        cls, name: str, inputs: tuple[str, ...], ansatz: Ansatz, covariance: np.ndarray, dof: float, x: Arguments
    ) -> "LearntFunction":
        """For a trained `ansatz`, which had the arguments `x`."""
        low, high = x.min(axis=0), x.max(axis=0)
        margin = _MARGIN * (high - low)
        variances, axes = np.linalg.eigh(covariance)
        function = cls(
            inputs=inputs,
            bounds=np.column_stack([low - margin, high + margin]),
            needs_x64=precision.beyond_float32(low, high),
            name=name,
            ansatz=ansatz,
            covariance_root=axes[:, variances > 0] * np.sqrt(variances[variances > 0]),
            dof=np.float64(dof),
            visited=x[:: len(x) // _MAX_VISITED + 1],
            error=np.float64(np.nan),
        )
        lower, upper = function.band(*x.T)
        return function.replace(error=np.max(abs(upper - lower).max(axis=0) / abs(upper + lower).max(axis=0)))

    def at(self, point: jax.Array) -> jax.Array:
        return self.ansatz.at(point)

    def output_names(self) -> tuple[str, ...]:
        count = len(self.ansatz.scale)
        return (self.name,) if count == 1 else tuple(f"{self.name}[{index}]" for index in range(count))

    def band(self, /, *args: Any, level: float = 0.95, **named: Any) -> tuple[Any, Any]:
        """`(low, high)`, which hold the true value at each point with the probability `level`. Call it as the function.

        It is the posterior's credible band, so it allows for the bias of smoothing as well as for the noise.
        """
        values = self(*args, **named)
        errors = _StandardError(inputs=self.inputs, needs_x64=self.needs_x64, function=self)(*args, **named)
        return band_about(values, errors, self.dof, level)

    def table(self) -> dict[str, np.ndarray]:
        """Columns of the arguments, and of each output with its band: along one argument, or where the data went."""
        points = self.visited if len(self.inputs) > 1 else self._line()[:, None]
        columns = dict(zip(self.inputs, points.T, strict=True))
        curves = (np.reshape(curve, (len(points), -1)).T for curve in (self(*points.T), *self.band(*points.T)))
        for name, values, low, high in zip(self.output_names(), *curves, strict=True):
            columns |= {name: values, f"{name} low": low, f"{name} high": high}
        return columns

    def summary(self) -> str:
        pairs = zip(self.inputs, self.bounds, strict=True)
        ranges = ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in pairs)
        return f"{self._call} for {ranges}, to within {100 * self.error:.2g}% of its largest value"

    def plot(self) -> "Figure":
        """The curve with its band; or for several arguments, the values where the data went, over the first two."""
        names = self.output_names()
        page, panels = figure(len(names), size=(7, 4.2))
        if len(self.inputs) == 1:
            x = self._line()
            curves = (np.reshape(curve, (len(x), -1)).T for curve in (self(x), *self.band(x)))
            for panel, name, values, low, high in zip(panels, names, *curves, strict=True):
                panel.plot(x, values, linewidth=1, label="learnt")
                panel.fill_between(x, low, high, alpha=0.3, linewidth=0, label="95% band")
                panel.set(xlabel=plain(self.inputs[0]), ylabel=plain(name))
            panels[0].legend(frameon=False)
        else:
            columns = np.reshape(self(*self.visited.T), (len(self.visited), -1)).T
            for panel, name, values in zip(panels, names, columns, strict=True):
                page.colorbar(panel.scatter(*self.visited.T[:2], c=values, s=12), ax=panel, label=plain(name))
                panel.set(xlabel=plain(self.inputs[0]), ylabel=plain(self.inputs[1]))
        panels[0].set_title(plain(self._call), fontsize="medium")
        return page

    def _line(self) -> Float[np.ndarray, " points"]:
        low, high = self.bounds[0]
        return np.linspace(low, high, _PLOTTED_POINTS)

    @property
    def _call(self) -> str:
        return f"{self.name}({', '.join(self.inputs)})"


class _StandardError(Result):
    """That of a `function`, by the delta method."""

    function: LearntFunction

    def evaluate(self, points: jax.Array) -> jax.Array:
        deviations = self.function.ansatz.jacobian(points) @ self.function.covariance_root
        errors = jax.numpy.linalg.norm(deviations, axis=-1)
        return errors[:, 0] if errors.shape[1] == 1 else errors
