"""How oscjax fails: `ValueError` for a badly stated job, `ConvergenceError` for one without a trustworthy answer."""

from collections.abc import Callable
from typing import Any, NamedTuple


class ConvergenceError(RuntimeError):
    """No answer met the request. The message says why, and `result` is the best one found, or None."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class NonstandardForm(ValueError):
    """The solvers cannot take a problem as it is stated, but `equations.standard_form` may be able to restate it."""


class Attempt(NamedTuple):
    """The best `result` found. `failure` says why it missed the request, and is None if it did not."""

    result: Any
    failure: str | None


def attempt(verb: Callable[..., Any], /, *args: Any, **options: Any) -> Attempt:
    """Calls `verb`, and keeps the best result of a miss. A `ConvergenceError` without a result passes through."""
    try:
        return Attempt(verb(*args, **options), None)
    except ConvergenceError as error:
        if error.result is None:
            raise
        return Attempt(error.result, str(error))
