"""Derivatives of eigenvalues, and `eigen` under `jit` and `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose
from scipy import optimize

from oscjax import d, eigen

pytestmark = pytest.mark.usefixtures("x64")
ENDS = "y(0) = 0; y(1) = 0"
UNIT = {"x": (0, 1)}
N = np.arange(1, 4)


def frequencies(tension):
    return eigen("T*y'' + w^2*y = 0", ENDS, UNIT, {"T": tension}, count=3).values


def test_values_differentiate_in_both_modes_and_under_jit_and_vmap():
    assert_allclose(jax.grad(lambda tension: frequencies(tension)[1])(4.0), pi / 2, rtol=1e-9)
    assert_allclose(jax.jacfwd(frequencies)(4.0), pi * N / 4, rtol=1e-9)
    tensions = jnp.array([1.0, 9.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda tension: frequencies(tension)[0])))(tensions)
    assert_allclose(values, [pi, 3 * pi], rtol=1e-9)
    assert_allclose(slopes, [pi / 2, pi / 6], rtol=1e-9)


def test_a_traced_call_says_what_it_cannot_give():
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.hessian(lambda tension: frequencies(tension)[0])(4.0)
    with pytest.raises(ValueError, match="values alone"):
        jax.grad(lambda tension: eigen("T*y'' + w^2*y = 0", ENDS, UNIT, {"T": tension})(0.5)[0])(4.0)
    with jax.enable_x64(False), pytest.raises(ValueError, match="needs float64"):
        jax.grad(lambda tension: frequencies(tension)[0])(4.0)


def test_values_that_turn_out_complex_under_jit_are_not_converged():
    def modes(tension, near=None):
        found = eigen("T*y'' + w^2*y = 0", ENDS, UNIT, {"T": tension}, count=3, near=near)
        return found.values, found.converged

    values, converged = jax.jit(modes)(-1.0)
    assert np.isnan(values).all() and not converged
    values, converged = jax.jit(lambda tension: modes(tension, 0j))(-1.0)
    assert converged
    assert_allclose(values, 1j * pi * N, rtol=1e-9)


def test_a_repeated_value_and_a_parameter_in_a_closure():
    def values(k):
        def equation(y, x, p):
            return d(y, "x", "x")(x) + (p["a"] * k - 1) * y(x)

        return eigen(equation, "y(0) = y(2*pi)", {"x": (0, 2 * pi)}, count=3).values

    assert_allclose(jax.jacrev(values)(2.0), -np.array([1, 2, 2]) / 4, rtol=1e-8)


def test_a_rigid_motion_does_not_spoil_the_other_derivatives():
    def first_elastic(tension):
        return eigen("T*y'' + w^2*y = 0", "y'(0) = 0; y'(1) = 0", UNIT, {"T": tension}, count=3).values[1]

    assert_allclose(jax.grad(first_elastic)(4.0), pi / 4, rtol=1e-9)


def test_damping_and_a_nonlinear_condition():
    def damped(c):
        return eigen("y'' = (s^2 + c*s)*y", ENDS, UNIT, {"c": c}, count=3).values

    assert_allclose(jax.jacfwd(damped)(0.4), -0.5 - 0.1j / np.sqrt((pi * N) ** 2 - 0.04), rtol=1e-9)

    def level(depth):
        return eigen("y'' + E*y = 0", "y(0) = 0; y'(1) = -sqrt(V - E)*y(1)", UNIT, {"V": depth}, count=1).values[0]

    k = optimize.brentq(lambda k: k / np.tan(k) + np.sqrt(100 - k**2), 2, 3.1, xtol=1e-15)
    outside = np.sin(k) ** 2 / (2 * np.sqrt(100 - k**2))  # By Hellmann and Feynman, the slope is this part's share.
    assert_allclose(jax.grad(level)(100.0), outside / (outside + 0.5 - np.sin(2 * k) / (4 * k)), rtol=1e-8)


def test_a_parameter_that_moves_a_jump():
    def lowest(place):
        return eigen("y'' + k^2*where(x < a, 1, 4)*y = 0", ENDS, UNIT, {"a": place}, count=1).values[0]

    def mismatch(k, a):
        return 2 * jnp.sin(k * a) * jnp.cos(2 * k * (1 - a)) + jnp.cos(k * a) * jnp.sin(2 * k * (1 - a))

    by_k, by_a = jax.grad(mismatch, (0, 1))(lowest(0.4), 0.4)
    assert_allclose(jax.grad(lowest)(0.4), -by_a / by_k, rtol=1e-8)


def test_exponents_differentiate_through_the_equilibrium():
    def frequency(torque):
        return eigen("a'' + sin(a) = F", params={"F": torque}, guess=0.5).values[0].imag

    assert_allclose(jax.grad(frequency)(0.6), -0.3 * 0.64**-0.75, rtol=1e-10)
