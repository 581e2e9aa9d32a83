"""The global error, sampled by perturbations of the state that follow the linearised equation.

Each perturbation takes up every step's rounding and truncation error, and is carried along with the solution. Its size
therefore counts the growth of errors along the trajectory, as in small-sample statistical condition estimation (Kenney
and Laub, 1994). The first takes up the errors with their own signs, which catches those that add up coherently. The
others take them up with random signs.
"""

import math
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, AnyArray, Integer, namespace
from oscjax.equations.analysis.system import Jet
from oscjax.solvers.ivp.step import Step
from oscjax.solvers.ode.residuals import PERTURBATIONS

Perturbations: TypeAlias = Float[AnyArray, "rows-1 columns perturbations"]  # Of the rows of a jet that hold the state.

IS_COHERENT = np.arange(PERTURBATIONS) == 0

# The finaliser of Appleby's MurmurHash3, which turns consecutive numbers into ones that pass for random.
_SHIFTS_AND_MULTIPLIERS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
_ATTEMPT_STRIDE = 0x9E3779B9  # 2^32 over the golden ratio, which keeps the attempts' ranges of numbers far apart.

# The errors are estimates, not bounds, so they are enlarged by these factors.
_LOCAL_SAFETY = 2.0
_SAMPLED_SAFETY = 1.5


def initial_perturbations(jet: Jet) -> Perturbations:
    """The rounding of the initial values."""
    state = jet[1:]
    return EPS / 2 * state[:, :, None] * random_signs(state.shape, np.int32(-1))


def random_signs(shape: tuple[int, int], attempt: Integer) -> Float[AnyArray, "_ _ perturbations"]:
    """An array of signs of this `shape` for each perturbation, to use in one attempt. The first has only ones.

    They are a hash of the attempt's number, so that a solve needs no key and always gives the same answer.
    """
    xp = namespace(attempt)
    numbers = xp.arange(math.prod(shape) * PERTURBATIONS, dtype=np.uint32).reshape(*shape, PERTURBATIONS)
    numbers = numbers + xp.asarray(attempt).astype(np.uint32).reshape(1, 1, 1) * np.uint32(_ATTEMPT_STRIDE)
    for shift, multiplier in _SHIFTS_AND_MULTIPLIERS:
        numbers = (numbers ^ (numbers >> shift)) * np.uint32(multiplier)
    return xp.where((numbers < np.uint32(1 << 31)) | IS_COHERENT[None, None], 1.0, -1.0)


def global_errors(step: Step) -> Float[jax.Array, "rows columns"]:
    """The estimate of each entry's whole error in a step."""
    return _LOCAL_SAFETY * step.local_errors + _SAMPLED_SAFETY * step.perturbation_sizes
