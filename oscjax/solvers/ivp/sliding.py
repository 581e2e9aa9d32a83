"""The smooth equation that holds between two events, with Filippov's sliding modes (Filippov, Differential Equations
with Discontinuous Righthand Sides, 1988; Hairer, Nørsett and Wanner I, section II.6).

Where both sides of a jump push the solution back to it, as dry friction does at rest, the equation is the convex
combination (1 - λ) F_a + λ F_b of the two sides. The weight λ is one more unknown, which keeps the event value at zero.
Several slides add their parts λ (F_b - F_a).

So a march's *modes* have a row for side a, and then one for each possible slide's side b, which equals the first while
that slide is not in use. Its jets have a column for each unknown, and then one for each λ.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, Scalar
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import Jet, System
from oscjax.solvers.ode.residuals import Equation

Modes: TypeAlias = Float[AnyArray, "1+slides switches"]

# What a slide holds still is rounding error with no size of its own. It counts as this fraction of its earlier peak.
HELD_FRACTION = 1e-4

MAX_ARRAY_SLIDES = 32  # Each possible slide costs a further unknown, and a further evaluation of all the equations.

# Pulls λ towards a half, too weakly to matter unless both sides agree, as those of sign(y)*sqrt(abs(y)) do at zero.
_WEIGHT_REGULARIZATION = 1e-150


def max_slides(system: System) -> int:
    """How many slides there can be at once: one for each jump that depends on the unknowns, up to their number.

    Arrays that jump in more places get none, so that a solution which would slide is refused as chattering.
    """
    switches = switches_of(system)
    surfaces = set(switches.event_group[switches.is_jump & ~switches.time_only])
    slides = min(len(surfaces), len(system.orders))
    return 0 if system.has_arrays and slides > MAX_ARRAY_SLIDES else slides


def column_orders(system: System) -> tuple[int, ...]:
    """The order of each column of a march's jets. The weights λ are algebraic."""
    return system.orders + (0,) * max_slides(system)


def modes_shape(system: System) -> tuple[int, int]:
    """The shape of a march's modes."""
    return 1 + max_slides(system), len(switches_of(system).time_only)


def sliding_switches(modes: Modes) -> Bool[AnyArray, "slides switches"]:
    """For each possible slide, the switches that it runs along."""
    return modes[1:] != modes[:1]


def equation_in_modes(system: System, modes: Modes, peaks: Jet | float = 0.0) -> Equation:
    """The equation with its switches held at `modes`, and one more residual for each possible slide.

    `peaks` are the jet's largest magnitudes so far, by which rounding is judged during a slide.
    """
    slides = max_slides(system)

    def one_sided(t: Scalar, jet: Jet, magnitudes: Jet | None = None) -> Instrumented:
        return evaluate_instrumented(system, t, jet, magnitudes, modes[0])

    def combined(t: Scalar, jet: Jet, magnitudes: Jet | None = None) -> Instrumented:
        if magnitudes is not None:
            magnitudes = magnitudes + HELD_FRACTION * sliding_switches(modes).any() * peaks
        sides = jax.vmap(lambda side: evaluate_instrumented(system, t, jet, magnitudes, side))(modes)
        return _convex_combination(sides, sliding_switches(modes), jet[0, -slides:])

    return combined if slides else one_sided


def _convex_combination(
    sides: Instrumented, along: Bool[jax.Array, "slides switches"], weights: Float[jax.Array, " slides"]
) -> Instrumented:
    """Filippov's equation, from the equation on each of `sides`. A slide that is not in use has the equation λ = 0."""
    in_use = along.any(axis=1)
    surface = jnp.argmax(along, axis=1)
    first_side: Instrumented = jax.tree.map(lambda field: field[0], sides)

    jumps = jnp.where(in_use[:, None], sides.residual[1:] - first_side.residual[None], 0)
    residual = first_side.residual + (weights[:, None] * jumps).sum(axis=0)
    jump_roundoff = abs(jumps) + jnp.where(in_use[:, None], sides.roundoff[1:], 0)
    roundoff = first_side.roundoff + jump_roundoff.sum(axis=0)

    constraints = first_side.event_values[surface] + _WEIGHT_REGULARIZATION * (weights - 0.5)
    return first_side._replace(
        residual=jnp.append(residual, jnp.where(in_use, constraints, weights)),
        roundoff=jnp.append(roundoff, jnp.where(in_use, first_side.event_roundoff[surface], 1)),
        event_roundoff=jnp.where(along.any(axis=0), jnp.inf, first_side.event_roundoff),  # Such a value is all noise.
    )
