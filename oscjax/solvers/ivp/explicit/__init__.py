"""The explicit path, for smooth equations that are not stiff.

It factors no matrix, and it marches a whole batch as one loop over arrays. Wherever it cannot vouch for an answer, it
hands the problem over to the implicit march, which also makes every refusal.

    field        the equation, with its sensitivities, at many points and for many members
    method       the contract of a step: its end, its local error and the global error so far
    gauss        meets it with `picard`'s collocation step (from `tables`) and the perturbation of `growth`
    runge_kutta  meets it with the steps of `dop853`, and a second solution
    error_norm   what both measure a step against, and `rounding` what both add to it
    march        the loop, in which `ivp.controller` judges each step; and when to hand over

Each of three callers keeps something else of the steps: `host` all of them, for a plain call; `sampling` only the
values at given times, under a trace; and `dense` a fixed number, which `replay` differentiates. `batches` is how these
two run under `vmap`.

In shapes, `directions` are the solution followed by its sensitivities, and `*members` is the batch, if there is one.
It comes last, so that a CPU's vector instructions run along it.
"""
