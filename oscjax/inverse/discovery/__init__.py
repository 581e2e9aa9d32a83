"""`discover`: the equation itself from measurements.

1. The job, its candidate terms, and the nodes that hold a trajectory: `api`, `library`, `grid`, `first_guess`.
2. The fit of one equation: `steps`, `objective`, `regression`, `fitting`.
3. What equations are compared by: `noise`, `criterion`.
4. The choice of terms, from the inside out: `subsets`, `rounds`, `search` with `challengers`, `attempts`. That among
   whole equations: `ranking`.
5. The answer is judged and reported: `verdicts`, `uncertainty`, `reporting`, `result`, `figures`.

It all runs in NumPy. A fit takes milliseconds and its grid adapts, so compiling would take longer than the search.
"""
