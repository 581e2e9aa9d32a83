"""From a function or its samples to a differentiable approximation: a network, a polynomial or a Taylor series.

A source becomes a `Task`, with samples to train on and samples to test on. Each method takes a task to an
`Approximation`, which holds its errors on the test samples.
"""
