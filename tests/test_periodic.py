"""`periodic`, against closed forms and against SciPy."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import oscjax
from oscjax import ConvergenceError, d, periodic
from oscjax.numerics.matrix_products import log_eigenvalues

VAN_DER_POL = "y'' = mu*(1 - y^2)*y' - y"
DUFFING = "y'' + c*y' + y + b*y^3 = f*cos(w*t)"
DRIVEN = {"period": "2*pi/w"}


@pytest.fixture(scope="module")
def orbit():
    return periodic(VAN_DER_POL, {"mu": 1})


def integrated(field, start, times):
    return scipy.integrate.solve_ivp(field, times[[0, -1]], start, "DOP853", times, rtol=1e-13, atol=1e-14).y


def test_van_der_pol_needs_no_guess_and_knows_its_error(orbit):
    assert orbit.period == pytest.approx(6.66328685932313, rel=1e-13) and orbit.stable and orbit.converged
    assert orbit.multipliers == pytest.approx([1, 0.000859695063604], rel=1e-10)
    assert orbit(0) == pytest.approx(orbit.maximum[0]) == pytest.approx(2.008619860874843, rel=1e-13)
    times = np.linspace(0, 2 * orbit.period, 50)
    truth, _ = integrated(lambda t, x: [x[1], (1 - x[0] ** 2) * x[1] - x[0]], [2.008619860874843, 0], times)
    assert abs(orbit(times) - truth).max() < 10 * orbit.error + 2e-12 < 1e-10


def test_a_relaxation_oscillation_has_the_period_of_dorodnitsyns_series():
    mu = 1000
    series = (3 - 2 * np.log(2)) * mu + 7.014322 / mu ** (1 / 3) - 2 / 3 * np.log(mu) / mu - 1.3233 / mu
    stiff = periodic(VAN_DER_POL, {"mu": mu})
    assert stiff.period == pytest.approx(series, abs=2e-4) and stiff.multipliers.tolist() == [1, 0]


@pytest.mark.parametrize("mu", [10, -3, 1e-4])
def test_tiny_and_huge_multipliers_obey_liouvilles_formula(mu):
    found = periodic(VAN_DER_POL, {"mu": mu})
    times = np.linspace(0, found.period, 4000, endpoint=False)
    trace = mu * (1 - found(times) ** 2)
    assert np.log(found.multipliers.prod().real) == pytest.approx(trace.mean() * found.period, abs=1e-8)
    assert found.stable == (mu > 0)


@settings(max_examples=8)
@given(st.floats(0.01, 3), st.floats(0.2, 3), st.integers(-12, 9))
def test_a_driven_linear_oscillator_in_any_units(c, w, decade):
    found = periodic(DUFFING, {"c": c, "b": 0, "f": 10.0**decade, "w": w}, **DRIVEN)
    phasor = 10.0**decade / (1 - w**2 + 1j * c * w)
    times = np.linspace(-5, 20, 40)
    assert abs(found(times) - (phasor * np.exp(1j * w * times)).real).max() <= 10 * found.error * abs(phasor)
    moduli = np.sort(np.exp(np.roots([1, c, 1]).real * found.period))
    assert np.sort(abs(found.multipliers)) == pytest.approx(moduli, rel=1e-7)


def test_a_guess_picks_one_of_three_orbits():
    params = {"c": 0.1, "b": 0.5, "f": 0.3, "w": 1.4}
    low, middle, high = (periodic(DUFFING, params, guess=guess, **DRIVEN) for guess in (0, 1.45, {"y": 2, "y'": 0}))
    assert [low.stable, middle.stable, high.stable] == [True, False, True]
    assert low.amplitude < middle.amplitude < high.amplitude
    again = periodic(DUFFING, params | {"w": 1.41}, guess=middle, **DRIVEN)
    assert not again.stable and again.amplitude == pytest.approx(middle.amplitude, rel=0.05)


def test_a_pendulum_has_a_family_and_the_guess_is_its_amplitude():
    def pendulum(y, t, p):
        return d(y, "t", "t")(t) + jax.numpy.sin(y(t))

    swing = periodic(pendulum, guess=3.0)
    assert swing.period == pytest.approx(4 * scipy.special.ellipk(np.sin(1.5) ** 2), rel=1e-11) and swing.stable
    with pytest.raises(ConvergenceError, match="family"):
        periodic(pendulum)


def test_chaos_gives_its_shortest_unstable_orbit():
    found = periodic("x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8/3*z")
    assert found.period == pytest.approx(1.5586522107, abs=1e-9) and not found.stable  # Viswanath (2003).
    assert np.log(found.multipliers.real).sum() == pytest.approx(-41 / 3 * found.period, abs=1e-9)


def test_a_clocks_escapement_jumps_and_so_do_its_disturbances():
    clock = periodic("y'' + 0.2*y' + y = 0.3*sign(y')")
    half_turn = np.exp(-0.1 * np.pi / np.sqrt(0.99))
    assert clock.amplitude == pytest.approx(0.3 * (1 + half_turn) / (1 - half_turn), rel=1e-12)
    assert clock.multipliers == pytest.approx([1, half_turn**2], rel=1e-10)


@pytest.mark.parametrize(
    ("equation", "options", "error", "message"),
    [
        ("y'' + 0.1*y' + y = 0", {}, ConvergenceError, "every motion comes to rest"),
        ("y'' + y = cos(t)", {"period": "2*pi"}, ConvergenceError, "undamped resonance"),
        ("y'' + y = cos(t)", {}, ValueError, "give the period"),
        ("y'' + y = cos(t)", {"period": 6.28}, ValueError, "does not repeat"),
        ("y'' + y = cos(t)", {"period": -1}, ValueError, "positive"),
        ("y'' + 0.1*y' + y = 0", {"period": 1}, ValueError, "give none"),
        ("y'' + 0.1*y' + y = 0", {"guess": {"z": 1}}, ValueError, "no unknown 'z'"),
        ("y'' + k*y = 0", {}, ValueError, "k has no value"),
    ],
)
def test_refusals(equation, options, error, message):
    with pytest.raises(error, match=message):
        periodic(equation, **options)


def test_an_orbit_traces_saves_and_draws(orbit, tmp_path):
    slope = jax.jit(jax.vmap(jax.grad(orbit)))(np.array([1.0, 1.0 + orbit.period]))
    assert np.asarray(slope) == pytest.approx([orbit.derivative()(1.0)] * 2, rel=1e-4)
    oscjax.save(tmp_path / "orbit.oscjax", orbit)
    for path in (tmp_path / "orbit.oscjax", Path(__file__).parent / "saved/version_3/PeriodicOrbit.oscjax"):
        assert oscjax.load(path)(20.0) == pytest.approx(orbit(20.0), abs=1e-11)
    assert len(orbit.plot().axes) == 3 and list(orbit.table()) == ["t", "y", "y'"] and "Stable" in repr(orbit)


@given(st.integers(0, 1000))
def test_the_eigenvalues_of_a_product_keep_their_digits(seed):
    random = np.random.default_rng(seed)
    bases = np.linalg.qr(random.normal(size=(40, 4, 4))).Q
    logs = np.array([1.5, 0.01, 0, -2]) + 0.01 * random.normal(size=(40, 4))
    triangles = np.triu(0.01 * random.normal(size=(40, 4, 4)), 1) + np.exp(logs)[:, None] * np.eye(4)
    factors = np.roll(bases, -1, axis=0) @ triangles @ bases.swapaxes(1, 2)
    assert log_eigenvalues(factors) == pytest.approx(np.sort(logs.sum(axis=0))[::-1], abs=1e-9)


def test_the_command(launch):
    done = launch("periodic", f"--equation={DUFFING}", "--params=c=0.02; b=0; f=1; w=0.9", "--period=2*pi/w")
    assert done.status == 0 and done.metrics["amplitude"] == pytest.approx(5.2396970955786495)
    assert {"orbit.csv", "multipliers.csv", "orbit.png"} < {path.name for path in done.workdir.iterdir()}
