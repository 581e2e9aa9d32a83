"""From a `Problem` with events, delays or impulses to a `HybridSystem` and its initial values, or to a refusal."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import Scalar
from oscjax.core.checks import nearest
from oscjax.equations.analysis import deltas
from oscjax.equations.analysis.calls import CALL, Call, calls_in, is_text, parameters_read, shapes_of, traced_calls
from oscjax.equations.analysis.code import (
    DIFFERENTIATED,
    MAX_CACHED_ANALYSES,
    VARIABLE,
    Operation,
    backward_slice,
    dependence,
    perform,
    sources_of,
)
from oscjax.equations.analysis.continuity import require_checkable
from oscjax.equations.analysis.forms import Form, form_of, values_of
from oscjax.equations.analysis.hybrid import IN_HISTORY, Delay, Entries, HybridSystem, Reset, Trigger
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.programs import Program, trace
from oscjax.equations.analysis.screening import require_understood_code
from oscjax.equations.analysis.structure import initial_point, require_ode_conditions
from oscjax.equations.analysis.system import highest_pattern, is_permutation
from oscjax.equations.analysis.terms import observe
from oscjax.equations.derivatives import Field, d
from oscjax.equations.dirac import DELTA
from oscjax.equations.events import STOP, Event, TextEvent
from oscjax.equations.problem import Problem

MAX_STATE = 400  # Each step inverts a few dense matrices of this size.
MAX_TRIGGERS = 5000  # Each is sampled in every step. A longer train of impulses has a formula, such as mod(t, T).


class HybridForm(NamedTuple):
    """The `system`, and a form whose conditions give its state at the start of the domain."""

    system: HybridSystem
    initial: Form


def hybrid_form(problem: Problem) -> HybridForm:
    """Analyses an ODE in float64. Raises `ValueError` if it is badly stated."""
    params = values_of(parameters_read(problem), problem)
    if not is_text(problem) or problem.conditions.movable:  # type: ignore[attr-defined]
        return _analyse(problem, params)
    system, initial = _text_form(_ByText(problem))
    return HybridForm(
        system.replace(params={**system.params, **params}),
        initial._replace(params={name: params[name] for name in initial.params}),
    )


class _ByText:
    """A problem in text, which equals another if their analyses do."""

    def __init__(self, problem: Problem) -> None:
        shapes = tuple((name, np.shape(value)) for name, value in problem.params.items())
        parts = (problem.equation, problem.conditions, problem.events, problem.history)
        self.key = (parts, problem.shapes, tuple(problem.domain.items()), shapes)
        self.problem: Problem | None = problem

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByText) and self.key == other.key


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _text_form(keyed: _ByText) -> HybridForm:
    assert keyed.problem is not None
    problem = keyed.problem.replace(params={name: np.ones(shape) for name, shape in keyed.key[-1]})
    keyed.problem = None  # Its parameters may be tracers, which the cache must not keep.
    return _analyse(problem, values_of(parameters_read(problem), problem))


class _Traced(NamedTuple):
    """A function of the problem as a `program` of the axis and the parameters, with its `calls` of the unknowns."""

    program: Program
    calls: dict[tuple[int, ...], Call]


class _Layout:
    """The terms that a problem's functions use, and their columns."""

    def __init__(self, problem: Problem, equation: _Traced, others: Sequence[_Traced]) -> None:
        self.problem = problem
        self.orders = _orders(problem, list(equation.calls.values()))
        self.sizes = [math.prod(shape) for shape in problem.shapes]
        self.state_size = sum(order * size for order, size in zip(self.orders, self.sizes, strict=True))
        calls = list(dict.fromkeys(call for part in (equation, *others) for call in part.calls.values()))
        for call in calls:
            if call.order > self.orders[call.unknown]:
                raise ValueError(
                    f"{self.name(call)} is of a higher order than the equation has at {problem.axes[0]} itself."
                )
        self.lags: list[Hashable] = list(dict.fromkeys(call.lag for call in calls if call.lag is not None))
        own = [Call(unknown, order, None) for unknown, top in enumerate(self.orders) for order in range(top + 1)]
        self.delayed = [call for call in calls if call.lag is not None]
        self.entries = {call: self.own_entries(call.unknown, call.order) for call in own}
        first = self.state_size + sum(self.sizes)
        for call in self.delayed:
            self.entries[call] = Entries(first, 1, problem.shapes[call.unknown])
            first += self.sizes[call.unknown]

    def own_entries(self, unknown: int, order: int) -> Entries:
        shape = self.problem.shapes[unknown]
        if order == self.orders[unknown]:
            return Entries(self.state_size + sum(self.sizes[:unknown]), 1, shape)
        before = sum(top * size for top, size in zip(self.orders[:unknown], self.sizes, strict=False))
        return Entries(before + order, self.orders[unknown], shape)

    def jet_index(self, call: Call) -> tuple[int, int]:
        """As `System` has them. A delayed term is no highest derivative, whatever its order."""
        return self.orders[call.unknown] - call.order if call.lag is None else 1, sum(self.sizes[: call.unknown])

    def name(self, call: Call) -> str:
        return self.problem.unknowns[call.unknown] + "'" * call.order


def _analyse(problem: Problem, params: dict[str, Any]) -> HybridForm:
    def traced(function: Callable[..., Any]) -> _Traced:
        program = traced_calls(problem, function, params)
        return _Traced(program, calls_in(program, problem))

    targets: list[list[str]] = [[] for _ in problem.events]
    equation = traced(problem.equation)
    whens = traced(lambda *args: [_event_value(event, *args) for event in problem.events])
    actions = [traced(functools.partial(_action, *pair)) for pair in zip(problem.events, targets, strict=True)]
    layout = _Layout(problem, equation, [whens, *actions])
    _require_well_stated(problem, layout, equation, [whens, *actions])
    lags = _lags(layout, [equation, whens, *actions], params)
    histories = {call: _history(problem, call, params) for call in layout.delayed}
    all_params = {**params, IN_HISTORY: np.zeros(len(layout.lags), bool)}
    of_terms = functools.partial(_of_terms, layout, lags, histories, all_params)

    def residuals_and_triggers(run: Callable[..., list[Any]]) -> list[Any]:
        arguments: list[jax.Array] = []
        residuals = run(equation, arguments)
        if not problem.has_arrays:
            residuals = [entry for part in residuals for entry in part.ravel()]
            return [*residuals, *run(whens), *(entry for part in arguments for entry in part.ravel())]
        return [part.ravel() for part in (*residuals, *run(whens), *arguments)]

    def reset(action: _Traced, names: list[str]) -> Reset:
        return Reset(of_terms(lambda run: run(action)), _targets(layout, names, action))

    program = of_terms(residuals_and_triggers)
    shapes = [equation.program.code.shapes[slot] for slot in equation.program.code.outputs]
    equations = len(shapes) if problem.has_arrays else sum(map(math.prod, shapes))
    has_deltas = bool(deltas.deltas_in(equation.program.code))
    system = HybridSystem(
        program=program,
        params=all_params,
        orders=tuple(np.repeat(layout.orders, layout.sizes).tolist()),
        jet_indices=tuple(map(layout.jet_index, layout.entries)),
        lags=lags,
        resets=tuple(map(reset, actions, targets)),
        impulses=of_terms(lambda run: [part.ravel() for part in run(equation)]) if has_deltas else None,
        terms=tuple(layout.entries.values()),
        delays=tuple(Delay(layout.own_entries(*call[:2]), layout.lags.index(call.lag)) for call in layout.delayed),
        triggers=_triggers(problem, program, equations, len(layout.entries) + len(all_params)),
        equations=equations,
    )
    require_understood_code("The equation or an event", program.code, 1 + len(layout.entries))
    _require_solvable(system, layout)
    return HybridForm(system, _initial_form(problem, layout))


def _event_value(event: Event, *args: Any) -> Any:
    value = jnp.asarray(event.when(*args))
    if value.shape or value.dtype == bool:
        raise ValueError("An Event's when must return one number, which is zero at the event, and not a test or array.")
    return -value if event.relation.startswith("<") else value


def _action(event: Event, targets: list[str], *args: Any) -> list[Any]:
    """The event's test, and then its new values, whose names go into `targets`."""
    values = event.then(*args) if callable(event.then) else {}
    if not isinstance(values, Mapping):
        raise ValueError("""An Event's then must return the new values by name, as in {"y'": 0.0}.""")
    targets[:] = values
    return [True if event.only_if is None else event.only_if(*args), *map(jnp.asarray, values.values())]


def _orders(problem: Problem, calls: Sequence[Call]) -> list[int]:
    orders = []
    for unknown, name in enumerate(problem.unknowns):
        present = [call.order for call in calls if call.unknown == unknown and call.lag is None]
        if not present:
            raise ValueError(f"The equation does not use the unknown {name} at {problem.axes[0]} itself.")
        orders.append(max(present))
    return orders


def _require_well_stated(problem: Problem, layout: _Layout, equation: _Traced, others: Sequence[_Traced]) -> None:
    code = equation.program.code
    count = sum(math.prod(code.shapes[slot]) for slot in code.outputs)
    if count != sum(layout.sizes):
        unknowns = ", ".join(problem.unknowns)
        raise ValueError(f"There must be one equation for each unknown, but there are {count} for {unknowns}.")
    if not layout.state_size:
        raise ValueError("The equation has no derivative of any unknown.")
    if layout.state_size > MAX_STATE:
        raise ValueError(
            f"The state has {layout.state_size:,} entries. With events, delays or impulses the limit is {MAX_STATE}."
        )
    if problem.is_infinite and not any(event.then == STOP for event in problem.events):
        raise ValueError("With events or delays the domain needs an end, unless an event stops the solve.")
    if problem.history and not layout.delayed:
        name = problem.unknowns[0]
        raise ValueError(f"There is a history, but no delay such as {name}({problem.axes[0]} - 1) that would read it.")
    if any(deltas.deltas_in(part.program.code) for part in others):
        raise ValueError("A delta function can stand in the equation, but not in an event.")
    require_checkable(equation.program, 1)
    for variable, value in zip(code.marks.get(VARIABLE, ()), code.marks.get(DIFFERENTIATED, ()), strict=True):
        moving = dependence(code, [variable])
        if any(step.has(Trait.JUMP) and sources_of(step, moving) for step in backward_slice(code, [value]).operations):
            raise ValueError(
                "A bracket that may jump is differentiated. With events, delays or impulses, make the differentiated "
                "quantity an unknown of its own, as in q' = f; m*y' = q for (m*y')' = f."
            )


def _lags(layout: _Layout, parts: Sequence[_Traced], params: dict[str, Any]) -> Program:
    """From the parameters to each delay, which is minus the place of its call at t = 0."""
    programs = {}
    for part in parts:
        for operation in part.program.code.operations:
            if operation.primitive is CALL:
                programs[part.calls[operation.writes].lag] = part.program.sliced(operation.reads)
    return trace(lambda params: [-programs[lag](np.float64(0), params)[0] for lag in layout.lags], shapes_of(params))


def _history_field(problem: Problem, unknown: int, params: Any) -> Field | None:
    """One unknown's history as a function of the axis, or None if it has none."""
    past = problem.history
    name = problem.unknowns[unknown]
    shape = problem.shapes[unknown]
    (start, _), *_ = problem.domain.values()
    if past is None or name not in past(np.float64(start), params):
        return None

    def value(t: Scalar) -> jax.Array:
        given = jnp.asarray(past(t, params)[name])
        if given.shape not in ((), shape):
            raise ValueError(f"The history of {name} has the shape {given.shape}, but {name} has {shape}.")
        return jnp.broadcast_to(given * 1.0, shape)

    return Field(value, problem.axes, (0,))


def _history(problem: Problem, call: Call, params: dict[str, Any]) -> Program:
    """The history of a delayed term, as a program of the axis and the parameters."""
    name = problem.unknowns[call.unknown]
    (axis,) = problem.axes

    def value(*args: Any) -> Any:
        field = _history_field(problem, call.unknown, args[-1])
        if field is None:
            raise ValueError(
                f'{name} is delayed, so it needs a history before the start: give one, as in history="{name} = 1".'
            )
        return d(field, *[axis] * call.order)(args[-2])

    return traced_calls(problem, value, params)


def _of_terms(
    layout: _Layout,
    lags: Program,
    histories: Mapping[Call, Program],
    params: dict[str, Any],
    function: Callable[[Callable[..., list[Any]]], list[Any]],
) -> Program:
    """`function(run)` as a program of the axis, the terms and the parameters.

    `run(part)` gives the outputs of a traced part. Given a list too, it takes out the deltas and lists their arguments.
    """
    (start, _), *_ = layout.problem.domain.values()

    def of_terms(axes: list[Scalar], values: list[jax.Array], params: dict[str, Any]) -> list[Any]:
        (t,) = axes
        own = {name: value for name, value in params.items() if name != IN_HISTORY}
        by_call = dict(zip(layout.entries, values, strict=True))

        @functools.cache
        def value_of(call: Call) -> jax.Array:
            if call.lag is None:
                return by_call[call]
            index = layout.lags.index(call.lag)
            in_history = params[IN_HISTORY][index]
            # Once the history is left behind, its time stands still, so that its switches do.
            (before,) = histories[call](jnp.where(in_history, t - lags(own)[index], start), own)
            return jnp.where(in_history, before, by_call[call])

        def run(part: _Traced, delta_arguments: list[jax.Array] | None = None) -> list[Any]:
            def step(operation: Operation, operands: list[Any]) -> Any:
                if operation.primitive is CALL:
                    return value_of(part.calls[operation.writes])
                if operation.primitive is DELTA and delta_arguments is not None:
                    delta_arguments.append(operands[0])
                    return jnp.zeros_like(operands[0])
                return perform(operation, operands)

            return [jnp.asarray(output) for output in part.program(t, own, run=step)]

        return function(run)

    terms = [jax.ShapeDtypeStruct(entries.shape, np.float64) for entries in layout.entries.values()]
    flags = {IN_HISTORY: jax.ShapeDtypeStruct(params[IN_HISTORY].shape, bool)}
    return trace(of_terms, [jax.ShapeDtypeStruct((), np.float64)], terms, shapes_of(params) | flags)


def _targets(layout: _Layout, names: Sequence[str], action: _Traced) -> tuple[Entries, ...]:
    state = {
        layout.name(call): entries
        for call, entries in layout.entries.items()
        if call.lag is None and call.order < layout.orders[call.unknown]
    }
    code = action.program.code
    for name, slot in zip(names, code.outputs[1:], strict=True):
        if name not in state:
            hint = nearest(name, state)
            raise ValueError(f"An event cannot reset {name}, which is not part of the state {', '.join(state)}. {hint}")
        if code.shapes[slot] not in ((), state[name].shape):
            raise ValueError(f"An event gives {name} the shape {code.shapes[slot]}, but it has {state[name].shape}.")
    return tuple(state[name] for name in names)


def _triggers(problem: Problem, program: Program, equations: int, arguments: int) -> tuple[Trigger, ...]:
    code = program.code
    sources = dependence(code, range(1 + arguments))
    reads = [
        sources.get(slot, frozenset()) for slot in code.outputs[equations:] for _ in range(math.prod(code.shapes[slot]))
    ]
    if len(reads) > MAX_TRIGGERS:
        raise ValueError(f"There are {len(reads):,} events and impulses; the limit is {MAX_TRIGGERS:,}.")
    groups = {read: group for group, read in enumerate(dict.fromkeys(reads))}
    is_new = [not (isinstance(event, TextEvent) and event.is_alternative) for event in problem.events]
    triggers = []
    for event, number, read in zip(problem.events, itertools.accumulate(is_new), reads, strict=False):
        action = "reset" if callable(event.then) else STOP if event.then else "record"
        triggers.append(Trigger(number - 1, event.relation.replace("<", ">"), action, groups[read]))
    return (*triggers, *(Trigger(None, "=", "reset", groups[read]) for read in reads[len(triggers) :]))


def _require_solvable(system: HybridSystem, layout: _Layout) -> None:
    if system.residuals.implicit:
        raise ValueError(
            "With events, delays or impulses, the equations must be linear in their highest derivatives and in any "
            "unknown that has no derivative. Solve them for those."
        )
    if system.impulses is not None:
        _require_defined_impulses(system, system.impulses, layout)


def _require_defined_impulses(system: HybridSystem, program: Program, layout: _Layout) -> None:
    """A delta times a value that the delta itself makes jump has no one meaning (Colombeau, 1984)."""
    code = program.code
    calls = dict(enumerate(layout.entries, start=1))
    found = deltas.deltas_in(code)
    of_terms = dependence(code, calls)
    if any(operation.reads[0] in of_terms for operation in found):
        raise ValueError(
            f"The argument of a delta function can hold only {layout.problem.axes[0]} and parameters. For a kick "
            """that the state sets off, write an event, as in events="when y = 1: y' = y' + 2"."""
        )
    if not deltas.is_linear_in_deltas(code):
        raise ValueError("A delta function can be multiplied by a weight, but not by another nor put into a function.")

    of_deltas = dependence(code, [operation.writes[0] for operation in found])
    is_struck = np.repeat([slot in of_deltas for slot in code.outputs], [code.shapes[slot][0] for slot in code.outputs])
    pattern = highest_pattern(system.residuals)
    struck = np.flatnonzero(is_struck) if is_permutation(pattern) else range(len(pattern))
    unknown_of = np.repeat(np.arange(len(layout.sizes)), layout.sizes)
    jumping = {int(unknown_of[column]) for equation in struck for column in pattern[equation]}

    def coefficients(t: Scalar, terms: list[jax.Array], params: dict[str, Any]) -> list[jax.Array]:
        def residuals(strengths: list[jax.Array], highest: dict[int, jax.Array]) -> list[jax.Array]:
            values = [highest.get(slot, term) for slot, term in enumerate(terms, start=1)]
            outputs = deltas.with_strengths(program, strengths, [t], values, params)
            return [part for slot, part in zip(code.outputs, outputs, strict=True) if slot in of_deltas]

        zeros = ([jnp.zeros(each.types[0].shape) for each in found], {slot: terms[slot - 1] for slot in system.highest})
        return jax.jvp(residuals, zeros, jax.tree.map(jnp.ones_like, zeros))[1]

    terms = [jax.ShapeDtypeStruct(shape, np.float64) for shape in system.term_shapes]
    read = set[int]().union(*trace(coefficients, 0.0, terms, system.params).dependencies(1 + len(terms)))
    for slot, call in calls.items():
        jumps = call.lag is None and call.unknown in jumping and call.order >= layout.orders[call.unknown] - 1
        if jumps and (slot in read or not layout.orders[call.unknown]):
            name = layout.name(call)
            raise ValueError(
                f"The size of an impulse depends on {name}, which that impulse makes jump, so it has no one meaning. "
                f'Say what the new value is with an event, as in events="when {layout.problem.axes[0]} = 1: '
                f'{name} = 2*{name}".'
            )


def _initial_form(problem: Problem, layout: _Layout) -> Form:
    """A form with the problem's orders and conditions. What those leave open, the history gives."""
    ((axis, (start, _)),) = problem.domain.items()
    given = {(use.term.unknown, *use.term.orders) for use in observe(problem, conditions=True).uses}

    def highest(*args: Any) -> list[Any]:
        return [d(field, *[axis] * order)(args[-2]) for field, order in zip(args, layout.orders, strict=False)]

    def conditions(*args: Any) -> list[Any]:
        *fields, params = args
        residuals = problem.conditions_at(fields, (), params)
        for unknown, top in enumerate(layout.orders):
            past = _history_field(problem, unknown, params)
            if past is None:
                continue
            missing = [[axis] * order for order in range(top) if (unknown, order) not in given]
            residuals += [d(fields[unknown], *along)(start) - d(past, *along)(start) for along in missing]
        return residuals

    shapes = dict(zip(problem.unknowns, problem.shapes, strict=True))
    form = form_of(Problem(highest, conditions, problem.domain, problem.params, shapes), arrays=True, infinite=True)
    require_ode_conditions(form, problem.unknowns)
    if initial_point(form) != start:
        raise ValueError(
            f"With events or delays, all conditions must be initial values at the start of the domain, {axis} = "
            f"{start:.12g}. A history needs no room in the domain."
        )
    return form
