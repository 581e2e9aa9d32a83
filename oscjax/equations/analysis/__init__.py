"""What can be read off an equation. This is the only code that looks at JAX's traced operations."""
