"""The natural scale of each unknown constant in an ODE, by dimensional analysis of its operations.

The logarithm of every intermediate value's magnitude is linear in those of the constants and of the unmeasured
unknowns. Values that are added or compared should be alike in size (the principle of dominant balance), and the
argument of exp or sin should be near 1. Least squares settles these linear constraints.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from oscjax.equations.analysis.code import Operation
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.primitives import Trait, facts_of
from oscjax.equations.analysis.programs import Program

# The logarithm of a magnitude, as its coefficients in a basis: 1; the logarithm of the factor by which functions of
# time alone are slower than the solution; then the logarithm of each constant, and of each unknown.
LogMagnitude: TypeAlias = Float[np.ndarray, " basis"]
_KNOWN = 0
_SLOWDOWN = 1
_FIRST_CONSTANT = 2

_TIME_SLOT = 0  # A program's first argument.
_RCOND = 1e-9  # The constraints' coefficients are small exponents, so a lesser singular value is rounding error.
_PROBE = 64.0  # Its square root and its cube root are powers of two, so their exponents come out exactly.


class Drive(NamedTuple):
    """A sine or cosine of time whose angular frequency is `factor` times the constants raised to `powers`."""

    factor: float
    powers: Float[np.ndarray, " constants"]

    @property
    def constant(self) -> int:
        """The index of the constant by which the frequency is varied."""
        return int(np.flatnonzero(self.powers)[0])

    def tuned(
        self, constants: Float[np.ndarray, " constants"], omegas: Float[np.ndarray, " frequencies"]
    ) -> Float[np.ndarray, "frequencies constants"]:
        """Copies of `constants`, with one changed to give each angular frequency."""
        present = self.factor * np.prod(abs(constants) ** self.powers)
        rows = np.tile(constants, (len(omegas), 1))
        rows[:, self.constant] = abs(constants[self.constant]) * (omegas / present) ** (1 / self.powers[self.constant])
        return rows


class NaturalScales(NamedTuple):
    """The magnitudes at which an equation's terms balance.

    Attributes:
        constants: Theirs, if the equation's functions of time alone change as fast as its solution.
        slowdown_powers: If those functions are s times slower, each constant is multiplied by s to this power.
        state: The magnitude of each entry of the state.
        drives: The periodic functions of time whose frequency is unknown.
        is_instant: Which constants are compared with the time or added to it, as the time of a switch is.
    """

    constants: Float[np.ndarray, " constants"]
    slowdown_powers: Float[np.ndarray, " constants"]
    state: Float[np.ndarray, " state"]
    drives: tuple[Drive, ...]
    is_instant: Bool[np.ndarray, " constants"]


def natural_scales(
    form: Form,
    names: Sequence[str],
    guess: Float[np.ndarray, " constants"],
    state_sizes: Float[np.ndarray, " state"],
    omega: float,
) -> NaturalScales:
    """The scales that suit a solution of known size and speed.

    Args:
        form: An ODE and its conditions.
        names: The parameters that are unknown constants. The others have their values in `form`.
        guess: A value for each constant, which is one more constraint, or NaN.
        state_sizes: The magnitude of each entry of the state, or NaN where it is not known.
        omega: The solution's angular frequency: the ratio of each derivative to the one below.
    """
    orders = [order for (order,) in form.orders]
    entries = [(unknown, derivative) for unknown, order in enumerate(orders) for derivative in range(order)]
    log_sizes = dict(zip(entries, np.log(state_sizes), strict=True))
    basis = np.eye(_FIRST_CONSTANT + len(names) + len(orders))
    of_constants = slice(_FIRST_CONSTANT, _FIRST_CONSTANT + len(names))
    constants = dict(zip(names, basis[of_constants], strict=True))
    time = basis[_SLOWDOWN] - basis[_KNOWN] * np.log(omega)

    def term_magnitude(unknown: int, derivative: int) -> LogMagnitude:
        in_state = min(derivative, orders[unknown] - 1)
        if np.isfinite(log_sizes[unknown, in_state]):
            return basis[_KNOWN] * (log_sizes[unknown, in_state] + (derivative - in_state) * np.log(omega))
        return basis[of_constants.stop + unknown] + basis[_KNOWN] * derivative * np.log(omega)

    constraints = [np.zeros(len(basis))]
    frequencies: list[LogMagnitude] = []
    instants = [np.zeros(len(basis))]
    for relation in (form.equation, form.conditions):
        arguments = [time, *(term_magnitude(term.unknown, term.orders[0]) for term in relation.terms)]
        magnitudes, balances = _propagate(relation.program, arguments, form.params, constants)
        constraints += balances
        for operation, rate, others in _uses_of_time(relation.program, magnitudes):
            if operation.has(Trait.PERIODIC):
                frequencies.append(rate)
            elif operation.has(Trait.SAME_UNITS) and not rate.any():
                instants += filter(_is_one_constant, others)
    for name, value in zip(names, guess, strict=True):
        if np.isfinite(value) and value != 0:
            constraints.append(constants[name] - basis[_KNOWN] * np.log(abs(value)))

    logs = _solved(np.array(constraints))
    return NaturalScales(
        constants=np.exp(logs[of_constants, _KNOWN]),
        slowdown_powers=logs[of_constants, _SLOWDOWN],
        state=np.exp([term_magnitude(*entry) @ logs[:, _KNOWN] for entry in entries]),
        drives=_distinct_drives(frequencies, of_constants),
        is_instant=np.any(instants, axis=0)[of_constants],
    )


def _solved(constraints: Float[np.ndarray, "constraints basis"]) -> Float[np.ndarray, "basis 2"]:
    """Each member of the basis in terms of the first two, such that the constraints are nearest to zero."""
    given = constraints[:, :_FIRST_CONSTANT]
    sought = constraints[:, _FIRST_CONSTANT:]
    return np.vstack([np.eye(_FIRST_CONSTANT), np.linalg.lstsq(sought, -given, rcond=_RCOND)[0]])


def _distinct_drives(frequencies: list[LogMagnitude], of_constants: slice) -> tuple[Drive, ...]:
    """Of the frequencies that have the same powers of the constants, as harmonics do, the first."""
    drives = {}
    for frequency in reversed(frequencies):
        powers = frequency[of_constants]
        if powers.any():
            drives[tuple(powers)] = Drive(np.exp(frequency[_KNOWN]), powers)
    return tuple(drives.values())


def _is_one_constant(magnitude: LogMagnitude) -> bool:
    return not magnitude[_KNOWN] and abs(magnitude).sum() == 1


def _propagate(
    program: Program, arguments: list[LogMagnitude], params: Mapping[str, Any], constants: Mapping[str, LogMagnitude]
) -> tuple[dict[int, LogMagnitude], list[LogMagnitude]]:
    """The magnitude of each slot that has one, and the constraints: magnitudes whose logarithm should be zero."""
    code = program.code
    magnitudes = dict(enumerate(arguments))
    numbers = dict(code.fixed)
    numbers.update(zip(code.numbers, program.numbers, strict=True))
    numbers.update(zip(code.tables, program.tables, strict=True))
    for slot, name in enumerate(sorted(params), start=len(arguments)):
        if name in constants:
            magnitudes[slot] = constants[name]
        else:
            numbers[slot] = params[name]

    one = np.eye(len(arguments[0]))[_KNOWN]
    for slot, value in numbers.items():
        if np.asarray(value).dtype.kind == "f":
            largest = np.abs(value).max(initial=0)
            if 0 < largest < np.inf:
                magnitudes[slot] = one * np.log(largest)

    constraints = []
    for operation in code.operations:
        operands = [magnitudes[slot] for slot in operation.reads if slot in magnitudes]
        if not operands:
            continue
        constraints += _constraints(operation, operands, numbers)
        result = _result_magnitude(operation, operands, numbers)
        if result is not None:
            magnitudes.update(dict.fromkeys(operation.writes, result))
    return magnitudes, constraints


def _constraints(operation: Operation, operands: list[LogMagnitude], numbers: Mapping[int, Any]) -> list[LogMagnitude]:
    """What one operation asks of its operands' magnitudes."""
    if operation.has(Trait.SAME_UNITS):
        return [operand - operands[0] for operand in operands[1:]]
    if operation.has(Trait.UNITLESS):
        return [operands[0]]
    if operation.name == "pow" and operation.reads[1] not in numbers:
        return [operands[-1]]  # An exponent is a pure number.
    return []


def _result_magnitude(
    operation: Operation, operands: list[LogMagnitude], numbers: Mapping[int, Any]
) -> LogMagnitude | None:
    """None for a result that has no magnitude, such as a truth value or a product with zero."""
    first = operands[0]
    if operation.name == "mul":
        return first + operands[1] if len(operands) == 2 else None
    if operation.name == "div":
        return first - operands[1] if len(operands) == 2 else None
    if operation.has(Trait.POWER) or operation.name == "sign":
        return first * _exponent(operation, numbers)
    if operation.has(Trait.COMPARISON):
        return None
    if operation.has(Trait.SAME_UNITS):
        return np.mean(operands, axis=0)
    if operation.has(Trait.UNITLESS):
        is_known_small = first[_KNOWN] < 0 and not first[_SLOWDOWN:].any()
        return first if operation.has(Trait.ODD) and is_known_small else np.zeros_like(first)
    return first


def _exponent(operation: Operation, numbers: Mapping[int, Any]) -> float:
    """The degree of a homogeneous function. An exponent that is itself unknown is taken to be 1."""
    if operation.name == "integer_pow":
        return operation.options["y"]
    if operation.name == "pow":
        return float(np.mean(numbers.get(operation.reads[1], 1.0)))
    function = facts_of(operation.name).numpy
    assert function is not None
    return math.log2(function(_PROBE)) / math.log2(_PROBE)


def _uses_of_time(
    program: Program, magnitudes: Mapping[int, LogMagnitude]
) -> Iterator[tuple[Operation, LogMagnitude, list[LogMagnitude]]]:
    """Each operation with one operand that is linear in time; that operand's slope; and the others' magnitudes."""
    slopes = {_TIME_SLOT: np.zeros_like(magnitudes[_TIME_SLOT])}
    for operation in program.code.operations:
        linear_in_time = [slot for slot in operation.reads if slot in slopes]
        if len(linear_in_time) != 1:
            continue
        (slot,) = linear_in_time
        others = [magnitudes[other] for other in operation.reads if other in magnitudes and other != slot]
        yield operation, slopes[slot], others

        result = operation.writes[0]
        if operation.name == "mul" and others:
            slopes[result] = slopes[slot] + others[0]
        elif operation.name == "div" and others and operation.reads[0] == slot:
            slopes[result] = slopes[slot] - others[0]
        elif operation.name in ("add", "sub", "neg", "convert_element_type"):
            slopes[result] = slopes[slot]
