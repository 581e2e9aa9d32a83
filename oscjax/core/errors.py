"""How oscjax fails: `ValueError` for a badly stated job, `ConvergenceError` for one without a trustworthy answer."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class ConvergenceError(RuntimeError):
    """No answer met the request. The message says why, and `result` is the best one found, or None."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Attempt(NamedTuple):
    """The best result found, and why it is not good enough, if so."""

    result: Any
    failure: str | None


def attempt(verb: Callable[..., Any], /, *args: Any, **options: Any) -> Attempt:
    """Calls `verb`, and keeps the best result of a miss. A `ConvergenceError` that has none is raised."""
    try:
        return Attempt(verb(*args, **options), None)
    except ConvergenceError as error:
        if error.result is None:
            raise
        return Attempt(error.result, str(error))


def nearest(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """The end of a message about a mistyped `word`: the closest of `choices`, or else all of them.

    >>> nearest("tnah", ["relu", "tanh"])
    'Did you mean tanh?'
    """
    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {prefix}{close[0]}?"
    return f"The choices are {', '.join(prefix + choice for choice in choices) or 'none'}."


def require_choice(what: str, value: str, choices: Iterable[str]) -> None:
    """Raises `ValueError` unless `value` is one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"There is no {what} {value!r}. {nearest(str(value), choices)}")
