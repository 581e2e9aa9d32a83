"""Immutable pytrees that can be saved."""

import dataclasses
from typing import Any, Self, TypeVar, dataclass_transform

import jax

Class = TypeVar("Class", bound=type)

SAVEABLE: dict[str, type] = {}  # The only classes that `load` builds, by `kind_of`. Each enters when it is defined.


def kind_of(cls: type) -> str:
    """The name of a class in saved files. Ours leave out their module, so that they are free to move."""
    if cls.__module__.startswith("oscjax."):
        return cls.__name__
    return f"{cls.__module__}.{cls.__qualname__}"


def saveable(cls: Class) -> Class:
    """Lets `save` write a dataclass field by field, and `load` build it again.

    Two classes of one saved name are an error. A definition that is run again, as in a notebook, replaces the first.
    """
    kind = kind_of(cls)
    earlier = SAVEABLE.get(kind, cls)
    if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(
            f"{cls.__module__} and {earlier.__module__} both define a record that is saved as {kind}. Rename one."
        )
    SAVEABLE[kind] = cls
    return cls


def static(**options: Any) -> Any:
    """Marks a field of a `Record` as hashable plain data, which transforms leave alone."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static, dataclasses.field))
class Record:
    """Each subclass becomes a frozen, keyword-only dataclass that is a pytree and can be saved."""

    def __init_subclass__(cls) -> None:
        # Arrays have no single truth value, so records compare by identity, which also keeps them hashable.
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
        jax.tree_util.register_dataclass(cls)
        saveable(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"
