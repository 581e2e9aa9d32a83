"""A dataclass of settings as absl flags: reading them, explaining them and writing them down."""

import contextlib
import dataclasses
import textwrap
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from absl import flags

from oscjax.core.checks import nearest
from oscjax.core.experiment import Range
from oscjax.launcher.values import from_text, options_of, to_text


@dataclasses.dataclass(frozen=True)
class Flag:
    """One field of a dataclass of settings."""

    kind: Any
    default: Any
    help: str
    vmap: bool

    def read(self, name: str, text: str) -> Any:
        """The value for `--name=text`."""
        try:
            return from_text(self.kind, text)
        except ValueError as error:
            raise ValueError(f"--{name}: {error}") from None


def flags_of(settings: type) -> dict[str, Flag]:
    """The flags of a dataclass, by name."""
    kinds, found = typing.get_type_hints(settings), {}
    for field in dataclasses.fields(settings):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if Range in options_of(kinds[field.name]) and isinstance(default, tuple):
            default = Range(*default)
        if kinds[field.name] in (tuple, list) and isinstance(default, tuple | list) and default:
            item = float if any(isinstance(part, float) for part in default) else type(default[0])
            kinds[field.name] = types.GenericAlias(kinds[field.name], (item, ...))
        if field.init:
            about = field.metadata
            found[field.name] = Flag(kinds[field.name], default, about.get("help", ""), about.get("vmap", False))
    return found


def read(known: Mapping[str, Flag], args: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The values of the `known` flags that `args` give, with flag files expanded, and the other arguments."""
    parser = flags.FlagValues()
    for name, flag in known.items():
        define = flags.DEFINE_boolean if bool in options_of(flag.kind) else flags.DEFINE_string
        define(name, None, "-", flag_values=parser, module_name=__name__)
    try:
        rest = parser(["oscjax", *args], known_only=True)[1:]
    except flags.Error as error:
        raise ValueError(str(error).removeprefix("ERROR:: ")) from None
    texts = {name: to_text(parser[name].value) for name in known if parser[name].present}
    return {name: known[name].read(name, text) for name, text in texts.items()}, rest


def refuse(rest: Sequence[str], names: Iterable[str]) -> None:
    """Raises `ValueError` for the first argument that is left over."""
    if rest and rest[0].startswith("-"):
        name = rest[0].lstrip("-").partition("=")[0]
        raise ValueError(f"There is no flag --{name}. {nearest(name, names, prefix='--')}")
    if rest:
        raise ValueError(f"Unexpected argument {rest[0]!r}. Write --name=value, in quotes if the value has spaces.")


def with_defaults(known: Mapping[str, Flag], given: Mapping[str, Any], swept: Iterable[str] = ()) -> dict[str, Any]:
    """Every flag's value, but for those `swept`. Raises `ValueError` if one that is required is absent."""
    values = {name: given.get(name, flag.default) for name, flag in known.items() if name not in swept}
    for name, value in values.items():
        if value is dataclasses.MISSING:
            raise ValueError(f"--{name} is required. {known[name].help}")
    return values


def as_lines(known: Mapping[str, Flag], values: Mapping[str, Any]) -> list[str]:
    """The lines of a flag file that gives `values`."""

    def line(name: str, value: Any) -> str:
        text = "" if value is None else to_text(value)
        with contextlib.suppress(ValueError):
            if value is not known[name].default or known[name].read(name, text) == value:
                return f"--{name}={text}"
        return f"# the default of {name}, which no flag can give"

    return [line(name, value) for name, value in values.items() if value is not None or known[name].default is not None]


def explained(known: Mapping[str, Flag]) -> str:
    """The flags' part of `--help`."""
    lines = []
    for name, flag in known.items():
        literals = [kind for kind in options_of(flag.kind) if typing.get_origin(kind) is Literal]
        choices = [str(choice) for kind in literals for choice in typing.get_args(kind)]
        default = "" if flag.default is None else to_text(flag.default)
        shown = " (required)" if flag.default is dataclasses.MISSING else f"={default}" if default else ""
        about = flag.help + (f" One of: {', '.join(choices)}." if choices else "")
        lines += [f"  --{name}{shown}", *textwrap.wrap(about, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)]
    return "\n".join(lines)
