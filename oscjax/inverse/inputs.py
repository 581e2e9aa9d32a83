"""The measured inputs that drive an equation, checked and joined into functions of time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.interpolate import PPoly

from oscjax.core.checks import require_choice
from oscjax.core.measurements import is_table, real_array, seconds
from oscjax.core.stand_ins import missing_value_codes
from oscjax.inverse.holds import HOLDS, taylor_coefficients
from oscjax.inverse.measured_data import MAX_VALUES, MeasuredData, named_tables, times_by_recording

Hold: TypeAlias = str | Mapping[str, str]  # One for all inputs, or one for each by its name.

_MAX_DERIVATIVE = {"smooth": 2, "linear": 1, "step": 0}  # A higher one is a train of impulses, or mostly noise.
_LONG_GAP = 10.0  # Times the median gap. No interpolation knows what the input did in so long a one.
_MIN_REPEATED_SHARE = 0.5  # An input that mostly repeats its last value exactly was not filtered.


class InputSignals(NamedTuple):
    """One recording's inputs.

    Attributes:
        curves: By name, each input as a function of time.
        holds: How each was interpolated.
        start: The time from which all are known, and `end` that up to which they are.
        notes: What a person should know of them.
    """

    curves: Mapping[str, PPoly]
    holds: Mapping[str, str]
    start: float
    end: float
    notes: tuple[str, ...]

    def joined(self, labels: Sequence[str]) -> PPoly:
        """One function, with a last axis for `labels` such as u and u'. Without any, it has a single piece."""
        curves = [self._derivative(label) for label in labels]
        if not curves:
            return PPoly(np.zeros((1, 1, 0)), [self.start, self.end])
        if len(curves) == 1:
            return PPoly(curves[0].c[..., None], curves[0].x)
        edges = np.unique(np.concatenate([curve.x for curve in curves]))
        degree = max(len(curve.c) for curve in curves) - 1
        return PPoly(np.stack([taylor_coefficients(curve, edges[:-1], degree) for curve in curves], axis=-1), edges)

    def _derivative(self, label: str) -> PPoly:
        name = label.rstrip("'")
        order = len(label) - len(name)
        hold = self.holds[name]
        if order > _MAX_DERIVATIVE[hold]:
            raise ValueError(
                f"The equation reads {label}, which samples of {name} do not give with hold={hold!r}. "
                f"Give {label} as an input under a name of its own, or use a smoother hold."
            )
        return self.curves[name].derivative(order) if order else self.curves[name]


def input_names(inputs: Any) -> tuple[str, ...]:
    """The names in `identify`'s argument `inputs`."""
    return tuple(dict.fromkeys(name for table in _tables(inputs) for name in table))


def measured_inputs(t: Any, inputs: Any, hold: Hold, recordings: int, origin: float) -> tuple[InputSignals, ...]:
    """From `identify`'s arguments, for each of so many `recordings`. Dates count from the Unix second `origin`."""
    names = input_names(inputs)
    holds = _holds(hold, names)
    tables = _tables(inputs)
    if len(tables) not in (1, recordings):
        raise ValueError(f"There are inputs for {len(tables)} recordings, but values for {recordings}.")
    if sum(np.size(column) for table in tables for column in table.values()) > MAX_VALUES:
        raise ValueError(f"The limit is {MAX_VALUES:,} values of the inputs.")
    signals = []
    for index, times in enumerate(times_by_recording(t, recordings)):
        table = tables[index % len(tables)]
        missing = [name for name in names if name not in table]
        if missing:
            raise ValueError(f"Recording {index + 1} has no values of the input {missing[0]}.")
        signals.append(_signals(real_array(seconds(times, origin)[0], "t").ravel(), table, holds))
    return tuple(signals)


def driven_data(t: Any, data: MeasuredData, inputs: Any, hold: Hold) -> tuple[MeasuredData, tuple[InputSignals, ...]]:
    """The part of the `data` during which the inputs are known, and those inputs."""
    signals = measured_inputs(t, inputs, hold, len(data.recordings), data.origin)
    return data.within([(own.start, own.end) for own in signals]), signals


def _tables(inputs: Any) -> list[dict[str, Any]]:
    if inputs is None or (isinstance(inputs, Mapping) and not inputs):
        return [{}]
    are_tables = isinstance(inputs, list | tuple) and inputs and all(map(is_table, inputs))
    if not (are_tables or is_table(inputs)):
        raise ValueError("inputs must name each input as the equation does, as in {'u': values}.")
    return named_tables(inputs)


def _holds(hold: Hold, names: Sequence[str]) -> dict[str, str]:
    chosen = dict(hold) if isinstance(hold, Mapping) else {}
    for name in chosen:
        require_choice("input", name, names)
    for kind in chosen.values() if isinstance(hold, Mapping) else [hold]:
        require_choice("hold", kind, HOLDS)
    if not names and hold != "smooth" and not isinstance(hold, Mapping):
        raise ValueError("hold says what an input does between its samples, but there are no inputs.")
    return {name: chosen.get(name, "smooth") if isinstance(hold, Mapping) else hold for name in names}


def _signals(t: Float[np.ndarray, " samples"], table: Mapping[str, Any], holds: Mapping[str, str]) -> InputSignals:
    known_times = t[np.isfinite(t)]
    if not len(known_times) or known_times.min() == known_times.max():
        raise ValueError("A recording needs two or more different times.")
    start, end = known_times.min(), known_times.max()
    curves = {}
    notes = []
    for name, hold in holds.items():
        times, values, codes = _samples(name, t, table[name])
        if hold == "step" and len(times):  # The last value holds on.
            times, values = np.append(times, known_times.max()), np.append(values, values[-1])
        if not len(times) or times[0] == times[-1]:
            raise ValueError(f"The input {name} needs values at two or more different times.")
        curves[name] = HOLDS[hold](times, values)
        start, end = max(start, times[0]), min(end, times[-1])
        notes += _notes(name, hold, times, values, codes)
    if not start < end:
        raise ValueError("The inputs are never known all together.")
    return InputSignals(curves, holds, float(start), float(end), tuple(notes))


def _samples(name: str, t: np.ndarray, given: Any) -> tuple[np.ndarray, np.ndarray, int]:
    """An input's times and values in order, without gaps, and how many stand-ins such as -999 were left out."""
    values = real_array(given, name)
    values = values.ravel() if values.ndim else np.full(len(t), values)
    if len(values) != len(t):
        raise ValueError(f"There are {len(t)} times but {len(values)} values of the input {name}.")
    if np.isinf(values).any():
        raise ValueError(f"The input {name} includes infinity. Mark a missing value with NaN.")
    rows = np.flatnonzero(np.isfinite(t) & np.isfinite(values))
    is_code = missing_value_codes(values[rows])
    rows = rows[~is_code]
    rows = rows[np.argsort(t[rows], kind="stable")]
    return t[rows], values[rows], int(is_code.sum())


def _notes(name: str, hold: str, t: np.ndarray, values: np.ndarray, codes: int) -> list[str]:
    notes = []
    if codes:
        notes.append(f"Left out of the input {name}: {codes} of its values, as stand-ins for missing ones.")
    if hold == "step":
        return notes
    gaps = np.diff(np.unique(t))
    if gaps.max() > _LONG_GAP * np.median(gaps) * np.log(len(t)):  # Random times have gaps of up to that logarithm.
        notes.append(f"The input {name} was interpolated across a gap of {gaps.max():.4g}. Split the record there.")
    if hold == "smooth" and _MIN_REPEATED_SHARE < np.mean(np.diff(values) == 0) < 1:
        notes.append(
            f"The input {name} moves in steps, but was taken to be smooth between its samples. "
            'If each value held until the next, use hold="step".'
        )
    return notes
