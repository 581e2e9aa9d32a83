"""The task of approximating a function: where to evaluate it, and how to call it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.approximation.samples import Samples, from_unit
from oscjax.approximation.task import MAX_NUMBERS, MAX_VALUE, MIN_SAMPLES, Task, numbered_names
from oscjax.approximation.warps import Warps, unwarped, warped_box
from oscjax.core.checks import finite_ranges, whole_number
from oscjax.core.measurements import value_at, values_at
from oscjax.numerics.sampling import low_discrepancy

_DEFAULT_SAMPLES = (512, 2048, 4096)  # For one, two and more inputs. The search for a network uses at most the last.
_MAX_CHEBYSHEV_INPUTS = 3  # With more, Chebyshev's density would leave the middle of the box nearly empty.
_TEST_POINTS = 2048
_NEAR_FACE_STRIDE = 8  # Every so many test points, one is moved towards the faces, where errors tend to peak.


def function_task(
    function: Callable[..., Any],
    domain: Mapping[str, Sequence[float]],
    seed: int,
    count: int | None,
    warps: Warps | None = None,
) -> Task:
    """`count` samples that fill the domain evenly after `warps`, and random points to test on."""
    ranges = finite_ranges("domain", domain)
    inputs = tuple(ranges)
    box = np.array(list(ranges.values()))
    resampled = None
    if count is None:
        resampled = functools.partial(function_task, function, domain, seed)
        count = _DEFAULT_SAMPLES[min(len(inputs), len(_DEFAULT_SAMPLES)) - 1]
    count = whole_number("samples", count, MIN_SAMPLES, MAX_NUMBERS // len(inputs))

    random = np.random.default_rng(seed)
    test_points = from_unit(_test_points(len(inputs), random), box)
    train_points = unwarped(from_unit(_train_points(count, len(inputs), random), warped_box(box, warps)), warps)
    x = np.vstack([train_points, test_points]).clip(box[:, 0], box[:, 1])
    y = _finite_values(by_position(function, inputs, np.stack), inputs, x)
    samples = Samples(x, y.reshape(len(x), -1))

    has_input_y = any(name.rstrip("0123456789") == "y" for name in inputs)
    return Task(
        inputs=inputs,
        names=numbered_names("f" if has_input_y else "y", samples.outputs),
        scalar=y.ndim == 1,
        domain=box,
        train=samples[:count],
        test=samples[count:],
        resampled=resampled,
    )


def by_position(function: Callable[..., Any], inputs: tuple[str, ...], stack: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with one argument for each input, though it may take them by name, or as one vector from `stack`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return function
    if any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return function
    keywords = {one.name for one in parameters if one.kind is not one.POSITIONAL_ONLY}
    if keywords.issuperset(inputs):
        return lambda *args: function(**dict(zip(inputs, args, strict=True)))
    required = [one for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    if len(required) == 1 and len(inputs) > 1:
        return lambda *args: function(stack(args))
    if len(required) > len(inputs) or len(parameters) < len(inputs):
        raise ValueError(f"The function takes {len(required)} arguments, but the domain names {', '.join(inputs)}.")
    return function


def _train_points(count: int, inputs: int, random: np.random.Generator) -> Float[np.ndarray, "count inputs"]:
    """Randomly shifted low-discrepancy points in [-1, 1]. Chebyshev's density keeps errors from peaking at faces."""
    shifted = (low_discrepancy(count, inputs) + random.random(inputs)) % 1
    uniform = 2 * shifted - 1
    return _towards_faces(uniform) if inputs <= _MAX_CHEBYSHEV_INPUTS else uniform


def _test_points(inputs: int, random: np.random.Generator) -> Float[np.ndarray, "points inputs"]:
    """Uniform points in [-1, 1], and some that lie closer to the faces than those trained on."""
    points = random.uniform(-1, 1, (_TEST_POINTS, inputs))
    points[::_NEAR_FACE_STRIDE] = _towards_faces(_towards_faces(points[::_NEAR_FACE_STRIDE]))
    return points


def _towards_faces(unit: Float[np.ndarray, "points inputs"]) -> Float[np.ndarray, "points inputs"]:
    """Takes the uniform density on [-1, 1] to Chebyshev's."""
    return np.sin(np.pi / 2 * unit)


def _finite_values(
    function: Callable[..., Any], inputs: tuple[str, ...], x: Float[np.ndarray, "points inputs"]
) -> Float[np.ndarray, "points ..."]:
    """The function at each point. Raises `ValueError` if its values are none, too many or too large."""
    with np.errstate(all="ignore"):
        outputs = value_at(function, x[0], "The function").size
        if not outputs:
            raise ValueError("The function returns no numbers.")
        if outputs * len(x) > MAX_NUMBERS:
            raise ValueError(f"The function's samples would pass the limit of {MAX_NUMBERS:,} numbers.")
        y = values_at(function, x, "The function")
    is_usable = (abs(y.reshape(len(x), -1)) <= MAX_VALUE).all(axis=1)
    if not is_usable.all():
        point = ", ".join(f"{name} = {value:.6g}" for name, value in zip(inputs, x[is_usable.argmin()], strict=True))
        raise ValueError(f"The function is not finite at {point}, or above {MAX_VALUE:g}. Choose another domain.")
    return y
