"""The fits of some signals as plain arrays, which both passes produce and a host callback can return."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, finite_or_zero, namespace
from oscjax.signals.modal_sum import StandardErrors, damping_ratio
from oscjax.signals.oscillation import Oscillation
from oscjax.signals.parameters import ParameterLayout
from oscjax.signals.ringdowns.fields import Ringdown, gathered_ringdowns

_BY_PARAMETER = ("values", "errors", "correlation")
_BY_MODE = ("alias", "drift", "snr")


class Estimates(NamedTuple):
    """A row for each signal, in the caller's units. Other than `values` and `errors`, fields are an `Oscillation`'s."""

    values: Float[AnyArray, "signals parameters"]
    errors: Float[AnyArray, "signals parameters"]
    correlation: Float[AnyArray, "signals parameters parameters"]
    alias: Float[AnyArray, "signals modes"]
    drift: Float[AnyArray, "signals modes"]
    snr: Float[AnyArray, "signals modes"]
    t0: Float[AnyArray, " signals"]
    onset: Float[AnyArray, " signals"]
    modes: Int[AnyArray, " signals"]
    converged: Bool[AnyArray, " signals"]
    r_squared: Float[AnyArray, " signals"]
    noise: Float[AnyArray, " signals"]
    chi_squared: Float[AnyArray, " signals"]
    samples: Int[AnyArray, " signals"]
    dof: Int[AnyArray, " signals"]
    structured: Bool[AnyArray, " signals"]
    correlated: Bool[AnyArray, " signals"]
    heteroscedastic: Bool[AnyArray, " signals"]
    outliers: Int[AnyArray, " signals"]
    faults: Int[AnyArray, " signals"]
    retimed: Bool[AnyArray, " signals"]
    searched: Float[AnyArray, "signals 2"]
    ringdown: Ringdown | None = None

    @property
    def layout(self) -> ParameterLayout:
        modes = self.snr.shape[-1]
        return ParameterLayout(self.values.shape[-1] - ParameterLayout(0, modes).size, modes)

    def map(self, function: Callable[[AnyArray], Any]) -> "Estimates":
        """`function` applied to each array."""
        return jax.tree.map(function, self)


class FittedRows(NamedTuple):
    """The estimates of some rows of a batch."""

    rows: Int[np.ndarray, " signals"]
    estimates: Estimates


def unfitted(count: int, layout: ParameterLayout) -> Estimates:
    """Rows for signals that have no fit."""

    def unknown(*shape: int) -> np.ndarray:
        return np.full((count, *shape), np.nan)

    values = unknown(layout.size)
    values[:, layout.indices("amplitude")] = 0
    return Estimates(
        values=values,
        errors=unknown(layout.size),
        correlation=unknown(layout.size, layout.size),
        alias=unknown(layout.modes),
        drift=unknown(layout.modes),
        snr=unknown(layout.modes),
        t0=unknown(),
        onset=unknown(),
        modes=np.zeros(count, int),
        converged=np.zeros(count, bool),
        r_squared=unknown(),
        noise=unknown(),
        chi_squared=unknown(),
        samples=np.zeros(count, int),
        dof=np.zeros(count, int),
        structured=np.zeros(count, bool),
        correlated=np.zeros(count, bool),
        heteroscedastic=np.zeros(count, bool),
        outliers=np.zeros(count, int),
        faults=np.zeros(count, int),
        retimed=np.zeros(count, bool),
        searched=unknown(2),
    )


def gathered(parts: Sequence[FittedRows], count: int, least: ParameterLayout) -> Estimates:
    """`count` rows from their parts, padded to the highest degree and the most modes of any, and of `least`."""
    layouts = [least, *(part.estimates.layout for part in parts)]
    layout = ParameterLayout(max(each.degree for each in layouts), max(each.modes for each in layouts))
    whole = unfitted(count, layout)
    for rows, part in parts:
        own = part.layout.indices_in(layout)
        whole.values[rows, : layout.jump] = 0
        whole.errors[rows] = 0
        whole.correlation[rows] = 0
        whole.values[np.ix_(rows, own)] = part.values
        whole.errors[np.ix_(rows, own)] = part.errors
        whole.correlation[np.ix_(rows, own, own)] = part.correlation
        for name, field in part._asdict().items():
            if name in _BY_MODE:
                getattr(whole, name)[rows, : field.shape[-1]] = field
            elif name not in (*_BY_PARAMETER, "ringdown"):
                getattr(whole, name)[rows] = field
    ringdowns = [(rows, part.ringdown) for rows, part in parts if part.ringdown is not None]
    return whole._replace(ringdown=gathered_ringdowns(ringdowns, count))


def as_oscillation(estimates: Estimates, **other_fields: Any) -> Oscillation:
    """The result that holds these estimates, whose leading axes are the batch's."""
    layout = estimates.layout
    fields = estimates._asdict()
    values = layout.split(fields.pop("values"))
    errors = layout.split(fields.pop("errors"))
    frequency = values["frequency"]
    decay = values["decay"]
    xp = namespace(frequency)

    # The errors of the period, the quality factor and the damping ratio follow to first order (the delta method).
    linked = estimates.correlation[..., layout.indices("frequency"), layout.indices("decay")]
    with np.errstate(all="ignore"):
        of_frequency = errors["frequency"] / frequency
        of_decay = errors["decay"] / decay
        of_quality = xp.sqrt(abs(of_frequency**2 + of_decay**2 - 2 * linked * of_frequency * of_decay))
        quality_error = xp.where(decay == 0, 0, abs(np.pi * frequency / decay) * of_quality)
        ratio = damping_ratio(frequency, decay)
        ratio_error = finite_or_zero(abs(ratio) * (1 - ratio**2) * of_quality)
        stderr = StandardErrors(
            **errors, period=of_frequency / frequency, quality=quality_error, damping_ratio=ratio_error
        )
    return Oscillation(inputs=("t",), stderr=stderr, **values, **fields, **other_fields)
