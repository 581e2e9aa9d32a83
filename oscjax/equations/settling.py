"""Reading a problem again for a verb that estimates nothing, in which a name without a value means something else."""

from oscjax.equations import text
from oscjax.equations.problem import Problem


def settled(problem: Problem) -> Problem:
    """`problem` with Euler's number for a bare e, and with products for words such as kx that have no value.

    >>> print(settled(Problem("y' = -kty", "y(0) = e", {"t": (0, 1)}, {"k": 2})).equation)
    y' = -k*t*y
    """
    stated = {"equation": problem.equation, "conditions": problem.conditions}
    texts = {role: relations for role, relations in stated.items() if isinstance(relations, text.Relations)}
    if all(name in problem.params for relations in texts.values() for name in relations.parameters):
        return problem

    names = (problem.unknowns, problem.axes, tuple(problem.params))
    closed: dict[str, text.Relations] = {}
    for role, relations in texts.items():
        is_conditions = role == "conditions"
        closed[role] = text.relations(relations.text, *names, is_conditions, (), closed.get("equation"), is_closed=True)
    if all(closed[role].understood == relations.understood for role, relations in texts.items()):
        return problem
    return problem.replace(**{role: relations.understood for role, relations in closed.items()})


def understood_equation(problem: Problem) -> str:
    """The equations as their text was understood, or "" for a Python function."""
    return problem.equation.understood if isinstance(problem.equation, text.Relations) else ""
