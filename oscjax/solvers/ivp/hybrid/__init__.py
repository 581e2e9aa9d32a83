"""Initial-value problems with events, delays or impulses, by Radau collocation.

The design is that of RADAR5 (Guglielmi and Hairer, 2001), with more nodes and an estimate of the global error.

    directions  carries the derivatives of every number beside it: for the error, and for `grad`
    sampling    a step's points, and the polynomials through them
    past        the steps so far, their values a delay ago, and the kinks that delays carry forward
    step        one step, by the simplified Newton method, and its local errors
    crossings   the first event or switch in a step
    watching    what the march remembers of each, and when they accumulate
    march       the loop

`host` runs the march for a plain call, and `traced` inside JAX's transforms. With events they give a `solution`.
"""
