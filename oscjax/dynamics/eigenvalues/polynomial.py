"""The wanted eigenvalues of a pencil that is a polynomial in μ, by shift and invert on its companion form (Tisseur and
Meerbergen, The Quadratic Eigenvalue Problem, 2001).

With T(σ + γν) = Σ ν^k B_k, the numbers θ = 1/ν are the eigenvalues of the map from (z_0, ..., z_(d-1)) to
(-B_0^-1 Σ B_k z_(k-1), z_0, ..., z_(d-2)). Rows without the eigenvalue, which give infinite μ, give θ = 0.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex

from oscjax.core.arrays import EPS
from oscjax.dynamics.eigenvalues.davidson import preconditioned_pairs
from oscjax.dynamics.eigenvalues.inverses import Inverse, lu_inverse, separable_inverse
from oscjax.dynamics.eigenvalues.krylov import all_pairs, dominant_pairs
from oscjax.dynamics.eigenvalues.pencil import Pencil, Vectors, coefficient
from oscjax.dynamics.eigenvalues.potential import potentials
from oscjax.dynamics.eigenvalues.selection import GUARDS, Spectrum, Target, ranked, relative_scales
from oscjax.numerics.linalg import unit_columns
from oscjax.solvers.pde import Breakdown, Budget

_MAX_DENSE_SIZE = 200  # Up to here the QR algorithm is quicker than Arnoldi's method...
_DENSE_SIZE_PER_VALUE = 8  # ...as it is wherever so large a share of the spectrum is wanted.
_MAX_DENSE_SIZE_FOR_CLUSTER = 1000  # Arnoldi's method cannot tell apart the values at the edge of a continuum.
_BLOCK_WIDTHS = {1: 3, 2: 4, 3: 7}  # By the number of axes: one more than the multiplicities that symmetry often gives.
_INFINITE = 1e-13  # A θ below this share of the largest is zero.
_ON_SHIFT = 1e9  # A larger θ puts a value right on the shift, which was chosen to be clear of them all.
_ROUNDINGS = 16  # The error of each θ, in roundings of the largest.
_RESOLVED_TAIL = 1e-2  # A vector with a smaller tail is no artefact of the grid.
_RETREAT = 10.0  # By how much farther a shift moves out each time that a value is found beyond it.
_MAX_SLICES = 6
_SLICE_ACCURACY = 1e-10  # A value has converged if its error is this share of its distance from the shift.
_SLICE_GAP = 1e-4  # Of that distance: the least gap in the spectrum at which a slice may end.
_GENERIC_SHARES = np.array([0.37, 0.29, 0.21, 0.13])  # No eigenvalue lies at such a distance by design.


class Shift(NamedTuple):
    """σ and γ."""

    place: complex
    unit: float


def first_shift(pencil: Pencil, target: Target) -> Shift:
    """A shift beside the target, for when no eigenvalue is known."""
    unit = pencil.balance.eigenvalue
    return Shift(target.centre - _GENERIC_SHARES[0] * unit, unit)


def shift_for(known: Complex[np.ndarray, " modes"], target: Target, unit: float) -> Shift:
    """A shift just outside the lowest of the `known` values, or beside the target and clear of them.

    Its distance is the geometric mean of the least and the greatest, so that both ends keep their digits.
    """
    anchor = target.direction * np.min(target.direction * known.real) if target.direction else target.centre
    distances = relative_scales(known - anchor)
    if distances.max() > np.sqrt(EPS) * np.abs(known).max():
        unit = float(np.sqrt(distances.min() * distances.max()))
    offsets = -target.direction * _GENERIC_SHARES if target.direction else np.r_[-_GENERIC_SHARES, _GENERIC_SHARES]
    places = anchor + unit * offsets
    clearances = np.abs(places[:, None] - known).min(axis=1)
    return Shift(places[clearances.argmax()].item(), unit)


def whole_spectrum(pencil: Pencil, shift: Shift, budget: Budget) -> Spectrum:
    """All finite eigenvalues, by the QR algorithm."""
    return _nearest(pencil, shift, None, budget)


def wanted_spectrum(pencil: Pencil, target: Target, shift: Shift, budget: Budget) -> Spectrum:
    """The wanted eigenvalues and the guards, in order. There are fewer if the pencil has no more."""
    size = pencil.grid.size * (pencil.problem.degree or 1)
    kept = target.count + GUARDS
    count = kept
    may_have_continuum = pencil.grid.dimension == 1 and pencil.grid.problem.is_open.any()
    most_dense = _MAX_DENSE_SIZE_FOR_CLUSTER if may_have_continuum else _MAX_DENSE_SIZE
    while size > max(most_dense, _DENSE_SIZE_PER_VALUE * count):
        found = _nearest(pencil, shift, count, budget)
        wanted = ranked(found, target).take(slice(kept))
        if len(found.values) < count or _is_complete(wanted, found, target, shift):
            return _sliced(pencil, wanted, target, shift, budget) if target.direction else wanted
        if target.direction and len(wanted.values) >= target.count:  # The spectrum goes on beyond the shift.
            unit = _RETREAT * max(shift.unit, abs(wanted.values[0] - shift.place))
            shift = Shift(shift.place - target.direction * unit, unit)
        else:
            count *= 2
    return wanted_among(whole_spectrum(pencil, shift, budget), pencil, target, shift)


def _sliced(pencil: Pencil, wanted: Spectrum, target: Target, shift: Shift, budget: Budget) -> Spectrum:
    """Finishes the values that lie too close together for so distant a shift, as above a deep well's levels.

    This is spectrum slicing: those that have converged are kept, and the shift moves up to the first that has not.
    """
    for _ in range(_MAX_SLICES):
        heights = target.direction * wanted.values.real
        distances = np.abs(wanted.values - shift.place)
        is_open = wanted.errors[: target.count] > _SLICE_ACCURACY * distances[: target.count]
        if not is_open.any():
            break
        first_open = int(is_open.argmax())
        after_gaps = 1 + np.flatnonzero(np.diff(heights[: first_open + 1]) > _SLICE_GAP * distances[first_open])
        settled = int(after_gaps.max(initial=0))  # So that no cluster is cut in two.
        divide = heights[settled - 1 : settled + 1].mean() if settled else -np.inf

        unit = max(heights[-1] - heights[settled], _SLICE_GAP * distances[settled])
        shift = Shift(target.direction * (heights[settled] - _GENERIC_SHARES[-1] * unit), unit)
        found = ranked(_nearest(pencil, shift, len(heights), budget), target)
        above = found.take(target.direction * found.values.real > divide)
        parts = zip(wanted.take(slice(settled)), above, strict=True)
        wanted = Spectrum(*(np.concatenate(pair, axis=-1) for pair in parts)).take(slice(len(heights)))
    return wanted


def wanted_among(whole: Spectrum, pencil: Pencil, target: Target, shift: Shift) -> Spectrum:
    """The wanted eigenvalues and the guards from a `whole_spectrum`."""
    kept = target.count + GUARDS
    centre = shift.place if target.direction else target.centre
    candidates = np.argsort(np.abs(whole.values - centre))[: 4 * kept]  # Each value has up to three mirror images.
    if target.direction:
        candidates = np.union1d(candidates[:kept], _true_outliers(whole, pencil, target.direction, shift))
    return ranked(whole.take(candidates), target).take(slice(kept))


def _true_outliers(whole: Spectrum, pencil: Pencil, direction: int, shift: Shift) -> np.ndarray:
    """The real values beyond the shift, but for artefacts of the grid: those unresolved and beyond any potential."""
    heights = direction * whole.values.real
    is_real = np.abs(whole.values.imag) <= _RESOLVED_TAIL * np.abs(whole.values)
    beyond = np.flatnonzero(is_real & (heights < direction * shift.place.real))
    if not len(beyond):
        return beyond
    grid = pencil.grid
    floor = min((own.height.min() for own in potentials(pencil.problem, grid.gauss_coordinates, 0)), default=np.inf)

    def is_resolved(index: int) -> bool:
        tails = grid.tails(unit_columns(whole.vectors[:, [index]]))
        return max(own.max() for own in tails) <= _RESOLVED_TAIL

    return np.array([index for index in beyond.tolist() if heights[index] >= floor or is_resolved(index)], int)


def _is_complete(wanted: Spectrum, found: Spectrum, target: Target, shift: Shift) -> bool:
    """Whether the disc round the shift that `found` fills takes in every place where a wanted value could be."""
    if len(wanted.values) < target.count:
        return False
    if target.direction:
        return target.direction * (wanted.values[0] - shift.place).real > 0
    distance = target.distances(wanted.values[: target.count]).max()
    reach = (abs(target.near) + distance) ** target.exponent - abs(target.near) ** target.exponent
    return reach + abs(shift.place - target.centre) <= np.abs(found.values - shift.place).max()


def _nearest(pencil: Pencil, shift: Shift, count: int | None, budget: Budget) -> Spectrum:
    """The `count` eigenvalues nearest to the shift, or all."""
    series = pencil.expansion(shift.place, shift.unit)
    degree = len(series[0]) - 1
    size = pencil.grid.size
    leading = coefficient(series, 0)
    weights = pencil.weights  # They are 1 wherever there is a preconditioner.

    def companion(solve: Inverse, stacked: Vectors) -> Vectors:
        parts = stacked.reshape(degree, size, -1)
        rows = sum(
            pencil.product(coefficient(series, power), part) for power, part in enumerate(parts / weights, start=1)
        )
        return np.concatenate([-solve(rows) * weights, *parts[:-1]])

    def preconditioned(solve: Inverse, stacked: Vectors) -> Vectors:
        return np.concatenate([solve(pencil.product(leading, stacked[:size])), stacked[size:]])

    pairs = None
    separable = None if count is None else separable_inverse(pencil, leading, budget)
    if count and separable and not separable.is_exact:
        operator = functools.partial(companion, separable.solve)
        near_identity = functools.partial(preconditioned, separable.solve)
        pairs = preconditioned_pairs(operator, near_identity, degree * size, count, budget)
    if pairs is None:
        solve = separable.solve if separable and separable.is_exact else lu_inverse(pencil, leading, budget)
        operator = functools.partial(companion, solve)
        if count is None:
            pairs = all_pairs(operator, degree * size, budget)
        else:
            pairs = dominant_pairs(operator, degree * size, count, _BLOCK_WIDTHS[pencil.grid.dimension], budget)

    magnitudes = np.abs(pairs.values)
    if magnitudes.max() > _ON_SHIFT:
        raise Breakdown("the values are so sensitive that rounding alone makes one of any number")
    values = shift.place + shift.unit / pairs.values.astype(complex)
    errors = shift.unit * (pairs.residuals + _ROUNDINGS * EPS * magnitudes.max()) / magnitudes**2
    errors += _ROUNDINGS * EPS * np.abs(values)
    return Spectrum(values, pairs.vectors[:size] / weights, errors).take(magnitudes > _INFINITE * magnitudes.max())
