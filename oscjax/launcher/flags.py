"""A dataclass of settings as absl flags: reading them, explaining them and writing them down."""

import dataclasses
import textwrap
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from absl import flags

from oscjax.core.checks import nearest
from oscjax.core.experiment import Range
from oscjax.launcher.values import from_text, options_of, to_text

_HELP_WIDTH = 100
_HELP_INDENT = " " * 6


@dataclasses.dataclass(frozen=True)
class Flag:
    """One field of a dataclass of settings: its type, its default, its help, and whether a sweep may vmap it."""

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
    kinds = typing.get_type_hints(settings)
    return {field.name: _flag_of(field, kinds[field.name]) for field in dataclasses.fields(settings) if field.init}


def _flag_of(field: dataclasses.Field[Any], kind: Any) -> Flag:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if Range in options_of(kind) and isinstance(default, tuple):
        default = Range(*default)
    if kind in (tuple, list) and isinstance(default, tuple | list) and default:  # Its items' type is the default's.
        has_floats = any(isinstance(item, float) for item in default)
        kind = types.GenericAlias(kind, (float if has_floats else type(default[0]), ...))
    return Flag(kind, default, field.metadata.get("help", ""), field.metadata.get("vmap", False))


def read(known: Mapping[str, Flag], args: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The values of the `known` flags that `args` give, with flag files expanded, and the other arguments."""
    parser = flags.FlagValues()
    for name, flag in known.items():
        define = flags.DEFINE_boolean if bool in options_of(flag.kind) else flags.DEFINE_string
        define(name, None, "-", flag_values=parser, module_name=__name__)
    try:
        rest = parser(["oscjax", *_with_files_expanded(args)], known_only=True)[1:]
    except flags.Error as error:
        raise ValueError(str(error).removeprefix("ERROR:: ")) from None
    texts = {name: to_text(parser[name].value) for name in known if parser[name].present}
    return {name: known[name].read(name, text) for name, text in texts.items()}, rest


def _with_files_expanded(args: Sequence[str], open_files: Sequence[Path] = ()) -> list[str]:
    """`args` with each `--flagfile` replaced by its lines. absl would read the file in the locale's encoding."""
    expanded = []
    remaining = iter(args)
    for arg in remaining:
        name, _, value = arg.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            expanded.append(arg)
            continue
        file_name = value or next(remaining, "")
        if not file_name:
            raise ValueError("--flagfile needs the name of a file.")
        path = Path(file_name).expanduser().resolve()
        if path in open_files:
            raise ValueError(f"The flag file {file_name} includes itself.")
        expanded += _with_files_expanded(lines_of(path), [*open_files, path])
    return expanded


def lines_of(flag_file: Path) -> list[str]:
    """The arguments in a flag file, which is UTF-8 and has one on each line that is not blank or a comment."""
    lines = [line.strip() for line in flag_file.read_text("utf-8-sig", "surrogateescape").split("\n")]
    return [line for line in lines if line and not line.startswith(("#", "//"))]


def refuse(rest: Sequence[str], names: Iterable[str]) -> None:
    """Raises `ValueError` for the first argument that is left over."""
    if not rest:
        return
    if not rest[0].startswith("-"):
        raise ValueError(f"Unexpected argument {rest[0]!r}. Write --name=value, in quotes if the value has spaces.")
    name = rest[0].lstrip("-").partition("=")[0]
    raise ValueError(f"There is no flag --{name}. {nearest(name, names, prefix='--')}")


def with_defaults(known: Mapping[str, Flag], given: Mapping[str, Any], swept: Iterable[str] = ()) -> dict[str, Any]:
    """Every flag's value, but for those `swept`. Raises `ValueError` if one that is required is absent."""
    values = {name: given.get(name, flag.default) for name, flag in known.items() if name not in swept}
    for name, value in values.items():
        if value is dataclasses.MISSING:
            raise ValueError(f"--{name} is required. {known[name].help}")
    return values


def as_lines(known: Mapping[str, Flag], values: Mapping[str, Any]) -> list[str]:
    """The lines of a flag file that gives `values`."""
    lines = []
    for name, value in values.items():
        flag = known[name]
        if value is None and flag.default is None:
            continue
        text = "" if value is None else to_text(value)
        if value is flag.default and not _reads_back(flag, text, value):
            lines.append(f"# the default of {name}, which no flag can give")
        else:
            lines.append(f"--{name}={text}")
    return lines


def _reads_back(flag: Flag, text: str, value: Any) -> bool:
    try:
        return bool(from_text(flag.kind, text) == value)
    except ValueError:
        return False


def explained(known: Mapping[str, Flag]) -> str:
    """The flags' part of `--help`."""
    lines = []
    for name, flag in known.items():
        choices = _choices_of(flag.kind)
        about = f"{flag.help} One of: {', '.join(choices)}." if choices else flag.help
        lines.append(f"  --{name}{_default_in_help(flag)}")
        lines += textwrap.wrap(about, _HELP_WIDTH, initial_indent=_HELP_INDENT, subsequent_indent=_HELP_INDENT)
    return "\n".join(lines)


def _choices_of(kind: Any) -> list[str]:
    literals = [option for option in options_of(kind) if typing.get_origin(option) is Literal]
    return [str(choice) for literal in literals for choice in typing.get_args(literal)]


def _default_in_help(flag: Flag) -> str:
    if flag.default is dataclasses.MISSING:
        return " (required)"
    text = "" if flag.default is None else to_text(flag.default)
    return f"={text}" if text else ""
