"""Tracing a run, and making sure that the trace stands for plain calls."""

import numbers
import pickle
import random
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from oscjax.core import precision, progress
from oscjax.core.arrays import AnyArray, Integer, PyTree, Scalar
from oscjax.equations.analysis import runs
from oscjax.equations.analysis.python_arithmetic import compare_with_python

_MAX_ROUNDING = 1e-6  # The relative change of a value that float32 can hold.
_MAX_SPACING_CHANGE = 0.1  # Beyond this relative change of the gap between two values, they blur together.
_LIBRARIES = {"jax", "jaxlib", "numpy", "flax", "optax", "scipy"}  # An error's place is sought outside these.


class MarkedLoop(NamedTuple):
    """A traceable `resumable` loop of a run, and the pytree structure of its state."""

    loop: progress.Loop
    structure: Any


class TracedRun(NamedTuple):
    """One trace of a run.

    Attributes:
        program: From the vmapped settings to the traced leaves of the run's output.
        loops: The run's loops, by the name of the jitted function that each is in the program.
        leaves: The leaves of the output, with None for each that the program computes.
        structure: The pytree structure of the output.
        needs_float64: Whether the run called a verb that must have float64.
    """

    program: runs.RunProgram
    loops: dict[str, MarkedLoop]
    leaves: list[Any]
    structure: Any
    needs_float64: bool

    def output(self, computed: Sequence[AnyArray]) -> PyTree:
        """The run's output, from the program's results."""
        remaining = iter(computed)
        return jax.tree.unflatten(self.structure, [next(remaining) if leaf is None else leaf for leaf in self.leaves])


class Faithful(NamedTuple):
    """A trace that stands for plain calls, and those of its results that Python computes, by position and by run."""

    run: TracedRun
    python_results: dict[int, list[Scalar]]


class Obstacle(NamedTuple):
    """Why some `settings` cannot be vmapped."""

    settings: list[str]
    reason: str


class _UsesJax(Exception):
    """Ends a trace early, at a loop that shows that the run uses JAX."""


def can_be_traced(values: Sequence[Any]) -> bool:
    """Whether `values` are all numbers that JAX can hold, without overflow and without blurring them together."""
    if not all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
        return False
    distinct = np.array(values)
    if distinct.dtype.kind not in "if":
        return False
    distinct = np.unique(distinct)
    with np.errstate(all="ignore"):
        held = as_traced(distinct).astype(distinct.dtype)
        stay_apart = np.allclose(np.diff(held), np.diff(distinct), rtol=_MAX_SPACING_CHANGE, atol=0)
    return bool(stay_apart and np.allclose(held, distinct, rtol=_MAX_ROUNDING, atol=0))


def as_traced(values: Sequence[Scalar] | np.ndarray) -> np.ndarray:
    """`values` in the type that JAX would hold them in."""
    array = np.asarray(values)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))


def call_without_jax(run: Callable[[], PyTree]) -> list[PyTree]:
    """`[run()]` if that call asks nothing of JAX, and otherwise an empty list, with nothing compiled or computed.

    Such a function gains nothing from `vmap`, and need not be pure. So it is called exactly once for each run.
    """
    outputs = []

    def call() -> list[AnyArray]:
        with progress.marked_by(_stop_tracing):
            outputs.append(run())
        return []

    generators = _global_generators()
    try:
        if runs.is_empty(runs.trace_run(call, [])):
            return outputs
    except Exception:  # `faithful_trace` is tried next, and says why a run cannot be traced.
        pass
    _restore(generators)
    return []


def _stop_tracing(loop: progress.Loop, advance: Callable[..., PyTree], state: PyTree) -> PyTree:
    raise _UsesJax


def faithful_trace(run: Callable[..., PyTree], columns: Mapping[str, Sequence[Scalar]]) -> Faithful | Obstacle:
    """Traces `run` for the settings in `columns`, unless that fails or would change the result of any run.

    It is traced twice: a function that reads a clock or draws from NumPy gives two programs with different numbers.
    """
    names = list(columns)
    example = {name: as_traced(values)[0].item() for name, values in columns.items()}
    generators = _global_generators()
    try:
        first = _trace(run, example)
        between = _global_generators()
        second = _trace(run, example)
        drew_numbers = pickle.dumps(_global_generators()) != pickle.dumps(between)
    except Exception as error:  # A real fault of `run` is raised again by the plain calls.
        return Obstacle(names, f"tracing the run raised {_explained(error)}")
    finally:
        _restore(generators)

    same_leaves = pickle.dumps(first.leaves) == pickle.dumps(second.leaves)
    if drew_numbers or not same_leaves or not runs.same_constants(first.program, second.program):
        return Obstacle(names, "two calls with the same settings differ. Draw random numbers from jax.random.")
    arithmetic = compare_with_python(first.program, list(columns.values()))
    if arithmetic.changed:
        changed = [names[position] for position in sorted(arithmetic.changed)]
        return Obstacle(changed, "the run does arithmetic on it that JAX's types may not do as Python's do.")
    return Faithful(first, arithmetic.results)


def _trace(run: Callable[..., PyTree], example: Mapping[str, Scalar]) -> TracedRun:
    """One trace, with weakly typed settings like the Python numbers of a plain call."""
    loops: dict[str, MarkedLoop] = {}
    float64_requests: list[bool] = []
    outputs: list[tuple[list[Any], Any]] = []

    def mark(loop: progress.Loop, advance: Callable[[PyTree, Integer], PyTree], state: PyTree) -> PyTree:
        def run_stages(first: Integer, last: Integer, state: PyTree) -> PyTree:
            state = jax.lax.fori_loop(first, last, lambda stage, state: advance(state, stage), state)
            return jax.lax.optimization_barrier(state)  # Otherwise `jit` drops the results that equal an argument.

        run_stages.__name__ = f"resumable_loop_{len(loops)}"
        loops[run_stages.__name__] = MarkedLoop(loop, jax.tree.structure(state))
        return jax.jit(run_stages)(0, loop.stages, state)

    def traced_leaves(*values: Scalar) -> list[AnyArray]:
        with progress.marked_by(mark), precision.noting_float64(lambda: float64_requests.append(True)):
            output = run(**dict(zip(example, values, strict=True)))
        leaves, structure = jax.tree.flatten(output)
        outputs.append(([leaf if _is_host_number(leaf) else None for leaf in leaves], structure))
        return [leaf for leaf in leaves if not _is_host_number(leaf)]

    program = runs.trace_run(traced_leaves, list(example.values()))
    leaves, structure = outputs[0]
    return TracedRun(program, loops, leaves, structure, bool(float64_requests))


def _is_host_number(leaf: object) -> bool:
    """Whether a leaf is a number or array outside JAX. It goes round the program, which might round it to float32."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, int | float | complex)


def _global_generators() -> tuple[Any, Any]:
    """The states of Python's and NumPy's global random generators, which a trace must leave as it found them."""
    return random.getstate(), np.random.get_state()


def _restore(generators: tuple[Any, Any]) -> None:
    random.setstate(generators[0])
    np.random.set_state(generators[1])


def _explained(error: Exception) -> str:
    """An error's kind, its last place outside the numerical libraries, and the first line of its message."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not _LIBRARIES & set(Path(frame.filename).parts)]
    place = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}{place}: {first_line}"
