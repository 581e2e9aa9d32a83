"""Fitting a separable model to several real or complex channels: what `sensors` and `resonance` share.

Nothing here knows whether the samples lie along time or frequency. `channels` prepares them, `candidates` fits and
scores one model, and `stepwise` chooses among models. `uncertainty` and `diagnostics` judge the chosen one, `result` is
the base of both results, and `panels` are the parts of their figures.
"""
