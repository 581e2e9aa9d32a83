"""The Hermite-Simpson rule, or three-point Lobatto collocation, of order four (Betts, Practical Methods for Optimal
Control and Estimation Using Nonlinear Programming, chapter 4).

A step's defect is the change of the state less Simpson's integral of f, with the state at the step's middle from the
cubic Hermite interpolant. A solution of the equation has defects of order h⁵.

An input may jump, or vary far faster than the steps. So each of a step's three points takes the input's mean over the
part of the step that its weight stands for, and the rule integrates any input exactly.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.inverse.drives import InputValues
from oscjax.inverse.nodes import NodeGrid
from oscjax.inverse.ode_model import LinearisedField, OdeModel, States, Theta, Times

_PARTS = np.array([0, 1, 5, 6]) / 6


class StepInputs(NamedTuple):
    """The inputs at the nodes, and for the three points of each step."""

    nodes: InputValues
    lefts: InputValues
    middles: InputValues
    rights: InputValues


class SimpsonSteps(NamedTuple):
    """The rule along a trajectory. Between two recordings, the step's size and its defect are zero.

    With inputs the rule does not need f `at_nodes`, so that is there only if the data hold an entry of f.
    """

    sizes: Float[np.ndarray, "steps 1"]
    middle_times: Float[np.ndarray, " steps"]
    middle_states: Float[np.ndarray, "steps state"]
    at_nodes: LinearisedField | None
    at_lefts: LinearisedField
    at_middles: LinearisedField
    at_rights: LinearisedField
    defects: Float[np.ndarray, "steps state"]


def step_inputs(model: OdeModel, grid: NodeGrid) -> StepInputs | None:
    """Those on a `grid`, if there are inputs."""
    if not model.drives.labels:
        return None
    edges = grid.t[:-1] + _PARTS[:, None] * np.diff(grid.t) * grid.is_step
    means = [model.drives.means(grid.recording[:-1], low, high) for low, high in itertools.pairwise(edges)]
    return StepInputs(model.drives.means(grid.recording, grid.t, grid.t), *means)


def simpson_steps(
    model: OdeModel,
    t: Times,
    is_step: Bool[np.ndarray, " steps"],
    x: States,
    theta: Theta,
    inputs: StepInputs | None = None,
) -> SimpsonSteps:
    """The rule between neighbouring nodes, wherever `is_step`."""
    h = (np.diff(t) * is_step)[:, None]
    if inputs:
        at_nodes = model.linearize(t, x, theta, inputs.nodes) if model.measures_rates else None
        end_inputs = np.vstack([inputs.lefts, inputs.rights])
        at_ends = model.linearize(np.append(t[:-1], t[1:]), np.vstack([x[:-1], x[1:]]), theta, end_inputs)
        at_lefts = LinearisedField(*(array[: len(h)] for array in at_ends))
        at_rights = LinearisedField(*(array[len(h) :] for array in at_ends))
    else:
        at_nodes = model.linearize(t, x, theta)
        at_lefts = LinearisedField(*(array[:-1] for array in at_nodes))
        at_rights = LinearisedField(*(array[1:] for array in at_nodes))
    left = at_lefts.rates
    right = at_rights.rates
    middle_times = t[:-1] + h[:, 0] / 2
    middle_states = (x[:-1] + x[1:]) / 2 + h / 8 * (left - right)
    at_middles = model.linearize(middle_times, middle_states, theta, inputs.middles if inputs else None)
    defects = (x[1:] - x[:-1] - h / 6 * (left + 4 * at_middles.rates + right)) * is_step[:, None]
    return SimpsonSteps(h, middle_times, middle_states, at_nodes, at_lefts, at_middles, at_rights, defects)


def defect_jacobian(steps: SimpsonSteps) -> Float[np.ndarray, "steps state 2*state+constants"]:
    """The Jacobian of each step's defect by the state at its left end, that at its right end, and θ."""
    h = steps.sizes[..., None]
    left = steps.at_lefts
    right = steps.at_rights
    identity = np.eye(left.by_state.shape[1])

    of_change = np.hstack([-identity, identity, np.zeros(left.by_theta.shape[1:])])
    of_middle_state = np.concatenate(
        [
            identity / 2 + h / 8 * left.by_state,
            identity / 2 - h / 8 * right.by_state,
            h / 8 * (left.by_theta - right.by_theta),
        ],
        axis=2,
    )
    # Simpson's sum, first with the middle state held, and then through that state.
    direct = np.concatenate(
        [left.by_state, right.by_state, left.by_theta + right.by_theta + 4 * steps.at_middles.by_theta], axis=2
    )
    indirect = 4 * np.ascontiguousarray(steps.at_middles.by_state) @ of_middle_state
    return of_change - h / 6 * (direct + indirect)
