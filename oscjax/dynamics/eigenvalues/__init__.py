"""Eigenvalues and mode shapes. See docs/eigen.md.

In the order in which a problem meets them:

- The problem: `api`, `statement`; `ends` (singular and infinite ones), `potential`, `truncation`.
- One grid: `pencil`, `inverses`; `polynomial` and `krylov`, or `contour`; `selection`.
- The tolerance: `refinement`, `search`.
- Without a domain: `equilibrium`.
- Derivatives: `tracing`, `sensitivities`.
- The result: `shapes`, `result`, `figures`.
"""

from oscjax.dynamics.eigenvalues.api import eigen
from oscjax.dynamics.eigenvalues.result import Eigenmodes

__all__ = ["Eigenmodes", "eigen"]
