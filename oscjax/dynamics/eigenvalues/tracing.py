"""`eigen` under `jit`, `vmap` and `grad`. The search runs on the host, and hands back the values and their slopes."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, PyTree
from oscjax.core.callbacks import call_on_host
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.dynamics.eigenvalues.jobs import Answer, Job
from oscjax.dynamics.eigenvalues.result import Eigenmodes


class _Outputs(NamedTuple):
    """A result as real arrays."""

    parts: Float[AnyArray, "2 modes"]
    errors: Float[AnyArray, " modes"]
    error: Float[AnyArray, ""]
    converged: Float[AnyArray, ""]


def solve_traced(job: Job) -> Eigenmodes:
    """The values, with first derivatives and without shapes.

    Under `grad` alone the inputs have values, so the result has the size and type of a plain call's. Otherwise it has
    those of `job.blank`, and a value that does not fit them is NaN and not converged.
    """
    leaves, structure = jax.tree.flatten(job.inputs)
    wanted = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]
    traced = [leaves[index] for index in wanted]
    last_solved: dict[bytes, Answer] = {}  # The slopes are asked for right after the values.

    def answer_for(arrays: list[np.ndarray]) -> Answer:
        key = b"".join(array.tobytes() for array in arrays)
        answer = last_solved.get(key)
        if answer is None:
            plain = dict(enumerate(leaves)) | dict(zip(wanted, arrays, strict=True))
            answer = _attempted(job, jax.tree.unflatten(structure, plain.values()))
            last_solved.clear()
            last_solved[key] = answer
        return answer

    blank = job.blank
    if (known := _plain_values(traced)) is not None:
        result = _on_host(answer_for, known).result
        blank = blank if result is None else blank.replace(values=np.nan * result.values)
    count = len(blank.values)

    def slopes_for(arrays: list[np.ndarray]) -> list[Float[np.ndarray, "2 modes ..."]]:
        slopes = answer_for(arrays).slopes
        if slopes is None:
            return [np.full((2, count, *array.shape), np.nan) for array in arrays]
        # In reverse mode, NaN for a missing value would spread to the derivatives of the others.
        return [_as_parts(_padded(own, count, 0.0)) for own in slopes(wanted)]

    @jax.custom_jvp
    def with_slopes(traced: list[jax.Array], parts: jax.Array) -> jax.Array:
        return parts

    @with_slopes.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        traced, parts = primals
        like = [np.zeros((2, count, *jnp.shape(leaf))) for leaf in traced]
        slopes = _first_order_only(traced, _called(slopes_for, traced, like))
        pairs = [(slope, change) for slope, change in zip(slopes, tangents[0], strict=True) if change.dtype.kind == "f"]
        changes = [jnp.tensordot(slope, change, change.ndim) for slope, change in pairs]
        return with_slopes(traced, parts), sum(changes, jnp.zeros(parts.shape))

    outputs = _called(lambda arrays: _outputs(answer_for(arrays), blank), traced, _outputs(Answer(None, None), blank))
    real, imaginary = with_slopes(traced, jnp.asarray(outputs.parts))
    return blank.replace(
        values=jax.lax.complex(real, imaginary) if np.iscomplexobj(blank.values) else real,
        errors=outputs.errors,
        error=outputs.error,
        converged=outputs.converged > 0,
    )


def _attempted(job: Job, inputs: PyTree) -> Answer:
    try:
        with one_blas_thread():
            return job.solve(inputs)
    except ConvergenceError as error:
        return Answer(None, str(error))


def _plain_values(traced: list[jax.Array]) -> list[np.ndarray] | None:
    """The values behind tracers, if they are known, as they are under `grad` alone."""
    values = [leaf.to_concrete_value() if isinstance(leaf, jax.core.Tracer) else leaf for leaf in traced]
    return None if any(value is None for value in values) else list(map(np.asarray, values))


def _on_host(function: Callable[[list[np.ndarray]], PyTree], arrays: list[np.ndarray]) -> PyTree:
    with jax.core.eval_context(), precision.float64(host=True), np.errstate(all="ignore"):
        return function(arrays)


def _called(function: Callable[[list[np.ndarray]], PyTree], traced: list[jax.Array], like: PyTree) -> PyTree:
    """`function` of the values of `traced`: at once if they are known, which saves compiling a callback."""
    known = _plain_values(traced)
    return call_on_host(function, traced, like) if known is None else _on_host(function, known)


def _outputs(answer: Answer, blank: Eigenmodes) -> _Outputs:
    result = answer.result or blank
    count = len(blank.values)
    values = _padded(result.values, count)
    if not np.iscomplexobj(blank.values):
        values = np.where(values.imag == 0, values, np.nan)
    converged = result.converged and np.isfinite(values).all()
    return _Outputs(_as_parts(values), _padded(result.errors, count), result.error, np.float64(converged))


def _padded(array: np.ndarray, count: int, filler: float = np.nan) -> np.ndarray:
    """The first `count` rows, with `filler` for any that are missing."""
    missing = np.full((max(count - len(array), 0), *array.shape[1:]), filler)
    return np.concatenate([array[:count], missing])


def _as_parts(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag])


@jax.custom_jvp
def _first_order_only(traced: list[jax.Array], slopes: list[AnyArray]) -> list[AnyArray]:
    """`slopes`, which depend on `traced` in a way that is not known. JAX would count them as constant."""
    return slopes


@_first_order_only.defjvp
def _refuse_second_derivatives(primals: Any, tangents: Any) -> NoReturn:
    raise ValueError("The values of eigen have first derivatives only.")
