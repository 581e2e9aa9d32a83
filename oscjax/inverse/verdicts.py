"""Whether an optimum can be trusted: it explains the data, and no other constants do as well."""

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.optimum import Optimum
from oscjax.inverse.paths import Path
from oscjax.inverse.search import Found

_TIE, _RIVAL = 1e-2, 4.0  # Differences in χ²: of a symmetry, and of an answer that the data cannot rule out.
_UNEXPLAINED = 0.5  # The largest share of the signal, apart from noise, that an answer may leave.
_TIED = 0.9995  # A correlation.
_DRIFTING = (
    "The fit was still improving at its last step, as when a constant drifts towards zero or infinity. "
    "Give bounds, or write the equation with fewer constants."
)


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
        elif not np.isnan(guess := model.guess[apart]).all():
            nearer = np.nansum((abs(theirs - guess) - abs(ours - guess)) / abs(theirs - ours)) < 0
            best = other if nearer else best
        elif (ours > 0).all() != (theirs > 0).all():
            best, aside = (best, sets[1]) if (ours > 0).all() else (other, sets[0])
            notes.append(f"The data fit {aside} equally well. The positive constants were taken; a guess can choose.")
        else:
            raise ConvergenceError(
                f"These data cannot separate {model.listed(apart)}: {sets[0]} and {sets[1]} fit them equally well. "
                "Choose with a guess or bounds."
            )
    return best, notes


def misfit(found: Found, path: Path) -> str | None:
    """Why `path` is no answer, if it is none."""
    grid, cost = path.grid, np.sum(path.misfits**2)
    variables = len(found.path.theta) + len(grid.firsts) * found.path.x.shape[1]
    noise, freedom = found.floor * grid.count, max(grid.count - variables, 1)
    chance = (1 + 4 * np.sqrt(2 / freedom)) * noise
    if not cost <= max(noise + _UNEXPLAINED * (grid.spread - noise), min(chance, grid.spread)):
        return (
            f"No solution that was found explains the data: the best leaves {cost / grid.spread:.0%} of their "
            f"variance, where noise accounts for about {min(noise / grid.spread, 1):.0%}. Check the equation for a "
            "missing term, such as an offset or a drive; or give a guess, or more starts."
        )
    # Noise alone lends about this much to the best of all frequencies.
    if cost > _UNEXPLAINED * grid.spread and (grid.spread - cost) * freedom < cost * (
        4 * np.log(grid.count) + variables
    ):
        return "Nothing in the data stands clear of their noise. If some values are wild, mark them as missing."
    return None


def failure(found: Found, best: Optimum) -> str | None:
    """Why the optimum is no answer, if it is none. Raises `ConvergenceError` where its values would be arbitrary."""
    model, p, reason = found.model, len(found.model.names), misfit(found, best.path)
    if (free := best.covariance.free).any():
        loose = {i for s in best.stretches for i in np.flatnonzero(s.free)[free[s.columns[p:]]]}
        names = model.listed(free[:p], *(f"the initial value of {model.labels[i]}" for i in sorted(loose)))
        several = free[:p].sum() + len(loose) > 1
        problem = f"separate {names}: they can change together" if several else f"show {names}: it can change"
        raise ConvergenceError(
            reason
            or f"These data cannot {problem} without changing the fit. Give one a value in params or conditions, "
            "or measure more of the unknowns."
        )
    return reason or _blurred(found, best) or (None if best.converged else _DRIFTING)


def _blurred(found: Found, best: Optimum) -> str | None:
    """Names the constants of which the noise leaves only a combination known, or no upper limit."""
    model, p = found.model, len(found.model.names)
    matrix = best.covariance.matrix[:p, :p]
    errors = np.sqrt(matrix.diagonal())
    vague = (errors > abs(best.z[:p]) / 2) & ~best.pinned
    tied = (abs(matrix) > _TIED * np.outer(errors, errors)) & np.outer(vague, vague) & ~np.eye(p, dtype=bool)
    if (endless := vague & model.inverted).any() and not tied.any():
        return (
            f"These data do not show {model.listed(endless)}: within the noise, an infinite "
            "value fits them too. Leave that term out, give a value in params, or record more of the motion."
        )
    if tied.any():
        return (
            f"These data cannot separate {model.listed(tied.any(axis=0))}: within the noise "
            "they fix only a combination. Give one a value in params, or record more of the motion."
        )
    return None
