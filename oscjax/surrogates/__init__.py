"""One function for all the solutions of an initial-value problem, over ranges of its parameters.

A *member* of the family is the problem at one value of each ranged parameter. Time is cut into *windows*, each with a
network that maps the entering state and the parameters to the coefficients of a trial solution.

In arrays for training and evaluation, the members lie along the last axis, where a CPU vectorises best.
"""
