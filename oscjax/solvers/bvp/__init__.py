"""Boundary-value problems on one axis, by Gauss collocation on an adaptive mesh.

The method is that of COLSYS and COLNEW (Ascher, Christiansen and Russell, 1981; Bader and Ascher, 1987), with 10 to 20
nodes in each interval. The standard text is Ascher, Mattheij and Russell, Numerical Solution of Boundary Value Problems
for Ordinary Differential Equations. Only the equation itself is compiled: the mesh changes its size in every round, so
the rest is NumPy and SciPy on the host. `driver` is the place to start reading.

The axes in the annotations are:

    intervals   of the mesh
    nodes       the K collocation points of an interval
    samples     the nodes, then a check point before each: 2K
    points      the samples, then the interval's start and its end: 2K + 2
    rows        of a jet (see `equations.analysis.system`): M + 1, for equations of highest order M
    entries     of an unknown's data in one interval (see `solvers.ode.collocation`): K + M
    state       the derivatives below the unknowns' orders, which are as many as the conditions
    terms       the derivatives at fixed points that the conditions read
    columns     several right sides, solved for at once
"""
