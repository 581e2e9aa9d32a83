"""Which columns of an ODE's jet each of its equations reads, as static data that a solver can compile with."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import jax
import numpy as np
from jaxtyping import Int

from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, Code, dependence
from oscjax.equations.analysis.programs import Program

if TYPE_CHECKING:
    import scipy.sparse

Pattern: TypeAlias = tuple[tuple[int, ...], ...]  # For each equation of a square system, the variables that it reads.

_GENERIC_RANGE = (0.3, 0.9)  # Of the values that stand for real constants. They lie in every usual function's domain.


@dataclasses.dataclass(frozen=True)
class Coupling:
    """The places of a square matrix's entries that may not be zero. They are kept as bytes, which hash only once."""

    size: int
    packed: bytes

    @classmethod
    def of(cls, pattern: Pattern) -> Self:
        equations = np.repeat(np.arange(len(pattern)), [len(read) for read in pattern])
        return cls(len(pattern), np.stack([equations, np.concatenate(pattern)]).astype(np.int32).tobytes())

    @property
    def entries(self) -> Int[np.ndarray, "2 entries"]:
        """The equation and the column of each."""
        return np.frombuffer(self.packed, np.int32).reshape(2, -1)

    def matrix(self) -> "scipy.sparse.csr_array":
        import scipy.sparse  # It is slow to load, and most equations do without it.

        equations, columns = self.entries
        return scipy.sparse.csr_array((np.ones(len(columns), bool), (equations, columns)), (self.size, self.size))

    def matched_columns(self) -> Int[np.ndarray, " equations"]:
        """A different column for each equation, among those that it reads, or -1 where none is left for it."""
        from scipy.sparse import csgraph

        matrix = self.matrix()
        if matrix.diagonal().all():
            return np.arange(self.size)
        return csgraph.maximum_bipartite_matching(matrix, perm_type="column")


class Variables(NamedTuple):
    """Some of a program's arguments, as variables: the entries of slot `slots[i]` are those from `firsts[i]` on."""

    slots: tuple[int, ...]
    firsts: tuple[int, ...]
    total: int


class _Constant(NamedTuple):
    """What counts of a constant for the pattern: the values of indices, or the zeros of a matrix."""

    slot: int
    dtype: np.dtype
    content: bytes


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def pattern_of(code: Code, variables: Variables) -> Pattern:
    """The variables that each entry of the outputs may read, whatever the program's constants are."""
    pattern = _pattern(code, variables, {})
    return (tuple(range(variables.total)),) * variables.total if pattern is None else pattern


def coupling_of(program: Program, variables: Variables, params: Mapping[str, Any]) -> Coupling | None:
    """The same for the present index tables and zeros of matrices. None if every equation may read every variable.

    `params` are the arguments that follow the last of `variables`.
    """
    values = dict(enumerate(jax.tree.leaves(dict(params)), start=variables.slots[-1] + 1))
    values |= dict(zip(program.code.tables, program.tables, strict=True))
    constants = []
    for slot, value in values.items():
        if isinstance(value, jax.core.Tracer):
            continue
        array = np.asarray(value)
        if array.dtype.kind in "biu":
            constants.append(_Constant(slot, array.dtype, array.tobytes()))
        elif array.ndim > 1:
            constants.append(_Constant(slot, array.dtype, np.packbits(array != 0).tobytes()))
    others = tuple(slot for slot, value in values.items() if np.issubdtype(jax.numpy.result_type(value), np.floating))
    return _coupling(program.code, variables, tuple(constants), (0, *program.code.numbers, *others))


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _coupling(
    code: Code, variables: Variables, constants: tuple[_Constant, ...], real_slots: tuple[int, ...]
) -> Coupling | None:
    """Real constants take generic values, so that no entry vanishes by chance, as when a parameter is zero."""
    random = np.random.RandomState(0)
    known = {slot: np.asarray(random.uniform(*_GENERIC_RANGE, code.shapes[slot])) for slot in real_slots}
    for slot, dtype, content in constants:
        shape = code.shapes[slot]
        if dtype.kind in "biu":
            known[slot] = np.frombuffer(content, dtype).reshape(shape)
        else:
            is_nonzero = np.unpackbits(np.frombuffer(content, np.uint8), count=math.prod(shape)).reshape(shape)
            known[slot] = (known.get(slot, 1) * is_nonzero).astype(dtype)
    pattern = _pattern(code, variables, known)
    return None if pattern is None else Coupling.of(pattern)


def _pattern(code: Code, variables: Variables, known: Mapping[int, np.ndarray]) -> Pattern | None:
    firsts = dict(zip(variables.slots, variables.firsts, strict=True))
    if not any(code.shapes[slot] for slot in (*variables.slots, *code.outputs)):
        sources = dependence(code, variables.slots)
        return tuple(tuple(sorted({firsts[slot] for slot in sources.get(output, ())})) for output in code.outputs)

    from oscjax.equations.analysis.sparsity import jacobian_pattern  # It loads SciPy, which scalars do without.

    numbers = {slot: first + np.arange(math.prod(code.shapes[slot])) for slot, first in firsts.items()}
    incidence = jacobian_pattern(code, numbers, variables.total, known)
    if incidence is None:
        return None
    incidence.sort_indices()
    columns = incidence.indices.tolist()
    bounds = incidence.indptr.tolist()
    return tuple(tuple(columns[low:high]) for low, high in zip(bounds[:-1], bounds[1:], strict=True))
