"""Whether zero solves a problem, which is the sign of an eigenvalue problem when one name has no value."""

import numpy as np

from oscjax.core import precision
from oscjax.equations.analysis.terms import finite_part, stubs
from oscjax.equations.problem import Problem, RecordedParams
from oscjax.numerics.sampling import golden_fractions

_STAND_IN = 0.7  # For a parameter without a value. Any number inside the domains of the usual functions would do.


def is_solved_by_zero(problem: Problem) -> bool:
    """Whether there are conditions, and zero meets them and the equations at a generic point, if that can be tried."""
    if precision.tracing() or problem.has_arrays:
        return False
    low, high = np.transpose([finite_part(ends) for ends in problem.domain.values()])
    point = list(low + (high - low) * golden_fractions(len(low)))
    params = RecordedParams(problem.params, lambda name: np.float64(problem.params.get(name, _STAND_IN)))
    zeros = stubs(lambda unknown, orders, point: np.float64(0), len(problem.unknowns), problem.axes, plain=True)
    with np.errstate(all="ignore"):
        equations = problem.equation_at(zeros, point, params)
        conditions = problem.conditions_at(zeros, point, params)
    return bool(conditions) and not any(map(np.any, equations + conditions))
