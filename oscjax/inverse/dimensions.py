"""The natural size of each constant, by dimensional analysis of the equation's operations.

Every value's log-magnitude is linear in those of the constants and of the unmeasured unknowns. Values that are added
or compared should be alike in size, and the argument of exp or sin should be near 1; least squares settles these
wishes. A magnitude is a vector: a known part, a factor on the log-length of time, and one on each unknown one.
"""

from typing import Any, NamedTuple

import numpy as np

from oscjax.equations.analysis.code import Operation
from oscjax.equations.analysis.programs import Program
from oscjax.inverse.model import Model

_ALIKE = {"add", "sub", "max", "min", "gt", "ge", "lt", "le", "rem", "atan2", "select_n"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "cbrt": 1 / 3, "square": 2.0, "sign": 0.0}
_ODD = {"sin", "tan", "tanh", "sinh", "asin", "atan", "asinh", "atanh", "erf", "expm1", "log1p"}
_PURE = {*_ODD, "cos", "cosh", "exp", "log", "logistic", "acos", "acosh", "floor", "ceil"}


class Wave(NamedTuple):
    """A sine or cosine of time whose angular frequency is `factor` times the constants raised to `powers`."""

    factor: float
    powers: np.ndarray

    @property
    def constant(self) -> int:
        """The constant to vary."""
        return int(np.flatnonzero(self.powers)[0])

    def tuned(self, values: np.ndarray, omega: np.ndarray) -> np.ndarray:
        """`[len(omega), p]`: the constants `values`, with one changed to give each frequency."""
        rows = np.tile(values, (len(omega), 1))
        now = self.factor * np.prod(abs(values) ** self.powers)
        rows[:, self.constant] = abs(values[self.constant]) * (omega / now) ** (1 / self.powers[self.constant])
        return rows


class Dimensions(NamedTuple):
    """Natural sizes.

    Attributes:
        constants: `[p]`, if what depends on time itself changes as fast as the data do.
        slowness: `[p]`, the power of a slower such change by which each constant grows.
        state: `[n]`.
        waves: The drives whose frequency is unknown.
        moments: `[p]`, which constants are times, such as that of a switch.
    """

    constants: np.ndarray
    slowness: np.ndarray
    state: np.ndarray
    waves: tuple[Wave, ...]
    moments: np.ndarray


def dimensions_of(model: Model, sizes: np.ndarray, omega: float) -> Dimensions:
    """From the `sizes` of the state's entries, NaN where unmeasured, and the data's angular frequency."""
    p, unknowns = len(model.names), len(model.system.orders)
    unit = np.eye(2 + p + unknowns)
    known = dict(zip(model.entries, np.log(sizes), strict=True))

    def term(unknown: int, order: int) -> np.ndarray:
        below = min(order, model.system.orders[unknown] - 1)
        if np.isfinite(known[unknown, below]):
            return unit[0] * (known[unknown, below] + (order - below) * np.log(omega))
        return unit[2 + p + unknown] + unit[0] * order * np.log(omega)

    params = [
        unit[2 + model.names.index(name)] if name in model.names else model.form.params[name]
        for name in sorted(model.form.params)
    ]
    walk = _Walk(unit, [name in model.names for name in sorted(model.form.params)], params)
    for relation in (model.form.equation, model.form.conditions):
        terms = [term(unknown, order) for unknown, (order,), _ in relation.terms]
        walk.through(relation.program, [unit[1] - unit[0] * np.log(omega), *terms])
    for index in np.flatnonzero(np.isfinite(model.guess) & (model.guess != 0)):
        walk.wishes.append(unit[2 + index] - unit[0] * np.log(abs(model.guess[index])))
    wishes = np.array([0 * unit[0], *walk.wishes])
    logs = np.vstack([np.eye(2), np.linalg.lstsq(wishes[:, 2:], -wishes[:, :2], rcond=1e-9)[0]])
    waves = {tuple(pace[2 : 2 + p]): Wave(np.exp(pace[0]), pace[2 : 2 + p]) for pace in reversed(walk.waves)}
    return Dimensions(
        constants=np.exp(logs[2 : 2 + p, 0]),
        slowness=logs[2 : 2 + p, 1],
        state=np.exp([term(*entry) @ logs[:, 0] for entry in model.entries]),
        waves=tuple(wave for wave in waves.values() if wave.powers.any()),
        moments=np.any([0 * unit[0], *walk.moments], axis=0)[2 : 2 + p],
    )


class _Walk:
    """Follows magnitudes through programs, and the `paces`, d/dt, of values that are linear in time."""

    def __init__(self, unit: np.ndarray, sought: list[bool], params: list[Any]) -> None:
        self.unit, self.sought, self.params = unit, sought, params
        self.wishes: list[np.ndarray] = []  # Magnitudes that should be zero.
        self.waves: list[np.ndarray] = []
        self.moments: list[np.ndarray] = []

    def through(self, program: Program, arguments: list[np.ndarray]) -> None:
        code, slots = program.code, list(enumerate(zip(self.sought, self.params, strict=True), start=len(arguments)))
        numbers = {slot: value for slot, (sought, value) in slots if not sought} | code.fixed
        numbers |= dict(zip((*code.numbers, *code.tables), (*program.numbers, *program.tables), strict=True))
        sizes = dict(enumerate(arguments)) | {slot: value for slot, (sought, value) in slots if sought}
        for slot, value in numbers.items():
            if np.asarray(value).dtype.kind == "f" and 0 < (largest := np.abs(value).max(initial=0)) < np.inf:
                sizes[slot] = self.unit[0] * np.log(largest)
        paces = {0: 0 * self.unit[0]}
        for operation in code.operations:
            if (size := self.size(operation, sizes, numbers)) is not None:
                sizes |= dict.fromkeys(operation.writes, size)
            if (pace := self.pace(operation, sizes, paces)) is not None:
                paces[operation.writes[0]] = pace

    def size(self, operation: Operation, sizes: dict[int, np.ndarray], numbers: dict[int, Any]) -> np.ndarray | None:
        name, parts = operation.primitive.name, [sizes[slot] for slot in operation.reads if slot in sizes]
        if not parts:
            return None
        if name in ("mul", "div"):
            return parts[0] + (1 if name == "mul" else -1) * parts[1] if len(parts) == 2 else None
        if name in _POWERS or name == "integer_pow":
            return parts[0] * _POWERS.get(name, operation.options.get("y"))
        if name == "pow":
            if operation.reads[1] in numbers:
                return parts[0] * float(np.mean(numbers[operation.reads[1]]))
            self.wishes.append(parts[-1])
        if name in _ALIKE:
            self.wishes += [part - parts[0] for part in parts[1:]]
            return None if name in ("gt", "ge", "lt", "le") else np.mean(parts, axis=0)
        if name in _PURE:
            self.wishes.append(parts[0])
            return parts[0] * (name in _ODD and not parts[0][1:].any() and parts[0][0] < 0)
        return parts[0]

    def pace(self, operation: Operation, sizes: dict[int, np.ndarray], paces: dict[int, np.ndarray]) -> Any:
        name, timed = operation.primitive.name, [slot for slot in operation.reads if slot in paces]
        if len(timed) != 1:
            return None
        pace, others = paces[timed[0]], [sizes[slot] for slot in operation.reads if slot in sizes and slot != timed[0]]
        if name in ("sin", "cos"):
            self.waves.append(pace)
        elif name in _ALIKE and not pace.any():
            self.moments += [other for other in others if not other[0] and abs(other).sum() == 1]
        if others and (name == "mul" or (name == "div" and operation.reads[0] in paces)):
            return pace + (1 if name == "mul" else -1) * others[0]
        return pace if name in ("add", "sub", "neg", "convert_element_type") else None
