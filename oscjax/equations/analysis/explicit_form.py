"""A smooth ODE solved for its highest derivatives, as an explicit method evaluates it.

The functions here take the values of the equation's terms at one point, and give a list with a result for each of its
outputs. They stack nothing, so that under `vmap` the caller decides how the axes lie in memory.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from oscjax.core.arrays import AnyArray, Scalar
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, Code, Operation, dependence, perform
from oscjax.equations.analysis.primitives import facts_of
from oscjax.equations.analysis.pulses import pulse_arguments
from oscjax.equations.analysis.roundoff import roundoff_bounds
from oscjax.equations.analysis.switches import classify
from oscjax.equations.analysis.system import System, highest_pattern, is_permutation
from oscjax.numerics.sines import sine_and_cosine

Forcing: TypeAlias = dict[int, jax.Array]  # By slot: the parts of an equation that depend on the axis alone.
Terms: TypeAlias = Sequence[AnyArray]  # In the order of `System.jet_indices`.

# Beside the elementwise functions, these need no library, and nor do their derivatives.
_PLAIN_OPERATIONS = frozenset(
    (
        *("integer_pow", "convert_element_type", "copy", "stop_gradient", "iota"),
        *("reshape", "broadcast_in_dim", "squeeze", "slice", "concatenate", "stack", "unstack", "split", "pad", "rev"),
    )
)
_HALF_POWERS = (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5)

_sine_and_cosine = jax.jit(sine_and_cosine)  # Then it is traced once for each shape.


def is_smooth_and_explicit(system: System) -> bool:
    """Whether the equations have no switch, and each is linear in one highest derivative that no other one uses."""
    if min(system.orders) < 1 or classify(system.program.code, len(system.jet_indices)).switches:
        return False
    return not system.implicit and is_permutation(highest_pattern(system))


def is_elementwise(system: System) -> bool:
    """Whether the equations only move entries about and combine them one by one."""
    names = {operation.name for operation in system.program.code.operations}
    return all(facts_of(name).numpy is not None for name in names - _PLAIN_OPERATIONS)


def operation_count(system: System) -> int:
    """The length of the equations' program."""
    return len(system.program.code.operations)


def forcing_at(system: System, t: Scalar) -> Forcing:
    """What need be found only once for each time, however often the unknowns change there."""
    slots = _forcing_slots(system.program.code, len(system.jet_indices))
    if not slots:
        return {}
    unread = [np.zeros(shape) for shape in system.term_shapes]
    return dict(
        zip(
            slots,
            system.program.sliced(slots)([t], unread, system.params, run=functools.partial(_perform, {})),
            strict=True,
        )
    )


def highest_at(system: System, t: Scalar, forcing: Forcing, terms: Terms) -> list[jax.Array]:
    """The highest derivative that each equation gives. Those among `terms` are not read."""
    constants, coefficients = _affine_parts(system, t, forcing, terms)
    return [-constant / coefficient for constant, coefficient in zip(constants, coefficients, strict=True)]


def roundoff_at(system: System, t: Scalar, forcing: Forcing, terms: Terms, sizes: Terms) -> list[jax.Array]:
    """A bound on the rounding error of `highest_at`, in units of EPS.

    It counts that of t, and that of terms which were summed from numbers of these `sizes`.
    """
    code = system.program.code
    values = system.program.slot_values([t], terms, system.params, run=functools.partial(_perform, forcing))
    bounds = roundoff_bounds(code, values, dict(enumerate([abs(t), *sizes])), classify(code, len(terms)).varying, {})
    _, coefficients = _affine_parts(system, t, forcing, terms)
    return [bounds[slot] / abs(coefficient) for slot, coefficient in zip(code.outputs, coefficients, strict=True)]


def pulse_arguments_at(system: System, t: Scalar, terms: Terms) -> list[jax.Array]:
    """Those of `pulses`."""
    values = system.program.slot_values([t], terms, system.params, run=functools.partial(_perform, {}))
    return list(pulse_arguments(system.program.code, len(terms), values))


def equation_of_each_unknown(system: System) -> Int[np.ndarray, " unknowns"]:
    """Which entry of the joined outputs gives each unknown's highest derivative."""
    return np.argsort(np.ravel(highest_pattern(system)))


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _forcing_slots(code: Code, terms: int) -> tuple[int, ...]:
    """The real results that depend on the axis and on no term, and that meet something which does."""
    of_terms = dependence(code, range(1, 1 + terms))
    of_axis_alone = dependence(code, [0]).keys() - of_terms.keys()
    meeting = {slot for operation in code.operations if operation.writes[0] in of_terms for slot in operation.reads}
    singles = [operation for operation in code.operations if not operation.primitive.multiple_results]
    reals = {operation.writes[0] for operation in singles if operation.types[0].dtype.kind == "f"}
    return tuple(sorted(of_axis_alone & meeting & reals))


def _perform(forcing: Forcing, operation: Operation, operands: list[Any]) -> Any:
    """Like `perform`, but takes what is known from `forcing`, and keeps from the C library where it can."""
    if operation.writes and operation.writes[0] in forcing:
        return forcing[operation.writes[0]]
    if operation.name in ("sin", "cos") and operation.types[0].dtype == np.float64:
        return _sine_and_cosine(operands[0])[operation.name == "cos"]
    if (
        operation.name == "pow"
        and isinstance(operands[1], np.ndarray)
        and operands[1].size == 1
        and operands[1].item() in _HALF_POWERS
    ):
        return jnp.sqrt(operands[0]) ** round(2 * operands[1].item())
    return perform(operation, operands)


def _affine_parts(system: System, t: Scalar, forcing: Forcing, terms: Terms) -> tuple[list[jax.Array], list[jax.Array]]:
    """Each residual without its highest derivative, and that derivative's coefficient."""
    zeros = {argument - 1: np.zeros(system.term_shapes[argument - 1]) for argument in system.highest}

    def residuals(highest: dict[int, jax.Array]) -> list[jax.Array]:
        replaced = [highest.get(index, term) for index, term in enumerate(terms)]
        return system.program([t], replaced, system.params, run=functools.partial(_perform, forcing))

    return jax.jvp(residuals, (zeros,), (jax.tree.map(np.ones_like, zeros),))
