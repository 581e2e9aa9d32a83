"""Numerical tools that know nothing of equations or results: polynomials, quadrature, roots, sampling, spectra."""
