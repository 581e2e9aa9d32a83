"""What a one-step method hands to the error norm, the controller and the event search.

Those parts read nothing else of the method. In shapes, `columns` are the unknowns followed by the weights of any
sliding modes; see `sliding`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Flag, Scalar
from oscjax.equations.analysis.system import Jet
from oscjax.numerics import chebyshev


class Step(NamedTuple):
    """A trial step from `start` to `end`, with the switches held in their modes.

    Attributes:
        order: The local error is taken to vary as the step size to this power.
        solved: Whether the method succeeded. If not, the other fields describe an Euler step.
        laboured: Whether it only just succeeded, so that a longer step would probably fail.
        end_jet: The solution at `end`.
        end_perturbations: The perturbations there; see `perturbations`.
        magnitudes: The largest magnitude in the step of each entry of the jet.
        local_errors: The largest error in each entry that this step made.
        perturbation_sizes: The largest perturbation of each entry, which samples the error of all steps so far.
        overreach: The step size over the largest at which no instability and no pulse can pass unseen.
        event_value_error: How badly the step's samples resolve the event functions, relative to their size.
    """

    start: Scalar
    end: Scalar
    order: int
    solved: Flag
    laboured: Flag
    end_jet: Float[jax.Array, "rows columns"]
    end_perturbations: Float[jax.Array, "rows columns perturbations"]
    magnitudes: Float[jax.Array, "rows columns"]
    local_errors: Float[jax.Array, "rows columns"]
    perturbation_sizes: Float[jax.Array, "rows columns"]
    overreach: Scalar
    event_value_error: Scalar

    @property
    def size(self) -> Scalar:
        """The step size h, which is negative in a march to the left."""
        return self.end - self.start


class DenseOutput(NamedTuple):
    """The jet throughout a step, as a Chebyshev series.

    Attributes:
        sample_fractions: Rising fractions of the step, from 0 and short of 1, that resolve the event functions.
    """

    start: Scalar
    size: Scalar
    series: Float[jax.Array, "terms rows columns"]
    sample_fractions: Float[np.ndarray, " samples"]

    def jet_at(self, t: Scalar) -> Jet:
        basis = chebyshev.basis(2 * (t - self.start) / self.size - 1, len(self.series))
        return jnp.tensordot(basis, self.series, 1)


def derivative_orders(orders: tuple[int, ...]) -> np.ndarray:
    """Which derivative of its unknown each entry of a jet is. The unused entries are negative."""
    return np.array(orders)[None] - np.arange(max(orders) + 1)[:, None]
