"""The arguments of those functions in an ODE that can make a pulse.

A function such as `exp` or `tanh` can make a pulse that is exactly zero at every point where a solver looks. Its
argument varies slowly enough to be seen. So does x in a peak 1/(1 + x). A sine that feeds a switch counts too, so that
no step spans so many turns that it misses some.
"""

from collections.abc import Iterator, Mapping

import jax.numpy as jnp

from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis.code import Code, upstream
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.switches import Classification

_MAX_TAME_DEGREE = 8
_NEGLIGIBLE_BASE = 0.1
_SINE_GAIN = 8


def pulse_arguments(code: Code, found: Classification, values: Mapping[int, AnyArray]) -> Iterator[AnyArray]:
    """The arguments, given the value of each slot."""
    feeding = upstream(code, [slot for switch in found.switches.values() for slot in switch.operation.reads])
    ratios: dict[int, AnyArray] = {}  # For a power of c + x, where only x varies, x / c.
    for operation in code.operations:
        moving = [slot for slot in operation.reads if slot in found.varying]
        if not moving or any(result.dtype.kind != "f" for result in operation.types):
            continue
        if operation.name == "add" and len(moving) == 1:
            (constant,) = set(operation.reads) - set(moving)
            ratios[operation.writes[0]] = values[moving[0]] / values[constant]
        elif (operation.has(Trait.POWER) or operation.name == "mul") and len(moving) == 1 and moving[0] in ratios:
            ratios[operation.writes[0]] = ratios[moving[0]]

        operand = values[operation.reads[0]]
        power = operation.options["y"] if operation.name == "integer_pow" else 1
        if abs(power) > _MAX_TAME_DEGREE:
            yield operand
            yield power * jnp.log(abs(operand) + _NEGLIGIBLE_BASE)
        elif operation.name in ("div", "rsqrt", "pow") or power < 0:
            divisor = operation.reads[1 if operation.name == "div" else 0]
            if divisor in ratios:
                yield ratios[divisor]
        elif operation.has(Trait.PERIODIC) and operation.writes[0] in feeding:
            yield _SINE_GAIN * values[operation.writes[0]]
        elif operation.has(Trait.SATURATING):
            yield operand
