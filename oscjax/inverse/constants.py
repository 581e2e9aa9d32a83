"""The constants to estimate, which may be arrays, as one flat vector."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray
from oscjax.core.checks import open_range, require_choice
from oscjax.core.measurements import real_array
from oscjax.equations.analysis.dimensions import Drive, NaturalScales, natural_scales
from oscjax.equations.analysis.forms import Form


class ConstantLayout(NamedTuple):
    """The constants' `names` and `shapes`. The vector holds each one's entries in turn, in row-major order."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each entry of the vector: k, or K[0,1]."""
        return tuple(
            f"{name}[{','.join(map(str, index))}]" if shape else name
            for name, shape in zip(self.names, self.shapes, strict=True)
            for index in np.ndindex(shape)
        )

    @property
    def owners(self) -> Int[np.ndarray, " constants"]:
        """For each entry, the index of its name."""
        return np.repeat(np.arange(len(self.names)), [math.prod(shape) for shape in self.shapes]).astype(int)

    def split(self, vector: Float[AnyArray, " constants"]) -> dict[str, Any]:
        """By name, each in its shape."""
        values = {}
        first = 0
        for name, shape in zip(self.names, self.shapes, strict=True):
            values[name] = vector[first : first + math.prod(shape)].reshape(shape) if shape else vector[first]
            first += math.prod(shape)
        return values

    def joined(self, values: Mapping[str, Any]) -> Float[np.ndarray, " constants"]:
        """The inverse of `split` on the host, with NaN for a constant that `values` lacks."""
        pairs = zip(self.names, self.shapes, strict=True)
        return np.concatenate(
            [[], *(np.broadcast_to(values.get(name, np.nan), shape).ravel() for name, shape in pairs)]
        )


def scales_of_entries(
    layout: ConstantLayout,
    form: Form,
    guess: Float[np.ndarray, " constants"],
    state_sizes: Float[np.ndarray, " state"],
    omega: float,
) -> NaturalScales:
    """The `natural_scales` for each entry. An array's entries share one, but for those that have a guess."""
    guesses = layout.split(guess)
    typical = np.array([np.fmax.reduce(abs(np.ravel(guesses[name]))) for name in layout.names])
    scales = natural_scales(form, layout.names, typical, state_sizes, omega)
    owners = layout.owners
    is_array = np.array(list(map(bool, layout.shapes)), bool)
    return NaturalScales(
        constants=np.where(is_array[owners] & (abs(guess) > 0), abs(guess), scales.constants[owners]),
        slowdown_powers=scales.slowdown_powers[owners],
        state=scales.state,
        drives=tuple(Drive(factor, powers[owners]) for factor, powers in scales.drives if not powers[is_array].any()),
        is_instant=scales.is_instant[owners],
    )


def checked_guess(guess: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each as an array, whose shape is the constant's. An entry of an array is NaN if there is no guess for it."""
    arrays = {name: real_array(value, f"The guess for {name}") for name, value in guess.items()}
    for name, array in arrays.items():
        if not array.size or np.isinf(array).any() or (not array.ndim and np.isnan(array)):
            raise ValueError(f"The guess for {name} must be finite and within its bounds, but is {guess[name]}.")
    return arrays


def bounds_of(
    layout: ConstantLayout, bounds: Mapping[str, Sequence[float | None]], guess: Float[np.ndarray, " constants"]
) -> tuple[Float[np.ndarray, " constants"], Float[np.ndarray, " constants"]]:
    """The lower and the upper ones. Those under an array's name hold for each entry that has none of its own."""
    labels = layout.labels
    for name in bounds:
        require_choice("constant", name, dict.fromkeys([*layout.names, *labels]))
    ranges = []
    for label, owner, value in zip(labels, layout.owners, guess, strict=True):
        low, high = open_range(
            f"The bounds of {label}", bounds.get(label, bounds.get(layout.names[owner], (None, None)))
        )
        if value < low or value > high:
            raise ValueError(f"The guess for {label} must be finite and within its bounds, but is {value:g}.")
        ranges.append((low, high))
    lows, highs = np.reshape(ranges, (-1, 2)).T
    return lows, highs
