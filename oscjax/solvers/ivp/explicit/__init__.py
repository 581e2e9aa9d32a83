"""The explicit path: smooth equations that are not stiff, by Gauss collocation with Picard's iteration.

It factors no matrix, and it marches a whole batch as one loop over arrays. Wherever it cannot vouch for an answer, it
hands the problem over to the implicit march, which also makes every refusal.

    field        the equation, with its sensitivities, at many points and for many members
    tables       the collocation method's numbers
    picard       takes a trial step
    error_norm   measures that step's error against the tolerance; `ivp.controller` then judges it
    growth       carries the errors of all steps along the solution
    march        the loop, and when to hand over

Each of three callers keeps something else of the steps: `host` all of them, for a plain call; `sampling` only the
values at given times, under a trace; and `dense` a fixed number, which `replay` differentiates. `batches` is how these
two run under `vmap`.

In shapes, `directions` are the solution followed by its sensitivities, and `*members` is the batch, if there is one.
It comes last, so that a CPU's vector instructions run along it.
"""
