"""The values of an `Oscillation` as one vector: the order of its covariance, and of the arrays passed between parts."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray, namespace

PER_MODE = ("frequency", "amplitude", "phase", "decay")


class ParameterLayout(NamedTuple):
    """The offset, `degree` terms of the trend, the jump, and then for each of `PER_MODE` an entry for each mode."""

    degree: int
    modes: int

    @property
    def jump(self) -> int:
        """The index of the jump."""
        return self.degree + 1

    @property
    def size(self) -> int:
        return self.jump + 1 + len(PER_MODE) * self.modes

    def indices(self, name: str) -> Int[np.ndarray, " modes"]:
        """Where one of `PER_MODE` lies."""
        first = self.jump + 1 + PER_MODE.index(name) * self.modes
        return np.arange(first, first + self.modes)

    def indices_in(self, larger: "ParameterLayout") -> Int[np.ndarray, " parameters"]:
        """Where each of these parameters lies in a layout with room for more."""
        per_mode = (larger.indices(name)[: self.modes] for name in PER_MODE)
        return np.concatenate([np.arange(self.jump), [larger.jump], *per_mode])

    def names(self) -> tuple[str, ...]:
        trend = (f"trend[{power}]" for power in range(self.degree))
        per_mode = (f"{name}[{mode}]" for name in PER_MODE for mode in range(self.modes))
        return ("offset", *trend, "jump", *per_mode)

    def split(self, vector: Float[AnyArray, "*batch parameters"]) -> dict[str, AnyArray]:
        """The named parts of a vector."""
        parts = {"offset": vector[..., 0][()], "trend": vector[..., 1 : self.jump], "jump": vector[..., self.jump][()]}
        first = self.jump + 1
        for name in PER_MODE:
            parts[name] = vector[..., first : first + self.modes]
            first += self.modes
        return parts


def as_vector(values: Any) -> Float[AnyArray, "*batch parameters"]:
    """The vector of an `Oscillation` or of its `StandardErrors`."""
    baseline = [values.offset[..., None], values.trend, values.jump[..., None]]
    return namespace(values.offset).concatenate(baseline + [getattr(values, name) for name in PER_MODE], axis=-1)


def wrapped(phase: AnyArray) -> AnyArray:
    """`phase` in (-π, π]."""
    return np.pi - (np.pi - phase) % (2 * np.pi)


def time_origin(first: float, last: float) -> float:
    """t0: 0 where the fitted stretch contains it, else the stretch's start."""
    return 0.0 if first <= 0 <= last else first
