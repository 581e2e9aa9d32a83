"""A user's `guess=`, as one function of the coordinates."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oscjax.core.checks import require_choice
from oscjax.core.measurements import real_array, values_at
from oscjax.core.results import Result
from oscjax.equations.problem import Problem
from oscjax.equations.text import formula

Guess = Callable[..., np.ndarray]  # From coordinates that broadcast to values, with a last axis of unknowns.


def as_guess(guess: Any, problem: Problem) -> Guess:
    """Reads a number, a formula, a function of one point or a solution; or a list or dict, one for each unknown.

    One value stands for all unknowns, and an unknown that a dict leaves out is guessed to be zero.

    >>> problem = Problem("x'' = y; y'' = x^2", "", {"t": (0, 1)}, {"a": 2})
    >>> as_guess({"y": "a*t"}, problem)(np.array([0.5])).tolist()
    [[0.0, 1.0]]
    """
    names = problem.unknowns
    if isinstance(guess, Mapping):
        for name in guess:
            require_choice("unknown", name, names)
        guess = [guess.get(name, 0.0) for name in names]
    listed = isinstance(guess, list | tuple) or getattr(guess, "ndim", 0) == 1
    parts = [_reader(part, problem) for part in (guess if listed else [guess])]

    def values(*coordinates: np.ndarray) -> np.ndarray:
        arrays = np.broadcast_arrays(*coordinates)
        flat, count = [x.ravel() for x in arrays], arrays[0].size
        found = np.hstack([np.zeros((count, 0)), *(real_array(f(*flat), "guess").reshape(count, -1) for f in parts)])
        if found.shape[1] not in (1, len(names)):
            raise ValueError(f"guess gives {found.shape[1]} values at each point, for {', '.join(names)}.")
        if len(bad := np.flatnonzero(~np.isfinite(found).all(axis=1))):
            place = ", ".join(f"{axis} = {x[bad[0]]:.6g}" for axis, x in zip(problem.axes, flat, strict=True))
            raise ValueError(f"guess is not finite at {place}.")
        return np.broadcast_to(found, (count, len(names))).reshape(*arrays[0].shape, len(names))

    return values


def _reader(part: Any, problem: Problem) -> Callable[..., Any]:
    """One part of a guess, as a function of flat coordinates."""
    if isinstance(part, str):
        return formula(part, problem.axes, {name: x for name, x in problem.params.items() if isinstance(x, float)})
    if isinstance(part, Result):
        bounds = [(-np.inf, np.inf)] * len(part.inputs) if part.bounds is None else part.bounds
        if len(bounds) != len(problem.axes):
            raise ValueError(f"guess is a function of {', '.join(part.inputs)}, not of {', '.join(problem.axes)}.")
        return lambda *flat: part(*(np.clip(x, *ends) for x, ends in zip(flat, bounds, strict=True)))
    if callable(part):
        return lambda *flat: values_at(part, np.column_stack(flat), "guess")
    if isinstance(part, numbers.Real) or getattr(part, "shape", None) == ():
        return lambda *flat: np.full(len(flat[0]), part)
    raise ValueError("guess must be a number, a formula, a function or a solution, or one for each unknown.")
