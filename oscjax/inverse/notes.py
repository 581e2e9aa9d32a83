"""Diagnostics of the data and of an optimum's residuals, as sentences for the summary."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from oscjax.core.formatting import counted
from oscjax.inverse.functions.result import LearntFunction
from oscjax.inverse.inputs import InputSignals
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import OdeModel
from oscjax.inverse.optimum import ShootingOptimum
from oscjax.numerics.residual_statistics import lag_one_correlation, robust_deviation

_EXACT_FIT = 1e-12  # Of the data's total sum of squares. Smaller residuals are the solver's, and mean nothing.

_MIN_OUTLIER_SAMPLES = 20  # Fewer give no median to trust.
_OUTLIER_DEVIATIONS = 10.0  # Far beyond normal noise, whose size may also vary along the record.
# Where over this share of the residuals lie beyond so many deviations, the noise has heavy tails, and no one outlier.
_MAX_TAIL_SHARE = 0.03
_TAIL_DEVIATIONS = 5.0

# Correlation is worth a note if it is both significant, in standard errors, and large.
_CORRELATION_DEVIATIONS = 3.0
_MIN_CORRELATION = 0.2

# The same for the logarithm of the reduced χ².
_CHI_SQUARED_DEVIATIONS = 4.0
_MIN_LOG_CHI_SQUARED = 0.2

_MAX_LISTED = 3
_VARYING_NOISE = "The residuals' size varies with the signal or with time. The standard errors allow for that."


def residual_notes(model: OdeModel, data: MeasuredData, best: ShootingOptimum, total_squares: float) -> list[str]:
    """What a person should know before trusting the numbers. A constant would leave `total_squares` of the data."""
    samples = data.joined()
    residuals = np.concatenate([shot.residuals for shot in best.iterate.shots])
    is_measured = ~np.isnan(samples.values)
    series = [column[rows] for column, rows in zip(residuals.T, is_measured.T, strict=True)]

    (axis,) = model.problem.axes
    notes = [_bounds_note(model, best)]
    if best.cost > _EXACT_FIT * total_squares:
        for name, own, rows in zip(data.channels, series, is_measured.T, strict=True):
            notes.append(_outlier_note(name, axis, samples.t[rows], own))
        notes.append(_correlation_note(series, allowed_for=best.errors.correlated))
        if best.errors.heteroscedastic:
            notes.append(_VARYING_NOISE)
    if data.has_error_bars:
        notes.append(_error_bar_note(best.cost, data.value_count - model.variable_count(len(data.recordings))))
    return [note for note in notes if note]


def data_notes(axis: str, given: MeasuredData, used: MeasuredData, signals: Sequence[InputSignals]) -> list[str]:
    """What was left out of the data, and the notes on the inputs. Of the data `given`, those `used` have inputs."""
    notes = [_stand_in_note(name or axis, values) for name, values in given.left_out.items() if len(values)]
    notes += [_glitch_note(name, axis, times) for name, times in given.glitch_times.items() if len(times)]
    return notes + input_notes(signals, given.value_count - used.value_count)


def input_notes(signals: Sequence[InputSignals], left_out: int) -> list[str]:
    """Those on each recording's inputs, once each. So many values were `left_out` for want of them."""
    notes = list(dict.fromkeys(note for own in signals for note in own.notes))
    if left_out:
        notes.append(f"Left out: {counted(left_out, 'value')} from before or after the inputs' samples.")
    return notes


def anchor_notes(functions: Mapping[str, LearntFunction]) -> list[str]:
    """On the functions whose level is a convention."""
    notes = []
    for name, function in functions.items():
        if function.ansatz.anchor is not None:
            place = ", ".join(f"{x:.4g}" for x in function.ansatz.anchor)
            notes.append(f"The equation leaves the level of {name} open, so {name}({place}) = 0 was taken.")
    return notes


def _stand_in_note(name: str, values: Float[np.ndarray, " stand_ins"]) -> str:
    listed = ", ".join(f"{value:.10g}" for value in np.unique(values)[:_MAX_LISTED])
    return f"Left out of {name}: {counted(len(values), 'stand-in')} for missing values ({listed})."


def _glitch_note(name: str, axis: str, times: Float[np.ndarray, " glitches"]) -> str:
    listed = ", ".join(f"{time:.10g}" for time in times[:_MAX_LISTED]) + (", ..." if len(times) > _MAX_LISTED else "")
    return f"Left out of {name}: {counted(len(times), 'spike')} far outside its other values, at {axis} = {listed}."


def _bounds_note(model: OdeModel, best: ShootingOptimum) -> str | None:
    if not best.at_bounds.any():
        return None
    names = model.listed(best.at_bounds)
    return f"The bounds hold {names} back from the optimum. The standard errors ignore the bounds."


def _outlier_note(
    name: str, axis: str, t: Float[np.ndarray, " samples"], residuals: Float[np.ndarray, " samples"]
) -> str | None:
    deviation = robust_deviation(residuals)
    if len(residuals) < _MIN_OUTLIER_SAMPLES or deviation == 0:
        return None
    distances = abs(residuals) / deviation
    if distances.max() <= _OUTLIER_DEVIATIONS or np.mean(distances > _TAIL_DEVIATIONS) >= _MAX_TAIL_SHARE:
        return None
    return (
        f"{name} at {axis} = {t[distances.argmax()]:.10g} is {distances.max():.0f} times the usual "
        "distance from the solution. If it is an outlier, mark it as missing."
    )


def _correlation_note(series: list[Float[np.ndarray, " _"]], allowed_for: bool) -> str | None:
    """From the lag-one autocorrelation of all channels, each in units of its own noise."""
    standardised = np.concatenate([own / (np.sqrt(np.mean(own**2)) or 1.0) for own in series])
    correlation = lag_one_correlation(standardised)
    if not correlation > max(_CORRELATION_DEVIATIONS / np.sqrt(len(standardised)), _MIN_CORRELATION):
        return None
    factor = np.sqrt((1 + correlation) / (1 - correlation))  # For noise whose correlation falls geometrically.
    consequence = "allow for such noise" if allowed_for else f"may be about {factor:.1f} times too small"
    return (
        f"Neighbouring residuals are alike (correlation {correlation:.2f}): the equation misses something, or the "
        f"noise is not independent. The standard errors {consequence}."
    )


def _error_bar_note(chi_squared: float, degrees_of_freedom: int) -> str | None:
    reduced = chi_squared / degrees_of_freedom
    if not abs(np.log(reduced)) > _MIN_LOG_CHI_SQUARED + _CHI_SQUARED_DEVIATIONS * np.sqrt(2 / degrees_of_freedom):
        return None
    return (
        f"The residuals are {np.sqrt(reduced):.2g} times the size of sigma, from which the standard errors come. "
        "Without sigma, the residuals set them."
    )
