"""`identify`: an equation's constants from measurements of its solution."""
