"""How an ODE calls its unknown functions, and with what arguments along a trajectory."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray, Parameters
from oscjax.equations.analysis.terms import Orders, observe, stubs
from oscjax.equations.functions import LISTENER, Binding
from oscjax.equations.problem import Problem
from oscjax.inverse.functions.ansatz import Ansatz, Arguments, output_count
from oscjax.inverse.functions.networks import SINE_UNITS
from oscjax.inverse.functions.result import LearntFunction
from oscjax.inverse.ode_model import OdeModel, Theta, Times
from oscjax.networks.modules import require_module

Posing: TypeAlias = Callable[[Mapping[str, Binding]], Problem]  # The problem with its functions bound so.

_MAX_MODULE_INPUTS = 8  # The search's polynomials grow with their square.
_MAX_POINTS = 600  # At which the arguments are noted, besides the extremes. Each costs a call back from JAX.
_REACH = 0.05  # Of each range: so far beyond the data, a smooth function's error has hardly grown.


class FunctionSlot(NamedTuple):
    """An unknown function: the user's Flax `module` for it or None, and how many numbers it takes and gives."""

    module: Any
    inputs: int
    outputs: int


class Visits(NamedTuple):
    """The arguments `x` that a function had. Each has the name of the quantity that it always was, or a generic one."""

    x: Arguments
    names: tuple[str, ...]


def modules_by_name(functions: Any) -> dict[str, Any]:
    """From `identify`'s argument `functions`, with None for our own network."""
    names = [functions] if isinstance(functions, str) else functions or []
    if not isinstance(names, Mapping | Sequence) or not all(isinstance(n, str) and n.isidentifier() for n in names):
        raise ValueError(f'functions must be names, as in ["f"], or a dict of Flax modules by name, not {functions!r}.')
    modules = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
    for module in modules.values():
        if module is not None:
            require_module(module)
    return modules


def slots_of(posed: Posing, modules: Mapping[str, Any]) -> dict[str, FunctionSlot]:
    """By running the equation once."""
    slots: dict[str, FunctionSlot] = {}

    def probe(name: str, params: Parameters, x: AnyArray) -> AnyArray:
        if name not in slots:
            slots[name] = _slot(name, modules[name], len(x))
        _, inputs, outputs = slots[name]
        if len(x) != inputs:
            raise ValueError(f"The function {name} is called with {inputs} and with {len(x)} arguments.")
        return x.sum() if outputs == 1 else x.sum() * np.ones(outputs)

    observe(posed({name: functools.partial(probe, name) for name in modules}), conditions=False)
    for name in modules.keys() - slots.keys():
        raise ValueError(f'The equation does not call the function {name}, as in {name}(y) or p["{name}"](y(t)).')
    return {name: slots[name] for name in modules}


def _slot(name: str, module: Any, inputs: int) -> FunctionSlot:
    if inputs > (max(SINE_UNITS) if module is None else _MAX_MODULE_INPUTS):
        raise ValueError(
            f"The function {name} has {inputs} arguments. The limit is {max(SINE_UNITS)}, "
            f"or {_MAX_MODULE_INPUTS} with a Flax module of your own."
        )
    return FunctionSlot(module, inputs, 1 if module is None else output_count(module, inputs))


def trained_bindings(ansatzes: Mapping[str, Ansatz]) -> dict[str, Binding]:
    """Each reads its weights from the parameter of its own name."""

    def value(name: str, params: Parameters, x: AnyArray) -> AnyArray:
        return ansatzes[name].with_weights(params[name]).at(x)

    return {name: functools.partial(value, name) for name in ansatzes}


def fixed_bindings(functions: Mapping[str, LearntFunction]) -> dict[str, Binding]:
    """Each keeps the weights that it has."""

    def value(name: str, params: Parameters, x: AnyArray) -> AnyArray:
        return functions[name].ansatz.at(x)

    return {name: functools.partial(value, name) for name in functions}


def visits_along(
    model: OdeModel, theta: Theta, recording: Int[np.ndarray, " points"], t: Times, columns: np.ndarray
) -> dict[str, Visits]:
    """For each function, where the model's `columns` have these values at the times `t` of each `recording`."""
    table = np.column_stack([columns, t, model.drives.means(recording, t, t)])
    labels = [*map(model.label, model.columns), *model.problem.axes, *model.drives.labels]
    extremes = [extreme(np.nan_to_num(table), axis=0) for extreme in (np.argmin, np.argmax)]
    spread = np.random.default_rng(0).permutation(len(t))[:_MAX_POINTS]
    table = table[np.unique(np.concatenate([spread, *extremes]))]

    visits = {}
    for name, calls in _calls_at(model, theta, table).items():
        rows, x = map(np.array, zip(*calls, strict=True))
        matches = (x[:, :, None] == table[rows][:, None, :]).all(axis=0)
        names = [labels[own.argmax()] if own.any() else "" for own in matches]
        if not all(names) or len(set(names)) < len(names):
            names = ["x"] if len(names) == 1 else [f"x{number}" for number in range(1, len(names) + 1)]
        visits[name] = Visits(x, tuple(names))
    return visits


def _calls_at(model: OdeModel, theta: Theta, table: Float[np.ndarray, "points columns"]) -> dict[str, list[Any]]:
    """Each function's calls, as the row of the `table` and the arguments.

    They come by a callback, since arguments inside a derivative that the equation takes cannot be returned from it.
    """
    problem = model.problem
    time = len(model.columns)
    calls = collections.defaultdict(list)

    def note(name: str, index: jax.Array, x: jax.Array) -> None:
        calls[name].append((int(index), np.asarray(x)))

    def run(numbered_row: tuple[jax.Array, jax.Array]) -> None:
        index, row = numbered_row

        def supply(unknown: int, orders: Orders, point: Any) -> jax.Array:
            return row[model.columns.index((unknown, *orders))]

        def listener(name: str, x: AnyArray) -> None:
            jax.debug.callback(functools.partial(note, name), index, x)

        inputs = dict(zip(model.drives.labels, row[time + 1 :], strict=True))
        params = {**problem.params, **model.params_of(theta), **inputs, LISTENER: listener}
        problem.equation_at(stubs(supply, len(problem.unknowns), problem.axes, plain=False), [row[time]], params)

    jax.lax.map(run, (np.arange(len(table)), table))
    jax.effects_barrier()
    return calls


def excursion(functions: Mapping[str, LearntFunction], visits: Mapping[str, Visits]) -> str | None:
    """A sentence on the first argument that goes well beyond the range that the data covered, if any does."""
    for name, function in functions.items():
        for argument, (low, high), values in zip(function.inputs, function.bounds, visits[name].x.T, strict=True):
            beyond = np.maximum(low - values, values - high)
            if beyond.max() > _REACH * (high - low):
                return (
                    f"The solution needs {name} at {argument} = {values[beyond.argmax()]:.4g}, but the data that it "
                    f"was learnt from cover only {low:.4g} to {high:.4g}."
                )
    return None
