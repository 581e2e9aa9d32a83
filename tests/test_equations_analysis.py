"""The parts of the analysis: switches, the running error bound, tables that stay exact, and memory."""

import functools
import gc
import types
from fractions import Fraction

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import pytest

from oscjax import Problem, d
from oscjax.core import compiling
from oscjax.core.arrays import EPS
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import system_of

UNIT = {"t": (0, 1)}
THIRDS = np.full(3, 1 / 3)


def system(equation):
    return system_of(form_of(Problem(equation, "", UNIT)))


def jet(y):
    return jnp.array([[0.0], [y]])


def test_switches_are_sorted_into_timed_ones_and_jumps(x64):
    found = switches_of(system("y' = abs(t - 1) + where(t > 2, 1, 0) + max(y, t) + sign(y) + floor(y)"))
    assert found.time_only.tolist() == [True, True, False, False, False]
    assert found.is_jump.tolist() == [False, True, False, True, True]
    assert found.event_group[3] == found.event_group[4] != found.event_group[2]


def test_held_switches_continue_their_branch_past_the_event(x64):
    ode = system("y' + abs(t - 1) + where(t > 1, 10, 0) + 100*floor(t) = 0")
    before = evaluate_instrumented(ode, 0.75, jet(0.0))
    after = evaluate_instrumented(ode, 1.5, jet(0.0))
    held = evaluate_instrumented(ode, 1.5, jet(0.0), modes=before.modes)
    assert (after.residual[0], held.residual[0]) == (110.5, -0.5)
    assert (held.modes == after.modes).all()
    assert (held.event_values * before.event_values < 0).all()


def test_the_running_error_bound_holds_and_is_not_far_too_large(x64):
    ode = system("y' + (y - 1)*(y + 1)/(y + 3) - y*y/(y + 3) + 1/(y + 3) = 0")  # Zero, but for rounding.
    values = np.random.default_rng(0).uniform(0, 50, 200)
    found = jax.jit(jax.vmap(lambda y: evaluate_instrumented(ode, 0.0, jet(y), jet(0.0))))(values)
    ratios = abs(found.residual) / (EPS * found.roundoff)
    assert 0.02 < ratios.max() <= 1


def test_the_programs_of_old_equations_are_freed_and_recent_ones_kept(x64, monkeypatch, compilations):
    monkeypatch.setattr(compiling, "MAX_COMPILED_VARIANTS", 2)
    evaluate = compiling.bounded_jit(lambda system, jet: system(0.0, jet)[0])
    systems = {power: system(f"y' + y^{power} = 0") for power in range(2, 9)}
    live = []
    for power, ode in systems.items():
        assert evaluate(ode, np.array([[0.0], [2.0]])).item() == 2**power
        gc.collect()
        live.append(len(jax.extend.backend.get_backend().live_executables()))
    assert live[-1] <= live[1]
    with compilations() as seen:
        evaluate(systems[7], np.ones((2, 1)))
    assert seen == []


class Holder:
    def __init__(self, table):
        self.tables = {"force": [table]}

    def force(self, t):
        return jnp.asarray(self.tables["force"][0])[1] + 0 * t


@pytest.mark.parametrize(
    "force",
    [
        lambda t: jnp.sum(t * THIRDS) / 3,
        jax.jit(lambda t: jnp.sum(t * THIRDS) / 3),
        jax.checkpoint(lambda t, table=THIRDS: jax.lax.mul(t, table)[0]),
        functools.partial(lambda table, t: jnp.mean(t * table), THIRDS),
        Holder(THIRDS).force,
    ],
)
def test_a_table_stays_exact_however_it_is_held_beside_a_float32_jit(force):
    own = jax.jit(lambda t: t * THIRDS)
    assert own(1.0).dtype == np.float32
    compiled = own._cache_size()
    with jax.enable_x64(True):
        (found,) = system(lambda y, t, p: d(y, "t")(t) + force(t))(np.float64(1), jet(0.0))
    assert abs(Fraction(float(found)) - Fraction(1, 3)) < EPS
    assert own._cache_size() == compiled


def test_a_rounded_table_that_cannot_be_reached_is_refused_and_true_float32_is_kept():
    module = types.ModuleType("tables")
    module.thirds = np.full(3, 1 / 3)
    own = jax.jit(lambda t: t * module.thirds)
    own(1.0)
    halves = np.full(4, 0.5, np.float32)

    def single(y, t, p):
        made = jnp.array([1, 2], jnp.float32) + jnp.asarray(THIRDS[1:] * 3, jnp.float32)
        return d(y, "t")(t) + jnp.sum(t * halves) + jnp.sum(t * halves[2:]) + jnp.sum(t * made)

    with jax.enable_x64(True):
        assert system(single)(1.0, jet(0.0))[0] == 8
        with pytest.raises(ValueError, match="float32 jit has used an array"):
            system(lambda y, t, p: d(y, "t")(t) + jnp.sum(t * module.thirds))
