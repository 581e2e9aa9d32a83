"""What `periodic` returns, and what `ResponseCurve.at` does."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float

from oscjax.core.arrays import AnyArray, Flag, Scalar, namespace
from oscjax.core.formatting import complex_text
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.dynamics.orbits.figures import orbit_figure, rest_figure
from oscjax.solvers import OdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LISTED = 6  # Unknowns or multipliers in a summary, which should fit on a screen.
_TABLE_ROWS = 1001
_PLOTTED_PER_WINDOW = 40


class PeriodicOrbit(Solution):
    """A periodic solution. Call it at any times.

    A driven orbit keeps the time of its forcing. One that a guess picks from a family starts at that guess, and any
    other at the peak of its first unknown.

    Attributes:
        period: Its length in time. `error` bounds its relative error too.
        multipliers: Floquet's, by falling modulus. Those of an autonomous equation include the trivial one, exactly 1.
        multiplier_error: An estimate of the largest error of any, relative to its own modulus.
        stable: Whether no multiplier lies outside the unit circle.
        minimum: Each unknown's least value, and `maximum` its largest.
        params: The parameters' values.
        solution: The orbit from time 0 to `period`.
        notes: What the search did not look for.
    """

    period: Scalar
    multipliers: Complex[AnyArray, " state"]
    multiplier_error: Scalar
    stable: Flag
    minimum: Float[AnyArray, " unknowns"]
    maximum: Float[AnyArray, " unknowns"]
    params: dict[str, Any]
    solution: OdeSolution
    notes: tuple[str, ...] = static(default=())

    @property
    def amplitude(self) -> Scalar:
        """Half of the first unknown's range."""
        return (self.maximum[..., 0] - self.minimum[..., 0]) / 2

    @property
    def frequency(self) -> Scalar:
        """In cycles for each unit of time."""
        return 1 / self.period

    def evaluate(self, points: Float[AnyArray, "points 1"]) -> Float[AnyArray, "points ..."]:
        return self.solution.evaluate(points - self.period * namespace(points).floor(points / self.period))

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(jnp.asarray(point)[None])[0]

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        return self.solution._in_chunks(points % self.period)

    def derivative(self) -> OdeSolution:
        """The first derivative from time 0 to `period`."""
        return self.solution.derivative()

    def described(self) -> str:
        return self.solution.described()

    def summary(self) -> str:
        ranges = zip(self.names[:_MAX_LISTED], self.minimum, self.maximum, strict=False)
        missed = "" if self.converged else " (not converged)"
        lines = [
            f"{'Stable' if self.stable else 'Unstable'} periodic orbit, period {float(self.period):.12g}",
            *(f"  {name} from {low:.10g} to {high:.10g}" for name, low, high in ranges),
            f"  Floquet multipliers {_listed(self.multipliers)} (relative error {float(self.multiplier_error):.0e})",
            f"  estimated error {float(self.error):.1e}{missed}",
            *(f"  {note}" for note in self.notes),
        ]
        return "\n".join(lines)

    def grid(self) -> tuple[np.ndarray, ...]:
        """Even points over one period."""
        return (np.linspace(0, self.period, _TABLE_ROWS),)

    def table(self) -> dict[str, np.ndarray]:
        """A column for the time and for each entry of the state, such as y and y', over one period."""
        return self._columns(*self.grid())

    def plot(self) -> "Figure":
        """The orbit in time, in the phase plane, and its multipliers."""
        edges = np.unique(self.solution.edges)
        times = np.unique(np.linspace(edges[:-1], edges[1:], _PLOTTED_PER_WINDOW))
        return orbit_figure(self._columns(times), self.names, self.multipliers, bool(self.stable))

    def _columns(self, times: Float[np.ndarray, " times"]) -> dict[str, np.ndarray]:
        orders = self.solution.orders
        derivative = self.solution
        by_order = []
        for _ in range(max(orders)):
            by_order.append(derivative(times).reshape(len(times), -1))
            derivative = derivative.derivative()
        columns = {self.inputs[0]: times}
        for unknown, name in enumerate(self.names):
            columns |= {name + "'" * order: by_order[order][:, unknown] for order in range(max(orders[unknown], 1))}
        return columns


class SteadyState(Solution):
    """An equilibrium on a response curve. It answers like an orbit of no amplitude, whose `period` is NaN.

    Attributes:
        values: Those of the unknowns.
        exponents: The eigenvalues of the Jacobian, by falling real part.
        stable: Whether none has a positive real part.
        params: The parameters' values.
    """

    values: Float[AnyArray, " unknowns"]
    exponents: Complex[AnyArray, " state"]
    stable: Flag
    params: dict[str, Any]

    amplitude = 0.0
    period = np.nan

    @property
    def minimum(self) -> Float[AnyArray, " unknowns"]:
        return self.values

    @property
    def maximum(self) -> Float[AnyArray, " unknowns"]:
        return self.values

    def at(self, point: jax.Array) -> jax.Array:
        return jnp.asarray(self.values[0] if len(self.names) == 1 else self.values)

    def summary(self) -> str:
        values = ", ".join(f"{name} = {value:.10g}" for name, value in zip(self.names, self.values, strict=True))
        return f"{'Stable' if self.stable else 'Unstable'} equilibrium {values}\n  exponents {_listed(self.exponents)}"

    def grid(self) -> tuple[np.ndarray, ...]:
        return (np.zeros(1),)

    def plot(self) -> "Figure":
        """The exponents in the complex plane."""
        return rest_figure(self.exponents, bool(self.stable))


def _listed(numbers: Complex[np.ndarray, " numbers"]) -> str:
    shown = [complex_text(number, 8) for number in numbers[:_MAX_LISTED]]
    return ", ".join(shown + ["..."] * (len(numbers) > _MAX_LISTED))
