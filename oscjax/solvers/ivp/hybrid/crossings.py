"""Locating the first event or switch in a step, on its polynomials (Hairer, Nørsett and Wanner I, section II.6).

Each watched function has a *margin*: its distance from zero, which is negative once it has changed sides. A change is
*clear* when the margin is below minus its rounding error.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Integer, Scalar, finite_or_zero
from oscjax.equations.analysis.hybrid import HybridSystem
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.solvers.ivp.hybrid import sampling
from oscjax.solvers.ivp.hybrid.directions import PERTURBATION, VALUE, Directions
from oscjax.solvers.ivp.hybrid.sampling import POINTS, largest
from oscjax.solvers.ivp.hybrid.statement import HybridProblem
from oscjax.solvers.ivp.hybrid.step import Task
from oscjax.solvers.ode.features import pulse_risks

_CLEAR_ROUNDOFFS = 4.0  # Beyond so many times its rounding error, a value's sign is certain.
_AIM = 1.5  # The search closes in on a margin of minus this times the noise, which is clear and next to zero.
_MAX_ITERATIONS = 80  # Enough to bisect down to rounding.
_RESOLUTION = 1e-4  # Relative error of a polynomial through the samples that still shows every change of sign.
_NEAR_ZERO = 10 * _RESOLUTION  # Of its change in the step: a minimum below this may be below zero.
_GRAZE_ITERATIONS = 5  # Of Newton's method for a minimum, which lies between two samples.


class Sampled(NamedTuple):
    """The watched functions at a step's points, and what else the equations show there.

    Attributes:
        functions: Their values.
        values: The same, but for a switch its margin.
        roundoff: Their largest rounding errors, without that of the time.
        noise: Below this, a value's sign is not certain.
        modes: The modes that the switches would take at the start.
        residual_roundoff: That of the equations, in units of EPS.
        overreach: The step size over the largest in which no pulse can hide.
    """

    functions: Float[jax.Array, "watched points"]
    values: Float[jax.Array, "watched points"]
    roundoff: Float[jax.Array, " watched"]
    noise: Float[jax.Array, " watched"]
    modes: Float[jax.Array, " switches"]
    residual_roundoff: Float[jax.Array, " unknowns"]
    overreach: Scalar


class Located(NamedTuple):
    """The first clear change in a step.

    Attributes:
        fraction: Where it is, as a fraction of the step.
        index: Its watched function.
        slope: That of its function there, per step.
        are_due: The functions that change there, as far as rounding lets that be told.
        modes: The modes of the switches just after it.
    """

    fraction: Scalar
    index: Integer
    slope: Scalar
    are_due: Bool[AnyArray, " watched"]
    modes: Float[AnyArray, " switches"]


class _Search(NamedTuple):
    """Nothing has changed at `before`, and something has at `located.fraction`. The next try is at `trial`."""

    before: Scalar
    trial: Scalar
    located: Located
    count: Scalar
    is_open: Flag


def sample(system: HybridSystem, task: Task, columns: Float[jax.Array, "columns points"]) -> Sampled:
    times = task.times[VALUE]
    sizes = largest(columns)
    evaluated = jax.vmap(lambda t, each: system.watched(t, each, task.modes, sizes), (0, 1))(times, columns)
    unknowns = len(system.orders)
    values = jax.vmap(lambda each: _watched_values(system, each, task.modes), out_axes=1)(evaluated)
    bounds = jnp.concatenate([evaluated.roundoff[:, unknowns:], finite_or_zero(evaluated.event_roundoff)], axis=1)
    roundoff = EPS * largest(bounds.T)
    functions = jax.vmap(lambda each: _functions(system, each), out_axes=1)(evaluated)
    of_time = EPS * abs(times[-1]) / task.size[VALUE] * largest(functions - functions[:, :1])
    return Sampled(
        functions=functions,
        values=values,
        roundoff=roundoff,
        noise=_CLEAR_ROUNDOFFS * (roundoff + finite_or_zero(of_time)) + TINY,
        modes=evaluated.modes[0],
        residual_roundoff=largest(evaluated.roundoff[:, :unknowns].T),
        overreach=largest(pulse_risks(evaluated.pulse_arguments).ravel()),
    )


def resolution_ratio(sampled: Sampled) -> Scalar:
    """How badly the samples resolve the watched functions, over what is allowed."""
    tail, _ = sampling.tail_and_decay(sampling.series_of_change(sampled.functions))
    return largest(tail / (_RESOLUTION * largest(sampled.functions) + sampled.noise / _RESOLUTION))


def first_graze(margins: Float[jax.Array, "watched points"], noise: Float[jax.Array, " watched"]) -> Scalar:
    """The fraction at which a margin first has a minimum near zero that the samples miss. Without one it is 1."""
    change = margins - margins[:, :1]
    slopes = sampling.transformed(sampling.TO_SLOPES, change)
    before, after = margins[:, :-1], margins[:, 1:]
    first_change = jnp.min(jnp.where((margins < -noise[:, None]).any(axis=0), POINTS, np.inf))
    is_unchanged = (POINTS[:-1] < first_change)[None] & (after >= -noise[:, None])
    near_zero = _NEAR_ZERO * largest(change)[:, None]
    lower_bound = jnp.maximum(before + slopes[:, :-1] * np.diff(POINTS), after - slopes[:, 1:] * np.diff(POINTS))
    is_suspect = is_unchanged & (slopes[:, :-1] < 0) & (slopes[:, 1:] > 0) & (lower_bound < near_zero)

    def among_suspects() -> Scalar:
        of_slopes = sampling.series_of_change(slopes)

        def newton(_: object, fractions: jax.Array) -> jax.Array:
            slope_at = functools.partial(sampling.values_at, slopes[:, 0], of_slopes)
            slope, curvature = jax.jvp(slope_at, (fractions,), (jnp.ones_like(fractions),))
            return jnp.clip(fractions - slope / curvature, POINTS[:-1], POINTS[1:])

        middles = jnp.broadcast_to((POINTS[:-1] + POINTS[1:]) / 2, before.shape)
        fractions = jax.lax.fori_loop(0, _GRAZE_ITERATIONS, newton, middles)
        least = sampling.values_at(margins[:, 0], sampling.series_of_change(margins), fractions)
        is_missed = (least < near_zero) & (least < jnp.minimum(before, after) / 2 - noise[:, None] / 2)
        return jnp.min(jnp.where(is_suspect & is_missed & (fractions > 0), fractions, 1))

    return jax.lax.cond(is_suspect.any(), among_suspects, lambda: jnp.ones(()))


def locate(
    system: HybridSystem,
    task: Task,
    columns: Float[jax.Array, "columns points"],
    series: Float[jax.Array, "columns terms"],
    sampled: Sampled,
    sides: Float[jax.Array, " watched"],
    are_changed: Bool[jax.Array, "watched points"],
) -> Located:
    """Newton's method, safeguarded by bisection, between the last sample without a change and the first with one."""
    first = jnp.maximum(jnp.argmax(are_changed.any(axis=0)), 1)
    candidates = are_changed[:, first]
    start = task.times[VALUE, 0]
    h = task.size[VALUE]
    narrowest = 2 * EPS * abs(start) / h + EPS / 16

    def margins_at(fraction: Scalar) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        evaluated = system.watched(
            start + fraction * h, sampling.values_at(columns[:, 0], series, fraction), task.modes
        )
        return (sides * _watched_values(system, evaluated, task.modes), _functions(system, evaluated)), evaluated.modes

    def narrow(search: _Search) -> _Search:
        (margins, _), (slopes, own_slopes), modes = jax.jvp(margins_at, (search.trial,), (jnp.ones(()),), has_aux=True)
        excess = jnp.where(candidates, margins / sampled.noise + _AIM, np.inf)
        index = jnp.argmin(excess).astype(np.int32)
        has_changed = (excess[index] < _AIM - 1) | (search.count == 0)
        here = Located(search.trial, index, own_slopes[index], candidates & (margins < sampled.noise), modes)
        located = jax.tree.map(lambda new, old: jnp.where(has_changed, new, old), here, search.located)
        before = jnp.where(has_changed, search.before, search.trial)

        newton = search.trial - excess[index] * sampled.noise[index] / slopes[index]
        trial = jnp.where((before < newton) & (newton < located.fraction), newton, (before + located.fraction) / 2)
        is_found = (has_changed & (excess[index] > 1 - _AIM)) | (located.fraction - before <= narrowest)
        return _Search(before, trial, located, search.count + 1, ~is_found & (search.count < _MAX_ITERATIONS))

    after = jnp.asarray(POINTS)[first]
    unlocated = Located(after, np.int32(0), np.float64(0), candidates, jnp.asarray(task.modes))
    whole = _Search(jnp.asarray(POINTS)[first - 1], after, unlocated, np.float64(0), np.True_)
    return jax.lax.while_loop(lambda search: search.is_open, narrow, whole).located


def polished(
    directions: Directions,
    task: Task,
    first: Float[jax.Array, "directions columns"],
    series: Float[jax.Array, "directions columns terms"],
    located: Located,
    roundoff: Scalar,
    is_crossing: Flag,
) -> Float[jax.Array, " directions"]:
    """The fraction at which the located function is zero, with its derivatives if that `is_crossing` of zero.

    Each step of Newton's method with the slope held settles one more level of derivatives.
    """

    def value(
        problem: HybridProblem, start: Scalar, h: Scalar, first: jax.Array, series: jax.Array, fraction: Scalar
    ) -> Scalar:
        system = problem.system.reaching_history(task.in_history)
        evaluated = system.watched(start + fraction * h, sampling.values_at(first, series, fraction), task.modes)
        return _functions(system, evaluated)[located.index]

    def improved(_: object, fraction: jax.Array) -> jax.Array:
        return fraction - directions.of(value, task.times[:, 0], task.size, first, series, fraction) / located.slope

    guess = located.fraction * directions.only(VALUE)
    fraction = jax.lax.fori_loop(0, len(directions.shape), improved, guess)
    uncertainty = jnp.where(fraction[PERTURBATION] < 0, -1, 1) * roundoff / abs(2 * located.slope)
    fraction += directions.only(PERTURBATION) * uncertainty
    fraction = jnp.where(directions.only(VALUE) > 0, jnp.clip(fraction, 0, located.fraction), fraction)
    return jnp.where(is_crossing & jnp.isfinite(fraction[VALUE]), fraction, guess)


def _functions(system: HybridSystem, evaluated: Instrumented) -> jax.Array:
    return jnp.concatenate([evaluated.residual[len(system.orders) :], evaluated.event_values])


def _watched_values(system: HybridSystem, evaluated: Instrumented, modes: AnyArray) -> jax.Array:
    distances = abs(evaluated.event_values)
    of_switches = jnp.where(evaluated.modes == modes, distances, -distances)
    return jnp.concatenate([evaluated.residual[len(system.orders) :], of_switches])
