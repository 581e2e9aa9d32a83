"""A differential equation with its conditions, domain and parameters."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.core.checks import domain_ranges, nearest, whole_number
from oscjax.core.measurements import inexact_array
from oscjax.equations import text
from oscjax.equations.derivatives import Field, argument_names
from oscjax.equations.events import Event, Events, Names, as_written, events_of
from oscjax.equations.formulas import no_value
from oscjax.equations.histories import History, Past, past_of
from oscjax.equations.regions import RegionSource, require_region

Statements: TypeAlias = str | Sequence[str] | Callable[..., Any]  # Equations or conditions, as a user gives them.

MAX_UNKNOWNS = 200  # The solvers' Jacobians are dense in the unknowns, and each residual is traced by itself.
MAX_ENTRIES = 20_000  # Of array unknowns in all. A solution keeps some dozen numbers for each, in each of its windows.
ONLY_REAL = (
    "Unlike solve, this takes only real values. For an unknown z = u + iv, make u and v the unknowns, and give the "
    "real and the imaginary part of each equation, condition and parameter separately."
)


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Problem:
    """An equation, as text or as Python. Both become functions that return residuals, which are zero at a solution.

    Args:
        equation: Text, or `equation(*unknowns, *coordinates, p)` for one point, returning a residual or a list of
            them. Each unknown is a function of the coordinates, and `p` maps parameter names to values.
        conditions: Text, or `conditions(*unknowns, p)`, returning a list of residuals. With several axes it takes the
            coordinates too, like `equation`, and a condition holds for all values of those that it uses.
        domain: `{axis: (low, high)}`, in the order of the coordinates. An end may be infinite.
        params: `{name: value}`, real or complex.
        unknowns: Their names, by default those differentiated in the text, or the first arguments of `equation`.
            `{name: shape}` makes arrays of them, as a condition such as `x(0.0) - array` does too.
        events: For an ODE, what resets its state or stops it: text such as `"when y = 0: y' = -0.8*y'"`, an `Event`,
            or a list of them.
        history: For an ODE with delays, its unknowns before the domain: text such as `"y = 1"`, values, or
            `history(t, p)`. It also gives the initial values that `conditions` do not.
        region: For a PDE, the part of the domain in which it holds: a test such as `"x^2 + y^2 < 1"`, or
            `region(*coordinates)`, which may take `p` too. A condition that fixes no place holds on its boundary.

    >>> from oscjax import d
    >>> spring = Problem(
    ...     equation=lambda y, t, p: d(y, "t", "t")(t) + p["k"] * y(t),
    ...     conditions=lambda y, p: [y(0.0) - 1, d(y, "t")(0.0)],
    ...     domain={"t": (0, 10)},
    ...     params={"k": 4.0},
    ... )
    >>> spring.unknowns == Problem("y'' + k*y = 0", "y(0) = 1; y'(0) = 0", {"t": (0, 10)}, {"k": 4}).unknowns
    True
    """

    equation: Callable[..., Any]
    conditions: Callable[..., Any]
    domain: Mapping[str, tuple[float, float]]
    params: Parameters
    unknowns: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    events: tuple[Event, ...]
    history: Past | None
    region: RegionSource | None

    def __init__(
        self,
        equation: Statements,
        conditions: Statements | None = None,
        domain: Mapping[str, Sequence[float]] | None = None,
        params: Parameters | None = None,
        unknowns: Sequence[str] | Mapping[str, int | Sequence[int]] | None = None,
        *,
        events: Events | None = None,
        history: History | Past | None = None,
        region: RegionSource | None = None,
    ) -> None:
        ranges = domain_ranges(domain)
        axes = tuple(ranges)
        values = {name: parameter_value(name, value) for name, value in (params or {}).items()}
        equation = _text_or_function(equation)
        conditions = _text_or_function(conditions or "")
        names = _unknown_names(unknowns, equation, axes, tuple(values))
        _require_distinct([*names, *axes, *values])
        if isinstance(equation, str):
            equation = text.relations(equation, names, axes, tuple(values), False)
        if isinstance(conditions, str):
            sources = conditions.from_params if isinstance(conditions, text.SubstitutedConditions) else ()
            also_read = tuple(name for name in sources if name in values)
            defining = equation if isinstance(equation, text.Relations) and equation.terms else None
            conditions = text.relations(conditions, names, axes, tuple(values), True, also_read, defining)

        object.__setattr__(self, "equation", equation)  # This is how a frozen dataclass is filled.
        object.__setattr__(self, "conditions", conditions)
        object.__setattr__(self, "domain", MappingProxyType(ranges))
        object.__setattr__(self, "params", MappingProxyType(values))
        object.__setattr__(self, "unknowns", names)
        object.__setattr__(self, "shapes", _shapes(unknowns) if isinstance(unknowns, Mapping) else ((),) * len(names))
        defining = equation if isinstance(equation, text.Relations) and equation.terms else None
        meanings = Names(names, axes, tuple(values), defining)
        if len(axes) > 1 and (events or history is not None):
            raise ValueError("Events and a history belong to an ordinary differential equation, which has one axis.")
        object.__setattr__(self, "events", events_of(events, meanings))
        object.__setattr__(self, "history", past_of(history, meanings, self.shapes))
        if region is not None:
            require_region(region, axes, tuple(values))
        object.__setattr__(self, "region", region)

    @property
    def is_hybrid(self) -> bool:
        """Whether it has events or a history."""
        return bool(self.events or self.history)

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the coordinates."""
        return tuple(self.domain)

    @property
    def is_infinite(self) -> bool:
        """Whether any end of the domain is."""
        return any(math.isinf(high - low) for low, high in self.domain.values())

    @property
    def has_arrays(self) -> bool:
        """Whether any unknown is an array."""
        return any(self.shapes)

    @property
    def entry_names(self) -> tuple[str, ...]:
        """The unknowns, with each array as its entries in row-major order: `u[0,0]`, `u[0,1]` and so on."""
        return _entry_names(self.unknowns, self.shapes) if self.has_arrays else self.unknowns

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed. `params` replaces all of the parameters."""
        arguments = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arguments["unknowns"] = dict(zip(self.unknowns, arguments.pop("shapes"), strict=True))
        for name in ("equation", "conditions"):
            if isinstance(arguments[name], text.Relations):  # New axes or parameters may change what its names mean.
                arguments[name] = arguments[name].text
        arguments["events"] = as_written(self.events)
        return Problem(**arguments | changes)

    def equation_at(self, fields: Sequence[Field], point: Sequence[Scalar], params: Parameters) -> list[AnyArray]:
        """The equations' residuals at one point, for one function for each unknown."""
        return _listed(self.equation(*fields, *point, params))

    def conditions_at(self, fields: Sequence[Field], point: Sequence[Scalar], params: Parameters) -> list[AnyArray]:
        """The conditions' residuals. With several axes, `point` gives the place along each face."""
        coordinates = point if len(self.domain) > 1 else ()
        return _listed(self.conditions(*fields, *coordinates, params))


def require_not_hybrid(problem: Problem) -> None:
    """Raises `ValueError` for a problem with events or a history, in a verb or method that would ignore them."""
    if problem.is_hybrid:
        what = "events" if problem.events else "a history and delays"
        raise ValueError(f"The problem has {what}, which only solve takes, with the spectral method.")


class Params(dict[str, Any]):
    """Parameters by name, with a clear error for one that is missing."""

    def __missing__(self, name: str) -> Any:
        raise ValueError(f"{no_value(name)} Give it one in params.")


class RecordedParams(Mapping[str, Any]):
    """The parameters `names`, noting which are `read`. `value_of` is asked for missing ones too."""

    def __init__(self, names: Iterable[str], value_of: Callable[[str], AnyArray]) -> None:
        self.names = tuple(names)
        self.value_of = value_of
        self.read: dict[str, None] = {}  # An ordered set.

    def __getitem__(self, name: str) -> AnyArray:
        self.read[name] = None
        return self.value_of(name)

    def __contains__(self, name: object) -> bool:
        """A parameter whose presence is tested has an effect, so it counts as read."""
        if name in self.names:
            self.read[str(name)] = None
        return name in self.names

    def get(self, name: str, default: Any = None) -> Any:
        """The value, if there is one."""
        return self[name] if name in self.names else default

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def require_known_parameters(given: Iterable[str], used: Iterable[str]) -> None:
    """Raises `ValueError` for a name that is `given` a value but not `used`, since it is probably misspelt."""
    used = list(used)
    for name in given:
        if name not in used:
            hint = nearest(name, used) if used else "It uses none."
            raise ValueError(f"The problem has no parameter {name!r}. {hint}")


def as_vector(residuals: Sequence[AnyArray]) -> Float[jax.Array, " residuals"]:
    """A list of residuals as one flat array."""
    if not residuals:
        return jnp.zeros(0)
    return jnp.concatenate([jnp.ravel(jnp.asarray(entry)) for entry in residuals])


def parameter_value(name: str, value: Any) -> AnyArray:
    """A parameter as a Python number, a NumPy array of its own or a tracer. Raises `ValueError` for anything else."""
    if isinstance(value, jax.core.Tracer):
        return value.astype(jnp.result_type(value, float))
    if isinstance(value, numbers.Real):
        if not math.isfinite(value):
            raise ValueError(f"The parameter {name} is {value}.")
        return float(value)
    array = None if value is None or isinstance(value, str) else inexact_array(value, name)
    if array is None or not np.isfinite(array).all():
        raise ValueError(f"The parameter {name} must hold finite numbers, not {value!r}.")
    return array.copy() if array.ndim else array.item()


def complex_names(params: Parameters) -> frozenset[str]:
    """The names of the parameters that are complex."""
    return frozenset(name for name, value in params.items() if not isinstance(value, float) and np.iscomplexobj(value))


def _text_or_function(statements: Any) -> str | Callable[..., Any]:
    if isinstance(statements, str) or callable(statements):
        return statements
    if isinstance(statements, list | tuple) and all(isinstance(line, str) for line in statements):
        return "; ".join(statements)
    raise ValueError(f"Equations and conditions are text or functions, not {statements!r}.")


def _unknown_names(
    given: Iterable[str] | None, equation: str | Callable[..., Any], axes: tuple[str, ...], params: tuple[str, ...]
) -> tuple[str, ...]:
    names: tuple[str, ...]
    if isinstance(given, str):
        names = (given,)
    elif given is not None:
        names = tuple(given)
    elif isinstance(equation, str):
        names = text.unknowns_of(equation, axes, params)
    else:
        names = argument_names(equation)[: -len(axes) - 1]
    if not names:
        raise ValueError(f"The equation must be a function of the unknowns, then {', '.join(axes)}, then p.")
    if len(names) > MAX_UNKNOWNS:
        raise ValueError(f"There are {len(names)} unknowns; the limit is {MAX_UNKNOWNS}.")
    return names


def _shapes(unknowns: Mapping[str, int | Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    shapes = tuple(
        tuple(whole_number(f"The size of {name}", size) for size in (shape if isinstance(shape, Sequence) else [shape]))
        for name, shape in unknowns.items()
    )
    entries = sum(map(math.prod, shapes))
    if entries > MAX_ENTRIES:
        raise ValueError(f"The unknowns have {entries:,} entries; the limit is {MAX_ENTRIES:,}.")
    return shapes


@functools.lru_cache(maxsize=1)  # A loop that solves one problem again and again would spend its time on these.
def _entry_names(names: tuple[str, ...], shapes: tuple[tuple[int, ...], ...]) -> tuple[str, ...]:
    return tuple(
        f"{name}[{','.join(map(str, index))}]" if shape else name
        for name, shape in zip(names, shapes, strict=True)
        for index in np.ndindex(shape)
    )


def _require_distinct(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{name} can be only one of an unknown, an axis and a parameter.")


def _listed(residuals: Any) -> list[AnyArray]:
    if residuals is None:
        raise ValueError("A function of the problem returned None in place of its residuals.")
    return list(residuals) if isinstance(residuals, list | tuple) else [residuals]
