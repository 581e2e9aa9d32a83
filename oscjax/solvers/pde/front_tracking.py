"""The march for a wave with kinks along one axis of space: `galerkin` steps on a mesh that follows the `fronts`.

Between its fronts such a solution is smooth, so it converges as fast as a smooth one. As in `marching`, an embedded
solution of lower degree chooses the steps and the meshes, and its difference from the other estimates the error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.solvers.pde import adaptivity, controller, fronts, operators
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import MAX_STORED_COEFFICIENTS, Breakdown
from oscjax.solvers.pde.controller import FAILED_STEP
from oscjax.solvers.pde.data_mesh import DataMeshes
from oscjax.solvers.pde.error_estimate import EXTRA_POINTS, Discrepancy, PassResult
from oscjax.solvers.pde.fronts import Junction, Lines, Paths
from oscjax.solvers.pde.grid import PerUnknown
from oscjax.solvers.pde.hyperbolic import HyperbolicSystem
from oscjax.solvers.pde.mesh import AxisMesh
from oscjax.solvers.pde.progress_check import Milestone, require_wave_within
from oscjax.solvers.pde.scales import uniform_sensitivities, unknown_scales
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.slab import Span
from oscjax.solvers.pde.step_control import JOINED_TAIL_SHARE, JOINING_LOSS_SHARE
from oscjax.solvers.pde.tracked_step import (
    TrackingSetup,
    WaveState,
    WaveStep,
    final_state,
    initial_wave,
    local_errors,
    solved_step,
)

_FIRST_STEP = 1 / 4  # Of the duration. The controller soon corrects it.
_TRIAL_DISCOUNT = 10  # A rejected step tells how large the solution will be, but may overstate that by such a factor.
_SHORT_STEP = 1 / 4  # A step that a meeting cuts to less than this share says nothing of the size to try next.
_MAX_REMESHINGS = 12  # In one step. More would be spent on a singularity that no front follows.
_JUMP = 100  # Times the local tolerance: a larger mismatch of a displacement is a jump, and no error of ours.
_ECHO = 2  # A smaller jump is ignored. Where it meets its own reflection, that errs by so many times its size.
_NARROW_SHARE = 1 / 4  # Of the mean element. Beside a narrower one, even a strong kink looks smooth.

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
    state: WaveState | None
    step_size: float
    amplitudes: PerUnknown


def can_track_fronts(problem: BoxProblem, meshes: DataMeshes) -> bool:
    """Whether the method applies. It cannot follow the kinks of a switch on the unknowns, or along a curve."""
    if problem.time_axis is None or len(problem.space_axes) > 1 or meshes.has_curved_switch:
        return False
    is_forward = problem.origin[problem.time] == problem.bounds[problem.time, 0]
    is_tame = all(feature.switch is None and feature.residual in problem.equations for feature in meshes.watched)
    return is_forward and is_tame and HyperbolicSystem(problem).is_semilinear


def track_fronts(settings: PassSettings) -> PassResult:
    """One pass. No corner is left out of its error."""
    setup = TrackingSetup(settings, HyperbolicSystem(settings.problem))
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


def _steps(setup: TrackingSetup) -> Iterator[tuple[MovingSlab, Discrepancy]]:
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
            step = solved_step(setup, control.amplitudes, paths, state, settings.points + EXTRA_POINTS, embedded)
            if step is None:
                raise Breakdown("the solution is too sensitive to follow")
            yield _slab_of(step), _discrepancy(setup, control, step, embedded)

            control, state = _after(setup, control, line_paths, embedded, step)
            history.append(Milestone(settings.budget.spent, control.time, step_size=1.0))  # Meetings set the pace.
            require_wave_within(settings.wave_limits.kinked, history, stops[-1])


def _first_junctions(setup: TrackingSetup) -> list[Junction]:
    """Fronts may set out from the ends, and from wherever any of the data switch."""
    space = setup.system.space
    standing = setup.lasting.permanent[space].breaks
    distance = fronts.meeting_distance(setup.system)
    switches = setup.switches(setup.settings.data_meshes, space)
    kinks = [own for own in switches if min(abs(standing - own)) > distance]
    junctions = [Junction(place, place in standing, frozenset()) for place in sorted([*standing, *kinks])]
    return fronts.scattered(setup.system, junctions, [*setup.walls, *switches])


# ---- Choosing a step


def _controlled_step(setup: TrackingSetup, control: _Control, stop: float) -> tuple[WaveStep, Paths, _Control]:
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
        paths = line_paths.with_breaks(control.regions)
        step = solved_step(setup, control.amplitudes, paths, control.state, settings.points)
        reached = setup.amplitudes(step.field) if step else control.amplitudes
        amplitudes = np.maximum(control.amplitudes, reached)
        errors = local_errors(setup, step, amplitudes, control.regions.is_fixed) if step else FAILED_STEP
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
            control = control._replace(amplitudes=amplitudes)
            if size >= _SHORT_STEP * control.step_size:
                step_size = controller.size_after_acceptance(size, factor, rejections, cut_from=control.step_size)
                control = control._replace(step_size=step_size)
            return step, line_paths, control
    raise Breakdown("the solution has a singularity that no front follows")


def _next_paths(setup: TrackingSetup, control: _Control, stop: float) -> Paths | None:
    """Up to the next meeting or to `stop`. If that is too far, half of two steps at most, so as to leave no sliver."""
    points = setup.settings.points + EXTRA_POINTS
    horizon = Span(control.time, min(stop, control.time + 2 * control.step_size))
    paths = fronts.paths_until_meeting(setup.system, control.lines, horizon, points)
    if paths is None or paths.span.length <= control.step_size:
        return paths
    return fronts.paths_over(setup.system, control.lines, Span(control.time, sum(paths.span) / 2), points)


def _slab_of(step: WaveStep) -> MovingSlab:
    """With one more mode than the components have, so that their integrals are exact."""
    equations = step.equations
    nodes = operators.closed_nodes(equations.points + 1)
    to_series = operators.reference_interpolation(nodes)
    series = to_series @ equations.unknowns(step.field, nodes) @ to_series.T
    residuals = equations.system.residuals(equations.places, equations.times, equations.jet(step.field))
    return MovingSlab(equations.paths, series.transpose(1, 3, 2, 0), np.median(np.abs(residuals), axis=(2, 3)).T)


def _discrepancy(setup: TrackingSetup, control: _Control, step: WaveStep, embedded: WaveStep) -> Discrepancy:
    """Raises `Breakdown` if a displacement jumps: its slope and its velocity cannot hold that."""
    equations = step.equations
    mismatches = equations.displacement_errors(step.field)
    if control.state is None:
        mismatches += initial_wave(setup, equations.paths, equations.points)[1]
    nodes = operators.closed_nodes(equations.points + 2)
    values = equations.unknowns(step.field, nodes)
    magnitudes = np.abs(values).max(axis=(1, 2, 3))
    scales = unknown_scales(np.maximum(control.amplitudes, magnitudes), setup.sensitivities)
    if not np.all(mismatches <= _JUMP * setup.settings.local_tol * scales):
        raise Breakdown("the solution jumps")
    differences = np.abs(values - embedded.equations.unknowns(embedded.field, nodes)).max(axis=(1, 2, 3))
    return Discrepancy(magnitudes, differences, np.zeros((0, len(magnitudes)))).at_least(_ECHO * mismatches)


# ---- Between two steps


def _after(
    setup: TrackingSetup, control: _Control, line_paths: Paths, embedded: WaveStep, step: WaveStep
) -> tuple[_Control, WaveState]:
    """The control and the solution's state for the next step, less the breaks and fronts that are not needed."""
    settings = setup.settings
    time = line_paths.span.stop
    junctions, indices = fronts.junctions_at_end(setup.system, control.lines, line_paths)
    breaks = fronts.places_of(control.regions, np.array([junction.place for junction in junctions])[indices])
    has_met = np.bincount(indices) > 1
    mesh = _mesh_with_kept_breaks(np.unique(breaks), junctions, has_met)
    is_open = np.diff(breaks) > 0

    embedded_state = final_state(embedded, mesh, is_open)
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
    return control, final_state(step, mesh, is_open).on_mesh(coarse)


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


def _sources(setup: TrackingSetup, junctions: list[Junction], time: float) -> set[float]:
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
