"""A fitted equation on another record: simulated from a given state, or from the state that suits its data best."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.checks import require_choice
from oscjax.core.errors import ConvergenceError
from oscjax.core.measurements import real_array
from oscjax.equations.analysis.forms import parameters_of
from oscjax.inverse.flow import sampled
from oscjax.inverse.forecast import PythonEquation, source_to_solve
from oscjax.inverse.functions.calls import excursion, fixed_bindings, visits_along
from oscjax.inverse.functions.result import LearntFunction
from oscjax.inverse.inputs import InputSignals
from oscjax.inverse.integrators import Integrator, Stretch, integrator_for
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import OdeModel, StateSizes, Times, model_of, state_entries
from oscjax.inverse.record_fields import record_fields
from oscjax.inverse.shooting import Shooter, ShootingSegment, Shot
from oscjax.inverse.state_estimate import estimate_state
from oscjax.inverse.statement import stated_problem
from oscjax.optimize.covariance import covariance
from oscjax.optimize.levenberg import least_squares
from oscjax.solvers import OdeSolution

_MAX_STEPS = 200_000  # Implicit ones, in a simulation.
_SIZE_POINTS = 256  # At which a fitted solution is sampled for its sizes.
_COVER_POINTS = 20_000  # At which a learnt function's arguments are checked: twenty for each of a thousand cycles.
_MAX_DESCENT_STEPS = 30
_MIN_GAIN = 1e-6  # Of the cost. A step that gains less changes no digit of an RMS error that is printed.


class FittedEquation(NamedTuple):
    """What a result keeps of its equation. `solution` is one that it fitted."""

    equation: str | PythonEquation | None
    names: tuple[str, ...]
    params: Mapping[str, Any]
    input_names: tuple[str, ...]
    solution: OdeSolution
    functions: Mapping[str, LearntFunction]

    def model(self, channels: Sequence[str], signals: Sequence[InputSignals]) -> OdeModel:
        """With the fitted constants as its guess. They stay variables, so that the fit's compiled programs serve."""
        source = source_to_solve(self.equation, "A simulation needs")
        (axis,) = self.solution.inputs
        bindings = fixed_bindings(self.functions)
        problem = stated_problem(source, None, axis, self._known, self.input_names, self.solution.names, bindings)
        used = parameters_of(problem.replace(params={**problem.params, **self.params}))  # The conditions' are not.
        problem = problem.replace(params={name: value for name, value in problem.params.items() if name in used})
        return model_of(
            problem, channels, {name: self.params[name] for name in self.names if name in used}, {}, signals
        )

    @property
    def _known(self) -> dict[str, Any]:
        return {name: value for name, value in self.params.items() if name not in self.names}

    @property
    def sizes(self) -> StateSizes:
        """The largest magnitude of each entry of the state, or 1 for one that is zero throughout."""
        start, end = self.solution.bounds[0]
        t = np.union1d(np.linspace(start, end, _SIZE_POINTS), self.solution.edges[:_SIZE_POINTS])
        magnitudes = abs(sampled(self.solution, state_entries(self.solution.orders), t)).max(axis=0)
        return np.where(magnitudes > 0, magnitudes, 1.0)


def simulated(
    fitted: FittedEquation, t: Times, signals: InputSignals, initial: Mapping[str, float]
) -> Float[np.ndarray, "times unknowns"]:
    """The unknowns at the finite times `t`, from the `initial` values at the earliest. The others start at zero."""
    model = fitted.model((), [signals])
    labels = [model.label(entry) for entry in model.entries]
    state = np.zeros(len(labels))
    for name, value in initial.items():
        require_choice("initial value", name, labels)
        number = real_array(value, f"The initial value of {name}")
        if number.size != 1 or not np.isfinite(number).all():
            raise ValueError(f"The initial value of {name} must be one finite number, not {value!r}.")
        state[labels.index(name)] = number.item()
    if signals.start > t.min() or signals.end < t.max():
        raise ValueError("A simulation needs each input's value at the first and the last time.")

    stretch = Stretch(model.guess, state, 0, t.min(), t.max(), fitted.sizes)
    order = np.argsort(t)
    integrator = _integrator(model, [stretch])
    found = integrator.sampled(stretch, t[order], model.unknown_columns)
    _require_arrival(model, stretch, found.reached)
    if fitted.functions:
        require_covered(fitted, signals, integrator.solution(stretch))
    return found.values[np.argsort(order)]


def require_covered(fitted: FittedEquation, signals: InputSignals, solution: OdeSolution) -> None:
    """Raises `ConvergenceError` if `solution` takes a learnt function well beyond the range of its data."""
    model = fitted.model((), [signals])
    start, end = solution.bounds[0]
    t = np.linspace(start, end, _COVER_POINTS)
    visits = visits_along(model, model.guess, np.zeros(len(t), int), t, sampled(solution, model.columns, t))
    if sentence := excursion(fitted.functions, visits):
        raise ConvergenceError(sentence)


def validated(fitted: FittedEquation, data: MeasuredData, signals: Sequence[InputSignals]) -> dict[str, Any]:
    """The `record_fields` of each recording's least-squares solution, with the constants held."""
    model = fitted.model(data.channels, signals)
    estimate = estimate_state(model, data)
    (known_start,) = sampled(fitted.solution, model.entries, fitted.solution.bounds[0, :1])
    first_states = estimate.x[estimate.grid.first_nodes]
    states = np.where(np.isnan(first_states), known_start, first_states)
    stretches = [
        Stretch(model.guess, state, index, recording.t[0], recording.t[-1], fitted.sizes)
        for index, (state, recording) in enumerate(zip(states, data.recordings, strict=True))
    ]
    shooter = Shooter(model, data, _integrator(model, stretches))
    shots, errors = zip(*(_tracking(shooter, stretch) for stretch in stretches), strict=True)
    solutions = tuple(shooter.integrator.solution(shot.stretch) for shot in shots)
    return record_fields(model, data, shots, solutions, np.array([shot.first for shot in shots]), np.array(errors))


def _integrator(model: OdeModel, stretches: list[Stretch]) -> Integrator:
    return integrator_for(model, stretches, np.where(model.guess == 0, 1.0, abs(model.guess)), _MAX_STEPS)


def _tracking(shooter: Shooter, stretch: Stretch) -> tuple[Shot, Float[np.ndarray, " state"]]:
    """The shot that follows a recording best, by Levenberg-Marquardt, and the standard errors of its first state."""
    theta, state, recording, start, end, sizes = stretch
    samples = shooter.data.recordings[recording]
    columns = np.arange(len(theta) + len(state))
    segment = ShootingSegment(recording, start, end, samples, np.ones(len(state), bool), columns, sizes, sizes)
    first_try = shooter.integrator.sampled(stretch, samples.t[:0], shooter.model.channel_columns)
    _require_arrival(shooter.model, stretch, first_try.reached)

    @functools.lru_cache(maxsize=2)
    def shot_from(state: bytes) -> Shot:
        return shooter.shot(segment, np.append(theta, np.frombuffer(state)))

    def linearize(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shot = shot_from(state.tobytes())
        return shot.residuals.ravel(), shot.jacobian().residuals[..., len(theta) :].reshape(-1, len(state))

    def residuals(state: np.ndarray) -> np.ndarray:
        return shot_from(state.tobytes()).residuals.ravel()

    found = least_squares(residuals, state, linearize=linearize, host=True, steps=_MAX_DESCENT_STEPS, tol=_MIN_GAIN)
    shot = shot_from(found.params.tobytes())
    _, jacobian = linearize(found.params)
    inverse_normal, is_free = covariance(np.vstack([jacobian, np.zeros((len(state), len(state)))]))
    variance = found.cost / max(np.isfinite(samples.values).sum() - len(state), 1)
    errors = np.where(is_free, np.inf, np.sqrt(variance * inverse_normal.diagonal()))
    return shot, errors


def _require_arrival(model: OdeModel, stretch: Stretch, reached: float) -> None:
    if reached < stretch.end:
        raise ConvergenceError(
            f"The simulation cannot be continued past {model.problem.axes[0]} = {reached:.10g}: the solution becomes "
            "infinite or undefined there, or needs more steps than the solver's limit."
        )
