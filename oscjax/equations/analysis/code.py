"""Straight-line code on numbered slots, and the two passes over it: forward dependence and the backward slice."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.extend.core as core

from oscjax.equations.analysis.primitives import Trait, facts_of

# Each analysis remembers this many equations: more than a session works on at once, at a few kilobytes each.
MAX_CACHED_ANALYSES = 256

# The marks in `Code.marks`. They change no value. `d` marks its variable, its function's value and the slope, in
# threes, and works in a scope of its own name. The result of a jump that JAX differentiates outside that scope is
# marked as unchecked.
VARIABLE = "oscjax_variable"
DIFFERENTIATED = "oscjax_differentiated"
SLOPE = "oscjax_slope"
OWN_DERIVATIVE = "oscjax_derivative"
UNCHECKED_JUMP = "oscjax_unchecked_jump"
WHOLE_RESIDUAL = "oscjax_whole_residual"  # Perhaps complex, in a function that returns only its real part.


class Operation(NamedTuple):
    """One JAX primitive, reading and writing numbered slots. `types` has the shape and dtype of each result."""

    primitive: core.Primitive
    options: dict[str, Any]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    types: tuple[Any, ...]

    @property
    def name(self) -> str:
        """The primitive's name."""
        return self.primitive.name

    def has(self, traits: Trait) -> bool:
        """Whether the primitive has any of `traits`."""
        return bool(facts_of(self.name).traits & traits)


@dataclasses.dataclass(frozen=True)
class Code:
    """Operations on slots. Equal `text` means equal behaviour.

    The first slots are the arguments. `numbers` and `tables` list the slots filled from the program's arrays, and
    `fixed` those with a value that is part of the code, such as an index or an exponent. `marks` has the slots
    that bear each mark, such as the names that `checkpoint_name` gave. `shapes` has the shape of every slot.
    """

    text: str
    operations: tuple[Operation, ...] = dataclasses.field(compare=False, repr=False)
    numbers: tuple[int, ...] = dataclasses.field(compare=False)
    tables: tuple[int, ...] = dataclasses.field(compare=False)
    fixed: dict[int, Any] = dataclasses.field(compare=False)
    outputs: tuple[int, ...] = dataclasses.field(compare=False)
    shapes: dict[int, tuple[int, ...]] = dataclasses.field(compare=False, repr=False)
    marks: dict[str, tuple[int, ...]] = dataclasses.field(compare=False, default_factory=dict)


def perform(operation: Operation, operands: Sequence[Any]) -> Any:
    """Runs one operation in JAX."""
    return operation.primitive.bind(*operands, **operation.primitive.get_bind_params(operation.options))


def is_sorted_search(operation: Operation) -> bool:
    """Whether this is the loop of `jnp.searchsorted`: whole numbers found by comparisons in JAX's total order."""
    if operation.name != "scan" or any(result.dtype.kind not in "iu" for result in operation.types):
        return False
    return compares_in_total_order(operation.options["jaxpr"])


def compares_in_total_order(body: core.ClosedJaxpr) -> bool:
    """Whether the body of a loop uses the comparisons that JAX keeps for sorting and searching."""
    return any(step.primitive.name in ("lt_to", "le_to") for step in body.eqns)


def dependence(
    code: Code, arguments: Iterable[int], affected: Callable[[Operation], Iterable[int]] | None = None
) -> dict[int, frozenset[int]]:
    """The forward pass: for each slot that is computed from some of the slots `arguments`, which those are.

    `affected` gives those results of an operation that count as computed from its operands. By default all do.
    """
    sources = {slot: frozenset([slot]) for slot in arguments}
    for operation in code.operations:
        read = sources_of(operation, sources)
        if read:
            sources.update(dict.fromkeys(operation.writes if affected is None else affected(operation), read))
    return sources


def sources_of(operation: Operation, sources: Mapping[int, frozenset[int]]) -> frozenset[int]:
    """The arguments that an operation's operands are computed from, given the result of `dependence`."""
    return frozenset[int]().union(*(sources.get(slot, ()) for slot in operation.reads))


def backward_slice(code: Code, outputs: Iterable[int]) -> Code:
    """The backward pass: the code that computes the slots `outputs`, without the operations that they do not need."""
    outputs = tuple(outputs)
    needed = set(outputs)
    kept = []
    for operation in reversed(code.operations):
        if needed.intersection(operation.writes):
            needed.update(operation.reads)
            kept.append(operation)
    text = f"{code.text}\nonly {outputs}"
    return dataclasses.replace(code, text=text, operations=tuple(reversed(kept)), outputs=outputs)


def upstream(code: Code, slots: Iterable[int]) -> frozenset[int]:
    """`slots`, and all the slots that they are computed from."""
    slots = frozenset(slots)
    return slots.union(*(operation.reads for operation in backward_slice(code, slots).operations))


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def is_affine(code: Code, arguments: frozenset[int]) -> bool:
    """Whether every output is plainly a linear function of the slots `arguments`, plus a part without them."""
    dependent = dependence(code, arguments)
    for operation in backward_slice(code, code.outputs).operations:
        positions = [position for position, slot in enumerate(operation.reads) if slot in dependent]
        if positions and not _is_linear_in(operation, positions):
            return False
    return True


def _is_linear_in(operation: Operation, positions: list[int]) -> bool:
    """Whether an operation is linear in its operands at these positions, taken together."""
    if any(result.dtype.kind != "f" for result in operation.types):
        return False
    if operation.has(Trait.BILINEAR):
        return len(positions) == 1
    if operation.name == "div":
        return positions == [0]
    if operation.name == "integer_pow":
        return operation.options["y"] == 1
    return operation.has(Trait.LINEAR)
