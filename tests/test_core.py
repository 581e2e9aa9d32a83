"""The shared tools of `core` and `numerics`, against closed forms, brute force and other libraries."""

import datetime
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.spatial
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from oscjax.core import checks, compiling
from oscjax.core.accuracy import error_scales
from oscjax.core.formatting import with_error
from oscjax.core.keys import as_key
from oscjax.core.measurements import seconds, values_at
from oscjax.numerics import periodogram
from oscjax.numerics.bisection import bisect
from oscjax.numerics.linalg import squared_distances, triangular_factor
from oscjax.numerics.newton import Converged, Correction, damped_newton, gauss_newton_step
from oscjax.numerics.quadrature import gauss_legendre, radau_nodes
from oscjax.numerics.roots import newton_root
from oscjax.numerics.sampling import low_discrepancy

RANDOM = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def test_good_options_come_back_in_plain_types():
    found = [checks.whole_number("n", np.float32(4)), checks.positive_number("x", np.int64(2))]
    assert [(type(value), value) for value in found] == [(int, 4), (float, 2.0)]
    assert checks.finite_ranges("domain", {"t": np.array([0, 1])}) == {"t": (0.0, 1.0)}
    assert checks.finite_range("k", (2, 2), may_be_point=True) == (2.0, 2.0)
    assert checks.open_range("band", (None, 3)) == (-math.inf, 3.0)


@pytest.mark.parametrize(
    ("check", "values"),
    [
        (lambda value: checks.whole_number("option", value, 1, 9), [0, 10, 2.5, math.nan, math.inf, "3", None]),
        (lambda value: checks.positive_number("option", value), [0, -1, math.nan, math.inf, "3", 1j]),
        (lambda value: checks.finite_range("option", value), [(1, 1), (2, 1), (0, math.inf), (0, math.nan), 3, [1]]),
        (lambda value: checks.finite_ranges("option", value), [None, {}, (0, 1)]),
        (lambda value: checks.open_range("option", value), [(1, 1), (math.nan, None), 3, ("a", 1)]),
        (lambda value: checks.require_choice("option", value, ["adam"]), ["adma", None]),
    ],
)
def test_a_bad_option_is_refused_by_name(check, values):
    for value in values:
        with pytest.raises(ValueError, match="option"):
            check(value)


@pytest.mark.parametrize("value", [-1.5, 1.5, math.nan, "1e-3", None])
def test_a_bad_tolerance_or_seed_is_refused(value):
    with pytest.raises(ValueError, match="tol"):
        checks.relative_tolerance(value)
    with pytest.raises(ValueError, match="seed"):
        as_key(value)


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_an_unknown_that_vanishes_is_measured_against_the_largest_other(array):
    magnitudes = array([2.0, 0.0, 9.0, 5.0])
    assert error_scales(magnitudes, array([False, False, True, False])).tolist() == [2, 5, 5, 5]
    assert error_scales(magnitudes, True).tolist() == [1, 1, 1, 1]


@given(st.floats(-9, 9), st.floats(1, 9.4), st.integers(-30, 30), st.integers(-2, 8))
def test_a_value_with_its_error_reads_back_to_the_errors_second_digit(mantissa, leading, exponent, digits):
    value = mantissa * 10.0**exponent
    error = leading * 10.0 ** (exponent - digits)
    shown, shown_error, power = re.fullmatch(r"\(?(\S+) ± ([\d.]+)(?:\)(e\S+))?", with_error(value, error)).groups("")
    half_digit = 0.0501 * 10.0 ** (exponent - digits)
    assert abs(float(shown + power) - value) <= half_digit
    assert abs(float(shown_error + power) - error) <= half_digit


def shifts_in_place(x, y):
    x -= 1
    return x * y


def takes_only_numbers(x, y):
    assert isinstance(x, float)
    return x * y


@pytest.mark.parametrize(
    "function",
    [
        math.hypot,
        shifts_in_place,
        takes_only_numbers,
        lambda x, y: 3.0,
        lambda x, y: x if x > y else y,
        lambda x, y: np.max([x, y]),
        lambda x, y: x - np.mean(x),
        lambda x, y: [x, x * y],
        lambda x, y: [x, 1.0],
        lambda x, y: np.stack([x, y, x + y], axis=-1),
    ],
)
@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_values_at_many_points_are_those_of_single_calls(function, count):
    points = np.random.default_rng(count).normal(size=(count, 2))
    given_points = points.copy()
    expected = [function(x, y) for x, y in points.tolist()]
    np.testing.assert_allclose(values_at(function, given_points, "f"), expected, rtol=1e-14)
    np.testing.assert_array_equal(given_points, points)


@given(st.lists(st.integers(0, 10**11), min_size=1, max_size=4), st.integers(-11, 11))
def test_clock_times_in_any_zone_count_from_a_unix_second(milliseconds, hours):
    durations = [datetime.timedelta(milliseconds=count) for count in milliseconds]
    start = datetime.datetime(2020, 2, 28, tzinfo=datetime.timezone(datetime.timedelta(hours=hours)))
    dates = [start + duration for duration in durations]
    counted, origin = seconds(dates)
    assert origin == math.floor(min(dates).timestamp())
    np.testing.assert_allclose(origin + counted, [date.timestamp() for date in dates], rtol=0, atol=1e-6)
    np.testing.assert_allclose(seconds(dates, origin - 60)[0], counted + 60)

    counted, origin = seconds(durations)
    assert math.isnan(origin) and counted.tolist() == pytest.approx([count / 1000 for count in milliseconds])


def legendre_errors(nodes, weights, degrees):
    """The errors in the integrals over [-1, 1] of the first Legendre polynomials, which are 2, 0, 0 and so on."""
    return abs(weights @ np.polynomial.legendre.legvander(nodes, degrees - 1) - 2 * np.eye(degrees)[0])


@pytest.mark.parametrize("count", [1, 2, 3, 8, 21])
def test_the_quadrature_rules_have_just_their_orders(count):
    *exact, beyond = legendre_errors(*gauss_legendre(count), 2 * count + 1)
    assert max(exact) < 1e-13 and beyond > 0.1

    nodes = radau_nodes(count)
    weights = np.linalg.solve(np.polynomial.legendre.legvander(nodes, count - 1).T, 2 * np.eye(count)[0])
    *exact, beyond = legendre_errors(nodes, weights, 2 * count)
    assert max(exact) < 1e-13 and beyond > 0.1
    assert nodes[-1] == 1 and (np.diff(nodes) > 0).all()


@pytest.mark.parametrize("axes", [1, 2, 4, 5, 9])
def test_low_discrepancy_points_are_more_even_than_random_ones(axes):
    points = low_discrepancy(500, axes)
    assert points.shape == (500, axes) and points.min() >= 0 and points.max() < 1
    expected_of_random = (1.25**axes - (13 / 12) ** axes) / 500  # The squared centred discrepancy (Hickernell, 1998).
    assert scipy.stats.qmc.discrepancy(points) < expected_of_random / 2


@given(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=5))
def test_bisection_ends_at_neighbouring_floats_from_either_side(places):
    places = np.array(places)
    zeros = np.zeros_like(places)
    before, after = bisect(lambda x: x >= places, zeros, zeros + 1)
    assert (after == places).all() and (before == np.nextafter(places, 0)).all()
    before, after = bisect(lambda x: x <= places, zeros + 1, zeros)
    assert (after == places).all() and (before == np.nextafter(places, 1)).all()


def scalar_newton(function, derivative, start):
    def linearize(x, last_size):
        slope = derivative(x)
        if slope == 0:
            return None
        step = -function(x) / slope
        if abs(step) < 1e-13:
            return Converged(x + step)
        return Correction(
            abs(step), lambda damping: x + damping * step, lambda trial: abs(function(trial) / function(x))
        )

    with np.errstate(invalid="ignore"):
        return damped_newton(linearize, start)


@given(st.floats(2, 100))
def test_damping_finds_roots_that_full_steps_overshoot_and_gives_up_without_one(start):
    assert scalar_newton(np.arctan, lambda x: 1 / (1 + x**2), start) == pytest.approx(0, abs=1e-13)
    assert scalar_newton(np.log, lambda x: 1 / x, start) == pytest.approx(1, abs=1e-13)  # A full step gives NaN.
    assert scalar_newton(lambda x: x**2 + 1, lambda x: 2 * x, start) is None


@given(RANDOM)
def test_a_gauss_newton_step_is_the_shortest_weighted_solution(random):
    jacobian = random.normal(size=(5, 2)) @ random.normal(size=(2, 3))
    residuals = random.normal(size=5)
    scales = random.uniform(0.1, 10, 5)
    expected = -np.linalg.pinv(jacobian / scales[:, None], 1e-10) @ (residuals / scales)
    np.testing.assert_allclose(gauss_newton_step(jacobian, residuals, scales, 1e-10), expected, atol=1e-9)


def test_a_newton_root_differentiates_implicitly_and_is_nan_where_there_is_none(x64):
    def square_root(a):
        return newton_root(lambda x: x**2 - a, jnp.full(1, 1.3))[0]

    a = np.array([1e-12, 2.0, 1e12, -1.0])
    roots, slopes = jax.jit(jax.vmap(jax.value_and_grad(square_root)))(a)
    np.testing.assert_allclose(roots, [*np.sqrt(a[:-1]), np.nan], rtol=1e-15)
    np.testing.assert_allclose(slopes[:-1], 0.5 / np.sqrt(a[:-1]), rtol=1e-14)


@given(RANDOM, st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_the_triangular_factor_of_blocks_is_that_of_the_whole(random, heights):
    blocks = [random.normal(size=(height, 4)) for height in heights]
    factor = triangular_factor(iter(blocks))
    whole = np.vstack(blocks)
    assert (np.tril(factor, -1) == 0).all()
    np.testing.assert_allclose(factor.T @ factor, whole.T @ whole, atol=1e-12)


@given(RANDOM)
def test_squared_distances_are_those_of_each_pair(random):
    a, b = np.split(random.normal(size=(7, 3)), [2])
    np.testing.assert_allclose(squared_distances(a, b), scipy.spatial.distance.cdist(a, b) ** 2, atol=1e-13)


@given(RANDOM, st.integers(2, 40))
def test_the_fast_fourier_sums_equal_the_direct_ones(random, count):
    def direct(times, frequencies):
        return np.exp(-2j * np.pi * np.outer(frequencies, times)) @ values

    values = random.normal(size=30)
    indices = random.integers(0, 100, 30)
    expected = direct(indices, np.arange(count // 2 + 1) / count)
    np.testing.assert_allclose(periodogram.lattice_sums(indices, values, count), expected, atol=1e-11)

    times = random.uniform(-5, 20, 30)
    frequencies = np.linspace(0.3, 2.0, count)
    found = periodogram.nonuniform_sums(times, values, frequencies, 1e-8)
    np.testing.assert_allclose(found, direct(times, frequencies), atol=1e-5)


@given(RANDOM, st.floats(50, 500))
def test_the_periodogram_of_uneven_samples_peaks_at_their_frequency(random, frequency):
    times = random.random(2000)
    frequencies, heights = periodogram.binned_periodogram(times, np.sin(frequency * times), 4096, 16384)
    (peak,) = periodogram.highest_peaks(heights, 1)
    offset, _ = periodogram.parabolic_peak(*heights[peak - 1 : peak + 2])
    assert frequencies[peak] + offset * frequencies[1] == pytest.approx(frequency, abs=0.3)


def test_options_that_xla_lacks_are_dropped_and_the_rest_kept():
    known = {"xla_backend_optimization_level": 1}
    assert compiling.supported(known) == known
    assert compiling.supported({"xla_no_such_option": True, **known}) == known
