"""The history of a delay equation: its unknowns before the start of the domain."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from oscjax.core.checks import nearest
from oscjax.equations import text
from oscjax.equations.derivatives import argument_names
from oscjax.equations.events import Names, parts_of

History: TypeAlias = str | float | Sequence[Any] | Mapping[str, Any] | Callable[..., Any]  # As a user gives it.

_MAX_CACHED_TEXTS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Past:
    """Call it with a time and the parameters, for the value of each unknown that has a history, by name.

    Attributes:
        given: What the user gave.
        function: The function itself.
        understood: For text, how it was understood. Otherwise "".
        parameters: For text, those that it reads.
    """

    given: History
    function: Callable[[Any, Any], dict[str, Any]]
    understood: str = ""
    parameters: tuple[str, ...] = ()

    def __call__(self, t: Any, params: Any) -> dict[str, Any]:
        return self.function(t, params)


def past_of(given: History | Past | None, names: Names, shapes: Sequence[tuple[int, ...]]) -> Past | None:
    """The history that a user gives, for unknowns of these `shapes`."""
    if isinstance(given, Past):
        given = given.given
    if given is None or (isinstance(given, str) and not given.strip()):
        return None
    if isinstance(given, str):
        return _text_past(given, names)
    if isinstance(given, numbers.Real) and len(names.unknowns) == 1:
        return _text_past(repr(float(given)), names)
    takes_params = callable(given) and len(argument_names(given)) > 1

    def function(t: Any, params: Any) -> dict[str, Any]:
        values = (given(t, params) if takes_params else given(t)) if callable(given) else given
        return _by_name(values, names.unknowns, shapes)

    return Past(given, function)


def _by_name(values: Any, unknowns: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        is_listed = isinstance(values, list | tuple) and not (len(unknowns) == 1 and shapes[0])
        is_stacked = len(unknowns) > 1 and getattr(values, "ndim", 0) > 0
        listed = list(values) if is_listed or is_stacked else [values]
        if len(listed) != len(unknowns):
            raise ValueError(f"The history must give a value for each of {', '.join(unknowns)}, or a dict by name.")
        values = dict(zip(unknowns, listed, strict=True))
    for name, value in values.items():
        if name not in unknowns:
            raise ValueError(f"The history gives {name!r}, which is not an unknown. {nearest(str(name), unknowns)}")
        if isinstance(value, str) or callable(value):
            raise ValueError(f'The history of {name} must be a number. Write formulas as one text: "{name} = ...".')
    return dict(values)


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)  # The same text then gives the same `Past`, which keys its analysis.
def _text_past(written: str, names: Names) -> Past:
    formulas: dict[str, text.Relations] = {}
    for statement in filter(str.strip, parts_of(written, r"[,;\n]|\band\b")):
        *lefts, right = parts_of(statement, "==?")
        formula = names.formula(right.strip())
        if not lefts and len(names.unknowns) > 1:
            raise ValueError(f'Say whose history this is, as in "{names.unknowns[0]} = {right.strip()}".')
        for left in lefts or names.unknowns:
            name = names.derivative(left.strip()) or ""
            if name not in names.unknowns:
                raise ValueError(
                    f"A history gives the unknowns themselves as formulas of {names.axes[0]}, as in "
                    f'"{names.unknowns[0]} = 1", and their derivatives follow. Found {statement.strip()!r}.'
                )
            if name in formulas:
                raise ValueError(f"The history gives {name} twice.")
            formulas[name] = formula

    def no_unknown(*_: Any) -> None:
        raise ValueError(f"A history is a formula of {names.axes[0]} and the parameters, without the unknowns.")

    def function(t: Any, params: Any) -> dict[str, Any]:
        return {name: formula(*[no_unknown] * len(names.unknowns), t, params)[0] for name, formula in formulas.items()}

    understood = "; ".join(f"{name} = {formula.understood.removesuffix(' = 0')}" for name, formula in formulas.items())
    parameters = tuple(dict.fromkeys(name for formula in formulas.values() for name in formula.parameters))
    return Past(written, function, understood, parameters)
