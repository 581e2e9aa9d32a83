"""The saved format: a zip of `manifest.json` and one `.npy` file for each array. See docs/format.md."""

import dataclasses
import io
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import oscjax
from oscjax.core.records import SAVEABLE, kind_of
from oscjax.io.files import atomic
from oscjax.io.migrations import VERSION, SavedRecord, migrated

_FORMAT = "oscjax"
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 1 << 26  # Parsed JSON takes many times the memory of its text.
_NPY_VERSION = (1, 0)
_SAVEABLE_DTYPE_KINDS = "biufcUmM"  # Numbers, strings, durations and dates. Objects would need pickling.
_FLAX_FIELDS = ("parent", "name")  # Flax adds these to every module, for its place within another.

# What zipfile, json, NumPy's parser of headers and a record's own constructor raise for bytes that make no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    tokenize.TokenError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    OSError,
)


class _Unreadable(ValueError):
    """The file is whole, but something else stands in the way."""


def save(path: str | os.PathLike[str], result: Any) -> None:
    """Writes a result, or any nest of results, arrays and plain data, to one file. A failed write changes nothing.

    Code is never saved: a field that holds your own Flax module or function is passed to `load` by its name.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"The path comes first, as in save(path, result), but that is a {type(path).__name__}.")
    arrays: list[np.ndarray] = []
    manifest = {"format": _FORMAT, "version": VERSION, "content": _encode(result, arrays, None)}
    with atomic(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=_NPY_VERSION, allow_pickle=False)


def load(path: str | os.PathLike[str], **code: Any) -> Any:
    """Reads what `save` wrote, with NumPy arrays. It runs no code from the file.

    Args:
        path: The file.
        **code: Your own modules or functions that the result was built on, by field name, such as `network=`.

    Raises:
        ValueError: The file is damaged, is not an oscjax file, or comes from a newer oscjax.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                file_size = os.fstat(file.fileno()).st_size
                return _ArchiveReader(archive, file_size, code).content()
        except _Unreadable as error:
            raise ValueError(f"{path} {error}") from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not an oscjax file ({error}).") from error


def _encode(value: Any, arrays: list[np.ndarray], field: str | None) -> Any:
    """JSON for `value`, whose arrays are appended to `arrays`. `field` is the nearest enclosing field of a record."""
    if isinstance(value, np.ndarray | np.number | np.bool_ | jax.Array):
        return _encode_array(value, arrays)
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers.
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if dataclasses.is_dataclass(value) and SAVEABLE.get(kind_of(type(value))) is type(value):
        return _encode_record(value, arrays)
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key, arrays, field), _encode(item, arrays, field)] for key, item in value.items()]}
    if type(value) in (tuple, list):
        return {type(value).__name__: [_encode(item, arrays, field) for item in value]}
    if field and callable(value):
        return {"code": field}
    raise ValueError(f"A {type(value).__name__} cannot be saved: only results, arrays and plain data can.")


def _encode_array(value: np.ndarray | np.generic | jax.Array, arrays: list[np.ndarray]) -> dict[str, int]:
    array = np.asarray(value)
    if array.dtype.kind not in _SAVEABLE_DTYPE_KINDS:
        raise ValueError(f"An array of {array.dtype} cannot be saved.")
    index = len(arrays)
    arrays.append(array)
    return {"scalar": index} if isinstance(value, np.generic) else {"array": index}


def _encode_record(record: Any, arrays: list[np.ndarray]) -> dict[str, Any]:
    is_flax_module = hasattr(record, "scope")
    skipped = _FLAX_FIELDS if is_flax_module else ()
    names = [field.name for field in dataclasses.fields(record) if field.name not in skipped]
    fields = {name: _encode(getattr(record, name), arrays, name) for name in names}
    return {"kind": kind_of(type(record)), "fields": fields}


class _ArchiveReader:
    """Reads one open file. Each member is read once at most, so memory stays within the file's size."""

    def __init__(self, archive: zipfile.ZipFile, file_size: int, code: Mapping[str, Any]) -> None:
        if sum(member.file_size for member in archive.infolist()) > file_size:
            raise ValueError("it claims more data than it holds")
        self.archive = archive
        self.unread = {member.filename: member for member in archive.infolist()}
        self.code = code
        self.code_used: set[str] = set()
        self.manifest = self.read_manifest()

    def content(self) -> Any:
        content = self.decode(self.manifest["content"])
        unused = self.code.keys() - self.code_used
        if unused:
            raise _Unreadable(f"has no use for {', '.join(sorted(unused))}=.")
        return content

    def read_manifest(self) -> dict[str, Any]:
        if self.unread[_MANIFEST].file_size > _MAX_MANIFEST_BYTES:
            raise ValueError("its manifest is too large")
        manifest = json.loads(self.read_member(_MANIFEST))
        if manifest["format"] != _FORMAT or manifest["version"] < 1:
            raise ValueError("it has another format")
        if manifest["version"] > VERSION:
            raise _Unreadable(
                f"has format version {manifest['version']}, from a newer oscjax; this one reads up to {VERSION}. "
                "Upgrade oscjax."
            )
        return manifest

    def read_member(self, name: str) -> bytes:
        member = self.unread.pop(name)
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed")
        return self.archive.read(member)  # This checks the CRC.

    def array(self, index: int) -> np.ndarray:
        """A view of the member's bytes. `np.load` would first allocate whatever size the header claims."""
        stream = io.BytesIO(self.read_member(f"{index}.npy"))
        np.lib.format.read_magic(stream)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        flat = np.frombuffer(stream.getbuffer()[stream.tell() :], dtype)
        return flat.reshape(shape, order="F" if is_fortran_order else "C")

    def decode(self, node: Any) -> Any:
        match node:
            case {"array": index}:
                return self.array(index)
            case {"scalar": index}:
                return self.array(index)[()]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"list": items}:
                return list(map(self.decode, items))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(value) for key, value in pairs}
            case {"kind": kind, "fields": fields}:
                saved = SavedRecord(kind, {name: self.decode(value) for name, value in fields.items()})
                record = migrated(saved, self.manifest["version"])
                return _class_of(record.kind)(**record.fields)
            case {"code": name}:
                if name not in self.code:
                    raise _Unreadable(f"was built on your own code, which is not saved: use load(path, {name}=...).")
                self.code_used.add(name)
                return self.code[name]
            case dict() | list():
                raise ValueError("it has an entry of no known form")
        return node


def _class_of(kind: str) -> type:
    """A saveable class. A name in a file can make oscjax import its own public names, and nothing else."""
    if kind not in SAVEABLE and kind in dir(oscjax):
        getattr(oscjax, kind)  # Public names are imported on first use, which registers their records.
    if kind not in SAVEABLE:
        for name in dir(oscjax):  # It may be a part of any result.
            getattr(oscjax, name)
    if kind not in SAVEABLE:
        advice = "Import the module that defines it first." if "." in kind else "Upgrade oscjax."
        raise _Unreadable(f"holds a {kind}, which is not known here. {advice}")
    return SAVEABLE[kind]
