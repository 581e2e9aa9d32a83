"""A user's guess at the solution of an ODE, as the data of windows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev as series

from oscjax.equations.problem import Problem
from oscjax.equations.text import formula
from oscjax.errors import require_choice
from oscjax.results import Result, real_array
from oscjax.solving import chebyshev

Guess = Callable[[np.ndarray], np.ndarray]  # From `[n]` points to `[n, U]` values.


def as_guess(guess: Any, problem: Problem) -> Guess:
    """`guess` is a number, a formula, a function or a solution; or a list or dict of them, one for each unknown."""
    names = problem.unknowns
    if isinstance(guess, Mapping):
        for name in guess:
            require_choice("unknown", name, names)
        guess = [guess.get(name, 0.0) for name in names]
    scalars = {name: value for name, value in problem.params.items() if isinstance(value, float)}

    def columns(part: Any, t: np.ndarray) -> np.ndarray:
        if isinstance(part, str):
            values = formula(part, problem.axes, scalars)(t)
        elif isinstance(part, Result):
            values = part(np.clip(t, *part.bounds[0]) if part.bounds is not None else t)
        else:
            values = [part(x) for x in t] if callable(part) else np.full(len(t), real_array(part, "guess"))
        return real_array(values, "guess").reshape(len(t), -1)

    def values(t: np.ndarray) -> np.ndarray:
        parts = guess if isinstance(guess, list | tuple) or np.ndim(guess) == 1 else [guess]
        if any(not (callable(part) or np.ndim(part) == 0) for part in parts):
            raise ValueError("guess must be a number, a formula, a function or a solution, or one for each unknown.")
        found = np.hstack([columns(part, t) for part in parts])
        if found.shape[1] != len(names):
            raise ValueError(f"guess gives {found.shape[1]} values at each point, for {', '.join(names)}.")
        if not np.isfinite(found).all():
            raise ValueError(f"guess is not finite at {problem.axes[0]} = {t[~np.isfinite(found).all(axis=1)][0]:.6g}.")
        return found

    return values


def grids_of(guess: Guess, orders: tuple[int, ...], edges: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """`[windows, fractions, M + 1, U]`: the derivatives of a polynomial through the guess in each window."""
    nodes, h = chebyshev.gauss(max(orders) + 6), np.diff(edges)
    values = guess((edges[:-1, None] + h[:, None] * (nodes + 1) / 2).ravel()).reshape(len(h), len(nodes), -1)
    coefficients = np.einsum("kj,wju->kwu", chebyshev.interpolation(nodes), values)
    grids = np.zeros((len(h), len(fractions), max(orders) + 1, len(orders)))
    for unknown, order in enumerate(orders):
        for lower in range(order + 1):
            derivative = series.chebval(2 * fractions - 1, series.chebder(coefficients[..., unknown], lower))
            grids[:, :, order - lower, unknown] = derivative * (2 / h[:, None]) ** lower
    return grids


def grid_at(guess: Guess, orders: tuple[int, ...], start: float, domain: tuple[float, float]) -> np.ndarray:
    """The guess's derivatives at one point of the domain."""
    toward = domain[start < domain[1]]
    return grids_of(guess, orders, np.array([start, start + 1e-2 * (toward - start)]), np.zeros(1))[0, 0]
