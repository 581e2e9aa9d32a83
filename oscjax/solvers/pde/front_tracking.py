"""The march for a wave with kinks along one axis of space: `galerkin` steps on a mesh that follows the `fronts`.

Between its fronts such a solution is smooth, so it converges as fast as a smooth one. As in `marching`, an embedded
solution of lower degree chooses the steps and the meshes, and its difference from the other estimates the error.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import adaptivity, controller, fronts, operators
from oscjax.solvers.pde.anderson import anderson
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import MAX_STORED_COEFFICIENTS, Breakdown
from oscjax.solvers.pde.collocation import CollocationSystem
from oscjax.solvers.pde.controller import FAILED_STEP, LAST_TWO_MODES, LocalErrors
from oscjax.solvers.pde.data_mesh import DataMeshes, data_meshes
from oscjax.solvers.pde.error_estimate import EXTRA_POINTS, Discrepancy, PassResult
from oscjax.solvers.pde.fronts import Junction, Lines, Paths
from oscjax.solvers.pde.galerkin import ENDS, Field, StepEquations, across_cells
from oscjax.solvers.pde.grid import Coefficients, PerUnknown, TensorGrid
from oscjax.solvers.pde.hyperbolic import HyperbolicSystem
from oscjax.solvers.pde.initial_state import initial_state
from oscjax.solvers.pde.mesh import AxisMesh, fixed_mesh
from oscjax.solvers.pde.progress_check import Milestone, require_wave_within
from oscjax.solvers.pde.scales import Sensitivities, sensitivities_of, uniform_sensitivities, unknown_scales
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.slab import Span
from oscjax.solvers.pde.step_control import JOINED_TAIL_SHARE, JOINING_LOSS_SHARE

_FIRST_STEP = 1 / 4  # Of the duration. The controller soon corrects it.
_SPEED_SAMPLES = 17  # Across the box, for a typical speed.
_TRIAL_DISCOUNT = 10  # A rejected step tells how large the solution will be, but may overstate that by such a factor.
_SHORT_STEP = 1 / 4  # A step that a meeting cuts to less than this share says nothing of the size to try next.
_MAX_REMESHINGS = 12  # In one step. More would be spent on a singularity that no front follows.
_JUMP = 100  # Times the local tolerance: a larger mismatch of a displacement is a jump, and no error of ours.
_NARROW_SHARE = 1 / 4  # Of the mean element. Beside a narrower one, even a strong kink looks smooth.
_EDGES = (-1 + 1e-6, 1 - 1e-6)  # Just inside a cell, since the data may switch on its sides.

_MAX_ITERATIONS = 40  # More mean that the step is too long for the terms of lower order.
_TARGET_SHARE = 1e-3  # Of the tolerance, since iteration errors add up over the steps.
_MIN_TARGET = 1e-14  # Rounding is not far below.
_ACCEPTABLE_SHARE = 0.1  # Suffices where rounding halts the iteration.
_WORK_PER_STEP = 5e-3  # Besides its linear algebra.


class MovingSlab(NamedTuple):
    """The solution over one step: the paths of its breaks, each cell's series, and each cell's median residuals."""

    paths: Paths
    coefficients: Float[np.ndarray, "cells time_modes space_modes unknowns"]
    residuals: Float[np.ndarray, "cells equations"]

    @property
    def span(self) -> Span:
        """The step."""
        return self.paths.span


class _State(NamedTuple):
    """A solution between two steps: its components, and its `integrated` unknowns at the low end of the axis."""

    grid: TensorGrid
    components: Coefficients
    anchors: Float[np.ndarray, " integrated"]

    def on_mesh(self, mesh: AxisMesh) -> "_State":
        grid = self.grid.with_meshes([mesh])
        return self._replace(grid=grid, components=grid.projected_from(self.grid, self.components))


class _Step(NamedTuple):
    equations: StepEquations
    field: Field


class _Control(NamedTuple):
    """The march between two steps.

    Attributes:
        time: As an offset.
        lines: Those that set out then.
        regions: The mesh between them.
        state: The embedded solution, or None at the start.
        step_size: The one to try next.
        amplitudes: For each unknown, the largest so far of its components, in its own units.
    """

    time: float
    lines: Lines
    regions: AxisMesh
    state: _State | None
    step_size: float
    amplitudes: PerUnknown


@dataclasses.dataclass(frozen=True, eq=False)
class _Setup:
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
        return (meshes.switches[axis] - self.settings.problem.origin[axis]).tolist()

    def amplitudes(self, field: Field) -> PerUnknown:
        amplitudes = np.zeros(len(self.settings.problem.names))
        np.maximum.at(amplitudes, self.owners, np.abs(field).max(axis=(1, 2, 3)) / self.units)
        return amplitudes

    def scales(self, amplitudes: PerUnknown) -> Float[np.ndarray, " components"]:
        return unknown_scales(amplitudes, self.sensitivities)[self.owners] * self.units


def can_track_fronts(problem: BoxProblem, meshes: DataMeshes) -> bool:
    """Whether the method applies. It has no search for what a sharp function of the unknowns could hide."""
    if problem.time_axis is None or len(problem.space_axes) > 1 or meshes.has_curved_switch:
        return False
    is_forward = problem.origin[problem.time] == problem.bounds[problem.time, 0]
    is_tame = all(feature.is_data and feature.residual in problem.equations for feature in meshes.watched)
    return is_forward and is_tame and HyperbolicSystem(problem).is_semilinear


def track_fronts(settings: PassSettings) -> PassResult:
    """One pass. No corner is left out of its error."""
    setup = _Setup(settings, HyperbolicSystem(settings.problem))
    slabs = []
    discrepancies = []
    stored = 0
    try:
        for slab, discrepancy in _steps(setup):
            slabs.append(slab)
            discrepancies.append(discrepancy)
            stored += slab.coefficients.size
            if stored > MAX_STORED_COEFFICIENTS:
                raise Breakdown("the solution would need too much memory")
    except (Breakdown, np.linalg.LinAlgError) as error:  # The second, where characteristics or conditions degenerate.
        return PassResult([], [], uniform_sensitivities(settings.problem), settings.corners, Breakdown(str(error)))
    return PassResult(slabs, discrepancies, setup.sensitivities, settings.corners)


def _steps(setup: _Setup) -> Iterator[tuple[MovingSlab, Discrepancy]]:
    settings = setup.settings
    stops = setup.lasting.permanent[settings.problem.time].breaks[1:]
    lines = fronts.lines_from(setup.system, _first_junctions(setup), 0.0)
    regions = fronts.regions_of(lines, settings.data_meshes.initial[setup.system.space].breaks)
    control = _Control(0.0, lines, regions, None, _FIRST_STEP * stops[-1], np.zeros(len(settings.problem.names)))
    state = None
    history = []
    for stop in stops:
        while control.time != stop:
            embedded, line_paths, control = _controlled_step(setup, control, stop)
            paths = embedded.equations.paths
            step = _solved(setup, control, paths, state, settings.points + EXTRA_POINTS, embedded)
            if step is None:
                raise Breakdown("the solution is too sensitive to follow")
            yield _slab_of(step), _discrepancy(setup, control, step, embedded)

            control, state = _after(setup, control, line_paths, embedded, step)
            history.append(Milestone(settings.budget.spent, control.time, step_size=1.0))  # Meetings set the pace.
            require_wave_within(settings.wave_limits.kinked, history, stops[-1])


def _first_junctions(setup: _Setup) -> list[Junction]:
    """Fronts may set out from the ends, and from wherever any of the data switch."""
    space = setup.system.space
    standing = setup.lasting.permanent[space].breaks
    distance = fronts.meeting_distance(setup.system)
    kinks = [own for own in setup.switches(setup.settings.data_meshes, space) if min(abs(standing - own)) > distance]
    junctions = [Junction(place, place in standing, frozenset()) for place in sorted([*standing, *kinks])]
    return fronts.scattered(setup.system, junctions, [*setup.walls, *setup.switches(setup.settings.data_meshes, space)])


# ---- One step


def _controlled_step(setup: _Setup, control: _Control, stop: float) -> tuple[_Step, Paths, _Control]:
    """The embedded solution's next step that is resolved; the paths of its lines; and `control` as it then stands."""
    settings = setup.settings
    rejections = 0
    remeshings = 0
    while remeshings <= _MAX_REMESHINGS and not controller.has_stalled(control.step_size, control.time, stop):
        settings.budget.spend(_WORK_PER_STEP)
        line_paths = _next_paths(setup, control, stop)
        if line_paths is None:
            control = control._replace(step_size=controller.size_after_rejection(control.step_size, 0.0, rejections))
            rejections += 1
            continue
        step = _solved(setup, control, line_paths.with_breaks(control.regions), control.state, settings.points)
        reached = setup.amplitudes(step.field) if step else control.amplitudes
        errors = _local_errors(setup, step, np.maximum(control.amplitudes, reached)) if step else FAILED_STEP
        factor = controller.ideal_factor(errors, settings.points - 2)
        size = line_paths.span.length
        control = control._replace(amplitudes=np.maximum(control.amplitudes, reached / _TRIAL_DISCOUNT))

        if step is None or controller.is_too_long(errors, rejections, settings.local_tol):
            control = control._replace(step_size=controller.size_after_rejection(size, factor, rejections))
            rejections += 1
        elif adaptivity.largest(errors.space_tails) > settings.local_tol:
            is_cut = errors.space_tails[0] > adaptivity.cut_threshold(errors.space_tails, settings.local_tol)
            control = control._replace(regions=control.regions.split(is_cut / 2))
            remeshings += 1
        else:
            control = control._replace(amplitudes=np.maximum(control.amplitudes, reached))
            if size >= _SHORT_STEP * control.step_size:
                step_size = controller.size_after_acceptance(size, factor, rejections, cut_from=control.step_size)
                control = control._replace(step_size=step_size)
            return step, line_paths, control
    raise Breakdown("the solution has a singularity that no front follows")


def _next_paths(setup: _Setup, control: _Control, stop: float) -> Paths | None:
    """Up to the next meeting or to `stop`. If that is too far, half of two steps at most, so as to leave no sliver."""
    points = setup.settings.points + EXTRA_POINTS
    horizon = Span(control.time, min(stop, control.time + 2 * control.step_size))
    paths = fronts.paths_until_meeting(setup.system, control.lines, horizon, points)
    if paths is None or paths.span.length <= control.step_size:
        return paths
    return fronts.paths_over(setup.system, control.lines, Span(control.time, sum(paths.span) / 2), points)


def _solved(
    setup: _Setup, control: _Control, paths: Paths, state: _State | None, points: int, predictor: _Step | None = None
) -> _Step | None:
    """The step from `state`, or if that is None from the initial conditions. None if the iteration fails."""
    settings = setup.settings
    if state is None:
        state, _ = _initial_state(setup, paths, points)
    nodes = operators.gauss_nodes(points)
    places = across_cells(paths.starts[:, None], nodes).ravel()
    by_component = state.components.reshape(len(setup.owners), -1)
    start = (operators.evaluation_at(state.grid.meshes[0], points, places) @ by_component.T).T
    equations = StepEquations(setup.system, paths, points, start.reshape(len(start), -1, points), state.anchors)
    sweep = equations.sweep(settings.budget)

    def scales(field: Field) -> np.ndarray:
        return setup.scales(np.fmax(control.amplitudes, setup.amplitudes(field)))[:, None, None, None]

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
    return _Step(equations, result.value) if result.error <= max(acceptable, _MIN_TARGET) else None


def _initial_state(setup: _Setup, paths: Paths, points: int) -> tuple[_State, PerUnknown]:
    """On the first step's mesh; and the largest jump of each `integrated` unknown, which its slope does not show."""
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
        jumps[unknown] = np.abs(sides[2::2] - sides[1:-1:2]).max(initial=0)
    component_grid = TensorGrid(system.component_problem, (mesh,), points)
    return _State(component_grid, np.concatenate(components)[:, None], np.array(anchors)), jumps


def _local_errors(setup: _Setup, step: _Step, amplitudes: PerUnknown) -> LocalErrors:
    """The tails of the components and of the paths."""
    equations = step.equations
    scales = setup.scales(amplitudes)[:, None, None, None]
    to_last_modes = operators.reference_interpolation(equations.nodes)[-2:]
    in_space = np.abs(to_last_modes @ step.field / scales).max(axis=(0, 2, 3))
    in_time = np.abs(step.field @ to_last_modes.T * LAST_TWO_MODES / scales).max()
    of_paths = np.abs(equations.paths.displacements[:, -2:]).max() * equations.points**2 / setup.system.length
    if setup.settings.data_meshes.watched:
        in_space = np.maximum(in_space, (_hidden_effects(step, _EDGES, equations.nodes) / scales).max(axis=(0, 2, 3)))
        in_time = max(in_time, (_hidden_effects(step, equations.nodes, _EDGES) / scales).max())
    return LocalErrors(max(in_time, of_paths) / setup.settings.local_tol, [in_space])


def _hidden_effects(step: _Step, space_nodes: tuple[float, ...], time_nodes: tuple[float, ...]) -> Field:
    """What a front of the data could do from the sliver beyond the outermost Gauss points; see `defects`."""
    equations = step.equations
    system = equations.system
    jet = equations.jet(step.field)
    at_gauss_points = np.array(system.residuals(equations.places, equations.times, jet))
    resampled_jet = {name: equations.resampled(values, space_nodes, time_nodes) for name, values in jet.items()}
    places = across_cells(equations.paths.places(time_nodes), space_nodes)
    times = equations.paths.times(time_nodes)
    defects = system.residuals(places, times, resampled_jet) - equations.resampled(
        at_gauss_points, space_nodes, time_nodes
    )
    inverse_mass, _ = system.principal_part(places, times)
    rates = np.einsum("...ab,b...->a...", inverse_mass[..., : len(defects)], defects)
    sliver = (1 + equations.nodes[0]) / 2
    return np.abs(rates) * sliver * equations.paths.span.length


def _slab_of(step: _Step) -> MovingSlab:
    """With one more mode than the components have, so that their integrals are exact."""
    equations = step.equations
    nodes = operators.closed_nodes(equations.points + 1)
    to_series = operators.reference_interpolation(nodes)
    series = to_series @ equations.unknowns(step.field, nodes) @ to_series.T
    residuals = equations.system.residuals(equations.places, equations.times, equations.jet(step.field))
    return MovingSlab(equations.paths, series.transpose(1, 3, 2, 0), np.median(np.abs(residuals), axis=(2, 3)).T)


def _discrepancy(setup: _Setup, control: _Control, step: _Step, embedded: _Step) -> Discrepancy:
    """Raises `Breakdown` if a displacement jumps: its slope and its velocity cannot hold that."""
    equations = step.equations
    mismatches = equations.displacement_errors(step.field)
    if control.state is None:
        mismatches = np.maximum(mismatches, _initial_state(setup, equations.paths, equations.points)[1])
    nodes = operators.closed_nodes(equations.points + 2)
    values = equations.unknowns(step.field, nodes)
    magnitudes = np.abs(values).max(axis=(1, 2, 3))
    scales = unknown_scales(np.maximum(control.amplitudes, magnitudes), setup.sensitivities)
    if not np.all(mismatches <= _JUMP * setup.settings.local_tol * scales):
        raise Breakdown("the solution jumps")
    differences = np.abs(values - embedded.equations.unknowns(embedded.field, nodes)).max(axis=(1, 2, 3))
    return Discrepancy(magnitudes, differences, np.zeros((0, len(magnitudes)))).at_least(mismatches)


# ---- Between two steps


def _after(
    setup: _Setup, control: _Control, line_paths: Paths, embedded: _Step, step: _Step
) -> tuple[_Control, _State]:
    """The control and the solution's state for the next step, less the breaks and fronts that are not needed."""
    settings = setup.settings
    time = line_paths.span.stop
    junctions, indices = fronts.junctions_at_end(setup.system, control.lines, line_paths)
    breaks = fronts.places_of(control.regions, np.array([junction.place for junction in junctions])[indices])
    has_met = np.bincount(indices) > 1
    mesh = _mesh_with_kept_breaks(np.unique(breaks), junctions, has_met)
    is_open = np.diff(breaks) > 0

    embedded_state = _final_state(embedded, mesh, is_open)
    (coarse,) = adaptivity.coarsened(
        embedded_state.grid,
        embedded_state.components,
        setup.scales(control.amplitudes),
        np.ones(mesh.element_count),
        max_tail=JOINED_TAIL_SHARE * settings.local_tol,
        max_loss=JOINING_LOSS_SHARE * settings.local_tol,
    ).meshes
    kept = [junction for junction in junctions if junction.place in coarse.breaks]
    lines = fronts.lines_from(setup.system, fronts.scattered(setup.system, kept, _sources(setup, kept, time)), time)
    regions = fronts.regions_of(lines, coarse.breaks)
    control = control._replace(time=time, lines=lines, regions=regions, state=embedded_state.on_mesh(coarse))
    return control, _final_state(step, mesh, is_open).on_mesh(coarse)


def _mesh_with_kept_breaks(
    breaks: Float[np.ndarray, " breaks"], junctions: list[Junction], has_met: np.ndarray
) -> AxisMesh:
    """A front may go only if the state is seen to be smooth across it: alone, and between two wide elements."""
    widths = np.diff(breaks)
    is_narrow = np.r_[True, widths < _NARROW_SHARE * widths.mean(), True]
    is_fixed = np.zeros(len(breaks), bool)
    for junction, is_meeting in zip(junctions, has_met, strict=True):
        index = np.searchsorted(breaks, junction.place)
        is_fixed[index] = junction.is_stationary or is_meeting or is_narrow[index] or is_narrow[index + 1]
    return AxisMesh(breaks, is_fixed)


def _final_state(step: _Step, mesh: AxisMesh, is_open: np.ndarray) -> _State:
    """On `mesh`, which has the cells that do not end in a point."""
    equations = step.equations
    values = step.field[:, is_open] @ operators.from_gauss_points(equations.points, ENDS)[1]
    series = values @ operators.reference_interpolation(equations.nodes).T
    grid = TensorGrid(equations.system.component_problem, (mesh,), equations.points)
    return _State(grid, series.reshape(-1, 1), equations.integrals(step.field, ENDS, ENDS)[:, 0, 0, 1])


def _sources(setup: _Setup, junctions: list[Junction], time: float) -> set[float]:
    """The places from which new fronts may set out: by reflection, or because the data switch at this time."""
    system = setup.system
    problem = system.problem
    fronts_now = {junction.place for junction in junctions if junction.families}
    if time in setup.switches(setup.lasting, problem.time):
        return setup.walls | (fronts_now if system.has_coefficients_along(problem.time) else set())
    ends = {0.0, system.length}
    struck = fronts_now & (setup.walls if system.has_coefficients_along(system.space) else ends)
    joins_ends = any(len({term.point for term in own.terms}) > 1 for own in problem.boundary_conditions)
    return struck | ends if joins_ends and struck & ends else struck
