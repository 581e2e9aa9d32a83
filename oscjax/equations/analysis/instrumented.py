"""Looking inside an equation while it is evaluated: its rounding error, its switches and its narrow features.

A *switch* is an operation whose result jumps or has a kink: a comparison, `sign`, `floor`, `abs`, a search in a table.
Its *mode* is a number that says which branch it is on, and its *gap* is a smooth function that is zero where the mode
changes. Holding the modes fixed makes the equation smooth, even past a jump.

A *signal* is the argument of a function such as `exp` or `tanh`, which can make a pulse that is exactly zero at every
point where a solver looks. The argument itself varies slowly enough to be seen. So does x in a peak 1/(1 + x), and a
sine that feeds a switch is a signal too, so that no window spans so many turns that it misses some.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import finite_or_zero
from oscjax.equations.analysis.code import Code, Operation, perform
from oscjax.equations.analysis.primitives import Trait, names_with
from oscjax.equations.analysis.system import System

_COMPARISONS = names_with(Trait.COMPARISON)
_STAIRS = {"floor": 0.0, "ceil": 1.0, "round": 0.5}  # How far below its mode each step begins.
_KINKS = names_with(Trait.KINK)
_NOT_SWITCHES = names_with(Trait.EQUALITY)
_SATURATING = names_with(Trait.SATURATING)
_ROOTS = names_with(Trait.ROOT)
_POWERS = names_with(Trait.POWER)
_NEAR_ZERO = 1e-40  # Where a root's slope is taken, when its argument is zero.
_EXACT = names_with(Trait.EXACT)
_ENTIRE = names_with(Trait.ENTIRE)


class Instrumented(NamedTuple):
    """The equation at one point. `EPS * noise` bounds the rounding error of `residual`.

    `modes`, `gaps` and `blur` (the gaps' noise) have an entry for each switch.
    """

    residual: Any
    roundoff: Any
    pulse_arguments: Any
    modes: Any
    event_values: Any
    event_roundoff: Any


class Switches(NamedTuple):
    """For each switch, whether it depends on the axis alone, and whether the equation jumps where its gap is zero.

    Switches with the same number in `kin` depend on the same values, and so may be one condition written twice.
    """

    time_only: np.ndarray
    is_jump: np.ndarray
    event_group: np.ndarray


def evaluate_instrumented(system: System, t: Any, grid: Any, sizes: Any = None, modes: Any = None) -> Instrumented:
    """Evaluates the equation with its switches held at `modes`, if given; the reading has the modes they would take.

    `EPS * sizes` is the rounding error in `grid`. Without it, no noise is worked out.
    """
    reader = _Reader(system, sizes, modes)
    residual = jnp.stack(system(t, grid, run=reader))
    noise = jnp.stack([reader.errors.get(slot, 0.0) for slot in system.program.code.outputs])
    rest = (reader.signals, reader.modes, reader.event_values, reader.event_roundoff)
    return Instrumented(
        residual, finite_or_zero(noise), *(jnp.concatenate(parts) if parts else jnp.zeros(0) for parts in rest)
    )


def switches_of(system: System) -> Switches:
    """What kind each of the system's switches is."""
    return _switches(system.program.code, len(system.jet_indices))


@functools.lru_cache(maxsize=256)
def _switches(code: Code, terms: int) -> Switches:
    varying, found, kin = _varying(code, terms), [], dict[Any, int]()
    sources = {slot: frozenset([slot]) for slot in range(terms + 1)}
    for operation in code.operations:
        read = frozenset[int]().union(*(sources.get(slot, ()) for slot in operation.reads))
        sources |= dict.fromkeys(operation.writes, read)
        if kind := _switch(operation, varying):
            timed = not any(varying.get(slot) for slot in operation.reads)
            for entry in range(sum(int(np.prod(out.shape)) for out in _held(operation))):
                found.append((timed, kind not in ("kink", "search"), kin.setdefault((read, entry), len(kin))))
    columns = np.array(found, np.int32).reshape(-1, 3).T
    return Switches(columns[0] > 0, columns[1] > 0, columns[2])


def _is_real(value: Any) -> bool:
    return value.dtype.kind == "f"


def _held(operation: Operation) -> list[Any]:
    """The types of a switch's results that are its modes."""
    return [out for out in operation.types if not _is_real(out)] or list(operation.types)


def _switch(operation: Operation, varying: dict[int, bool]) -> str | None:
    name = operation.primitive.name
    if name in _NOT_SWITCHES or not any(slot in varying for slot in operation.reads):
        return None
    if name in _KINKS:
        return "kink"
    if name in _COMPARISONS or name in _STAIRS or name in ("sign", "rem"):
        return name
    if any(out.dtype.kind in "biu" for out in operation.types) and not any(map(_is_real, operation.types)):
        return "truncate" if name == "convert_element_type" else "search"
    return None


@functools.lru_cache(maxsize=256)
def _varying(code: Code, terms: int) -> dict[int, bool]:
    """The real slots that vary while the modes are held, each with whether it depends on the unknowns."""
    varying = {slot: slot > 0 for slot in range(terms + 1)}
    for operation in code.operations:
        sources = [varying[slot] for slot in operation.reads if slot in varying]
        if sources and _switch(operation, varying) in (None, "kink", "rem"):
            results = zip(operation.writes, operation.types, strict=True)
            varying |= {slot: any(sources) for slot, out in results if out.dtype.kind in "fc"}
    return varying


@functools.lru_cache(maxsize=256)
def _feeding(code: Code, terms: int) -> frozenset[int]:
    """The slots that some switch's mode is computed from."""
    varying, slots = _varying(code, terms), set[int]()
    for operation in reversed(code.operations):
        if _switch(operation, varying) or slots.intersection(operation.writes):
            slots.update(operation.reads)
    return frozenset(slots)


@functools.lru_cache(maxsize=256)
def _holdable(code: Code, terms: int) -> frozenset[int]:
    """The results of those kinks whose branches can be followed past their gap's zero; the others are only watched.

    A kink may be there to keep a function real, as in sqrt(abs(x)), and during a slide kinks go unwatched.
    """
    timed, jumps, _ = _switches(code, terms)
    guarding, kinks = set[int](), set[int]()
    for operation in reversed(code.operations):
        name = operation.primitive.name
        entire = name in _ENTIRE or name == "div" or (name == "integer_pow" and operation.options["y"] > 0)
        if not entire or guarding.intersection(operation.writes):
            guarding.update(operation.reads)
        elif name == "div":
            guarding.add(operation.reads[1])
        elif name in _KINKS:
            kinks.update(operation.writes)
    return frozenset(() if (jumps & ~timed).any() else kinks)


def _root(operation: Operation, operands: list[Any]) -> Any:
    """A root, with a slope at zero that is large but finite: infinity would turn every other slope into NaN."""
    x, *rest = operands
    near = perform(operation, [jnp.where(x == 0, x + _NEAR_ZERO, x), *rest])
    exact = perform(operation, jax.lax.stop_gradient([jnp.zeros_like(x), *rest]))
    return jnp.where(x == 0, near - jax.lax.stop_gradient(near) + exact, near)


class _Reader:
    """Performs a program's operations for `evaluate_instrumented`."""

    def __init__(self, system: System, sizes: Any, modes: Any) -> None:
        code, terms = system.program.code, len(system.jet_indices)
        self.varying, self.feeding = _varying(code, terms), _feeding(code, terms)
        self.holdable = _holdable(code, terms)
        self.held, self.noisy = modes, sizes is not None
        self.ratios: dict[int, Any] = {}  # For a power of c + x, where only x varies, x / c.
        self.errors = {slot: sizes[place] for slot, place in enumerate(system.jet_indices, start=1) if self.noisy}
        self.signals: list[Any] = []
        self.modes: list[Any] = []
        self.event_values: list[Any] = []
        self.event_roundoff: list[Any] = []

    def __call__(self, operation: Operation, operands: list[Any]) -> Any:
        kind = _switch(operation, self.varying)
        result = self.switch(kind, operation, operands) if kind else self.smooth(operation, operands)
        if any(slot in self.varying for slot in operation.reads) and all(map(_is_real, operation.types)):
            self.signals += map(jnp.ravel, self.signals_of(operation, operands, result))
        if self.noisy and operation.writes[0] in self.varying and not operation.primitive.multiple_results:
            if operation.writes[0] not in self.errors:  # A held kink has noted its own.
                self.errors[operation.writes[0]] = self.rounding(operation, operands, result)
        elif self.noisy and operation.primitive.multiple_results:
            self.errors |= self.passed_through(operation, operands, result)
        return result

    def smooth(self, operation: Operation, operands: list[Any]) -> Any:
        name = operation.primitive.name
        if (name == "div" or (name == "integer_pow" and operation.options["y"] < 0)) and operation.reads[
            -1
        ] in self.varying:
            x = operands[-1]  # A divisor that overflows, as in 1/cosh(t), gives zero, whose slope must not be NaN.
            operands = [*operands[:-1], jnp.where(abs(x) < 1e200, x, jax.lax.stop_gradient(x))]
        steep = name in _ROOTS and self.varying.get(operation.reads[0])
        return (_root if steep else perform)(operation, operands)

    def signals_of(self, operation: Operation, operands: list[Any], result: Any) -> list[Any]:
        name, reads, x = operation.primitive.name, operation.reads, operands[0]
        moving = [index for index, slot in enumerate(reads) if slot in self.varying]
        if name == "add" and len(moving) == 1:
            self.ratios[operation.writes[0]] = operands[moving[0]] / operands[1 - moving[0]]
        elif name in (*_POWERS, "mul") and len(moving) == 1 and reads[moving[0]] in self.ratios:
            self.ratios[operation.writes[0]] = self.ratios[reads[moving[0]]]
        power = operation.options["y"] if name == "integer_pow" else 1
        if abs(power) > 8:
            return [x, power * jnp.log(abs(x) + 0.1)]
        if name in ("div", "rsqrt", "pow") or power < 0:
            divisor = reads[name == "div"]
            return [self.ratios[divisor]] if divisor in self.ratios else []
        if name in ("sin", "cos") and operation.writes[0] in self.feeding:
            return [8 * result]
        return [x] if name in _SATURATING else []

    def switch(self, kind: str, operation: Operation, operands: list[Any]) -> Any:
        if kind == "search":
            results = perform(operation, jax.lax.stop_gradient(operands))
            held = [self.note(out, lambda mode: 1.0, 0.0).astype(out.dtype) for out in jax.tree.leaves(results)]
            return held if operation.primitive.multiple_results else held[0]
        x, result = operands[0], perform(operation, operands)
        blur = sum(self.errors.get(slot, 0.0) for slot in operation.reads)
        if kind in _STAIRS:
            return self.note(result, lambda mode: (x - mode + _STAIRS[kind]) * (mode - x + (1 - _STAIRS[kind])), blur)
        if kind in ("rem", "truncate"):
            unit = operands[1] if kind == "rem" else 1.0
            steps = jnp.round((x - result) / unit) if kind == "rem" else result
            size = abs(x / unit)
            mode = self.note(steps, lambda mode: (size - abs(mode)) * (abs(mode) + 1 - size), blur / abs(unit))
            return x - mode * unit if kind == "rem" else mode.astype(result.dtype)
        gap = x - operands[1] if len(operands) > 1 else x
        mode = self.note(gap > 0 if kind == "kink" else result, lambda mode: gap, blur)
        if kind != "kink":
            return mode.astype(result.dtype)
        if self.held is None or operation.writes[0] not in self.holdable:
            return result
        name, errors = operation.primitive.name, [self.errors.get(slot, 0.0) for slot in operation.reads]
        above, below = {"abs": (x, -x), "max": operands, "min": operands[::-1]}[name]
        self.errors[operation.writes[0]] = jnp.where((mode > 0) == (name == "max"), errors[0], errors[-1])
        return jnp.where(mode > 0, above, below)

    def note(self, live: Any, gap: Any, blur: Any) -> jax.Array:
        """Records a switch whose mode would be `live`, and returns the mode to use."""
        mode = live = jnp.asarray(live, float)
        if self.held is not None:
            first = sum(map(len, self.modes))
            mode = self.held[first : first + live.size].reshape(live.shape)
        for parts, value in ((self.modes, live), (self.event_values, gap(mode)), (self.event_roundoff, blur)):
            parts.append(jnp.broadcast_to(value, live.shape).ravel())
        return mode

    def rounding(self, operation: Operation, operands: list[Any], result: Any) -> Any:
        """A running error bound: each operand's error times the slope, plus this operation's own rounding."""
        name = operation.primitive.name
        parts = [] if name in _EXACT else [abs(result)]
        for index, slot in enumerate(operation.reads):
            if slot not in self.errors:
                continue
            if name in ("add", "sub", "neg", "add_any"):
                parts.append(jnp.broadcast_to(self.errors[slot], result.shape))
            elif name in ("mul", "dot_general"):
                factors = [self.errors[slot] if other == index else abs(x) for other, x in enumerate(operands)]
                parts.append(perform(operation, factors))
            else:
                parts.append(abs(self.response(operation, operands, index)))
        return functools.reduce(jax.lax.add, parts) if parts else jnp.zeros_like(abs(result))

    def passed_through(self, operation: Operation, operands: list[Any], results: list[Any]) -> dict[int, Any]:
        """The same for an operation with several results, such as a call of a function with its own derivative."""
        noisy = [index for index, slot in enumerate(operation.reads) if slot in self.errors]
        responses = [self.response(operation, operands, index) for index in noisy]
        return {
            slot: abs(results[place]) + sum(abs(response[place]) for response in responses)
            for place, slot in enumerate(operation.writes)
            if slot in self.varying
        }

    def response(self, operation: Operation, operands: list[Any], index: int) -> Any:
        def varied(x: Any) -> Any:
            return self.smooth(operation, [*operands[:index], x, *operands[index + 1 :]])

        error = self.errors[operation.reads[index]].astype(operands[index].dtype)
        return jax.jvp(varied, (operands[index],), (error,))[1]
