"""The misfit of the equation's true solution, as `solve` finds it, and its derivatives.

Each recording is one stretch, solved from its first state. Where errors grow too fast for that, as in chaos, it is cut
into several, and the jumps between them join the residuals. The variables z are the constants, then the free entries
of each stretch's first state. Derivatives are central differences, which see a switch move, and compile nothing new.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form, form_of
from oscjax.equations.derivatives import d
from oscjax.inverse.model import Model
from oscjax.inverse.recordings import Measurements, Recording
from oscjax.solvers import OdeSolution, solve_initial

TOLERANCE = 1e-9
_STATE = "first state"  # The parameter that holds it. No equation can use this name.
_CHANGE = 1e-4  # What a difference should change the solution by: it balances curvature against rounding.


class Stretch(NamedTuple):
    """Part of a recording.

    Attributes:
        samples: Those from `start` up to `end`.
        free: Which entries of the first state are variables; conditions give the others.
        columns: Where the constants, and then those entries, lie in z.
        sizes: `[n]`, the typical size of each entry.
    """

    recording: int
    start: float
    end: float
    samples: Recording
    free: np.ndarray
    columns: np.ndarray
    sizes: np.ndarray


@dataclasses.dataclass(frozen=True)
class Solver:
    """Solves the model's equation from any state, in at most `windows` windows."""

    model: Model
    windows: int

    @functools.cached_property
    def form(self) -> Form:
        """The equation with its whole first state as one parameter."""
        problem, entries = self.model.problem, self.model.entries

        def conditions(*args: Any) -> list[Any]:
            return [d(args[u], *problem.axes * k)(0.0) - args[-1][_STATE][i] for i, (u, k) in enumerate(entries)]

        params = {**problem.params, _STATE: np.ones(len(entries))}
        return form_of(problem.replace(conditions=conditions, params=params))

    def __call__(self, theta: np.ndarray, state: np.ndarray, start: float, end: float) -> OdeSolution:
        """The solution as far as it goes. Raises `ConvergenceError` if that is nowhere."""
        model = self.model
        constants = dict(zip(model.names, model.values(theta).tolist(), strict=True))
        form = self.form._replace(params={name: constants.get(name, x) for name, x in self.form.params.items()})
        form.params[_STATE] = state
        problem = model.problem.replace(conditions="", domain={model.problem.axes[0]: (start, end)})
        system = model.system.replace(params=model.system.params | constants)
        return solve_initial(problem, form, system, start, TOLERANCE, None, self.windows)[0]


def sampled(solution: OdeSolution, wanted: tuple[tuple[int, int], ...], t: np.ndarray) -> np.ndarray:
    """`[len(t), wanted]`: derivatives, each named by its unknown and order. NaN beyond the solution's end."""
    table = np.empty((len(t), len(wanted)))
    for order in range(1 + max(k for _, k in wanted)):
        solution = solution.derivative() if order else solution
        if columns := [index for index, (_, k) in enumerate(wanted) if k == order]:
            values = solution.evaluate(t[:, None]).reshape(len(t), len(solution.names))
            table[:, columns] = values[:, [wanted[index][0] for index in columns]]
    table[t > solution.bounds[0, 1]] = np.nan
    return table


class Shot(NamedTuple):
    """A stretch's `solution`, its `misfits`, `[samples, channels]`, and its `first` and `last` states."""

    solution: Any
    misfits: np.ndarray
    first: np.ndarray
    last: np.ndarray


@dataclasses.dataclass(frozen=True)
class Shooting:
    """The stretches as functions of z, whose entries have the natural `scales`."""

    solver: Solver
    data: Measurements
    stretches: list[Stretch]
    scales: np.ndarray

    def shot(self, stretch: Stretch, own: np.ndarray) -> Shot:
        """For the stretch's `own` columns of z. It holds NaN if the solution does not reach the end."""
        model, p = self.solver.model, len(self.solver.model.names)
        theta, state = model.clipped(own[:p]), np.empty(len(stretch.free))
        state[stretch.free] = own[p:]
        if not stretch.free.all():
            state[list(model.given)] = model.initial(theta)[0]
        try:
            solution = self.solver(theta, state, stretch.start, stretch.end)
        except ConvergenceError:
            return Shot(None, np.nan * stretch.samples.values, state, np.nan * state)
        misfits = self.data.misfits(stretch.samples, sampled(solution, model.channels, stretch.samples.t))
        return Shot(solution, misfits, state, sampled(solution, model.entries, np.array([stretch.end]))[0])

    def slopes(self, stretch: Stretch, own: np.ndarray, centre: Shot, steps: np.ndarray) -> Shot:
        """The derivatives of a shot's arrays by `own`, as a last axis. It improves `steps` for the next call."""
        model, spreads = self.solver.model, self.data.spreads
        low, high = (
            np.append(end, np.full(stretch.free.sum(), x)) for end, x in ((model.low, -np.inf), (model.high, np.inf))
        )
        own, columns = np.clip(own, low, high), []
        for index, unit in enumerate(np.eye(len(own))):
            widest = 1e-2 * self.scales[stretch.columns[index]]
            for _ in range(5):
                ends = np.clip([own - steps[index] * unit, own + steps[index] * unit], low, high)
                shots = [self.shot(stretch, end) for end in ends]
                for side in (0, 1):  # Past the edge of the equation's domain, one side must do.
                    if not np.isfinite(shots[side].last).all():
                        ends[side], shots[side] = own, centre
                changes = [after - before for before, after in zip(shots[0][1:], shots[1][1:], strict=True)]
                seen = abs(changes[0] * stretch.samples.sigma / spreads).max(initial=0)
                change, width = (
                    max(seen, abs(changes[2] / np.fmax(stretch.sizes, abs(centre.last))).max()),
                    (ends[1] - ends[0])[index],
                )
                tried, steps[index] = steps[index], min(steps[index] * _CHANGE / max(change, 1e-9), widest)
                if 0.1 < steps[index] / tried < 100:
                    break
            columns.append([change / (width or np.inf) for change in changes])
        return Shot(None, *(np.stack(parts, axis=-1) for parts in zip(*columns, strict=True)))
