"""What a plain call and a traced call of `eigen` share: one contract for boundary problems and for equilibria."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from oscjax.core.arrays import PyTree
from oscjax.dynamics.eigenvalues.result import Eigenmodes


@dataclasses.dataclass(frozen=True)
class Request:
    """The options of `eigen`. Without a `count`, fewer values than usual are no failure."""

    count: int | None
    near: complex | None
    tol: float


class Answer(NamedTuple):
    """The best result, if there is any; why it misses the request, if it does; and its derivatives.

    `slopes` takes the numbers of some leaves of the inputs, and gives the values' derivatives by each of them.
    """

    result: Eigenmodes | None
    failure: str | None
    slopes: Callable[[Sequence[int]], list[np.ndarray]] | None = None


class Job(Protocol):
    """A problem whose structure has been analysed."""

    @property
    def inputs(self) -> PyTree:
        """All its numbers, of which some may be traced."""

    @property
    def blank(self) -> Eigenmodes:
        """A result of NaN, with the size and the type of values to expect while the numbers are not known."""

    def solve(self, inputs: PyTree) -> Answer:
        """Solves it on the host, for plain `inputs`."""


def blank_result(
    axes: tuple[str, ...], names: tuple[str, ...], eigenvalue: str, count: int, is_real: bool
) -> Eigenmodes:
    """For `Job.blank`."""
    return Eigenmodes(
        inputs=axes,
        names=names,
        eigenvalue=eigenvalue,
        values=np.full(count, np.nan, float if is_real else complex),
        errors=np.full(count, np.nan),
        error=np.float64(np.nan),
        converged=np.False_,
    )
