"""From a fit in scaled coordinates to values, errors and diagnostics in the caller's units."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oscjax.optimize.covariance import covariance
from oscjax.signals.evidence import Scored
from oscjax.signals.oscillation import Oscillation, StandardErrors, unflattened, wrapped
from oscjax.signals.wander import wandering


class Estimates(NamedTuple):
    """The fits of some signals, a row for each. `values` and `errors` are in the order of `Oscillation.parameters`.

    `remarks` is `[signals, 3, modes]`: each mode's alias, drift and signal-to-noise ratio.
    """

    values: Any
    errors: Any
    correlation: Any
    remarks: Any
    t0: Any
    onset: Any
    modes: Any
    converged: Any
    r_squared: Any
    noise: Any
    chi_squared: Any
    samples: Any
    dof: Any
    structured: Any
    outliers: Any
    faults: Any
    searched: Any

    @property
    def sizes(self) -> tuple[int, int]:
        """The room for terms of the trend, and for modes."""
        modes = self.remarks.shape[-1]
        return self.values.shape[-1] - 2 - 4 * modes, modes


def failed(count: int, degree: int, modes: int) -> Estimates:
    """Rows for signals that have no fit."""
    size = degree + 2 + 4 * modes
    shapes = {
        "values": (size,),
        "errors": (size,),
        "correlation": (size, size),
        "remarks": (3, modes),
        "searched": (2,),
    }
    kinds: dict[str, type] = dict.fromkeys(("modes", "samples", "dof", "outliers", "faults"), int)
    kinds |= {"converged": bool, "structured": bool}
    return Estimates(
        *(
            np.zeros(count, kinds[name]) if name in kinds else np.full((count, *shapes.get(name, ())), np.nan)
            for name in Estimates._fields
        )
    )


def gathered(parts: Sequence[tuple[Any, Estimates]], count: int, degree: int = 0, modes: int = 0) -> Estimates:
    """`count` rows from parts, each with the rows that it fills, padded to the most terms and modes of any."""
    degree, modes = (int(most) for most in np.max([(degree, modes), *(part.sizes for _, part in parts)], axis=0))
    whole = failed(count, degree, modes)
    blank = np.r_[np.zeros(degree + 2), np.repeat([np.nan, 0, np.nan, np.nan], modes)]
    whole.values[:, degree + 2 :] = blank[degree + 2 :]
    for rows, part in parts:
        rows, (own_degree, own) = np.atleast_1d(rows), part.sizes
        places = np.r_[
            : own_degree + 1, degree + 1, (degree + 2 + modes * np.arange(4)[:, None] + np.arange(own)).ravel()
        ]
        whole.values[rows], whole.errors[rows], whole.correlation[rows] = blank, 0, 0
        whole.values[np.ix_(rows, places)], whole.errors[np.ix_(rows, places)] = part.values, part.errors
        whole.correlation[np.ix_(rows, places, places)] = part.correlation
        whole.remarks[rows, :, :own] = part.remarks
        for target, source in zip(whole[4:], part[4:], strict=True):
            target[rows] = source
    return whole


def oscillation(rows: Estimates, xp: Any = np, **fields: Any) -> Oscillation:
    """The result that holds these estimates."""
    named, modes = rows._asdict(), rows.sizes[1]
    values, errors = unflattened(named.pop("values"), modes), unflattened(named.pop("errors"), modes)
    named |= zip(("alias", "drift", "snr"), xp.moveaxis(named.pop("remarks"), -2, 0), strict=True)
    frequency, decay, first = values["frequency"], values["decay"], rows.sizes[0] + 2
    linked = rows.correlation[..., first : first + modes, first + 3 * modes :].diagonal(axis1=-2, axis2=-1)
    with np.errstate(all="ignore"):
        a, b = errors["frequency"] / frequency, errors["decay"] / decay
        quality = abs(np.pi * frequency / decay) * xp.sqrt(abs(a * a + b * b - 2 * linked * a * b))
        stderr = StandardErrors(**errors, period=a / frequency, quality=xp.where(decay == 0, 0, quality))
    return Oscillation(inputs=("t",), stderr=stderr, **values, **named, **fields)


def origin(first: float, last: float) -> float:
    """t0: 0 where the fitted stretch contains it, else the stretch's start."""
    return 0.0 if first <= 0 <= last else first


def estimated(
    best: Scored, aliases: Sequence[float], drifts: Sequence[float], structured: bool, outliers: int
) -> Estimates:
    """The one row for a fit."""
    fit, shape, record, times = best.fit, best.shape, best.fit.record, best.fit.record.times
    energies = best.energies * ~wandering(best)
    count, first, order = len(shape.modes), shape.degree + 2, np.lexsort((-best.energies, -energies))
    t = times.t
    t0 = origin(float(t[shape.start] if shape.start else record.faults.min(initial=t[0])), float(t[-1]))
    if shape.start and t[shape.start - 1] <= 0 < t0:  # The strike came after the last quiet sample, or with it.
        t0 = 0.0
    x0, (frequency, decay), (a, b) = (t0 - times.first) / times.span, fit.rates, (fit.cosines, fit.sines)
    size = np.hypot(a, b)
    fade, safe = np.exp(-decay * (x0 - fit.anchors)), np.where(size > 0, size, 1)
    real = np.array([mode.real for mode in shape.modes], bool)
    phase = wrapped(2 * np.pi * (frequency * x0 % 1) - np.arctan2(b * ~real, a))

    # The derivatives of the public parameters by the inner ones: linear, then frequencies, then decays.
    change = np.zeros((first + 4 * count, fit.linear + 2 * count))
    change[: first - 1, : first - 1] = _powers(shape.degree, x0)
    change[first - 1, first - 1 : shape.baseline] = 1
    baseline = change[:first, : fit.linear] @ fit.coefficients
    f, amplitude, angle, g = first + count * np.arange(4)[:, None] + order.argsort()
    by_a, by_b, by_f, by_g = shape.baseline + count * np.arange(4)[:, None] + np.arange(count)
    change[f, by_f] = change[g, by_g] = 1
    change[amplitude, by_a], change[amplitude, by_b] = a / safe, b / safe * ~real
    change[amplitude, by_g] = size * (fit.anchors - x0)
    change[angle, by_a], change[angle, by_b] = b / safe**2 * ~real, -a / safe**2 * ~real
    change[angle, by_f] = 2 * np.pi * x0

    dof = round(record.count) - shape.size
    variance = record.sigma**2 if record.sigma else fit.cost / max(dof, 1)
    change, inner = change[:, fit.kept], covariance(fit.jacobian, rcond=1e-13)
    matrix = change @ inner.matrix @ change.T
    spread = np.sqrt(abs(matrix.diagonal()))
    correlation = matrix / np.where(spread > 0, spread, 1) / np.where(spread > 0, spread, 1)[:, None]
    errors = np.where((change[:, inner.free] != 0).any(axis=1), np.inf, spread * math.sqrt(variance))

    rate, ones = np.float64(1 / times.span), np.ones(count)
    units = np.r_[record.scale * rate ** np.arange(first - 1), record.scale]
    units = np.r_[units, rate * ones, record.scale * fade[order], ones, rate * ones]
    values = units * np.r_[baseline, frequency[order], size[order], phase[order], decay[order]]
    values[0] += record.centre
    weights = record.weights**2
    total = weights @ (record.y - weights @ record.y / weights.sum()) ** 2
    row = Estimates(
        values=values,
        errors=errors * units,
        correlation=correlation,
        remarks=np.array([rate * np.array(aliases), drifts, np.sqrt(energies / variance)])[:, order],
        t0=t0,
        onset=t[shape.start] if shape.start else -np.inf,
        modes=count,
        converged=fit.converged or best.exact,
        r_squared=max(1 - fit.cost / total, 0.0) if total > 0 else 1.0,
        noise=record.scale * math.sqrt(fit.cost / max(dof, 1)),
        chi_squared=fit.cost * np.float64(1 / record.sigma if record.sigma else record.scale) ** 2,
        samples=len(t),
        dof=dof,
        structured=structured,
        outliers=outliers,
        faults=len(record.faults),
        searched=np.array(times.band) * rate,
    )
    return Estimates(*(np.asarray(field)[None] for field in row))


@functools.lru_cache(maxsize=16)
def _powers(degree: int, x0: float) -> np.ndarray:
    """The matrix from coefficients of Legendre's polynomials of 2x - 1 to those of powers of x - x0."""
    legendre = np.polynomial.legendre
    derivatives = (legendre.legder(np.eye(degree + 1), power, scl=2) for power in range(degree + 1))
    return np.array([legendre.legval(2 * x0 - 1, c) / math.factorial(power) for power, c in enumerate(derivatives)])
