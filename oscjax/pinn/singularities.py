"""Singular functions, for a diffusion that starts from a jump or a kink.

At a distance s from such a place the solution depends on s / w, where the width w = sqrt(4 D t) grows from zero. So it
has every scale in it at once, and no small smooth network can follow it. But the heat equation with piecewise smooth
initial values has the solution A + B J + C K, in which A, B and C are smooth, and

    J = erf(s / w),    K = s J + w exp(-(s / w)²) / sqrt(π)

are its solutions from sign(s) and from |s|. So the network is given further outputs, which stand for B and C. This is
the enrichment of the partition of unity method (Melenk and Babuška, 1996), with singular functions of the kind that
Flyer and Fornberg (2003) subtract at incompatible corners.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import erf
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Scalar
from oscjax.core.records import Record, static
from oscjax.networks.activations import cosine, sine
from oscjax.pinn.operators import Point

_FIRST_WIDTH = 1e-9  # Of half an axis: each width at the initial time, so that nothing is divided by zero.


class Singularities(Record):
    """The places at which a diffusion's initial values jump, have a kink, or disagree with a boundary condition.

    Attributes:
        time: The axis along which the problem evolves.
        start: The initial time.
        axes: For each place, the axis across which it is singular,
        is_periodic: whether that axis is periodic,
        places: its coordinate,
        halves: half of that axis's length,
        diffusivities: and the diffusivity there.
    """

    time: int = static()
    start: Scalar
    axes: tuple[int, ...] = static()
    is_periodic: tuple[bool, ...] = static()
    places: Float[AnyArray, " places"]
    halves: Float[AnyArray, " places"]
    diffusivities: Float[AnyArray, " places"]

    @property
    def function_count(self) -> int:
        return 1 + 2 * len(self.axes)

    def functions(self, point: Point) -> Float[jax.Array, " functions"]:
        """What the network's outputs are multiplied by: 1, then each place's J, then each place's K."""
        offsets = (jnp.stack([point[axis] for axis in self.axes]) - self.places) / self.halves
        # Round a periodic axis, s comes from the chord, by two terms of the series of arcsin. It changes sign after a
        # period, and the step's taper undoes that.
        is_periodic = jnp.array(self.is_periodic)
        half_angles = math.pi / 2 * offsets
        chords = sine(half_angles)
        distances = jnp.where(is_periodic, 2 / math.pi * (chords + chords**3 / 6), offsets)
        tapers = jnp.where(is_periodic, cosine(half_angles), 1)

        elapsed = jnp.abs(point[self.time] - self.start)
        widths = jnp.sqrt(4 * self.diffusivities / self.halves**2 * elapsed + _FIRST_WIDTH**2)
        similarity = distances / widths
        steps = erf(similarity)
        kinks = distances * steps + widths / math.sqrt(math.pi) * jnp.exp(-(similarity**2))
        return jnp.concatenate([jnp.ones(1), tapers * steps, kinks])
