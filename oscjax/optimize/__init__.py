"""Optimisers: one Optax training loop and one least-squares solver."""
