"""What each unknown's error is measured against."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.accuracy import error_scales
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.collocation import CollocationSystem, Jacobian
from oscjax.solvers.pde.grid import PerUnknown

# How much each block of rows changes with a smooth change of 1 in each unknown. The equations' blocks come first.
Sensitivities: TypeAlias = Float[np.ndarray, "blocks unknowns"]

# A small unknown may only have small units. It vanishes if it is lost in the rounding of every equation as well.
_SMALL = 1e-10  # Of the largest unknown.
_LOST_IN_ROUNDING = 1e-13  # Of an equation's largest term.
_ROUNDING_OF_ROUNDING = 1e-27  # Of the largest unknown: an unknown this small vanishes whatever the equations say.


def uniform_sensitivities(problem: BoxProblem) -> Sensitivities:
    """What to assume before the equations have been linearised."""
    return np.ones((len(problem.names), len(problem.names)))


def sensitivities_of(system: CollocationSystem, jacobian: Jacobian) -> Sensitivities:
    """Takes each derivative to be of the size of its unknown over the box's lengths."""
    problem = system.grid.problem
    sensitivities = np.zeros((len(system.blocks), len(problem.names)))
    for row, block, partials in zip(sensitivities, system.blocks, jacobian, strict=True):
        if block.residual is not None:
            for term, partial in zip(block.residual.terms, partials, strict=True):
                row[term.unknown] += np.abs(partial).max() / np.prod(problem.lengths**term.orders)
    return sensitivities


def unknown_scales(magnitudes: PerUnknown, sensitivities: Sensitivities) -> PerUnknown:
    """The `error_scales` of unknowns with these magnitudes, where one that is zero but for rounding vanishes."""
    contributions = sensitivities[: len(magnitudes)] * magnitudes
    is_lost = np.all(contributions <= _LOST_IN_ROUNDING * contributions.max(axis=1, keepdims=True), axis=0)
    is_small = magnitudes < _SMALL * magnitudes.max()
    vanishes = (is_small & is_lost) | (magnitudes <= _ROUNDING_OF_ROUNDING * magnitudes.max())
    return error_scales(magnitudes, vanishes)
