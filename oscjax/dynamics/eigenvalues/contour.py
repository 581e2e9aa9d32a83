"""The eigenvalues nearest to a point for any analytic T(λ), by contour integrals (Beyn, An Integral Method for Solving
Nonlinear Eigenvalue Problems, 2012).

The poles of T^-1 inside a circle are the eigenvalues there, and its moments round the circle give all of them with no
guess. The circle grows until it holds enough. A branch cut through it shows as a row of false poles, which Newton's
method does not confirm, and then it shrinks.
"""

import dataclasses
import math

import numpy as np

from oscjax.dynamics.eigenvalues.inverses import SingularMatrix, lu_inverse
from oscjax.dynamics.eigenvalues.pencil import Pencil, coefficient
from oscjax.dynamics.eigenvalues.polishing import polished
from oscjax.dynamics.eigenvalues.selection import GUARDS, Spectrum, Target, is_mirrored, ranked, relative_scales
from oscjax.solvers.pde import Budget

_NODES = 64  # Of the trapezoidal rule. A pole at 1.5 radii then leaves a trace of 1e-11.
_HANKEL_BLOCKS = 4
_SPARE_PROBES = 6  # Beyond the count. Poles just outside the circle, and mirror images, take up rank too.
_RANK_TOLERANCE = 1e-10  # Relative to the integrand.
_TRUSTED_SHARE = 0.97  # Of the radius. A pole nearer to the circle may lie on either side of it.
_GROWTH = 3.0
_CLOSE_RADII = 1.03  # The search ends when a circle this much larger than a sound one has failed.
_MAX_CIRCLES = 60  # Enough to find the scale within thirty orders of magnitude.
_LEAST_SCALE = 1e-3  # Of the radius: the size by which to judge the accuracy of a value near zero.
_CONFIRMED = 1e-4  # Of the radius: how far Newton's method may move a true pole's estimate.
_SETTLED = 1e-8  # Of the radius: its last step.
_WORK_PER_NODE = 1e-3


def nearest_spectrum(pencil: Pencil, target: Target, known: np.ndarray, budget: Budget) -> Spectrum:
    """The wanted eigenvalues, in order. There are fewer if no circle in which T is analytic holds them all.

    The first circle just holds the `known` estimates, if there are any.
    """
    farthest = relative_scales(known - target.centre)[: target.count].max(initial=0.0)
    radius = farthest * _CLOSE_RADII / _TRUSTED_SHARE or abs(target.centre) / 2 or 1.0
    best = Spectrum(np.zeros(0, complex), np.zeros((pencil.grid.size, 0), complex), np.zeros(0))
    too_small = 0.0
    too_large = math.inf
    for _ in range(_MAX_CIRCLES):
        found = _inside(pencil, target, radius, budget)
        if found is None or len(found.values) < len(best.values):
            too_large = radius
        else:
            too_small = radius
            best = found
        if len(best.values) >= target.count or too_large <= _CLOSE_RADII * too_small:
            break
        if too_small and math.isfinite(too_large):
            radius = math.sqrt(too_small * too_large)
        else:
            radius = radius * _GROWTH if too_small else radius / _GROWTH
    return best


def _inside(pencil: Pencil, target: Target, radius: float, budget: Budget) -> Spectrum | None:
    """The nearest eigenvalues within a circle, or None if it has too many or T is not analytic in it."""
    try:
        poles = _poles(pencil, target, radius, budget)
    except SingularMatrix:
        return None
    if poles is None:
        return None
    own_target = target
    if target.centre == 0 and len(poles.values) > 1 and is_mirrored(poles.values, poles.values):
        own_target = dataclasses.replace(target, is_mirrored=True)
    estimates = ranked(poles, own_target).take(slice(target.count + GUARDS))
    found = polished(pencil, estimates, _LEAST_SCALE * radius, budget)
    has_stayed = np.abs(found.values - estimates.values) <= _CONFIRMED * radius
    has_settled = found.errors <= _SETTLED * radius
    return found if (has_stayed & has_settled).all() else None


def _poles(pencil: Pencil, target: Target, radius: float, budget: Budget) -> Spectrum | None:
    """The poles of T^-1 inside the circle, from block Hankel matrices of its moments; None if those have full rank."""
    size = pencil.grid.size
    width = min(size, target.count + _SPARE_PROBES)
    nodes = np.exp(2j * np.pi * (np.arange(_NODES) + 0.5) / _NODES)
    is_symmetric = target.is_real and not isinstance(target.centre, complex)  # Then half the circle gives the rest.
    nodes = nodes[: _NODES // 2] if is_symmetric else nodes
    budget.spend(_WORK_PER_NODE * len(nodes))
    matrices = [coefficient(pencil.expansion(target.centre + radius * node), 0) for node in nodes]

    row_norms = np.min([abs(pencil.matrix(factors)).sum(axis=1) for factors in matrices[:: len(nodes) // 4]], axis=0)
    probes = np.random.default_rng(0).normal(size=(size, width)) * row_norms[:, None]
    solutions = np.array([lu_inverse(pencil, factors, budget)(probes) for factors in matrices])
    if not np.isfinite(solutions).all():
        return None
    moments = np.tensordot(nodes ** np.arange(1, 2 * _HANKEL_BLOCKS + 1)[:, None], solutions, 1) / len(nodes)
    moments = moments.real if is_symmetric else moments

    blocks = range(_HANKEL_BLOCKS)
    hankel, shifted = (np.block([[moments[row + column + by] for column in blocks] for row in blocks]) for by in (0, 1))
    left, singular_values, right = np.linalg.svd(hankel, full_matrices=False)
    rank = int(np.sum(singular_values > _RANK_TOLERANCE * np.linalg.norm(solutions, axis=(1, 2)).max()))
    if rank > (_HANKEL_BLOCKS - 1) * width:
        return None
    left = left[:, :rank]
    places, mixtures = np.linalg.eig(left.conj().T @ shifted @ right[:rank].conj().T / singular_values[:rank])
    values = target.centre + radius * places.astype(complex)
    poles = Spectrum(values, (left[:size] @ mixtures).astype(complex), np.zeros(rank))
    return poles.take(np.abs(places) < _TRUSTED_SHARE)
