"""Initial-value problems, by Radau collocation with adaptive steps.

A smooth equation tries the package `explicit` first, from `driver` or, under a trace, from `deferred`.

`march` is the compiled loop. Each attempt in it passes through parts with one contract each:

    radau       takes a trial `step.Step`; it is the only one of these parts that knows of collocation. It finds its
                `stages` by `full_newton`, or by `simplified_newton` with the matrices of `decoupling`
    error_norm  measures that step's error against the tolerance
    controller  accepts or rejects it, and chooses the next step size
    events      finds the first switch that changes inside it
    switching   cuts the step short there, or changes the equation's modes (`sliding` builds that equation)

`driver` runs the march from the host, and `tracing` inside JAX's transforms. Both begin with the tests of
`start`, and apply that of `rest` to the first step. Under differentiation, `sensitivities` adds to the error test, and
`replay` gives the derivatives.
"""
