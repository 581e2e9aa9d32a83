"""The verb `sweep`."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from oscjax.core.checks import require_choice
from oscjax.core.errors import ConvergenceError
from oscjax.sweeps.grid import points_of
from oscjax.sweeps.schedule import Options, fold
from oscjax.sweeps.table import Output, table_of


def sweep(
    run: Callable[..., Mapping[str, Any]], grid: Mapping[str, Iterable[Any]], *, static: Collection[str] = ()
) -> dict[str, Any]:
    """Calls `run(**settings)` for every combination of the values in `grid`.

    If `run` computes with JAX, numbers are vmapped and the runs are spread over `jax.devices()`. Where that is
    impossible, or would give other results than plain calls, a warning says why and the runs are called in turn.

    Args:
        run: A function that returns a dict of numbers, arrays or pytrees.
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
    options = Options(vmapped=set(grid) - set(static), explain=_warn, may_be_plain_python=True)
    outputs: dict[int, Output] = fold(run, points, _absorb, {}, options)
    return table_of(points, [outputs[row] for row in range(len(points))])


def _absorb(outputs: dict[int, Output], rows: Sequence[int], results: Sequence[Any]) -> dict[int, Output]:
    """Files each run's output under its row. A run that failed has an empty one."""
    for row, result in zip(rows, results, strict=True):
        if not isinstance(result, Mapping | ConvergenceError):
            raise ValueError(f"run must return a dict, not a {type(result).__name__}.")
        outputs[row] = {} if isinstance(result, ConvergenceError) else result
    return outputs


def _warn(message: str) -> None:
    warnings.warn(f"oscjax.sweep: {message}", stacklevel=1)
