"""Where to cut off an infinite axis: at first by the coefficients' own length scale, and then where the modes decay."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from oscjax.dynamics.eigenvalues.ends import ModalBox, ModalGrid
from oscjax.dynamics.eigenvalues.potential import (
    allowed_places,
    along_line,
    liouville_factors,
    potentials,
    pure_derivative,
)
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.infinity import OUTWARD, PROBES, anchors_of

INNER_SHARE = 0.85  # Of the way to an open end. The modes must have decayed beyond this.

# By the number of axes, a value of x^2 V(x) at which the first few modes have decayed as far as `rounds` asks.
_DECAYED = {1: 1e4, 2: 3e3, 3: 2e3}
_BEYOND_WELL = 4.0  # The first cut for a well of short range, in its widths.
_MARGIN = 1.5  # A cut lies this much farther out than the last place where a mode could live.


def first_bounds(problem: EigenProblem) -> Float[np.ndarray, "axes 2"]:
    """The domain, with each infinite end cut off."""
    anchor = anchors_of(problem.bounds)
    bounds = problem.bounds.copy()
    for axis, is_open in enumerate(np.isinf(bounds)):
        sides = np.flatnonzero(is_open).tolist()
        reaches = np.array([_first_reach(problem, axis, side) for side in sides])
        fallback = reaches.max(initial=0.0) or abs(anchor[axis]) or 1.0
        bounds[axis, sides] = anchor[axis] + OUTWARD[sides] * np.where(reaches > 0, reaches, fallback)
    return bounds


def _line_start(problem: EigenProblem) -> Float[np.ndarray, " axes"]:
    """From where the probes run out: the middle of each finite axis, and the anchor of each other."""
    middles = problem.bounds.mean(axis=1)
    return np.where(np.isfinite(middles), middles, anchors_of(problem.bounds))


def _first_reach(problem: EigenProblem, axis: int, side: int) -> float:
    """The distance to the first cut, or 0 if the coefficients set no length."""
    start = _line_start(problem)
    line = along_line(start, axis, start[axis] + OUTWARD[side] * PROBES)
    decayed = _DECAYED[len(start)]
    reaches = []
    for strength in _strengths(problem, line, axis):
        change = np.nan_to_num(np.abs(strength - strength[0]), posinf=decayed)
        if change.max() >= decayed:
            reaches.append(PROBES[np.argmax(change >= decayed)])
        elif change.max() > np.sqrt(np.finfo(float).eps) * np.abs(strength[0]):
            reaches.append(_BEYOND_WELL * PROBES[np.argmax(change >= change.max() / 2)])
    reach = min(reaches, default=0.0)
    for potential in potentials(problem, line, axis):
        heights = np.where(np.isfinite(potential.height), potential.height, np.inf)
        if heights.min() < heights[-1]:
            reach = max(reach, _MARGIN * PROBES[heights.argmin()])
    return reach


def _strengths(problem: EigenProblem, line: list[np.ndarray], axis: int) -> Iterator[Float[np.ndarray, " probes"]]:
    """Each lower coefficient over its unknown's highest, as a wavenumber times the distance, squared: x^2 V(x), say.

    A potential's value far out is taken off first, if it has one, since a constant only shifts the spectrum.
    """
    equation = problem.form.equation
    coefficients = problem.coefficients(equation, line)[0]
    for index, term in enumerate(equation.terms):
        order = problem.form.orders[term.unknown][axis]
        highest = pure_derivative(problem, term.unknown, axis, order)
        if highest is None or term.orders[axis] == order or sum(term.orders) > term.orders[axis]:
            continue
        for ratio in coefficients[..., index] / coefficients[..., highest]:
            levels_off = np.isclose(ratio[-1], ratio[len(ratio) * 9 // 10], atol=0)
            varying = ratio - ratio[-1] if levels_off and np.isfinite(ratio[-1]) and not any(term.orders) else ratio
            strength = (np.abs(varying) ** (1 / (order - term.orders[axis])) * PROBES) ** 2
            is_known = np.isfinite(strength)
            if is_known.any():
                strength[: is_known.argmax()] = strength[is_known.argmax()]
                yield strength


def outer_amplitudes(problem: EigenProblem, grid: ModalGrid, vectors: np.ndarray) -> Float[np.ndarray, "axes 2 modes"]:
    """For each end, each mode's largest magnitude beyond the `INNER_SHARE`, over its peak. It is 0 at a finite end."""
    box = grid.problem
    amplitudes = np.zeros((grid.dimension, 2, vectors.shape[1]))
    if not box.is_open.any():
        return amplitudes
    tensors = enumerate(grid.unpack(vectors))
    magnitudes = np.max([np.abs(grid.gauss_values(unknown, tensor)) for unknown, tensor in tensors], axis=0)
    for axis, side in np.argwhere(box.is_open):
        profiles = np.moveaxis(magnitudes, axis, 0).reshape(magnitudes.shape[axis], -1, vectors.shape[1]).max(axis=1)
        if box.may_grow[axis, side]:  # Then the mode must decay once it is weighted.
            profiles = profiles * liouville_factors(problem, grid.gauss_coordinates[axis].ravel())[:, None]
        shares = (grid.gauss_coordinates[axis].ravel() - box.anchor[axis]) / (box.bounds[axis, side] - box.anchor[axis])
        amplitudes[axis, side] = profiles[shares > INNER_SHARE].max(axis=0) / profiles.max(axis=0)
    return amplitudes


def reaches_of(box: ModalBox) -> Float[np.ndarray, "axes 2"]:
    """The distance from the anchor to each end."""
    return np.abs(box.bounds - box.anchor[:, None])


def with_reaches(box: ModalBox, reaches: Float[np.ndarray, "axes 2"]) -> ModalBox:
    """The box with its open ends at these distances from the anchor."""
    return box.resized(np.where(box.is_open, box.anchor[:, None] + OUTWARD * reaches, box.bounds))


def reaches_for_all_wells(problem: EigenProblem, box: ModalBox, values: np.ndarray) -> Float[np.ndarray, "axes 2"]:
    """Reaches that take in every well which is deep enough to hold a mode among `values`, however far out it lies."""
    reaches = reaches_of(box)
    for axis, side in np.argwhere(box.is_open):
        start = _line_start(problem)
        places = allowed_places(problem, start, axis, start[axis] + OUTWARD[side] * PROBES, values)
        farthest = np.abs(places - start[axis]).max(initial=0.0)
        if reaches[axis, side] < farthest < PROBES[-2]:  # No box takes in a well that never ends.
            reaches[axis, side] = _MARGIN * farthest
    return reaches
