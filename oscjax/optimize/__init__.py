"""Optimisers: one training loop, the methods that it takes by name, least squares and its covariance."""
