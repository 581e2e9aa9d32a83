"""`discover`: the equation itself from measurements.

1. The candidate terms, and the nodes that hold a trajectory: `library`, `grid`, `first_guess`.
2. The fit of one equation: `steps`, `regression`, `fitting`.
3. The choice of terms: `noise`, `criterion`, `subsets`, `search`, `attempts`. That among whole equations: `ranking`.
4. The answer is judged and reported: `verdicts`, `uncertainty`, `reporting`, `result`, `figures`.

It all runs in NumPy. A fit takes milliseconds and its grid adapts, so compiling would take longer than the search.
"""
