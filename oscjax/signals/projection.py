"""The best fit of a model of given shape, by variable projection (Golub and Pereyra 1973, with Kaufman's Jacobian).

    y = Σ p_j P_j(2x - 1) + [x < onset] jump + [x >= onset] Σ exp(-g (x - x_g)) (a cos 2πfx + b sin 2πfx)

P_j are Legendre's polynomials, and x_g is the end of the record where the mode is largest. Only f and g are searched:
the rest is linear. One pass over the samples gives the triangular factor R of the columns

    [ P_0 … P_degree, jump, cosines, sines | x cosines, x sines, further P_j | y ],

and R alone gives the linear parameters, the cost, the Jacobian, and what one more parameter would gain.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oscjax.optimize.levenberg import least_squares
from oscjax.signals.recording import Recording

_ROWS_AT_ONCE = 2048
_MOST_GROWTH = 300.0  # E-foldings: more would overflow the square of an amplitude.


class Mode(NamedTuple):
    """`fixed` holds the frequency still. A `real` mode, at frequency 0 or the Nyquist frequency, has no sine."""

    frequency: float
    decay: float = 0.0
    damped: bool = False
    fixed: bool = False
    real: bool = False


class Shape(NamedTuple):
    """The modes, the degree of the trend, and the first sample that rings."""

    modes: tuple[Mode, ...] = ()
    degree: int = 0
    start: int = 0

    def without(self, index: int) -> "Shape":
        """The same less one mode."""
        return self._replace(modes=self.modes[:index] + self.modes[index + 1 :])

    def plus(self, *modes: Mode) -> "Shape":
        """The same with more modes."""
        return self._replace(modes=self.modes + modes)

    def changing(self, index: int, mode: Mode) -> "Shape":
        """The same with `mode` in the place of another."""
        return self._replace(modes=(*self.modes[:index], mode, *self.modes[index + 1 :]))

    @property
    def baseline(self) -> int:
        """The number of linear parameters that belong to no mode."""
        return self.degree + 1 + (self.start > 0)

    @property
    def free(self) -> np.ndarray:
        """Which of the frequencies, then of the decays, are searched."""
        return np.array([not (m.fixed or m.real) for m in self.modes] + [m.damped for m in self.modes], bool)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.baseline + sum(2 - m.real + (not (m.fixed or m.real)) + m.damped for m in self.modes)


@dataclasses.dataclass(eq=False)
class Fit:
    """A shape with its best linear parameters. `spare` is the number of further polynomials in R."""

    record: Recording
    shape: Shape
    spare: int = 0
    converged: bool = True
    evaluations: int = 1

    def __post_init__(self) -> None:
        count = len(self.shape.modes)
        self.rates = np.array([[m.frequency for m in self.shape.modes], [m.decay for m in self.shape.modes]])
        self.anchors = np.where(self.rates[1] < 0, 1.0, self.record.times.x[self.shape.start])
        self.linear = linear = self.shape.baseline + 2 * count
        self.upper = upper = self._factor()
        diagonal = abs(upper.diagonal()[:linear])
        sound = np.isfinite(upper).all() and (diagonal > 1e-11 * abs(upper[:linear, :linear]).max(axis=0)).all()
        self.coefficients = np.linalg.solve(upper[:linear, :linear], upper[:linear, -1]) if sound else np.zeros(linear)
        self.left = upper[linear:, -1] if sound else np.full(len(upper) - linear, np.inf)
        self.cost = float(self.left @ self.left)
        self.cosines: np.ndarray = self.coefficients[self.shape.baseline :][:count]
        self.sines: np.ndarray = self.coefficients[self.shape.baseline + count :]

    def waves(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """`[2, modes, x]`: the cosines and sines under their envelopes, before the onset too."""
        out = np.empty((2, len(self.anchors), len(x))) if out is None else out
        turns = self.rates[0][:, None] * x
        half = np.tan(np.pi * (turns - np.rint(turns)))  # One vectorised call in the place of two that are not.
        size = 1 / (1 + half * half)
        if self.rates[1].any():
            size *= np.exp(np.clip(self.rates[1][:, None] * (self.anchors[:, None] - x), -100, 100))
        np.multiply(1 - half * half, size, out=out[0])
        np.multiply(2 * half, size, out=out[1])
        return out

    def blocks(self) -> Iterator[np.ndarray]:
        """The weighted columns, as rows, for a few samples at a time."""
        record, (modes, degree, start), count = self.record, self.shape, len(self.shape.modes)
        first, linear = self.shape.baseline, self.linear
        for low in range(0, len(record.y), _ROWS_AT_ONCE):
            rows = slice(low, low + _ROWS_AT_ONCE)
            x, quiet = record.times.x[rows], max(start - low, 0)
            block = np.empty((linear + 2 * count + self.spare + 1, len(x)))
            polynomials = record.polynomials[:, rows]
            block[: degree + 1], block[-1] = polynomials[: degree + 1], record.y[rows]
            block[linear + 2 * count : -1] = polynomials[degree + 1 : degree + 1 + self.spare]
            if start:
                block[degree + 1] = np.arange(len(x)) < quiet
            waves = self.waves(x, block[first:linear].reshape(2, count, len(x)))
            waves[:, :, :quiet] = 0
            for index, mode in enumerate(modes):
                if mode.real:
                    waves[1, index] = 0
            np.multiply(block[first:linear], x, out=block[linear : linear + 2 * count])
            block *= record.weights[rows]
            yield block

    def _factor(self) -> np.ndarray:
        count = len(self.shape.modes)
        width = self.linear + 2 * count + self.spare + 1
        upper = np.zeros((width, width))
        for index, mode in enumerate(self.shape.modes):  # A missing sine is held at 0.
            upper[index, self.linear - count + index] = mode.real
        if len(self.record.y) > 4 * _ROWS_AT_ONCE:  # The normal equations are faster, where they lose nothing.
            gram = sum((block @ block.T for block in self.blocks()), upper.T @ upper)
            norms = np.sqrt(gram.diagonal()) + 1e-300
            unit = gram / norms / norms[:, None]
            unit[range(self.linear, width - 1), range(self.linear, width - 1)] += 1e-13
            if np.isfinite(unit).all() and np.linalg.eigvalsh(unit)[0] > 1e-14:
                factor = np.linalg.cholesky(unit).T
                if min(factor.diagonal()[: self.linear].min(), np.linalg.norm(factor[self.linear :, -1])) > 1e-3:
                    return factor * norms
        for block in self.blocks():
            upper = np.asarray(np.linalg.qr(np.concatenate([upper.T, block], axis=1).T, "r"))
        return upper

    @functools.cached_property
    def slopes(self) -> np.ndarray:
        """The model's derivatives by each frequency and then each decay, in the coordinates of R."""
        count, first = len(self.anchors), self.shape.baseline
        cos, sin, x_cos, x_sin = (self.upper[:, first + i * count : first + (i + 1) * count] for i in range(4))
        a, b = self.cosines, self.sines
        by_decay = self.anchors * (a * cos + b * sin) - (a * x_cos + b * x_sin)
        return np.concatenate([2 * np.pi * (b * x_cos - a * x_sin), by_decay], axis=1)

    @property
    def kept(self) -> np.ndarray:
        """Which of the linear parameters, the frequencies and the decays are fitted."""
        return np.concatenate([np.ones(self.linear, bool), self.shape.free])

    @property
    def jacobian(self) -> np.ndarray:
        """The model's derivatives by those, in the coordinates of R."""
        return np.concatenate([self.upper[:, : self.linear], self.slopes], axis=1)[:, self.kept]

    @functools.cached_property
    def residuals(self) -> np.ndarray:
        """The weighted data less the model."""
        return np.concatenate([block[-1] - self.coefficients @ block[: self.linear] for block in self.blocks()])

    @property
    def parts(self) -> np.ndarray:
        """`[R's rows, modes]`: each mode in the coordinates of R, so that a column's square is its energy."""
        weighted = self.upper[:, self.shape.baseline : self.linear] * self.coefficients[self.shape.baseline :]
        return weighted.reshape(len(weighted), 2, -1).sum(axis=1) if self.shape.modes else weighted

    def ringing(self, index: int | slice = slice(None)) -> np.ndarray:
        """The unweighted sum of some modes at every sample, before the onset too."""
        x, weights = self.record.times.x, np.zeros((2, len(self.anchors)))
        weights[:, index] = self.cosines[index], self.sines[index]
        pieces = np.split(x, range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE))
        return np.concatenate([np.tensordot(weights, self.waves(piece)) for piece in pieces])


def limits(record: Recording, shape: Shape) -> np.ndarray:
    """`[2, 2 * modes]`: the lowest and highest value of each frequency, then of each decay."""
    x = record.times.x
    soon, late = x[min(shape.start + 2, len(x) - 1)] - x[shape.start], 1 - x[max(len(x) - 3, 0)]
    decays = -min(2 / max(late, 1 / len(x)), _MOST_GROWTH), 3 / max(soon, 1 / len(x) / 1e3)
    return np.repeat([record.times.band, decays], len(shape.modes), axis=0).T


def refined(record: Recording, shape: Shape, spare: int = 0, tol: float = 1e-3, steps: int = 30) -> Fit:
    """The nearest optimum from `shape`, within `tol` in χ², with the frequencies inside the band."""
    free = shape.free
    rates = np.array([m.frequency for m in shape.modes] + [m.decay for m in shape.modes])
    low, high = limits(record, shape)[:, free]

    @functools.lru_cache(maxsize=4)
    def at(point: bytes) -> Fit:
        rates[free] = np.frombuffer(point).clip(low, high)
        pairs = zip(shape.modes, *rates.reshape(2, -1).tolist(), strict=True)
        return Fit(record, shape._replace(modes=tuple(Mode(f, g, *mode[2:]) for mode, f, g in pairs)), spare)

    def linearize(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit = at(point.tobytes())
        jacobian = -fit.slopes[fit.linear :, free]
        slope = fit.left @ jacobian
        return fit.left, jacobian * ~(((point <= low) & (slope > 0)) | ((point >= high) & (slope < 0)))

    point, converged = rates[free].clip(low, high), True
    for _ in range(2 if free.any() else 0):  # Once more from the limit, if the first search went past one.
        end = least_squares(
            lambda point: at(point.tobytes()).left,
            point,
            linearize=linearize,
            host=True,
            steps=steps,
            tol=tol / len(record.y),
            damping=1e-4,
        )
        point, converged = end.params.clip(low, high), bool(end.converged)
        if (point == end.params).all():
            break
    fit = at(point.tobytes())
    fit.converged = converged and math.isfinite(fit.cost)
    fit.evaluations = at.cache_info().misses
    return fit
