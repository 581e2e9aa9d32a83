"""The options of `method="mlp"`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from oscjax.core.checks import positive_number, whole_number

# Limits that catch a mistyped number before it fills the memory or runs for days.
_MAX_COUNTS = {"features": 30, "steps": 10**7, "starts": 10**4}


@dataclasses.dataclass(frozen=True)
class NetworkOptions:
    """What `approximate` describes. None leaves the choice to the method."""

    widths: Sequence[int] | None = None
    activation: str | None = None
    initialisation: str | None = None
    features: int | None = None
    optimizer: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    starts: int | None = None

    @property
    def prescribes_network(self) -> bool:
        """Whether the user has chosen anything but the number of starts."""
        return any(value is not None for name, value in vars(self).items() if name != "starts")


def network_options(**given: Any) -> NetworkOptions:
    """The options, with their numbers checked. Names are checked where they are looked up."""
    for name, most in _MAX_COUNTS.items():
        if name in given:
            given[name] = whole_number(name, given[name], 1, most)
    if "learning_rate" in given:
        given["learning_rate"] = positive_number("learning_rate", given["learning_rate"])
    if "widths" in given and np.ndim(given["widths"]) != 1:
        raise ValueError(f"widths must list the hidden layers' sizes, such as (32, 32), but is {given['widths']}.")
    return NetworkOptions(**given)
