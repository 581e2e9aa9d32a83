"""From measurements to modes and constants."""
