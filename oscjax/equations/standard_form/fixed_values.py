"""An unknown's value at a fixed place in an equation, as one more unknown: constant along that axis, and tied to the
value by a condition."""

from oscjax.equations.analysis.terms import Term
from oscjax.equations.standard_form.algebra import Formula, Statement, raised
from oscjax.equations.standard_form.reading import Source, Sources


def fixed_terms(statement: Statement, sources: Sources) -> list[Term]:
    """The terms of the equations that are taken at fixed places."""
    formulas = [*statement.equations, *(source.integral for source in sources.values())]
    terms = dict.fromkeys(term for formula in formulas for term in formula.terms)
    return [term for term in terms if any(place is not None for place in term.point)]


def with_local_equations(statement: Statement, sources: Sources) -> tuple[Statement, Sources]:
    """The same problem with a new unknown for each of the `fixed_terms`, in their order."""
    constants: dict[Term, Formula] = {}
    for term in fixed_terms(statement, sources):
        statement, constants[term] = _with_constant(statement, term)

    def local(formula: Formula) -> Formula:
        return statement.substituted(formula, constants)

    def local_source(source: Source) -> Source:
        return source._replace(integral=local(source.integral), regular=local(source.regular))

    equations = tuple(map(local, statement.equations))
    return statement.replace(equations=equations), {impulse: local_source(own) for impulse, own in sources.items()}


def _with_constant(statement: Statement, term: Term) -> tuple[Statement, Formula]:
    """The statement with an unknown that equals `term`, and that unknown's value."""
    axis, *other_axes = (axis for axis, place in enumerate(term.point) if place is not None)
    name = statement.names[term.unknown]
    if other_axes:
        raise ValueError(f"An equation can fix only one coordinate of {name}, and the others must keep running.")
    statement, value = statement.with_unknown(f"{name}({term.point[axis]:g})")
    there = value._replace(point=term.point)
    condition = statement.difference(statement.symbol(there), statement.symbol(term))
    constancy = statement.symbol(raised(value, axis))
    extended = statement.replace(
        equations=(*statement.equations, constancy), conditions=(*statement.conditions, condition)
    )
    return extended, statement.symbol(value)
