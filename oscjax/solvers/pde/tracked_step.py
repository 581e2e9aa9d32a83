"""One step of `front_tracking`, on given paths: its start, its solution, its local errors and its end."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.anderson import anderson
from oscjax.solvers.pde.budget import Breakdown
from oscjax.solvers.pde.collocation import CollocationSystem
from oscjax.solvers.pde.controller import LAST_TWO_MODES, LocalErrors
from oscjax.solvers.pde.data_mesh import DataMeshes, data_meshes
from oscjax.solvers.pde.defects import has_hidden_peak
from oscjax.solvers.pde.fronts import Paths
from oscjax.solvers.pde.galerkin import ENDS, Field, StepEquations, across_cells
from oscjax.solvers.pde.grid import Coefficients, PerUnknown, TensorGrid
from oscjax.solvers.pde.hyperbolic import HyperbolicSystem
from oscjax.solvers.pde.initial_state import initial_state
from oscjax.solvers.pde.mesh import AxisMesh, Nodes, fixed_mesh
from oscjax.solvers.pde.scales import Sensitivities, sensitivities_of, unknown_scales
from oscjax.solvers.pde.settings import PassSettings

_SPEED_SAMPLES = 17  # Across the box, for a typical speed.
_EDGES = (-1 + 1e-6, 1 - 1e-6)  # Just inside a cell, since the data may switch on its sides.

_MAX_ITERATIONS = 40  # More mean that the step is too long for the terms of lower order.
_TARGET_SHARE = 1e-3  # Of the tolerance, since iteration errors add up over the steps.
_MIN_TARGET = 1e-14  # Rounding is not far below.
_ACCEPTABLE_SHARE = 0.1  # Suffices where rounding halts the iteration.


@dataclasses.dataclass(frozen=True, eq=False)
class TrackingSetup:
    """What stays the same over a pass."""

    settings: PassSettings
    system: HyperbolicSystem

    @functools.cached_property
    def lasting(self) -> DataMeshes:
        """What the equations and the boundary conditions call for. The initial data's kinks do not stay in place."""
        return data_meshes(self.settings.problem, with_initial_data=False)

    @functools.cached_property
    def walls(self) -> set[float]:
        """The ends of the axis, and the places where those data switch."""
        return {0.0, self.system.length, *self.switches(self.lasting, self.system.space)}

    @functools.cached_property
    def sensitivities(self) -> Sensitivities:
        """Those of the equations at the initial state."""
        problem = self.settings.problem
        grid = TensorGrid(problem, (self.settings.data_meshes.initial[self.system.space],), self.settings.points)
        state = initial_state(grid)
        collocation = CollocationSystem(grid)
        time = problem.bounds[problem.time].mean(keepdims=True)
        return sensitivities_of(collocation, collocation.jacobian([*state.columns, 0 * state.values], time))

    @functools.cached_property
    def units(self) -> Float[np.ndarray, " components"]:
        """Each component's size in a wave of amplitude 1 that is as long as the axis."""
        length = self.system.length
        duration = self.settings.problem.lengths[self.settings.problem.time]
        fractions = golden_fractions(_SPEED_SAMPLES)
        speeds = self.system.characteristics(length * fractions[:, None], duration * fractions).speeds
        frequency = max(np.abs(speeds).max() / length, 1 / duration)
        return np.array([frequency**own.in_time / length**own.in_space for own in self.system.components])

    @functools.cached_property
    def owners(self) -> list[int]:
        """Each component's unknown."""
        return [component.unknown for component in self.system.components]

    def switches(self, meshes: DataMeshes, axis: int) -> list[float]:
        """Those of `meshes` along `axis`, as offsets."""
        return (meshes.switches[axis] - self.settings.problem.origin[axis]).tolist()

    def amplitudes(self, field: Field) -> PerUnknown:
        """For each unknown, the largest of its components, each over its `units`."""
        amplitudes = np.zeros(len(self.settings.problem.names))
        np.maximum.at(amplitudes, self.owners, np.abs(field).max(axis=(1, 2, 3)) / self.units)
        return amplitudes

    def scales(self, amplitudes: PerUnknown) -> Float[np.ndarray, " components"]:
        """What each component's error is measured against."""
        return unknown_scales(amplitudes, self.sensitivities)[self.owners] * self.units


class WaveState(NamedTuple):
    """A solution between two steps: its components, and its `integrated` unknowns at the low end of the axis."""

    grid: TensorGrid
    components: Coefficients
    anchors: Float[np.ndarray, " integrated"]

    def on_mesh(self, mesh: AxisMesh) -> "WaveState":
        """The same state, projected."""
        grid = self.grid.with_meshes([mesh])
        return self._replace(grid=grid, components=grid.projected_from(self.grid, self.components))


class WaveStep(NamedTuple):
    """A step's equations, and the components that solve them."""

    equations: StepEquations
    field: Field


def solved_step(
    setup: TrackingSetup,
    amplitudes: PerUnknown,
    paths: Paths,
    state: WaveState | None,
    points: int,
    predictor: WaveStep | None = None,
) -> WaveStep | None:
    """The step from `state`, or if that is None from the initial conditions. None if the iteration fails.

    `amplitudes` are the largest so far, and `predictor` is a rougher solution of the same step.
    """
    settings = setup.settings
    if state is None:
        state, _ = initial_wave(setup, paths, points)
    nodes = operators.gauss_nodes(points)
    places = across_cells(paths.starts[:, None], nodes).ravel()
    by_component = state.components.reshape(len(setup.owners), -1)
    start = (operators.evaluation_at(state.grid.meshes[0], points, places) @ by_component.T).T
    equations = StepEquations(setup.system, paths, points, start.reshape(len(start), -1, points), state.anchors)
    sweep = equations.sweep(settings.budget)

    def scales(field: Field) -> np.ndarray:
        return setup.scales(np.fmax(amplitudes, setup.amplitudes(field)))[:, None, None, None]

    if predictor is None:
        guess = np.repeat(equations.start[..., None], points, axis=-1)
    else:
        guess = predictor.equations.resampled(predictor.field, nodes, nodes)
    acceptable = _ACCEPTABLE_SHARE * settings.local_tol
    result = anderson(
        lambda field: sweep(equations.rows(field)),
        guess,
        scales,
        target=max(_TARGET_SHARE * settings.local_tol, _MIN_TARGET),
        acceptable=acceptable,
        max_iterations=_MAX_ITERATIONS,
    )
    return WaveStep(equations, result.value) if result.error <= max(acceptable, _MIN_TARGET) else None


def initial_wave(setup: TrackingSetup, paths: Paths, points: int) -> tuple[WaveState, PerUnknown]:
    """On the first step's mesh; and the sum of each `integrated` unknown's jumps, which its slope does not show."""
    system = setup.system
    mesh = fixed_mesh(paths.starts)
    grid = TensorGrid(system.problem, (mesh,), points)
    derivatives = grid.unpack(initial_state(grid).derivatives)
    to_series = operators.interpolation(mesh, operators.gauss_nodes(points))
    components = [
        to_series @ (grid.evaluation(unknown, 0, in_space) @ derivatives[unknown][:, in_time])
        for unknown, in_time, in_space in system.components
    ]
    anchors = []
    jumps = np.zeros(len(derivatives))
    for unknown in system.integrated:
        sides = operators.evaluation(mesh, int(grid.modes[unknown, 0]), ENDS) @ derivatives[unknown][:, 0]
        anchors.append(sides[0])
        jumps[unknown] = np.abs(sides[2::2] - sides[1:-1:2]).sum()
    component_grid = TensorGrid(system.component_problem, (mesh,), points)
    return WaveState(component_grid, np.concatenate(components)[:, None], np.array(anchors)), jumps


def local_errors(
    setup: TrackingSetup, step: WaveStep, amplitudes: PerUnknown, is_line: Bool[np.ndarray, " breaks"]
) -> LocalErrors:
    """The tails of the components and of the paths, and the jumps that open where none should be."""
    equations = step.equations
    scales = setup.scales(amplitudes)[:, None, None, None]
    to_last_modes = operators.reference_interpolation(equations.nodes)[-2:]
    in_space = np.abs(to_last_modes @ step.field / scales).max(axis=(0, 2, 3))
    in_space = np.maximum(in_space, (_opened_jumps(step, is_line) / scales[:, :, 0, 0]).max(axis=0))
    in_time = np.abs(step.field @ to_last_modes.T * LAST_TWO_MODES / scales).max()
    of_paths = np.abs(equations.paths.displacements[:, -2:]).max() * equations.points**2 / setup.system.length
    if setup.settings.data_meshes.watched:
        is_resolved = max(in_time, in_space.max()) <= setup.settings.local_tol
        if is_resolved and _hides_peak_of_unknowns(setup, step):
            raise Breakdown("a function of the unknowns is too sharp for these cells")
        in_space = np.maximum(in_space, (_hidden_effects(step, _EDGES, equations.nodes) / scales).max(axis=(0, 2, 3)))
        in_time = max(in_time, (_hidden_effects(step, equations.nodes, _EDGES) / scales).max())
    return LocalErrors(max(in_time, of_paths) / setup.settings.local_tol, [in_space])


def _opened_jumps(step: WaveStep, is_line: Bool[np.ndarray, " breaks"]) -> Float[np.ndarray, "components cells"]:
    """How much the step widens the jump at each end, and at each break that is no line. The wider cell is blamed.

    A short wave that enters a wide cell barely shows in its tail. It leaves a jump, which no later mesh could resolve.
    """
    equations = step.equations
    jumps = np.abs(equations.jumps(step.field))
    may_jump = np.r_[False, is_line[1:-1], False]
    opened = np.where(may_jump, 0, jumps[..., -1] - jumps[..., 0])

    widths = np.pad(equations.paths.gaps(equations.nodes)[:, -1], 1)
    wider_cells = np.arange(len(is_line)) - (widths[:-1] > widths[1:])
    by_cell = np.zeros(step.field.shape[:2])
    np.maximum.at(by_cell.T, wider_cells, opened.T)
    return by_cell


def _hides_peak_of_unknowns(setup: TrackingSetup, step: WaveStep) -> bool:
    """Whether a sharp function of the unknowns peaks between the points of the step; see `defects`."""
    features = [feature for feature in setup.settings.data_meshes.watched if not feature.is_data]
    if not features:
        return False
    equations = step.equations
    nodes = operators.closed_nodes(equations.points)
    jet = equations.jet(step.field)
    places = np.concatenate(across_cells(equations.paths.places(nodes), nodes))
    coordinates = np.broadcast_arrays(*setup.system.coordinates(places, equations.paths.times(nodes)))
    for feature in features:
        terms = [jet[setup.system.derivative_of(term)] for term in feature.residual.terms]
        values = [np.concatenate(equations.resampled(own, nodes, nodes)) for own in terms]
        if has_hidden_peak(feature, [*coordinates, *values]):
            return True
    return False


def _hidden_effects(step: WaveStep, space_nodes: Nodes, time_nodes: Nodes) -> Field:
    """What a front in the equation could do from the sliver beyond the outermost Gauss points; see `defects`."""
    equations = step.equations
    system = equations.system
    jet = equations.jet(step.field)
    at_gauss_points = np.array(system.residuals(equations.places, equations.times, jet))
    resampled_jet = {name: equations.resampled(values, space_nodes, time_nodes) for name, values in jet.items()}
    places = across_cells(equations.paths.places(time_nodes), space_nodes)
    times = equations.paths.times(time_nodes)
    expected = equations.resampled(at_gauss_points, space_nodes, time_nodes)
    defects = system.residuals(places, times, resampled_jet) - expected
    inverse_mass, _ = system.principal_part(places, times)
    rates = np.einsum("...ab,b...->a...", inverse_mass[..., : len(defects)], defects)
    sliver = (1 + equations.nodes[0]) / 2
    return np.abs(rates) * sliver * equations.paths.span.length


def final_state(step: WaveStep, mesh: AxisMesh, is_open: np.ndarray) -> WaveState:
    """On `mesh`, which has the cells that do not end in a point."""
    equations = step.equations
    values = step.field[:, is_open] @ operators.from_gauss_points(equations.points, ENDS)[1]
    series = values @ operators.reference_interpolation(equations.nodes).T
    grid = TensorGrid(equations.system.component_problem, (mesh,), equations.points)
    return WaveState(grid, series.reshape(-1, 1), equations.integrals(step.field, ENDS, ENDS)[:, 0, 0, 1])
