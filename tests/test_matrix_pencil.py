import numpy as np
import pytest

from oscjax.numerics.matrix_pencil import matrix_pencil


def worst_miss(found, true):
    return abs(found[:, None] - true).min(axis=0).max()


@pytest.mark.parametrize("seed", range(6))
def test_exact_exponents_of_any_real_or_complex_channels(seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 13)
    channels = random.integers(1, 8)
    true = -random.uniform(0, 0.02, count) + 1j * (np.arange(count) + random.uniform(0.2, 0.8, count)) * 3 / count
    shapes = random.normal(size=(channels, count, 2)) @ [1, 1j]
    samples = shapes @ np.exp(np.outer(true, np.arange(random.integers(120, 700))))
    for values, order in ((samples, count), (1e200 * samples.real, 2 * count)):
        pencil = matrix_pencil(values, 30)
        assert pencil.order == order
        assert worst_miss(pencil.exponents(), true) < 1e-9


def test_the_order_in_noise():
    random = np.random.default_rng(0)
    k = np.arange(1000)
    noise = random.normal(size=(10, 1000))
    assert [matrix_pencil(row, 20).order for row in noise] == [0] * 10
    pencil = matrix_pencil(noise[0] + np.cos(0.7 * k) + 30 * np.exp(-0.01 * k) * np.cos(2 * k), 20)
    assert pencil.order == 4
    assert worst_miss(pencil.exponents(), np.array([0.7j, -0.01 + 2j])) < 1e-3


def test_a_long_record_is_averaged_as_far_as_its_highest_frequency_allows():
    k = np.arange(300_000)
    samples = np.exp(-1e-5 * k) * np.cos(3e-4 * k) + 0.1 * np.random.default_rng(0).normal(size=k.size)
    pencil = matrix_pencil(samples, 4, highest=1e-3)
    assert pencil.stride > 1
    assert worst_miss(pencil.exponents(), np.array([-1e-5 + 3e-4j])) < 1e-7


def test_zeros_and_very_few_samples_have_no_exponents():
    assert matrix_pencil(np.zeros(50), 5).exponents().size == 0
    assert matrix_pencil(np.array([1.0, -2.0, 0.5]), 5).order <= 1
