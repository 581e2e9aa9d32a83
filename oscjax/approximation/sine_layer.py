"""One layer of fixed sines, under an output layer that ridge regression finds.

With Gaussian frequencies, these are the random Fourier features of a Gaussian process with a squared-exponential kernel
(Rahimi and Recht, 2007). A linear *trend* lies beside them. A smooth function of a few inputs comes out near rounding
error, with nothing to compile. Inputs lie in [-1, 1], and outputs are standardised.
"""

import statistics
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.approximation import ridge
from oscjax.approximation.samples import Samples
from oscjax.approximation.weights import DenseLayer, as_weights
from oscjax.core.arrays import PyTree
from oscjax.networks.mlp import MLP
from oscjax.numerics.sampling import low_discrepancy

_TREND_FREQUENCY = 2.0**-20  # In the network, the trend is a sine of each input that is so slow that it is straight.
_MAX_QR_SAMPLES = 32768  # QR is needed only where there is almost no noise, and then more samples add nothing.
_MAX_EVEN_INPUTS = 4  # With more, a few hundred frequencies are too few for an even spread to beat a random one.
_MIN_TAIL = 1e-4  # Of the normal distribution. It keeps every frequency within 3.7 standard deviations.

_normal_quantile = np.vectorize(statistics.NormalDist().inv_cdf)  # SciPy's `ndtri` would add 0.1 s of imports.


class SineLayer(NamedTuple):
    """A sine and a cosine for each frequency, and the trend.

    Attributes:
        frequencies: Angular frequencies along each input.
        trend: The size of the prior on each input's slope, relative to that of all the sines together.
    """

    frequencies: Float[np.ndarray, "waves inputs"]
    trend: Float[np.ndarray, " inputs"]

    @property
    def scales(self) -> Float[np.ndarray, " inputs"]:
        """The RMS frequency along each input, which is the inverse of the kernel's length scale."""
        return np.sqrt(np.mean(self.frequencies**2, axis=0))

    @property
    def slope_gains(self) -> Float[np.ndarray, " inputs"]:
        """The factors on the trend's features, which let all weights share one prior."""
        return np.sqrt(len(self.frequencies)) * self.trend

    def features(self, x: Float[np.ndarray, "samples inputs"]) -> Float[np.ndarray, "samples features"]:
        """The sines, the cosines, the inputs and a constant, side by side."""
        angles = x @ self.frequencies.T
        gains = self.slope_gains
        return np.hstack([np.sin(angles), np.cos(angles), x * gains, np.full((len(x), 1), gains.max())])


class SineFit(NamedTuple):
    """A layer with its output weights, and their evidence as `ridge` defines it, averaged over the outputs."""

    layer: SineLayer
    output_weights: Float[np.ndarray, "features outputs"]
    score: float
    noise_variance: float

    @property
    def network(self) -> MLP:
        """The module that `weights` belong to."""
        features, outputs = self.output_weights.shape
        return MLP((features - 1,), outputs, "sine")  # The constant becomes the output's bias.

    @property
    def weights(self) -> PyTree:
        """The same function as the weights of a network with one hidden layer of sines."""
        frequencies = self.layer.frequencies
        waves, inputs = frequencies.shape
        gains = self.layer.slope_gains
        hidden = DenseLayer(
            kernel=np.vstack([frequencies, frequencies, _TREND_FREQUENCY * np.eye(inputs)]).T,
            bias=np.repeat([0, np.pi / 2, 0], [waves, waves, inputs]),
        )
        factors = np.concatenate([np.ones(2 * waves), gains / _TREND_FREQUENCY])
        output = DenseLayer(self.output_weights[:-1] * factors[:, None], self.output_weights[-1] * gains.max())
        return as_weights([hidden, output])


def fit_output_layer(layer: SineLayer, samples: Samples, expected_variance: float = 1.0) -> SineFit:
    """The fit by the normal equations, or by QR if the noise that is expected or found is too small for them."""
    fit = None
    if expected_variance > ridge.MIN_VARIANCE_FOR_GRAM:
        fit = ridge.ridge_from_gram(ridge.gram_matrix(layer.features, samples), samples.outputs, len(samples))
    if fit is None or fit.needs_qr:
        samples = samples[:_MAX_QR_SAMPLES]
        fit = ridge.ridge_from_qr(ridge.qr_factor(layer.features, samples), samples.outputs, len(samples))
    return SineFit(layer, fit.weights, fit.score.mean(), fit.noise_variance.mean())


def half_normal_frequencies(units: int) -> Float[np.ndarray, "waves 1"]:
    """For one input, where signs do not matter: even quantiles of the positive half of the standard normal."""
    waves = units // 2
    return _normal_quantile(0.5 + (np.arange(waves)[:, None] + 0.5) / (2 * waves))


def normal_frequencies(units: int, inputs: int, random: np.random.Generator) -> Float[np.ndarray, "waves inputs"]:
    """Standard normal frequencies for a layer of `units`, as evenly spread as the number of inputs allows."""
    if inputs == 1:
        return half_normal_frequencies(units)
    waves = units // 2
    if inputs > _MAX_EVEN_INPUTS:
        return random.normal(size=(waves, inputs))
    uniform = (low_discrepancy(waves, inputs) + random.random(inputs)) % 1
    return _normal_quantile(uniform.clip(_MIN_TAIL, 1 - _MIN_TAIL))


def evidence_gradient(layer: SineLayer, samples: Samples) -> tuple[float, Float[np.ndarray, "2 inputs"]]:
    """For one output: the score, and the derivatives of -log evidence by the logarithms of the scales and the trend."""
    features = layer.features(samples.x)
    columns = np.hstack([features, samples.y])
    fit = ridge.ridge_from_gram(columns.T @ columns, 1, len(samples))
    scaled_residuals = (samples.y - features @ fit.weights) / fit.noise_variance
    inverse_hessian = fit.right_vectors / (fit.singular_values**2 + fit.penalty) @ fit.right_vectors.T
    by_feature = features @ inverse_hessian - scaled_residuals @ fit.weights.T

    waves = len(layer.frequencies)
    sines = slice(waves)
    cosines = slice(waves, 2 * waves)
    slopes = slice(2 * waves, -1)
    by_angle = by_feature[:, sines] * features[:, cosines] - by_feature[:, cosines] * features[:, sines]
    by_log_scale = np.sum(samples.x * (by_angle @ layer.frequencies), axis=0)
    by_log_trend = np.sum(by_feature[:, slopes] * features[:, slopes], axis=0)
    return fit.score[0], np.stack([by_log_scale, by_log_trend])
