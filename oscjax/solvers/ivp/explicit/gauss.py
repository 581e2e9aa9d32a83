"""The method that `picard` and `growth` make, with the errors of its steps.

Gauss collocation is far more accurate at the end of a step than inside it. So there are two errors: the *passing* one
inside the step, which is held to the tolerance, and the *lasting* one at its end, which adds to those of all other
steps and so gets only a share of it.
"""

from typing import NamedTuple

import jax.numpy as jnp

from oscjax.core.arrays import EPS, TINY, Flag, Scalar
from oscjax.core.kernels import fused_max, fused_sum
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.explicit import error_norm, growth, picard, rounding
from oscjax.solvers.ivp.explicit.field import POINTS, Entries, Field, State, Values
from oscjax.solvers.ivp.explicit.method import Marching, Method, Trial
from oscjax.solvers.ivp.explicit.picard import Accuracy, Step
from oscjax.solvers.ivp.explicit.tables import NODES, tables_of
from oscjax.solvers.ode.residuals import NOISE_ROUNDOFFS

# Each integration of a resolved defect, which oscillates as a Legendre polynomial does, shrinks it by this at least.
_INTEGRAL_OF_DEFECT = 0.015

_ITERATION_SHARE = 0.3  # Of a step's share of the tolerance, for the last change of Picard's iteration.
_AIMED_ITERATIONS = 34  # A step that takes more is too long. The controller's safety factor keeps most steps below.
_MAX_ROUNDOFFS = 16.0  # The iteration puts up with a rounding error of at most so many times EPS times `term_sizes`.


class Details(NamedTuple):
    """The highest derivatives at a step's nodes, its defects, and the iterations that it took."""

    highest: Values
    defects: Values
    iterations: Scalar


class _Errors(NamedTuple):
    """The local errors of a step, in each row of the state.

    Attributes:
        passing: The largest inside the step.
        lasting: A bound on that at its end, without those of rounding and of the iteration.
        allowed: The passing error allowed.
        ratio: The largest error over that allowed. Up to 1 meets the tolerance.
    """

    passing: State
    lasting: State
    allowed: State
    ratio: Scalar


def _trial(field: Field, marching: Marching, control: StepControl, end: Scalar, is_wanted: Flag) -> Trial:
    h = end - marching.t
    fraction = abs(h / (control.end - field.problem.start))
    # Lasting errors add up as the number of steps, or as its square where they shift an oscillator's period, though
    # seldom all with one sign. So a step's share of the tolerance is its fraction of the span to the power 3/2.
    share = fraction * jnp.sqrt(fraction)
    accuracy = _iteration_accuracy(field, marching, control, share, h)
    step = picard.picard_step(field, marching.t, end, marching.state, accuracy, is_wanted)
    errors = _local_errors(field, control, share, step, marching.peaks)

    is_promising = is_wanted & (step.iterated.iterations <= _AIMED_ITERATIONS) & (errors.ratio <= 1)
    grown = growth.grown(field, step, errors.lasting, marching.companion, fraction, marching.attempts, is_promising)
    iterations = jnp.maximum(step.iterated.iterations, jnp.where(is_promising, grown.iterations, 0))
    passing = field.of_unknowns(errors.passing)
    return Trial(
        solved=jnp.isfinite(iterations + fused_sum(step.defects, [0, 1, POINTS])),
        error_ratio=errors.ratio,
        overreach=jnp.maximum(iterations / _AIMED_ITERATIONS, step.pulse_risk),
        state=step.end_state,
        companion=grown.end,
        roundoff=step.roundoff,
        magnitudes=field.of_unknowns(step.magnitudes[1:]),
        errors=growth.SAFETY * jnp.concatenate([passing[:1] + grown.largest, passing[1:]]),
        is_quiet=error_norm.is_quiet(
            h, _variation(step.iterated.highest), step.magnitudes[0], errors.allowed[0], step.pulse_risk
        ),
        series=picard.series(field, step, marching.state),
        details=Details(step.iterated.highest, step.defects, iterations),
    )


def _variation(highest: Values) -> Entries:
    return fused_max(abs(highest[:1] - highest[:1, :, :1]), [POINTS])


def _iteration_accuracy(field: Field, marching: Marching, control: StepControl, share: Scalar, h: Scalar) -> Accuracy:
    sizes = EPS * error_norm.term_sizes(h, marching.state)
    noise = jnp.fmin(2 * marching.roundoff, _MAX_ROUNDOFFS * sizes[:1])
    return Accuracy(
        tol=_ITERATION_SHARE * control.tol * share + error_norm.OWN_ROUNDOFFS * EPS,
        slack=error_norm.slack_of(control, marching.peaks, len(sizes)),
        noise=error_norm.with_sensitivities(field, noise, error_norm.SENSITIVITY_ROUNDOFFS * sizes, marching.peaks),
    )


def _local_errors(field: Field, control: StepControl, share: Scalar, step: Step, peaks: Entries) -> _Errors:
    """The errors that a step's defects cause."""
    h = abs(step.size)
    noise = error_norm.noise_of(field, step.start, h, step.magnitudes, step.roundoff, peaks)
    unfinished = abs(step.iterated.following[:, :, -1] - step.iterated.highest[:, :, -1])
    irreducible = NOISE_ROUNDOFFS * noise + 2 * unfinished  # No shorter step would reduce this much of the defect.

    largest = fused_max(abs(step.defects), [POINTS])
    remainder = fused_sum(abs(field.transformed(tables_of(max(field.orders)).lasting, step.defects)), [POINTS])
    excess = jnp.maximum(largest - irreducible, 0)
    lasting_excess = jnp.maximum(remainder - irreducible / NOISE_ROUNDOFFS, 0)

    passing, lasting, allowed, ratios = [], [], [], []
    for row, tolerated in enumerate(error_norm.tolerated(field, control, step.magnitudes[1:], peaks), start=1):
        gain = h**row * field.is_in_state(row)
        floor = gain * noise + TINY
        passing.append(gain * (_INTEGRAL_OF_DEFECT**row * largest + remainder))
        lasting.append(gain * lasting_excess)
        allowed.append(tolerated + floor)
        of_passing = gain * _INTEGRAL_OF_DEFECT**row * excess / allowed[-1]
        ratios.append(jnp.maximum(of_passing, lasting[-1] / (share * tolerated + floor)))
    return _Errors(passing, lasting, allowed, fused_max(jnp.concatenate(ratios), [0, 1]))


METHOD = Method(NODES + 1, has_dense_output=True, first_companion=rounding.of_initial_values, trial=_trial)
