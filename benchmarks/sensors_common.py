"""What the benchmarks of shared modes and of resonances have in common: the bound, the peers and the command."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import ROOT, best, fresh

jax.config.update("jax_enable_x64", True)


class Case(NamedTuple):
    """`curve(xp, parameters, x)` has a row for each sensor. Each mode's frequency comes first, and then its damping."""

    x: np.ndarray
    curve: Callable
    truth: np.ndarray
    modes: int

    def exact(self):
        return self.curve(np, self.truth, self.x)

    def jacobian(self):
        """A compiled function of the parameters, with these on the last axis."""
        return jax.jit(jax.jacfwd(lambda parameters: self.curve(jnp, parameters, self.x)))


def draw(random, like):
    """Unit noise in each real part."""
    parts = random.normal(size=(2, *like.shape))
    return parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]


def bound(case, whiten):
    """Cramér and Rao's, for the true model in known noise. `whiten` turns that noise into unit noise."""
    columns = np.moveaxis(np.asarray(case.jacobian()(case.truth)), -1, 0)
    rows = np.array([whiten(column).ravel() for column in columns])
    return np.sqrt(np.linalg.inv((rows.conj() @ rows.T).real).diagonal())[: 2 * case.modes]


def statistics_row(case, fits, damping, least):
    """The share with the right number of modes, the RMS errors over the bound `least`, and the coverages."""
    right = [fit for fit in fits if fit.modes == case.modes]
    names = ("frequency", damping)

    def in_order(fit, record):
        return np.concatenate([getattr(record, name)[np.argsort(fit.frequency)] for name in names])

    misses = np.array([in_order(fit, fit) for fit in right]) - case.truth[: 2 * case.modes]
    errors = np.array([in_order(fit, fit.stderr) for fit in right])
    ratios = np.sqrt(np.mean((misses / least).reshape(-1, 2, case.modes) ** 2, axis=(0, 2)))
    step = len(case.x) // 20
    exact = case.exact()[:, ::step].real
    bands = np.array([fit.band(case.x[::step]) for fit in right]).real.reshape(-1, 2, *exact.shape)
    in_band = (bands[:, 0] < exact) & (exact < bands[:, 1])
    shares = (len(right) / len(fits), np.mean(abs(misses) < 1.96 * errors), in_band.mean())
    return [*(f"{ratio:.2f}" for ratio in ratios), *(f"{share:.1%}" for share in shares)]


STATISTICS = ["Frequency / bound", "Damping / bound", "Right count", "Interval covers", "Band covers"]
SPEED = ["oscjax, ms", "lmfit, ms", "Ratio", "lmfit with Jacobian, ms", "Ratio", "Difference, in errors"]


def speed_row(case, data, ours):
    """Beside lmfit, which is told the model and starts from the truth, without and with a compiled Jacobian."""
    import lmfit

    start = lmfit.create_params(**{f"p{index}": value for index, value in enumerate(case.truth)})
    jacobian = case.jacobian()

    def vector(parameters):
        return np.array([parameter.value for parameter in parameters.values()])

    def residuals(parameters):
        return (case.curve(np, vector(parameters), case.x) - data).ravel().view(float)

    def derivatives(parameters):
        return np.moveaxis(np.asarray(jacobian(vector(parameters))), -1, 0).reshape(len(start), -1).copy().view(float)

    found = ours()
    order = np.argsort(found.frequency)
    theirs = vector(lmfit.minimize(residuals, start).params)[: case.modes]
    difference = np.max(abs(found.frequency[order] - theirs) / found.stderr.frequency[order])
    own = best(ours)
    plain = best(lambda: lmfit.minimize(residuals, start))
    exact = best(lambda: lmfit.minimize(residuals, start, Dfun=derivatives, col_deriv=True))
    return [1e3 * own, 1e3 * plain, plain / own, 1e3 * exact, exact / own, f"{difference:.2f}"]


def sdypy_modes(f, responses, frequencies):
    """The undamped frequencies and the damping ratios of SDyPy's LSCF.

    In the place of a person at its stability chart, the pole nearest to each true frequency is taken at each order from
    21 to 40, and then the median of these.
    """
    from sdypy import EMA

    with warnings.catch_warnings(action="ignore"):
        model = EMA.Model(responses, f, lower=f[1], upper=f[-1], pol_order_high=40)
        model.get_poles(method="lscf", show_progress=False)
    picked = []
    for natural, ratios in zip(model.pole_freq[20:], model.pole_xi[20:], strict=True):
        nearest = np.where(ratios > 0, abs(natural - np.c_[frequencies]), np.inf).argmin(axis=1)
        picked.append([natural[nearest], ratios[nearest]])
    return np.median(picked, axis=0)


def command_seconds(verb, header, columns, *flags):
    """The least wall time of a command on a table, from a new process to its figure."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "table.csv")
        np.savetxt(data, np.transpose(columns), delimiter=",", header=header, comments="", fmt="%.10g")
        line = (ROOT / "launch.py", verb, f"--data={data}", *flags)
        return min(fresh(*line, f"--workdir={folder}/{run}")[0] for run in range(2))


def run_parts(*parts):
    named = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or named:
        named[name]()
