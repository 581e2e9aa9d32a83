"""Limits on work and memory, so that a tolerance out of reach is refused.

Work is counted, not timed, so a problem has the same outcome on every machine. Its unit is at most about a second of
one core. Each costly routine has its own price, in constants named `_WORK_...`.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

MAX_WORK = 150.0  # A minute or two.
MAX_COEFFICIENTS = 6_000_000  # In one steady solution or one time step, of which an iteration holds many copies.
MAX_STORED_COEFFICIENTS = 100_000_000  # Over all time steps: 800 MB.
_MAX_KEPT_RESULTS = 6  # One for each of three axes at each of two degrees.


class Breakdown(Exception):
    """A pass cannot go on, and the message says why. `is_final` is set where a looser tolerance would not help."""

    def __init__(self, message: str, is_final: bool = False) -> None:
        super().__init__(message)
        self.is_final = is_final


class SlowWave(Breakdown):
    """A pass gave up on a wave before its budget was spent, since it promised to be dear."""


@dataclasses.dataclass
class Budget:
    """The work allowed for one problem, and the work done. This meter is the solver's only object that changes."""

    limit: float = MAX_WORK
    spent: float = 0.0
    _paid_for: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def spend(self, work: float) -> None:
        """Counts work about to be done, or raises `Breakdown`."""
        if self.spent + work > self.limit:
            raise Breakdown("the limit on work is reached")
        self.spent += work

    def reuse_or_compute(self, key: Hashable, work: float, compute: Callable[[], T]) -> T:
        """The result of `compute`, which costs `work` unless this budget has lately paid for the same `key`."""
        if key in self._paid_for:
            result = self._paid_for.pop(key)
        else:
            self.spend(work)
            result = compute()
        self._paid_for[key] = result
        if len(self._paid_for) > _MAX_KEPT_RESULTS:
            least_recent = next(iter(self._paid_for))
            del self._paid_for[least_recent]
        return result
