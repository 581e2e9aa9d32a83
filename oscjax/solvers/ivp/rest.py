"""Whether an unknown that starts at rest could also leave it, as y' = y^0.9 can from zero (Peano's example).

Two solutions can part only where the equation is not Lipschitz continuous, and only if it drives them apart: a
one-sided Lipschitz condition suffices for uniqueness (Hairer and Wanner II, section IV.12), as for y' = -sqrt(y). So
the rate at which the linearised equation grows is read at two small distances from rest. It is the same at both for a
smooth equation, and greater at the nearer one if it is unbounded. A ratio of rates depends on no unit and no domain.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, AnyArray, Flag, Scalar, finite_or_zero, namespace
from oscjax.equations.analysis.structure import has_root_of_unknowns
from oscjax.equations.analysis.system import Jet, System
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.ivp.history import History
from oscjax.solvers.ivp.radau import rule_for
from oscjax.solvers.ivp.sliding import sliding_switches
from oscjax.solvers.ivp.start import linearized_matrices, slopes_at

_NEAR_ROUNDOFFS = 16  # The nearer distance from a value that is not zero.
_NEAR_ZERO = 1e-100  # That from zero. Its square does not underflow.
_FAR_MULTIPLE = 1024
_MIN_RATE_RATIO = 1.001  # Far above what rounding or a smooth equation gives, and reached by y^0.999.
_MIN_REAL_SHARE = 1e-6  # Of the fastest rate. A smaller real part may be the rounding error of a zero.


def may_rest_at_root(system: System) -> bool:
    """Whether the equation is of a kind that needs this test."""
    return has_root_of_unknowns(system.program.code, len(system.jet_indices))


def first_step(steps: History) -> History:
    """The step that is tested."""
    return jax.tree.map(lambda field: field[0], steps)


def resting_unknowns(system: System, step: History) -> Bool[AnyArray, " unknowns"]:
    """The unknowns whose highest derivatives are zero throughout one step, and not because a slide holds them."""
    highest = step.data[: rule_for(system).count, : len(system.orders)]
    return (highest == 0).all(axis=0) & ~sliding_switches(step.modes).any()


def matrices_beside_rest(system: System, step: History) -> Float[jax.Array, "2 probes n n"]:
    """h times the linearised system's matrix, at the nearer and the farther distance from the resting unknowns."""

    def matrix(t: Scalar, jet: Jet) -> jax.Array:
        return (step.end - step.start) * linearized_matrices(system, t[None], jet)[0]

    return _beside_rest(system, step, matrix)


def slopes_beside_rest(system: System, step: History) -> Float[jax.Array, "2 probes unknowns"]:
    """The same for `start.slopes_at`."""
    return _beside_rest(system, step, functools.partial(slopes_at, system))


def _beside_rest(
    system: System, step: History, read: Callable[[Scalar, Jet], jax.Array]
) -> Float[jax.Array, "2 probes ..."]:
    """A function of a time and a jet, at the nearer and the farther distance from the resting unknowns.

    The probes are on both sides of rest, at the first, the middle and the last node of the step.
    """
    rule = rule_for(system)
    size = step.end - step.start
    nodes = np.array([0, rule.count // 2, rule.count - 1])
    times = step.start + size * rule.points[nodes]
    jets = jnp.tensordot(rule.to_jets(size)[nodes], step.data[:, : len(system.orders)], 1)

    rows, unknowns = jets.shape[1:]
    unequal = 1 + golden_fractions(rows * unknowns).reshape(rows, unknowns)  # So that a difference of unknowns moves.
    unequal[0] = 0  # The highest derivatives are no part of the state.
    direction = unequal * resting_unknowns(system, step)[None]

    def at_node(multiple: Scalar, t: Scalar, jet: Jet) -> jax.Array:
        distances = _NEAR_ROUNDOFFS * EPS * abs(jet) + _NEAR_ZERO
        return read(t, jet + multiple * distances * direction)

    at_each_node = jax.vmap(at_node, (None, 0, 0))
    multiples = np.array([1.0, -1.0, _FAR_MULTIPLE, -_FAR_MULTIPLE])
    readings = jax.vmap(at_each_node, (0, None, None))(multiples, times, jets)
    return readings.reshape(2, -1, *readings.shape[2:])


def grows_without_bound(matrices: Float[AnyArray, "2 probes n n"]) -> Flag:
    """Whether at some probe of `matrices_beside_rest` the rate of growth rises towards rest."""
    xp = namespace(matrices)
    matrices = finite_or_zero(matrices)
    eigenvalues = xp.linalg.eigvals(matrices)
    diagonals = xp.diagonal(matrices, axis1=2, axis2=3)  # Also rates, and a scale even if every eigenvalue is zero.
    fastest = xp.maximum(abs(eigenvalues), abs(diagonals)).max(axis=2, keepdims=True)
    is_growing = eigenvalues.real > _MIN_REAL_SHARE * fastest
    near, far = xp.where(is_growing, eigenvalues.real, 0).max(axis=2)
    return ((far > 0) & (near > _MIN_RATE_RATIO * far)).any()
