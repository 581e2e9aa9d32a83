"""A setting's value to and from the text of its flag, by its type."""

import math
import re
import types
import typing
from pathlib import Path
from typing import Any, Literal

from oscjax.core.checks import require_choice
from oscjax.core.experiment import Range

_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def options_of(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or the type alone."""
    return typing.get_args(kind) if typing.get_origin(kind) in (types.UnionType, typing.Union) else (kind,)


def from_text(kind: Any, text: str) -> Any:
    """The value that `text` stands for. Raises `ValueError` if there is none of this type."""
    text = " ".join(text.splitlines()).strip()  # A flag file has one line for each flag.
    origin, arguments, options = typing.get_origin(kind), typing.get_args(kind), options_of(kind)
    if len(options) > 1:
        return _first_that_fits(options, text)
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        require_choice("choice", text, choices)
        return choices[text]
    if origin in (tuple, list):
        parts = _split(text[1:-1] if re.fullmatch(r"\([^()]*\)|\[.*]", text) else text, ",")
        kinds = arguments[:1] * len(parts) if origin is list or arguments[-1] is ... else arguments
        if len(kinds) != len(parts):
            raise ValueError(f"Expected {len(kinds)} values separated by commas, but found {text!r}.")
        return origin(map(from_text, kinds, parts))
    if origin is dict:
        pairs = [part.partition("=") for part in _split(text, ",;")]
        if not all(name.strip() and sign for name, sign, _ in pairs):
            raise ValueError(f"Expected name=value pairs separated by ';', but found {text!r}.")
        values = {name.strip(): from_text(arguments[1], value) for name, _, value in pairs}
        if len(values) < len(pairs):
            raise ValueError(f"A name is given twice in {text!r}.")
        return values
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
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _first_that_fits(options: tuple[Any, ...], text: str) -> Any:
    optional, kinds = types.NoneType in options, [option for option in options if option is not types.NoneType]
    literal = any(text in typing.get_args(kind) for kind in kinds)
    if optional and (not text or (text.lower() == "none" and str not in kinds and not literal)):
        return None
    errors = []
    for kind in sorted(kinds, key=lambda kind: (kind is str, (kind is Range) != (":" in text))):
        try:
            return from_text(kind, text)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _split(text: str, separators: str) -> list[str]:
    """The parts between separators that are outside brackets."""
    parts, depth, start = [], 0, 0
    for index, letter in enumerate(text):
        depth += (letter in "([") - (letter in ")]")
        if letter in separators and depth == 0:
            parts.append(text[start:index])
            start = index + 1
    return [part for part in (*parts, text[start:]) if part.strip()]


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        from oscjax.equations.formulas import constant

        return constant(text)
    if not math.isfinite(value):
        raise ValueError(f"Expected a finite number, but found {text!r}.")
    return value


def _integer(text: str) -> int:
    value = int(text) if re.fullmatch(r"[-+]?[0-9]+", text) else _number(text)
    if not -(2**63) <= value < 2**63 or value != int(value):
        raise ValueError(f"Expected a whole number of at most 18 digits, but found {text!r}.")
    return int(value)


def _boolean(text: str) -> bool:
    require_choice("choice", text.lower(), _BOOLEANS)
    return _BOOLEANS[text.lower()]


def _range(text: str) -> Range:
    if text.count(":") != 1:
        raise ValueError(f"Expected a range low:high, but found {text!r}.")
    low, high = map(_number, text.split(":"))
    if low > high:
        raise ValueError(f"The range {text} is reversed: write low:high.")
    return Range(low, high)


def _path(text: str) -> Path:
    if not text:
        raise ValueError("Expected the name of a file.")
    return Path(text).expanduser().absolute()


_READERS: dict[Any, Any] = {bool: _boolean, int: _integer, float: _number, str: str, Range: _range, Path: _path}
