"""Partial differential equations on boxes, by collocation with piecewise polynomials. See docs/pde.md."""

from oscjax.solvers.pde.api import solve_pde

__all__ = ["solve_pde"]
