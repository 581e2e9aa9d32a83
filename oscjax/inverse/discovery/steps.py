"""How far the states at the nodes are from solving an equation, by a mono-implicit Runge-Kutta method of order six.

The method is that of Cash and Singhal (1982). It is symmetric and A-stable, and its stages follow explicitly from the
two ends of a step. So all steps are evaluated at once, nothing is integrated, and a wrong equation cannot blow up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.grid import STAGE_FRACTIONS, Grid, States
from oscjax.inverse.discovery.library import Library, Support
from oscjax.numerics import chebyshev

StageStates = Float[np.ndarray, "stages steps state"]

# Stage s lies at (1 - v) x₀ + v x₁ + h Σ a f, for its `_END_SHARES` v and its row a of `_STAGE_WEIGHTS`.
_END_SHARES = np.array([0, 1, 5 / 32, 27 / 32, 1 / 2])
_STAGE_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0],
        [9 / 64, -3 / 64, 0, 0, 0],
        [3 / 64, -9 / 64, 0, 0, 0],
        [-5 / 24, 5 / 24, 2 / 3, -2 / 3, 0],
    ]
)
_BOOLE_WEIGHTS = np.array([7, 7, 32, 32, 12]) / 90
_ENDS = slice(0, 2)
_LEVELS = (_ENDS, slice(2, 4), slice(4, 5))  # The stages of a level need only those of earlier levels.
_DIFFERENCE = 1e-8  # Of an entry's size: the step of a forward difference, near the root of the rounding error.

# From the ends' states and the first four stages' slopes to the Chebyshev series of the quintic that has them.
_PLACES = 2 * STAGE_FRACTIONS[:4] - 1
_QUINTIC = np.linalg.inv(np.vstack([chebyshev.vandermonde(_PLACES[_ENDS], 6), chebyshev.vandermonde(_PLACES, 6, 1)]))


class Equation(NamedTuple):
    """Some candidates of a library, with their coefficients."""

    library: Library
    support: Support
    coefficients: Float[np.ndarray, " support"]


class Steps(NamedTuple):
    """The state and its rate at each stage, and the `defects` x₁ - x₀ - ∫ f dt, which are zero for a solution."""

    states: StageStates
    rates: StageStates
    defects: Float[np.ndarray, "steps state"]


class StepJacobian(NamedTuple):
    """The derivatives of each step's defects: by its two ends, and by a change of each equation at each stage."""

    by_start: Float[np.ndarray, "steps state state"]
    by_end: Float[np.ndarray, "steps state state"]
    by_rates: Float[np.ndarray, "stages steps state equations"]


def steps_along(equation: Equation, grid: Grid, x: States) -> Steps:
    """The steps between the states `x`."""
    lengths = grid.lengths[:, None]
    ends = np.stack([x[:-1], x[:-1] + np.diff(x, axis=0) * grid.is_step[:, None]])
    states = ends[0] + _END_SHARES[:, None, None] * (ends[1] - ends[0])
    rates = np.zeros_like(states)
    switched = _switched_rates(equation, grid, ends)
    for level in _LEVELS:
        states[level] += lengths * np.tensordot(_STAGE_WEIGHTS[level], rates, axes=1)
        rates[level] = _smooth_rates(equation, grid, states[level], level) + switched
    return Steps(states, rates, _defects(grid, states, rates))


def weak_form_steps(library: Library, grid: Grid, states: StageStates) -> Steps:
    """Those of the equation without any terms, whose stages are taken from a smooth curve through the data."""
    rates = _smooth_rates(Equation(library, (), np.zeros(0)), grid, states, slice(None))
    return Steps(states, rates, _defects(grid, states, rates))


def _defects(grid: Grid, states: StageStates, rates: StageStates) -> Float[np.ndarray, "steps state"]:
    return states[1] - states[0] - grid.lengths[:, None] * np.tensordot(_BOOLE_WEIGHTS, rates, axes=1)


def step_jacobian(equation: Equation, grid: Grid, steps: Steps, sizes: Float[np.ndarray, " state"]) -> StepJacobian:
    """By the chain rule, from the last stage back to the first. `sizes` are those of the state's entries."""
    identity = np.eye(len(sizes))
    lengths = grid.lengths[:, None, None]
    nudges = _DIFFERENCE * sizes
    nudged = steps.states + np.vstack([0 * nudges, np.diag(nudges)])[:, None, None]
    rates = _smooth_rates(equation, grid, nudged, slice(None))
    slopes = np.moveaxis(rates[1:] - rates[0], 0, -1) / nudges

    by_rates = -_BOOLE_WEIGHTS[:, None, None, None] * lengths * identity
    by_states = np.zeros_like(by_rates)
    for level in reversed(_LEVELS):
        by_rates[level] += lengths * np.tensordot(_STAGE_WEIGHTS.T[level], by_states, axes=1)
        by_states[level] = by_rates[level] @ slopes[level]
    by_ends = np.tensordot(np.stack([1 - _END_SHARES, _END_SHARES]), by_states, axes=1)

    if any(equation.library.terms[index].is_switched for index in equation.library.located(equation.support)[1]):
        by_ends += by_rates.sum(axis=0) @ _switched_slopes(equation, grid, steps.states[_ENDS], nudges)
    return StepJacobian(by_ends[0] - identity, by_ends[1] + identity, by_rates[..., equation.library.driven_entries])


def defects_by_candidates(
    library: Library, grid: Grid, steps: Steps, jacobian: StepJacobian, candidates: Sequence[int]
) -> Float[np.ndarray, "candidates steps state"]:
    """The derivatives of the defects by these candidates' coefficients, whether or not the equation has them."""
    equations, indices = library.located(candidates)
    values = term_values(library, grid, steps.states, np.unique(indices))
    columns = np.empty((len(candidates), *steps.defects.shape))
    for column, equation, index in zip(columns, equations, indices, strict=True):
        np.einsum("ske,sk->ke", jacobian.by_rates[..., equation], values[index], out=column)
    return columns


def term_values(
    library: Library, grid: Grid, states: StageStates, indices: Sequence[int] | np.ndarray
) -> dict[int, Float[np.ndarray, "stages steps"]]:
    """These terms at the stages. One that is switched has its mean over the step at every stage."""
    at_stages = _variables(library, grid, states, slice(None))
    at_ends = _variables(library, grid, states[_ENDS], _ENDS)
    values = {}
    for index in indices:
        term = library.terms[index]
        value = np.mean(term(at_ends), axis=0) if term.is_switched else term(at_stages)
        values[index] = np.broadcast_to(value, states.shape[:-1])
    return values


def term_shares(equation: Equation, grid: Grid, steps: Steps) -> Float[np.ndarray, " support"]:
    """How much each term varies, over the root mean square of the rate that its equation gives."""
    library = equation.library
    rows, indices = library.located(equation.support)
    values = term_values(library, grid, steps.states, np.unique(indices))
    spreads = np.array([values[index].std() for index in indices]) * abs(equation.coefficients)
    rates = np.sqrt(np.mean(steps.rates[..., library.driven_entries] ** 2, axis=(0, 1)))
    return np.nan_to_num(spreads / rates[rows], posinf=0)


def _variables(library: Library, grid: Grid, states: np.ndarray, stages: slice) -> dict[str, np.ndarray]:
    entries = np.ascontiguousarray(np.moveaxis(states, -1, 0))
    known = {name: values[stages] for name, values in grid.known.items()}
    return dict(zip(library.entries, entries, strict=True)) | known


def _smooth_rates(equation: Equation, grid: Grid, states: np.ndarray, stages: slice) -> np.ndarray:
    """The state's rate, without the switched terms. The last axes of `states` are these stages, steps and entries."""
    library = equation.library
    variables = _variables(library, grid, states, stages)
    rates = np.roll(states, -1, axis=-1)
    rates[..., library.driven_entries] = 0
    for row, index, coefficient in zip(*library.located(equation.support), equation.coefficients, strict=True):
        term = library.terms[index]
        if not term.is_switched:
            rates[..., library.driven_entries[row]] += coefficient * term(variables)
    return rates


def _switched_rates(
    equation: Equation, grid: Grid, ends: Float[np.ndarray, "2 steps state"]
) -> Float[np.ndarray, "steps state"]:
    """What the switched terms add to the rate. They are held at their means over each step, which is of order two."""
    library = equation.library
    rates = np.zeros_like(ends[0])
    for row, index, coefficient in zip(*library.located(equation.support), equation.coefficients, strict=True):
        term = library.terms[index]
        if term.is_switched:
            at_ends = term(_variables(library, grid, ends, _ENDS))
            rates[:, library.driven_entries[row]] += coefficient * np.mean(at_ends, axis=0)
    return rates


def _switched_slopes(
    equation: Equation, grid: Grid, ends: Float[np.ndarray, "2 steps state"], nudges: Float[np.ndarray, " state"]
) -> Float[np.ndarray, "2 steps state state"]:
    """The derivatives of `_switched_rates` by each end."""
    rates = _switched_rates(equation, grid, ends)
    slopes = np.empty((*ends.shape, len(nudges)))
    for end, entry in np.ndindex(2, len(nudges)):
        nudged = ends.copy()
        nudged[end, :, entry] += nudges[entry]
        slopes[end, :, :, entry] = (_switched_rates(equation, grid, nudged) - rates) / nudges[entry]
    return slopes


def chebyshev_series(grid: Grid, steps: Steps) -> Float[np.ndarray, "steps 6 state"]:
    """The trajectory between the nodes: a quintic in each step."""
    slopes = steps.rates[:4] * grid.lengths[:, None] / 2
    return np.einsum("tc,cke->kte", _QUINTIC, np.concatenate([steps.states[_ENDS], slopes]))


def midpoints(grid: Grid, steps: Steps) -> Float[np.ndarray, "steps state"]:
    """The states in the middle of the steps."""
    return chebyshev.vandermonde([0.0], 6)[0] @ chebyshev_series(grid, steps)


def local_errors(equation: Equation, grid: Grid, x: States) -> Float[np.ndarray, "steps state"]:
    """The error of each step, from two steps of half its length."""
    whole = steps_along(equation, grid, x)
    chosen = np.flatnonzero(grid.is_step)
    finer_x = np.insert(x, chosen + 1, midpoints(grid, whole)[chosen], axis=0)
    halves = steps_along(equation, grid.bisected(chosen), finer_x).defects
    first_halves = chosen + np.arange(len(chosen))
    errors = np.zeros_like(whole.defects)
    errors[chosen] = abs(halves[first_halves] + halves[first_halves + 1] - whole.defects[chosen])
    # Where a switch jumps, the halves' defects of a derivative cancel, but they move the entry that it is the rate of.
    carried = np.roll(halves[first_halves] - halves[first_halves + 1], -1, axis=1) * grid.lengths[chosen, None] / 4
    carried[:, equation.library.driven_entries] = 0
    errors[chosen] += abs(carried)
    return errors
