"""Flax modules, and any module with its weights as a result."""
