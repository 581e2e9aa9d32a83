"""An infinite axis: cutting it off, and how far out its problem still has something in store."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Parameters
from oscjax.equations.analysis.code import dependence
from oscjax.equations.analysis.forms import Form, Term
from oscjax.equations.analysis.pointwise import evaluate, trace_pointwise
from oscjax.equations.analysis.programs import Program
from oscjax.numerics.sampling import golden_fractions

Bounds = Float[np.ndarray, "axes 2"]

OUTWARD = np.array([-1.0, 1.0])  # At the low and the high end.

# Distances at which to look at the coefficients: 1% apart, from far below a nucleus to beyond a galaxy in SI units.
PROBES = np.geomspace(1e-25, 1e25, 10_001)

_STAND_IN_REACH = 1e3  # How many times farther out than any finite end the stand-in for infinity lies.
_MAX_SIGN_CHANGES = 8  # A real value with more of them oscillates, or is the noise of a cancellation.
_LAST_PROBES = 200  # A decade. A switch that still changes there never stops.


def anchors_of(bounds: Bounds) -> Float[np.ndarray, " axes"]:
    """Whence distances count. For each axis its low end, or else its high end, or else zero: the first that is finite.

    >>> anchors_of(np.array([[2, np.inf], [-np.inf, np.inf]])).tolist()
    [2.0, 0.0]
    """
    low, high = bounds.T
    return np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0.0))


def cut_at(bounds: Bounds, reaches: Float[np.ndarray, "#axes #2"] | float) -> Bounds:
    """`bounds`, with each infinite end at a distance from its anchor."""
    return np.where(np.isinf(bounds), anchors_of(bounds)[:, None] + OUTWARD * reaches, bounds)


def stand_in_bounds(bounds: Bounds) -> Bounds:
    """`bounds` with infinity far away, for the analyses that need some finite number."""
    far = _STAND_IN_REACH * np.abs(bounds[np.isfinite(bounds)]).max(initial=1.0)
    return np.where(np.isinf(bounds), OUTWARD * far, bounds)


def truncated(form: Form, cut: Bounds) -> Form:
    """`form`, with its conditions at infinity moved to the ends of the finite box `cut`."""

    def moved(term: Term) -> Term:
        ends: list[dict[float | None, float]] = [{-np.inf: low, np.inf: high} for low, high in cut.tolist()]
        point = tuple(end.get(place, place) for end, place in zip(ends, term.point, strict=True))
        return term._replace(point=point)

    return form._replace(conditions=form.conditions._replace(terms=tuple(map(moved, form.conditions.terms))))


def last_feature(program: Program, terms: int, params: Parameters, bounds: Bounds, axis: int) -> float:
    """How far from its anchor an infinite axis has the last switch or pulse of a relation's program. 0 if it has none.

    Whatever happens at a place a is computed from something like x - a or x < a. So this is where the last of the
    values that depend on the coordinates alone changes its sign. Those that never stop doing so mark no place.
    """
    axes = len(bounds)
    watched = trace_pointwise(lambda point, values: program(point, values, params), axes, terms, watched=True)
    sources = dependence(watched.code, range(axes + terms))
    slots = [slot for slot, read in sources.items() if axis in read and max(read) < axes and slot >= axes]
    if not slots:
        return 0.0
    distances = [0.0]
    for line in lines_to_infinity(bounds, axis):
        for values in evaluate(watched.sliced(slots), *line, *[0.0] * terms):
            distances += map(_last_change, np.reshape(values, (len(PROBES), -1)).T)
    return max(distances)


def settling_distance(
    program: Program, terms: Sequence[float], params: Parameters, bounds: Bounds, axis: int, level: float
) -> float:
    """The distance beyond which a relation's residuals, for fixed values of its `terms`, stay within `level` of their
    limits, relative to their ranges. It is infinite if they have no limits."""
    data = trace_pointwise(lambda point, _: program(point, list(terms), params), len(bounds), 0).sliced()
    distances = [0.0]
    for line in lines_to_infinity(bounds, axis):
        for values in (values for values in evaluate(data, *line) if np.ndim(values) and np.isfinite(values).any()):
            is_finite = np.isfinite(values)  # A quotient of exponentials overflows long after it has settled.
            departures = abs(values[is_finite] - values[is_finite][-1])
            last = np.flatnonzero(departures > level * departures.max()).max(initial=-1)
            if last >= 0:
                is_endless = last >= len(departures) - _LAST_PROBES
                distances.append(np.inf if is_endless else PROBES[is_finite][last])
    return float(max(distances))


def lines_to_infinity(bounds: Bounds, axis: int) -> Iterator[Sequence[np.ndarray]]:
    """The coordinates of the `PROBES` towards each infinite end of `axis`: along the lowest and the highest edge
    of the domain, and between them."""
    low, high = cut_at(bounds, 0.0).T
    starts = np.array([low, high, low + (high - low) * golden_fractions(len(bounds))])
    starts[:, axis] = anchors_of(bounds)[axis]
    for side in np.flatnonzero(np.isinf(bounds[axis])):
        for corner in np.unique(starts, axis=0):
            line = list(corner)
            line[axis] = corner[axis] + OUTWARD[side] * PROBES
            yield line


def _last_change(values: np.ndarray) -> float:
    """The probe after which a value keeps its sign, or a whole number its value. Underflow to zero is no change."""
    if values.dtype.kind == "f":
        signs = np.sign(values)
        (changes,) = np.nonzero((signs[1:] != signs[:-1]) & (abs(signs[1:]) == 1) & ~np.isnan(signs[:-1]))
        is_endless = len(changes) > _MAX_SIGN_CHANGES
    else:
        (changes,) = np.nonzero(values[1:] != values[:-1]) if values.dtype.kind in "biu" else np.nonzero([])
        is_endless = bool(np.any(changes >= len(PROBES) - _LAST_PROBES))
    return 0.0 if is_endless or not len(changes) else float(PROBES[changes[-1] + 1])
