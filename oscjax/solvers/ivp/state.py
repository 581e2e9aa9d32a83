"""What a march is given, what it carries from window to window, and what it leaves behind."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.equations.analysis.system import System
from oscjax.solvers.ivp import events
from oscjax.solvers.ode.collocation import Rule, radau_rule
from oscjax.solvers.ode.residuals import PERTURBATIONS

UNSOLVED = -2.0  # The `event` of a shortest window that was crossed by Euler's method.


class Front(NamedTuple):
    """Where a march has got to.

    Attributes:
        t: The start of the next window, and `h` the length to try.
        grid: `[M + 1, U]` there.
        probes: `[M, U, PERTURBATIONS]` there.
        strain: Rises with each try that gets nowhere; see `march.MOST_STRAIN`.
        tries: The number of windows tried.
        switching: A `Switching`, if the equation has switches.
    """

    t: Any
    h: Any
    grid: Any
    probes: Any
    strain: Any
    tries: Any
    switching: Any


class Switching(NamedTuple):
    """The `modes` now and `before` an event at the front, the `delays` of that event for each probe, the end of a
    window that was cut short at an event (`goal`, or NaN), and the largest magnitudes so far."""

    modes: Any
    before: Any
    delays: Any
    goal: Any
    peaks: Any


class Aim(NamedTuple):
    """March to `end`, with relative error `tol` in each window, and with none shorter than `shortest`.

    An unknown counts as no smaller than `slack` times the largest, which spares resolving every power of t from rest.
    """

    end: Any
    tol: Any
    slack: Any
    shortest: Any


class Windows(NamedTuple):
    """Solved windows, along a first axis.

    `errors` and `sizes` are each unknown's largest in the window, and `defect` is the largest residual at each check
    point. `event` is the switch whose crossing ends the window, or -1, or `UNSOLVED`.
    """

    start: Any
    end: Any
    data: Any
    errors: Any
    sizes: Any
    defect: Any
    modes: Any
    event: Any


def aim_at(end: Any, span: Any, tol: Any, careful: bool) -> Aim:
    """The aim for an overall tolerance. A `careful` march, for when that was missed, goes down to rounding error."""
    xp = jnp if isinstance(tol, jax.Array) else np
    return Aim(end, xp.clip(tol / 10, 1e-15, 1e-15 if careful else 1e-6), 0.0 if careful else 1e-6, 1e-40 * span)


def rule_for(system: System) -> Rule:
    """Fewer nodes for more unknowns, since a window costs the cube of their product."""
    unknowns = len(system.orders)
    return radau_rule(16 if unknowns <= 4 else 12 if unknowns <= 12 else 9 if unknowns <= 40 else 6, max(system.orders))


def orders_of(system: System) -> tuple[int, ...]:
    """The orders of the march's unknowns, which end with a λ for each possible slide."""
    return system.orders + (0,) * events.slides_of(system)


def first_front(system: System, t: Any, h: Any, grid: Any) -> Front:
    """The front at the initial values."""
    xp = np if isinstance(grid, np.ndarray) else jnp
    if slides := events.slides_of(system):
        grid = xp.pad(grid, ((0, 0), (0, slides)))
    switching, switches = None, len(switches_of(system).time_only)
    if switches:
        unset = np.full((1 + slides, switches), np.nan)
        switching = Switching(unset, unset[0], np.zeros(PERTURBATIONS), np.float64(np.nan), abs(grid))
    probes = EPS / 2 * grid[1:, :, None] * random_signs((len(grid) - 1, grid.shape[1]))[-1]
    return Front(xp.float64(t), xp.float64(h), grid, probes, np.float64(0), np.int32(0), switching)


def row_width(system: System) -> int:
    """How many numbers a window takes."""
    return sum(map(math.prod, _shapes(system)))


def unpacked(system: System, rows: Any) -> Windows:
    """The windows in a march's rows."""
    parts, first = [], 0
    for shape in _shapes(system):
        last = first + math.prod(shape)
        parts.append(rows[:, first:last].reshape(len(rows), *shape))
        first = last
    return Windows(*parts)


def _shapes(system: System) -> Windows:
    count, unknowns, switches = rule_for(system).count, len(system.orders), len(switches_of(system).time_only)
    data = (count + max(system.orders), len(orders_of(system)))
    return Windows((), (), data, (unknowns,), (unknowns,), (count,), (1 + events.slides_of(system), switches), ())


@functools.cache
def random_signs(shape: tuple[int, int]) -> np.ndarray:
    """`[61, *shape, PERTURBATIONS]`: random signs, which windows use in turn. The first probe's are all positive."""
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.int8), (61, *shape, PERTURBATIONS))
    signs[..., 0] = 1
    return signs
