"""Refusing an equation that collocation cannot see into.

A collocation solver samples an equation at a few points, and relies on the analysis to say where it switches and where
a pulse could lie between them. So each operation on a varying value must be one that the analysis understands: one in
the table of primitives, a search in a sorted table, or a loop inside one of JAX's special functions.
"""

import functools

from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, Code, Operation, is_sorted_search, sources_of
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.lowering import MAX_UNROLLED_OPERATIONS, is_special_function
from oscjax.equations.analysis.primitives import TABLE, Trait
from oscjax.equations.analysis.switches import varying_slots

_ADVICE = {
    "while": "Give the loop a fixed number of turns, with lax.fori_loop or lax.scan",
    "scan": f"This loop unrolls to more than {MAX_UNROLLED_OPERATIONS:,} operations. Write it with arrays",
    "pure_callback": "Write the function with jax.numpy, or tabulate it and use jnp.interp",
}
_GENERAL_ADVICE = "Write that part with arithmetic, elementary functions, min, max and where"


def require_understood(form: Form) -> None:
    """Raises `ValueError`, with the operation's name, if a solver could step over something that the problem does."""
    axes = len(form.orders[0])
    require_understood_code("The equation", form.equation.program.code, axes + len(form.equation.terms))
    if axes > 1:  # An ODE's conditions hold at single points, between which nothing can hide.
        require_understood_code("A condition", form.conditions.program.code, axes + len(form.conditions.terms))


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def require_understood_code(subject: str, code: Code, arguments: int) -> None:
    """The same for code whose first `arguments` vary. A message calls it `subject`."""
    varying = varying_slots(code, arguments)
    for operation in code.operations:
        if operation.writes and sources_of(operation, varying) and not _is_understood(operation):
            advice = _ADVICE.get(operation.name, _GENERAL_ADVICE)
            raise ValueError(
                f"{subject} applies JAX's operation {operation.name!r} to a value that varies, and the solver cannot "
                f'tell where that switches or makes a pulse. {advice}, or solve with method="pinn".'
            )


def _is_understood(operation: Operation) -> bool:
    if operation.has(Trait.CONTROL_FLOW):
        body = operation.options.get("jaxpr") or operation.options["body_jaxpr"]
        return is_sorted_search(operation) or is_special_function(body)
    return operation.name in TABLE
