"""The least-squares problem of the true solution: its residuals, their Jacobian and the covariance."""

import functools

import numpy as np

from oscjax.inverse.shooting import TOLERANCE, Shooting, Shot
from oscjax.optimize.covariance import Covariance, covariance
from oscjax.optimize.levenberg import LeastSquares, least_squares

_JUMPS = 10.0  # The weight of a jump between stretches, beside that of all the data of one.
_NEAR = 20  # Steps of a difference within which the slopes change by only a few parts in a thousand.
_RCOND = 3e-7  # Central differences blur smaller singular values.


class Objective:
    """The residuals of all stretches: misfits, then jumps plus their `targets`. It remembers its last shots."""

    def __init__(self, shooting: Shooting) -> None:
        self.shooting, self.stretches, data = shooting, shooting.stretches, shooting.data
        self.joins = [
            i for i, stretch in enumerate(self.stretches[1:]) if stretch.recording == self.stretches[i].recording
        ]
        self.sizes = np.reshape([self.stretches[i + 1].sizes for i in self.joins], (-1, len(self.stretches[0].free)))
        signal = sum(np.nansum((data.spreads / r.sigma + 0 * r.values) ** 2) for r in data.recordings)
        self.weights = _JUMPS * np.sqrt(signal / len(self.stretches)) / self.sizes
        self.floor = TOLERANCE * np.sqrt(signal * data.count)  # So that data without noise also come to an end.
        self.targets = np.zeros(self.sizes.shape)
        self.steps = [1e-6 * shooting.scales[stretch.columns] for stretch in self.stretches]
        self.known: tuple[np.ndarray, list[Shot]] | None = None
        self._shots = functools.lru_cache(maxsize=2)(self._fire)

    def _fire(self, z: bytes) -> list[Shot]:
        return [self.shooting.shot(stretch, np.frombuffer(z)[stretch.columns]) for stretch in self.stretches]

    def shots(self, z: np.ndarray) -> list[Shot]:
        return self._shots(z.tobytes())

    def jumps(self, shots: list[Shot]) -> np.ndarray:
        return np.reshape([shots[i].last - shots[i + 1].first for i in self.joins], self.sizes.shape)

    def residuals(self, z: np.ndarray) -> np.ndarray:
        shots = self.shots(z)
        jumps = self.weights * (self.jumps(shots) + self.targets)
        return np.concatenate([*(shot.misfits.ravel() for shot in shots), jumps.ravel(), [self.floor]])

    def slopes(self, z: np.ndarray) -> list[Shot]:
        """Those of the last call still serve if z has hardly moved since."""
        near = self.known is not None and all(
            (abs(z - self.known[0])[stretch.columns] <= _NEAR * steps).all()
            for stretch, steps in zip(self.stretches, self.steps, strict=True)
        )
        if self.known is None or not near:
            parts = zip(self.stretches, self.shots(z), self.steps, strict=True)
            self.known = z.copy(), [self.shooting.slopes(s, z[s.columns], shot, steps) for s, shot, steps in parts]
        return self.known[1]

    def blocks(self, z: np.ndarray) -> list[np.ndarray]:
        """`[J, r]` for each channel, with each stretch's rows reduced by QR, and then for the jumps."""
        shots, slopes = self.shots(z), self.slopes(z)

        def placed(block: np.ndarray, columns: np.ndarray) -> np.ndarray:
            wide = np.zeros((len(block), len(z) + 1))
            wide[:, columns] = block
            return wide

        def reduced(index: int, channel: int) -> np.ndarray:
            rows = np.column_stack([slopes[index].misfits[:, channel], shots[index].misfits[:, channel]])
            return placed(
                np.asarray(np.linalg.qr(rows, "r")) if len(rows) else rows, np.append(self.stretches[index].columns, -1)
            )

        channels = range(len(self.shooting.data.channels))
        blocks = [np.vstack([reduced(index, channel) for index in range(len(shots))]) for channel in channels]
        jumps = np.zeros((*self.sizes.shape, len(z) + 1))
        for row, i in enumerate(self.joins):
            before, after = self.stretches[i].columns, self.stretches[i + 1].columns
            jumps[row] = placed(slopes[i].last, before) - placed(slopes[i + 1].first, after)
        jumps[..., -1] = self.jumps(shots) + self.targets
        return [*blocks, (self.weights[..., None] * jumps).reshape(-1, len(z) + 1)]

    def linearize(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, rows = self.shooting.solver.model, np.vstack(self.blocks(z))
        p, r, jacobian = len(model.names), rows[:, -1], rows[:, :-1]
        jacobian[:, :p] *= ~model.pinned(z[:p], r @ jacobian[:, :p])
        return r, jacobian

    def descend(self, z: np.ndarray, steps: int) -> LeastSquares:
        """Levenberg-Marquardt, until a step would move z by less than 0.003 of a standard error."""
        tol = 1e-5 / self.shooting.data.count
        return least_squares(
            self.residuals, z, linearize=self.linearize, host=True, steps=steps, tol=tol, damping=1e-12
        )

    def covariance(self, z: np.ndarray, variances: np.ndarray) -> Covariance:
        """A⁻¹ (Σ variance JᵀJ) A⁻¹ with A = Σ JᵀJ over channels, which is right whatever each one's noise."""
        *blocks, jumps = (block[:, :-1] for block in self.blocks(z))
        jacobian = np.vstack([*blocks, 3 * jumps, np.zeros((len(z), len(z)))])
        unseen = np.linalg.norm(jacobian, axis=0) * self.shooting.scales < 1e-9 * self.floor / TOLERANCE
        inverse, free = covariance(jacobian * ~unseen, rcond=_RCOND)
        roots = (
            np.vstack([np.sqrt(variance) * block for variance, block in zip(variances, blocks, strict=True)]) @ inverse
        )
        return Covariance(roots.T @ roots, free)
