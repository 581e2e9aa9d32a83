"""The coarsest meshes on which no switch or narrow pulse of a problem's data falls between collocation points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.features import Feature, power_bases, pulse_candidates, switch_modes
from oscjax.equations.analysis.pointwise import PointwiseResidual
from oscjax.numerics.bisection import bisect
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.mesh import AxisMesh, fixed_mesh
from oscjax.solvers.pde.tensor import replaced

Places = Float[np.ndarray, " places"]

_PROBES = 8193  # Evenly spaced along an axis.
_MAX_KNOTS = 64  # A table with more is a sampled smooth function, and is left to the adaptive mesh.
_SAME_PLACE = 1e-13  # Of an axis...
_SAME_PLACE_IN_FLOATS = 16  # ...plus this: switches that are closer are one, written in two ways.

_NODES = operators.interpolation_nodes(8)
_OTHER_FRACTIONS = np.r_[0, golden_fractions(5), 1]  # Of the other axes: the lines along which an axis is probed.
_MAX_OTHER_HINTS = 8
_ERROR_PER_TAIL = 30  # An interpolant's error is seldom more than this multiple of its last coefficients.
_NEGLIGIBLE = 1e-10  # Of a pulse's height.
_MIN_WIDTH = 1e-9  # Of an axis.
_MAX_ELEMENTS = 1024


class DataMeshes(NamedTuple):
    """Each field has an entry for each axis.

    Attributes:
        switches: The coordinates at which the data switch.
        permanent: The mesh for the equations and the boundary conditions. Its breaks are fixed.
        initial: That mesh, refined for the initial conditions.
    """

    switches: tuple[Places, ...]
    permanent: tuple[AxisMesh, ...]
    initial: tuple[AxisMesh, ...]


def data_meshes(problem: BoxProblem) -> DataMeshes:
    """Looks over the data of `problem`."""
    axes = range(len(problem.axes))
    lasting = [*problem.equations, *problem.boundary_conditions]
    residuals = [*lasting, *problem.initial_conditions]
    modes = [mode for residual in residuals for mode in switch_modes(residual)]
    bases = [base for residual in residuals for base in power_bases(residual)]
    centres = [_changes(problem, bases, axis, np.zeros(0)) for axis in axes]
    changes = [_changes(problem, modes, axis, centres[axis]) for axis in axes]
    hints = list(map(np.union1d, centres, changes))
    switches = tuple(_distinct_inner_places(problem, axis, changes[axis]) for axis in axes)

    permanent = []
    initial = []
    for axis, origin in enumerate(problem.origin):
        mesh = fixed_mesh(np.r_[problem.bounds[axis], origin, switches[axis]] - origin)
        permanent.append(fixed_mesh(_refined_to_pulses(problem, mesh, axis, lasting, hints).breaks))
        initial.append(_refined_to_pulses(problem, permanent[-1], axis, problem.initial_conditions, hints))
    return DataMeshes(switches, tuple(permanent), tuple(initial))


def _changes(problem: BoxProblem, modes: Sequence[Feature], axis: int, hints: Places) -> Places:
    """Where those of `modes` that depend on `axis` alone change. Each place found guides the search for later ones."""
    probes = np.union1d(np.linspace(problem.bounds[axis, 0], problem.bounds[axis, 1], _PROBES), hints)
    places = np.zeros(0)
    for mode in modes:
        if mode.reads == {axis}:
            before, after = _brackets_of_changes(problem, mode, axis, probes)
            if len(before) <= _MAX_KNOTS or mode.name not in ("scan", "while"):
                probes = np.unique(np.r_[probes, before, after])
                places = np.r_[places, before]
    return places


def _brackets_of_changes(problem: BoxProblem, mode: Feature, axis: int, probes: Places) -> tuple[Places, Places]:
    def values(line: Places) -> Float[np.ndarray, "places entries"]:
        return np.nan_to_num(mode(replaced([0.0] * len(problem.axes), axis, line)))

    at_probes = values(probes)
    starts, entries = np.nonzero(np.diff(at_probes, axis=0))
    levels = at_probes[starts, entries]
    brackets = np.arange(len(starts))
    return bisect(lambda line: values(line)[brackets, entries] != levels, probes[starts], probes[starts + 1])


def _distinct_inner_places(problem: BoxProblem, axis: int, places: Places) -> Places:
    low, high = problem.bounds[axis]
    slack = _SAME_PLACE * problem.lengths[axis] + _SAME_PLACE_IN_FLOATS * problem.float_spacing(axis)
    places = np.unique(places)
    is_new = np.diff(places, prepend=low) > slack
    return places[is_new & (places < high - slack) & (abs(places - problem.origin[axis]) > slack)]


def _refined_to_pulses(
    problem: BoxProblem, mesh: AxisMesh, axis: int, residuals: Sequence[PointwiseResidual], hints: Sequence[Places]
) -> AxisMesh:
    for residual in residuals:
        for pulse in pulse_candidates(residual):
            if pulse.is_data and axis in pulse.reads:
                mesh = _refined_to_pulse(problem, mesh, axis, pulse, hints)
    return mesh


def _refined_to_pulse(
    problem: BoxProblem, mesh: AxisMesh, axis: int, pulse: Feature, hints: Sequence[Places]
) -> AxisMesh:
    """Halves each element whose interpolant of `pulse` is far worse than its own last coefficients admit."""
    lines = [
        np.r_[low + (high - low) * _OTHER_FRACTIONS, near[:: len(near) // _MAX_OTHER_HINTS + 1]]
        for (low, high), near in zip(problem.bounds, hints, strict=True)
    ]

    def values(line: Places) -> Float[np.ndarray, "places lines"]:
        return np.moveaxis(pulse(np.ix_(*replaced(lines, axis, line))), axis, 0).reshape(len(line), -1)

    probes = np.r_[np.linspace(problem.bounds[axis, 0], problem.bounds[axis, 1], _PROBES), hints[axis]]
    offsets = probes - problem.origin[axis]
    truth = values(probes)
    if not np.isfinite(truth).all():
        return mesh
    while mesh.element_count <= _MAX_ELEMENTS:
        coefficients = operators.interpolation(mesh, _NODES) @ values(problem.origin[axis] + mesh.mapped(_NODES))
        errors = np.abs(operators.evaluation_at(mesh, len(_NODES), offsets) @ coefficients - truth).max(axis=1)
        tails = np.abs(coefficients.reshape(mesh.element_count, len(_NODES), -1)[:, -2:]).max(axis=(1, 2))
        elements = mesh.elements_at(offsets)
        is_hidden = errors > _ERROR_PER_TAIL * tails[elements] + _NEGLIGIBLE * np.abs(truth).max()
        if pulse.name not in ("exp", "div"):  # Any other may jump at a break.
            from_middle = np.abs((offsets - mesh.breaks[elements]) / mesh.widths[elements] - 0.5)
            is_hidden &= from_middle < 0.5 - _MIN_WIDTH
        is_cut = np.bincount(elements, is_hidden, mesh.element_count) > 0
        is_cut &= mesh.widths > _MIN_WIDTH * problem.lengths[axis]
        if not is_cut.any():
            break
        mesh = mesh.split(is_cut / 2)
    return mesh
