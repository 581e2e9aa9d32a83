"""The Hermite-Simpson rule, or three-point Lobatto collocation, of order four (Betts, Practical Methods for Optimal
Control and Estimation Using Nonlinear Programming, chapter 4).

A step's defect is the change of the state less Simpson's integral of f, with the state at the step's middle from the
cubic Hermite interpolant. A solution of the equation has defects of order h⁵.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.inverse.ode_model import LinearisedField, OdeModel, States, Theta, Times


class SimpsonSteps(NamedTuple):
    """The rule along a trajectory. Between two recordings, the step's size and its defect are zero."""

    sizes: Float[np.ndarray, "steps 1"]
    middle_times: Float[np.ndarray, " steps"]
    middle_states: Float[np.ndarray, "steps state"]
    at_nodes: LinearisedField
    at_middles: LinearisedField
    defects: Float[np.ndarray, "steps state"]


def simpson_steps(
    model: OdeModel, t: Times, is_step: Bool[np.ndarray, " steps"], x: States, theta: Theta
) -> SimpsonSteps:
    """The rule between neighbouring nodes, wherever `is_step`."""
    h = (np.diff(t) * is_step)[:, None]
    at_nodes = model.linearize(t, x, theta)
    left = at_nodes.rates[:-1]
    right = at_nodes.rates[1:]
    middle_times = t[:-1] + h[:, 0] / 2
    middle_states = (x[:-1] + x[1:]) / 2 + h / 8 * (left - right)
    at_middles = model.linearize(middle_times, middle_states, theta)
    defects = x[1:] - x[:-1] - h / 6 * (left + 4 * at_middles.rates + right)
    return SimpsonSteps(h, middle_times, middle_states, at_nodes, at_middles, defects * is_step[:, None])


def defect_jacobian(steps: SimpsonSteps) -> Float[np.ndarray, "steps state 2*state+constants"]:
    """The Jacobian of each step's defect by the state at its left end, that at its right end, and θ."""
    h = steps.sizes[..., None]
    by_state = steps.at_nodes.by_state
    by_theta = steps.at_nodes.by_theta
    identity = np.eye(by_state.shape[1])

    of_change = np.hstack([-identity, identity, np.zeros(by_theta.shape[1:])])
    of_middle_state = np.concatenate(
        [
            identity / 2 + h / 8 * by_state[:-1],
            identity / 2 - h / 8 * by_state[1:],
            h / 8 * (by_theta[:-1] - by_theta[1:]),
        ],
        axis=2,
    )
    # Simpson's sum, first with the middle state held, and then through that state.
    direct = np.concatenate(
        [by_state[:-1], by_state[1:], by_theta[:-1] + by_theta[1:] + 4 * steps.at_middles.by_theta], axis=2
    )
    indirect = 4 * np.ascontiguousarray(steps.at_middles.by_state) @ of_middle_state
    return of_change - h / 6 * (direct + indirect)
