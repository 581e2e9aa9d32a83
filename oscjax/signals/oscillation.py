"""What `fit` returns."""

from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import AnyArray
from oscjax.core.measurements import real_array, seconds
from oscjax.core.results import Result, in_order
from oscjax.equations.derived import derive
from oscjax.signals import backbones, figures, summary
from oscjax.signals.modal_sum import ModalSum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUANTITIES = (
    "frequency",
    "omega",
    "period",
    "amplitude",
    "phase",
    "sine_phase",
    "decay",
    "quality",
    "damping_ratio",
    "offset",
    "trend",
)


class Oscillation(ModalSum, Result):
    """offset + Σ trend[j] τ^(j+1) + Σ amplitude · exp(-decay τ) · cos(2π frequency τ + phase), with τ = t - t0.

    `ModalSum` has the fields, and docs/fit.md describes each.
    """

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values at times t. For a batch, t's last axis is time and its others broadcast against the batch's."""
        (t,) = in_order(self.inputs, args, named)
        with np.errstate(all="ignore"):
            return self._evaluable().formula(self._times(t))[()]

    def band(self, t: Any, level: float = 0.95) -> tuple[AnyArray, AnyArray]:
        """`(low, high)`, which hold the true curve at each time with the probability `level`."""
        return self._evaluable().band_of_formula(self._times(t), level)

    def derive(self, formula: str, **constants: float) -> tuple[AnyArray, AnyArray]:
        """`(value, stderr)` of a formula in the fitted quantities, such as "m*omega[0]^2", with `m=0.2`."""
        ring = self._evaluable()

        def quantities(vector: AnyArray) -> dict[str, AnyArray]:
            moved = ring.replace(**ring.layout.split(vector))
            return {name: getattr(moved, name) for name in _QUANTITIES}

        return derive(formula, quantities, ring.estimate, constants)

    def backbone(self, mode: int | None = None) -> dict[str, np.ndarray]:
        """The "amplitude", "frequency" and "decay" of a mode as it rings down; by default, the first nonlinear one."""
        ring = precision.on_host(self)
        return backbones.backbone(ring, backbones.chosen_mode(ring, mode))[0]

    def damping(self, mode: int | None = None) -> dict[str, tuple[float, float]]:
        """The law that fits, -d(amplitude)/dt = dry friction + viscous · amplitude + quadratic drag · amplitude².

        By name, it gives `(value, stderr)` for each of these terms that the mode has.
        """
        ring = precision.on_host(self)
        return backbones.damping(ring, backbones.chosen_mode(ring, mode))

    @property
    def damping_law(self) -> tuple[str, ...]:
        """The names of each mode's `damping`."""
        return tuple(" + ".join(self.damping(mode)) or "none" for mode in range(np.max(self.modes)))

    def _evaluable(self) -> Self:
        if not precision.tracing():
            return precision.on_host(self)
        if self.needs_x64:
            precision.require_x64("This Oscillation, whose numbers are too fine for float32,")
        return self

    def _times(self, t: Any) -> AnyArray:
        if precision.tracing():
            return jnp.asarray(t, float)
        if self.origins is not None:
            t, _ = seconds(t, float(np.ravel(self.origins)[0]))
        return real_array(t, "t")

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

    def plot_backbone(self, mode: int | None = None) -> "Figure":
        """The frequency and the decay of `backbone` against the amplitude, with their 95% bands."""
        ring = precision.on_host(self)
        return figures.plot_backbone(ring, backbones.chosen_mode(ring, mode))
