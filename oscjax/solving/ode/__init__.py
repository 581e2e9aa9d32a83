"""Ordinary differential equations: initial- and boundary-value problems, solved to a tolerance."""
