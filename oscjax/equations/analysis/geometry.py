"""The region in which a PDE holds, as a level set: the box of its domain, or the part of it where a test is true."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray
from oscjax.core.compiling import jit_for_host
from oscjax.core.records import Record, static
from oscjax.equations.analysis.margins import margins
from oscjax.equations.analysis.programs import trace
from oscjax.equations.problem import Params, Problem, RecordedParams
from oscjax.equations.regions import RegionSource, region_test
from oscjax.equations.vocabulary import is_named_time
from oscjax.numerics.level_sets import LevelSet, Samples, are_within, samples_of

Point = Float[jax.Array, " axes"]

MAX_SPACE_AXES = 20  # Tracing and compiling grow with their number, and points fill ever less of a region.
_SLACK_POWER = 0.6  # Points within this power of the precision are the same: 4e-10 of an axis in float64.
_FLOAT32_SLACK = 4e-7  # Of an axis's length: a few rounding errors of float32.
POOL = 2**14  # Points of each kind: many for each weight of a small network, and 1e-4 of a curve's length apart.
_SLACK_IN_ROUNDINGS = 8  # Of the coordinates themselves, which matters far from zero.


class Region(Record):
    """Its boundary leaves out time, although a region may move.

    Attributes:
        source: The test as it was stated, or None for the whole box.
        params: Those that it reads.
        fingerprint: What a Python function did when it was read, so that one whose closure changes is compiled anew.
    """

    source: RegionSource | None = static()
    axes: tuple[str, ...] = static()
    bounds: Float[AnyArray, "axes 2"]
    params: dict[str, Any]
    fingerprint: Any = static(default=None)

    @property
    def space(self) -> tuple[int, ...]:
        """The axes other than time."""
        return tuple(index for index, axis in enumerate(self.axes) if not is_named_time(axis))

    def levels(self, point: Point) -> Float[jax.Array, " levels"]:
        """A function that is positive inside and zero on the boundary, and then the margin of each comparison."""
        self = precision.unshared(self)
        space = np.array(self.space)
        low, high = jnp.asarray(self.bounds, point.dtype)[space].T
        in_box = jnp.minimum(point[space] - low, high - point[space]).min()
        if self.source is None:
            return in_box[None]
        test = region_test(self.source, self.axes, tuple(self.params))
        whole, comparisons = margins(lambda point: test(list(point), Params(self.params)), point)
        whole = jnp.where(jnp.isnan(whole), -jnp.inf, whole)  # A comparison with NaN is false.
        return jnp.concatenate([jnp.minimum(whole, in_box)[None], comparisons])

    def level(self, point: Point) -> Float[jax.Array, ""]:
        """The first of `levels`."""
        return self.levels(point)[0]

    def normal(self, point: Point) -> Point:
        """The outward unit normal, with no component along time. It is NaN unless the level passes zero here."""
        is_space = np.isin(np.arange(len(self.axes)), self.space)
        gradient = jnp.where(is_space, jax.jacfwd(self.level)(point), 0)
        is_boundary = abs(self.level(point)) <= jnp.sum(abs(gradient) * self.slack())
        gradient = gradient / abs(gradient).max()  # Its square might underflow.
        return jnp.where(is_boundary, -gradient / jnp.linalg.norm(gradient), jnp.nan)

    def contains(self, points: Float[AnyArray, "points axes"]) -> Bool[AnyArray, " points"]:
        """Which points are inside or on the boundary. Those made in float32 may miss it by their rounding."""
        xp = jnp if precision.tracing() else np
        bounds = xp.asarray(self.bounds)
        slack = _FLOAT32_SLACK * xp.maximum(xp.ptp(bounds, axis=1), abs(bounds).max(axis=1) * (points.itemsize < 8))
        levels, gradients = _on_points(self, points) if precision.tracing() else level_set_of(self).levels(points)
        return are_within(levels, gradients, slack)

    def slack(self) -> Float[np.ndarray, " axes"]:
        """The distance along each axis within which points are the same, in the present precision."""
        eps = float(np.finfo(np.float64 if precision.x64() else np.float32).eps)
        bounds = np.asarray(self.bounds)
        return eps**_SLACK_POWER * np.ptp(bounds, axis=1) + _SLACK_IN_ROUNDINGS * eps * abs(bounds).max(axis=1)


def region_of(problem: Problem) -> Region:
    """That of a PDE. Raises `ValueError` if its test cannot be traced, or reads a parameter that is."""
    box = Region(source=None, axes=problem.axes, bounds=np.array(list(problem.domain.values())), params={})
    if len(box.space) > MAX_SPACE_AXES:
        raise ValueError(f"The limit is {MAX_SPACE_AXES} axes beside time, and the domain has {len(box.space)}.")
    if problem.region is None:
        return box
    test = region_test(problem.region, problem.axes, tuple(problem.params))
    params = RecordedParams(problem.params, Params(problem.params).__getitem__)
    try:
        program = trace(
            lambda point: test(list(point), params), jax.ShapeDtypeStruct((len(box.axes),), jnp.result_type(float))
        )
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise ValueError(
            "JAX cannot trace the region's function. Use jax.numpy in place of numpy and math, and &, | and ~ in place "
            "of and, or and not, as in (0 < x) & (x < 1)."
        ) from error
    if any(isinstance(table, jax.core.Tracer) for table in program.tables):
        raise ValueError("The region's points are found before the training, so it cannot read a value that is traced.")
    numbers = b"".join(np.asarray(array).tobytes() for array in (program.numbers, *program.tables))
    return box.replace(
        source=problem.region,
        params={name: problem.params[name] for name in params.read},
        fingerprint=None if isinstance(problem.region, str) else (program.code, numbers),
    )


def level_set_of(region: Region) -> LevelSet:
    """`region` for the host, in float64."""

    def levels(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        padded = np.resize(points, (max(-(-len(points) // POOL), 1), POOL, points.shape[1]))
        with precision.float64(host=True):
            parts = [_levels_and_gradients(region, part) for part in padded]
        values, gradients = (np.concatenate(each)[: len(points)] for each in zip(*parts, strict=True))
        return values, gradients

    with precision.float64(host=True):
        slack = region.slack()
    return LevelSet(levels, np.asarray(region.bounds, float), np.isin(np.arange(len(slack)), region.space), slack)


def _on_points(region: Region, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(region.levels)(points), jax.vmap(jax.jacfwd(region.levels))(points)


_levels_and_gradients = jit_for_host(_on_points)


def surveyed(region: Region) -> Samples:
    """The region's points, which are the same for every seed. Raises `ValueError` if there are none."""
    with np.errstate(all="ignore"):
        samples = samples_of(level_set_of(region), POOL, np.random.default_rng(0))
    if not len(samples.boundary):
        name = repr(region.source) if isinstance(region.source, str) else "that the function describes"
        raise ValueError(f"The region {name} is empty: no point of the domain was found inside it.")
    return samples
