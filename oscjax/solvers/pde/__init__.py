"""Partial differential equations on boxes, by collocation with piecewise polynomials. See docs/pde.md.

In the order in which a problem meets them:

- The problem: `validation`, `box`, `corners`, `well_posedness`.
- What nodes could miss, before solving: `data_mesh`, `narrow_features`; and in each solution:
  `check_points`, `defects`, `state_jumps`.
- Space: `mesh`, `operators`, `tensor`, `grid`, `collocation`, `adaptivity`.
- Algebra: `anderson`, `preconditioner`, `fast_diagonalization`, `sparse_lu`.
- Steady problems: `steady`, `steady_newton`, `uniqueness`.
- Time: `marching`, `startup`, `initial_state`, `step_control`, `time_step`, `radau`, `progress_check`.
- Accuracy and its price: `passes`, `settings`, `scales`, `error_estimate`, `budget`, `diagnosis`.
- The result: `slab`, `packing`, `solution`.

Other packages use only the names in `__init__.pyi`, which are imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
