"""Periodic orbits, and their continuation in a parameter.

An orbit is a periodic boundary-value problem, solved by collocation as in AUTO (Doedel, Keller and Kernévez, 1991). The
standard text on the bifurcations is Kuznetsov, Elements of Applied Bifurcation Theory, chapter 10. Only the equation is
compiled: the mesh keeps changing its size, so the rest is NumPy on the host.

- The problem: `api`, `problem`, `guesses`.
- One orbit: `cycles`, `collocation`, `newton`, `switches`, `meshes`, `solver`; its multipliers: `spectra`.
- Finding it: `search`, `near_guess`, `found`; the starting cycles: `linear_modes`, `motions`.
- A diagram: `seeds`, `branches`, `bifurcations`; its points: `points`, `cycle_points`, `rest_points`.
- The results: `assembly`, `orbit`; `reporting`, `curve`, `restarts`; `figures`.

The axes in the annotations are those of `solvers.bvp`. A cycle has as many `edges` as `intervals`, since it closes.
"""

from oscjax.dynamics.orbits.api import periodic, response
from oscjax.dynamics.orbits.curve import Bifurcation, ResponseCurve
from oscjax.dynamics.orbits.orbit import PeriodicOrbit, SteadyState

__all__ = ["Bifurcation", "PeriodicOrbit", "ResponseCurve", "SteadyState", "periodic", "response"]
