"""From a function or its samples to a differentiable approximation."""
