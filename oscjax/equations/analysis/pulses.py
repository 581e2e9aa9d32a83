"""Where an ODE could make a pulse so narrow that it is zero, to rounding, at every point where a solver looks.

Sums and products of a few slowly varying values vary slowly. A narrow feature needs a function that is near one of its
singularities, at zero or at infinity, or many factors or frequencies. For each such place in the code there is a
*pulse argument*: a pure number that varies slowly even where the pulse does not, and whose size is about 1 within the
pulse. A solver that follows each argument, to within a few units or a factor of a few, has a point in every pulse.

    Function                                  Pulse argument
    exp(x), tanh(x), erf(x), cosh(x), ...     x
    a^x                                       x log a
    1/s, sqrt(s), log(s), ... of a sum s      s, in units of the least size that it can be said to have
    x^n, or as many factors, for large n      x, and n log |x|
    c/s or c x/s inside any of the above      s/c, since the pulse may be at the pole, as in tanh((w/t)^8)
    sin(x)/...                                x
    sin(x) that feeds a switch, or many sines a multiple of sin(x), so that no step spans a whole turn
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp

from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, Code, Operation, backward_slice, perform, upstream
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.switches import classify

Values: TypeAlias = Mapping[int, AnyArray]  # By slot.

_MAX_TAME_DEGREE = 8  # One step's polynomial follows a power up to this, or a sum of as many sines, without help.
_NEGLIGIBLE_BASE = 0.1  # A high power of a smaller base is nothing, so the logarithm need not be followed to -inf.
_SINE_GAIN = 8  # Makes half a turn a change of 16, where a solver allows about 4 between neighbouring points.
# A sum is followed down to this fraction of its constant terms, where cancellation has left it about nine digits.
# A smaller fraction would cost more steps wherever the sum passes through zero.
_LEAST_FRACTION = 1e-7
_SUMS = ("add", "add_any", "sub", "reduce_sum", "dot_general")


class _Sites(NamedTuple):
    """Where in the code pulses may arise.

    Attributes:
        varying: The slots that vary while the switches are held.
        sums: The sums that are a factor of something at whose zero a function is singular.
        summing: The operations that compute those sums.
        degrees: For each varying slot, how many varying factors it is the product of.
        numerators: The factors of whatever is divided by a varying value.
        reciprocals: The constants over varying values from which a saturating function or one of `sums` is computed.
        poles: For each such quotient whose numerator varies too, its divisor and the numerator's constant factors.
        switching: The slots that some switch is computed from.
    """

    varying: frozenset[int]
    sums: tuple[int, ...]
    summing: tuple[Operation, ...]
    degrees: dict[int, float]
    numerators: frozenset[int]
    reciprocals: tuple[int, ...]
    poles: tuple[tuple[int, tuple[int, ...]], ...]
    switching: frozenset[int]


def pulse_arguments(code: Code, terms: int, values: Values) -> Iterator[AnyArray]:
    """The pulse arguments of an ODE with this many terms, given the value of each slot."""
    sites = _find_sites(code, terms)
    least_sizes = _least_sizes(sites, values)
    arguments = [_in_units_of(values[slot], least_sizes[slot]) for slot in sites.sums if slot in least_sizes]
    arguments += [1 / values[slot] for slot in sites.reciprocals]
    for divisor, constants in sites.poles:
        arguments.append(values[divisor] / math.prod(values[slot] for slot in constants))
    for operation in code.operations:
        if sites.varying.intersection(operation.writes):
            arguments += _arguments_of(operation, sites, values)
    for argument in arguments:
        yield from (argument.real, argument.imag) if jnp.iscomplexobj(argument) else (argument,)


def _arguments_of(operation: Operation, sites: _Sites, values: Values) -> list[AnyArray]:
    """The pulse arguments of one operation with a varying result."""
    operands = [values[slot] for slot in operation.reads]
    result = operation.writes[0]
    if operation.has(Trait.SATURATING) or operation.name == "log1p":
        return operands
    if operation.has(Trait.PERIODIC):
        return _of_sinusoid(operation, sites, values)
    if operation.name == "pow":
        return _of_power(operation, sites, *operands)
    if operation.name == "atan2" and not sites.varying.issuperset(operation.reads):
        y, x = operands
        return [y / x if operation.reads[0] in sites.varying else x / y]
    if operation.name in ("igamma", "igammac"):  # Steps, like erf, about the mean of a distribution.
        shape, x = operands
        return [(x - shape) / jnp.sqrt(shape)]
    if operation.name == "regularized_incomplete_beta":
        a, b, x = operands
        return [(x * (a + b) - a) * jnp.sqrt((a + b + 1) / (a * b))]

    degree = sites.degrees.get(result, 1)
    if degree <= _MAX_TAME_DEGREE or degree in [sites.degrees.get(slot) for slot in operation.reads]:
        return []
    if operation.name == "integer_pow":  # Unlike the result, the operand has not underflowed.
        base = abs(operands[0]) ** (abs(operation.options["y"]) / degree)
        return [operands[0], degree * _bounded_log(base)]
    return [degree * _bounded_log(abs(values[result]) ** (1 / degree))]


def _of_sinusoid(operation: Operation, sites: _Sites, values: Values) -> list[AnyArray]:
    result = operation.writes[0]
    if result in sites.switching or math.prod(operation.types[0].shape) > _MAX_TAME_DEGREE:
        return [_SINE_GAIN * values[result]]
    if result in sites.numerators:
        return [values[operation.reads[0]]]
    return []


def _of_power(operation: Operation, sites: _Sites, base: AnyArray, exponent: AnyArray) -> list[AnyArray]:
    if operation.reads[1] in sites.varying:
        return [exponent * jnp.log(abs(base))]
    if sites.degrees[operation.writes[0]] <= _MAX_TAME_DEGREE:
        return []
    is_high = abs(exponent) > _MAX_TAME_DEGREE  # It may be a parameter, which only now has a value.
    return [jnp.where(is_high, base, 0), jnp.where(is_high, exponent * _bounded_log(abs(base)), 0)]


def _bounded_log(magnitude: AnyArray) -> AnyArray:
    """About the logarithm, and zero at 1, but finite at 0."""
    return jnp.log((magnitude + _NEGLIGIBLE_BASE) / (1 + _NEGLIGIBLE_BASE))


def _in_units_of(value: AnyArray, unit: AnyArray) -> AnyArray:
    return jnp.where(unit > 0, value / unit, 0)


# ---- The least size of a sum


def _least_sizes(sites: _Sites, values: Values) -> dict[int, AnyArray]:
    """For each varying slot on the way to the sums, the size below which it counts as zero, if it has one.

    A constant term gives its sum a size, and products and powers pass that on. So (t - 37)^2 + w^2 is followed down to
    its minimum w^2, however small. Without any constant, as for x^2 + y^2 at rest, nothing says what is small.
    """
    sizes: dict[int, AnyArray] = {}
    for operation in sites.summing:
        if sites.varying.intersection(operation.writes) and len(operation.writes) == 1:
            size = _least_size(operation, sites, values, sizes)
            if size is not None:
                sizes[operation.writes[0]] = size
    return sizes


def _least_size(operation: Operation, sites: _Sites, values: Values, sizes: Values) -> AnyArray | None:
    if operation.name in ("add", "add_any", "sub"):
        parts = [sizes[slot] for slot in operation.reads if slot in sizes]
        parts += [_LEAST_FRACTION * abs(values[slot]) for slot in operation.reads if slot not in sites.varying]
        return jnp.broadcast_to(sum(parts), operation.types[0].shape) if parts else None

    if any(jnp.iscomplexobj(values[slot]) for slot in (*operation.reads, *operation.writes)):
        return None
    if operation.has(Trait.BILINEAR | Trait.POWER) or operation.name in ("div", "abs"):
        factors = _varying_factors(operation, sites.varying)
        if not factors or any(slot not in sizes for slot in factors):
            return None
        return perform(operation, [sizes[slot] if slot in factors else abs(values[slot]) for slot in operation.reads])
    if operation.has(Trait.LINEAR) and any(slot in sizes for slot in operation.reads):

        def operand(slot: int) -> AnyArray:
            is_index = not jnp.issubdtype(jnp.result_type(values[slot]), jnp.floating)
            return values[slot] if is_index else sizes.get(slot, jnp.zeros_like(values[slot]))

        return abs(perform(operation, [operand(slot) for slot in operation.reads]))
    return None


# ---- What follows from the code alone


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _find_sites(code: Code, terms: int) -> _Sites:
    found = classify(code, terms)
    varying = frozenset(found.varying)
    singular = [slot for operation in code.operations for slot in _singular_operands(operation, code)]
    factors = _factors_of(singular, code, varying)
    sums = [operation.writes[0] for operation in code.operations if operation.name in _SUMS]
    sums = [slot for slot in sums if slot in factors]
    quotients = [operation for operation in code.operations if operation.name == "div"]
    numerators = [quotient.reads[0] for quotient in quotients if quotient.reads[1] in varying]
    saturated = [slot for operation in code.operations if operation.has(Trait.SATURATING) for slot in operation.reads]
    tamed = upstream(code, [*saturated, *sums])  # A pole in one of these may leave the equation finite.
    return _Sites(
        varying=varying,
        sums=tuple(sums),
        summing=backward_slice(code, sums).operations,
        degrees=_degrees(code, varying),
        numerators=_factors_of(numerators, code, varying),
        reciprocals=tuple(sorted(_reciprocals(code, varying) & tamed)),
        poles=_poles([quotient for quotient in quotients if quotient.writes[0] in tamed], code, varying),
        switching=upstream(code, [slot for switch in found.switches.values() for slot in switch.operation.reads]),
    )


def _reciprocals(code: Code, varying: frozenset[int]) -> frozenset[int]:
    """The slots that are a constant over a varying value. These have no zeros, so their own reciprocals are finite."""
    reciprocals: set[int] = set()
    for operation in code.operations:
        varying_reads = [slot for slot in operation.reads if slot in varying]
        if len(varying_reads) != 1:
            continue
        (operand,) = varying_reads
        if operation.name == "div" and operand == operation.reads[1]:
            is_reciprocal = True
        elif operation.has(Trait.POWER) and operand == operation.reads[0]:
            is_reciprocal = _exponent(operation, code) < 0 or operand in reciprocals
        else:
            is_reciprocal = operation.name in ("mul", "div", "neg", "abs") and operand in reciprocals
        if is_reciprocal:
            reciprocals.update(operation.writes)
    return frozenset(reciprocals)


def _poles(quotients: list[Operation], code: Code, varying: frozenset[int]) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """For those `quotients` that are c x/s with x and s varying: the slot of s, and those of the factors of c."""
    constant_factors: dict[int, tuple[int, ...]] = {}
    for operation in code.operations:
        if operation.name in ("mul", "neg") and operation.writes[0] in varying:
            parts = [constant_factors.get(slot, ()) if slot in varying else (slot,) for slot in operation.reads]
            constant_factors[operation.writes[0]] = tuple(itertools.chain.from_iterable(parts))

    poles = []
    for quotient in quotients:
        numerator, divisor = quotient.reads
        if divisor in varying and constant_factors.get(numerator):
            poles.append((divisor, constant_factors[numerator]))
    return tuple(poles)


def _singular_operands(operation: Operation, code: Code) -> tuple[int, ...]:
    """The operands at whose zero an operation has a pole or a branch point."""
    if operation.name == "div":
        return operation.reads[1:]
    if operation.has(Trait.POWER):
        exponent = _exponent(operation, code)
        is_polynomial = exponent >= 0 and exponent % 1 == 0
        return () if is_polynomial else operation.reads[:1]
    return operation.reads if operation.name == "log" else ()


def _exponent(power: Operation, code: Code) -> float:
    """The exponent of a power, or infinity if the code alone does not say."""
    if power.name == "integer_pow":
        return power.options["y"]
    if power.name == "pow":
        return float(code.fixed.get(power.reads[1], math.inf))
    return {"square": 2, "sqrt": 1 / 2, "cbrt": 1 / 3, "rsqrt": -1 / 2}[power.name]


def _varying_factors(operation: Operation, varying: frozenset[int]) -> list[int]:
    """The varying operands of a product, a quotient or a power, at whose zero the result is zero."""
    is_reciprocal = operation.name == "rsqrt" or (operation.name == "integer_pow" and operation.options["y"] < 0)
    if is_reciprocal:
        return []
    factors = operation.reads if operation.has(Trait.BILINEAR) else operation.reads[:1]
    return [slot for slot in factors if slot in varying]


def _moves_values(operation: Operation) -> bool:
    return operation.has(Trait.LINEAR) and operation.has(Trait.EXACT)


def _factors_of(slots: list[int], code: Code, varying: frozenset[int]) -> frozenset[int]:
    """The varying ones of `slots`, and all that they are products, powers or copies of."""
    factors = set(varying.intersection(slots))
    for operation in reversed(code.operations):
        if factors.isdisjoint(operation.writes):
            continue
        if operation.name in ("mul", "div") or operation.has(Trait.POWER):
            factors.update(_varying_factors(operation, varying))
        elif _moves_values(operation):
            factors.update(varying.intersection(operation.reads))
    return frozenset(factors)


def _degrees(code: Code, varying: frozenset[int]) -> dict[int, float]:
    """A sum or a function counts as one factor, whatever it is made of."""
    degrees: dict[int, float] = dict.fromkeys(varying, 1)
    sizes = {
        slot: math.prod(result.shape)
        for operation in code.operations
        for slot, result in zip(operation.writes, operation.types, strict=True)
    }
    for operation in code.operations:
        read = [degrees[slot] for slot in operation.reads if slot in degrees]
        if not read or not varying.issuperset(operation.writes):
            continue
        degree: float = 1
        if operation.name == "mul":
            degree = sum(read)
        elif operation.has(Trait.POWER):
            degree = read[0] * abs(_exponent(operation, code))
        elif operation.name == "reduce_prod":
            degree = read[0] * sizes.get(operation.reads[0], 1) / max(sizes[operation.writes[0]], 1)
        elif operation.name == "cumprod":
            degree = read[0] * operation.types[0].shape[operation.options["axis"]]
        elif operation.name == "div" or _moves_values(operation):
            degree = max(read)
        degrees.update(dict.fromkeys(operation.writes, degree))
    return degrees
