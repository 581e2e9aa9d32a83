"""From an equation to its solution."""
