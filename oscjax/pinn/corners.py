"""Singular functions for the re-entrant corners of a plane region.

Where the region's angle α is above π, a solution behaves as r^λ, with λ = π / α, and has an infinite gradient
(Grisvard, 1985). No small smooth network can follow that. So, as in `singularities`, the network gets further outputs,
which multiply the real and imaginary parts of w^λ. Here w = (z - c) / (z - a), for the corner c and a point a outside
the region, so that the branch cut is the segment between them. These functions are harmonic.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray
from oscjax.core.records import Record, static
from oscjax.equations.analysis.geometry import Region, level_set_of, surveyed
from oscjax.numerics.level_sets import LevelSet
from oscjax.pinn.operators import Point

Places = Float[np.ndarray, " places"]  # Points or directions of the plane, as complex numbers.

MAX_CORNERS = 8  # Each adds two outputs to a small network. With more, there are no singular functions.
_NEIGHBOURS = 8  # Of each point of the boundary, among which one round a corner is sought.
_MIN_TURN = 0.2  # Radians. Between neighbours a curve turns by far less, and a blunter corner is hardly singular.
_MAX_REACH = 10.0  # Of two points' distance: how far off their tangents may meet. Across a gap they do not.
_SAME_CORNER = 1e-3  # Of the box's diagonal.
_SAME_NORMAL = 0.01  # Points so alike count once, or a crowd on one side would have no neighbour on the other.
_CUT_LENGTHS = np.geomspace(1e-4, 2, 200)  # Of the diagonal. Along these, the way out of a corner is tried.
_OFFSET = 1e-13  # Added to w, so that its angle has derivatives at the corner itself.


class Corners(Record):
    """A region's re-entrant corners.

    Attributes:
        axes: The two axes of space.
        places: Each corner c,
        poles: its point a,
        exponents: and its λ.
    """

    axes: tuple[int, int] = static()
    places: Float[AnyArray, "corners 2"]
    poles: Float[AnyArray, "corners 2"]
    exponents: Float[AnyArray, " corners"]

    @property
    def function_count(self) -> int:
        return 1 + 2 * len(self.exponents)

    def functions(self, point: Point) -> Float[jax.Array, " functions"]:
        """What the network's outputs are multiplied by: 1, then each corner's real part, then each imaginary part."""
        x, y = (point[axis] for axis in self.axes)
        corner_x, corner_y = x - self.places[:, 0], y - self.places[:, 1]
        pole_x, pole_y = x - self.poles[:, 0], y - self.poles[:, 1]
        denominator = pole_x**2 + pole_y**2
        real = (corner_x * pole_x + corner_y * pole_y) / denominator + _OFFSET
        imaginary = (corner_y * pole_x - corner_x * pole_y) / denominator
        moduli = jnp.exp(self.exponents / 2 * jnp.log(real**2 + imaginary**2))
        angles = self.exponents * jnp.arctan2(imaginary, real)
        return jnp.concatenate([jnp.ones(1), moduli * jnp.cos(angles), moduli * jnp.sin(angles)])


def corners_of(region: Region) -> Corners | None:
    """None unless the region is plane and has a few such corners."""
    if len(region.space) != 2:
        return None
    boundary = surveyed(region).boundary
    level_set = level_set_of(region)
    across, up = region.space
    diagonal = float(np.hypot(*level_set.lengths[[across, up]]))
    gradients = level_set.levels(boundary)[1][:, 0]
    with np.errstate(all="ignore"):
        normals = -np.sign(gradients[:, across] + 1j * gradients[:, up])
        points = boundary[:, across] + 1j * boundary[:, up]
        cells = np.column_stack([points / (_SAME_CORNER * diagonal), normals / _SAME_NORMAL]).round()
        _, thinned = np.unique(cells, axis=0, return_index=True)
        places, exits, turns = _turns(points[thinned], normals[thinned])
    kept = _distinct(places, _SAME_CORNER * diagonal)
    if not 0 < len(kept) <= MAX_CORNERS:
        return None
    poles = np.array([_pole(level_set, boundary[0], places[index], diagonal * exits[index]) for index in kept])
    return Corners(
        axes=(across, up),
        places=np.column_stack([places[kept].real, places[kept].imag]),
        poles=np.column_stack([poles.real, poles.imag]),
        exponents=np.pi / (np.pi + turns[kept]),
    )


def _turns(points: Places, normals: Places) -> tuple[Places, Places, Float[np.ndarray, " places"]]:
    """For neighbours on the two sides of a re-entrant corner, the best first: where their tangents meet, the
    direction that bisects the outside, and the angle between their normals."""
    from scipy.spatial import KDTree

    coordinates = np.column_stack([points.real, points.imag])
    others = KDTree(coordinates).query(coordinates, _NEIGHBOURS + 1)[1][:, 1:].ravel()
    own = np.repeat(np.arange(len(points)), _NEIGHBOURS)
    first, second = normals[own], normals[others]
    chords = points[others] - points[own]

    turns = abs(np.angle(second / first))
    tangents = 1j * first
    reaches = _dot(chords, second) / _dot(tangents, second)
    face_each_other = (_dot(chords, first) > 0) & (_dot(chords, second) < 0)
    found = np.flatnonzero(face_each_other & (turns > _MIN_TURN) & (abs(reaches) < _MAX_REACH * abs(chords)))
    # A point on the corner itself has the mean of the two normals, and so shows only half of the turn.
    found = found[np.lexsort((abs(chords[found]), -np.round(turns[found] / _MIN_TURN)))]
    return (points[own] + reaches * tangents)[found], np.sign(first + second)[found], turns[found]


def _dot(first: Places, second: Places) -> Float[np.ndarray, " places"]:
    return (first * second.conj()).real


def _distinct(places: Places, radius: float) -> list[int]:
    """The indices of the first of each cluster. It stops once they are too many."""
    kept: list[int] = []
    remaining = np.arange(len(places))
    while len(remaining) and len(kept) <= MAX_CORNERS:
        kept.append(remaining[0])
        remaining = remaining[abs(places[remaining] - places[remaining[0]]) > radius]
    return kept


def _pole(level_set: LevelSet, like: Float[np.ndarray, " axes"], corner: complex, exit_: complex) -> complex:
    """Halfway from a corner to where the line along `exit_` enters the region again, or else far away."""
    line = corner + _CUT_LENGTHS * exit_
    points = np.tile(like, (len(line), 1))
    points[:, level_set.is_space] = np.column_stack([line.real, line.imag])
    is_inside = np.append(level_set.level(points)[1:] > 0, True)
    return (corner + line[is_inside.argmax()]) / 2
