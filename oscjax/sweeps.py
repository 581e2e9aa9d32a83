"""Many runs of one pure function, on every device.

Runs that differ only in vmapped settings form a group, which compiles once. A group runs in chunks: each device takes
a share of the chunk under `shard_map`, and runs its share under `vmap`.
"""

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.extend.core
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from oscjax.core import precision
from oscjax.core.checks import require_choice
from oscjax.core.errors import ConvergenceError
from oscjax.core.progress import Kept, resumable

MAX_RUNS = 1_000_000
_CPU_BYTES = 1 << 24  # Runs vmapped on a core gain only while their arrays stay near its cache.
_CPU_WIDTH = 32
_ACCELERATOR_WIDTH = 4096

State = TypeVar("State")
Point = dict[str, Any]
Absorb = Callable[[State, Sequence[int], Sequence[Any]], State]


def sweep(
    run: Callable[..., Mapping[str, Any]], grid: Mapping[str, Iterable[Any]], *, static: Collection[str] = ()
) -> dict[str, Any]:
    """Calls `run(**settings)` for every combination of the values in `grid`.

    Numbers are vmapped, and the runs are spread over `jax.devices()`. A `run` that cannot be traced is called in turn.

    Args:
        run: A pure function that returns a dict of numbers, arrays or pytrees.
        grid: The values of each setting. The last one varies fastest.
        static: Numeric settings that change shapes or control flow. Values that are not numbers are always static.

    Returns:
        A dict of NumPy arrays with a row for each run: the settings, the outputs, and `diverged`, which marks runs that
        gave a number that is not finite or `converged=False`, or raised `ConvergenceError` or `ArithmeticError`.
        An output whose shape differs between runs is an array of objects.

    >>> table = sweep(lambda x, n: {"power": x**n}, {"n": [2, 3], "x": [1.0, 2.0]}, static=("n",))
    >>> table["power"].tolist()
    [1.0, 4.0, 1.0, 8.0]
    """
    static = (static,) if isinstance(static, str) else static
    for name in static:
        require_choice("setting", name, grid)
    points = points_of(grid)

    def absorb(done: list[Any], rows: Sequence[int], results: Sequence[Any]) -> list[Any]:
        outputs: list[Any] = [{} if isinstance(result, ConvergenceError) else result for result in results]
        for output in outputs:
            if not isinstance(output, Mapping):
                raise ValueError(f"run must return a dict, not a {type(output).__name__}.")
        done.extend(zip(rows, outputs, strict=True))
        return done

    done: list[Any] = fold(run, points, set(grid) - set(static), absorb, [])
    outputs = [output for _, output in sorted(done)]
    table = {name: column([point[name] for point in points]) for name in grid}
    for name in dict.fromkeys(name for output in outputs for name in output):
        values = column([output.get(name) for output in outputs])
        if name == "diverged" or (name in table and not _same(values, table[name])):
            raise ValueError(f"run returns {name!r}, which is the name of another column. Give it another name.")
        table.setdefault(name, values)
    return table | {"diverged": np.array([not _sound(output) for output in outputs])}


def points_of(grid: Mapping[str, Iterable[Any]]) -> list[Point]:
    """Every combination of the values in `grid`."""
    if not isinstance(grid, Mapping):
        raise ValueError(f'The grid must be a dict such as {{"seed": range(8)}}, not a {type(grid).__name__}.')
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise ValueError(f"The sweep needs a list of values for {name}, not {values!r}.")
        values = np.asarray(values) if isinstance(values, jax.Array) and values.dtype.kind in "biuf" else values
        axes[name] = [x.item() if isinstance(x, np.generic) else x for x in itertools.islice(values, MAX_RUNS + 1)]
    count = math.prod(map(len, axes.values()))
    if not axes or not 1 <= count <= MAX_RUNS:
        raise ValueError(
            f"A sweep has from 1 to {MAX_RUNS:,} runs, but this one has {'more' if count > 1 else 'none'}."
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def fold(
    run: Callable[..., Any], points: Sequence[Point], vmapped: Collection[str], absorb: Absorb[State], state: State
) -> State:
    """Runs every point, chunk by chunk, and returns the state that `absorb(state, rows, results)` builds of them.

    A result is `run`'s, with NumPy arrays, or the `ConvergenceError` that it raised. `state` must be saveable.
    """
    if precision.tracing():
        raise ValueError("sweep cannot be traced. Inside a transform, use jax.vmap.")
    columns = {name: _numbers([point[name] for point in points]) for name in points[0] if name in vmapped}
    traced = {name: values for name, values in columns.items() if values is not None}
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, point in enumerate(points):  # Values need not be hashable, and each is one object throughout a grid.
        groups.setdefault(tuple(id(value) for name, value in point.items() if name not in traced), []).append(row)
    members = list(groups.values())

    def next_group(kept: Kept, index: int) -> Kept:
        rows = members[index]
        fixed = {name: value for name, value in points[rows[0]].items() if name not in traced}
        plan = _vmapped(functools.partial(run, **fixed), traced, len(rows)) if traced else None
        if plan is None and jax.process_count() > 1:
            raise ValueError("These runs cannot be vmapped, so several hosts cannot share them. Sweep on one host.")
        size, results_of = plan or (1, lambda rows: [_caught(run, points[rows[0]])])

        def next_chunk(kept: Kept, chunk: int) -> Kept:
            part = rows[chunk * size : (chunk + 1) * size]
            return Kept(absorb(kept.value, part, results_of(part)))

        name = "1 run" if len(rows) == 1 else f"{len(rows)} runs" + (f", {size} at a time" if plan else " in turn")
        return resumable(name, next_chunk, kept, math.ceil(len(rows) / size))

    return resumable("sweep", next_group, Kept(state), len(members)).value


def column(values: Sequence[Any]) -> Any:
    """Values of several runs as one array, or one pytree of arrays. None, for a run that failed, becomes NaN."""
    present = [value for value in values if value is not None]
    if len({_layout(value) for value in present}) == 1 and (leaves := jax.tree.leaves(present[0])):
        numeric = all(np.asarray(leaf).dtype.kind in "biufc" for leaf in leaves)
        if numeric and not isinstance(present[0], tuple | list):
            blank = jax.tree.map(lambda leaf: np.full(np.shape(leaf), np.nan), present[0])
            return jax.tree.map(lambda *rows: np.array(rows), *[blank if value is None else value for value in values])
    if all(isinstance(value, str) for value in values):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _layout(value: Any) -> Any:
    leaves, structure = jax.tree.flatten(value)
    return structure, tuple((np.shape(leaf), isinstance(leaf, str)) for leaf in leaves)


def _same(output: np.ndarray, setting: np.ndarray) -> bool:
    """Whether an output only repeats a setting, perhaps in float32."""
    numeric = output.dtype.kind == "f" and output.shape == setting.shape
    return (
        bool(np.all(np.isclose(output, setting, 1e-6, 0) | np.isnan(output)))
        if numeric
        else np.array_equal(output, setting)
    )


def _sound(output: Mapping[str, Any]) -> bool:
    def judges_itself(value: Any) -> bool:  # Such a result may hold NaN by design, as padding.
        return callable(value) and hasattr(value, "converged")

    def sound(value: Any) -> bool:
        if judges_itself(value):
            return bool(np.all(value.converged))
        return np.asarray(value).dtype.kind not in "fc" or bool(np.isfinite(value).all())

    leaves = jax.tree.leaves(dict(output), judges_itself)
    return bool(output and np.all(output.get("converged", True)) and all(map(sound, leaves)))


def _numbers(values: list[Any]) -> np.ndarray | None:
    """The values as an array that JAX can hold without overflow or blurring them together, if they are all numbers."""
    if not all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
        return None
    array = np.array(values)
    if array.dtype.kind not in "if":
        return None
    held = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    distinct, places = np.unique(array, return_index=True)
    apart = np.allclose(np.diff(held[places].astype(array.dtype)), np.diff(distinct), 0.1, 0)
    return held if apart and np.allclose(held, array, 1e-6, 0) else None


def _caught(run: Callable[..., Any], point: Point) -> Any:
    try:
        return precision.on_host(run(**point))
    except ConvergenceError as error:
        return error
    except ArithmeticError as error:  # Python's way to diverge: under vmap, the same run gives inf or NaN.
        return ConvergenceError(f"{type(error).__name__}: {error}")


def _vmapped(
    run: Callable[..., Any], columns: Mapping[str, np.ndarray], count: int
) -> tuple[int, Callable[[Sequence[int]], list[Any]]] | None:
    """The size of a chunk and the function that runs one; None if `run` cannot be traced."""

    def one(settings: dict[str, jax.Array]) -> Any:  # Weakly typed, like the Python numbers of a run on its own.
        return run(**{name: jax.lax.full_like(columns[name][0].item(), value) for name, value in settings.items()})

    compiled_once = jax.jit(one)
    try:
        jaxpr = compiled_once.trace({name: values[0] for name, values in columns.items()}).jaxpr
    except Exception:  # Any real fault of `run` is raised again when it is called in turn.
        return None
    devices = jax.devices()
    devices = devices if jax.process_count() > 1 else devices[:count]
    width = _width(devices[0], _bytes(jaxpr.jaxpr), math.ceil(count / len(devices)))
    mesh, split = Mesh(np.array(devices), ("runs",)), PartitionSpec("runs")

    def share(settings: dict[str, jax.Array]) -> Any:
        if width > 1:
            return jax.vmap(compiled_once)(settings)
        return jax.tree.map(lambda leaf: leaf[None], compiled_once({name: x[0] for name, x in settings.items()}))

    gathered = NamedSharding(mesh, PartitionSpec() if jax.process_count() > 1 else split)
    chunk = jax.jit(
        jax.shard_map(share, mesh=mesh, in_specs=split, out_specs=split, check_vma=False), out_shardings=gathered
    )
    size = width * len(devices)

    def results_of(rows: Sequence[int]) -> list[Any]:
        padded = np.resize(rows, size)
        settings = {
            name: jax.make_array_from_callback((size,), NamedSharding(mesh, split), values[padded].__getitem__)
            for name, values in columns.items()
        }
        leaves, structure = jax.tree.flatten(jax.device_get(chunk(settings)))
        return [jax.tree.unflatten(structure, [leaf[index] for leaf in leaves]) for index in range(len(rows))]

    return size, results_of


def _width(device: Any, run_bytes: int, runs: int) -> int:
    """How many runs one device takes at once, such that its `runs` make chunks of nearly equal size."""
    if device.platform == "cpu":
        most = min(_CPU_WIDTH, _CPU_BYTES // run_bytes)
    else:
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 1 << 32)
        most = min(_ACCELERATOR_WIDTH, memory // 2 // run_bytes)
    return math.ceil(runs / math.ceil(runs / max(most, 1)))


def _bytes(jaxpr: Any) -> int:
    """The most memory that one run's arrays take at a time if nothing is fused, which is more than XLA needs."""
    variables = jax.extend.core.Var
    last_use = {
        var: index for index, step in enumerate(jaxpr.eqns) for var in step.invars if isinstance(var, variables)
    }
    last_use |= {var: len(jaxpr.eqns) for var in jaxpr.outvars if isinstance(var, variables)}
    freed, live, peak = [0] * (len(jaxpr.eqns) + 1), 0, 1
    for index, step in enumerate(jaxpr.eqns):
        for var in step.outvars:
            size = var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "size") else 0
            live += size
            freed[last_use.get(var, index)] += size
        peak = max(peak, live + max(map(_bytes, jax.extend.core.jaxprs_in_params(step.params)), default=0))
        live -= freed[index]
    return peak
