"""Ever finer solutions by `normal_modes`, each with its error, for a dispersive wave such as a beam's.

Such a wave spreads a kink over all its modes at once. No mesh can follow that, and steps in time would have to resolve
the fastest mode that matters.
"""

import bisect
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.forms import Term
from oscjax.numerics import chebyshev
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.collocation import CollocationSystem
from oscjax.solvers.pde.corners import no_corners
from oscjax.solvers.pde.data_mesh import DataMeshes
from oscjax.solvers.pde.error_estimate import Discrepancy, PassResult
from oscjax.solvers.pde.grid import PerUnknown, TensorGrid
from oscjax.solvers.pde.mesh import AxisMesh, fixed_mesh
from oscjax.solvers.pde.normal_modes import FORCING_MODES, Forcing, ModalSlab, modal_slabs
from oscjax.solvers.pde.scales import sensitivities_of
from oscjax.solvers.pde.slab import Span

# Elements along the axis, and Gauss points in each. Each grid has about half as many modes again as the last, and
# shares no break with it but those of the data.
_RESOLUTIONS = ((2, 10), (3, 12), (5, 14), (7, 16), (11, 18), (16, 20), (23, 22), (31, 24), (46, 24))
_HOPELESS_ERROR = 0.1  # An error above this...
_HOPELESS_FROM = 4  # ...from this resolution on is that of a jump, or of eigenvectors that are nearly parallel.

_FORCING_TOL = 1e-11  # Relative. The rounding of fast-turning data is not far below.
_FORCING_NODES = tuple(chebyshev.extrema(FORCING_MODES) * (1 - 1e-6))  # Just inside a span: the data may switch there.
_MAX_SPANS = 4000
_WORK_PER_FORCING = 1e-3

_SAMPLE_TIMES = 256  # Over the duration, at which two solutions are compared...
_MIN_SAMPLE_TIMES = 8  # ...but so many in every span.


def has_normal_modes(problem: BoxProblem, meshes: DataMeshes) -> bool:
    """Whether the method applies. An odd order between two ends is left out, since its modes are nearly parallel."""
    if problem.time_axis is None or len(problem.space_axes) > 1 or meshes.has_curved_switch or not problem.is_linear:
        return False
    time = problem.time
    (space,) = problem.space_axes
    residuals = [*problem.equations, *problem.boundary_conditions]
    time_orders = set(problem.orders[:, time].tolist())
    return bool(
        problem.origin[time] == problem.bounds[time, 0]
        and not any(time in reads for residual in residuals for reads in residual.coefficient_reads)
        and np.all((problem.orders[:, space] % 2 == 0) | problem.is_periodic[:, space])
        and (time_orders == {1} or (time_orders == {2} and _is_damped_uniformly(problem)))
    )


def _is_damped_uniformly(problem: BoxProblem) -> bool:
    """Whether there is no first derivative in time, or it is plainly in proportion to the second."""
    in_time = [
        (term, reads)
        for residual in (*problem.equations, *problem.boundary_conditions)
        for term, reads in zip(residual.terms, residual.coefficient_reads, strict=True)
        if term.orders[problem.time]
    ]
    if all(term.orders[problem.time] == 2 for term, _ in in_time):
        return True
    is_plain = all(
        not reads and sum(term.orders) == term.orders[problem.time] and set(term.point) == {None}
        for term, reads in in_time
    )
    return is_plain and len(problem.names) == 1


def modal_solutions(problem: BoxProblem, meshes: DataMeshes, budget: Budget) -> Iterator[PassResult]:
    """Each is compared with the one before. They end when the work is spent, or if they do not converge."""
    stops = meshes.permanent[problem.time].breaks
    coarse = None
    for level, (elements, points) in enumerate(_RESOLUTIONS):
        mesh = _subdivided(meshes.initial[problem.space_axes[0]], elements)
        system = CollocationSystem(TensorGrid(problem, (mesh,), points))
        at_rest = [np.zeros((system.grid.size, 1))] * 3
        jacobian = system.jacobian(at_rest, problem.bounds[problem.time].mean(keepdims=True))
        try:
            forcings, forcing_error = _resolved_forcings(system, stops, budget)
            slabs = list(modal_slabs(system, jacobian, forcings, budget))
        except (Breakdown, np.linalg.LinAlgError):
            return
        if coarse is not None:
            discrepancies = [own.at_least(forcing_error * own.magnitude) for own in _discrepancies(slabs, coarse)]
            result = PassResult(slabs, discrepancies, sensitivities_of(system, jacobian), no_corners(problem))
            if result.error < _HOPELESS_ERROR:
                yield result
            elif level >= _HOPELESS_FROM:
                return
        coarse = slabs
        stops = np.array([0.0, *(slab.span.stop for slab in slabs)])


def _subdivided(mesh: AxisMesh, elements: int) -> AxisMesh:
    """With each element cut evenly, so that none is wider than the axis over `elements`."""
    counts = np.ceil(elements * mesh.widths / mesh.length).astype(int)
    parts = map(np.linspace, mesh.breaks[:-1], mesh.breaks[1:], counts + 1)
    return fixed_mesh(np.concatenate(list(parts)))


def _resolved_forcings(
    system: CollocationSystem, stops: Float[np.ndarray, " stops"], budget: Budget
) -> tuple[list[Forcing], float]:
    """The spans between `stops`, halved until their series are resolved; and the largest relative tail that is left."""
    grid = system.grid
    problem = grid.problem
    at_rest = [np.zeros((grid.size, FORCING_MODES))] * 3

    def forcing_over(span: Span) -> Forcing:
        budget.spend(_WORK_PER_FORCING)
        times = problem.origin[problem.time] + span.start + span.length * (np.array(_FORCING_NODES) + 1) / 2
        return Forcing(span, -system.residuals(at_rest, times) @ operators.reference_interpolation(_FORCING_NODES).T)

    def by_block(series: np.ndarray) -> Float[np.ndarray, " blocks"]:
        return np.array([np.abs(grid.unpack(series)[block.owner][block.where]).max() for block in system.blocks])

    pending = [forcing_over(Span(start, stop)) for start, stop in zip(stops[-2::-1], stops[:0:-1], strict=True)]
    magnitudes = np.max([by_block(forcing.series) for forcing in pending], axis=0)
    resolved = []
    largest_tail = 0.0
    while pending:
        span, series = forcing = pending.pop()
        magnitudes = np.maximum(magnitudes, by_block(series))
        tail = np.max(by_block(series[:, -2:]) / np.where(magnitudes > 0, magnitudes, 1))
        if tail <= _FORCING_TOL:
            resolved.append(forcing)
            largest_tail = max(largest_tail, tail)
        elif len(resolved) + len(pending) < _MAX_SPANS and np.isfinite(tail):
            middle = (span.start + span.stop) / 2
            pending += [forcing_over(Span(middle, span.stop)), forcing_over(Span(span.start, middle))]
        else:
            raise Breakdown("the data are too rough in time")
    return resolved, largest_tail


def _discrepancies(slabs: Sequence[ModalSlab], coarse: Sequence[ModalSlab]) -> Iterator[Discrepancy]:
    """The difference at many times, or the sum of the amplitudes of the modes whose rates the two do not agree on.

    Those modes may all come into phase at some instant that no sample hits. Each span lies within one of `coarse`.
    """
    grid = slabs[0].polynomial.grid
    problem = grid.problem
    duration = problem.lengths[problem.time]
    places = grid.meshes[0].mapped(operators.closed_nodes(grid.points))
    shapes = _shapes_at(slabs[0], places)
    coarse_shapes = _shapes_at(coarse[0], places)
    rates = slabs[0].vibrations.rates
    rate_errors = np.abs(rates[:, None] - coarse[0].vibrations.rates).min(axis=1)
    lifetimes = 1 / np.maximum(-rates.real, 1 / duration)
    doubts = np.abs(shapes).max(axis=1) * np.minimum(rate_errors * lifetimes, 1)

    coarse_starts = [slab.span.start for slab in coarse]
    for slab in slabs:
        span = slab.span
        count = max(round(_SAMPLE_TIMES * span.length / duration), _MIN_SAMPLE_TIMES)
        times = span.start + span.length * np.r_[0, 1, golden_fractions(count)]
        other = coarse[bisect.bisect_right(coarse_starts, span.start) - 1]
        values = _values(slab, shapes, places, times)
        differences = np.abs(values - _values(other, coarse_shapes, places, times)).max(axis=(1, 2))
        in_phase: PerUnknown = doubts @ (np.abs(slab.amplitudes) * np.exp(np.maximum(rates.real, 0) * span.length))
        no_regions = np.zeros((0, len(values)))
        yield Discrepancy(np.abs(values).max(axis=(1, 2)), differences, no_regions).at_least(in_phase)


def _shapes_at(slab: ModalSlab, places: Float[np.ndarray, " places"]) -> Float[np.ndarray, "unknowns places modes"]:
    grid = slab.polynomial.grid
    tensors = zip(grid.modes[:, 0].tolist(), grid.unpack(slab.vibrations.shapes), strict=True)
    return np.array([operators.evaluation_at(grid.meshes[0], modes, places) @ tensor for modes, tensor in tensors])


def _values(
    slab: ModalSlab,
    shapes: Float[np.ndarray, "unknowns places modes"],
    places: Float[np.ndarray, " places"],
    times: Float[np.ndarray, " times"],
) -> Float[np.ndarray, "unknowns places times"]:
    time = slab.polynomial.grid.problem.time
    lines = [places, times] if time else [times, places]
    polynomials = [
        slab.polynomial.on_lattice(Term(unknown, (0, 0), (None, None)), lines) for unknown in range(len(shapes))
    ]
    return np.moveaxis(np.array(polynomials), 1 + time, -1) + shapes @ slab.motions(times)
