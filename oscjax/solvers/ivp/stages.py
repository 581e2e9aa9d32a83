"""What the two ways of solving a collocation step's equations share: their task, their result, and its errors.

The local error is estimated by defect correction (Stetter, 1978): it is the linearised equation's response to the
defect, which is the residual between the nodes. That response and the perturbations are further right-hand sides of
Newton's linear system, so they need no factorisation of their own.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, AnyArray, Flag, Scalar, finite_or_zero
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.equations.analysis.system import System
from oscjax.solvers.ivp.perturbations import IS_COHERENT, Perturbations
from oscjax.solvers.ode.collocation import Data, Rule
from oscjax.solvers.ode.residuals import Equation

Sides: TypeAlias = Float[jax.Array, "nodes columns sides"]  # Right-hand sides of Newton's linear system, or solutions.

# Beside the data, or a correction of them, a last axis holds the local error and the perturbations.
SOLUTION = 0
LOCAL_ERROR = 1
PERTURBED = slice(2, None)

MAX_GROWTH_PER_NODE = 0.5  # A step follows an instability through this many powers of e for each node.
# One rounding's root mean square is a fifth of what the running bound counts for it, and that of a sum of them is less.
_RMS_ROUNDING = 0.25
_RESOLVED_EVENT_ROUNDOFFS = 1e8  # An event value below this many times its rounding error need not be resolved.


class StageEquations(NamedTuple):
    """The collocation equations of one step from `start` to `end`.

    Attributes:
        system: The problem, for its structure.
        equation: Its residuals, with any switches held.
        guess: The data of Euler's step, which keeps the highest derivatives constant.
        perturbations: From the highest derivatives that the step finds at `start` to the perturbations there.
        signs: Random signs, with which the perturbations take up this step's errors.
    """

    system: System
    equation: Equation
    rule: Rule
    start: Scalar
    end: Scalar
    guess: Data
    perturbations: Callable[[jax.Array], Perturbations]
    signs: Float[jax.Array, "nodes columns perturbations"]


class Collocation(NamedTuple):
    """What only collocation has to say of a step.

    Attributes:
        data: The step's polynomials; see `ode.collocation`.
        defects: The residuals at the check points.
        solve: Solves Newton's linear system well enough for an estimate.
    """

    data: Data
    defects: Float[AnyArray, "nodes columns"]
    solve: Callable[[Sides], Sides]


class Stages(NamedTuple):
    """The solution of `StageEquations`. The fields that `step.Step` has too mean the same.

    Attributes:
        errors: The local error and then each perturbation, in the form of data.
        overreach: Pulses are left out of it.
        pulse_arguments: At the nodes, and then at the check points.
    """

    collocation: Collocation
    errors: Float[AnyArray, "data columns 1+perturbations"]
    converged: Flag
    laboured: Flag
    overreach: Scalar
    pulse_arguments: Float[AnyArray, "2*nodes arguments"]
    event_value_error: Scalar


def interpolation_defects(rule: Rule, samples: Float[jax.Array, "2*nodes n"]) -> Float[jax.Array, "nodes n"]:
    """From samples at the nodes and check points: how far the latter lie from the polynomial through the former."""
    interpolated = contract(rule.to_check_points[:, :, None], samples[None, : rule.count], axis=1)
    return samples[rule.count :] - interpolated


def errors_taken_up(
    rule: Rule,
    defects: Float[jax.Array, "nodes columns"],
    roundoff: Float[jax.Array, "nodes columns"],
    signs: Float[jax.Array, "nodes columns perturbations"],
    bias: Float[jax.Array, "nodes columns"] | float = 0.0,
) -> Float[jax.Array, "nodes columns perturbations"]:
    """The residuals at the nodes with which this step's errors drive each perturbation.

    Most of the defect is orthogonal to the step's polynomials and leaves no error at the end, so only its projection
    counts. Rounding counts as a `bias` for the first perturbation: the residuals that a relative change of EPS in the
    highest derivatives makes. For the rest it counts as noise.
    """
    lasting_defects = contract(rule.projection[:, :, None], defects[None], axis=1)
    coherent = (lasting_defects + bias)[..., None]
    random = lasting_defects[..., None] * signs[:1] + _RMS_ROUNDING * roundoff[:, :, None] * signs
    return jnp.where(IS_COHERENT[None, None], coherent, random)


def event_value_error(rule: Rule, evaluated: Instrumented) -> Scalar:
    """The largest error of a polynomial through an event function's values at the nodes, relative to their size."""
    errors = abs(interpolation_defects(rule, evaluated.event_values))
    sizes = abs(evaluated.event_values) + _RESOLVED_EVENT_ROUNDOFFS * EPS * evaluated.event_roundoff
    return jnp.max(finite_or_zero(errors / sizes.max(axis=0, keepdims=True)), initial=0)


def contract(a: jax.Array | np.ndarray, b: jax.Array, axis: int) -> jax.Array:
    """The sum of a * b along an axis. XLA fuses this with its neighbours, as it does not a matrix product."""
    return jnp.sum(a * b, axis=axis)
