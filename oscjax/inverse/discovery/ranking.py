"""The choice among whole equations. `identify` fits each, and the criterion of the search judges them."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.errors import ConvergenceError, attempt
from oscjax.core.measurements import real_array, seconds
from oscjax.core.progress import shown
from oscjax.inverse.api import identify
from oscjax.inverse.discovery.criterion import is_rival, price_of_constant
from oscjax.inverse.discovery.grid import observations_of
from oscjax.inverse.discovery.noise import deviance, noise_deviations, redundancy
from oscjax.inverse.discovery.objective import MIN_DEVIATION
from oscjax.inverse.discovery.result import CandidateEquation, Discovered
from oscjax.inverse.discovery.verdicts import lack_of_fit, misfit_of
from oscjax.inverse.measured_data import MeasuredData, named_tables, times_by_recording
from oscjax.inverse.result import Identified

MAX_EQUATIONS = 100  # Each takes seconds.
_MAX_UNWEIGHTED_RATIO = 1.5  # Of the largest deviation to the least. Ignoring it widens a variance by at most a sixth.
_FITS_PER_EQUATION = 2  # One to learn the noise, and one with the weights that follow from it.


class Job(NamedTuple):
    """The `data` to fit; the times `t` and the `inputs` as the user gave them; and the seconds for all the fits."""

    data: MeasuredData
    t: Any
    inputs: Any
    holds: Mapping[str, str]
    axis: str
    budget: float


class _Entrant(NamedTuple):
    """One equation's fit, its fitted values in the order of the observations, and `identify`'s objection to it."""

    found: Identified
    fitted: Float[np.ndarray, " values"]
    failure: str | None


def ranked(equations: Sequence[str], job: Job) -> tuple[Discovered, str | None]:
    """The best of the `equations`, and why it is no answer, if it is none."""
    data = job.data
    job = job._replace(budget=job.budget / (_FITS_PER_EQUATION * len(equations)))
    observations = observations_of(data, np.arange(len(data.joined().t)), np.arange(len(data.channels)))
    entrants, notes = _entrants(equations, job)
    closest = min(entrants, key=lambda entrant: deviance(observations, entrant.fitted))
    deviations = noise_deviations(observations, closest.fitted, closest.fitted - observations.value)
    deviations = np.maximum(deviations, MIN_DEVIATION * data.sizes[observations.entry])
    if deviations.max() > _MAX_UNWEIGHTED_RATIO * deviations.min() and not data.has_error_bars:
        weighted_job = job._replace(data=_with_error_bars(data, deviations))
        entrants = [_reweighted(entrant, weighted_job) for entrant in entrants]

    weighted = [(entrant.fitted - observations.value) / deviations for entrant in entrants]
    least = min(weighted, key=np.linalg.norm)
    repeats = redundancy(observations, least)
    dispersion = repeats * max(np.mean(least**2), 1)
    sizes = np.array([len(entrant.found.labels) for entrant in entrants])
    estimated = sizes + [sum(map(np.size, entrant.found.initial.values())) for entrant in entrants]
    scores = np.sum(np.square(weighted), axis=1) / dispersion + price_of_constant(len(least), repeats) * estimated

    order = np.argsort(scores, kind="stable")
    misfits = [misfit_of(observations, entrant.fitted, deviations) for entrant in entrants]
    ranking = tuple(
        CandidateEquation(
            equation=str(entrants[index].found.equation),
            params=entrants[index].found.params,
            size=int(sizes[index]),
            error=np.float64(misfits[index].error),
            score=scores[index] - scores.min(),
        )
        for index in order
    )
    best, _, failure = entrants[order[0]]
    if reason := lack_of_fit(misfits[order[0]], data.channels):
        failure = f"None of these equations explains the data: {reason}."
    fields = {field.name: getattr(best, field.name) for field in dataclasses.fields(best)}
    fields |= {"notes": (*best.notes, *notes), "converged": np.bool_(not failure)}
    rivals = (other for other in ranking[1:] if is_rival(float(other.score), other.size > ranking[0].size))
    return Discovered(**fields, terms={}, alternatives=() if failure else tuple(rivals), ranking=ranking), failure


def _entrants(equations: Sequence[str], job: Job) -> tuple[list[_Entrant], list[str]]:
    """The equations that could be fitted, and a note on each of the others."""
    entrants = []
    notes = []
    with shown("discover: equations", len(equations)) as show:
        for done, equation in enumerate(equations, start=1):
            try:
                entrants.append(_entrant(equation, job))
            except ConvergenceError as error:
                notes.append(f"{equation} is left out of the ranking. {error}")
            except ValueError as error:
                raise ValueError(f"In the equation {equation}: {error}") from None
            show(done, "")
    if not entrants:
        raise ConvergenceError("\n".join(["None of these equations could be fitted.", *notes]))
    return entrants, notes


def _entrant(equation: str, job: Job, guess: Mapping[str, Any] | None = None) -> _Entrant:
    words = re.findall(r"[^\W\d]\w*", equation)
    holds = {name: hold for name, hold in job.holds.items() if name in words}
    arguments = _arguments(job, tuple(holds))
    found, failure = attempt(identify, equation, **arguments, hold=holds, axis=job.axis, guess=guess, budget=job.budget)
    return _Entrant(found, found.fitted.T[~np.isnan(found.values.T)], failure)


def _reweighted(entrant: _Entrant, job: Job) -> _Entrant:
    """The fit again with weights, without which noise of uneven size would blur the comparison."""
    found = entrant.found
    try:
        return _entrant(str(found.equation), job, {name: found.params[name] for name in found.names})
    except ConvergenceError:
        return entrant


def _arguments(job: Job, input_names: Sequence[str]) -> dict[str, Any]:
    """The measurements as `identify` takes them.

    Each recording has rows for its values and then rows for its inputs, so that every equation is fitted to the same
    values, whichever inputs it reads.
    """
    data = job.data
    tables = named_tables(job.inputs) if input_names else [{}]
    given_times = times_by_recording(job.t, len(data.recordings))
    times, values, bars, inputs = [], [], [], []
    for index, recording in enumerate(data.recordings):
        input_times = real_array(seconds(given_times[index], data.origin)[0], "t").ravel() if input_names else ()
        after = ((0, len(input_times)), (0, 0))
        times.append(np.append(recording.t, input_times))
        values.append(dict(zip(data.channels, np.pad(recording.values, after, constant_values=np.nan).T, strict=True)))
        bars.append(dict(zip(data.channels, np.pad(recording.sigma, after, constant_values=1).T, strict=True)))
        table = tables[index % len(tables)]
        columns = {
            name: np.broadcast_to(real_array(table[name], name).ravel(), len(input_times)) for name in input_names
        }
        inputs.append({name: np.append(np.full(len(recording.t), np.nan), own) for name, own in columns.items()})
    return {
        "t": times,
        "data": values,
        "sigma": bars if data.has_error_bars else None,
        "inputs": inputs if input_names else None,
    }


def _with_error_bars(data: MeasuredData, deviations: Float[np.ndarray, " values"]) -> MeasuredData:
    """The `deviations` are in the order of the observations."""
    values = data.joined().values
    sigma = np.ones_like(values)
    sigma.T[~np.isnan(values.T)] = deviations
    parts = np.split(sigma, np.cumsum([len(recording.t) for recording in data.recordings])[:-1])
    recordings = tuple(recording._replace(sigma=own) for recording, own in zip(data.recordings, parts, strict=True))
    return data._replace(recordings=recordings, has_error_bars=True)
