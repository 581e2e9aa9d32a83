"""A network's own estimate of its error. A small residual does not prove a small error, so the error is solved for.

If u has the residual r, its error e obeys the linearised problem L e = -r. That is solved by linear least squares, at
points that the network has not seen, for a second network that is linear in its weights (compare Wang and Lai's
multi-stage networks, 2024). The second network is the sum of

- u's own derivative along a direction in its weights, which has u's layers and shocks in the right places, and
- a layer of fixed sines, for what a small network cannot express.

u + e is a better solution than u. How much better is judged on further points, from the residual that it leaves.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import AnyArray, Scalar
from oscjax.core.records import Record
from oscjax.networks.activations import sine
from oscjax.numerics.sampling import low_discrepancy
from oscjax.pinn.growth import unseen_growth
from oscjax.pinn.losses import Loss, PinnBatch, ResidualGroup, Weights, flat_rows
from oscjax.pinn.operators import DifferentialOperator, Function, Point, moved

PerUnknown = Float[AnyArray, " unknowns"]

MAX_SENSITIVITY = 1e8  # A problem that magnifies a residual more than this has a free mode, as far as can be told.
FREE_MODE = (
    "The conditions do not fix one solution, or cannot be met: the problem has a mode that changes no residual, as at "
    "a resonance or with a condition missing. Add or change a condition."
)
SOLVED_LOSS = 1e-6  # About a network whose loss is higher, a free mode may be the network's and not the problem's.
_MAX_DIRECTIONS = 1200  # The cost grows as the square of the weights. Of a larger network, half this many take part.
_FREQUENCY_SPACING = 1.2  # Radians over half an axis. Below π, the sines can express functions that are not periodic.
_DAMPING_POWER = 0.8  # The least damping is this power of the precision: 3e-13 in float64.
_MIN_EXPLAINED = 0.1  # The share of the residual that e is taken to explain, where it explains less.
_RESAMPLINGS = 3  # Only the order of their scatter matters.
_VANISHING = 1e-3  # An unknown above this share of its expected size is not zero, however large its error.
_DATA_ANCHOR = 1e-3  # The weight with which measured points hold e at zero, where no condition does.


class Corrected(Record):
    """The function u + e of one point's coordinates, as a pytree.

    Attributes:
        loss, weights: They give u.
        direction: e is u's derivative along this, if it is not None,
        amplitudes: plus the sines with these amplitudes.
    """

    loss: Loss
    weights: Weights
    direction: Weights | None
    amplitudes: Float[AnyArray, "sines unknowns"]

    @classmethod
    def by_nothing(cls, loss: Loss, weights: Weights, sines: int = 0) -> "Corrected":
        """u itself."""
        direction = jax.tree.map(jnp.zeros_like, weights)
        amplitudes = jnp.zeros((sines, len(loss.unknowns)))
        return cls(loss=loss.replace(handover=None), weights=weights, direction=direction, amplitudes=amplitudes)

    def __call__(self, *point: Scalar) -> jax.Array:
        return jnp.stack(self.terms_at(self.loss.values, jnp.stack(point)))

    def terms_at(self, operator: DifferentialOperator, point: Point) -> list[jax.Array]:
        """An operator's terms: u's, their derivatives along the direction, and the sines'."""

        def of_weights(weights: Weights) -> list[jax.Array]:
            return operator.term_values(self.loss.function(weights), point)

        if self.direction is None:
            totals = of_weights(self.weights)
        else:
            values, changes = jax.jvp(of_weights, (self.weights,), (self.direction,))
            totals = [value + change for value, change in zip(values, changes, strict=True)]
        count = len(self.amplitudes)
        if count:
            for index, term in enumerate(operator.terms):
                sines = _sines(self.loss, count, moved(point, term.point), term.orders)
                totals[index] += sines @ self.amplitudes[:, term.unknown]
        return totals


class Estimate(NamedTuple):
    """What is known of a network's error. All sizes are each unknown's largest over the box.

    Attributes:
        corrected: u + e.
        magnitude: That of u.
        correction: That of e.
        remainder: An estimate of the error of u + e.
        sensitivity: The largest error, in each unknown's typical size, that a scaled residual of norm 1 can cause.
    """

    corrected: Corrected
    magnitude: PerUnknown
    correction: PerUnknown
    remainder: PerUnknown
    sensitivity: Scalar


def relative(errors: PerUnknown, magnitude: PerUnknown, typical: PerUnknown | float = np.inf) -> Scalar:
    """The `error` of a solution.

    An unknown that is mostly error is measured as one that is zero, provided that it is far below both the largest
    unknown and the `typical` size that the problem gives it. Otherwise it is merely small, and wrong.
    """
    is_mostly_error = errors >= magnitude / 2
    is_negligible = (magnitude < _VANISHING * magnitude.max()) & (magnitude < _VANISHING * typical)
    return (errors / error_scales(magnitude, is_mostly_error & is_negligible)).max()


def estimate(
    loss: Loss,
    weights: Weights,
    batches: PinnBatch,
    held_out: PinnBatch,
    *,
    sines: int,
    tangents: bool = True,
    damping: Scalar = None,
) -> Estimate:
    """Solves for the error. It is a pure JAX function.

    Args:
        loss: The loss, which must have a term for each condition unless there are no `sines`.
        weights: Its trained weights, without frozen collections.
        batches: Where the error's equation is taken, in parts along a first axis, which bounds the memory.
        held_out: Where the result is judged.
        sines: The size of the layer of sines.
        tangents: Whether the network's own derivatives take part.
        damping: Keeps e's weights small, relative to the largest column. By default it is near rounding.
    """
    flat, unravel = ravel_pytree(weights)
    columns = _moving_weights(loss, weights, flat.size) if tangents else np.zeros(0, int)
    loss = _anchored(loss, weights)

    def corrected(coefficients: jax.Array) -> Corrected:
        direction = unravel(jnp.zeros_like(flat).at[columns].set(coefficients[: len(columns)])) if tangents else None
        amplitudes = coefficients[len(columns) :].reshape(sines, len(loss.unknowns))
        return Corrected.by_nothing(loss, weights).replace(direction=direction, amplitudes=amplitudes)

    def mean_residual(coefficients: jax.Array) -> Scalar:
        function = corrected(coefficients)
        params = loss.arguments(jax.tree.map(jnp.add, weights, function.direction) if tangents else weights)
        return abs(flat_rows([group.residuals(function, params) for group in loss.groups(held_out)])).mean()

    def values(coefficients: jax.Array) -> jax.Array:
        on_boundary = [jnp.asarray(loss.bounds, float).T] if loss.region is None else held_out.patch_points
        probes = jnp.concatenate([held_out.points, *on_boundary])
        return jax.vmap(lambda point: corrected(coefficients)(*point))(probes)

    with jax.default_matmul_precision("highest"):
        residuals, matrix = jax.lax.map(functools.partial(_linearized, loss, weights, columns, sines), batches)
        parts = len(residuals)
        fit = _least_squares(matrix / parts**0.5, residuals / parts**0.5, len(columns), damping)
        without_and_with = jnp.stack([jnp.zeros_like(fit.solution), fit.solution])
        before, after = jax.lax.map(mean_residual, without_and_with)
        all_values = jax.lax.map(values, jnp.concatenate([without_and_with, fit.resampled, fit.response[None]]))
    changes = abs(all_values[1:] - all_values[:1]).max(axis=1)
    correction = changes[0]
    scatter = changes[1:-1].mean(axis=0)
    response = changes[-1]

    # The residual that is left is taken to cause errors in the same proportion as the part that e explains. That is
    # cautious, since it varies faster. Its values at the points also act on e as noise.
    left = jnp.where(before > 0, after / before, 0)
    remainder = correction * left / jnp.maximum(1 - left, _MIN_EXPLAINED) + scatter
    remainder *= unseen_growth(loss, weights)
    sensitivity = (response / loss.trial.size).max()
    return Estimate(corrected(fit.solution), abs(all_values[0]).max(axis=0), correction, remainder, sensitivity)


def _moving_weights(loss: Loss, weights: Weights, size: int) -> np.ndarray:
    """The flat indices of the weights that e may change. Constants that were learnt from data stay as reported."""
    constants = sum(np.size(leaf) for leaf in jax.tree.leaves(weights["constants"]))  # They come first.
    others = np.arange(constants, size)
    if len(others) > _MAX_DIRECTIONS:
        others = np.sort(np.random.default_rng(0).choice(others, _MAX_DIRECTIONS // 2, replace=False))
    return others if loss.data is not None else np.concatenate([np.arange(constants), others])


def _anchored(loss: Loss, weights: Weights) -> Loss:
    """The error is the distance from a solution of the equation. Data, with their noise, only say from which."""
    if loss.data is None:
        return loss
    points, measured = loss.data
    own = jax.vmap(lambda point: loss.function(weights)(*point))(jnp.asarray(points, float))
    return loss.replace(
        data=(points, jnp.where(jnp.isnan(measured), jnp.nan, own)), data_factors=_DATA_ANCHOR / loss.trial.size
    )


def _linearized(
    loss: Loss, weights: Weights, columns: np.ndarray, sines: int, batch: PinnBatch
) -> tuple[Float[jax.Array, " rows"], Float[jax.Array, "rows coefficients"]]:
    """The residuals, and their derivatives by the second network's weights."""
    blocks = []
    if len(columns):
        residuals, jacobian = loss.linearize(weights, batch)
        blocks.append(jacobian if len(columns) == jacobian.shape[1] else jacobian[:, columns])
    else:
        residuals = loss.residuals(weights, batch)
    if sines:
        function = loss.function(weights)
        params = loss.arguments(weights)
        blocks.append(flat_rows([_on_sines(loss, group, function, params, sines) for group in loss.groups(batch)]))
    return residuals, jnp.concatenate(blocks, axis=1)


def _on_sines(
    loss: Loss, group: ResidualGroup, function: Function, params: dict[str, jax.Array], count: int
) -> Float[jax.Array, "points rows sines*unknowns"]:
    """The linearised operator, applied to each sine in each unknown."""
    terms = group.operator.terms
    is_owner = np.equal.outer([term.unknown for term in terms], np.arange(len(loss.unknowns))).astype(np.int8)

    def at_point(point: jax.Array, factors: jax.Array) -> jax.Array:
        coefficients = factors[:, None] * group.operator.jacobian(function, point, params)
        derivatives = jnp.stack([_sines(loss, count, moved(point, term.point), term.orders) for term in terms])
        by_unknown = (derivatives[:, :, None] * is_owner[:, None, :]).reshape(len(terms), -1)
        return coefficients @ by_unknown

    return jax.vmap(at_point)(group.points, group.factors)


def _sines(loss: Loss, count: int, point: jax.Array, orders: tuple[int, ...] = ()) -> Float[jax.Array, " sines"]:
    """A derivative of `count` sines at one point. Their frequencies fill a cube, with a sine and a cosine for each."""
    axes = len(point)
    unit = low_discrepancy(count // 2 + 1, axes)[1:]
    highest = _FREQUENCY_SPACING * (count / 2**axes) ** (1 / axes)
    frequencies = highest * np.hstack([unit[:, :1], 2 * unit[:, 1:] - 1])  # k and -k give the same pair.
    bounds = jnp.asarray(loss.bounds, point.dtype)
    wavenumbers = jnp.asarray(np.repeat(frequencies, 2, axis=0), point.dtype) / (jnp.diff(bounds, axis=1).T / 2)
    quarter_turns = np.arange(count) % 2 + sum(orders)
    values = sine(wavenumbers @ (point - bounds.mean(axis=1)) + jnp.asarray(np.pi / 2 * quarter_turns, point.dtype))
    for axis, order in enumerate(orders):
        values *= wavenumbers[:, axis] ** order
    return values


class _Fit(NamedTuple):
    """Coefficients of the second network.

    Attributes:
        solution: Those of e.
        resampled: How they change when the residuals that are left get random signs: the wild bootstrap (Wu, 1986).
        response: How they change under independent residuals of variance 1.
    """

    solution: Float[jax.Array, " coefficients"]
    resampled: Float[jax.Array, "samples coefficients"]
    response: Float[jax.Array, " coefficients"]


def _least_squares(
    matrix: Float[jax.Array, "parts rows coefficients"],
    residuals: Float[jax.Array, "parts rows"],
    tangents: int,
    damping: Scalar,
) -> _Fit:
    """The coefficients that cancel the residuals best, by damped QR."""
    count = matrix.shape[-1]
    matrix = matrix.reshape(-1, count)
    norms = jnp.linalg.norm(matrix, axis=0)
    # The network's columns share one scale, so that a weight that does almost nothing is not moved without bound.
    norms = jnp.where(np.arange(count) < tangents, norms[:tangents].max(initial=0), norms)
    norms = jnp.where(norms > 0, norms, 1)

    def damped_factor(rows: jax.Array, damping: Scalar) -> jax.Array:
        """R of the QR factors, with Qᵀr as its last column."""
        penalty = damping * jnp.eye(count, count + 1, dtype=rows.dtype)
        return jnp.linalg.qr(jnp.concatenate([rows, penalty]), mode="r")[:count]

    least_damping = float(jnp.finfo(matrix.dtype).eps) ** _DAMPING_POWER
    matrix = matrix / norms[None]
    residuals = residuals.ravel()
    factor = damped_factor(jnp.column_stack([matrix, residuals]), least_damping)
    damped = factor if damping is None else damped_factor(factor, damping)
    solution = -solve_triangular(damped[:, :count], damped[:, count])

    # With A = QR, residuals r move the coefficients by R⁻¹R⁻ᵀAᵀr. If r is white noise, then so is R⁻ᵀAᵀr.
    random = np.random.default_rng(0)
    signs = random.choice(np.array([-1, 1], np.int8), (len(residuals), _RESAMPLINGS))
    forces = matrix.T @ (signs * (residuals + matrix @ solution)[:, None])
    noise = jnp.asarray(random.normal(size=count), matrix.dtype)
    right_sides = jnp.column_stack([solve_triangular(factor[:, :count], forces, trans="T"), noise])
    changes = solve_triangular(factor[:, :count], right_sides).T / norms[None]
    return _Fit(solution / norms, changes[:-1], changes[-1])
