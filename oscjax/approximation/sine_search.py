"""The search for the layer of sines with the best evidence: its scales, its trend and its width.

One input's scale is found by a scan. Several inputs each get a scale and a trend of their own by descent on the score,
so that an input that does not matter drops out: automatic relevance determination (Neal, 1996).
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.approximation.ridge import MIN_NOISE_VARIANCE
from oscjax.approximation.samples import Samples
from oscjax.approximation.sine_layer import (
    SineFit,
    SineLayer,
    evidence_gradient,
    fit_output_layer,
    half_normal_frequencies,
    normal_frequencies,
)
from oscjax.numerics.periodogram import binned_periodogram

EXACT_ERROR = 3e-7  # Relative to the output's spread. About float32's rounding: no reason to try other networks.

_SCALES = 2.0 ** np.arange(-1, 9)  # Of the frequencies: from a sixth of a cycle across the domain to eighty cycles.
_MAX_UNITS = 1024  # Of a layer that is widened. The cost of a fit grows with their cube.
_WORTHWHILE_NOISE_DROP = 4.0  # A layer is doubled again only if the last doubling halved the error.
_WORTHWHILE_SCORE_DROP = 0.01  # The last doubling is kept only if it gained this.


@dataclasses.dataclass(frozen=True)
class _Scan:
    """The scan over `_SCALES`, for one input. Most settings trade a fit's time against missing a better scale.

    Attributes:
        max_samples: It looks at so many.
        trends: A weak trend is tried first, and then a strong one.
        weak_trend_variance: A fit with less noise than this has no need of the strong trend.
        min_units: The width for slow scales.
        units_per_scale: The width for fast ones, over the scale: about six waves for each cycle in the domain.
        rounding_variance: A fit with less noise than this ends the search at once.
        good_variance: Below this noise, two rises of the score in a row show that the best scale has been passed.
        fine_scale: From here on the fits are costly, and the scan continues only while each scale gains...
        min_gain: ...this much in score.
        half_steps: The scales beside the best one are tried last, at these ratios...
        max_refined_scale: ...if it is below this.
    """

    max_samples: int = 1024
    trends: tuple[float, float] = (0.5, 8.0)
    weak_trend_variance: float = 1e-3
    min_units: int = 96
    units_per_scale: int = 4
    rounding_variance: float = 100 * MIN_NOISE_VARIANCE
    good_variance: float = 0.01
    fine_scale: float = 32.0
    min_gain: float = 0.02
    half_steps: tuple[float, float] = (0.7, 1.4)
    max_refined_scale: float = 128.0


@dataclasses.dataclass(frozen=True)
class _FastWaves:
    """Evenly spaced frequencies for one input, up to the fastest wave in the residuals' periodogram.

    Attributes:
        spacing: The domain's length is 2, so frequencies must be less than π apart.
        max_frequency: This limits the layer to about 2,000 units.
        reach_factor: The frequencies go past the fastest wave by this factor...
        reach_margin: ...and this much more, since the domain's ends spread its peak.
        bins: The periodogram rounds the inputs to this many, which is over ten for each of the fastest cycles.
        nyquist_share: Of the samples' mean Nyquist frequency. Peaks above it may be aliases.
        min_power_over_mean: White noise passes this at one frequency in three million.
        min_power_over_peak: Weaker peaks may be leakage. If they are real, they stand out in the next round.
    """

    spacing: float = 2.5
    max_frequency: float = 2000.0
    reach_factor: float = 1.15
    reach_margin: float = 30.0
    bins: int = 1 << 13
    nyquist_share: float = 0.8
    min_power_over_mean: float = 15.0
    min_power_over_peak: float = 0.1


@dataclasses.dataclass(frozen=True)
class _Tuning:
    """The descent on the logarithms of several inputs' scales and trends, by Rprop (Riedmiller and Braun, 1993).

    Attributes:
        samples: It looks at so many...
        samples_per_input: ...or this many for each input, if that is more.
        max_units: The width while tuning. A narrow layer ranks scales as a wide one does.
        max_final_units: The width of the fit that follows, before any doubling.
        common_scales: How many of `_SCALES` are tried as a start, the same for all inputs.
        min_fine_start: A second start has a scale of at least this, as fast waves lie in another local minimum...
        fine_start_trend: ...and a trend that can take over from the slow ones.
        steps: From each start.
        first_step: In each logarithm.
        max_step: The same.
        step_growth: While a derivative keeps its sign. This and the next are Rprop's usual values.
        step_shrink: When the sign changes.
    """

    samples: int = 512
    samples_per_input: int = 16
    max_units: int = 256
    max_final_units: int = 384
    common_scales: int = 6
    min_fine_start: float = 4.0
    fine_start_trend: float = 4.0
    steps: int = 12
    first_step: float = 0.35
    max_step: float = 1.0
    step_growth: float = 1.2
    step_shrink: float = 0.5


_SCAN = _Scan()
_FAST_WAVES = _FastWaves()
_TUNING = _Tuning()


def best_sine_fit(samples: Samples, random: np.random.Generator) -> SineFit:
    """The layer with the best evidence, for one output."""
    fit = _fit_one_input(samples) if samples.inputs == 1 else _fit_several_inputs(samples, random)
    return _widened(fit, samples, random)


def is_exact(noise_variance: float) -> bool:
    """Whether a fit with this much noise leaves no reason to try others."""
    return noise_variance <= EXACT_ERROR**2


def _widened(fit: SineFit, samples: Samples, random: np.random.Generator) -> SineFit:
    """`fit` with its units doubled for as long as that clearly lowers the error."""
    while not is_exact(fit.noise_variance):
        units = 4 * len(fit.layer.frequencies)  # Twice as many waves, each with two units.
        if units > min(_MAX_UNITS, len(samples)):
            break
        frequencies = fit.layer.scales * normal_frequencies(units, samples.inputs, random)
        wider = fit_output_layer(SineLayer(frequencies, fit.layer.trend), samples, fit.noise_variance)
        if wider.noise_variance > fit.noise_variance / _WORTHWHILE_NOISE_DROP:
            return wider if wider.score < fit.score - _WORTHWHILE_SCORE_DROP else fit
        fit = wider
    return fit


class _Scanned(NamedTuple):
    scale: float
    fit: SineFit


def _best_of(scanned: list[_Scanned]) -> _Scanned:
    return min(scanned, key=lambda entry: entry.fit.score)


def _fit_one_input(samples: Samples) -> SineFit:
    fit = _best_scale(samples[: _SCAN.max_samples])
    if len(samples) > _SCAN.max_samples:
        fit = fit_output_layer(fit.layer, samples, fit.noise_variance)
    return _with_fast_waves(fit, samples)


def _best_scale(samples: Samples) -> SineFit:
    """The best fit of a scan for each trend, and of the half steps beside it."""
    winners = []
    for trend in _SCAN.trends:
        winners.append(_best_of(_scan(samples, trend)))
        if winners[-1].fit.noise_variance < _SCAN.weak_trend_variance:
            break
    scale, fit = _best_of(winners)
    if is_exact(fit.noise_variance) or scale >= _SCAN.max_refined_scale:
        return fit
    (trend,) = fit.layer.trend
    beside = [_fit_at_scale(samples, ratio * scale, trend, fit.noise_variance) for ratio in _SCAN.half_steps]
    return min([fit, *beside], key=lambda fit: fit.score)


def _scan(samples: Samples, trend: float) -> list[_Scanned]:
    """Fits at rising scales, up to about half the number of samples, until finer ones are not worth a try."""
    scanned: list[_Scanned] = []
    expected_variance = 1.0
    for scale in _SCALES[: len(samples).bit_length()]:
        fit = _fit_at_scale(samples, scale, trend, expected_variance)
        scanned.append(_Scanned(scale, fit))
        expected_variance = fit.noise_variance
        if _scan_is_over(scanned):
            break
    return scanned


def _scan_is_over(scanned: list[_Scanned]) -> bool:
    scores = [entry.fit.score for entry in scanned]
    best_variance = _best_of(scanned).fit.noise_variance
    has_risen_twice = len(scores) > 2 and scores[-3] < scores[-2] < scores[-1]
    has_passed_best = best_variance < _SCAN.good_variance and has_risen_twice
    stopped_gaining = scanned[-1].scale >= _SCAN.fine_scale and scores[-1] > min(scores[:-1]) - _SCAN.min_gain
    return best_variance <= _SCAN.rounding_variance or has_passed_best or stopped_gaining


def _fit_at_scale(samples: Samples, scale: float, trend: float, expected_variance: float) -> SineFit:
    units = max(_SCAN.min_units, int(_SCAN.units_per_scale * scale))
    layer = SineLayer(scale * half_normal_frequencies(units), np.full(1, trend))
    return fit_output_layer(layer, samples, expected_variance)


def _with_fast_waves(fit: SineFit, samples: Samples) -> SineFit:
    """`fit` with evenly spaced frequencies, for as long as ever faster waves stand out in its residuals."""
    has_slow_waves = fit.layer.scales[0] < _SCAN.fine_scale  # Otherwise the new frequencies replace the old.
    kept = fit.layer.frequencies if has_slow_waves else np.zeros((0, 1))
    reach = 0.0
    while not is_exact(fit.noise_variance):
        fastest = _fastest_wave(fit, samples)
        if fastest <= reach:
            break
        reach = _FAST_WAVES.reach_factor * fastest + _FAST_WAVES.reach_margin
        added = np.arange(_FAST_WAVES.spacing / 2, reach, _FAST_WAVES.spacing)
        extended = fit_output_layer(SineLayer(np.vstack([kept, added[:, None]]), fit.layer.trend), samples)
        fit = min(fit, extended, key=lambda fit: fit.score)
    return fit


def _fastest_wave(fit: SineFit, samples: Samples) -> float:
    """The highest frequency among the main peaks in the periodogram of the residuals, or 0 if they look like noise."""
    residuals = samples.y - fit.layer.features(samples.x) @ fit.output_weights
    fractions = (samples.x[:, 0].clip(-1, 1) + 1) / 2
    bins = _FAST_WAVES.bins
    fraction_frequencies, power = binned_periodogram(fractions, residuals[:, 0], bins, 2 * bins)
    frequencies = fraction_frequencies / 2  # The domain is twice as long as the unit interval.

    nyquist = np.pi / 2 * len(np.unique(np.rint(fractions * bins)))
    is_resolved = frequencies <= min(_FAST_WAVES.max_frequency, _FAST_WAVES.nyquist_share * nyquist)
    noise_level = _FAST_WAVES.min_power_over_mean * power.mean()
    leakage_level = _FAST_WAVES.min_power_over_peak * power[is_resolved].max()
    return frequencies[is_resolved & (power > max(noise_level, leakage_level))].max(initial=0)


class _Tuned(NamedTuple):
    """`sizes` holds the inputs' scales, and then their trends."""

    score: float
    sizes: Float[np.ndarray, "2 inputs"]


def _fit_several_inputs(samples: Samples, random: np.random.Generator) -> SineFit:
    tuning_samples = samples[: max(_TUNING.samples, _TUNING.samples_per_input * samples.inputs)]
    scales, trend = _tuned_sizes(tuning_samples, random)
    units = min(4 * len(samples), _TUNING.max_final_units)  # Well over the samples, the layer acts as its kernel does.
    return fit_output_layer(SineLayer(scales * normal_frequencies(units, samples.inputs, random), trend), samples)


def _tuned_sizes(samples: Samples, random: np.random.Generator) -> Float[np.ndarray, "2 inputs"]:
    """The best scales and trends on the way down from the best common scale, and from a finer one."""
    directions = normal_frequencies(min(2 * len(samples), _TUNING.max_units), samples.inputs, random)

    def common(scale: float, trend: float) -> Float[np.ndarray, "2 inputs"]:
        return np.outer([scale, trend], np.full(samples.inputs, samples.inputs**-0.5))

    def score_at(scale: float) -> float:
        scales, trend = common(scale, 1)
        score, _ = evidence_gradient(SineLayer(scales * directions, trend), samples)
        return score

    best_scale = min(_SCALES[: _TUNING.common_scales], key=score_at)
    fine_scale = max(2 * best_scale, _TUNING.min_fine_start)
    visited = _rprop(samples, directions, common(best_scale, 1))
    visited += _rprop(samples, directions, common(fine_scale, _TUNING.fine_start_trend))
    return min(visited, key=lambda tuned: tuned.score).sizes


def _rprop(
    samples: Samples, directions: Float[np.ndarray, "waves inputs"], sizes: Float[np.ndarray, "2 inputs"]
) -> list[_Tuned]:
    """Every point that the descent visits. Optax's `rprop` would add its import and a compilation to this NumPy fit."""
    visited = []
    steps = np.full(sizes.shape, _TUNING.first_step)
    last_gradient = np.zeros(sizes.shape)
    for _ in range(_TUNING.steps):
        scales, trend = sizes
        score, gradient = evidence_gradient(SineLayer(scales * directions, trend), samples)
        visited.append(_Tuned(score, sizes))
        factors = np.where(gradient * last_gradient < 0, _TUNING.step_shrink, _TUNING.step_growth)
        steps = np.minimum(steps * factors, _TUNING.max_step)
        sizes = sizes * np.exp(-steps * np.sign(gradient))
        last_gradient = gradient
    return visited
