"""One step of Dormand and Prince's method of order 8, with its dense output of order 7 (Hairer, Nørsett and Wanner I,
section II.10). It is applied to a whole bundle, so the sensitivities are the exact derivatives of the step.

The tableau is SciPy's, since that of `ivp.explicit` lacks the four stages that only the dense output needs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.polynomial import Polynomial
from scipy.integrate import DOP853

from oscjax.core.arrays import TINY, AnyArray, Scalar
from oscjax.core.kernels import fused_max, fused_sum
from oscjax.equations.analysis.system import System
from oscjax.solvers.driven.field import Bundle, Modes, along_bundle, instrumented, rates
from oscjax.solvers.ode.features import pulse_risks

ORDER = 8
DEGREE = 7
_STAGES = 16
_THIRD_ORDER_WEIGHT = 0.01  # Of the square of that estimate, as in Hairer's code.


def _padded(rows: np.ndarray) -> Float[np.ndarray, "rows stages"]:
    rows = np.atleast_2d(rows)
    return np.pad(rows, ((0, 0), (0, _STAGES - rows.shape[1])))


def _dense_weights() -> Float[np.ndarray, "degree stages"]:
    """The stages' weights in the coefficients of s to s⁷, where s runs from 0 to 1 over the step."""
    (change,) = _padded(DOP853.B)
    first, last = np.eye(_STAGES)[[0, DOP853.n_stages]]
    nested = [change, first - change, 2 * change - first - last, *DOP853.D]
    # Hairer writes the polynomial in the basis s, s(1 - s), s²(1 - s), s²(1 - s)², and so on.
    basis = [Polynomial([0, 1]) ** (1 + k // 2) * Polynomial([1, -1]) ** ((k + 1) // 2) for k in range(DEGREE)]
    powers = np.array([np.pad(member.coef, (0, DEGREE - member.degree())) for member in basis])
    return powers[:, 1:].T @ np.array(nested)


_MATRIX = np.vstack([_padded(DOP853.A), _padded(DOP853.B), _padded(DOP853.A_EXTRA)])
_NODES = np.concatenate([DOP853.C, [1.0], DOP853.C_EXTRA])
_RISING = np.argsort(_NODES).astype(np.int32)
_SUMS = np.vstack([_padded(DOP853.B), _padded(DOP853.E5), _padded(DOP853.E3), _dense_weights()])


class Step(NamedTuple):
    """A trial step.

    Attributes:
        slope: The bundle's rate at its start.
        end: The bundle at its end.
        series: The coefficients of s to s⁷ in the bundle's change.
        fifth: The difference from a solution of order 5, and `third` that from one of order 3.
        pulse_risk: Above 1, a narrow pulse could lie between two stages.
    """

    slope: Bundle
    end: Bundle
    series: Float[jax.Array, "degree state 1+directions"]
    fifth: Bundle
    third: Bundle
    pulse_risk: Scalar


def trial_step(system: System, constants: tuple[str, ...], t: Scalar, h: Scalar, bundle: Bundle, modes: Modes) -> Step:
    """From `bundle` at the time t, with the `modes` held."""

    def stage(slopes: jax.Array, tableau: tuple[AnyArray, ...]) -> tuple[jax.Array, jax.Array]:
        index, node, weights = tableau
        time = t + node * h
        # The slopes of later stages are still zero.
        inner = bundle + h * fused_sum(slopes * weights[:, None, None], [0])
        slope = along_bundle(lambda system, x: rates(system, time, x, modes), system, constants, inner)
        pulses = instrumented(system, time, inner[:, 0], modes.held).pulse_arguments
        return jax.lax.dynamic_update_index_in_dim(slopes, slope, index, 0), pulses

    tableau = (np.arange(_STAGES, dtype=np.uint32), _NODES, _MATRIX)
    slopes, pulses = jax.lax.scan(stage, jnp.zeros((_STAGES, *bundle.shape)), tableau)
    sums = h * fused_sum(slopes[:, None] * _SUMS.T[:, :, None, None], [0])
    risk = fused_max(pulse_risks(pulses[_RISING]), [0, 1]) if pulses.size else 0.0
    return Step(slopes[0], bundle + sums[0], sums[3:], sums[1], sums[2], risk)


def euler_step(step: Step, h: Scalar, bundle: Bundle) -> Step:
    """Euler's step from the same start, which needs the equation nowhere else."""
    change = h * step.slope
    return step._replace(end=bundle + change, series=jnp.pad(change[None], ((0, DEGREE - 1), (0, 0), (0, 0))))


def error_ratios(step: Step, allowed: Bundle) -> Float[jax.Array, " 1+directions"]:
    """For each column, the two embedded estimates over what is `allowed`, combined to vary as the eighth power of h."""
    fifth = fused_max(abs(step.fifth) / allowed, [0])
    third = fused_max(abs(step.third) / allowed, [0])
    return fifth / jnp.sqrt(1 + _THIRD_ORDER_WEIGHT * (third / (fifth + TINY)) ** 2)


def change_up_to(series: Float[jax.Array, "degree ..."], s: Scalar) -> jax.Array:
    """The dense output's change from the start of the step to the fraction s of it."""
    change = series[-1] * s
    for power in reversed(range(DEGREE - 1)):  # Horner's rule.
        change = (change + series[power]) * s
    return change
