"""What one fitted mode does as it rings down: its frequency and decay at each amplitude, and its law of damping."""

import numpy as np
from jaxtyping import Float

from oscjax.core.checks import whole_number
from oscjax.signals.modal_sum import ModalSum
from oscjax.signals.ringdowns import laws

_POINTS = 100
_E_FOLDINGS = 3.0  # How far a linear mode is followed if the result does not hold its samples.

Curves = dict[str, Float[np.ndarray, " points"]]


def chosen_mode(ring: ModalSum, mode: int | None) -> int:
    """`mode`, checked; by default the first nonlinear one, or else the first."""
    if np.ndim(ring.offset):
        raise ValueError("Take one signal of a batch at a time, as in ring[0].backbone().")
    if not ring.modes:
        raise ValueError("This fit has no modes.")
    return int(ring.nonlinear.argmax()) if mode is None else whole_number("mode", mode, 0, int(ring.modes) - 1)


def backbone(ring: ModalSum, mode: int) -> tuple[Curves, Curves]:
    """The curves, by falling amplitude over the range that the record shows, and their standard errors."""
    if not ring.has_ringdown:
        amplitude = ring.amplitude[mode] * np.exp(-ring.decay[mode] * _times_of_ringing(ring, mode))
        constant = np.ones(_POINTS)
        curves = {
            "amplitude": amplitude,
            "frequency": ring.frequency[mode] * constant,
            "decay": ring.decay[mode] * constant,
        }
        return curves, {name: getattr(ring.stderr, name)[mode] * constant for name in ("frequency", "decay")}
    ringdown = ring.ringdown
    assert ringdown is not None
    a = np.linspace(ringdown.values.amplitude[mode].max(), ringdown.lowest[mode], _POINTS)
    curves = {
        "amplitude": ringdown.scale * a,
        "frequency": laws.polynomial(ringdown.values.frequency[mode], a),
        "decay": laws.polynomial(ringdown.values.damping[mode], a) / a,
    }
    errors = {
        "frequency": np.linalg.norm(laws.polynomial(ringdown.deviations.frequency[:, mode, None], a), axis=0),
        "decay": np.linalg.norm(laws.polynomial(ringdown.deviations.damping[:, mode, None], a), axis=0) / a,
    }
    return curves, errors


def _times_of_ringing(ring: ModalSum, mode: int) -> Float[np.ndarray, " points"]:
    """From t0, for a mode of constant decay."""
    if ring.data is None:
        return np.linspace(0, _E_FOLDINGS / (abs(ring.decay[mode]) or 1), _POINTS)
    t = ring.data[0]
    return np.linspace(max(np.nanmin(t), ring.onset), np.nanmax(t), _POINTS) - ring.t0


def damping(ring: ModalSum, mode: int) -> dict[str, tuple[float, float]]:
    """By name, the value and the standard error of each term of -da/dt = dry friction + viscous a + drag a²."""
    if not ring.has_ringdown:
        viscous = (float(ring.decay[mode]), float(ring.stderr.decay[mode]))
        return {laws.DAMPING_TERMS[laws.VISCOUS]: viscous} if any(viscous) else {}
    ringdown = ring.ringdown
    assert ringdown is not None
    units = ringdown.scale ** (1.0 - np.arange(len(laws.DAMPING_TERMS)))
    values = units * ringdown.values.damping[mode]
    errors = units * np.linalg.norm(ringdown.deviations.damping[:, mode], axis=0)
    return {
        name: (float(values[term]), float(errors[term])) for term, name in enumerate(laws.DAMPING_TERMS) if values[term]
    }
