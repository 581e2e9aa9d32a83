"""Which entries of a program's arguments each entry of its results depends on: the pattern of its Jacobian.

Each slot gets an *incidence*, a sparse matrix with a row for each of its entries and a column for each variable. The
operations pass these on in the forward mode (Griewank and Walther, Evaluating Derivatives, chapter 7). One that
moves entries about is run on their numbers, which shows where each goes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
import scipy.sparse

from oscjax.equations.analysis.code import Code, Operation, backward_slice, perform
from oscjax.equations.analysis.flattening import flatten
from oscjax.equations.analysis.primitives import Trait, facts_of

Incidence: TypeAlias = scipy.sparse.csr_array
Known: TypeAlias = Mapping[int, np.ndarray]  # By slot.

# A pattern with more entries than both of these allow is not worth keeping apart from a full matrix.
_MAX_ENTRIES = 100_000
_MAX_ENTRIES_PER_VARIABLE = 100

# Beside the operations that the table of primitives has a NumPy function for.
_ELEMENTWISE = frozenset(
    ("integer_pow", "convert_element_type", "copy", "stop_gradient", "rem", "round", "clamp", "lgamma", "digamma")
) | frozenset(("erf_inv", "bessel_i0e", "bessel_i1e", "complex", "real", "imag", "conj"))


class _DenseError(Exception):
    """The pattern is full, or as good as full."""


def jacobian_pattern(code: Code, variables: Mapping[int, np.ndarray], count: int, known: Known) -> Incidence | None:
    """The incidence of the outputs, flattened and joined. None stands for a full one.

    Args:
        code: The operations.
        variables: For some argument slots, the variable that each entry is.
        count: The number of variables.
        known: Values of constant slots: indices, and matrices whose zeros are here to stay.
    """
    identity = scipy.sparse.eye_array(count, dtype=bool, format="csr")
    given = {slot: identity[np.ravel(numbers)] for slot, numbers in variables.items()}
    try:
        return scipy.sparse.vstack(_Propagation(code, count, known).outputs(given), format="csr")
    except _DenseError:
        return None


class _Propagation:
    """One forward pass. A slot without an incidence depends on no variable."""

    def __init__(self, code: Code, count: int, known: Known) -> None:
        self.code = code
        self.count = count
        self.known = {**code.fixed, **known}
        self.incidences: dict[int, Incidence] = {}

    def outputs(self, given: Mapping[int, Incidence]) -> list[Incidence]:
        self.incidences.update(given)
        for operation in backward_slice(self.code, self.code.outputs).operations:
            is_continuous = any(result.dtype.kind in "fc" for result in operation.types)
            if is_continuous and not self.incidences.keys().isdisjoint(operation.reads):
                self.incidences.update(zip(operation.writes, self.results(operation), strict=True))
        return [self.of(slot) for slot in self.code.outputs]

    def results(self, operation: Operation) -> list[Incidence]:
        name = operation.name
        if name in _ELEMENTWISE or facts_of(name).numpy is not None:
            return [self.elementwise(operation)]
        if name in ("reduce_sum", "reduce_prod"):
            return [self.reduced(operation)]
        if name == "dot_general":
            return [self.product_part(operation, 0) + self.product_part(operation, 1)]
        if name.startswith("scatter"):
            return [self.scattered(operation)]
        if name == "custom_jvp_call":
            return self.called(operation)
        if operation.has(Trait.LINEAR) and operation.has(Trait.EXACT):
            return self.moved(operation)
        return self.coupled(operation)

    def of(self, slot: int) -> Incidence:
        if slot in self.incidences:
            return self.incidences[slot]
        return scipy.sparse.csr_array((self.size(slot), self.count), dtype=bool)

    def size(self, slot: int) -> int:
        return math.prod(self.code.shapes[slot])

    def numbered(self, slot: int) -> np.ndarray:
        """The number of each of a slot's entries, in its shape."""
        return np.arange(self.size(slot)).reshape(self.code.shapes[slot])

    def value(self, slot: int) -> np.ndarray | None:
        """A slot's value, if it follows from what is known."""
        for operation in backward_slice(self.code, [slot]).operations:
            if operation.writes[0] not in self.known and all(read in self.known for read in operation.reads):
                results = _performed(operation, [self.known[read] for read in operation.reads])
                self.known.update(zip(operation.writes, results, strict=True))
        return self.known.get(slot)

    def linked(self, targets: np.ndarray, sources: np.ndarray, size: int, incidence: Incidence) -> Incidence:
        """The incidence of `size` entries, of which each of `targets` reads the row of `incidence` in `sources`."""
        targets, sources = map(np.ravel, np.broadcast_arrays(targets, sources))
        if np.diff(incidence.indptr)[sources].sum() > max(_MAX_ENTRIES, _MAX_ENTRIES_PER_VARIABLE * self.count):
            raise _DenseError
        links = scipy.sparse.csr_array((np.ones(len(targets), bool), (targets, sources)), (size, incidence.shape[0]))
        return links @ incidence

    def elementwise(self, operation: Operation) -> Incidence:
        (result,) = operation.writes
        size = self.size(result)
        total = self.of(result)
        for slot in self.incidences.keys() & operation.reads:
            part = self.incidences[slot]
            is_broadcast = self.size(slot) != size
            total += self.linked(self.numbered(result), self.numbered(slot), size, part) if is_broadcast else part
        return total

    def reduced(self, operation: Operation) -> Incidence:
        (operand,) = operation.reads
        (result,) = operation.writes
        targets = np.expand_dims(self.numbered(result), tuple(operation.options["axes"]))
        return self.linked(targets, self.numbered(operand), self.size(result), self.of(operand))

    def product_part(self, operation: Operation, side: int) -> Incidence:
        """What a `dot_general` takes from its left or right operand, through the nonzero entries of the other."""
        (result,) = operation.writes
        own = operation.reads[side]
        other = operation.reads[1 - side]
        if own not in self.incidences:
            return self.of(result)
        contracted, batched = operation.options["dimension_numbers"]
        sources = _batch_free_contracted(self.numbered(own), batched[side], contracted[side])
        factor = None if other in self.incidences else self.value(other)
        is_nonzero = np.ones(self.code.shapes[other], bool) if factor is None else factor != 0
        is_nonzero = _batch_free_contracted(is_nonzero, batched[1 - side], contracted[1 - side])
        if is_nonzero.sum() * sources.shape[1] > max(_MAX_ENTRIES, _MAX_ENTRIES_PER_VARIABLE * self.count):
            raise _DenseError

        batch, other_free, summed = np.nonzero(is_nonzero)
        if side == 0:
            targets = self.numbered(result).reshape(len(sources), sources.shape[1], -1)[batch, :, other_free]
        else:
            targets = self.numbered(result).reshape(len(sources), -1, sources.shape[1])[batch, other_free]
        return self.linked(targets, sources[batch, :, summed], self.size(result), self.incidences[own])

    def scattered(self, operation: Operation) -> Incidence:
        """The transpose of a scatter gathers, for each update, the number of the entry that it goes to."""
        operand, index_slot, updates = operation.reads
        if updates not in self.incidences:
            return self.of(operand)
        indices = self.value(index_slot)
        if indices is None:
            return self.coupled(operation)[0]

        def added(values: jax.Array) -> jax.Array:
            zeros = np.zeros(self.code.shapes[operand], np.float32)
            return jax.lax.scatter_add(zeros, indices, values, operation.options["dimension_numbers"], mode="drop")

        with jax.core.eval_context():
            gathered = jax.linear_transpose(added, np.zeros(self.code.shapes[updates], np.float32))
            (targets,) = gathered(1 + self.numbered(operand).astype(np.float32))
        targets = np.ravel(np.asarray(targets)).astype(int)
        (sources,) = np.nonzero(targets)
        return self.of(operand) + self.linked(targets[sources] - 1, sources, self.size(operand), self.of(updates))

    def called(self, operation: Operation) -> list[Incidence]:
        inner, _, _ = flatten(operation.options["call_jaxpr"], watched=False)
        given = {argument: self.of(slot) for argument, slot in enumerate(operation.reads) if slot in self.incidences}
        return _Propagation(inner, self.count, {}).outputs(given)

    def moved(self, operation: Operation) -> list[Incidence]:
        """Runs the operation on the numbers of its operands' entries. They count from 1, so that 0 is none of them."""
        data_count = _DATA_OPERANDS.get(operation.name, len(operation.reads))
        data = operation.reads[:data_count]
        indices = [self.value(slot) for slot in operation.reads[data_count:]]
        if any(index is None for index in indices):
            return self.coupled(operation)
        firsts = np.cumsum([1, *map(self.size, data)])
        numbers = [(first + self.numbered(slot)).astype(np.float32) for first, slot in zip(firsts, data, strict=False)]
        joined = scipy.sparse.vstack([self.of(slot) for slot in data], format="csr")

        results = []
        for moved in _performed(operation, [*numbers, *indices]):
            (targets,) = np.nonzero(moved.ravel() > 0)
            results.append(self.linked(targets, moved.ravel()[targets].astype(int) - 1, moved.size, joined))
        return results

    def coupled(self, operation: Operation) -> list[Incidence]:
        """Every entry of the results depends on every entry of the operands."""
        joined = scipy.sparse.vstack([self.of(slot) for slot in operation.reads], format="csr")
        union = scipy.sparse.csr_array(joined.sum(axis=0)[None] > 0)
        return [
            self.linked(self.numbered(slot), np.zeros((), int), self.size(slot), union) for slot in operation.writes
        ]


def _batch_free_contracted(array: np.ndarray, batched: Sequence[int], contracted: Sequence[int]) -> np.ndarray:
    """An operand of `dot_general`, with one axis for each of the three kinds that it has."""
    free = [axis for axis in range(array.ndim) if axis not in (*batched, *contracted)]
    sizes = [math.prod(array.shape[axis] for axis in axes) for axes in (batched, free, contracted)]
    return array.transpose(*batched, *free, *contracted).reshape(sizes)


def _performed(operation: Operation, operands: Sequence[Any]) -> list[np.ndarray]:
    """An operation's results. The common ones are found in NumPy, since JAX would compile each."""
    if operation.name in _IN_NUMPY:
        return [_IN_NUMPY[operation.name](*operands, **operation.options)]
    function = facts_of(operation.name).numpy
    if function is not None and operation.name != "div":  # NumPy would not keep a quotient of whole numbers whole.
        return [np.asarray(function(*operands))]
    with jax.core.eval_context():
        return [np.asarray(result) for result in jax.tree.leaves(perform(operation, operands))]


def _sliced(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _reshaped(x: np.ndarray, new_sizes: Any, dimensions: Any, **_: Any) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "slice": _sliced,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshaped,
    "squeeze": lambda x, dimensions, **_: np.squeeze(x, tuple(dimensions)),
    "transpose": lambda x, permutation, **_: np.transpose(x, permutation),
    "rev": lambda x, dimensions, **_: np.flip(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "convert_element_type": lambda x, new_dtype, **_: np.asarray(x).astype(new_dtype),
}
_DATA_OPERANDS = {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}  # The operands after these are indices.
