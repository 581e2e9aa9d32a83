"""`identify`: an equation's constants from measurements of its solution."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.checks import positive_number, require_choice, whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.problem import Problem
from oscjax.inverse import verdicts
from oscjax.inverse.budget import DEFAULT_SECONDS, Budget
from oscjax.inverse.functions.ansatz import Ansatz
from oscjax.inverse.functions.calls import modules_by_name, slots_of, trained_bindings
from oscjax.inverse.functions.sketch import sketched, unscaled_polynomials
from oscjax.inverse.functions.training import trained
from oscjax.inverse.inputs import Hold, InputSignals, driven_data, input_names
from oscjax.inverse.measured_data import MAX_VARIABLES, MeasuredData, measured_data
from oscjax.inverse.nodes import require_few_cycles
from oscjax.inverse.notes import data_notes
from oscjax.inverse.ode_model import OdeModel, model_of
from oscjax.inverse.optimum import local_optima
from oscjax.inverse.reporting import result_of
from oscjax.inverse.result import Identified
from oscjax.inverse.search import DEFAULT_STARTS, multistart
from oscjax.inverse.statement import require_real_text, stated_problem

_DOMAIN_REACH = 100  # Times the largest time. The domain must hold the conditions, which may lie before the data.
_SEARCH_SHARE = 0.6  # Of the budget. The rest is kept for the final fit, without which there is no answer.
_SKETCH_SHARE = 0.3  # The same where networks are still to be trained.


@one_blas_thread()
def identify(
    equation: Any,
    t: Any,
    data: Any,
    *,
    inputs: Any = None,
    hold: Hold = "smooth",
    functions: Sequence[str] | Mapping[str, Any] | None = None,
    conditions: Any = None,
    axis: str | None = None,
    params: Mapping[str, Any] | None = None,
    guess: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[float | None]] | None = None,
    sigma: Any = None,
    noise: str = "auto",
    starts: int = DEFAULT_STARTS,
    seed: int = 0,
    budget: float = DEFAULT_SECONDS,
    throw: bool = True,
) -> Identified:
    """Estimates each name in an ODE that has no value, and the initial values, by least squares. It needs no guess.

    Args:
        equation: Text such as `"y'' + c*y' + k*y = 0"`, a Python function as `Problem` takes, or a `Problem`.
        t: The times, in any order and spacing; dates count in seconds. For several recordings, a list of arrays.
        data: `{name: values}` for each measured unknown or derivative, such as "y" or "y'", with NaN for a gap.
            Stand-ins such as -999 are left out too. For several recordings, a list of such dicts, or a list of arrays
            for each name.
        inputs: `{name: values}` at the same times, for each measured quantity that drives the equation. Text may use
            u, u(t) and u'; a function reads `p["u"]`. For several recordings, as `data`.
        hold: What an input does between its samples, for all or by name: "smooth" is band-limited, "linear" joins them
            by straight lines, and "step" keeps each value until the next.
        functions: The names of unknown functions, which text calls as f(y) and a function as `p["f"](y(t))`. Each is
            learnt as a network. `{name: module}` makes that a Flax module of your own, or ours for None.
        conditions: Initial values that are known, such as `"y'(0) = 0"`, at or before the first sample.
        axis: The name of the time in the equation. The default is "t", or a `Problem`'s own.
        params: `{name: value}` for the parameters that are known.
        guess: `{name: value}`, where to look first. It also chooses among constants that fit equally well. An
            array makes the constant an array of that shape; NaN in it is no guess.
        bounds: `{name: (low, high)}`, with None for an open end.
        sigma: Error bars, taken as absolute: a number, an array, or either for each name or recording. Without them,
            the residuals set the noise.
        noise: "auto", or "absolute", fits the values. "relative" fits their logarithms, for errors in proportion to the
            value; `sigma` is then a fraction. With these, the standard errors allow for noise that is correlated in
            time or that grows with the signal. "white" fits the values and gives the classical standard errors.
        starts: The most starting points to try.
        seed: For the random ones among them.
        budget: The seconds after which it stops, with the best result so far.
        throw: Whether a fit that does not explain the data raises. If not, read the result's `converged`.

    Raises:
        ValueError: The job is badly stated, or no data could separate some of the constants.
        ConvergenceError: These data cannot separate some constants, or no solution that was found explains them.

    >>> t = np.linspace(0, 20, 200)
    >>> found = identify("y'' + c*y' + k*y = 0", t, {"y": np.exp(-0.1 * t) * np.cos(2 * t)})
    >>> print(round(found.params["c"], 6), round(found.params["k"], 6))
    0.2 4.01
    """
    if precision.tracing():
        raise ValueError("identify searches on the host, so it cannot run under jit, vmap or grad. Its result can.")
    starts = whole_number("starts", starts)
    seed = whole_number("seed", seed, least=0)
    allowed = Budget.from_now(positive_number("budget", budget))
    require_choice("noise", noise, ("auto", "absolute", "relative", "white"))
    for name, table in (("params", params), ("guess", guess), ("bounds", bounds)):
        if table is not None and not isinstance(table, Mapping):
            raise ValueError(f"{name} must be a dict by the constants' names, not {table!r}.")

    modules = modules_by_name(functions)
    posed = functools.partial(stated_problem, equation, conditions, axis, params, input_names(inputs), None)

    with precision.float64(host=True), np.errstate(all="ignore"):
        slots = slots_of(posed, modules) if modules else {}
        ansatzes = unscaled_polynomials(slots)
        problem = posed(trained_bindings(ansatzes))
        require_real_text(problem, {*input_names(inputs), *(guess or ()), *(bounds or ())})
        given = measured_data(t, data, sigma, noise == "relative", problem.unknowns)
        require_few_cycles(given)
        measured, signals = driven_data(t, given, inputs, hold)

        def modelled(ansatzes: Mapping[str, Ansatz]) -> OdeModel:
            own = _around_data(posed(trained_bindings(ansatzes)) if ansatzes else problem, measured)
            counts = {name: len(ansatz.weights) for name, ansatz in ansatzes.items()}
            return model_of(own, measured.channels, guess or {}, bounds or {}, signals, counts)

        model = modelled(ansatzes)
        _require_enough_data(model, measured, signals)
        notes: list[str] = []
        if slots:
            sketch = sketched(model, modelled, slots, measured, seed, starts, allowed.share(_SKETCH_SHARE))
            search, best, ansatzes = trained(sketch, modelled, slots, measured, seed, allowed)
        else:
            search = multistart(model, measured, seed, starts, allowed.share(_SEARCH_SHARE))
            hopeless = verdicts.lack_of_fit(search, search.best) is not None
            best, notes = verdicts.choose_optimum(search.model, local_optima(search, measured, hopeless, allowed))
        if noise != "white":
            best = best.with_modelled_noise()
        failure = verdicts.failure(search, best, allowed)
        result = result_of(search.model, measured, signals[0], best, ansatzes)
    if search.was_cut_short:
        notes.append(f"The budget of {budget:g} s cut the search short, so a better fit may exist.")
    result = result.replace(
        notes=(*data_notes(problem.axes[0], given, measured, signals), *result.notes, *notes),
        converged=np.bool_(not failure),
    )
    if failure and throw:
        raise ConvergenceError(failure, result)
    return result


def _around_data(problem: Problem, data: MeasuredData) -> Problem:
    """The problem on a domain that holds every recording, with room to spare."""
    reach = _DOMAIN_REACH * max(abs(recording.t).max() for recording in data.recordings)
    return problem.replace(domain={problem.axes[0]: (-reach, reach)})


def _require_enough_data(model: OdeModel, data: MeasuredData, signals: Sequence[InputSignals]) -> None:
    latest_start = max(own.start for own in signals)
    if model.drives.labels and model.origin is not None and model.origin < latest_start:
        raise ValueError(
            f"The conditions are at {model.origin:.12g}, but the inputs are known only from {latest_start:.12g}."
        )
    variables = model.variable_count(len(data.recordings)) + int(model.is_weight.sum())
    if not variables:
        raise ValueError("Every parameter and initial value is given, so there is nothing to estimate. Use solve.")
    if variables > MAX_VARIABLES:
        raise ValueError(f"There are {variables:,} constants and initial values; the limit is {MAX_VARIABLES:,}.")
    if data.value_count <= variables:
        raise ValueError(
            f"{data.value_count} measured values are too few for {variables} constants and initial values, "
            "and their errors."
        )
