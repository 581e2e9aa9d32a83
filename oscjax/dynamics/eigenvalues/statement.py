"""From the arguments of `eigen` to a linear problem in which one parameter is the eigenvalue.

An infinite end is given a finite stand-in, which `truncation` later moves, and a complex parameter is held as two real
ones.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.arrays import Parameters, Scalar
from oscjax.core.checks import nearest, open_range
from oscjax.equations.analysis import linear_coefficients as linear
from oscjax.equations.analysis.array_unknowns import with_scalar_unknowns
from oscjax.equations.analysis.complex_unknowns import imaginary_part, real_parameters, whole_parameters
from oscjax.equations.analysis.forms import Form, Relation, form_of, parameters_of
from oscjax.equations.analysis.infinity import stand_in_bounds, truncated
from oscjax.equations.analysis.placement import placed
from oscjax.equations.analysis.pointwise import Values
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.faces import MAX_AXES
from oscjax.equations.problem import Problem, Statements, complex_names, require_known_parameters
from oscjax.equations.settling import hidden_factors, settled
from oscjax.equations.text import Relations
from oscjax.equations.vocabulary import IMAGINARY_UNITS, INFINITIES

_GENERIC_EIGENVALUE = 0.7371  # For the analyses that need some value. No coefficient has a pole at it by chance.


@dataclasses.dataclass(frozen=True, eq=False)
class EigenProblem:
    """Equations and conditions that are linear in the unknowns.

    Attributes:
        problem: As it was stated, but real.
        form: Its analysis, with stand-ins for infinity.
        name: The eigenvalue's.
        bounds: The true ends of each axis, which may be infinite.
        powers: Those of the eigenvalue in the coefficients, or None if they are not polynomials in it.
        is_real: Whether the coefficients are real for a real eigenvalue.
    """

    problem: Problem
    form: Form
    name: str
    bounds: Float[np.ndarray, "axes 2"]
    powers: frozenset[int] | None
    is_real: bool

    @property
    def exponent(self) -> int:
        """The solvers work with this power of the eigenvalue: with w^2, say, if w itself never appears."""
        divisor = math.gcd(*self.powers) if self.powers else 1
        return 1 if divisor % 2 else divisor

    @property
    def degree(self) -> int | None:
        """Of the coefficients, as polynomials in that power."""
        return max(self.powers) // self.exponent if self.powers else None

    @property
    def taylor_degree(self) -> int:
        """The highest power of the eigenvalue itself that `coefficients` works out."""
        return max(self.powers) if self.powers else 1

    def params_about(self, centre: complex) -> dict[str, Any]:
        """The parameters with which to expand in the eigenvalue: about 0 for a polynomial, and else about `centre`."""
        if self.powers:
            return self.form.params | {self.name: 0.0}
        return self.form.params | {self.name: centre.real, imaginary_part(self.name): centre.imag}

    def coefficients(
        self, relation: Relation, coordinates: Sequence[Values], centre: complex | None = None
    ) -> Inexact[np.ndarray, "powers residuals *points terms"]:
        """The coefficient of each term in each of the equations or conditions, for each power up to `degree`.

        Without a degree, these are the coefficients' values and slopes at `centre`. See `linear.on_unit_terms` for the
        shapes. Raises `ValueError` if a residual has a part without any unknown.
        """
        params = self.params_about(complex(_GENERIC_EIGENVALUE if centre is None else centre))
        shapes = tuple((name, np.shape(value)) for name, value in params.items())
        terms = len(relation.terms)
        program = linear.taylor_program(
            relation.program, self.name, self.taylor_degree, len(self.bounds), terms, shapes
        )
        outputs = linear.on_unit_terms(program, coordinates, terms, params)
        by_power = outputs.reshape(-1, len(relation.uses), *outputs.shape[1:])[:: self.exponent]

        is_source = np.abs(by_power[..., -1]) > 0
        if is_source.any():
            kind = "Equation" if relation is self.form.equation else "Condition"
            number = np.argwhere(is_source)[0, 1] + 1
            raise ValueError(
                f"{kind} {number} has a part without any unknown, so zero does not satisfy it. An eigenvalue problem "
                "is homogeneous: leave that part out, since eigen scales the shapes itself."
            )
        return by_power[..., :-1]


def eigen_problem(
    equation: Statements,
    conditions: Statements | None,
    domain: Mapping[str, Sequence[float]],
    params: Parameters,
    unknowns: Mapping[str, Sequence[int]] | None,
    eigenvalue: str | None,
) -> EigenProblem:
    """Raises `ValueError` unless the arguments state a linear problem with one eigenvalue."""
    if not isinstance(domain, Mapping) or not 1 <= len(domain) <= MAX_AXES:
        raise ValueError("domain must give a range for each of one to three axes, such as {'x': (0, 1)}.")
    ranges = {axis: open_range(f"The range of {axis}", ends) for axis, ends in domain.items()}
    values = {name: value for name, value in params.items() if name != eigenvalue}
    plain = _with_real_parameters(equation, conditions, ranges, unknowns, values)
    stated_with = functools.partial(_real_problem, *_understood(plain, eigenvalue), ranges, unknowns)

    used = parameters_of(stated_with(values))
    require_known_parameters(values, used)
    free = [name for name in used if name not in {*values, *map(imaginary_part, values)}]
    name = _eigenvalue_name(free, eigenvalue)
    values |= {unit: 1j for unit in free if unit != name}

    problem = stated_with(values | {name: _GENERIC_EIGENVALUE})
    form = form_of(problem, infinite=True)
    require_understood(form)
    _require_linear(form, len(ranges))
    powers = _powers_of_eigenvalue(form, len(ranges), name)
    is_real = not any(linear.is_complex(relation.program) for relation in (form.equation, form.conditions))
    if powers is None:  # Then it is evaluated off the real axis.
        problem = stated_with(values | {name: complex(_GENERIC_EIGENVALUE)})
        form = form_of(problem, infinite=True)
    bounds = np.array(list(ranges.values()))
    return EigenProblem(problem, truncated(form, stand_in_bounds(bounds)), name, bounds, powers, is_real)


def _understood(problem: Problem, eigenvalue: str | None) -> tuple[Statements, Statements]:
    """The equations and conditions with products such as λy written out, and Euler's number for a bare e.

    Text stays as it is if that would leave no name to be the eigenvalue.
    """
    kept = [*hidden_factors(problem), *([eigenvalue] if eigenvalue else [])]
    special = set(IMAGINARY_UNITS)
    free = {name for name in _text_parameters(problem) if name not in problem.params} - special
    if kept or len(free) > 1:
        taken = {*problem.unknowns, *problem.axes}
        stand_ins = {name: 1.0 for name in (*kept, *special) if name not in taken}
        closed = settled(problem.replace(params=stand_ins | dict(problem.params)))
        if not _text_parameters(closed) <= {*problem.params, *special}:
            problem = closed
    return statements_of(problem)


def _text_parameters(problem: Problem) -> set[str]:
    texts = [own for own in (problem.equation, problem.conditions) if isinstance(own, Relations)]
    return {name for text in texts for name in text.parameters}


def statements_of(problem: Problem) -> tuple[Statements, Statements]:
    """Its equations and conditions, as text where they were given so."""
    return getattr(problem.equation, "text", problem.equation), getattr(problem.conditions, "text", problem.conditions)


def _eigenvalue_name(free: Sequence[str], chosen: str | None) -> str:
    """The one of the names without a value that is the eigenvalue. Any others are imaginary units."""
    if chosen is not None and chosen not in free:
        raise ValueError(f"The problem has no parameter {chosen!r} to be its eigenvalue. {nearest(chosen, free)}")
    if not free:
        raise ValueError(
            "Every name has a value, so none is the eigenvalue. Leave it out of params, or name it with eigenvalue=. "
            "For the exponents about an equilibrium, give no domain and no conditions."
        )
    candidates = [name for name in free if name not in IMAGINARY_UNITS or name == chosen] or list(free)
    if len(candidates) > 1:
        raise ValueError(
            f"{', '.join(candidates)} have no value, but only one of them can be the eigenvalue. "
            "Give the others values in params."
        )
    return candidates[0]


def _require_linear(form: Form, axes: int) -> None:
    for subject, relation in (("An equation", form.equation), ("A condition", form.conditions)):
        code = linear.whole_residuals(relation.program).code
        powers = linear.powers_of(code, frozenset(range(axes, axes + len(relation.terms))))
        if powers is None or not powers <= {0, 1}:
            raise ValueError(
                f"{subject} is not linear in the unknowns, so its modes would depend on their amplitude. "
                "Linearise it, as by writing y for sin(y)."
            )


def _powers_of_eigenvalue(form: Form, axes: int, name: str) -> linear.Powers:
    found = []
    for relation in (form.equation, form.conditions):
        code = linear.whole_residuals(relation.program).code
        slot = axes + len(relation.terms) + sorted(form.params).index(name)
        if not linear.is_analytic(code, slot):
            raise ValueError(
                f"The problem must be an analytic function of the eigenvalue {name}, so {name} cannot be inside abs, "
                "min, max, a test or a table. State the problem for one side of that switch."
            )
        found.append(linear.powers_of(code, frozenset([slot])))
    powers = linear.union_of(found)
    if powers is not None and not any(powers):
        raise ValueError(f"No coefficient depends on {name}, so it cannot be the eigenvalue.")
    return powers


# ---- A real problem


def _with_real_parameters(
    equation: Statements,
    conditions: Statements | None,
    ranges: Mapping[str, tuple[float, float]],
    unknowns: Mapping[str, Sequence[int]] | None,
    params: Parameters,
) -> Problem:
    """Its functions are still the user's."""
    problem = placed(Problem(equation, conditions, ranges, real_parameters(params), unknowns))
    if getattr(problem.conditions, "on_boundary", False):
        raise ValueError("eigen takes only conditions that hold on whole faces of the box.")
    if not (_text_parameters(problem) - set(params)).isdisjoint(INFINITIES):
        raise ValueError("A coefficient cannot be inf. For an infinite wall, end the domain there, with y = 0.")
    return problem


def _real_problem(
    equation: Statements,
    conditions: Statements | None,
    ranges: Mapping[str, tuple[float, float]],
    unknowns: Mapping[str, Sequence[int]] | None,
    params: Parameters,
) -> Problem:
    """A problem that the analysis can take. Real text needs nothing more, and so is analysed only once."""
    problem = with_scalar_unknowns(_with_real_parameters(equation, conditions, ranges, unknowns, params))
    names = complex_names(params)
    functions = {"equation": problem.equation, "conditions": problem.conditions}
    adapted = {
        part: _adapted(function, names)
        for part, function in functions.items()
        if names or not isinstance(function, Relations)
    }
    return problem.replace(**adapted) if adapted else problem


def _adapted(function: Callable[..., Any], names: frozenset[str]) -> Callable[..., Any]:
    """`function` with real parameters for the complex `names`, and with real residuals."""

    def adapted(*args: Any) -> list[Scalar]:
        *fields_and_coordinates, reals = args
        return linear.real_parts(function(*fields_and_coordinates, whole_parameters(reals, names)))

    return adapted
