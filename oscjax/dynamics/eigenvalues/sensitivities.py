"""The derivatives of a boundary problem's eigenvalues by its parameters.

With v and w the right and left null vectors of T(μ), and w^T T'(μ) v = 1, a change dT moves μ by -w^T dT v. That is a
weighted sum of the residuals at the collocation points, which JAX differentiates.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Parameters, PyTree, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.dynamics.eigenvalues.inverses import lu_inverse
from oscjax.dynamics.eigenvalues.pencil import Pencil, Vectors, coefficient
from oscjax.dynamics.eigenvalues.rounds import Modes
from oscjax.dynamics.eigenvalues.selection import REPEATED, clusters, matched
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis import linear_coefficients as linear
from oscjax.equations.analysis.forms import Relation
from oscjax.equations.analysis.programs import Program
from oscjax.solvers.pde import Budget, apply_kronecker

_BESIDE = 1e-12  # How far from a value, relatively, its matrix is factorised.
_INVERSE_ITERATIONS = 3
_DIFFERENCE_STEP = 2e-4  # Relative. It balances the fourth-order formula's error against that of the values.
_DIFFERENCE_WEIGHTS = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}


class Inputs(NamedTuple):
    """All the numbers of a problem, as a pytree. A Python function's own are in the programs."""

    equation: Program
    conditions: Program
    params: Parameters


class _Samples(NamedTuple):
    """For each mode and point, the terms' values and the weight of each residual for each power of the eigenvalue."""

    coordinates: Float[np.ndarray, "points axes"]
    terms: Complex[np.ndarray, "modes points terms"]
    weights: Complex[np.ndarray, "modes points powers residuals"]


def slopes_of(modes: Modes) -> Inputs:
    """The derivatives of the reported values by every input, each with a first axis of modes."""
    pencil = modes.pencil
    problem = pencil.problem
    form = problem.form
    values = modes.spectrum.values
    root_slopes = problem.exponent * modes.eigenvalues.values ** (problem.exponent - 1)
    left = _left_vectors(modes) / np.where(root_slopes == 0, np.inf, root_slopes)  # A rigid motion's zero stays zero.
    about = [problem.params_about(value) for value in values]
    params = {name: np.stack([own[name] for own in about]) for name in form.params}

    by_program = []
    by_params = []
    for relation in (form.equation, form.conditions):
        samples = _samples(pencil, relation, values, -left, modes.spectrum.vectors)
        degree = samples.weights.shape[2] - 1
        parts = _weighted_gradients(problem.name, degree, relation.program, params, samples)
        of_program, of_params = jax.tree.map(as_complex, parts)
        by_program.append(of_program)
        by_params.append(of_params)
    return Inputs(by_program[0], by_program[1], jax.tree.map(np.add, *by_params))


def as_complex(parts: Float[jax.Array, "modes 2 ..."]) -> Complex[np.ndarray, "modes ..."]:
    """From the derivatives of real and imaginary parts. Those by a whole number are zero."""
    array = np.zeros(parts.shape) if parts.dtype == jax.dtypes.float0 else np.asarray(parts)
    return array[:, 0] + 1j * array[:, 1]


def _left_vectors(modes: Modes) -> Vectors:
    """By inverse iteration. Those of a repeated value are dual to its right vectors."""
    pencil = modes.pencil
    values, right, _ = modes.spectrum
    left = np.zeros(right.shape, complex)
    for group in clusters(values, REPEATED * modes.scales):
        place = values[group].mean() + _BESIDE * modes.scales[group[0]]
        series = pencil.expansion(place if place.imag else place.real)
        solve = lu_inverse(pencil, coefficient(series, 0), Budget())
        slope = pencil.matrix(coefficient(series, 1)).tocsr()
        vectors = (slope @ right[:, group]).conj()
        for _ in range(_INVERSE_ITERATIONS):
            vectors = solve(slope.T @ vectors, transposed=True)
            vectors = vectors @ np.linalg.pinv((slope @ right[:, group]).T @ vectors)
        left[:, group] = vectors
    return left


def _samples(pencil: Pencil, relation: Relation, values: np.ndarray, left: Vectors, right: Vectors) -> _Samples:
    """The rows that come from `relation`, padded to one of a few sizes by repeating a point without weight."""
    grid = pencil.grid
    problem = pencil.problem
    tensors = grid.unpack(right * grid.per_coefficient(pencil.balance.unknowns))
    exponents = np.arange(problem.taylor_degree + 1 if problem.degree else 1)
    powers = (exponents % problem.exponent == 0) * values[:, None] ** (exponents // problem.exponent)

    coordinates = [grid.problem.bounds.mean(axis=1)[None]]
    terms = [np.zeros((len(values), 1, len(relation.terms)), complex)]
    weights = [np.zeros((len(values), 1, len(exponents), len(relation.uses)), complex)]
    for block, source in zip(pencil.system.blocks, pencil.sources, strict=True):
        if source is None or source.relation is not relation:
            continue
        rows = grid.unpack(left)[block.owner][block.where].reshape(-1, len(values)).T
        coordinates.append(np.stack(np.broadcast_arrays(*source.coordinates), axis=-1).reshape(-1, grid.dimension))
        terms.append(np.zeros((*rows.shape, len(relation.terms)), complex))
        for index, operand in zip(relation.uses[source.number], block.operands, strict=True):
            terms[-1][..., index] = (
                apply_kronecker(operand.matrices, tensors[operand.unknown]).reshape(-1, len(values)).T
            )
        weights.append(np.zeros((*rows.shape, len(exponents), len(relation.uses)), complex))
        weights[-1][..., source.number] = rows[..., None] * powers[:, None]

    count = sum(map(len, coordinates))
    coordinates[0] = coordinates[-1][-1:]  # A place where the residuals are known to be finite.
    padded = np.pad(np.arange(count), (0, precision.padded_size(count) - count))
    return _Samples(np.concatenate(coordinates)[padded], np.hstack(terms)[:, padded], np.hstack(weights)[:, padded])


@functools.partial(bounded_jit, static_argnums=(0, 1))
def _weighted_gradients(name: str, degree: int, program: Program, params: Parameters, samples: _Samples) -> PyTree:
    """For each mode, the gradients of the real and imaginary part of its weighted sum, by `program` and `params`."""

    def weighted_sum(program: Program, params: Parameters, terms: jax.Array, weights: jax.Array) -> jax.Array:
        def residuals(point: AnyArray, values: jax.Array) -> jax.Array:
            whole = linear.whole_residuals(program)
            return jnp.array(
                linear.taylor_coefficients(whole, name, degree, list(point), list(values), params), complex
            )

        everywhere = functools.partial(jax.vmap(residuals), samples.coordinates)
        total = jnp.sum(weights * (everywhere(terms.real) + 1j * everywhere(terms.imag)))
        return jnp.stack([total.real, total.imag])

    gradients = jax.jacrev(weighted_sum, (0, 1), allow_int=True)
    return jax.vmap(gradients, (None, 0, 0, 0))(program, params, samples.terms, samples.weights)


def inputs_that_move_jumps(problem: EigenProblem) -> list[bool]:
    """For each leaf of the `Inputs`, whether it moves a jump of a coefficient, which no residual's gradient shows."""
    form = problem.form
    axes = len(problem.bounds)
    programs = []
    params = dict.fromkeys(form.params, False)
    for relation in (form.equation, form.conditions):
        code = relation.program.code
        slots = dict(enumerate(sorted(params), start=axes + len(relation.terms)))
        moving = linear.slots_that_move_jumps(code, axes, [*slots, *code.tables])
        programs.append(relation.program.replace(numbers=False, tables=tuple(slot in moving for slot in code.tables)))
        params |= {name: True for slot, name in slots.items() if slot in moving}
    return jax.tree.leaves(Inputs(programs[0], programs[1], params))


def difference_quotients(
    solve: Callable[[list[Any]], np.ndarray], leaves: Sequence[Any], index: int, values: np.ndarray
) -> Complex[np.ndarray, "modes ..."]:
    """The derivatives of `values` by each entry of one leaf, from four more solutions for each."""
    leaf = np.asarray(leaves[index], float)
    step = _DIFFERENCE_STEP * (np.abs(leaf).max() or 1.0)

    def moved_values(entry: tuple[int, ...], steps: Scalar) -> np.ndarray:
        moved = leaf.copy()
        moved[entry] += steps * step
        return matched(values, solve([*leaves[:index], moved, *leaves[index + 1 :]]))

    slopes = np.zeros((len(values), *leaf.shape), complex)
    for entry in np.ndindex(leaf.shape):
        slopes[:, *entry] = (
            sum(weight * moved_values(entry, steps) for steps, weight in _DIFFERENCE_WEIGHTS.items()) / step
        )
    return slopes
