"""The solution of an ODE: a Chebyshev series in each of a row of windows."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.figures import figure, plain
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.numerics import chebyshev

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ON_HOST = 200_000  # NumPy finds this many values in less time than XLA takes to compile.
_MOST_ROWS = 200_001
_MOST_RESIDUALS = 2048


class OdeSolution(Solution):
    """What `solve` returns for an ordinary differential equation.

    Attributes:
        orders: The order of each unknown's highest derivative in the equations.
        edges: `[windows + 1]`, rising. The last is repeated for windows that only pad the arrays.
        coefficients: `[windows, terms, unknowns]`: each window's Chebyshev series, for its range mapped to -1 to 1.
        residuals: `[points, 2]`: places between the training points, and the largest residual there. None if traced.
    """

    orders: tuple[int, ...] = static()
    edges: Any
    coefficients: Any
    residuals: Any = None

    @property
    def windows(self) -> Any:
        """The number of windows in use."""
        return (self.edges < self.edges[..., -1:]).sum(axis=-1)

    def evaluate(self, points: Any) -> Any:
        xp = np if isinstance(points, np.ndarray) else jnp
        t, edges, coefficients = points[:, 0], xp.asarray(self.edges), xp.asarray(self.coefficients)
        index = xp.clip(xp.searchsorted(edges, t, side="right"), 1, xp.maximum((edges < edges[-1]).sum(), 1)) - 1
        low, high = edges[index], edges[index + 1]
        x = 2 * (t - low) / xp.where(high > low, high - low, 1) - 1
        values = chebyshev.series(coefficients[index].transpose(1, 0, 2), x[:, None])
        return values[:, 0] if len(self.names) == 1 else values

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(jnp.asarray(point)[None])[0]

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate(points) if len(points) * len(self.names) <= _ON_HOST else super()._in_chunks(points)

    def derivative(self) -> "OdeSolution":
        """The first derivative, as a solution of its own. Its `error` is still that of the values."""
        widths = np.diff(self.edges)[:, None, None]
        slopes = np.polynomial.chebyshev.chebder(self.coefficients, axis=1) * 2 / np.where(widths > 0, widths, 1)
        return self.replace(names=tuple(f"{name}'" for name in self.names), coefficients=slopes)

    def described(self) -> str:
        count = int(self.windows)
        return f"{count:,} window{'s' * (count != 1)} of Chebyshev series of degree {self.coefficients.shape[-2] - 1}"

    def grid(self) -> tuple[np.ndarray, ...]:
        """Evenly spaced points: 1,001, or about twenty for each window."""
        low, high = self.bounds[0]
        return (np.linspace(low, high, min(1000 * max(1, int(self.windows) // 50) + 1, _MOST_ROWS)),)

    def plot(self) -> "Figure":
        """The solution, its residual and, for an oscillator or a system, its phase portrait."""
        count = int(self.windows)
        within = np.linspace(0, 1, max(4, min(60, _MOST_ROWS // max(count, 1))), endpoint=False)
        t = np.union1d(self.grid()[0], self.edges[:count, None] + np.diff(self.edges)[:count, None] * within)
        values, labels = self(t).reshape(len(t), -1), [plain(name) for name in self.names]
        portrait = self.orders == (2,) or len(labels) > 1
        page, axes = figure(1, 2 + portrait, size=(4.4, 3.4))
        axes[0].plot(t, values, linewidth=1.2, label=labels if len(labels) > 1 else labels[0])
        axes[0].set(xlabel=plain(self.inputs[0]), title=f"Solution (estimated error {float(self.error):.0e})")
        if len(labels) <= 10:
            axes[0].legend(frameon=False)
        if self.residuals is not None:
            places, sizes = self.residuals.T
            axes[1].plot(places, np.maximum(sizes, 1e-12 * np.nanmax(sizes)), ".", markersize=3, color="C3")
            axes[1].set_yscale("log" if (sizes > 0).any() else "linear")
        axes[1].set(xlabel=plain(self.inputs[0]), title="Residual between training points")
        if portrait:
            second = self.orders[0] >= 2
            other = self.derivative()(t).reshape(len(t), -1)[:, 0] if second else values[:, 1]
            axes[2].plot(values[:, 0], other, linewidth=0.8, color="C2")
            axes[2].set(xlabel=labels[0], ylabel=f"{labels[0]}'" if second else labels[1], title="Phase portrait")
        return page


def relative_errors(errors: Any, sizes: Any, may_vanish: Any = True) -> Any:
    """`[windows]`: from each unknown's error and size in each window, the largest error against its largest size.

    An unknown that is zero, or `may_vanish` and never rises above its own error, is measured against the others, or
    absolutely.
    """
    xp = np if isinstance(errors, np.ndarray) else jnp
    peaks = sizes.max(axis=0)
    real = (sizes > 10 * errors).any(axis=0) | ((peaks > 0) & xp.logical_not(may_vanish))
    others = xp.where(real.any(), (peaks * real).max(), 1)
    relative = (errors / xp.where(real, peaks, others)[None]).max(axis=1)
    return xp.where(xp.isnan(relative), xp.inf, relative + 4e-16)


def assemble_solution(
    labels: dict[str, Any], edges: np.ndarray, coefficients: np.ndarray, residuals: np.ndarray, error: float, tol: float
) -> OdeSolution:
    """A solution from arrays on the host, padded so that a few more windows do not recompile the caller's code.

    `labels` holds its `inputs`, `names` and `orders`, and `residuals` is `[windows, points, 2]`.
    """
    count, residuals = len(coefficients), residuals.reshape(-1, 2)
    size = precision.padded_size(count, 16) if count < 4096 else count
    padded = np.zeros((size, *coefficients.shape[1:]))
    padded[:count] = coefficients
    peaks = abs(coefficients).max(axis=(0, 1))
    extreme = bool(((peaks > 1e30) | ((peaks < 1e-30) & (peaks > 0))).any())
    return OdeSolution(
        **labels,
        bounds=np.array([[edges[0], edges[-1]]]),
        needs_x64=extreme or precision.beyond_float32(edges[0], edges[-1]),
        error=np.float64(error),
        converged=np.bool_(error <= tol),
        edges=np.append(edges, np.full(size - count, edges[-1])),
        coefficients=padded,
        residuals=_thinned(residuals, min(16 * size, _MOST_RESIDUALS)),
    )


def _thinned(residuals: np.ndarray, count: int) -> np.ndarray:
    """Exactly `count` rows: the worst of each group of neighbours, and then the last again."""
    group = -(-len(residuals) // count)
    groups = residuals[np.minimum(np.arange(count * group), len(residuals) - 1)].reshape(count, group, 2)
    return groups[np.arange(count), groups[..., 1].argmax(axis=1)]
