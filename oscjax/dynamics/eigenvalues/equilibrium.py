"""The exponents of small motions about an equilibrium, as a `Job`: the eigenvalues of the Jacobian there."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float
from scipy.linalg import matrix_balance

from oscjax.core.arrays import EPS, TINY, AnyArray
from oscjax.core.formatting import counted
from oscjax.dynamics.eigenvalues.jobs import Answer, Request, blank_result
from oscjax.dynamics.eigenvalues.result import Eigenmodes
from oscjax.dynamics.eigenvalues.selection import (
    REPEATED,
    Spectrum,
    Target,
    clusters,
    is_mirrored,
    matched,
    ranked,
    relative_scales,
    reported,
)
from oscjax.dynamics.eigenvalues.sensitivities import as_complex
from oscjax.dynamics.equilibria import Equilibrium, by_values, equilibrium, is_smooth_at, linearize_at_rest, rest_jets
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.system import System, state_indices
from oscjax.numerics.linalg import unit_columns

_EXPONENT = "s"  # Its name in summaries and figures.
_TRIALS = 3  # Perturbed matrices, whose eigenvalues show how far rounding can move the exponents.
_ROUNDINGS = 4  # By how many each entry is perturbed.


@dataclasses.dataclass(frozen=True)
class EquilibriumJob:
    """See `Job`. `guess` picks the equilibrium."""

    model: DynamicalSystem
    guess: Any
    request: Request

    @property
    def inputs(self) -> System:
        return self.model.system

    @property
    def blank(self) -> Eigenmodes:
        """Without a count, the exponents are expected to come in pairs."""
        problem = self.model.problem
        count = self.request.count or (sum(self.model.orders) + 1) // 2
        return blank_result(problem.axes, problem.unknowns, _EXPONENT, count, is_real=False)

    def solve(self, inputs: System) -> Answer:
        count, near, tol = dataclasses.astuple(self.request)
        model = dataclasses.replace(self.model, system=inputs)
        rest = equilibrium(model, self.guess)
        if not is_smooth_at(model, rest):
            return Answer(None, _not_smooth(model, rest))
        whole, balance = _spectrum_of(rest.matrix)
        target = Target(len(whole.values), complex(near or 0), is_mirrored=is_mirrored(whole.values, whole.values))
        whole = whole._replace(errors=whole.errors + _rounding_errors(model, rest, whole.values))
        spectrum = ranked(whole, target, knows_sensitivity=True)
        wanted = spectrum.take(slice(count))
        exponents = reported(wanted.values, wanted.errors, relative_scales(spectrum.values)[:count], target, tol)
        states = spectrum.vectors[:, exponents.order] * balance[:, None]

        failure = None
        if count and len(exponents.values) < count:
            failure = (
                f"There are only {counted(len(exponents.values), 'exponent')}, not {count}, with one of each pair."
            )
        elif not exponents.error <= tol:
            failure = f"Rounding limits the exponents to an error of {exponents.error:.1e}, not tol = {tol:g}."
        result = self.blank.replace(
            values=exponents.values,
            errors=exponents.errors,
            error=np.float64(exponents.error),
            converged=np.bool_(failure is None),
            coefficients=_shapes(model, rest, states),
            equilibrium=rest.values,
        )

        def slopes(wanted: Sequence[int]) -> list[np.ndarray]:
            found = jax.tree.leaves(_slopes(model, rest, exponents.values, states))
            return [found[index] for index in wanted]

        return Answer(result, failure, slopes)


def _not_smooth(model: DynamicalSystem, rest: Equilibrium) -> str:
    place = ", ".join(
        f"{name} = {value + 0.0:.10g}" for name, value in zip(model.problem.unknowns, rest.values, strict=True)
    )
    return (
        f"At the equilibrium {place} the equation has a jump, a kink or an infinite slope, so its small motions are "
        "not exponentials. Leave that term out or smooth it, or pick another equilibrium with guess."
    )


def _spectrum_of(matrix: Float[np.ndarray, "state state"]) -> tuple[Spectrum, Float[np.ndarray, " state"]]:
    """The eigenpairs, with vectors in units that balance the matrix; and those units."""
    balanced, (units, _) = matrix_balance(matrix, permute=False, separate=True)
    values, vectors = np.linalg.eig(balanced)
    return Spectrum(values.astype(complex), vectors.astype(complex), _ROUNDINGS * EPS * np.abs(values)), units


def _rounding_errors(model: DynamicalSystem, rest: Equilibrium, values: np.ndarray) -> np.ndarray:
    """How far the exponents move with the equilibrium's uncertainty, and with a few roundings of each entry."""
    random = np.random.default_rng(0)
    places = rest.values + rest.uncertainty * random.uniform(-1, 1, (_TRIALS, len(rest.values)))
    matrices = model.state_matrices(linearize_at_rest(model, places).residuals.by_jet)
    matrices = matrices * (1 + _ROUNDINGS * EPS * random.uniform(-1, 1, matrices.shape))
    return np.max([np.abs(values - matched(values, np.linalg.eigvals(matrix))) for matrix in matrices], axis=0)


def _shapes(model: DynamicalSystem, rest: Equilibrium, states: np.ndarray) -> np.ndarray:
    """The unknowns in each of the modes `states`. One without derivatives follows from the equations."""
    by_jet = linearize_at_rest(model, rest.values).residuals.by_jet
    jets = np.zeros((*by_jet.shape[1:], states.shape[1]), complex)
    jets[state_indices(model.orders)] = states
    jets[0] = -np.linalg.solve(by_jet[:, 0], np.tensordot(by_jet, jets, 2))
    shapes = unit_columns(jets[model.orders, np.arange(len(model.orders))])
    return shapes if shapes.imag.any() else shapes.real


def _slopes(
    model: DynamicalSystem, rest: Equilibrium, values: np.ndarray, right: Complex[np.ndarray, "state modes"]
) -> System:
    """w^T dA v for the left and right eigenvectors w and v, where A changes with the equilibrium too."""
    left = np.zeros(right.shape, complex)
    all_values, all_left = np.linalg.eig(rest.matrix.T)
    for group in clusters(values, REPEATED * relative_scales(values)):
        nearest = all_left[:, np.argsort(np.abs(all_values - values[group[0]]))[: len(group)]]
        left[:, group] = nearest @ np.linalg.pinv(right[:, group].T @ nearest)
    jacobian = by_values(model, linearize_at_rest(model, rest.values))
    row_scales = np.abs(jacobian).max(axis=1, keepdims=True) + TINY
    inverse = np.linalg.pinv(jacobian / row_scales) / row_scales.T  # A free body's equilibrium has a singular Jacobian.

    def exponents(system: System) -> Float[jax.Array, "modes 2"]:
        def residuals(jet: AnyArray) -> jax.Array:
            return jnp.stack(system(jnp.zeros(()), jet))

        moved = rest.values - inverse @ residuals(rest_jets(model.orders, jnp.asarray(rest.values)))
        matrix = model.state_matrices(jax.jacfwd(residuals)(rest_jets(model.orders, moved)))
        quotients = jnp.einsum("im,ij,jm->m", left, matrix, right)
        return jnp.stack([quotients.real, quotients.imag], axis=1)

    return jax.tree.map(as_complex, jax.jit(jax.jacrev(exponents, allow_int=True))(model.system))
