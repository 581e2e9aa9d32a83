"""An initial-value problem under a trace, which is solved only once it is known what is wanted of it.

A traced array has a fixed shape, so keeping the steps of a march limits their number, and costs that room for every
member of a batch. Most callers want only a few values. Those are found by a march that keeps nothing else.
"""

import functools
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Scalar, namespace
from oscjax.core.measurements import real_array
from oscjax.core.results import are_outside, in_order, nan_where
from oscjax.equations.problem import Problem
from oscjax.equations.settling import understood_equation
from oscjax.solvers.ivp.explicit import dense, sampling
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ivp.tracing import as_solution, goal_of
from oscjax.solvers.ode.solution import OdeSolution

_MAX_MARCHES = 2  # Each call for values is a march to compile and to run. Further calls share the whole solution.


class DeferredSolution:
    """Stands for the `OdeSolution` of a smooth, explicit equation, and becomes that when it leaves a transform.

    Its values and its error come from `sampling`, and all else from `dense`. It remembers what it has traced, so that
    the error which it gives is that of the values which it gave.
    """

    def __init__(self, stated: Problem, problem: InitialValueProblem, tol: float, windows: int) -> None:
        self.inputs = stated.axes
        self.names = stated.entry_names
        self.orders = problem.system.orders
        self.equation = understood_equation(stated)
        self._problem = problem
        (self._domain,) = stated.domain.values()
        self._plan, self._goal = goal_of(problem.start, self._domain, tol, windows)
        self._trace = precision.current_trace()
        self._errors: list[Scalar] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For `isinstance`, as in `unittest.mock`.
        return OdeSolution

    @functools.cached_property
    def _whole(self) -> OdeSolution:
        # It may be asked for inside a further transform, which it would outlive.
        with jax.extend.core.set_current_trace(self._trace):
            marched = dense.marched(self._plan, self._problem, self._goal)
            self._errors.append(marched.error)
            whole = as_solution(marched, self._problem, self.names, self.inputs[0], self._goal.tol)
        return whole.replace(equation=self.equation)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (hasattr(OdeSolution, name) or name in OdeSolution.__dataclass_fields__):
            raise AttributeError(f"'OdeSolution' object has no attribute {name!r}")
        return getattr(self._whole, name)

    def __repr__(self) -> str:
        return f"Traced solution {', '.join(self.names)} of {self.inputs[0]}"

    @property
    def error(self) -> Scalar:
        """As for any `Solution`."""
        if not self._errors:
            with jax.extend.core.set_current_trace(self._trace):
                self._sampled(np.zeros(0))
        return functools.reduce(jnp.maximum, self._errors)

    @property
    def converged(self) -> Flag:
        """As for any `Solution`."""
        return self.error <= self._goal.tol

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> AnyArray:
        """As for any `Solution`."""
        is_at_home = precision.current_trace() is self._trace
        if extrapolate or not is_at_home or "_whole" in vars(self) or len(self._errors) >= _MAX_MARCHES:
            return self._whole(*args, extrapolate=extrapolate, **named)

        (given,) = in_order(self.inputs, args, named)
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        t = jnp.asarray(given, float) if is_traced else real_array(given)
        xp = namespace(t)
        flat = t.ravel()
        is_unknown = are_outside(flat[:, None], np.array([self._domain]))[:, 0] | xp.isnan(flat)
        times = xp.where(is_unknown, self._problem.start, flat)
        if len(times) < 2 or (not is_traced and (np.diff(times) >= 0).all()):
            values = self._sampled(times)
        else:
            rising = xp.argsort(times)
            values = self._sampled(times[rising])[xp.argsort(rising)]
        values = nan_where(jnp.asarray(is_unknown), values)
        return values.reshape(t.shape if len(self.names) == 1 else (*t.shape, len(self.names)))

    def _sampled(self, times: AnyArray) -> jax.Array:
        values, error = sampling.sampled(self._plan, self._problem, self._goal, times)
        self._errors.append(error)
        return values


jax.tree_util.register_pytree_node(
    DeferredSolution, lambda deferred: ((deferred._whole,), None), lambda _, children: children[0]
)
