"""An ODE's residuals at the nodes of one interval, with their Jacobians."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.arrays import EPS, AnyArray, Scalar, finite_or_zero, namespace
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.equations.analysis.system import Jet
from oscjax.solvers.ode.collocation import END, START, Data, Rule

# The effect of rounding is sampled by this many random perturbations. Each costs one more right-hand side.
PERTURBATIONS = 6

# Newton's method takes its last step from residuals within this many times their rounding error. Convergence is
# quadratic, so that step ends at rounding level.
CONVERGED_ROUNDOFFS = 1e4

NOISE_ROUNDOFFS = 4.0  # A value within this many times its rounding error is noise: it has no size or sign to trust.
TYPICAL_ROUNDING = 0.5  # A rounding error's typical size, as a share of its bound.
JITTER = 2 * EPS  # The least relative change that alters every float, and so the rounding of what is computed from it.

# A function of t, a jet and, if its rounding error is wanted, the magnitudes that the jet was summed from.
Equation: TypeAlias = Callable[..., Instrumented]


def node_times(rule: Rule, start: Scalar, end: Scalar) -> tuple[Float[AnyArray, " points"], Float[AnyArray, " points"]]:
    """The nodes and check points of an interval, and how far rounding has left each short of its place.

    The shortfall is the error term of Dekker's Fast2Sum (1971). It matters where t is large beside the interval.
    """
    offsets = (end - start) * rule.points[:START]
    t = start + offsets
    return t, (start - t) + offsets


def evaluate_at(
    equation: Equation, t: Scalar, shortfall: Scalar, jet: Jet, magnitudes: Jet | None = None
) -> Instrumented:
    """The equation at t + shortfall, to first order in the shortfall."""

    def residual(t: Scalar) -> tuple[jax.Array, Instrumented]:
        evaluated = equation(t, jet, magnitudes)
        return evaluated.residual, evaluated

    _, change, evaluated = jax.jvp(residual, (t,), (shortfall,), has_aux=True)
    return evaluated._replace(residual=evaluated.residual + finite_or_zero(change))


def linearize_at(
    equation: Equation, t: Scalar, shortfall: Scalar, jet: Jet, magnitudes: Jet
) -> tuple[Instrumented, Float[jax.Array, "unknowns rows unknowns"]]:
    """What `evaluate_at` gives, and the residuals' Jacobian by the jet.

    That is taken apart from the derivative by t, which may overflow where a source saturates, and would spoil it.
    """
    by_jet = jax.jacfwd(lambda jet: equation(t, jet).residual)(jet)
    return evaluate_at(equation, t, shortfall, jet, magnitudes), finite_or_zero(by_jet)


def beyond_rounding(defects: AnyArray, roundoff: AnyArray) -> AnyArray:
    """The part of the defects that rounding cannot explain, and that a shorter interval would therefore reduce."""
    noise = NOISE_ROUNDOFFS * roundoff
    return defects - namespace(defects).clip(defects, -noise, noise)


def collocation_residuals(
    equation: Equation, rule: Rule, start: Scalar, end: Scalar, data: Data
) -> tuple[Float[jax.Array, "nodes unknowns"], Jet]:
    """An interval's residuals at its nodes, and the jet at its end."""
    jets = jnp.tensordot(rule.to_jets(end - start), data, 1)
    times, _ = node_times(rule, start, end)
    at_nodes = jax.vmap(equation)(times[: rule.count], jets[: rule.count])
    return at_nodes.residual, jets[END]


def edge_condition(equation: Equation, event: Scalar, t: Scalar, jet: Jet, fixed: Scalar) -> Scalar:
    """What is zero at the edge t of an interval: the event value of switch `event`, or t - `fixed` if `event` is -1."""
    conditions = jnp.append(equation(t, jet).event_values, t - jax.lax.stop_gradient(fixed))
    return conditions[event.astype(int)]
