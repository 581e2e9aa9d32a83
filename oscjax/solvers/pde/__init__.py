"""Partial differential equations on boxes, by collocation with piecewise polynomials. See docs/pde.md."""
