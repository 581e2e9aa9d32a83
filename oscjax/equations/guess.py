"""A user's `guess=`, as one function of the coordinates."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.checks import require_choice
from oscjax.core.measurements import inexact_array, real_array, values_at
from oscjax.core.results import Result
from oscjax.equations.analysis.complex_unknowns import values_of_parts
from oscjax.equations.problem import Problem
from oscjax.equations.text import formula
from oscjax.equations.vocabulary import IMAGINARY_UNITS

Guess: TypeAlias = Callable[..., np.ndarray]  # From coordinates that broadcast to values, with a last axis of unknowns.


def as_guess(guess: Any, problem: Problem, *, may_be_complex: bool = False) -> Guess:
    """Reads a number, a formula, a function of one point or a solution; or a list or dict, one for each unknown.

    One value stands for all unknowns, and an unknown that a dict leaves out is guessed to be zero. The part for an
    array unknown may give one value or all of its entries, and may be a constant array.

    >>> problem = Problem("x'' = y; y'' = x^2", "", {"t": (0, 1)}, {"a": 2})
    >>> as_guess({"y": "a*t"}, problem)(np.array([0.5])).tolist()
    [[0.0, 1.0]]
    """
    names = problem.unknowns
    if isinstance(guess, Mapping):
        for name in guess:
            require_choice("unknown", name, names)
        guess = [guess.get(name, 0.0) for name in names]
    is_list = isinstance(guess, list | tuple) or getattr(guess, "ndim", 0) == 1
    parts = [_as_function(part, problem) for part in (guess if is_list else [guess])]
    as_array = inexact_array if may_be_complex else real_array
    sizes = [math.prod(shape) for shape in problem.shapes]

    def values(*coordinates: np.ndarray) -> np.ndarray:
        arrays = np.broadcast_arrays(*coordinates)
        flat = [array.ravel() for array in arrays]
        count = arrays[0].size
        columns = [as_array(part(*flat), "guess").reshape(count, -1) for part in parts]
        if len(columns) == len(sizes):
            columns = [
                np.tile(part, size) if part.shape[1] == 1 else part for part, size in zip(columns, sizes, strict=True)
            ]
        table = np.hstack(columns) if columns else np.zeros((count, 0))
        _require_usable(table, flat, problem)
        return np.broadcast_to(table, (count, sum(sizes))).reshape(*arrays[0].shape, sum(sizes))

    return values


def function_of_parts(given: Any, stated: Problem, real: Problem) -> Guess:
    """What `as_guess` reads for a problem with complex unknowns, as a function for the `real` ones of their parts."""
    units = {name: 1j for name in IMAGINARY_UNITS if name not in (*stated.unknowns, *stated.axes)}
    whole = as_guess(given, stated.replace(params=units | dict(stated.params)), may_be_complex=True)
    return lambda *coordinates: values_of_parts(whole(*coordinates), stated, real, "guess")


def _require_usable(table: Float[np.ndarray, "points values"], flat: Sequence[np.ndarray], problem: Problem) -> None:
    if table.shape[1] not in (1, len(problem.entry_names)):
        raise ValueError(f"guess gives {table.shape[1]} values at each point, for {', '.join(problem.unknowns)}.")
    is_finite = np.isfinite(table).all(axis=1)
    if not is_finite.all():
        first = np.argmin(is_finite)
        place = ", ".join(f"{axis} = {x[first]:.6g}" for axis, x in zip(problem.axes, flat, strict=True))
        raise ValueError(f"guess is not finite at {place}.")


def _as_function(part: Any, problem: Problem) -> Callable[..., Any]:
    """One part of a guess, as a function of flat coordinates."""
    if isinstance(part, str):
        plain_params = {name: value for name, value in problem.params.items() if isinstance(value, float | complex)}
        return formula(part, problem.axes, plain_params)
    if isinstance(part, Result):
        return _extended(part, problem.axes)
    if callable(part):
        return lambda *flat: values_at(part, np.column_stack(flat), "guess", inexact_array)
    if isinstance(part, numbers.Complex) or getattr(part, "shape", None) == ():
        return lambda *flat: np.full(len(flat[0]), part)
    if problem.has_arrays and hasattr(part, "shape"):
        return lambda *flat: np.tile(np.ravel(part), (len(flat[0]), 1))
    raise ValueError("guess must be a number, a formula, a function or a solution, or one for each unknown.")


def _extended(result: Result, axes: Sequence[str]) -> Callable[..., Any]:
    """An earlier result, held constant outside its own range."""
    bounds = [(-np.inf, np.inf)] * len(result.inputs) if result.bounds is None else result.bounds
    if len(bounds) != len(axes):
        raise ValueError(f"guess is a function of {', '.join(result.inputs)}, not of {', '.join(axes)}.")
    return lambda *flat: result(*(np.clip(x, *ends) for x, ends in zip(flat, bounds, strict=True)))
