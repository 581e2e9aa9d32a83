"""What `fit` returns."""

from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.measurements import real_array, seconds
from oscjax.core.results import Result, in_order
from oscjax.signals import figures, summary
from oscjax.signals.modal_sum import ModalSum

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Oscillation(ModalSum, Result):
    """offset + Σ trend[j] τ^(j+1) + Σ amplitude · exp(-decay τ) · cos(2π frequency τ + phase), with τ = t - t0.

    `ModalSum` has the fields, and docs/fit.md describes each.
    """

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values at times t. For a batch, t's last axis is time and its others broadcast against the batch's."""
        (t,) = in_order(self.inputs, args, named)
        if precision.tracing():
            if self.needs_x64:
                precision.require_x64("This Oscillation, whose numbers are too fine for float32,")
            return self.formula(jnp.asarray(t, float))
        if self.origins is not None:
            t, _ = seconds(t, float(np.ravel(self.origins)[0]))
        with np.errstate(all="ignore"):
            return precision.on_host(self).formula(real_array(t, "t"))[()]

    def at(self, point: jax.Array) -> jax.Array:
        return self.formula(jnp.asarray(point[0]))

    def __getitem__(self, index: Any) -> Self:
        """Some of a batch's signals."""
        if not np.ndim(self.offset):
            raise TypeError("This Oscillation is one signal, not a batch.")
        places = np.arange(self.offset.size).reshape(self.offset.shape)[index]
        return jax.tree.map(lambda leaf: leaf[np.unravel_index(places, self.offset.shape)], self)

    def output_names(self) -> tuple[str, ...]:
        return (self.output,)

    def summary(self) -> str:
        return summary.summary(self)

    def plot(self, t: Any = None, y: Any = None) -> "Figure":
        """The data, the fit, the residuals and the spectrum. A signal from a batch needs its `t` and `y` again."""
        return figures.plot(precision.on_host(self), t, y)
