"""One network for all the solutions of an initial-value problem, over ranges of its parameters."""
