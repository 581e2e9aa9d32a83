"""The parts of `fit`, each against a direct computation."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

from oscjax.numerics.periodogram import fast_size
from oscjax.signals.inputs import RawSignal
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.parameters import ParameterLayout
from oscjax.signals.projection import project
from oscjax.signals.scaling import scaled_signal
from oscjax.signals.spectrum import Periodogram
from oscjax.signals.time_axis import time_axis

MODEL = SignalModel((Mode(7.3, 2.0, damped=True), Mode(19.1, -1.0, damped=True)), degree=1)


def noise_signal(count, even):
    random = np.random.default_rng(0)
    t = np.linspace(0, 1, count) if even else np.sort(random.random(count))
    raw = RawSignal(t, random.normal(size=count), random.uniform(1, 2, count))
    return scaled_signal(raw, FitOptions(frequency_range=(1, 40)))


def least_cost(signal, columns, values):
    return np.linalg.lstsq((signal.weights * np.array(columns)).T, values)[1][0]


@pytest.mark.parametrize("count", [100, 5000, 9000], ids=["one block", "blocks", "normal equations"])
def test_a_projection_is_linear_least_squares(count):
    signal = noise_signal(count, even=False)
    x = signal.times.x
    waves = [np.exp((2j * np.pi * mode.frequency - mode.decay) * x) for mode in MODEL.modes]
    expected = least_cost(signal, [x**0, x, *np.real(waves), *np.imag(waves)], signal.weights * signal.y)
    projection = project(signal, MODEL, further_degrees=2)
    assert projection.cost == pytest.approx(expected, rel=1e-10) == np.sum(projection.residuals**2)


def test_the_reduced_jacobian_gives_the_gradient_of_the_projected_cost():
    signal = noise_signal(100, even=False)
    projection = project(signal, MODEL)

    def cost(step):
        return project(signal, MODEL.with_rates(MODEL.rates + step)).cost

    differences = [(cost(step) - cost(-step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(-2 * projection.reduced_residuals @ projection.reduced_jacobian, differences, rtol=1e-5)


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("decay", [0.0, 3.0, -3.0])
def test_a_gain_is_the_fall_in_cost_from_one_more_mode(even, decay):
    signal = noise_signal(120, even)
    x = signal.times.x
    constant = project(signal, SignalModel())
    periodogram = Periodogram(signal, decay)
    gains = periodogram.gains(constant.residuals)
    for frequency, gain in zip(periodogram.frequencies[::17], gains[::17], strict=True):
        wave = np.exp((2j * np.pi * frequency - decay) * x)
        cost = least_cost(signal, [x**0, wave.real, wave.imag], constant.residuals)
        assert gain == pytest.approx(constant.cost - cost, rel=1e-3)


@given(st.integers(40, 3000), st.floats(0, 0.25), st.floats(-1e3, 1e3))
def test_the_lattice_of_times_with_gaps_is_found(steps, missing_share, first):
    is_kept = np.random.default_rng(0).random(steps + 1) >= missing_share
    is_kept[[0, -1]] = True
    axis = time_axis(first + 0.37 * np.flatnonzero(is_kept), FitOptions())
    assert axis.steps == steps and axis.band[1] == steps / 2


def test_parameters_keep_their_names_in_a_larger_layout():
    small = ParameterLayout(degree=1, modes=2)
    large = ParameterLayout(degree=3, modes=4)
    assert tuple(np.array(large.names())[small.indices_in(large)]) == small.names()


@given(st.floats(1, 1e7))
def test_fast_sizes_are_scipys(least):
    assert fast_size(least) == 2 * scipy.fft.next_fast_len(int(np.ceil(least / 2)), real=True)
