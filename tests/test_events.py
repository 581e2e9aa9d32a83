import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oscjax
from oscjax import d

BALL = oscjax.Problem(
    "y'' = -g",
    "y(0) = h; y'(0) = 0",
    {"t": (0, 3.5)},
    {"g": 9.81, "h": 1.0, "r": 0.8},
    events="when y = 0: y' = -r*y'",
)
DECAY = oscjax.Problem("y' = -y(t - tau)", "y(0) = a", {"t": (0, 6)}, {"tau": 1.0, "a": 1.0}, history="y = 1")


def bounces(g, h, r, count):
    first = (2 * h / g) ** 0.5
    return first * (1 + 2 * r * (1 - r ** np.arange(count)) / (1 - r))


def height(t, g, h, r):
    times = bounces(g, h, r, 2000)
    count = np.searchsorted(times, t)
    flown = t - times[count - 1]
    return np.where(count == 0, h - g * t**2 / 2, g * times[0] * r**count * flown - g * flown**2 / 2)


def delayed_decay(t, tau, a):
    """By the method of steps."""

    def terms(shift):
        return [(-1) ** k * np.maximum(t - (k - shift) * tau, 0) ** k / math.factorial(k) for k in range(1, 60)]

    return 1 + sum(terms(1)) + (a - 1) * (1 + sum(terms(0)))


def assert_honest(solution, values, truth):
    assert abs(values - truth).max() <= (solution.error + 2e-14) * abs(truth).max()
    assert solution.error <= 1e-8


@settings(max_examples=20)
@given(st.floats(0.1, 100), st.floats(0.01, 100), st.floats(0.05, 0.97), st.floats(0.1, 0.99))
def test_a_ball_bounces_as_in_closed_form(g, h, r, share):
    end = share * bounces(g, h, r, 2000)[-1]
    solution = oscjax.solve(BALL, domain={"t": (0, 3.5)}, params={"g": g * (end / 3.5) ** 2, "h": h, "r": r})
    t = np.linspace(0, 3.5, 301)
    assert_honest(solution, solution(t), height(t * end / 3.5, g, h, r))
    expected = bounces(g, h, r, 2000) * 3.5 / end
    np.testing.assert_allclose(solution.event_times, expected[expected < 3.5], rtol=1e-9)


@pytest.mark.parametrize("r", [0.0, 0.01, 0.7])
def test_events_that_accumulate_are_refused_with_the_time(r):
    with pytest.raises(oscjax.ConvergenceError, match="events accumulate at t = ") as caught:
        oscjax.solve(BALL, params={"r": r})
    stated = float(str(caught.value).split("t = ")[1].split(":")[0])
    assert stated == pytest.approx(bounces(9.81, 1, r, 200)[-1], rel=1e-5)
    assert not caught.value.result.converged


def test_a_long_run_goes_on_across_batches_up_to_its_limit():
    elastic = {"g": 1e6, "h": 0.5, "r": 1.0}
    np.testing.assert_allclose(oscjax.solve(BALL, params=elastic).event_times, np.arange(1, 3500, 2) / 1e3, rtol=1e-10)
    with pytest.raises(oscjax.ConvergenceError, match="limit of 600 windows"):
        oscjax.solve(BALL, params=elastic, windows=600)


def test_the_result_is_shown_and_saved(tmp_path):
    solution = oscjax.solve(BALL)
    assert "when y = 0: y' = -r*y'  (9 times, at t = 0.451523641," in solution.summary()
    assert list(solution.event_table()) == ["t", "event", "y"]
    assert len(solution.plot().axes[0].collections[0].get_segments()) == 9
    oscjax.save(tmp_path / "ball.oscjax", solution)
    np.testing.assert_array_equal(oscjax.load(tmp_path / "ball.oscjax").event_times, solution.event_times)


def test_a_thermostat_with_doses_counts_and_stops():
    """It fires at the start, on a timer, by a further test, and when another event lands on its level."""
    events = """when T < 18: on = 1, n += 1; when T = 22 and T' > 0: on = 0
        when mod(t, 0.25) = 0; when n = 3: stop"""
    solution = oscjax.solve(
        "T' = 10 + 20*on - T; on' = 0; n' = 0", "T(0) = 14; on(0) = n(0) = 0", {"t": (0, np.inf)}, events=events
    )
    switches = np.cumsum([0, math.log(2), *[math.log(1.5)] * 3])
    times, indices = solution.event_times, solution.event_indices
    np.testing.assert_allclose(times[indices < 2], switches, atol=1e-9)
    np.testing.assert_allclose(times[indices == 2], np.arange(1, 8) / 4, atol=1e-12)
    assert solution.stopped and solution.bounds[0, 1] == pytest.approx(switches[-1]) and indices[-1] == 3


@pytest.mark.parametrize(("k", "limit"), [(0.0, None), (1.0, 1000)])
def test_an_infinite_domain_is_given_up_if_no_event_stops_it(k, limit):
    swing = "y'' = -k*y", "y(0) = 1; y'(0) = 0", {"t": (0, np.inf)}, {"k": k}
    with pytest.raises(oscjax.ConvergenceError, match="No event has stopped"):
        oscjax.solve(*swing, events="when y = 2: stop", windows=limit)
    with pytest.raises(ValueError, match="needs an end"):
        oscjax.solve(*swing, events="when y = 0")


def test_a_brief_contact_is_found_and_a_mere_touch_is_refused():
    wall = oscjax.Event(lambda y, t, p: y(t) + p["wall"], lambda y, t, p: {"y'": -d(y, "t")(t)}, relation="<")
    problem = oscjax.Problem("y'' + y = delta(t)", "y(0) = 0; y'(0) = 0", {"t": (0, 8)}, events=wall)
    gap = 1e-6
    solution = oscjax.solve(problem, params={"wall": 1 - gap})
    contact = 3 * np.pi / 2 - np.arccos(1 - gap)
    t = np.linspace(0, 8, 201)
    assert_honest(solution, solution(t), np.sin(np.where(t < contact, t, 2 * contact - t)))
    assert not len(oscjax.solve(problem, params={"wall": 1 + gap}).event_times)
    with pytest.raises(oscjax.ConvergenceError, match=r"At t = 4\.712.* grazes"):
        oscjax.solve(problem, params={"wall": 1.0})


@settings(max_examples=20)
@given(st.floats(0.11, 7), st.floats(-2, 2))
def test_a_delay_is_honest_whether_or_not_its_history_jumps(tau, a):
    solution = oscjax.solve(DECAY, params={"tau": tau, "a": a})
    t = np.linspace(0, 6, 301)
    assert abs(solution(t) - delayed_decay(t, tau, a)).max() <= (solution.error + 1e-12) * abs(solution(t)).max()


def test_a_delay_far_shorter_than_a_step_takes_few_steps():
    t = np.linspace(0, 6, 101)
    solution = oscjax.solve(DECAY, params={"tau": 0.0})
    assert_honest(solution, solution(t), np.exp(-t))
    solution = oscjax.solve(DECAY, params={"tau": 1e-6})
    assert solution.windows < 40
    assert solution(6.0) / solution(5.0) == pytest.approx(np.exp(-1 - 1e-6), rel=1e-9)
    with pytest.raises(ValueError, match="None can be negative"):
        oscjax.solve(DECAY, params={"tau": -1.0})


def test_derivatives_pass_through_an_event_a_delay_and_an_impulse_in_a_batch():
    """x jumps to w at t = a, so y rises at that speed from a + tau on, until it is reset."""

    def outputs(p):
        solution = oscjax.solve(
            "x' = w*delta(t - a); y' = x(t - tau)",
            "y(0) = 0",
            {"t": (0, 2)},
            p,
            events="when y = 0.5: y = -w",
            history="x = 0",
            windows=32,
        )
        return jnp.stack([solution(1.9)[1], solution.event_times[0]])

    def exact(p):
        time = p["a"] + p["tau"] + 0.5 / p["w"]
        return jnp.stack([p["w"] * (1.9 - time - 1), time])

    batch = {"a": np.array([0.2, 0.35]), "tau": np.array([0.7, 0.4]), "w": np.array([1.0, 2.0])}
    with jax.enable_x64(True):
        found, expected = (jax.jit(jax.vmap(jax.jacrev(function)))(batch) for function in (outputs, exact))
    for name in batch:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-9)


@pytest.mark.parametrize(
    ("equation", "parts", "message"),
    [
        ("y' = -y(t - 1)", {}, "need a history"),
        ("y' = -y", {"history": "y = 1"}, "no delay"),
        ("y' = -y(t/2)", {"history": "y = 1"}, "constant time before"),
        ("y' = -y(t - y)", {"history": "y = 1"}, "constant time before"),
        ("y' = -y(t - 1)", {"history": "y' = 1"}, "unknowns themselves"),
        ("y' = -y(t - 1)", {"history": "y = y"}, "without the unknowns"),
        ("y' = -y(t - 1)", {"events": "when y = 0: stop"}, "needs a history"),
        ("y' = -y", {"events": "y = 0: stop"}, "begins with when"),
        ("y' = -y", {"events": "when y: stop"}, "needs a comparison"),
        ("y' = -y", {"events": "when y = 0: k = 1"}, "add k' = 0"),
        ("y' = -y", {"events": "when y = 0: y' = 1"}, "not part of the state"),
        ("y' = -y", {"events": "when y = c: stop"}, "c has no value"),
        ("y'^2 = y", {"events": "when y = 2: stop"}, "linear in their highest"),
        ("y' = y*delta(t - 1)", {}, "no one meaning"),
        ("y' = 1 + delta(y - 2)", {}, "write an event"),
        ("y' = delta(t - 1)^2", {}, "not by another"),
    ],
)
def test_refusals_name_their_cause(equation, parts, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve(equation, "y(0) = 1", {"t": (0, 2)}, **parts)


@pytest.mark.parametrize("problem", [BALL, DECAY])
@pytest.mark.parametrize(
    "verb",
    [
        oscjax.eigen,
        oscjax.periodic,
        lambda problem: oscjax.response(problem, params={next(iter(problem.params)): (1, 2)}),
        lambda problem: oscjax.surrogate(problem, params={next(iter(problem.params)): (1, 2)}),
        lambda problem: oscjax.residual(problem, jnp.sin, [1.0]),
        lambda problem: oscjax.solve(problem, method="pinn", steps=5),
    ],
)
def test_no_other_verb_ignores_events_or_a_history(verb, problem):
    with pytest.raises(ValueError, match="The problem has (events|a history)"):
        verb(problem)
