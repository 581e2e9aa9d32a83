"""`solve`: one entry for ordinary and partial differential equations."""

from collections.abc import Mapping, Sequence
from typing import Any

from oscjax.equations.forms import as_problem
from oscjax.errors import require_choice

TOLERANCE = 1e-8


def solve(
    equation: Any,
    conditions: Any = None,
    domain: Mapping[str, Sequence[float]] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    tol: float | None = None,
    method: str = "spectral",
    guess: Any = None,
    throw: bool = True,
    seed: int = 0,
    **options: Any,
) -> Any:
    """Solves a differential equation."""
    require_choice("method", method, ("spectral", "pinn"))
    problem = as_problem(equation, conditions, domain, params)
    if tol is not None and not 0 < tol < 1:
        raise ValueError(f"tol is a relative error, so it must lie between 0 and 1, not {tol}.")
    if method == "pinn":
        from oscjax.solving.pinn import solve_pinn

        return solve_pinn(problem, tol=tol, throw=throw, seed=seed, **options)
    from oscjax.solving.pde import solve_pde

    return solve_pde(problem, tol=tol or TOLERANCE, guess=guess, throw=throw)
