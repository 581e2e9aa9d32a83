"""A setting's value to and from the text of its flag, by its type."""

import math
import numbers
import re
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from oscjax.core.checks import require_choice
from oscjax.core.experiment import OpenRange, Range

_MAX_INTEGER = 2**63 - 1  # The largest that JAX and NumPy hold.
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def options_of(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or the type alone."""
    return typing.get_args(kind) if typing.get_origin(kind) in (types.UnionType, typing.Union) else (kind,)


def from_text(kind: Any, text: str) -> Any:
    """The value that `text` stands for. Raises `ValueError` if there is none of this type."""
    text = " ".join(text.splitlines()).strip()  # A flag file has one line for each flag.
    origin = typing.get_origin(kind)
    if len(options_of(kind)) > 1:
        return _first_that_fits(options_of(kind), text)
    if origin is Literal:
        return _choice(typing.get_args(kind), text)
    if origin in (tuple, list):
        return _sequence(kind, text)
    if origin is dict:
        return _named_values(typing.get_args(kind)[1], text)
    if kind not in _READERS:
        raise ValueError(f"A setting of type {kind} cannot be given as a flag.")
    return _READERS[kind](text)


def to_text(value: Any) -> str:
    """The text that `from_text` turns back into `value`."""
    if isinstance(value, Range):
        return ":".join(map(to_text, value))
    if isinstance(value, tuple | list):
        return ",".join(map(to_text, value))
    if isinstance(value, dict):
        return "; ".join(f"{name}={to_text(item)}" for name, item in value.items())
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, complex):
        return str(value).strip("()")
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def as_cell(value: Any) -> Any:
    """A setting as a table holds it: a number as it is, and anything else as its text."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return value if is_number else to_text(value)


def _first_that_fits(options: tuple[Any, ...], text: str) -> Any:
    """The value of a union. Text is tried last, since anything is text, and a range first if there is a colon."""
    kinds = [option for option in options if option is not types.NoneType]
    if types.NoneType in options and _means_none(text, kinds):
        return None
    looks_like_range = ":" in text
    errors = []
    for kind in sorted(kinds, key=lambda kind: (kind is str, (kind is Range) != looks_like_range)):
        try:
            return from_text(kind, text)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _means_none(text: str, kinds: list[Any]) -> bool:
    """Whether `text` is empty, or is the word "none" where that is no value of the other `kinds`."""
    is_a_value = str in kinds or any(text in typing.get_args(kind) for kind in kinds)
    return not text or (text.lower() == "none" and not is_a_value)


def _choice(choices: tuple[Any, ...], text: str) -> Any:
    by_text = {str(choice): choice for choice in choices}
    require_choice("choice", text, by_text)
    return by_text[text]


def _sequence(kind: Any, text: str) -> Any:
    """A tuple or list, from its items between commas, with or without brackets round them."""
    container = typing.get_origin(kind)
    item_kinds = typing.get_args(kind)
    is_bracketed = re.fullmatch(r"\([^()]*\)|\[.*]", text)
    parts = _split(text[1:-1] if is_bracketed else text, ",")
    if container is list or item_kinds[-1] is ...:
        item_kinds = item_kinds[:1] * len(parts)
    if len(item_kinds) != len(parts):
        raise ValueError(f"Expected {len(item_kinds)} values separated by commas, but found {text!r}.")
    return container(map(from_text, item_kinds, parts))


def _named_values(kind: Any, text: str) -> dict[str, Any]:
    values = {}
    for part in _split(text, ",;"):
        name, sign, value = part.partition("=")
        name = name.strip()
        if not name or not sign:
            raise ValueError(f"Expected name=value pairs separated by ';', but found {text!r}.")
        if name in values:
            raise ValueError(f"A name is given twice in {text!r}.")
        values[name] = from_text(kind, value)
    return values


def _split(text: str, separators: str) -> list[str]:
    """The parts between separators that are outside brackets, without those that are blank."""
    parts = []
    depth = 0
    start = 0
    for index, letter in enumerate(text):
        if letter in "([":
            depth += 1
        elif letter in ")]":
            depth -= 1
        elif letter in separators and depth == 0:
            parts.append(text[start:index])
            start = index + 1
    parts.append(text[start:])
    return [part for part in parts if part.strip()]


def _number(text: str) -> float:
    """A finite number, or a formula without names, such as `2*pi`."""
    try:
        value = float(text)
    except ValueError:
        from oscjax.equations.formulas import constant

        return constant(text)
    if not math.isfinite(value):
        raise ValueError(f"Expected a finite number, but found {text!r}.")
    return value


def _complex_number(text: str) -> complex:
    """Such as `1.5+0.1i`, `2j` or `exp(i*pi/4)`."""
    from oscjax.equations.formulas import constant

    try:
        return complex(constant(text, {"i": 1j, "j": 1j}))
    except ArithmeticError:
        raise ValueError(f"Expected a finite number, but found {text!r}.") from None


def _integer(text: str) -> int:
    value = int(text) if re.fullmatch(r"[-+]?[0-9]+", text) else _number(text)
    if not -_MAX_INTEGER - 1 <= value <= _MAX_INTEGER or value != int(value):
        raise ValueError(f"Expected a whole number of at most 18 digits, but found {text!r}.")
    return int(value)


def _boolean(text: str) -> bool:
    require_choice("choice", text.lower(), _BOOLEANS)
    return _BOOLEANS[text.lower()]


def _open_range(text: str) -> OpenRange:
    return OpenRange(*_range(text, lambda end: float(end) if re.fullmatch(r"[-+]?inf", end.strip()) else _number(end)))


def _range(text: str, read_end: Callable[[str], float] = _number) -> Range:
    if text.count(":") != 1:
        raise ValueError(f"Expected a range low:high, but found {text!r}.")
    low, high = map(read_end, text.split(":"))
    if low > high:
        raise ValueError(f"The range {text} is reversed: write low:high.")
    return Range(low, high)


def _path(text: str) -> Path:
    if not text:
        raise ValueError("Expected the name of a file.")
    return Path(text).expanduser().absolute()


_READERS: dict[Any, Any] = {
    bool: _boolean,
    int: _integer,
    float: _number,
    complex: _complex_number,
    str: str,
    Range: _range,
    OpenRange: _open_range,
    Path: _path,
}
