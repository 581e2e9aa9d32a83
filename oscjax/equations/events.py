"""Events, which reset the state or stop a solve, as Python or as text."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import jax.numpy as jnp

from oscjax.core.checks import nearest, require_choice
from oscjax.equations import text
from oscjax.equations.formulas import FUNCTIONS
from oscjax.equations.reading import read
from oscjax.equations.syntax import MAX_LENGTH
from oscjax.equations.trees import is_running
from oscjax.equations.vocabulary import Vocabulary

MAX_EVENTS = 400  # A threshold and a floor for each of the most unknowns that a problem may have.
RELATIONS = ("=", "<", "<=", ">", ">=")
STOP: Final = "stop"

_EXAMPLE = """as in "when y = 0: y' = -0.8*y'" or "when v > 30: stop\""""
_OPENING = "([{"
_CLOSING = ")]}"
_SIGNS = {"==": "=", "≤": "<=", "≥": ">="}
_MAX_CACHED_TEXTS = 256


@dataclasses.dataclass(frozen=True)
class Event:
    """What happens at the moment when `when(*unknowns, t, p)` comes to stand in `relation` to zero.

    Attributes:
        when: The event function. It takes the arguments of an equation, and returns one number.
        then: "stop"; or a function of the same arguments that returns new values by name, such as `{"y'": 0.0}`,
            from those just before the event; or None, to record the time alone.
        relation: "=" is met at each crossing of zero. "<", "<=", ">" and ">=" are met whenever they become true.
        only_if: A test of the same arguments, which must hold at that moment.

    >>> from oscjax import d
    >>> bounce = Event(when=lambda y, t, p: y(t), then=lambda y, t, p: {"y'": -0.8 * d(y, "t")(t)})
    """

    when: Callable[..., Any]
    then: Callable[..., Any] | Literal["stop"] | None = None
    relation: str = "="
    only_if: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        require_choice("relation", self.relation, RELATIONS)
        if not callable(self.when) or not (self.only_if is None or callable(self.only_if)):
            raise ValueError("An Event's when and only_if are functions of the unknowns, the axis and p.")
        if not (self.then is None or callable(self.then) or self.then == STOP):
            raise ValueError(f'An Event\'s then is a function, "stop" or None, not {self.then!r}.')


Events: TypeAlias = str | Event | Sequence[str | Event]  # As a user gives them.


@dataclasses.dataclass(frozen=True)
class TextEvent(Event):
    """One `when` statement: its `text` as written and as `understood`, and the `parameters` that it reads.

    A statement with "or" becomes several. Those after the first are `is_alternative`. One whose functions have
    been rewritten has no `text`.
    """

    text: str = ""
    understood: str = ""
    parameters: tuple[str, ...] = ()
    is_alternative: bool = False


class Names(NamedTuple):
    """What a problem's names mean; see `text.relations`."""

    unknowns: tuple[str, ...]
    axes: tuple[str, ...]
    params: tuple[str, ...]
    equation: text.Relations | None
    is_closed: bool = False

    def formula(self, written: str) -> text.Relations:
        """One formula, or one equation as its left side less its right."""
        found = text.relations(written, *self[:3], False, (), self.equation, is_closed=self.is_closed)
        if len(found.sides) != 1:
            raise ValueError(f"Expected one formula, but found {written.strip()!r}.")
        return found

    def derivative(self, written: str) -> str | None:
        """The unknown that `written` names, with a prime for each derivative. None if it is anything else."""
        vocabulary = Vocabulary(self.axes, self.params, self.unknowns, functions=tuple(FUNCTIONS))
        sides = read(written, vocabulary, {}).sides
        if len(sides) != 1 or sides[0][0].kind != "unknown" or not is_running(sides[0][0].point, self.axes):
            return None
        return str(sides[0][0].value) + "'" * len(sides[0][0].along)


class _Comparison(NamedTuple):
    difference: text.Relations
    relation: str

    def __str__(self) -> str:
        return self.difference.understood.replace(" = ", f" {self.relation} ", 1)


def events_of(given: Events | None, names: Names) -> tuple[Event, ...]:
    """The events that a user gives, with any text read."""
    events: list[Event] = []
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        if isinstance(item, str):
            events += _text_events(item, names)
        elif isinstance(item, Event):
            events.append(item)
        else:
            raise ValueError(f"An event is an oscjax.Event or text, {_EXAMPLE}, but not {item!r}.")
    if len(events) > MAX_EVENTS:
        raise ValueError(f"There are {len(events):,} events; the limit is {MAX_EVENTS}.")
    return tuple(events)


def as_written(events: Iterable[Event]) -> list[str | Event]:
    """What `events_of` was given."""
    given = [event for event in events if not (isinstance(event, TextEvent) and event.text and event.is_alternative)]
    return [getattr(event, "text", "") or event for event in given]


def rewritten(event: Event, rewrite: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Event:
    """`event`, with each of its functions put through `rewrite`."""
    changes: dict[str, Any] = {name: getattr(event, name) for name in ("when", "then", "only_if")}
    changes = {name: rewrite(function) for name, function in changes.items() if callable(function)}
    if isinstance(event, TextEvent):
        changes |= {"text": "", "parameters": ()}
    return dataclasses.replace(event, **changes)


def statements_among(events: Iterable[Event]) -> list[Event]:
    """One event for each that the user wrote."""
    return [event for event in events if not (isinstance(event, TextEvent) and event.is_alternative)]


def parts_of(written: str, separator: str) -> list[str]:
    """`written`, split where the pattern `separator` stands outside all brackets. Its groups are kept, as by `re`."""
    parts = []
    depth = 0
    start = 0
    for match in re.finditer(rf"[][(){{}}]|{separator}", written):
        if match[0] in _OPENING + _CLOSING:
            depth += 1 if match[0] in _OPENING else -1
        elif depth == 0:
            parts += [written[start : match.start()], *match.groups()]
            start = match.end()
    return [*parts, written[start:]]


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)  # The same text then gives the same events, which key their analysis.
def _text_events(written: str, names: Names) -> tuple[TextEvent, ...]:
    if len(written) > MAX_LENGTH:
        raise ValueError(f"The text has {len(written):,} characters; the limit is {MAX_LENGTH:,}.")
    before, *statements = re.split(r"\b[Ww]hen\b", written)
    if before.strip("; \t\r\n"):
        raise ValueError(f"Each event begins with when, {_EXAMPLE}. Found {before.strip()!r}.")
    return tuple(event for statement in statements for event in _statement(statement.strip(",; \t\r\n"), names))


def _statement(written: str, names: Names) -> Iterator[TextEvent]:
    """The events of one statement, from the text after its `when`."""
    trigger, *actions = re.split(r":(?!=)|\bthen\b", written, maxsplit=1)
    alternatives = [_comparisons(part, names) for part in parts_of(trigger, r"\bor\b")]
    action = "".join(actions).strip()
    stops = action.lower() == STOP
    values = {} if stops else _new_values(action, names)

    formulas = [*(each.difference for part in alternatives for each in part), *values.values()]
    parameters = tuple(dict.fromkeys(name for formula in formulas for name in formula.parameters))
    understood = "when " + " or ".join(" and ".join(map(str, part)) for part in alternatives)
    if action:
        understood += ": " + (STOP if stops else ", ".join(f"{name} = {_shown(values[name])}" for name in values))

    def reset(*args: Any) -> dict[str, Any]:
        return {name: formula(*args)[0] for name, formula in values.items()}

    for index, comparisons in enumerate(alternatives):
        yield TextEvent(
            **_trigger(comparisons),
            then=STOP if stops else reset if values else None,
            text=f"when {written}",
            understood=understood,
            parameters=parameters,
            is_alternative=index > 0,
        )


def _comparisons(written: str, names: Names) -> list[_Comparison]:
    """Those that "and" joins. A chain such as 1 < t < 2 is two."""
    found = []
    for clause in parts_of(written, r"\band\b|&&?"):
        parts = parts_of(clause, r"(==|<=|>=|[=<>≤≥])")
        if len(parts) < 3 or not all(side.strip() for side in parts[::2]):
            raise ValueError(f"An event needs a comparison after when, {_EXAMPLE}. Found {clause.strip()!r}.")
        for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            found.append(_Comparison(names.formula(f"{left.strip()} = {right.strip()}"), _SIGNS.get(sign, sign)))
    if sum(comparison.relation == "=" for comparison in found) > 1:
        raise ValueError(f"Two equations are met at once only by chance, so an event takes one: {written.strip()!r}.")
    return found


def _trigger(comparisons: Sequence[_Comparison]) -> dict[str, Any]:
    """An `Event`'s fields. Beside an equation the inequalities are tested; alone, the last to hold sets it off."""
    equations = [comparison for comparison in comparisons if comparison.relation == "="]
    inequalities = [comparison for comparison in comparisons if comparison.relation != "="]

    def margins(*args: Any) -> list[Any]:
        return [each.difference(*args)[0] * (-1 if each.relation.startswith("<") else 1) for each in inequalities]

    def all_hold(*args: Any) -> Any:
        pairs = zip(inequalities, margins(*args), strict=True)
        tests = [margin >= 0 if each.relation.endswith("=") else margin > 0 for each, margin in pairs]
        return functools.reduce(jnp.logical_and, tests)

    if equations:
        return {"when": lambda *args: equations[0].difference(*args)[0], "only_if": all_hold if inequalities else None}
    relation = ">=" if any(each.relation.endswith("=") for each in inequalities) else ">"
    return {"when": lambda *args: functools.reduce(jnp.minimum, margins(*args)), "relation": relation}


def _new_values(written: str, names: Names) -> dict[str, text.Relations]:
    """The formula for each value that an event resets."""
    values = {}
    for assignment in filter(str.strip, parts_of(written, r"[,;\n]|\band\b")):
        parts = parts_of(assignment, r"([-+*/:]?)=")
        if len(parts) != 3 or not parts[0].strip() or not parts[2].strip():
            raise ValueError(f"An event sets new values or stops, {_EXAMPLE}. Found {assignment.strip()!r}.")
        left, operator, right = (part.strip() for part in parts)
        target = names.derivative(left)
        if target is None:
            advice = f"To let {left} change, make it an unknown: add {left}' = 0 and its initial value."
            hint = advice if left in names.params or left.isidentifier() else nearest(left, names.unknowns)
            raise ValueError(f"An event can reset only an unknown or its derivatives, not {left}. {hint}")
        if target in values:
            raise ValueError(f"An event gives {target} two new values.")
        values[target] = names.formula(f"{left} {operator} ({right})" if operator.strip(":") else right)
    return values


def _shown(formula: text.Relations) -> str:
    return formula.understood.removesuffix(" = 0")
