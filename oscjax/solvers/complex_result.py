"""The solution of a problem with complex unknowns, put together from that for their parts."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.complex_values import joined
from oscjax.core.heat_maps import draw
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.complex_unknowns import part_columns
from oscjax.equations.problem import Problem
from oscjax.solvers.ode.entries import by_unknown
from oscjax.solvers.pde.solution import PdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ComplexSolution(Solution):
    """What `solve` returns where some unknown is complex. Its values are all complex.

    What belongs to the method, such as `windows` or a network's `history`, is read from `parts`.

    Attributes:
        parts: The solution for the real unknowns, in which a complex u is u_real and u_imag.
        columns: For each of `names`, the columns of `parts` that hold it: two, or one if it is real.
    """

    parts: Solution
    columns: tuple[tuple[int, ...], ...] = static()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "parts":  # A copy or an unpickling asks for these before it has fields.
            raise AttributeError(name)
        return getattr(self.parts, name)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._joined(self.parts(*args, **named))

    def evaluate(self, points: Float[AnyArray, "points inputs"]) -> Complex[AnyArray, "points ..."]:
        return self._joined(self.parts.evaluate(points))

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(jnp.asarray(point)[None])[0]

    def _joined(self, parts: Float[AnyArray, "*points parts"]) -> Complex[AnyArray, "..."]:
        real = parts[..., np.array([own[0] for own in self.columns])]
        second = parts[..., np.array([own[-1] for own in self.columns])]
        has_second = np.broadcast_to([len(own) == 2 for own in self.columns], second.shape)
        values = joined(real, namespace(parts).where(has_second, second, 0))
        return values if len(self.names) > 1 else values[..., 0][()]

    def derivative(self) -> "ComplexSolution":
        """For an ODE: the first derivative, as a solution of its own. Its `error` is still that of the values."""
        slopes = self.parts.derivative()  # type: ignore[attr-defined]
        return self.replace(names=tuple(f"{name}'" for name in self.names), parts=slopes)

    def by_name(self, *coordinates: AnyArray) -> dict[str, AnyArray]:
        """Each unknown's values, with the coordinates' axes followed by those of the unknown if it is an array."""
        return by_unknown(self.names, self(*coordinates))

    def described(self) -> str:
        return self.parts.described()

    def summary(self) -> str:
        return self.parts.summary()

    def grid(self) -> tuple[np.ndarray, ...]:
        return self.parts.grid()

    def table(self) -> dict[str, np.ndarray]:
        """That of `parts`, and the modulus of each complex unknown."""
        table = self.parts.table()
        for name, own in zip(self.names, self.columns, strict=True):
            if len(own) == 2:
                table[f"{name}_abs"] = np.hypot(*(table[self.parts.names[column]] for column in own))
        return table

    def plot(self) -> "Figure":
        """For a PDE solved by collocation, the modulus and the phase. Otherwise the figure of `parts`."""
        if not isinstance(self.parts, PdeSolution):
            return self.parts.plot()
        of_parts = np.asarray(self.parts.residual)
        residual = np.stack([np.linalg.norm(of_parts[..., own], axis=-1) for own in self.columns], axis=-1)
        return draw(self, residual, self.parts.time, np.asarray(self.parts.corners))


def complex_solution(parts: Solution, stated: Problem, real: Problem) -> ComplexSolution:
    """The solution of the `stated` problem, from that of the `real` one for its parts."""
    return ComplexSolution(
        inputs=parts.inputs,
        bounds=parts.bounds,
        needs_x64=parts.needs_x64,
        names=stated.entry_names,
        error=parts.error,
        converged=parts.converged,
        parts=parts,
        columns=part_columns(stated, real),
    )
