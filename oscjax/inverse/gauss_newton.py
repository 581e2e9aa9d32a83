"""Bock's generalised Gauss-Newton method (1981): whole steps, each of which closes the linearised jumps exactly.

It serves for a long record of regular motion. There a nonlinear oscillator's phase depends so strongly on its amplitude
that the cost of one long shot lies in a narrow, curved valley, along which a descent creeps. Short segments each stay
nearly linear. No step needs to lower a merit function, so the method is only for a start that is already close.
"""

import numpy as np
from scipy.linalg import solve_triangular

from oscjax.inverse.budget import Budget
from oscjax.inverse.multiple_shooting import MultipleShooting, ShootingIterate, Variables

_MAX_STEPS = 12  # It converges in fewer, if it does at all.
_CONSTRAINT_WEIGHT = 1e7  # On the jumps' own weights. QR stays accurate if such rows come first (Van Loan, 1985).
_RIDGE = 1e-6  # Of each column's norm, for variables that the data cannot separate.
_CLOSED_JUMP = 1e-7  # Beside the state's size. One long shot then follows the short ones.


def with_jumps_closed(problem: MultipleShooting, start: ShootingIterate, budget: Budget) -> ShootingIterate:
    """The iterate with the smallest jumps, which is `start` itself if the steps lead nowhere."""
    best = iterate = start
    for _ in range(_MAX_STEPS):
        variables = iterate.variables + _step(problem, iterate)
        if budget.is_spent or not np.isfinite(variables).all():
            break
        iterate = ShootingIterate(variables, problem.shots(variables))
        jump = problem.largest_jump(iterate.shots)
        if jump < problem.largest_jump(best.shots):
            best = iterate
        if not _CLOSED_JUMP < jump < 1:  # A jump of the state's own size is far outside the linear range.
            break
    return best


def _step(problem: MultipleShooting, iterate: ShootingIterate) -> Variables:
    of_jumps = problem.jump_rows(iterate, np.zeros_like(problem.jump_sizes))
    of_data = problem.data_rows(iterate)
    rows = problem.within_bounds(iterate, np.vstack([of_jumps, of_data, problem.prior_rows(iterate)]))
    norms = np.linalg.norm(rows[:, :-1], axis=0)
    ridge = _RIDGE * np.where(norms > 0, norms, 1)[:, None] * np.eye(len(norms), len(norms) + 1)
    rows[: len(of_jumps)] *= _CONSTRAINT_WEIGHT
    upper = np.asarray(np.linalg.qr(np.vstack([rows, ridge]), "r"))
    return -solve_triangular(upper[:-1, :-1], upper[:-1, -1], check_finite=False)
