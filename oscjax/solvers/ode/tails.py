"""A solution on an infinite axis: windows up to a distant cut, and beyond it a constant or a polynomial, its *tail*."""

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import polynomial

from oscjax.core.arrays import AnyArray, namespace
from oscjax.equations.analysis.infinity import anchors_of
from oscjax.solvers.ode.solution import OdeSolution, piecewise_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tails: TypeAlias = Float[AnyArray, "2 powers unknowns"]  # At the low and the high end, in the distance from the cut.
Degrees: TypeAlias = Int[AnyArray, "2 unknowns"]
Differences: TypeAlias = Float[AnyArray, "2 powers unknowns"]

MAX_DEGREE = 4  # Of a tail: that of a beam under a uniform load.

# A tail interpolates values at equal steps over the outer half of the way to its cut, in Newton's backward form.
_STEP_SHARE = 0.5 / MAX_DEGREE
_POWERS = np.arange(MAX_DEGREE + 1)
_TO_DIFFERENCES = np.array([[(-1) ** back * math.comb(order, back) for back in _POWERS] for order in _POWERS], float)
_TO_POWERS = np.column_stack(
    [
        np.pad(polynomial.polyfromroots(-_POWERS[:k]), (0, MAX_DEGREE - k)) / math.factorial(k)
        for k in range(MAX_DEGREE + 1)
    ]
)

_VISIBLE = 5e-3  # Tables and figures take in all places where an unknown departs from its tail by this share...
_MARGIN = 1.5  # ...and reach this much farther.
_SAMPLES_PER_WINDOW = 16  # In the search for those places.


class InfiniteSolution(OdeSolution):
    """What `solve` returns for an ordinary differential equation on an infinite domain. It can be called at infinity.

    Attributes:
        tails: Before the first edge and beyond the last, a power series in the distance from that edge.
    """

    tails: Tails

    def evaluate(self, points: Float[AnyArray, "points 1"]) -> Float[AnyArray, "points ..."]:
        values = values_with_tails(self.edges, self.coefficients, self.tails, points[:, 0])
        return values[:, 0] if len(self.names) == 1 else values

    def end_widths(self) -> Float[AnyArray, "1 2"]:
        """Zero: the tail at a finite end is a constant."""
        return np.zeros((1, 2))

    def derivative(self) -> "InfiniteSolution":
        xp = namespace(self.tails)
        slopes = xp.einsum("kp,...pu->...ku", np.diag(_POWERS[1:], k=1), self.tails)
        return super().derivative().replace(tails=slopes)  # type: ignore[return-value]

    def first_unknowns(self, count: int) -> "InfiniteSolution":
        return super().first_unknowns(count).replace(tails=self.tails[..., :count])  # type: ignore[return-value]

    def described(self) -> str:
        return f"{super().described()} from {self.edges[0]:.3g} to {self.edges[-1]:.3g}, and polynomials beyond"

    def extent(self) -> tuple[float, float]:
        """The part of the domain in which the solution can be told from its tails, which tables and figures show."""
        bounds = np.asarray(self.bounds, float)
        edges = np.unique(self.edges)
        (anchor,) = anchors_of(bounds)
        t = np.interp(np.arange(0, len(edges) - 1, 1 / _SAMPLES_PER_WINDOW), np.arange(len(edges)), edges)
        ends = bounds[0].copy()
        for side in np.flatnonzero(np.isinf(ends)):
            cut = edges[-side]
            tail = power_series(np.asarray(self.tails)[side], t - cut)
            departures = abs(self(t).reshape(tail.shape) - tail)
            is_outward = (t - anchor) * (cut - anchor) >= 0
            is_visible = is_outward & (departures > _VISIBLE * departures[is_outward].max(axis=0)).any(axis=1)
            reach = _MARGIN * abs(t[is_visible] - anchor).max(initial=0.0) or abs(cut - anchor)
            ends[side] = anchor + math.copysign(_round_number(reach), ends[side])
        return ends[0], ends[1]

    def grid(self) -> tuple[np.ndarray, ...]:
        return OdeSolution.grid(self.replace(bounds=np.array([self.extent()])))

    def _plotted_points(self) -> Float[np.ndarray, " points"]:
        return np.unique(np.clip(super()._plotted_points(), *self.extent()))

    def plot(self) -> "Figure":
        low, high = self.extent()
        if self.residuals is None:
            return super().plot()
        places = np.asarray(self.residuals)[:, 0]
        return OdeSolution.plot(self.replace(residuals=self.residuals[(places >= low) & (places <= high)]))


def with_tails(solution: OdeSolution, domain: tuple[float, float], degrees: Degrees) -> InfiniteSolution:
    """A solution between its cuts, continued over the whole `domain`."""
    tails = tails_of(solution.edges, solution.coefficients, domain, degrees)
    fields: dict[str, Any] = vars(solution) | {"bounds": np.array([domain])}
    return InfiniteSolution(**fields, tails=tails)


def outer_differences(edges: AnyArray, coefficients: AnyArray, domain: tuple[float, float]) -> Differences:
    """The backward differences of every order at each cut, for the series that an `OdeSolution` holds."""
    xp = namespace(edges, coefficients)
    cuts, steps = _cuts_and_steps(edges, domain)
    places = cuts[:, None] - steps[:, None] * _POWERS[None]
    values = piecewise_values(edges, coefficients, xp.ravel(places)).reshape(2, len(_POWERS), -1)
    return xp.einsum("kb,sbu->sku", _TO_DIFFERENCES, values)


def tails_of(edges: AnyArray, coefficients: AnyArray, domain: tuple[float, float], degrees: Degrees) -> Tails:
    """The polynomials of these degrees that continue such series."""
    xp = namespace(edges, coefficients, degrees)
    _, steps = _cuts_and_steps(edges, domain)
    kept = xp.where(_POWERS[None, :, None] <= degrees[:, None], outer_differences(edges, coefficients, domain), 0)
    units = xp.where(steps == 0, 1, steps)[:, None, None] ** _POWERS[None, :, None]
    return xp.einsum("pk,sku->spu", _TO_POWERS, kept) / units


def _cuts_and_steps(edges: AnyArray, domain: tuple[float, float]) -> tuple[AnyArray, AnyArray]:
    """The two ends of a mesh, and the outward step of the differences at each. It is zero at a finite end."""
    cuts = namespace(edges).stack([edges[0], edges[-1]])
    return cuts, _STEP_SHARE * np.isinf(domain) * (cuts - anchors_of(np.array([domain]))[0])


def values_with_tails(
    edges: AnyArray, coefficients: AnyArray, tails: Tails, t: Float[AnyArray, " points"]
) -> Float[AnyArray, "points unknowns"]:
    """As `piecewise_values`, on the whole axis."""
    xp = namespace(t)
    tails = xp.asarray(tails)
    finite_t = _finite(t)
    is_before = t < edges[0]
    is_beyond = t > edges[-1]
    values = piecewise_values(edges, coefficients, xp.where(is_before | is_beyond, edges[0], t))
    for tail, cut, is_outside in zip(tails, (edges[0], edges[-1]), (is_before, is_beyond), strict=True):
        in_tail = power_series(tail, xp.where(is_outside, finite_t - cut, 0))
        is_infinite = xp.isinf(t)[:, None] & (tail[1:] != 0).any(axis=0)[None]
        in_tail = in_tail + xp.where(is_infinite, xp.where(in_tail > 0, xp.inf, -xp.inf), 0)
        values = xp.where(is_outside[:, None], in_tail, values)
    return values


def power_series(coefficients: Float[AnyArray, "powers unknowns"], x: Float[AnyArray, " points"]) -> AnyArray:
    """By Horner's rule, as `[points, unknowns]`."""
    total = 0 * coefficients[:1]
    for coefficient in coefficients[::-1]:
        total = total * x[:, None] + coefficient[None]
    return total


def _finite(t: AnyArray) -> AnyArray:
    """`t` with a very large number for infinity, at which a tail has its limiting derivatives."""
    return _finite_in_jax(t) if isinstance(t, jax.Array) else _far_for_infinity(t)


def _far_for_infinity(t: AnyArray) -> AnyArray:
    xp = namespace(t)
    far = float(xp.finfo(t.dtype).max) ** (1 / (MAX_DEGREE + 1))
    return xp.where(xp.isinf(t), xp.sign(t) * far, t)


_finite_in_jax: Any = jax.custom_jvp(_far_for_infinity)
_finite_in_jax.defjvp(lambda primals, tangents: (_finite_in_jax(*primals), jnp.asarray(*tangents)))


def _round_number(value: float) -> float:
    """The next one up with a single digit, so that a table has round steps."""
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit) * unit
