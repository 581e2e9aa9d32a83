"""Boundary-value problems on one axis, by Gauss collocation on an adaptive mesh."""
