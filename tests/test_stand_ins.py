"""Stand-ins for missing values are marked, and honest data never are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oscjax.core.stand_ins import stand_ins

T = np.linspace(0, 60, 300)
NOISE = np.random.default_rng(0).normal(size=300)
SIGNALS = {
    "decay": 200 + 6000 * np.exp(-0.05 * T) + 20 * NOISE,
    "step": 20 + 5.0 * (T > 31) + 0.05 * NOISE,
    "sine": 12 + 3 * np.sin(T / 2) + 0.05 * NOISE,
    "rounded": np.round(12 + 3 * np.sin(T / 2) + 0.05 * NOISE, 1),
}
HONEST = {
    "two levels": 999.0 * (np.sin(T) > 0.9),
    "pulses of one sample": 5.0 * (np.arange(300) % 20 == 3),
    "a plateau at the end of a ramp": np.maximum(T - 10, 0),
    "a plateau beyond a jump": np.where((T > 20) & (T < 26), 0, 5 + 0.01 * NOISE),
    "a valve that shuts": np.where(np.sin(T / 2) > 0.8, 0, 5 + 0.01 * NOISE),
    "saturation": np.minimum(20 * T, 999),
    "a sawtooth": np.arange(300.0) % 30,
    "a ramp through a code": np.arange(800.0, 1100),
    "growth by powers of ten": 10.0 ** np.arange(-150, 150),
    "a narrow pulse": np.exp(-(((T - T[100]) / 0.05) ** 2)),
    "counts": np.random.default_rng(1).poisson(1 + T / 4).astype(float),
    "a constant": np.full(300, -999.0),
} | SIGNALS


@pytest.mark.parametrize("name", SIGNALS)
@pytest.mark.parametrize("code", [-999, 9999, 9.9e37, np.float32(-999.9), 0, -1])
def test_stand_ins_are_marked_in_any_order(name, code):
    random = np.random.default_rng(2)
    missing = random.random(300) < 0.07
    values = np.where(missing, code, SIGNALS[name])
    order = random.permutation(300)
    assert (stand_ins(values[order], T[order]) == missing[order]).all()


def test_codes_need_no_positions_and_may_be_single_mixed_or_in_runs():
    values = SIGNALS["decay"].copy()
    values[[7, 9, 11]] = 9999, -1e30, np.nan
    values[100:220] = -999
    assert np.flatnonzero(stand_ins(values)).tolist() == [7, 9, *range(100, 220)]
    assert stand_ins(np.array([0, 0, -999, 1, 1.0])).sum() == 1


@pytest.mark.parametrize("name", HONEST)
def test_honest_data_are_kept(name):
    assert not stand_ins(HONEST[name], T).any() and not stand_ins(HONEST[name]).any()


@pytest.mark.parametrize("axes", [2, 4])
def test_in_a_table_scattered_zeros_are_marked_and_a_region_of_zeros_is_not(axes):
    random = np.random.default_rng(3)
    points = random.random((400, axes))
    values = 5 + points[:, 1]
    missing = random.random(400) < 0.05
    assert (stand_ins(np.where(missing, 0, values), points) == missing).all()
    assert not stand_ins(np.where(points[:, 0] > 0.9, 0, values), points).any()


@given(st.floats(0.01, 15), st.floats(0, 1), st.integers(1, 3000), st.sampled_from([0, 0.001, 0.1]))
def test_a_digitised_ringdown_has_none(omega, decay, levels, noise):
    assert not stand_ins(np.round(levels * (np.exp(-decay * T) * np.cos(omega * T) + noise * NOISE)), T).any()


def test_empty_and_unknown_columns():
    assert stand_ins(np.zeros(0), np.zeros(0)).shape == (0,)
    assert not stand_ins(np.full(5, np.nan), np.arange(5.0)).any()
