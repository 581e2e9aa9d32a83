"""Whether an optimum can be trusted: it explains the data, and no other constants do as well."""

import numpy as np

from oscjax.errors import ConvergenceError
from oscjax.fitting.constants.optimum import Optimum
from oscjax.fitting.constants.paths import Path
from oscjax.fitting.constants.search import Found
from oscjax.fitting.constants.shooting import sampled
from oscjax.fitting.constants.symmetry import conventional, listed
from oscjax.solving.ode.solution import OdeSolution

_CONTENDERS = 3
_TIE, _RIVAL = 1e-2, 4.0  # Differences in χ²: of a symmetry, and of an answer that the data cannot rule out.
_UNEXPLAINED = 0.5


def contenders(found: Found) -> list[Path]:
    """The best path, and those with other constants that came close to it."""
    best, paths = found.path, [conventional(found.model, found.path, found.dimensions)]
    margin = best.cost * (1 + 10 / best.grid.count) + 1e-3 * found.floor * best.grid.count
    for path in found.rivals:
        if path.cost <= margin and len(paths) < _CONTENDERS:
            path = conventional(found.model, path, found.dimensions)
            close = [abs(path.theta - other.theta) <= 0.03 * abs(other.theta) + 1e-4 * found.scales for other in paths]
            paths += [] if np.all(close, axis=1).any() else [path]
    return paths


def chosen(found: Found, optima: list[Optimum]) -> tuple[Optimum, list[str]]:
    """The best of `optima`, and notes on its rivals. Raises `ConvergenceError` if only a guess could choose."""
    model, p = found.model, len(found.model.names)
    best = min(optima, key=lambda optimum: optimum.cost)
    errors, notes = np.sqrt(best.covariance.matrix.diagonal()[:p]), []
    for other in optima if not best.covariance.free.any() else ():
        apart = abs(other.z[:p] - best.z[:p]) > np.maximum(3 * errors, 1e-5 * abs(best.z[:p]))
        excess = (other.cost - best.cost) / best.variance
        if not apart.any() or excess > _RIVAL:
            continue
        names, (ours, theirs) = np.array(model.names)[apart], (model.values(o.z[:p])[apart] for o in (best, other))
        sets = [", ".join(f"{n} = {x:.4g}" for n, x in zip(names, row, strict=True)) for row in (ours, theirs)]
        if excess > _TIE:
            notes.append(f"The data fit {sets[1]} almost as well (χ² is {excess:.2g} higher).")
        elif np.isnan(guess := model.guess[apart]).all():
            raise ConvergenceError(
                f"These data cannot separate {listed(names.tolist())}: {sets[0]} and {sets[1]} fit them equally well. "
                "Choose with a guess or bounds."
            )
        elif np.nansum(abs(theirs - guess) / abs(theirs - ours)) < np.nansum(abs(ours - guess) / abs(theirs - ours)):
            best = other
    return best, notes


def misfit(found: Found, misfits: np.ndarray) -> str | None:
    """Why a curve with these weighted `misfits` at the path's nodes is no answer, if it is none."""
    grid, cost = found.path.grid, np.sum(misfits**2)
    variables = len(found.path.theta) + len(grid.firsts) * found.path.x.shape[1]
    noise, freedom = found.floor * grid.count, max(grid.count - variables, 1)
    chance = (1 + 4 * np.sqrt(2 / freedom)) * noise
    if not cost <= max(noise + _UNEXPLAINED * (grid.spread - noise), min(chance, grid.spread)):
        return (
            f"No solution that was found explains the data: the best leaves {cost / grid.spread:.0%} of their variance, "
            f"where noise accounts for about {min(noise / grid.spread, 1):.0%}. Check the equation for a missing term, "
            "such as an offset or a drive; or give a guess, or more starts."
        )
    # Noise alone lends about this much to the best of all frequencies.
    if cost > _UNEXPLAINED * grid.spread and (grid.spread - cost) * freedom < cost * (4 * np.log(grid.count) + variables):
        return "Nothing in the data stands clear of their noise, so they do not show the equation's constants."
    return None


def failure(found: Found, best: Optimum, solutions: tuple[OdeSolution, ...]) -> str | None:
    """Why the optimum is no answer, if it is none. Raises `ConvergenceError` where its values would be arbitrary."""
    model, grid, p = found.model, found.path.grid, len(found.model.names)
    curves = [sampled(solution, model.channels, grid.t[grid.recording == i]) for i, solution in enumerate(solutions)]
    reason = misfit(found, grid.weights * (np.concatenate(curves) - grid.values))
    if (free := best.covariance.free).any():
        names = np.array(model.names)[free[:p]].tolist()
        loose = {i for s in best.stretches for i in np.flatnonzero(s.free)[free[s.columns[p:]]]}
        names += [f"the initial value of {model.labels[i]}" for i in sorted(loose)]
        problem = f"separate {listed(names)}: they can change together" if len(names) > 1 else f"show {names[0]}: it can change"
        raise ConvergenceError(
            reason
            or f"These data cannot {problem} without changing the fit. Give one a value in params or conditions, "
            "or measure more of the unknowns."
        )
    if not reason and not best.converged:
        return (
            "The fit was still improving at its last step, as when a constant drifts towards zero or infinity. "
            "Give bounds, or write the equation with fewer constants."
        )
    return reason
