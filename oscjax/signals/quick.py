"""A first pass over evenly sampled signals: it settles those that are plainly one mode in white noise.

Its tests are stricter than those of the thorough search, which gets every signal that fails one.
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from oscjax.core import precision
from oscjax.signals.estimates import Estimates, origin
from oscjax.signals.evidence import (
    CORRELATION_PENALTY,
    is_structured,
    mode_penalty,
    outlying,
    parameter_penalty,
    trend_penalty,
)
from oscjax.signals.kernel import Found, Lattice, fit_many
from oscjax.signals.options import Options
from oscjax.signals.oscillation import wrapped
from oscjax.signals.recording import FILLED, Unfittable, sampling, usable
from oscjax.signals.signals import Signals

_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 1 << 15
_SAMPLES_AT_ONCE = {"cpu": 1 << 13, "accelerator": 1 << 21}
_WORTH_COMPILING = 64  # Signals, unless one steady mode is asked for.


def planned(given: Signals, options: Options) -> "Plan | None":
    """The first pass for these signals, if it applies and is worth compiling."""
    plain = options.modes in (1, None) and not (options.trend or options.frequencies or options.robust)
    worth = len(given.y) >= _WORTH_COMPILING or (options.modes == 1 and options.damped is False)
    if not (plain and worth and len(given.t) == 1):
        return None
    kept = np.flatnonzero(usable(given.t[0], options))
    if not _FEWEST_SAMPLES <= len(kept) <= _MOST_SAMPLES:
        return None
    try:
        plan = Plan(given, options, kept[np.argsort(given.t[0, kept])])
    except Unfittable:
        return None
    return plan if plan.times.unambiguous and np.diff(plan.places).all() else None


class Plan:
    """The signals, with the samples `kept` in order of time, and their `places` on a lattice."""

    def __init__(self, given: Signals, options: Options, kept: np.ndarray) -> None:
        self.given, self.options, self.kept = given, options, kept
        self.times = times = sampling(given.t[0, kept], options, given.eps[0])
        self.places = np.rint(times.x * times.steps).astype(int)
        self.t0, self.length = origin(times.first, float(times.t[-1])), precision.padded_size(times.steps + 1, 32)

    def run(self) -> Iterator[tuple[np.ndarray, Estimates]]:
        """The signals that are settled, a block at a time, with their estimates."""
        lattice, damped, count = self._lattice(), self.options.damped, len(self.given.y)
        most = _SAMPLES_AT_ONCE["cpu" if jax.default_backend() in ("cpu", "tpu") else "accelerator"]
        size = 1 if count == 1 else max(min(most // self.length, 64 if count <= 256 else most), 1)
        block = size * max((1 << 19) // (size * self.length), 1)
        for first in range(0, count, block):
            rows = np.arange(first, min(first + block, count))
            for decaying in (False, True) if damped is None else (damped,):
                with np.errstate(all="ignore"):
                    settled, estimates = self._fitted(lattice, rows, size, decaying)
                if settled.any():
                    yield rows[settled], estimates if settled.all() else Estimates(*(f[settled] for f in estimates))
                rows = rows[~settled]
                if len(rows) < size // 16 + 1:
                    break

    def _lattice(self) -> Lattice:
        times, options = self.times, self.options
        x = np.ones(self.length)
        x[self.places] = times.x
        powers = range(0 if options.damped is False else max((self.length // 16).bit_length() // 2, 1))
        decays = np.array([0.0, *(6 * 4.0**power for power in powers), *(-6 * 4.0**power for power in powers[:2])])
        return Lattice(
            x=x - (self.t0 - times.first) / times.span,
            steps=float(times.steps),
            band=np.array(times.band),
            decays=decays,
            envelopes=np.exp(np.maximum(-decays[:, None] * (x - (decays[:, None] < 0)), -20)),
            polynomials=np.cos(np.arange(1, options.degree + 1)[:, None] * np.arccos(2 * x - 1)),
        )

    def _fitted(self, lattice: Lattice, rows: np.ndarray, size: int, damped: bool) -> tuple[np.ndarray, Estimates]:
        """Which of these signals are settled, and the estimates of all."""
        given, count = self.given, len(rows)
        y, weights, unit = given.y[rows].take(self.kept, axis=1), np.ones((1, len(self.kept))), None
        if given.sigma is not None:
            weights = 1 / given.sigma[rows if len(given.sigma) > 1 else [0]].take(self.kept, axis=1)
        high, low = y.max(axis=1, keepdims=True), y.min(axis=1, keepdims=True)
        if not (np.isfinite(high - low).all() and np.isfinite(weights).all()):
            known = np.isfinite(y + weights)
            y, weights = np.where(known, y, np.nan), np.where(known, weights, 0)
            high, low = np.fmax.reduce(y, axis=1, keepdims=True), np.fmin.reduce(y, axis=1, keepdims=True)
            y = np.where(known, y, low)
        samples = np.zeros(count, int) + np.count_nonzero(weights, axis=1)
        if given.sigma is not None:
            largest = weights.max(axis=1, keepdims=True)
            mean = largest * np.sqrt(
                np.sum((weights / largest) ** 2, axis=1, keepdims=True) / samples[: len(weights), None]
            )
            weights, unit = weights / mean, (1 / mean / (high - low))[:, 0]
        found = self._compiled(lattice, (y - low) / (high - low), weights, size, damped)
        settled = self._settled(found, samples, damped)
        if len(weights) > 1 or samples[0] < len(self.kept):  # t0 follows the first sample that is there.
            settled &= (weights[:, 0] > 0) & (weights[:, -1] > 0)
        return settled, self._estimates(found, samples, low[:, 0], (high - low)[:, 0], unit)

    def _compiled(self, lattice: Lattice, y: np.ndarray, weights: np.ndarray, size: int, damped: bool) -> Found:
        def spread(values: np.ndarray, size: int) -> np.ndarray:
            padded = np.zeros((len(values) + -len(values) % size, self.length))
            full = len(self.places) == self.times.steps + 1
            padded[: len(values), slice(len(self.places)) if full else self.places] = values
            return padded.reshape(-1, size, self.length)

        chunks = spread(y, size)
        shares = spread(weights, size) if len(weights) > 1 else [spread(weights, 1)[0, 0]] * len(chunks)

        def fitted(index: int) -> Found:
            with precision.float64():
                return fit_many(lattice, chunks[index], shares[index], damped)

        parts = [fitted(0)]  # This one compiles. XLA gives so small a program one core, so threads run the rest.
        if len(chunks) > 1:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8) if jax.default_backend() == "cpu" else 1) as pool:
                parts += pool.map(fitted, range(1, len(chunks)))
        return Found(*(np.concatenate(field)[: len(y)] for field in zip(*parts, strict=True)))

    def _settled(self, found: Found, samples: np.ndarray, damped: bool) -> np.ndarray:
        options, times, degree = self.options, self.times, self.options.degree
        variance, frequency = found.cost / (samples - 4 - damped), found.params[:, 1]
        penalty, needed = parameter_penalty(len(self.kept)), mode_penalty(times, 0.0)
        width = 0.75 + (abs(found.params[:, 4]) / 4 if damped else 0)
        peaks = found.peaks / variance[:, None]
        checks = [
            found.converged,
            samples > max(FILLED * times.steps, _FEWEST_SAMPLES - 1),
            (frequency > np.maximum(times.band[0], width))
            & (frequency < np.minimum(times.band[1], times.steps / 2 - width)),
            found.cost > 1e-10 * found.total,
            found.energy > 2 * found.peaks[:, 0],
            (samples - 5 - damped) * np.log(found.total / found.cost) > 1.2 * (needed + penalty * damped),
            found.largest < (outlying(len(self.kept)) - 0.5) ** 2 * variance,
        ]
        if options.modes is None:
            checks += [peaks[:, 0] < needed - 2, peaks.max(axis=1) < needed + 3]
        if options.modes is None or options.damped is not False:
            checks.append(samples * found.correlation**2 < CORRELATION_PENALTY)
        gains = -samples[:, None] * np.log1p(-found.extras.cumsum(axis=1) / found.cost[:, None])
        checks.append((gains[:, :degree] < 0.95 * trend_penalty(samples.min(), np.arange(1, degree + 1))).all(axis=1))
        if options.damped is None and damped:
            checks.append(found.params[:, 4] ** 2 > 2 * penalty * variance * found.inverse[:, 4, 4])
        elif options.damped is None:
            checks.append(found.extras[:, -1] < 0.6 * penalty * variance)
        if damped:
            checks.append(abs(found.params[:, 4]) < min(times.steps / 8, 100))
        return np.logical_and.reduce(checks)

    def _estimates(
        self, found: Found, samples: np.ndarray, low: np.ndarray, scale: np.ndarray, unit: np.ndarray | None
    ) -> Estimates:
        (count, size), rate = found.params.shape, 1 / self.times.span
        dof, places = samples - size, np.array([0, 2, 3, 4, 5][:size])
        variance = found.cost / dof if unit is None else unit**2
        values, errors, correlation = np.zeros((count, 6)), np.zeros((count, 6)), np.zeros((count, 6, 6))
        spread = np.sqrt(found.inverse.diagonal(axis1=1, axis2=2))
        values[:, places], errors[:, places] = found.params, spread * np.sqrt(variance)[:, None]
        correlation[:, places[:, None], places] = found.inverse / spread[:, None] / spread[:, :, None]
        amplitude = scale * np.exp(values[:, 3])
        values[:, 3], values[:, 4] = 1, wrapped(values[:, 4])
        units = np.full((count, 6), rate)
        units[:, 0], units[:, 3], units[:, 4] = scale, amplitude, 1
        values *= units
        values[:, 0] += low
        remarks = np.full((count, 3, 1), np.nan)
        remarks[:, 1, 0], remarks[:, 2, 0] = 0, np.sqrt(found.energy / variance)
        return Estimates(
            values=values,
            errors=errors * units,
            correlation=correlation,
            remarks=remarks,
            t0=np.full(count, self.t0),
            onset=np.full(count, -math.inf),
            modes=np.ones(count, int),
            converged=found.converged,
            r_squared=1 - found.cost / found.total,
            noise=scale * np.sqrt(found.cost / dof),
            chi_squared=found.cost * (scale if unit is None else 1 / unit) ** 2,
            samples=samples,
            dof=dof,
            structured=is_structured(self.times, samples, found.correlation, found.peaks[:, 0] * dof / found.cost),
            outliers=np.zeros(count, int),
            faults=np.zeros(count, int),
            searched=np.array([self.times.band]).repeat(count, axis=0) * rate,
        )
