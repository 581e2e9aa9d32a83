"""What the equations do to plane waves, with their coefficients frozen: how fast these can grow, and on which faces the
conditions belong (Gustafsson, Kreiss and Oliger, Time Dependent Problems and Difference Methods).

`time_sign` is 1 for a march forward in time, and -1 for one backward.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Complex, Float, Int

from oscjax.core.formatting import counted
from oscjax.equations.analysis.structure import fixed_coordinates
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.collocation import Jacobian, operand_for
from oscjax.solvers.pde.grid import Coefficients, TensorGrid
from oscjax.solvers.pde.tensor import apply_kronecker, replaced

# For each equation and each of its terms, that term's coefficient at some points.
FrozenCoefficients: TypeAlias = list[list[Float[np.ndarray, " points"]]]

_WAVENUMBERS = np.pi * np.r_[1e-3, 2.0 ** np.arange(21)]  # Times an axis's length: from nearly flat to 1e6 half waves.
_FINE = 11  # The index of 1,024 half waves, by which an ill-posed problem must have shown itself.
_HEADINGS = {1: [[1]], 2: [[1, 0], [0, 1], [1, 1], [1, -1]]}  # By dimension: the directions of the waves.
_SAMPLES_PER_DIRECTION = {1: 33, 2: 6}  # By dimension: the points at which the coefficients are frozen.
_EIGENVALUE_ERROR = 1e-7  # Relative. A double eigenvalue is known only to the square root of the rounding error.
_MAX_DAMPING_RATIO = 1e-3  # Of the finest ripples, if they are to count as waves. Any real viscosity gives more.

# A problem is ill-posed if, over some share of the box, fine waves grow by many e-foldings and finer ones faster still.
_ILL_POSED_SHARE = 0.1
_ILL_POSED_E_FOLDINGS = 50
_ILL_POSED_SPEEDUP = 4

# The Laplace variable, for counting entering waves, lies far to the right of the time span's rate and of any growth.
_LAPLACE_PER_DURATION = 1e4
_LAPLACE_PER_GROWTH_RATE = 100

# A flow counts as still below this share of its greatest speed, since it is known only to the solution's error.
_STILL_PER_TOL = 100
_MIN_STILL = 1e-6

_MAX_SYMBOL_ENTRIES = 2e7  # For larger systems the checks are skipped, to spare memory.


class WaveTerm(NamedTuple):
    """A term that makes an unknown oscillate: u_tt is `stiffness` times its derivative of `order` along `direction`."""

    direction: int
    order: int
    stiffness: float


class PlaneWaves(NamedTuple):
    """The fastest growth of a small disturbance, and whether the finest ripples travel on rather than die out."""

    growth_rate: float
    are_carried: bool


def plane_waves(grid: TensorGrid, jacobian: Jacobian, time_sign: float) -> PlaneWaves:
    """What becomes of them in time. Raises `ValueError` if ever shorter waves grow ever faster."""
    problem = grid.problem
    time = problem.time
    sample_count = _SAMPLES_PER_DIRECTION[grid.dimension]
    samples = [np.linspace(0, count * grid.points - 1, sample_count).astype(int) for count in grid.element_counts]
    headings = np.array(_HEADINGS[grid.dimension]) / problem.lengths[problem.space_axes]
    symbols = np.zeros((len(_WAVENUMBERS), len(headings), 1, len(problem.axes)), complex)
    symbols[..., problem.space_axes] = 1j * _WAVENUMBERS[:, None, None, None] * headings[:, None]
    roots = _characteristic_roots(problem, _frozen_coefficients(grid, jacobian, samples), time, symbols)
    if roots is None:
        return PlaneWaves(0.0, are_carried=False)

    certain_growth = (time_sign * roots.real).max(axis=-1) - _EIGENVALUE_ERROR * np.abs(roots).max(axis=-1)
    rates = certain_growth.max(axis=1)  # By wavenumber and point.
    grows_fast = rates[_FINE] * problem.lengths[time] > _ILL_POSED_E_FOLDINGS
    grows_ever_faster = rates[-1] > _ILL_POSED_SPEEDUP * rates[_FINE]
    if np.mean(grows_fast & grows_ever_faster) > _ILL_POSED_SHARE:
        name = problem.axes[time]
        raise ValueError(
            f"The problem is ill-posed: from {problem.place_text(time, problem.origin[time])}, as {name} "
            f"{'rises' if time_sign > 0 else 'falls'}, ever finer ripples grow ever faster, as when heat flows "
            f"backwards. Check the signs in the equation, or put the conditions along {name} where they belong: at "
            "the other end for diffusion, and one at each end for a steady problem."
        )
    finest = roots[-1]
    lasts = np.abs(finest.imag) * _MAX_DAMPING_RATIO > np.abs(finest.real) + 1 / problem.lengths[time]
    return PlaneWaves(max(float(rates[: _FINE + 1].max()), 0.0), are_carried=bool(lasts.any()))


def wave_terms(problem: BoxProblem, jacobian: Jacobian) -> list[WaveTerm]:
    """Each highest derivative in space that shares an equation with its unknown's second derivative in time."""
    acceleration = tuple(2 if axis == problem.time else 0 for axis in range(len(problem.axes)))
    found = []
    for equation, partials in zip(problem.equations, jacobian[: len(problem.equations)], strict=True):
        sizes = {
            (term.unknown, term.orders): np.abs(partial).max()
            for term, partial in zip(equation.terms, partials, strict=True)
        }
        for (unknown, orders), size in sizes.items():
            mass = sizes.get((unknown, acceleration))
            for direction, axis in enumerate(problem.space_axes):
                is_highest = sum(orders) == orders[axis] == problem.orders[unknown, axis] > 0
                if mass and size and is_highest:
                    found.append(WaveTerm(direction, orders[axis], size / mass))
    return found


def require_conditions_where_waves_enter(grid: TensorGrid, jacobian: Jacobian, time_sign: float, growth: float) -> None:
    """Raises `ValueError` if a face has fewer conditions than there are modes that decay away from it."""
    problem = grid.problem
    symbols = np.zeros((1, len(problem.axes)), complex)
    laplace_variable = _LAPLACE_PER_DURATION / problem.lengths[problem.time] + _LAPLACE_PER_GROWTH_RATE * growth
    symbols[0, problem.time] = time_sign * laplace_variable
    for direction, axis in enumerate(problem.space_axes):
        low, high = problem.bounds[axis]
        places = [fixed_coordinates(condition.terms, axis) for condition in problem.conditions[axis]]
        if axis in problem.transport_axes or not places or not all(place in ({low}, {high}) for place in places):
            continue
        at_low = _entering_modes(grid, jacobian, direction, symbols, inward=1)
        at_high = _entering_modes(grid, jacobian, direction, symbols, inward=-1)
        if at_low is None or at_high is None or at_low + at_high != len(places):
            continue
        for end, other_end, needed in ((low, high, at_low), (high, low, at_high)):
            given = places.count({end})
            if given < needed:
                raise ValueError(
                    f"The face {problem.place_text(axis, end)} needs {counted(needed, 'condition')}, for what enters "
                    f"through it, and has {given}. Move {needed - given} there from "
                    f"{problem.place_text(axis, other_end)}."
                )


def _entering_modes(
    grid: TensorGrid, jacobian: Jacobian, direction: int, symbols: Complex[np.ndarray, "1 axes"], inward: int
) -> int | None:
    """The fewest at any point of the face whose inward normal has the sign `inward`; None if that cannot be told."""
    problem = grid.problem
    axis = problem.space_axes[direction]
    all_points = [np.arange(count * grid.points) for count in grid.element_counts]
    beside_face = replaced(all_points, direction, np.array([0 if inward > 0 else -1]))
    roots = _characteristic_roots(problem, _frozen_coefficients(grid, jacobian, beside_face), axis, symbols)
    if roots is None or np.any(np.abs(roots) * problem.lengths[axis] < 1):  # So slow a mode spans the whole axis.
        return None
    return int((inward * roots.real < 0).sum(axis=-1).min())


def inflow_fault(
    grid: TensorGrid, time_derivatives: Sequence[Coefficients], time: float, time_sign: float, local_tol: float
) -> str | None:
    """What is wrong, if a flow enters through a face with no condition, or leaves all over a face with one."""
    problem = grid.problem
    faults = []
    for axis in problem.transport_axes:
        greatest_speed = np.abs(_flow_speeds(grid, time_derivatives, time, axis, None)).max()
        crossing_speed = problem.lengths[axis] / problem.lengths[problem.time]
        still = max(_STILL_PER_TOL * local_tol, _MIN_STILL) * (greatest_speed + crossing_speed)
        for place, inward in zip(problem.bounds[axis].tolist(), (time_sign, -time_sign), strict=True):
            inflow = np.max(inward * _flow_speeds(grid, time_derivatives, time, axis, place))
            face = problem.place_text(axis, place)
            has_condition = place in problem.condition_places(axis)
            if inflow > still and not has_condition:
                example = problem.term_text(0, axis, 0, place)
                faults.append(f"the flow enters through {face}, which needs a condition, such as {example} = 0")
            elif inflow < -still and has_condition:
                faults.append(f"the flow leaves through {face}, which therefore takes no condition")
    return "; and ".join(faults) or None


def _flow_speeds(
    grid: TensorGrid, time_derivatives: Sequence[Coefficients], time: float, axis: int, place: float | None
) -> np.ndarray:
    """The only equation's characteristic speed along `axis`: on the face at `place`, or if None all over the box."""
    problem = grid.problem
    (equation,) = problem.equations
    coordinates = grid.with_time(grid.gauss_coordinates, time)
    if place is not None:
        coordinates[axis] = place
    point = replaced([None] * len(coordinates), axis, place)
    values = []
    for term in equation.terms:
        operand = operand_for(grid, term._replace(point=point))
        (tensor,) = grid.unpack(time_derivatives[operand.time_order])
        values.append(apply_kronecker(operand.matrices, tensor))
    partials = zip(equation.terms, equation.partials(coordinates, values), strict=True)
    by_first_derivative = {term.orders.index(1): partial for term, partial in partials if sum(term.orders) == 1}
    speeds = by_first_derivative[axis] / by_first_derivative.get(problem.time, np.inf)
    return np.nan_to_num(speeds, posinf=0, neginf=0)


def _frozen_coefficients(
    grid: TensorGrid, jacobian: Jacobian, samples: Sequence[Int[np.ndarray, " _"]]
) -> FrozenCoefficients:
    """At the product of some of the Gauss points of each direction."""
    shape = tuple(grid.points * grid.element_counts)
    return [
        [np.broadcast_to(partial[..., 0], shape)[np.ix_(*samples)].ravel() for partial in partials]
        for partials in jacobian[: len(grid.problem.equations)]
    ]


def _characteristic_roots(
    problem: BoxProblem, frozen: FrozenCoefficients, axis: int, symbols: Complex[np.ndarray, "*batch 1 axes"]
) -> Complex[np.ndarray, "*batch points roots"] | None:
    """Each r for which exp(r x) along `axis` solves the equations, with `symbols` for the other axes' derivatives.

    They are the eigenvalues of the companion matrix. None if the highest derivatives along `axis` are not determined.
    """
    orders = problem.orders[:, axis]
    unknowns = len(orders)
    starts = np.cumsum([0, *orders])
    states = starts[-1]
    batch = np.broadcast_shapes(symbols.shape[:-1], frozen[0][0].shape)
    if np.prod(batch) * (states + unknowns) ** 2 > _MAX_SYMBOL_ENTRIES:
        return None

    # A column for each lower derivative of each unknown, and then one for each unknown's highest.
    matrix = np.zeros((*batch, unknowns, states + unknowns), complex)
    for row, (equation, coefficients) in enumerate(zip(problem.equations, frozen, strict=True)):
        for term, coefficient in zip(equation.terms, coefficients, strict=True):
            is_highest = term.orders[axis] == orders[term.unknown]
            column = states + term.unknown if is_highest else starts[term.unknown] + term.orders[axis]
            other_derivatives = np.prod(np.delete(symbols**term.orders, axis, -1), axis=-1)
            matrix[..., row, column] += coefficient * other_derivatives
    try:
        highest = -np.linalg.solve(matrix[..., states:], matrix[..., :states])
        companion = np.broadcast_to(np.eye(states, k=1, dtype=complex), (*batch, states, states)).copy()
        last_states = starts[1:][orders > 0] - 1
        companion[..., last_states, :] = highest[..., orders > 0, :]
        return np.linalg.eigvals(companion)
    except np.linalg.LinAlgError:
        return None
