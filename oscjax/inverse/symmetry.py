"""Changes of the constants that leave the equation as it is."""

from collections.abc import Iterator

import numpy as np

from oscjax.inverse.dimensions import Dimensions
from oscjax.inverse.matching import generic
from oscjax.inverse.model import Model
from oscjax.inverse.paths import Path
from oscjax.optimize.covariance import covariance

_POINTS = 256


def require_separable(model: Model, t: np.ndarray, dimensions: Dimensions) -> None:
    """Raises `ValueError` if some constants can change together without changing the equation or its conditions."""
    if len(model.names) < 2:
        return
    rng, theta = np.random.default_rng(0), generic(dimensions, t)
    x = dimensions.state * rng.uniform(-1, 1.5, (_POINTS, len(dimensions.state)))
    slopes = model.slopes(rng.choice(t, _POINTS), x, theta).by_constants * theta
    rows = np.vstack([slopes.reshape(-1, len(theta)), model.initial(theta)[1] * theta])
    rows = rows[np.isfinite(rows).all(axis=1) & rows.any(axis=1)]
    rows /= abs(rows).max(axis=1, keepdims=True)
    # The place of a switch has no slope here, though the data may well show it.
    if len(rows) > 2 * len(theta) and (tied := covariance(rows, rcond=1e-12).free & rows.any(axis=0)).any():
        raise ValueError(
            f"No data can separate {model.listed(tied)}: they can change together and leave the equation as it is. "
            "Give one of them a value in params, or write the equation with fewer constants."
        )


def conventional(model: Model, path: Path, dimensions: Dimensions) -> Path:
    """Of the constants that give the same equation, those that are positive, with phases from -π to π.

    A guess sets another sign, or the middle of that range.
    """
    rows = np.linspace(0, len(path.x) - 1, _POINTS).astype(int)
    guess = np.nan_to_num(model.guess)

    def effect(values: np.ndarray) -> np.ndarray:
        theta = model.values(values)
        f = model.slopes(path.grid.t[rows], path.x[rows], theta).f
        return np.vstack([f, np.resize(model.initial(theta)[0], f.shape[1])[None]])

    values = model.values(path.theta)
    base = effect(values)

    def same(other: np.ndarray) -> bool:
        close = abs(effect(other) - base) <= 1e-9 * abs(base).max(axis=0)
        return bool(close.all())

    units = np.eye(len(values))
    phases = np.array([same(values + 2 * np.pi * unit) and not same(values + 2 * unit) for unit in units], bool)
    rank = np.where(np.isin(np.arange(len(values)), [wave.constant for wave in dimensions.waves]), 3, 1) * ~phases

    def wrapped(values: np.ndarray) -> np.ndarray:
        turned = np.where(phases, guess + np.angle(np.exp(1j * (values - guess))), values)
        return np.where(turned == model.clipped(turned), turned, values)

    def faults(values: np.ndarray) -> float:
        wrong = (values < 0) != (guess < 0)
        return rank @ wrong if (values == model.clipped(values)).all() else np.inf

    values = wrapped(values)
    for index in np.argsort(-rank, kind="stable"):
        if rank[index] and (values[index] < 0) != (guess[index] < 0):
            options = map(wrapped, _flips(values, index, phases))
            values = next((other for other in options if faults(other) < faults(values) and same(other)), values)
    return path._replace(theta=model.values(values))


def _flips(values: np.ndarray, index: int, phases: np.ndarray) -> Iterator[np.ndarray]:
    """`values` with one sign changed, alone and with each change of another constant that might make up for it."""
    flipped = np.where(np.arange(len(values)) == index, -values, values)
    yield flipped
    for other in np.delete(np.arange(len(values)), index):
        x = values[other]
        for new in (-x, x + np.pi, np.pi - x) if phases[other] else (-x,):
            yield np.where(np.arange(len(values)) == other, new, flipped)
