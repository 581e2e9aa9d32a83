"""Natural frequencies, periodic orbits and their continuation in a parameter."""
