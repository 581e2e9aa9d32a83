"""Keeping the NumPy arrays that a function holds in float64, although a float32 `jit` has used them too.

JAX 0.10 remembers how it converted a NumPy array for as long as any traced program holds the conversion, and looks it
up by the array's identity alone, whatever the precision (`_canonicalize_ndarray_dtype` in its `abstract_arrays.py`).
So a table that a user's float32 `jit` has seen arrives in our float64 trace rounded. A view of the table is another
object, which JAX converts afresh. This file recognises a rounded table, and copies a function so that it holds views.
"""

import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

# The libraries' own functions hold no table of the user's in their globals, which lead on to the whole library.
_LIBRARIES = ("flax", "jax", "numpy", "oscjax", "scipy")
_MAX_DEPTH = 12  # References to follow from the function to a table. Each wrapper or container takes one or two.


def require_unrounded(constant: Any) -> None:
    """Raises `ValueError` if a constant of a float64 trace is JAX's float32 copy of a float64 array.

    JAX's conversion of a true float32 array is a view of it, so converting the view's base gives the same object.
    """
    if not isinstance(constant, np.ndarray) or constant.dtype != np.float32 or constant.base is None:
        return
    converted = _converted(constant.base)
    remembers_conversions = _converted(constant.base) is converted
    if remembers_conversions and converted is not constant:
        raise ValueError(
            f"A float32 jit has used an array of shape {constant.shape} that the problem's function uses too, so JAX "
            "would round it. Give the function a copy of the array, or pass the array in params."
        )


def _converted(array: np.ndarray) -> Any:
    return jax.make_jaxpr(lambda: jax.lax.neg(array))().consts[0]


def with_views(held: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """`held`, or a copy in which a new view stands for each NumPy array that it leads to. Nothing is changed in place.

    `enclosing` has the ids of the objects that led here.
    """
    if type(held) is np.ndarray:
        return held.view()
    if id(held) in enclosing or len(enclosing) > _MAX_DEPTH or isinstance(held, type | types.ModuleType | jax.Array):
        return held
    enclosing = (*enclosing, id(held))

    if isinstance(held, types.FunctionType):
        return _function_with_views(held, enclosing)
    if isinstance(held, jax.stages.Wrapped):  # A jitted function means the same without its jit.
        inner = with_views(held.__wrapped__, enclosing)  # type: ignore[attr-defined]
        return held if inner is held.__wrapped__ else inner  # type: ignore[attr-defined]
    if isinstance(held, types.MethodType):
        parts = _changed({"function": held.__func__, "owner": held.__self__}, enclosing)
        return types.MethodType(parts.get("function", held.__func__), parts.get("owner", held.__self__))
    if isinstance(held, functools.partial):
        function, args, keywords = with_views((held.func, held.args, held.keywords), enclosing)
        return functools.partial(function, *args, **keywords)
    if isinstance(held, dict | list | tuple):
        return _container_with_views(held, enclosing)
    return _object_with_views(held, enclosing)


def _changed(parts: dict[Any, Any], enclosing: tuple[int, ...]) -> dict[Any, Any]:
    """The copies of those `parts` that lead to an array."""
    copies = {key: with_views(part, enclosing) for key, part in parts.items()}
    return {key: part for key, part in copies.items() if part is not parts[key]}


def _container_with_views(container: Any, enclosing: tuple[int, ...]) -> Any:
    entries = container if isinstance(container, dict) else dict(enumerate(container))
    changed = _changed(entries, enclosing)
    if not changed:
        return container
    if isinstance(container, dict):
        return container | changed
    rebuild = getattr(container, "_make", type(container))  # A named tuple has its own way.
    return rebuild((entries | changed).values())


def _object_with_views(instance: Any, enclosing: tuple[int, ...]) -> Any:
    changed = _changed(getattr(instance, "__dict__", {}), enclosing)
    if not changed:
        return instance
    duplicate = copy.copy(instance)
    vars(duplicate).update(changed)
    return duplicate


def _function_with_views(function: types.FunctionType, enclosing: tuple[int, ...]) -> types.FunctionType:
    """Cells that lead to no array stay shared with the original."""
    cells = dict(enumerate(function.__closure__ or ()))
    contents = {index: cell.cell_contents for index, cell in cells.items() if cell != types.CellType()}
    new_cells = {index: types.CellType(value) for index, value in _changed(contents, enclosing).items()}

    is_library = str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES
    names = set() if is_library else set(_names_in(function.__code__)) & function.__globals__.keys()
    new_globals = _changed({name: function.__globals__[name] for name in names}, enclosing)

    new_defaults = _changed({"positional": function.__defaults__, "keyword": function.__kwdefaults__}, enclosing)
    if not (new_cells or new_globals or new_defaults):
        return function
    duplicate = types.FunctionType(
        function.__code__,
        function.__globals__ | new_globals,
        function.__name__,
        new_defaults.get("positional", function.__defaults__),
        tuple((cells | new_cells).values()),
    )
    duplicate.__kwdefaults__ = new_defaults.get("keyword", function.__kwdefaults__)
    vars(duplicate).update(vars(function))
    return duplicate


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The names that a function, or one defined inside it, may look up among its globals."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
