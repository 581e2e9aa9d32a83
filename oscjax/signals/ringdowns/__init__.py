"""Oscillators whose frequency and decay change with their amplitude, and that start and stop.

`laws` has the motion, and `fields` holds its parameters in a result. `search` finds them: `envelope` leads to a first
model in `start` or `beats`, `fitting` refines it, and `stretches`, `terms` and `modes` revise it. `estimates` gives the
errors.
"""
