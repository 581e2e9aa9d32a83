"""Periodic orbits, and their continuation in a parameter.

An orbit is a periodic boundary-value problem, solved by collocation as in AUTO (Doedel, Keller and Kernévez, 1991). The
standard text on the bifurcations is Kuznetsov, Elements of Applied Bifurcation Theory, chapter 10. Only the equation is
compiled: the mesh keeps changing its size, so the rest is NumPy on the host. `api` is the place to start reading.

The axes in the annotations are those of `solvers.bvp`. A cycle has as many `edges` as `intervals`, since it closes.
"""

from oscjax.dynamics.orbits.api import periodic, response
from oscjax.dynamics.orbits.curve import Bifurcation, ResponseCurve
from oscjax.dynamics.orbits.orbit import PeriodicOrbit, SteadyState

__all__ = ["Bifurcation", "PeriodicOrbit", "ResponseCurve", "SteadyState", "periodic", "response"]
