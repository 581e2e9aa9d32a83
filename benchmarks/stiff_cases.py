"""Stiff problems, each as `solve` takes it and as the first-order system that SciPy takes.

They are from Hairer and Wanner II, sections IV.1 and IV.10, and from the Bari test set.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oscjax import Problem


class Case(NamedTuple):
    """`slopes(y, t)` is the derivative of the unknowns, which start at `start`. `band` is the Jacobian's half-width."""

    problem: Problem
    slopes: Callable
    start: np.ndarray
    band: int | None = None
    columns: np.ndarray | slice = slice(None)  # Where SciPy's vector has each of the problem's unknowns.


def from_text(slopes, start, end, **params):
    """A case from the derivatives of y1, y2, ... SciPy gets them as arithmetic on Python floats, its quickest form."""
    names = [f"y{number}" for number in range(1, len(slopes) + 1)]
    equations = [f"{name}' = {slope}" for name, slope in zip(names, slopes, strict=True)]
    conditions = [f"{name}(0) = {value!r}" for name, value in zip(names, start, strict=True)]
    source = f"def slopes(y, t):\n {', '.join(names)} = y.tolist()\n return [{', '.join(slopes).replace('^', '**')}]"
    scope = dict(params)
    exec(source, scope)
    return Case(Problem(equations, conditions, {"t": (0, end)}, params), scope["slopes"], np.array(start, float))
