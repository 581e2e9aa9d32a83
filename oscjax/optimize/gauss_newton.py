"""The damped Gauss-Newton method for networks, as an Optax optimiser.

Each step minimises |r + J s|² + λ |s|² (Levenberg, 1944), in the smaller of weight space and residual space. The step
is then corrected a few times with the same factorisation, from the residuals at its end. The first correction is
geodesic acceleration (Transtrum and Sethna, 2012) by a finite difference: it bends the step along the narrow, curved
valleys that a network's loss has, and costs far less than a Jacobian.

Unlike `least_squares`, it keeps nothing but λ from step to step, so the points and the loss's weights may change.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from oscjax.core.arrays import Integer, PyTree, Scalar

Residuals = Float[jax.Array, " rows"]
Step = Float[jax.Array, " weights"]
Gradients = Float[jax.Array, "weights rows"]  # Jᵀ. XLA multiplies this layout twice as fast as J's own.

_PASSES = 3  # Evaluations of the residuals for one λ: the plain step, and two corrections.
_MAX_TRIES = 8  # Values of λ in one step. After that the weights stay, and the next step goes on raising it.
_ON_SUCCESS = 1 / 3  # Factors on λ. A good step lowers it by more than a mediocre one raises it.
_ON_MEDIOCRE = 1.5
_ON_FAILURE = 4.0
_GOOD_GAIN = 0.4  # Of the fall in the cost that the linear model promised.
_DAMPING_POWER = 1.75  # λ stays above this power of the precision. Below it even QR's solves no longer contract.
_CHOLESKY_ROUNDOFFS = 20.0  # The normal equations serve while λ is this many times their rounding error.
_SMALL = 128  # Up to this size QR is as fast as the normal equations, which then are not worth compiling.
_BLOCKS = 3  # Of rows, in which half of a Gram matrix is multiplied out: two thirds of the work of the whole.


class GaussNewtonState(NamedTuple):
    """λ, relative to the largest diagonal entry of JᵀJ, and the sum of squares after the last step."""

    damping: Scalar
    cost: Scalar


class _Try(NamedTuple):
    step: Step
    cost: Scalar
    damping: Scalar
    count: Integer


def gauss_newton(damping: Scalar = 1e-4) -> optax.GradientTransformationExtraArgs:
    """An optimiser for sums of squares, which starts with the relative `damping`.

    Its `update` ignores the gradient, and needs two functions of the weights as keywords: `residuals`, which returns
    the flat r, and `linearize`, which returns r and J with its columns in `ravel_pytree` order.
    """

    def init(params: PyTree) -> GaussNewtonState:
        dtype = ravel_pytree(params)[0].dtype
        return GaussNewtonState(jnp.asarray(damping, dtype), jnp.asarray(jnp.inf, dtype))

    def update(
        gradient: PyTree, state: Any, params: PyTree = None, **functions: Any
    ) -> tuple[PyTree, GaussNewtonState]:
        if "linearize" not in functions:
            raise ValueError("Gauss-Newton needs a loss with the methods residuals and linearize, as a PINN's has.")
        flat, unravel = ravel_pytree(params)
        residuals, jacobian = functions["linearize"](params)
        with jax.default_matmul_precision("highest"):
            found = _descend(lambda step: functions["residuals"](unravel(flat + step)), residuals, jacobian.T, state)
        return unravel(found.step), GaussNewtonState(found.damping, found.cost)

    return optax.GradientTransformationExtraArgs(init, update)


def _descend(
    residuals_after: Callable[[Step], Residuals], residuals: Residuals, gradients: Gradients, state: GaussNewtonState
) -> _Try:
    """Raises λ until a step lowers the cost."""
    problem = DampedProblem.of(gradients)
    cost = residuals @ residuals
    least_damping = float(jnp.finfo(cost.dtype).eps) ** _DAMPING_POWER

    def attempt(last: _Try) -> _Try:
        improve = problem.solver(last.damping)
        plain_step = improve(jnp.zeros_like(last.step), residuals)
        promised = cost - jnp.sum((residuals + plain_step @ gradients) ** 2)

        def correct(_: Integer, carry: tuple[Step, Step, Scalar]) -> tuple[Step, Step, Scalar]:
            step, best_step, best_cost = carry
            at_end = residuals_after(step)
            is_better = at_end @ at_end < best_cost
            best_step = jnp.where(is_better, step, best_step)
            best_cost = jnp.where(is_better, at_end @ at_end, best_cost)
            return improve(step, at_end), best_step, best_cost

        _, step, new_cost = jax.lax.fori_loop(0, _PASSES, correct, (plain_step, last.step, cost))
        factor = jnp.where(cost - new_cost > _GOOD_GAIN * promised, _ON_SUCCESS, _ON_MEDIOCRE)
        factor = jnp.where(new_cost < cost, factor, _ON_FAILURE)
        return _Try(step, new_cost, jnp.clip(factor * last.damping, least_damping, 1 / least_damping), last.count + 1)

    def unfinished(last: _Try) -> Any:
        return (last.cost >= cost) & (last.count < _MAX_TRIES)

    start = _Try(jnp.zeros(len(gradients), cost.dtype), cost, state.damping, 0)
    return jax.lax.while_loop(unfinished, attempt, start)


class DampedProblem(NamedTuple):
    """The linear problem min |r + J s|² + λ |s|², ready to be solved for any λ and r.

    Attributes:
        gradients: Jᵀ.
        gram: The smaller of JᵀJ and JJᵀ, of which only the lower triangle is filled; None if it is small.
        scale: That matrix's largest diagonal entry.
    """

    gradients: Gradients
    gram: Float[jax.Array, "size size"] | None
    scale: Scalar

    @classmethod
    def of(cls, gradients: Gradients) -> "DampedProblem":
        wide = _wide(gradients)
        if len(wide) <= _SMALL:
            return cls(gradients, None, jnp.sum(wide**2, axis=1).max())
        gram = _lower_gram(wide)
        return cls(gradients, gram, gram.diagonal().max())

    def solver(self, relative_damping: Scalar) -> Callable[[Step, Residuals], Step]:
        """The function from a step s, and the residuals at its end, to a better step. From s = 0 it gives the solution.

        Repeating it is iterative refinement where the residuals are linear, and the chord method where they are not.
        """
        damping = relative_damping * self.scale + jnp.finfo(self.scale.dtype).tiny
        factor = (self._lower_factor(damping), True)
        weights, rows = self.gradients.shape

        def in_weight_space(step: Step, residuals: Residuals) -> Step:
            return step - cho_solve(factor, self.gradients @ residuals + damping * step)

        def in_residual_space(step: Step, residuals: Residuals) -> Step:
            return -self.gradients @ cho_solve(factor, residuals - step @ self.gradients)

        return in_weight_space if weights <= rows else in_residual_space

    def _lower_factor(self, damping: Scalar) -> Float[jax.Array, "size size"]:
        """L with L Lᵀ = Gram matrix + λ I. Where λ would drown in that matrix's rounding, it comes from QR."""
        wide = _wide(self.gradients)
        identity = jnp.eye(len(wide), dtype=wide.dtype)

        def by_qr() -> jax.Array:
            return jnp.linalg.qr(jnp.concatenate([wide, jnp.sqrt(damping) * identity], axis=1).T, mode="r").T

        def by_cholesky() -> jax.Array:
            return jax.lax.linalg.cholesky(self.gram + damping * identity, symmetrize_input=False)

        if self.gram is None:
            return by_qr()
        roundoff = jnp.finfo(wide.dtype).eps * self.scale
        return jax.lax.cond(damping > _CHOLESKY_ROUNDOFFS * roundoff, by_cholesky, by_qr)


def _wide(gradients: Gradients) -> Float[jax.Array, "size longer"]:
    weights, rows = gradients.shape
    return gradients if weights <= rows else gradients.T


def _lower_gram(matrix: Float[jax.Array, "size longer"]) -> Float[jax.Array, "size size"]:
    """The lower triangle of `matrix` times its transpose. XLA has no symmetric product, so this goes by blocks."""
    size = len(matrix)
    ends = [size * (block + 1) // _BLOCKS for block in range(_BLOCKS)]
    strips = [matrix[start:end] @ matrix[:end].T for start, end in zip([0, *ends], ends, strict=False)]
    return jnp.concatenate([jnp.pad(strip, ((0, 0), (0, size - strip.shape[1]))) for strip in strips])
