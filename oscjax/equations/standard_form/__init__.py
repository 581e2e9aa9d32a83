"""Restating a problem in the form that the solvers take (Ascher and Russell, 1981, "Reformulation of boundary value
problems into 'standard' form"): local equations between functions, with a full set of conditions.

The analysis raises `NonstandardForm` for any other, and a verb may then call `api.standard_form`. Each step below
works on a `Statement`, which is a problem as algebra.

    fixed_values    y(1) in an equation becomes a constant unknown
    singular_ends   the conditions that boundedness implies are added
    fluxes          a differentiated jump or a delta function is integrated once, into an unknown of its own
    layers          or else the domain is cut there, and the fluxes become conditions between the layers
"""
