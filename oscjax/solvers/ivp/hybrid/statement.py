"""A problem with events, delays or impulses as one pytree, and what is known of it before the march."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from oscjax.core.arrays import Parameters
from oscjax.equations.analysis.code import backward_slice, upstream
from oscjax.equations.analysis.explicit_form import is_elementwise
from oscjax.equations.analysis.hybrid import HybridSystem
from oscjax.equations.analysis.hybrid_form import HybridForm
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.equations.analysis.system import State, highest_pattern, is_permutation
from oscjax.solvers.ivp.statement import state_function

MAX_FUSED_STATE = 8  # For a larger state, a library's matrix products gain more than a loop in one kernel does.
_MAX_FUSED_WATCHED = 64  # XLA hands a larger reduction to a library, which a kernel cannot call.


@functools.partial(jax.tree_util.register_dataclass, data_fields=["system", "state_of"], meta_fields=["initial_names"])
@dataclasses.dataclass(frozen=True)
class HybridProblem:
    """A system, and the function from its parameters `initial_names` to its initial state."""

    system: HybridSystem
    state_of: Callable[[Parameters], State]
    initial_names: tuple[str, ...]

    def first_state(self) -> jax.Array:
        return jnp.asarray(self.state_of({name: self.system.params[name] for name in self.initial_names}), float)


def problem_of(form: HybridForm) -> HybridProblem:
    return HybridProblem(form.system, state_function(form.initial, None), tuple(form.initial.params))


class Facts(NamedTuple):
    """What follows from a system's code. The *watched* functions are its triggers, and then its switches.

    Attributes:
        triggers: Their number.
        switches: Their number.
        events: The number of the user's events.
        kept: The columns whose polynomials are stored: the unknowns, and then any others that are delayed.
        is_controlled: The columns whose errors are kept small.
        is_neutral: The lags that a highest derivative has.
        fits_one_kernel: Whether the march can be compiled by `kernels.in_one_kernel`.
    """

    triggers: int
    switches: int
    events: int
    kept: Int[np.ndarray, " kept"]
    is_controlled: Bool[np.ndarray, " columns"]
    is_neutral: Bool[np.ndarray, " lags"]
    fits_one_kernel: bool

    @property
    def watched(self) -> int:
        return self.triggers + self.switches


def facts_of(system: HybridSystem) -> Facts:
    switches = len(switches_of(system).time_only)
    kept = np.array(list(dict.fromkeys([*system.value_columns, *system.source_columns])))
    is_controlled = np.zeros(system.own_size + len(system.source_columns), bool)
    is_controlled[: system.state_size] = True
    is_controlled[kept] = True
    is_controlled[system.own_size :] = switches > 0
    code = system.program.code
    for part in (
        backward_slice(code, code.outputs[system.equations :]),
        *(each.program.code for each in system.resets),
    ):
        read = upstream(part, part.outputs)
        for slot, term in enumerate(system.terms, start=1):
            is_controlled[term.columns] |= slot in read

    of_highest = system.lag_of_each[system.source_columns >= system.state_size]
    programs: list[Any] = [system.program, system.lags, *(reset.program for reset in system.resets)]
    is_small = system.state_size <= MAX_FUSED_STATE and len(system.triggers) + switches <= _MAX_FUSED_WATCHED
    needs_no_library = all(is_elementwise(system.replace(program=program)) for program in programs)
    return Facts(
        triggers=len(system.triggers),
        switches=switches,
        events=len({trigger.event for trigger in system.triggers} - {None}),
        kept=kept,
        is_controlled=is_controlled,
        is_neutral=np.isin(np.arange(system.lag_count), of_highest),
        fits_one_kernel=is_small and needs_no_library and is_permutation(highest_pattern(system.residuals)),
    )
