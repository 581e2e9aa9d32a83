"""A sweep as lines on a polynomial background, in the form that the fits of `multichannel` take.

Complex values and powers are linear in each sensor's coefficients, which are eliminated. A magnitude is the root of a
power, so there the coefficients are among the rates.
"""

import dataclasses
import functools
import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Inexact

from oscjax.core.arrays import TINY
from oscjax.optimize.separable import Rates, best_coefficients, combination
from oscjax.signals.multichannel.candidates import Coefficients, Projection, widened
from oscjax.signals.multichannel.channels import Channels
from oscjax.signals.penalties import outlier_threshold, parameter_penalty
from oscjax.signals.resonance.lines import (
    GAUSSIAN,
    LORENTZIAN,
    NARROW_SHAPES,
    Lines,
    ripple_exponent,
    ripple_waves,
    signed_root,
)
from oscjax.signals.resonance.sweep import Sweep

BROAD_HALF_WIDTH = 0.2  # In u. A broader line resembles a polynomial.
_MAX_POSITION = 4.0  # In u. A pole further out is a polynomial within the sweep.
_MAX_HALF_WIDTH = 10.0  # Likewise.
_MAX_RESONANT_HALF_WIDTH = 4.0  # A sweep that covers less of a line shows only a background.
_MIN_HALF_WIDTH = 0.01  # Of the finest step.
_MIN_NATURAL = 1e-6  # In u, for an oscillator's frequency, by which its line is divided.
_WIDE_SWEEP = 3.0  # The centre over the half span of a sweep of one octave.
_FALSE_ALARM_RATE = 0.002  # The share of sweeps of pure noise in which a line is found.
_TRIALS_PER_SAMPLE = 6.0  # The independent chances that noise has of a line, over all positions and widths.
_MIN_MAGNITUDE = 1e-7  # Of the largest. No instrument sees further down.
_MIN_ROOT_SHARE = 0.03  # Of the magnitudes nearby. It bounds the slope of the root, which is infinite at zero power.


class Form(NamedTuple):
    """The discrete choices in a model.

    Attributes:
        shape: That of all lines.
        degree: The background's, or -1 for none.
        sign: 1 if the phase falls through a resonance, as with exp(+iωt), and -1 if it rises.
        delayed: Whether each sensor's complex values turn in proportion to the frequency.
        asymmetric: Whether the lines of a power or a magnitude have Fano's asymmetry.
        raised: Whether a constant is added to each sensor's magnitudes.
        glitches: The samples that are set aside.
    """

    shape: str = LORENTZIAN
    degree: int = 0
    sign: int = 1
    delayed: bool = False
    asymmetric: bool = False
    raised: bool = False
    glitches: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class ResonanceModel:
    """For complex values or powers.

    Attributes:
        poles: The lines' positions in u, and the logarithms of their half widths.
        local: Each sensor's own rates: here its delay, in radians for each unit of u, if the form has one.
        ripples: Each sensor's standing waves, as `ripple_exponent` takes them.
    """

    sweep: Sweep
    form: Form
    poles: Float[np.ndarray, "2 lines"]
    local: Float[np.ndarray, "sensors own"]
    ripples: Float[np.ndarray, "sensors ripples 3"]

    def changed(self, reference: "Projection[Self] | None", poles: np.ndarray | None = None, **form: object) -> Self:
        """With other `poles` or another `form`, and with starting values that suit the fit `reference`."""
        new_form = self.form._replace(**form)  # type: ignore[arg-type]
        delays = self.local if self.form.delayed else np.zeros((len(self.local), 1))
        local = delays if new_form.delayed else delays[:, :0]
        model = type(self)(self.sweep, new_form, self.poles if poles is None else poles, local, self.ripples)
        return model.with_rates(model.rates.clip(*model.limits))

    def with_rates(self, rates: Rates) -> Self:
        return type(self)(self.sweep, self.form, *self.split(rates))

    def split(self, rates: Float[np.ndarray, "*points rates"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `poles`, `local` and `ripples` that some vectors begin with."""
        points = rates.shape[:-1]
        first_local = self.poles.size
        first_ripple = first_local + self.local.size
        return (
            rates[..., :first_local].reshape(points + self.poles.shape),
            rates[..., first_local:first_ripple].reshape(points + self.local.shape),
            rates[..., first_ripple : first_ripple + self.ripples.size].reshape(points + self.ripples.shape),
        )

    @property
    def channels(self) -> Channels:
        return self.sweep.channels

    @property
    def count(self) -> int:
        return self.poles.shape[1]

    @property
    def is_resonant(self) -> Bool[np.ndarray, " lines"]:
        """The lines that peak inside the sweep. The rest are background, as is one wider than it beside a narrower."""
        positions, half_widths = self.poles[0], np.exp(self.poles[1])
        is_overdamped = (self.form.shape not in NARROW_SHAPES) & (half_widths > positions + self.sweep.carrier)
        peaks = (abs(positions) <= 1) & (half_widths < _MAX_RESONANT_HALF_WIDTH) & ~is_overdamped
        return peaks & (half_widths <= max(half_widths[peaks].min(initial=np.inf), 1))

    @property
    def is_sharp(self) -> Bool[np.ndarray, " lines"]:
        """The resonances, but for broad ones beside a narrower. Those may stand for a background or a delay."""
        return self.is_resonant & (self.poles[1] <= max(math.log(BROAD_HALF_WIDTH), self.poles[1].min(initial=np.inf)))

    @property
    def is_unresolved(self) -> Bool[np.ndarray, " lines"]:
        """The lines that have at most one sample between their half-power points."""
        first, last = self.sweep.u.searchsorted(self.poles[0] + np.outer([-1, 1], np.exp(self.poles[1])))
        return (last - first <= 1) & (abs(self.poles[0]) <= 1)

    @property
    def weights(self) -> Float[np.ndarray, "#sensors samples"]:
        if not self.form.glitches:
            return self.channels.weights
        weights = self.channels.weights.copy()
        weights[:, self.form.glitches] = 0
        return weights

    @property
    def rates(self) -> Rates:
        return np.concatenate([self.poles.ravel(), self.local.ravel(), self.ripples.ravel()])

    @property
    def limits(self) -> tuple[Rates, Rates]:
        lowest = -_MAX_POSITION
        if self.form.shape not in NARROW_SHAPES:
            lowest = max(lowest, _MIN_NATURAL - self.sweep.carrier)
        log_widths = np.log([_MIN_HALF_WIDTH * self.sweep.finest_step, _MAX_HALF_WIDTH])
        ranges = np.array([(lowest, _MAX_POSITION), log_widths, (-np.inf, np.inf)])
        low, high = np.repeat(ranges, [self.count, self.count, self.local.size + self.ripples.size], axis=0).T
        return low, high

    @functools.cached_property
    def lines(self) -> Lines:
        positions, log_half_widths = self.poles[:, :, None]
        return Lines(self.form.shape, self.sweep.u - positions, positions + self.sweep.carrier, np.exp(log_half_widths))

    @functools.cached_property
    def _profiles(self) -> Inexact[np.ndarray, "kinds lines samples"]:
        """The complex lines; or the symmetric parts of their powers, and any asymmetric ones."""
        if self.sweep.scale == "complex":
            return self.lines.responses()[None]
        return self.lines.powers()[: 1 + self.form.asymmetric]

    @functools.cached_property
    def terms(self) -> Inexact[np.ndarray, "terms samples"]:
        """The background's polynomials, and then the lines."""
        profiles = self._profiles.reshape(-1, len(self.sweep.u))
        return np.concatenate([self.sweep.polynomials[: self.form.degree + 1], self._signed(profiles)])

    def _signed(self, values: np.ndarray) -> np.ndarray:
        return values if self.form.sign > 0 else values.conj()

    @functools.cached_property
    def gain(self) -> Inexact[np.ndarray, "#sensors #samples"]:
        """The derivative of the values by the sum of the terms."""
        return self.ripple * np.exp(-1j * self.local * self.sweep.u) if self.form.delayed else self.ripple

    def _as_sampled(self, values: np.ndarray) -> np.ndarray:
        return values if self.sweep.scale == "complex" else values.real

    @functools.cached_property
    def ripple(self) -> Inexact[np.ndarray, "#sensors #samples"]:
        """The factor that the standing waves put on the values."""
        if not self.ripples.size:
            return np.ones((1, 1))
        return np.exp(self._as_sampled(ripple_exponent(self.ripples, self.sweep.u)))

    @property
    def _has_gain(self) -> bool:
        return self.form.delayed or self.ripples.size > 0

    @functools.cached_property
    def basis(self) -> Inexact[np.ndarray, "#sensors linear samples"]:
        return self.terms * self.gain[:, None] if self._has_gain else self.terms[None]

    @property
    def target(self) -> Inexact[np.ndarray, "sensors samples"]:
        return self.channels.values

    def strengths(self, coefficients: Coefficients) -> Inexact[np.ndarray, "sensors terms"]:
        """The factors on the `terms`."""
        return coefficients

    def fitted(self, coefficients: Coefficients) -> Inexact[np.ndarray, "sensors samples"]:
        return combination(coefficients, self.basis)

    def levels(self, coefficients: Coefficients) -> Float[np.ndarray, "sensors samples"]:
        return abs(self.fitted(coefficients))

    def contribution(self, coefficients: Coefficients, line: int) -> Inexact[np.ndarray, "sensors samples"]:
        own = slice(self.form.degree + 1 + line, None, self.count)
        return self.strengths(coefficients)[:, own] @ self.terms[own] * self.gain

    def _pole_slopes(self, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of the sum of the terms by the `poles`: columns, and each sensor's loadings on them."""
        if self.sweep.scale == "complex":
            slopes = self._signed(self.lines.response_slopes(self._profiles[0]))
        else:
            slopes = self.lines.power_slopes(self._profiles)
        sensors = len(self.local)
        kinds = len(self._profiles)
        strengths = self.strengths(coefficients)[:, self.form.degree + 1 :].reshape(sensors, 1, kinds, self.count, 1)
        loadings = strengths * np.eye(self.poles.size).reshape(2, 1, self.count, self.poles.size)
        columns = kinds * self.poles.size
        return slopes.reshape(columns, len(self.sweep.u)), loadings.reshape(sensors, columns, self.poles.size)

    @staticmethod
    def _with_own_loadings(loadings: np.ndarray, own_rates: Float[np.ndarray, "sensors ..."]) -> np.ndarray:
        """For one more column for each of a sensor's own rates."""
        sensors, columns, rates = loadings.shape
        own = own_rates.size // sensors
        whole = np.zeros((sensors, columns + own, rates + own_rates.size), loadings.dtype)
        whole[:, :columns, :rates] = loadings
        whole[:, columns:, rates:] = np.eye(own_rates.size).reshape(sensors, own, own_rates.size)
        return whole

    def _with_ripples(
        self, columns: np.ndarray, loadings: np.ndarray, rippled: Inexact[np.ndarray, "sensors samples"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the derivatives by the `ripples`, of the values that these multiply."""
        if not self.ripples.size:
            return columns, loadings
        u = self.sweep.u
        waves = ripple_waves(self.ripples, u)
        sizes = self.ripples[..., 1:2] + 1j * self.ripples[..., 2:]
        of_exponent = np.stack([-1j * u * sizes * waves, waves, 1j * waves], axis=2).reshape(len(waves), -1, len(u))
        columns = np.concatenate([columns, self._as_sampled(of_exponent) * rippled[:, None]], axis=1)
        return columns, self._with_own_loadings(loadings, self.ripples)

    def slopes(self, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        slopes, loadings = self._pole_slopes(coefficients)
        if not self._has_gain:
            return slopes[None], loadings
        fitted = self.fitted(coefficients)
        columns = slopes * self.gain[:, None]
        if self.form.delayed:
            columns = np.concatenate([columns, -1j * self.sweep.u * fitted[:, None]], axis=1)
        return self._with_ripples(columns, self._with_own_loadings(loadings, self.local), fitted)

    @property
    def parameter_count(self) -> int:
        form = self.form
        each = form.degree + 1 + self.count * (1 + form.asymmetric) + form.raised + len(form.glitches)
        return self.channels.width * each + len(self.local) * form.delayed + self.poles.size + self.ripples.size

    @property
    def line_penalty(self) -> float:
        """The χ² that the best line in pure noise seldom reaches."""
        for_two_coefficients = 2 * math.log(_TRIALS_PER_SAMPLE * len(self.sweep.u) / _FALSE_ALARM_RATE)
        return widened(for_two_coefficients, 2, max(self.channels.width, 2))

    @functools.cached_property
    def penalty(self) -> float:
        form = self.form
        width = self.channels.width
        for_one = parameter_penalty(self.channels.size)
        penalty = self.count * self.line_penalty + (form.degree + 1 + form.raised) * widened(for_one, 1, width)
        penalty += len(form.glitches) * widened(outlier_threshold(self.channels.size) ** 2, 1, width)
        penalty += for_one * int(self.is_unresolved.sum())  # Other things being equal, such a line is a glitch.
        if form.shape == GAUSSIAN:
            penalty += for_one
        elif form.shape != LORENTZIAN:  # A Lorentzian is the likelier shape only in a narrow sweep.
            is_wide = self.sweep.carrier < _WIDE_SWEEP
            penalty += -for_one * bool(self.count) if is_wide else 2 * math.log(self.sweep.carrier / _WIDE_SWEEP)
        penalty += self.ripples.size // 3 * self.line_penalty  # The rate of each was picked from as many.
        if form.asymmetric and self.count:
            penalty += widened(for_one, 1, width * self.count)
        if form.delayed:  # A long delay was picked from many.
            penalty += widened(for_one, 1, len(self.local)) + 2 * float(np.log1p(abs(self.local) / np.pi).sum())
        return penalty


@dataclasses.dataclass(frozen=True, eq=False)
class MagnitudeModel(ResonanceModel):
    """`local` holds the factors on the terms of the power, and then any constant that is added to its root."""

    def changed(self, reference: "Projection[Self] | None", poles: np.ndarray | None = None, **form: object) -> Self:
        """The factors start from a linear fit to the squared magnitudes y², since √P - y = (P - y²) / (√P + y)."""
        model = super().changed(reference, poles, **form)
        keeps_constant = self.form.raised and model.form.raised
        constants = self.local[:, -1:] if keeps_constant else np.zeros((len(self.local), 1))
        roots = (self.channels.values - constants) / model.ripple
        weights = model.weights
        if reference is None:
            earlier = abs(roots).mean(axis=1, keepdims=True)
        else:
            earlier = abs(reference.model.magnitudes - constants) / model.ripple
            weights = weights / reference.weighting.deviations
        weights = weights / (earlier + abs(roots) + _MIN_MAGNITUDE)
        factors = best_coefficients(model.terms * weights[:, None], roots * abs(roots) * weights, np.eye(len(roots)))
        local = np.concatenate([factors, constants], axis=1) if model.form.raised else factors
        return type(self)(self.sweep, model.form, model.poles, local, model.ripples)

    def strengths(self, coefficients: Coefficients) -> Float[np.ndarray, "sensors terms"]:
        return self.local[:, : len(self.terms)]

    @functools.cached_property
    def _roots(self) -> Float[np.ndarray, "sensors samples"]:
        return signed_root(self.local[:, : len(self.terms)] @ self.terms)

    @property
    def magnitudes(self) -> Float[np.ndarray, "sensors samples"]:
        rippled = self._roots * self.ripple
        return rippled + self.local[:, -1:] if self.form.raised else rippled

    def fitted(self, coefficients: Coefficients) -> Float[np.ndarray, "sensors samples"]:
        return self.magnitudes

    @functools.cached_property
    def gain(self) -> Float[np.ndarray, "sensors samples"]:
        return 0.5 * self.ripple / np.maximum(abs(self._roots), _MIN_ROOT_SHARE * self.sweep.smoothed + _MIN_MAGNITUDE)

    @functools.cached_property
    def basis(self) -> Float[np.ndarray, "1 0 samples"]:
        return np.empty((1, 0, len(self.sweep.u)))

    @property
    def target(self) -> Float[np.ndarray, "sensors samples"]:
        return self.channels.values - self.magnitudes

    def contribution(self, coefficients: Coefficients, line: int) -> Float[np.ndarray, "sensors samples"]:
        own_power = super().contribution(coefficients, line) / (self.gain + TINY)
        return self._roots - np.sqrt(np.maximum(self._roots * abs(self._roots) - own_power, 0))

    def slopes(self, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        slopes, loadings = self._pole_slopes(coefficients)
        columns = np.concatenate([slopes, self.terms]) * self.gain[:, None]
        if self.form.raised:
            columns = np.concatenate([columns, np.ones_like(columns[:, :1])], axis=1)
        return self._with_ripples(columns, self._with_own_loadings(loadings, self.local), self._roots * self.ripple)


def background_model(sweep: Sweep, degree: int) -> ResonanceModel:
    """The model without lines."""
    kind = MagnitudeModel if sweep.scale in ("linear", "db") else ResonanceModel
    sensors = len(sweep.channels.values)
    model = kind(sweep, Form(degree=degree), np.empty((2, 0)), np.empty((sensors, 0)), np.empty((sensors, 0, 3)))
    return model.changed(None)
