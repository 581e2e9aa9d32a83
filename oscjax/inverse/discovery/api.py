"""`discover`: the equation itself from measurements."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.checks import positive_number, require_choice, whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.formulas import FUNCTIONS
from oscjax.equations.vocabulary import CONSTANTS
from oscjax.inverse.budget import DEFAULT_SECONDS, Budget
from oscjax.inverse.discovery.attempts import best_outcome
from oscjax.inverse.discovery.library import MAX_CANDIDATES, Library, candidate_count, library_of
from oscjax.inverse.discovery.ranking import MAX_EQUATIONS, Job, ranked
from oscjax.inverse.discovery.reporting import result_of
from oscjax.inverse.discovery.result import Discovered
from oscjax.inverse.inputs import Hold, driven_data, input_names
from oscjax.inverse.measured_data import MeasuredData, measured_data
from oscjax.inverse.notes import data_notes

_MAX_ORDER = 3  # The weak form needs the derivatives below this from a cubic spline.
_MIN_VALUES_PER_ENTRY = 6  # In a recording on average: an initial value, a few terms, and the noise.
# Samples times the state's entries times candidates. Several arrays of this size take about 3 GB together.
_MAX_REGRESSION_SIZE = 4 * 10**7


@one_blas_thread()
def discover(
    t: Any,
    data: Any,
    *,
    order: int | Mapping[str, int] | None = None,
    terms: Sequence[str] | None = None,
    equations: Sequence[str] | None = None,
    inputs: Any = None,
    hold: Hold = "smooth",
    sigma: Any = None,
    axis: str = "t",
    budget: float = DEFAULT_SECONDS,
    throw: bool = True,
) -> Discovered:
    """Finds the ODE with the fewest terms that explains some measurements. There is no threshold to set.

    Args:
        t: The times, in any order and spacing. For several recordings, a list of arrays.
        data: `{name: values}` for every unknown, with NaN for a gap; a bare array is y. A derivative such as "y'" may
            be measured too. For several recordings, a list of such dicts, or a list of arrays for each name.
        order: That of every equation, or `{name: order}`. By default it is 1, or 2 where that explains the data better.
        terms: The candidates for every equation, such as `["y", "y'", "sin(y)", "cos(2*t)"]`. The default is the
            polynomials to degree three in the state and the inputs and, at order 2, sin(y), y'*abs(y') and sign(y').
        equations: Whole equations to fit with `identify` and to rank, in place of a search.
        inputs: `{name: values}` for what drives the system, at the times `t`.
        hold: What an input does between its samples: "smooth", "linear" or "step".
        sigma: Error bars, as for `identify`. Without them, the residuals set the noise.
        axis: The name of the time.
        budget: The seconds after which it stops, with the best result so far.
        throw: Whether it raises if no equation explains the data. If not, read the result's `converged`.

    Raises:
        ValueError: The job is badly stated.
        ConvergenceError: No equation explains the data.

    >>> t = np.linspace(0, 20, 200)
    >>> law = discover(t, {"y": np.exp(-0.1 * t) * np.cos(2 * t)}, order=2)
    >>> print(law.equation, round(law.params["a"], 4), round(law.params["b"], 4))
    y'' = -a*y - b*y' 4.01 0.2
    """
    if precision.tracing():
        raise ValueError("discover searches on the host, so it cannot run under jit, vmap or grad. Its result can.")
    allowed = Budget.from_now(positive_number("budget", budget))
    terms = _texts("terms", terms)
    equations = _texts("equations", equations)
    if equations and (terms or order is not None):
        raise ValueError("Whole equations have their own terms and order, so give neither beside them.")
    if equations and len(equations) > MAX_EQUATIONS:
        raise ValueError(f"There are {len(equations):,} equations; the limit is {MAX_EQUATIONS}.")

    with precision.float64(host=True), np.errstate(all="ignore"):
        given = measured_data(t, data, sigma, False, ["y"])
        measured, signals = driven_data(t, given, inputs, hold)
        if equations:
            result, failure = ranked(equations, Job(measured, t, inputs, signals[0].holds, axis, allowed.seconds))
        else:
            libraries = _libraries(measured, order, terms, input_names(inputs), axis)
            outcome = best_outcome(libraries, measured, [own.curves for own in signals], axis, allowed)
            result, failure = result_of(outcome, measured, signals), outcome.failure

    notes = [*data_notes(axis, given, measured, signals), *result.notes]
    if allowed.is_spent:
        notes.append(f"The budget of {budget:g} s cut the search short, so a better equation may exist.")
        failure = failure and f"The budget of {budget:g} s ran out before an equation was found. Give a larger one."
    origins = None if np.isnan(given.origin) else np.array([given.origin])
    result = result.replace(notes=tuple(dict.fromkeys(notes)), origins=origins)
    if failure and throw:
        raise ConvergenceError(failure, result)
    return result


def _texts(name: str, given: Any) -> list[str] | None:
    if given is None:
        return None
    if not isinstance(given, list | tuple) or not given or not all(isinstance(text, str) for text in given):
        raise ValueError(f"{name} must be a list of one or more texts, not {given!r}.")
    return list(dict.fromkeys(text.strip() for text in given))


def _libraries(
    data: MeasuredData, order: Any, terms: Sequence[str] | None, inputs: Sequence[str], axis: str
) -> list[Library]:
    """That of the given order. Without one: that of the least possible orders and, if it differs, that of order 2."""
    least = _least_orders(data.channels, terms or ())
    _require_usable_names([*least, *inputs, axis])
    orders = least if order is None else _given_orders(order, least)
    if max(orders.values()) > _MAX_ORDER:
        raise ValueError(f"The highest order that discover takes is {_MAX_ORDER}.")
    entries = sum(orders.values())
    if data.value_count < _MIN_VALUES_PER_ENTRY * entries + entries * (len(data.recordings) - 1):
        raise ValueError(f"{data.value_count} measured values are too few to choose an equation's terms.")

    libraries = [library_of(orders, inputs, axis, terms)]
    samples = sum(len(recording.t) for recording in data.recordings)
    most_samples = _MAX_REGRESSION_SIZE // (entries * libraries[0].size)
    if samples > most_samples:
        raise ValueError(
            f"There are {samples:,} samples; with {libraries[0].size} candidate terms the limit is {most_samples:,}. "
            "Give a part of the record, or fewer terms, and then fit the equation to all of it with identify."
        )

    second = {name: max(own, 2) for name, own in orders.items()}
    candidates = candidate_count(second, inputs, terms)
    is_within_limits = candidates <= min(MAX_CANDIDATES, _MAX_REGRESSION_SIZE / (samples * sum(second.values())))
    if order is None and second != orders and is_within_limits:
        libraries.append(library_of(second, inputs, axis, terms))
    return libraries


def _least_orders(channels: Sequence[str], terms: Sequence[str]) -> dict[str, int]:
    """For each unknown, one more than the highest derivative that is measured or that a term uses."""
    orders = {str(channel).rstrip("'"): 1 for channel in channels}
    for name in orders:
        if name not in channels:
            raise ValueError(f"discover needs values of {name} itself, beside those of its derivative.")
    for name, primes in re.findall(r"(\w+)('+)", " ".join([*channels, *terms])):
        if name in orders:
            orders[name] = max(orders[name], len(primes) + 1)
    return orders


def _given_orders(order: Any, least: Mapping[str, int]) -> dict[str, int]:
    given = {**least, **order} if isinstance(order, Mapping) else dict.fromkeys(least, order)
    orders = {}
    for name, value in given.items():
        require_choice("unknown", name, least)
        orders[name] = whole_number("order", value, most=_MAX_ORDER)
        if orders[name] < least[name]:
            derivative = name + "'" * (least[name] - 1)
            raise ValueError(f"{derivative} is measured or is in a term, so the order must be at least {least[name]}.")
    return orders


def _require_usable_names(names: Sequence[str]) -> None:
    """Each must be able to stand in an equation's text."""
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or name in (*FUNCTIONS, *CONSTANTS):
            raise ValueError(f"{name!r} cannot be a name in an equation. Use a plain word such as x or angle.")
        if names.count(name) > 1:
            raise ValueError(f"{name} can be only one of an unknown, an input and the time.")
