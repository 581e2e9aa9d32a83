"""Resolving the wanted modes, on one grid after another.

Each round finds them on one grid, and refines it where their series have large tails. An unresolved value stays among
the wanted until it is resolved or has moved away, so that none is skipped. A value counts only once a grid of lower
degree agrees with it, so that none is spurious.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.dynamics.eigenvalues import contour, polynomial, refinement, truncation
from oscjax.dynamics.eigenvalues.ends import ModalGrid
from oscjax.dynamics.eigenvalues.pencil import Pencil
from oscjax.dynamics.eigenvalues.polishing import with_polished_values
from oscjax.dynamics.eigenvalues.selection import Eigenvalues, Spectrum, Target, matched, relative_scales, reported
from oscjax.numerics.linalg import unit_columns
from oscjax.solvers.pde import Breakdown, Budget

_MAX_ROUNDS = 80
_SAFETY = 2.0  # At a singular point the finer grid's error is a good part of the coarser one's.
_NEARLY_RESOLVED = 1e-3  # With a larger tail no value is near the tolerance.
_FAST_FALL = 0.01  # A tail that falls by this factor in one round belongs to a smooth mode.
_SHAPE_TOLERANCE = 10.0  # Times tol: the tail to aim for. An eigenvalue's error is about the square of that.
_SHAPE_ROUNDS = {1: 3, 2: 1, 3: 0}  # Spent on the shapes alone, once the values are good enough...
_MAX_WORK_FOR_SHAPES = 0.1  # ...unless there are several axes and the search has been costly.
_ROUNDING_TAIL = 1e-10  # With one so small, the coarser grid too resolves the modes.
_CUT_SHARE = 0.02  # An element with a tail below this share of the largest waits, since that may be only an echo.
_PATIENCE = 4  # Comparisons in a row that may fail to halve the error.
_SINGULAR_WIDTH = 0.01  # Of the widest element. If the worst is narrower, the mesh has been closing in on a point.

# Times the root of tol: the amplitude that a mode may have near an open end. Along one axis, more room costs little.
_DECAYED = {1: 1e-3, 2: 0.1, 3: 0.1}
_TAIL_ECHO = 10.0  # An unresolved mode rings far out with an amplitude of up to this many tails.
_WIDENINGS = (1.5, 2.0, 4.0, 32.0, 128.0)  # In turn, and then always the last. A steep potential needs only the first.
_DECISIVE_WIDENING = 32.0  # After one so large, a bound state whose value has settled has also decayed.
_CONTINUUM = 1e-8  # A mode that does not decay, with a value this near to its limit, is the edge of a continuum.


class Modes(NamedTuple):
    """The wanted modes of one pencil, in the order in which they are reported.

    Attributes:
        pencil: The grid on which they were found.
        spectrum: Their values of μ, and their vectors.
        scales: What the errors of μ are measured against.
        eigenvalues: The values and errors to report.
        shape_error: The largest tail of any mode, relative to its largest coefficient.
    """

    pencil: Pencil
    spectrum: Spectrum
    scales: Float[np.ndarray, " modes"]
    eigenvalues: Eigenvalues
    shape_error: float


class Outcome(NamedTuple):
    """The best modes found, if any; why they miss the tolerance, if they do; and why there are no more, if so."""

    modes: Modes | None
    failure: str | None = None
    shortage: str | None = None


class _Widening(NamedTuple):
    """The values in a box that was too small, and by what factor it then grew."""

    values: np.ndarray
    growth: float


@dataclasses.dataclass(frozen=True)
class _State:
    """What one round hands to the next.

    Attributes:
        pencil: The one to solve next.
        target: What to look for.
        unit: A typical eigenvalue of the first box.
        best: The most accurate modes so far.
        errors: That of each comparison so far.
        last_tail: The largest in the round before.
        widenings: Each time that the open ends moved out because a mode had not decayed.
        is_undecayed: Whether the last round was such a time.
        has_continuum: Whether the target's count was cut down to the bound states.
    """

    pencil: Pencil
    target: Target
    unit: float
    best: Modes | None = None
    errors: tuple[float, ...] = ()
    last_tail: float = np.inf
    widenings: tuple[_Widening, ...] = ()
    is_undecayed: bool = False
    has_continuum: bool = False

    def replace(self, **changes: object) -> "_State":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def on(self, grid: ModalGrid) -> "_State":
        return self.replace(pencil=Pencil(self.pencil.problem, grid))


def resolve(
    pencil: Pencil, target: Target, tol: float, budget: Budget, known: np.ndarray, first: Spectrum | None = None
) -> Outcome:
    """Starts on `pencil`. `known` are estimates of the wanted values, and `first` is its spectrum, if at hand."""
    state = _State(pencil, target, pencil.balance.eigenvalue)
    try:
        spectrum = first or _solve(state, known, budget)
        for _ in range(_MAX_ROUNDS):
            state = _without_continuum(state, spectrum, tol)
            if not min(len(spectrum.values), state.target.count):
                return _outcome(state, tol, None)
            look = _look_at(state, spectrum, tol)
            state, grid = _widened(state, spectrum, look)
            if grid is None:
                if _is_worth_comparing(state, look, tol):
                    state = _compared(state, spectrum, look.tail, tol, budget)
                    if _is_finished(state, look, tol, budget):
                        return _outcome(state, tol, None)
                grid = _refined(state, look, tol)
            state = state.on(grid).replace(last_tail=look.tail)
            spectrum = _solve(state, spectrum.values, budget)
    except Breakdown as breakdown:
        return _outcome(state, tol, str(breakdown))
    return _outcome(state, tol, "the mesh was refined as often as is allowed")


def _solve(state: _State, known: np.ndarray, budget: Budget) -> Spectrum:
    if state.pencil.problem.degree is None:
        return contour.nearest_spectrum(state.pencil, state.target, known, budget)
    shift = polynomial.shift_for(known, state.target, state.unit)
    return polynomial.wanted_spectrum(state.pencil, state.target, shift, budget)


class _Look(NamedTuple):
    """How well a grid resolves the wanted modes: in each element along each axis, and at each open end."""

    tails: list[Float[np.ndarray, " elements"]]
    hidden_wells: list[Bool[np.ndarray, " elements"]]
    is_undecayed: Bool[np.ndarray, "axes 2 modes"]

    @property
    def tail(self) -> float:
        return max(float(own.max()) for own in self.tails)

    @property
    def is_nearly_resolved(self) -> bool:
        return self.tail <= _NEARLY_RESOLVED and not any(own.any() for own in self.hidden_wells)


def _look_at(state: _State, spectrum: Spectrum, tol: float) -> _Look:
    grid = state.pencil.grid
    wanted = spectrum.take(slice(state.target.count))
    vectors = unit_columns(wanted.vectors)
    tails = grid.tails(vectors)
    allowed = max(_DECAYED[grid.dimension] * np.sqrt(tol), _TAIL_ECHO * max(own.max() for own in tails))
    hidden_wells = refinement.hidden_wells(state.pencil.problem, grid, wanted.values)
    return _Look(tails, hidden_wells, truncation.outer_amplitudes(state.pencil.problem, grid, vectors) > allowed)


def _refined(state: _State, look: _Look, tol: float) -> ModalGrid:
    grid = state.pencil.grid
    if look.is_nearly_resolved:
        higher = refinement.of_higher_degree(grid)
        if higher is not None:
            return higher
    threshold = max(_CUT_SHARE * look.tail, min(_SHAPE_TOLERANCE * tol, look.tail / 2))
    return refinement.finer(grid, look.tails, threshold, look.hidden_wells)


# ---- Infinite ends


def _widened(state: _State, spectrum: Spectrum, look: _Look) -> tuple[_State, ModalGrid | None]:
    """A grid with more room, if some mode has not decayed or a well lies farther out."""
    grid = state.pencil.grid
    reaches = truncation.reaches_of(grid.problem)
    state = state.replace(is_undecayed=bool(look.is_undecayed.any()))
    if state.is_undecayed:
        growth = _WIDENINGS[min(len(state.widenings), len(_WIDENINGS) - 1)]
        state = state.replace(widenings=(*state.widenings, _Widening(spectrum.values, growth)))
        new_reaches = reaches * np.where(look.is_undecayed.any(axis=2), growth, 1.0)
    else:
        values = spectrum.values[: state.target.count]
        new_reaches = truncation.reaches_for_all_wells(state.pencil.problem, grid.problem, values)
    if np.all(new_reaches == reaches):
        return state, None
    return state, refinement.wider(refinement.finer(grid, look.tails, _NEARLY_RESOLVED, look.hidden_wells), new_reaches)


def _without_continuum(state: _State, spectrum: Spectrum, tol: float) -> _State:
    """Gives up the modes from the edge of a continuum on. In a box of size R, those lie about 1/R^2 above the edge."""
    if not state.widenings or state.widenings[-1].growth < _DECISIVE_WIDENING or not len(spectrum.values):
        return state
    is_undecayed = _look_at(state, spectrum, tol).is_undecayed.any(axis=(0, 1))
    if not is_undecayed.any():
        return state
    first = int(is_undecayed.argmax())
    before, growth = state.widenings[-1]
    still_to_move = abs(spectrum.values[first] - before[min(first, len(before) - 1)]) / (growth**2 - 1)
    scale = max(abs(spectrum.values[first] - spectrum.values[0]), state.unit)
    if still_to_move > _CONTINUUM * scale:
        return state
    return state.replace(
        target=dataclasses.replace(state.target, count=first), has_continuum=True, best=None, errors=()
    )


# ---- The verdict


def _is_worth_comparing(state: _State, look: _Look, tol: float) -> bool:
    """Along one axis it is not yet, if the shapes need another round anyway and are converging quickly."""
    is_underway = _SHAPE_TOLERANCE * tol < look.tail < _FAST_FALL * state.last_tail
    return look.is_nearly_resolved and not (is_underway and state.pencil.grid.dimension == 1)


def _compared(state: _State, spectrum: Spectrum, tail: float, tol: float, budget: Budget) -> _State:
    """Estimates the errors from a coarser grid, and keeps the modes if they are the best so far."""
    coarse_state = state.on(refinement.coarser(state.pencil.grid))
    coarse = _solve(coarse_state, spectrum.values, budget)
    modes = _with_errors(state, spectrum, coarse, tail, tol)
    is_resolved = tail <= _ROUNDING_TAIL or (tail <= _SHAPE_TOLERANCE * tol and bool(state.errors))
    if is_resolved and state.pencil.grid.dimension == 1 and modes.eigenvalues.error > tol:  # Then rounding is to blame.
        spectrum = with_polished_values(state.pencil, spectrum, budget)
        coarse = with_polished_values(coarse_state.pencil, coarse, budget)
        modes = min(modes, _with_errors(state, spectrum, coarse, tail, tol), key=lambda own: own.eigenvalues.error)
    error = modes.eigenvalues.error
    is_best = state.best is None or error <= max(state.best.eigenvalues.error, tol)
    return state.replace(best=modes if is_best else state.best, errors=(*state.errors, error))


def _with_errors(state: _State, spectrum: Spectrum, coarse: Spectrum, tail: float, tol: float) -> Modes:
    wanted = spectrum.take(slice(state.target.count))
    errors = wanted.errors + _SAFETY * np.abs(wanted.values - matched(wanted.values, coarse.values))
    scales = relative_scales(spectrum.values)[: state.target.count]
    if np.all(np.abs(spectrum.values) <= errors.max()):  # No value has a size of its own.
        scales = np.maximum(scales, state.unit)
    eigenvalues = reported(wanted.values, errors, scales, state.target, tol)
    in_order = wanted._replace(errors=errors).take(eigenvalues.order)
    return Modes(state.pencil, in_order, scales[eigenvalues.order], eigenvalues, tail)


def _is_finished(state: _State, look: _Look, tol: float, budget: Budget) -> bool:
    """Whether the last comparison ends the search. Raises `Breakdown` if refining has ceased to help."""
    grid = state.pencil.grid
    errors = state.errors
    if errors[-1] <= tol:
        shape_rounds = sum(error <= tol for error in errors) - 1
        is_cheap = grid.dimension == 1 or budget.spent <= _MAX_WORK_FOR_SHAPES
        is_worth_more = is_cheap and shape_rounds < _SHAPE_ROUNDS[grid.dimension]
        return look.tail <= _SHAPE_TOLERANCE * tol or not is_worth_more
    if len(errors) <= _PATIENCE or min(errors[-_PATIENCE:]) <= min(errors[:-_PATIENCE]) / 2:
        return False

    axis = int(np.argmax([own.max() for own in look.tails]))
    element = look.tails[axis].argmax()
    mesh = grid.meshes[axis]
    if mesh.widths[element] > _SINGULAR_WIDTH * mesh.widths.max() or look.tail < _ROUNDING_TAIL:
        raise Breakdown("a finer mesh does not help: rounding limits such sensitive values, or a coefficient is rough")
    place = grid.problem.point_text({axis: grid.problem.anchor[axis] + mesh.breaks[element]})
    raise Breakdown(f"the modes are singular at {place}")


def _outcome(state: _State, tol: float, cause: str | None) -> Outcome:
    """`cause` is why the rounds had to stop, if they did."""
    best = state.best
    if cause and state.is_undecayed:
        cause = f"the modes do not decay towards infinity, as in a continuous spectrum, and {cause}"
    if best is None:
        if cause:
            advice = "" if state.is_undecayed else " If they crowd towards a point or have no end, give near another."
            return Outcome(None, f"The eigenvalues did not settle, since {cause}.{advice}")
        return Outcome(None, f"No eigenvalue was found: {_shortage(state)}.")
    shortage = _shortage(state) if state.has_continuum or len(best.scales) < state.target.count else None
    if best.eigenvalues.error <= tol:
        return Outcome(best, None, shortage)
    failure = (
        f"The error is {best.eigenvalues.error:.1e}, above tol = {tol:g}, since {cause}. Raise tol, or lower count."
    )
    return Outcome(best, failure, shortage)


def _shortage(state: _State) -> str:
    if state.has_continuum:
        return "what remains is a continuous spectrum, whose modes do not decay towards infinity"
    if state.pencil.problem.degree is None:
        return (
            f"the search covers the largest disc round near = {state.target.centre:g} in which the problem is analytic"
        )
    return "the spectrum is finite"
