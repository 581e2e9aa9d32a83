"""The time that a fit may take."""

import math
import time
from typing import NamedTuple

DEFAULT_SECONDS = 120.0


class Budget(NamedTuple):
    """So many `seconds` from the moment `begun`, by `time.monotonic`."""

    begun: float
    seconds: float

    @classmethod
    def from_now(cls, seconds: float) -> "Budget":
        """One that begins now."""
        return cls(time.monotonic(), seconds)

    @property
    def is_spent(self) -> bool:
        """Whether the time is up."""
        return time.monotonic() - self.begun > self.seconds

    def share(self, fraction: float) -> "Budget":
        """Its first part."""
        return self._replace(seconds=fraction * self.seconds)


UNLIMITED = Budget(0.0, math.inf)
