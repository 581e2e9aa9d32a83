"""Limits on work and memory, so that a tolerance out of reach is refused.

Work is counted, not timed, so a problem has the same outcome on every machine. Its unit is roughly a second of one
core.
"""

import dataclasses

MAX_WORK = 150.0
MAX_COEFFICIENTS = 6_000_000  # In one steady solution or one window.
MAX_STORED = 100_000_000  # Over all windows.


class Stuck(Exception):
    """A run cannot go on; the message says why. `final` is set where a looser tolerance would not help."""

    def __init__(self, message: str, final: bool = False) -> None:
        super().__init__(message)
        self.final = final


@dataclasses.dataclass
class Budget:
    """The work allowed for one problem, and the work done."""

    limit: float = MAX_WORK
    spent: float = 0.0

    def spend(self, work: float) -> None:
        """Counts work about to be done, or raises `Stuck`."""
        if self.spent + work > self.limit:
            raise Stuck("the limit on work is reached")
        self.spent += work
