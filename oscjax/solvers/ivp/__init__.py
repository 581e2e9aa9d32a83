"""Initial-value problems, by Radau collocation with adaptive steps."""
