"""A periodic problem as the solver sees it, from the arguments of `periodic` or `response`."""

import contextlib
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import EPS, Parameters, Scalar
from oscjax.core.compiling import jit_for_host
from oscjax.core.threads import one_blas_thread
from oscjax.dynamics.equilibria import rest_jets
from oscjax.dynamics.orbits.cycles import MIN_INTERVALS, Cycle, PerUnknown, Phases, sampled_cycle
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.problem import Params
from oscjax.equations.text import formula
from oscjax.numerics.sampling import golden_fractions

Period: TypeAlias = float | str | Callable[[Parameters], Scalar]  # As a user gives it.
Forcing: TypeAlias = Callable[[float], tuple[float, float]]  # From the varied parameter to the period and its slope.

_PERIOD_PROBES = 64
# A period that is wrong by more than this share would put that error into the orbit. It allows ten typed digits.
_PERIOD_TOLERANCE = 1e-9
_PERIOD_ROUNDOFFS = 100.0


@dataclasses.dataclass(frozen=True)
class CycleProblem:
    """Equations whose periodic solutions are sought.

    Attributes:
        model: The equations.
        forcing: Their own period. None if they are autonomous, so that the period is unknown.
        tol: The relative error that is allowed.
        multiple: How many periods of the forcing a cycle takes.
    """

    model: DynamicalSystem
    forcing: Forcing | None
    tol: float
    multiple: int = 1

    @property
    def is_driven(self) -> bool:
        return self.forcing is not None

    def period_at(self, parameter: float) -> tuple[float, float]:
        """A driven cycle's period, and its derivative by the parameter."""
        assert self.forcing is not None
        period, slope = self.forcing(parameter)
        return self.multiple * period, self.multiple * slope

    def cycle(
        self,
        jets_at: Callable[[Phases], np.ndarray],
        period: float,
        parameter: float,
        phases: Float[np.ndarray, " edges+1"] | int = 2 * MIN_INTERVALS,
    ) -> Cycle:
        """The cycle through a function of the phase, on a mesh or on that many equal intervals."""
        mesh = np.linspace(0, 1, phases + 1) if isinstance(phases, int) else phases
        return sampled_cycle(jets_at, mesh, self.model.orders, period, parameter, self.model.switch_count)

    def constant_cycle(
        self,
        values: PerUnknown,
        period: float,
        parameter: float,
        phases: Float[np.ndarray, " edges+1"] | int = 2 * MIN_INTERVALS,
    ) -> Cycle:
        """The same for unknowns that keep these values."""
        jet = rest_jets(self.model.orders, values)
        return self.cycle(lambda at: np.broadcast_to(jet, at.shape + jet.shape), period, parameter, phases)

    def harmonic_cycle(self, middles: PerUnknown, phasors: np.ndarray, period: float, parameter: float) -> Cycle:
        """The cycle of sinusoids with these complex amplitudes."""
        orders = self.model.orders
        derivatives = np.array(orders) - np.arange(max(orders) + 1)[:, None]
        jet_phasors = np.where(derivatives >= 0, phasors * (2j * np.pi / period) ** derivatives, 0)

        def jets_at(phases: Phases) -> np.ndarray:
            return rest_jets(orders, middles) + (np.exp(2j * np.pi * phases)[..., None, None] * jet_phasors).real

        return self.cycle(jets_at, period, parameter)


@contextlib.contextmanager
def on_host(verb: str) -> Iterator[None]:
    """The settings in which orbits are computed. Searches try points where the equations are not finite."""
    if precision.tracing():
        raise ValueError(
            f"{verb} adapts its mesh as it goes, so it cannot run under jit, vmap or grad. Its result can."
        )
    with precision.float64(host=True), np.errstate(all="ignore"), one_blas_thread():
        yield


def cycle_problem(model: DynamicalSystem, period: Period | None, tol: float, values: list[float]) -> CycleProblem:
    """Checks `period` against the equations, at these `values` of the varied parameter."""
    (axis,) = model.problem.axes
    if period is None:
        if model.is_driven:
            raise ValueError(
                f'The equation depends on {axis}, so give the period of its forcing, such as period="2*pi/w".'
            )
        return CycleProblem(model, None, tol)
    if not model.is_driven:
        raise ValueError(f"The equation does not depend on {axis}, so its period is part of the answer: give none.")

    forcing = _forcing(period, model)
    for value in values:
        length, _ = forcing(value)
        where = f" at {model.varied} = {value:g}" if model.varied else ""
        if not 0 < length < math.inf:
            raise ValueError(f"period must be positive and finite, but is {length:g}{where}.")
        if not _repeats_after(model.at(value), length):
            raise ValueError(
                f"The equation does not repeat itself after period = {length:.10g}{where}. Give the period of its "
                'forcing, or a multiple of it, exactly: a formula such as "2*pi/w" will do.'
            )
    return CycleProblem(model, forcing, tol)


def _forcing(period: Period, model: DynamicalSystem) -> Forcing:
    params = model.problem.params
    varied = model.varied or "_"  # No formula reads this stand-in.
    of_parameter: Callable[[Any], Any]
    if isinstance(period, numbers.Real):
        return lambda value: (float(period), 0.0)
    if isinstance(period, str):
        of_parameter = formula(period, [varied], {name: value for name, value in params.items() if not np.ndim(value)})
    elif callable(period):

        def of_parameter(value: Scalar) -> Scalar:
            return period(Params({**params, varied: value}))
    else:
        raise ValueError(f"period must be a number, a formula or a function of the parameters, not {period!r}.")

    def single(value: Scalar) -> Scalar:
        length = of_parameter(value)
        if np.ndim(length):
            raise ValueError("period must be one number.")
        return length

    if model.varied is None:
        fixed = float(single(0.0))
        return lambda value: (fixed, 0.0)
    compiled = jit_for_host(jax.value_and_grad(lambda value: jnp.asarray(single(value), float)), effort=0)

    @functools.lru_cache(maxsize=4)
    def forcing(value: float) -> tuple[float, float]:
        length, slope = compiled(np.float64(value))
        return float(length), float(slope)

    return forcing


def _repeats_after(model: DynamicalSystem, period: float) -> bool:
    """Whether the residuals at some unremarkable times and jets are the same a period later.

    Small jets show a forcing term by itself, and larger ones a coefficient that varies.
    """
    shape = (_PERIOD_PROBES, max(model.orders) + 1, len(model.orders))
    jets = golden_fractions(math.prod(shape)).reshape(shape) * np.logspace(-15, 3, _PERIOD_PROBES)[:, None, None]
    times = period * golden_fractions(_PERIOD_PROBES)
    at = model.linearize(np.stack([times, times + period]), np.stack([jets, jets]))
    now, later = at.values.residual
    allowed = _PERIOD_TOLERANCE * period * abs(at.residuals.by_time) + _PERIOD_ROUNDOFFS * EPS * at.values.roundoff
    return not (abs(later - now) > allowed.max(axis=0)).any()
