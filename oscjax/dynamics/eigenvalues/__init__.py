"""Eigenvalues and mode shapes. See docs/eigen.md.

In the order in which a problem meets them:

- The problem: `api`, `statement`; `ends` (singular and infinite ones), `potential`, `truncation`.
- One grid: `pencil`, `inverses`; `polynomial` with `krylov` and `davidson`, or `contour`; `polishing`, `selection`.
- The tolerance: `search`, `rounds`, `refinement`.
- The two kinds of problem: `jobs`; `boundary`, `equilibrium`.
- Derivatives: `tracing`, `sensitivities`.
- The result: `shapes`, `result`, `figures`.
"""

from oscjax.dynamics.eigenvalues.api import eigen
from oscjax.dynamics.eigenvalues.result import Eigenmodes

__all__ = ["Eigenmodes", "eigen"]
