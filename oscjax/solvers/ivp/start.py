"""The start of an initial-value problem, and the tests of whether exactly one solution leaves it.

Nonlinear conditions may allow several states, and an implicit equation several values of its highest derivatives. Both
are looked for by Newton's method from several starting points. A singular point may also leave a mode free, or admit
no solution with the given values.

Each test is a pure function. Those that evaluate the equation need JAX, and the rest run in NumPy or in JAX.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, AnyArray, Flag, Scalar, finite_or_zero, namespace
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.instrumented import evaluate_instrumented
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.structure import conditions_needed, is_linear
from oscjax.equations.analysis.system import (
    Jet,
    State,
    System,
    as_jet,
    highest_derivatives,
    is_normal_form,
    state_indices,
)
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.ivp.history import History
from oscjax.solvers.ivp.radau import rule_for

# Two roots are distinct if they differ by more than all of these.
_DISTINCT_FRACTION = 1e-6  # Newton's method finds a double root only to about the square root of rounding.
_DISTINCT_ROUNDOFFS = 100
_DISTINCT_FROM_ZERO = 1e-30  # Towards a multiple root at zero, it stops at some tiny value.

_SEARCH_MAGNITUDES = (0, 1, 1e-3, 1e3, 1e-8, 1e8)  # Nothing tells the size of a highest derivative in advance.

# Frobenius's exponents are read at two places beside a singular point.
_NEAR_FRACTION = 1e-14  # Of the way to the end. So near, the leading term of each coefficient is all that counts.
_NEAR_ROUNDOFFS = 1e3  # The distance from the start must keep a few digits.
_FAR_MULTIPLE = 64
_MAX_REGULAR_RATIO = 1.1  # The scaled matrix is constant near a regular singular point, and grows at an irregular one.
_MIN_FREE_EXPONENT = 0.01  # A smaller one is a zero that was not read exactly.

_MAX_SMOOTH_CHANGE = 1e-4  # Between the two places. A pole or a root changes a slope by a large share of itself.

# A state that does not suit a singular point is left within the first few steps, which are then the shortest allowed.
_JUMP_STEPS = 3
_MIN_STEPS_AFTER_JUMP = 10
_JUMP_STEP_OF_SPAN = 2e-40
_JUMP_STEP_ROUNDOFFS = 16
_JUMP_OF_VALUE = 1e-3  # A jump exceeds this fraction of the initial value, plus one of these of the largest value:
_JUMP_OF_PEAK = 1e-9
_JUMP_OF_PEAK_FROM_ZERO = 0.1  # A solution such as t^0.1 leaves zero almost at once, without any jump.


class Roots(NamedTuple):
    """What a search from several starting points found.

    Attributes:
        exists: Whether any search ended at a finite root.
        first: The first such root.
        rival: Another that differs from it, if there is one.
        differs: The entries in which it does. None do if the root is unique.
    """

    exists: Flag
    first: Float[AnyArray, " n"]
    rival: Float[AnyArray, " n"]
    differs: Bool[AnyArray, " n"]


def state_guesses(form: Form, guess: State | None) -> list[State | None]:
    """The starting points from which to solve the conditions."""
    if guess is not None or is_linear(form.conditions):
        return [guess]
    return [np.full(conditions_needed(form), sign) for sign in (1.0, -1.0)]


def compare_roots(roots: Float[AnyArray, "searches n"], uncertainties: Float[AnyArray, "searches n"] | None) -> Roots:
    """Tells distinct roots from the same root found twice. A search that failed gives a row that is not finite."""
    xp = namespace(roots)
    is_found = xp.isfinite(roots).all(axis=1)
    first = xp.argmax(is_found)
    allowed = _DISTINCT_FRACTION * abs(roots[first]).max()
    if uncertainties is not None:
        allowed = allowed + uncertainties + uncertainties[first][None]
    differs = is_found[:, None] & (abs(roots - roots[first][None]) > allowed)
    rival = xp.argmax(differs.any(axis=1))
    return Roots(is_found.any(), roots[first], roots[rival], differs[rival])


def branch_guesses(system: System, guess: Float[AnyArray, " unknowns"] | None) -> Float[AnyArray, "searches unknowns"]:
    """The starting points from which to solve an implicit equation for its highest derivatives.

    They have many magnitudes and several patterns of signs. A `guess` takes the place of each, which keeps the shape.
    """
    equal = np.ones(len(system.orders))
    mixed = np.random.RandomState(0).uniform(-1, 1, len(system.orders))
    directions = (equal, mixed, -equal, -mixed)
    guesses = np.array([size * direction for size in _SEARCH_MAGNITUDES for direction in directions])
    return guesses if guess is None else namespace(guess).broadcast_to(guess, guesses.shape)


def search_branches(
    system: System, t: Scalar, state: State, guesses: Float[AnyArray, "searches unknowns"]
) -> tuple[Float[jax.Array, "searches unknowns"], Float[jax.Array, "searches unknowns"]]:
    """The highest derivatives that Newton's method finds from each of `guesses`, and how uncertain they are."""

    def search(guess: jax.Array) -> tuple[jax.Array, jax.Array]:
        jet = as_jet(system.orders, state, highest_derivatives(system, t, state, guess))
        by_highest = abs(_jacobian(system, t, jet)[:, 0])
        roundoff = EPS * evaluate_instrumented(system, t, jet, abs(jet)).roundoff
        shifts = finite_or_zero((roundoff[:, None] / by_highest).min(axis=0))
        return jet[0], _DISTINCT_ROUNDOFFS * shifts + _DISTINCT_FROM_ZERO / 2

    return jax.vmap(search)(guesses)


def first_highest(branches: Roots, guess: Float[AnyArray, " unknowns"] | None) -> Float[AnyArray, " unknowns"]:
    """The highest derivatives to set out with. A singular start may have no root, and yet the first step succeed."""
    return namespace(branches.first).where(branches.exists, branches.first, 1.0 if guess is None else guess)


def places_beside(start: Scalar, end: Scalar) -> Float[AnyArray, " 2"]:
    """The nearer and the farther place at which `free_exponent` reads the equation."""
    xp = namespace(start, end)
    distance = xp.maximum(_NEAR_FRACTION * abs(end - start), _NEAR_ROUNDOFFS * EPS * abs(start))
    return start + xp.sign(end - start) * distance * np.array([1, _FAR_MULTIPLE])


def linearized_matrices(system: System, times: Float[AnyArray, " times"], jet: Jet) -> Float[jax.Array, "times n n"]:
    """The `state_matrices` about one jet at several times."""
    return state_matrices(system, jax.vmap(lambda t: _jacobian(system, t, jet))(times))


def slopes_at(system: System, t: Scalar, jet: Jet) -> Float[jax.Array, " unknowns"]:
    """The residuals' derivative in one generic direction. Where that does not change, nor does their Jacobian."""
    direction = 1 + golden_fractions(jet.size).reshape(jet.shape)
    return jax.jvp(lambda jet: evaluate_instrumented(system, t, jet).residual, (jet,), (direction,))[1]


def are_alike(near: Float[np.ndarray, "..."], far: Float[np.ndarray, "..."]) -> bool:
    """Whether the `slopes_at` two distances from a point agree, so that the equation is not singular there.

    This spares a large system the eigenvalues of its full matrix.
    """
    return bool((abs(near - far) <= _MAX_SMOOTH_CHANGE * abs(far)).all())


def free_exponent(system: System, distances: Float[AnyArray, " 2"], matrices: Float[AnyArray, "2 n n"]) -> Scalar:
    """At a regular singular start, a power r such that (t - start)^r can be added without changing the state there.

    It is zero if there is none. Frobenius's exponents are the eigenvalues of the linearised system in the variables
    (t - start)^k y^(k) (Coddington and Levinson, Theory of Ordinary Differential Equations, chapter 4).

    Args:
        system: The equation.
        distances: Those of `places_beside` from the start.
        matrices: The `linearized_matrices` at those places.
    """
    xp = namespace(matrices)
    rows, columns = state_indices(system.orders)
    entries = (rows - 1) * len(system.orders) + columns
    of_state = matrices[:, entries[:, None], entries]
    powers = (1 + rows[None] - rows[:, None])[None]
    scaled = of_state * distances[:, None, None] ** powers - np.diag(rows - 1)[None]

    near, far = abs(scaled).max(axis=(1, 2))
    is_regular = xp.isfinite(scaled).all() & (near <= _MAX_REGULAR_RATIO * far)
    # In these variables, a positive exponent is a mode that leaves even the last entry of the state at zero.
    exponent = xp.linalg.eigvals(finite_or_zero(scaled)).real.max(axis=1).min()
    return xp.where(is_regular & (exponent > _MIN_FREE_EXPONENT), exponent + max(system.orders) - 1, 0.0)


def jumps_at_start(system: System, steps: History, span: Scalar) -> Bool[AnyArray, " state"]:
    """The entries of the state that leave their initial values at once, as when these do not suit a singular point.

    `steps` are those of one march, which steps of zero length may pad. An equation in normal form has no such point,
    however steeply its solution sets out.
    """
    xp = namespace(steps.data)
    if len(steps.start) < _MIN_STEPS_AFTER_JUMP or is_normal_form(system):
        return xp.zeros(sum(system.orders), bool)
    sizes = abs(steps.end - steps.start)
    shortest = xp.maximum(_JUMP_STEP_OF_SPAN * span, _JUMP_STEP_ROUNDOFFS * EPS * abs(steps.start[0]))
    began_at_shortest = (sizes[0] <= shortest) & (sizes[_MIN_STEPS_AFTER_JUMP - 1] > 0)

    rows, columns = state_indices(system.orders)
    states = steps.data[:, rule_for(system).count + rows - 1, columns]
    of_peak = xp.where(states[0] == 0, _JUMP_OF_PEAK_FROM_ZERO, _JUMP_OF_PEAK)
    allowed = _JUMP_OF_VALUE * abs(states[0]) + of_peak * abs(states).max(axis=0)
    return began_at_shortest & (abs(states[_JUMP_STEPS] - states[0]) > allowed)


def _jacobian(system: System, t: Scalar, jet: Jet) -> Float[jax.Array, "unknowns rows unknowns"]:
    return jax.jacfwd(lambda jet: evaluate_instrumented(system, t, jet).residual)(jet)
