"""Two networks that are linear in their weights, with the `init` and `apply` of a Flax module.

Their inputs lie between -1 and 1. They compute in NumPy or in JAX, as their arguments are.
"""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.records import saveable
from oscjax.networks.modules import Variables

# By the number of inputs. With one, the fastest unit has 13 waves across the data. The work grows with their square.
SINE_UNITS = {1: 64, 2: 120, 3: 200}
# The sines vanish so far from the middle. Further would waste units, and nearer would bend the function at its ends.
_HALF_WIDTHS = {1: 2.5, 2: 2.0, 3: 2.0}


@dataclasses.dataclass(frozen=True)
class PolynomialNetwork:
    """For each of its `outputs`, the monomials whose total degree is from `lowest` to `highest`, in that order."""

    outputs: int
    lowest: int
    highest: int

    def init(self, key: Any, x: Float[AnyArray, "points inputs"]) -> Variables:
        return {"params": np.zeros((len(self._factors(x.shape[1])), self.outputs))}

    def apply(self, variables: Variables, x: Float[AnyArray, "points inputs"]) -> Float[AnyArray, "points outputs"]:
        xp = namespace(variables["params"], x)
        one = xp.ones(len(x), x.dtype)
        monomials = [math.prod((x[:, axis] for axis in axes), start=one) for axes in self._factors(x.shape[1])]
        return xp.stack(monomials, axis=1) @ variables["params"]

    def _factors(self, inputs: int) -> list[tuple[int, ...]]:
        degrees = range(self.lowest, self.highest + 1)
        return [axes for degree in degrees for axes in itertools.combinations_with_replacement(range(inputs), degree)]


@saveable
@dataclasses.dataclass(frozen=True)
class SineNetwork:
    """One hidden layer of sines with fixed frequencies, beside an affine path from the inputs to the one output.

    The units are the lowest eigenfunctions of the Laplacian on a box that is wider than the data. With independent
    Gaussian weights, they approximate any stationary Gaussian process (Solin and Särkkä, Hilbert space methods for
    reduced-rank Gaussian process regression, 2020). So the prior alone sets the smoothness, and the network need not
    change with it.

    Attributes:
        units: How many sines there are. Their weights follow the bias and the slopes.
        half_width: That of the box.
    """

    units: int
    half_width: float

    @classmethod
    def for_inputs(cls, inputs: int) -> "SineNetwork":
        """The default."""
        return cls(SINE_UNITS[inputs], _HALF_WIDTHS[inputs])

    def frequencies(self, inputs: int) -> Float[np.ndarray, "units inputs"]:
        """The angular frequency of each unit along each input."""
        return _lowest_wave_numbers(self.units, inputs) * np.pi / (2 * self.half_width)

    def init(self, key: Any, x: Float[AnyArray, "points inputs"]) -> Variables:
        return {"params": np.zeros(1 + x.shape[1] + self.units)}

    def apply(self, variables: Variables, x: Float[AnyArray, "points inputs"]) -> Float[AnyArray, "points 1"]:
        xp = namespace(variables["params"], x)
        inputs = x.shape[1]
        weights = variables["params"]
        frequencies = xp.asarray(self.frequencies(inputs).T, x.dtype)
        sines = [xp.sin((x[:, axis, None] + self.half_width) * frequencies[None, axis]) for axis in range(inputs)]
        units = math.prod(sines[1:], start=sines[0])
        return (weights[0] + x @ weights[1 : 1 + inputs] + units @ weights[1 + inputs :])[:, None]


def _lowest_wave_numbers(count: int, inputs: int) -> Int[np.ndarray, "count inputs"]:
    side = min(count, math.ceil(2 * count ** (1 / inputs)))  # A cube of this side holds the lowest `count`.
    numbers = 1 + np.indices((side,) * inputs).reshape(inputs, -1).T
    return numbers[np.argsort(np.sum(numbers**2, axis=1), kind="stable")[:count]]
