"""The global error, sampled by perturbations of the state that follow the linearised equation.

Each perturbation takes up every step's rounding and truncation error, and is carried along with the solution. Its size
therefore counts the growth of errors along the trajectory, as in small-sample statistical condition estimation (Kenney
and Laub, 1994). The first takes up the errors with their own signs, which catches those that add up coherently. The
others take them up with random signs.
"""

import functools
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import EPS, AnyArray, Integer
from oscjax.equations.analysis.system import Jet
from oscjax.solvers.ivp.step import Step
from oscjax.solvers.ode.residuals import PERTURBATIONS

Perturbations: TypeAlias = Float[AnyArray, "rows-1 columns perturbations"]  # Of the rows of a jet that hold the state.

_SIGN_SETS = 61  # Attempts use this many sets of signs in turn. A prime is unlikely to fall in step with a period.

# The errors are estimates, not bounds, so they are enlarged by these factors.
_LOCAL_SAFETY = 2.0
_SAMPLED_SAFETY = 1.5


def initial_perturbations(jet: Jet) -> Perturbations:
    """The rounding of the initial values."""
    state = jet[1:]
    return EPS / 2 * state[:, :, None] * _sign_sets(state.shape)[-1]


def random_signs(shape: tuple[int, int], attempt: Integer) -> Float[jax.Array, "_ _ perturbations"]:
    """An array of signs of this `shape` for each perturbation, to use in one attempt."""
    return jax.lax.dynamic_index_in_dim(_sign_sets(shape), attempt % _SIGN_SETS, keepdims=False).astype(float)


def global_errors(step: Step) -> Float[jax.Array, "rows columns"]:
    """The estimate of each entry's whole error in a step."""
    return _LOCAL_SAFETY * step.local_errors + _SAMPLED_SAFETY * step.perturbation_sizes


@functools.cache
def _sign_sets(shape: tuple[int, int]) -> Int[np.ndarray, "sets _ _ perturbations"]:
    """A fixed table, so that a solve needs no key and always gives the same answer."""
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.int8), (_SIGN_SETS, *shape, PERTURBATIONS))
    signs[..., 0] = 1
    return signs
