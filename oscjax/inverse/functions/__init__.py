"""Unknown functions in an equation, learnt as networks under a prior whose strength the data choose.

These know nothing of the kind of equation:

    networks   our own: a polynomial, and a layer of sines
    ansatz     any network, scaled to a function's arguments and values, with its weights as one vector
    priors     the Gaussian priors on those weights
    evidence   the choice among the priors, by the marginal likelihood of a linearised fit
    result     `LearntFunction`

These are for an ODE:

    calls      how the equation calls its functions, and with what arguments along a trajectory
    sketch     the global search, with a polynomial for each function
    training   from there to the optimum with the networks
"""
