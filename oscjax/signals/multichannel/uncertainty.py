"""The covariance of a fit to several channels: classical for the whitened residuals, if these prove to be white.

Otherwise it is the sandwich estimator, with a term for each real part of each whitened channel.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.arrays import TINY
from oscjax.optimize.channel_noise import real_rows
from oscjax.optimize.covariance import inverse_root, noise_gain
from oscjax.optimize.separable import Mixing, information
from oscjax.signals.multichannel.candidates import AnyModel, Candidate, Model, Projection
from oscjax.signals.whiteness import residual_tests

_EXACT_SHARE = 0.25  # Whitened residuals have a smaller variance only where rounding has set their weights.
_MIN_ELLIPTICITY_CHI_SQUARED = 10.0  # Circular noise reaches it once in 150 records.


class Uncertainty(NamedTuple):
    """The covariance is `root` `root`ᵀ, for the rates, the coefficients, and any imaginary parts of these."""

    root: Float[np.ndarray, "parameters parameters"]
    correlated: bool
    heteroscedastic: bool


class _RealPart(NamedTuple):
    """One real series in a whitened channel: the real part of that channel times `rotation`."""

    channel: int
    rotation: Inexact[np.ndarray, " #samples"]
    residuals: Float[np.ndarray, " samples"]
    level: Float[np.ndarray, " samples"]


def parameters_of(projection: Projection[AnyModel]) -> Float[np.ndarray, " parameters"]:
    """In the order of the covariance."""
    return np.concatenate([projection.model.rates, real_rows(projection.coefficients).ravel()])


def coefficients_in(
    points: Float[np.ndarray, "points parameters"], model: Model
) -> Inexact[np.ndarray, "points channels linear"]:
    """The coefficients in some vectors of that order."""
    shape = (len(points), model.channels.parts, len(model.target), model.basis.shape[1])
    parts = points[:, len(model.rates) :].reshape(shape)
    return parts[:, 0] + 1j * parts[:, 1] if model.channels.parts == 2 else parts[:, 0]


def uncertainty_of(best: Candidate[AnyModel], positions: Float[np.ndarray, " samples"]) -> Uncertainty:
    """`positions` are the samples' times or frequencies, along which the noise may change."""
    projection = best.projection
    channels = best.model.channels
    mixing = projection.weighting.mixing
    linearised = projection.linearisation()
    root = inverse_root(information(linearised, mixing))
    variance = projection.cost / max(best.dof, 1)  # Of each real part of a whitened residual.
    correlated = False
    is_exact = projection.cost < _EXACT_SHARE * channels.size
    heteroscedastic = projection.weighting.varies and not is_exact

    doubtful = [] if channels.is_white or is_exact else list(_parts_that_are_not_white(best, positions))
    if doubtful:
        middle = np.eye(len(root))
        columns = linearised.columns()
        loadings = linearised.all_loadings() @ root
        for part in doubtful:
            rows, directions = _rows_of(part, columns, loadings, mixing)
            present = np.flatnonzero(part.residuals)
            gain = noise_gain(rows[present], part.residuals[present], part.level[present], positions[present])
            white = rows.T @ rows
            own_variance = part.residuals @ part.residuals / max(len(present) - np.trace(white), 1)
            middle += directions @ (gain.matrix * own_variance / variance - white) @ directions.T
            correlated |= bool(gain.correlated)
            heteroscedastic |= bool(gain.heteroscedastic)
        variances, axes = np.linalg.eigh(middle)
        root = root @ axes * np.sqrt(abs(variances))

    if channels.sigmas is not None:  # The error bars set the noise's overall size, and the residuals only its form.
        variance /= chi_squared(best) / max(best.dof, 1) + TINY
    return Uncertainty(root * math.sqrt(variance), correlated, heteroscedastic)


def chi_squared(best: Candidate[AnyModel]) -> float:
    """The sum of the squared residuals, over the error bars if there are any, and else in the caller's units."""
    channels = best.model.channels
    residuals = best.projection.residuals * best.projection.weighting.deviations
    factors = channels.scales if channels.sigmas is None else 1 / channels.sigmas
    return float(np.vecdot(residuals, residuals).real @ factors**2)


def _parts_that_are_not_white(best: Candidate[AnyModel], positions: np.ndarray) -> Iterator[_RealPart]:
    """Those that are correlated, vary in size, or are larger than the other part of their complex values."""
    projection = best.projection
    mixing = projection.weighting.mixing
    whitened = mixing @ projection.residuals
    signals = mixing @ (best.model.channels.values - projection.misfit())
    for channel, (residuals, signal) in enumerate(zip(whitened, signals, strict=True)):
        is_present = residuals != 0
        count = int(is_present.sum())
        level = abs(signal) if np.iscomplexobj(signal) else signal
        rotations, is_elliptic = _principal_axes(residuals, signal)
        for rotation in rotations if count else ():
            part = _RealPart(channel, rotation, (rotation * residuals).real, level)
            tests = residual_tests(part.residuals, count, [positions * is_present, abs(level) * is_present])
            if is_elliptic or tests.fails_whiteness or count * tests.correlation**2 > math.log(count):
                yield part


def _principal_axes(residuals: np.ndarray, signal: np.ndarray) -> tuple[list[np.ndarray], bool]:
    """The rotations that turn each axis of the noise's ellipse to the real one, and whether it is clearly no circle.

    The ellipse is either fixed, as with unequal amplifiers, or turns with the signal, as with phase noise.
    """
    if not np.iscomplexobj(residuals):
        return [np.ones(1)], False
    frames = [np.ones(1), np.exp(-1j * np.angle(signal))]
    moments = [np.sum((frame * residuals) ** 2) for frame in frames]
    clearer = int(np.argmax(np.abs(moments)))
    rotation = frames[clearer] * np.exp(-0.5j * np.angle(moments[clearer]))
    ellipticity = abs(moments[clearer]) / (np.vdot(residuals, residuals).real + TINY)
    return [rotation, 1j * rotation], len(residuals) * ellipticity**2 > _MIN_ELLIPTICITY_CHI_SQUARED


def _rows_of(
    part: _RealPart,
    columns: Inexact[np.ndarray, "#channels columns samples"],
    loadings: Inexact[np.ndarray, "channels columns parameters"],
    mixing: Mixing,
) -> tuple[Float[np.ndarray, "samples rank"], Float[np.ndarray, "parameters rank"]]:
    """The part's rows of the Jacobian, in the few orthonormal directions of the parameters that they depend on."""
    shares = mixing[part.channel]
    if len(columns) == 1:
        own_columns = columns[0]
        own_loadings = np.tensordot(shares, loadings, 1)
    else:
        sources = np.flatnonzero(shares)
        own_columns = np.concatenate(columns[sources])
        own_loadings = np.concatenate(shares[sources, None, None] * loadings[sources])
    if np.iscomplexobj(own_columns):
        rotated = own_columns * part.rotation
        own_columns = np.concatenate([rotated.real, -rotated.imag])
        own_loadings = np.concatenate([own_loadings.real, own_loadings.imag])
    directions, triangle = np.linalg.qr(own_loadings.T)
    return (triangle @ own_columns).T, directions
