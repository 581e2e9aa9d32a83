"""Oscillators whose frequency and decay change with their amplitude, and that start and stop.

`laws` has the motion, and `fields` holds its parameters in a result. `search` finds them: `envelope` and `start` give a
first model, `fitting` refines it, and `stretches`, `terms` and `modes` revise it. `estimates` gives the errors.
"""
