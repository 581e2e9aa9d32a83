"""Initial-value problems with measured inputs, together with their sensitivities: the solver that a fit calls.

An input is a polynomial in each of its pieces, and may jump between them. A step of `ivp` costs too much to end one at
each of them. So this march is a plain explicit one that is compiled as one native loop, and estimates no global error.

    pieces   the equation within one piece; and the same with tables, for `ivp`, where this march gives up
    field    its rates while the switches are held, with Filippov's sliding and the variational equations
    step     one step of Dormand and Prince's method of order 8, with its dense output
    events   where in a step a switch changes, and what that does to the modes and the sensitivities
    march    the compiled loop
    host     batch after batch of it, sampled at given times or joined into a solution
"""
