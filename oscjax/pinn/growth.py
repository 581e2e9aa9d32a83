"""How fast errors grow along a window of time.

Where they grow a great deal, a smooth function can have a tiny residual although the true solution leaves it, and the
second network of `accuracy` cannot follow the difference. An ODE's march shortens such a window. A PDE's estimated
error is multiplied by the growth that the second network may have missed.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Scalar, finite_or_zero, namespace
from oscjax.equations.analysis.forms import Term
from oscjax.pinn.conditions import state_terms
from oscjax.pinn.losses import Loss, Weights
from oscjax.pinn.windows import initial_time

MAX_EXPONENT = 8.0  # In one window of the march: a factor of 3,000, which its second network follows to many digits.
_SEEN_EXPONENT = 12.0  # A PDE's second network follows this much. What it sees of more falls as the excess squared.
_PROBES = 64
_QUANTILE = 0.9  # Of the probes' exponents. In a thin front, diffusion undoes what frozen coefficients predict.
_LARGEST_EXPONENT = 40.0  # No error survives it, and float32 still holds its exponential squared.
_SQUARINGS = 60  # Enough for a matrix whose norm is 1e9.

Coefficients = Float[AnyArray, "points equations terms"]  # Those of the linearised equations.


def ode_growth_exponent(loss: Loss, coefficients: Coefficients, length: float) -> float:
    """A window's signed `length` times the real part of the eigenvalue that grows fastest along it.

    It is the median over the points, which leaves out an end at which the equation is singular.
    """
    eigenvalues = np.linalg.eigvals(length * _companion_matrices(loss, coefficients))
    return float(np.median(eigenvalues.real.max(axis=1, initial=0)))


def unseen_growth(loss: Loss, weights: Weights) -> Scalar:
    """The factor by which a PDE's errors may grow along its window, beyond what the second network sees."""
    if loss.time is None or len(loss.axes) == 1:  # On one axis, the second network's sines follow far more.
        return 1.0
    if set(state_terms(loss.orders, loss.time)).isdisjoint(loss.equation.terms):
        return 1.0
    bounds = jnp.asarray(loss.bounds, float)
    start = initial_time(loss) if loss.handover is None else loss.handover.time
    to_ends = bounds[loss.time] - start
    length = to_ends[abs(to_ends).argmax()]

    function = loss.function(weights)
    params = loss.arguments(weights)
    probes = loss.replace(bounds=bounds).spread(_PROBES)
    coefficients = jax.vmap(lambda point: loss.equation.jacobian(function, point, params))(probes)
    matrices = length * _companion_matrices(loss, jax.lax.stop_gradient(coefficients))
    exponent = jnp.quantile(jax.vmap(_spectral_abscissa)(matrices), _QUANTILE)
    return jnp.exp(jnp.maximum(exponent - _SEEN_EXPONENT, 0)) ** 2


def _companion_matrices(loss: Loss, coefficients: Coefficients) -> Float[AnyArray, "points state state"]:
    """A of e' = A e at each point, for an error e in the state that is the same all over space."""
    xp = namespace(coefficients)
    time = loss.time
    assert time is not None

    def of_order(unknown: int, order: int) -> Term:
        orders = tuple(order if axis == time else 0 for axis in range(len(loss.axes)))
        return Term(unknown, orders, (None,) * len(loss.axes))

    def columns(terms: list[Term]) -> AnyArray:
        selection = np.array([[own == term for term in terms] for own in loss.equation.terms], np.int8)
        return finite_or_zero(coefficients) @ selection

    state = state_terms(loss.orders, time)
    highest = [of_order(unknown, orders[time]) for unknown, orders in enumerate(loss.orders)]
    highest_by_state = finite_or_zero(-xp.linalg.pinv(columns(highest), rtol=0) @ columns(state))
    identity = xp.broadcast_to(xp.eye(len(state)), (len(coefficients), len(state), len(state)))
    rates = [(state + highest).index(of_order(term.unknown, term.orders[time] + 1)) for term in state]
    return xp.concatenate([identity, highest_by_state], axis=1)[:, np.array(rates, int)]


def _spectral_abscissa(matrix: Float[jax.Array, "state state"]) -> Scalar:
    """Roughly the largest real part of an eigenvalue, from 0 to `_LARGEST_EXPONENT`. JAX has no `eigvals` on a TPU.

    exp(A) - I comes from scaling and squaring. The traces of exp(A) and its square are sums of the eigenvalues'
    exponentials, and a complex pair cannot cancel in both.
    """
    excess = jax.lax.fori_loop(0, _SQUARINGS, lambda _, x: 2 * x + x @ x, matrix * 0.5**_SQUARINGS)
    exponential = jnp.eye(len(matrix)) + excess
    radius = jnp.maximum(abs(jnp.trace(exponential)), jnp.sqrt(abs(jnp.trace(exponential @ exponential))))
    return jnp.clip(jnp.nan_to_num(jnp.log(radius), nan=_LARGEST_EXPONENT), 0, _LARGEST_EXPONENT)
