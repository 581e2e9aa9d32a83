"""Flax Linen modules."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.checks import require_choice
from oscjax.core.records import saveable

MAX_WEIGHTS = 10**9


def _series(first: int, terms: int) -> list[float]:
    """Coefficients in u², highest first, of cos 2πu (`first` = 0) or sin(2πu)/u (`first` = 1) for |u| <= 1/2.

    They are the Taylor series, economised to `terms` terms by cutting it off in the Chebyshev basis.
    """
    taylor = [(-1) ** n * (2 * math.pi) ** (2 * n + first) / math.factorial(2 * n + first) for n in range(20)]
    chebyshev = np.polynomial.Polynomial(taylor).convert(domain=[0, 0.25], kind=np.polynomial.Chebyshev)
    return chebyshev.truncate(terms).convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


_SERIES = {(first, bits): _series(first, terms - first) for first in (0, 1) for bits, terms in ((32, 7), (64, 12))}


def _in_turns(x: jax.Array, first: int) -> jax.Array:
    if x.dtype not in (jnp.float32, jnp.float64):
        return jnp.sin(x) if first else jnp.cos(x)
    turns = x * (0.5 / math.pi)
    turns -= jax.lax.round(turns, jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    highest, *lower = _SERIES[first, 8 * x.dtype.itemsize]
    square, total = turns * turns, jnp.full_like(x, highest)
    for coefficient in lower:
        total = total * square + coefficient
    return total * turns if first else total


@jax.custom_jvp
def sine(x: jax.Array) -> jax.Array:
    """sin x as a polynomial, since XLA's own is not vectorised on CPUs. Its error is a few roundings of 1 + |x|."""
    return _in_turns(x, 1)


@jax.custom_jvp
def _cosine(x: jax.Array) -> jax.Array:
    return _in_turns(x, 0)


sine.defjvps(lambda tangent, _, x: tangent * _cosine(x))
_cosine.defjvps(lambda tangent, _, x: -tangent * sine(x))

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "logistic": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "sine": sine,
}

_WEIGHTS = {
    "lecun": nn.initializers.lecun_normal(),
    "glorot": nn.initializers.glorot_uniform(),
    "he": nn.initializers.variance_scaling(2, "fan_in", "normal"),
    "torch": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
    "phases": nn.initializers.variance_scaling(1.3, "fan_in", "truncated_normal"),
}


@saveable
class MLP(nn.Module):
    """A multi-layer perceptron with a linear output: `[..., inputs]` to `[..., outputs]`.

    Attributes:
        widths: The hidden layers' sizes.
        outputs: The last layer's size.
        activation: "relu", "tanh", "logistic", "silu" or "sine".
        initialisation: "lecun", "glorot" or "he", with zero biases; "torch", PyTorch's uniform weights and biases; or
            "phases", for sine units, whose hidden biases are spread over a whole turn.

    The weights take the float type of the input given to `init`.

    >>> network = MLP((8, 8), outputs=2)
    >>> weights = network.init(jax.random.key(0), jnp.zeros(3))
    >>> network.apply(weights, jnp.ones((5, 3))).shape
    (5, 2)
    """

    widths: Sequence[int] = (64, 64)
    outputs: int = 1
    activation: str = "tanh"
    initialisation: str = "lecun"

    def __post_init__(self) -> None:
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("initialisation", self.initialisation, _WEIGHTS)
        sizes = (*self.widths, self.outputs)
        if any(size < 1 or size != int(size) for size in sizes):
            raise ValueError(f"A layer has a whole number of units, at least one, but the sizes are {sizes}.")
        if sum(int(a) * int(b) for a, b in zip((1, *sizes), sizes, strict=False)) > MAX_WEIGHTS:
            raise ValueError(f"Layers of {sizes} units pass the limit of {MAX_WEIGHTS:,} weights.")
        object.__setattr__(self, "widths", tuple(int(width) for width in self.widths))
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = jnp.asarray(x, jnp.result_type(x, float))
        for width in self.widths:
            x = ACTIVATIONS[self.activation](self._layer(width, x, math.pi))
        return self._layer(self.outputs, x, 0.0)

    def _layer(self, width: int, x: jax.Array, phase: float) -> jax.Array:
        limit = {"torch": x.shape[-1] ** -0.5, "phases": phase}.get(self.initialisation, 0.0)

        def uniform(key: jax.Array, shape: Sequence[int], dtype: Any = x.dtype, out_sharding: Any = None) -> jax.Array:
            return jax.random.uniform(key, shape, dtype, -limit, limit)

        return nn.Dense(
            width,
            param_dtype=x.dtype,
            precision="highest",  # GPUs and TPUs would otherwise round the factors to 10 bits or fewer.
            kernel_init=_WEIGHTS[self.initialisation],
            bias_init=uniform if limit else nn.initializers.zeros,
        )(x)
