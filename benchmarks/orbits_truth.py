"""The true errors of orbits and bifurcations, by shooting with SciPy from our answers."""

import numpy as np
import scipy.integrate
import scipy.optimize

import oscjax

COMPLEX_STEP = 1e-30
DIFFERENCE = 1e-6


def flow(field, state, period, p, scales, *, with_monodromy=True, stiff=False):
    """The state after one period and the monodromy matrix, both in units of `scales`."""
    n = len(state)
    steps = 1j * COMPLEX_STEP * scales

    def plain(s, z):
        return period * np.array(field(period * s, z * scales, p)) / scales

    def variational(s, z):
        x = z[:n] * scales
        columns = [np.array(field(period * s, x + steps * column, p)) for column in z[n:].reshape(n, n)]
        return period * np.concatenate(
            [columns[0].real / scales, *(each.imag / COMPLEX_STEP / scales for each in columns)]
        )

    function, start = (variational, np.append(state, np.eye(n))) if with_monodromy else (plain, state)
    method = "LSODA" if stiff else "DOP853"
    end = scipy.integrate.solve_ivp(function, (0, 1), start, method, rtol=3e-14, atol=1e-16 if stiff else 1e-14).y[
        :, -1
    ]
    return (end[:n], end[n:].reshape(n, n).T) if with_monodromy else end


def start_of(orbit):
    """The orbit's first state in units of its scales, and those."""
    _, *columns = orbit.table().values()
    scales = abs(np.array(columns)).max(axis=1)
    return np.array(columns)[:, 0] / scales, scales


def orbit_error(case, orbit):
    """The relative error of the period and of the first state, and that of the largest multiplier but a trivial one."""
    p = next(iter(case.params.values()))
    state, scales = start_of(orbit)
    n = len(state)
    velocity = orbit.period * np.array(case.field(0, state * scales, p)) / scales
    if abs(orbit.multipliers[-1]) == 0:  # Too stiff for the variational equations, and one turn settles it.
        state[0] = 0
        state[1] = orbit.derivative()(crossing := _first_zero(orbit)) / scales[1]
        end = flow(case.field, state, orbit.period, p, scales, with_monodromy=False, stiff=True)
        return abs(end[0] * scales[0] / orbit.derivative()(crossing) / orbit.period), np.nan
    end, monodromy = flow(case.field, state, orbit.period, p, scales)
    matrix = monodromy - np.eye(n)
    misses = end - state
    is_driven = "period" in case.options
    if not is_driven:
        is_family = "family" in orbit.notes[0]
        matrix = velocity[:, None] if is_family else np.block([[matrix, velocity[:, None]], [velocity, 0]])
        misses = misses if is_family else np.append(misses, 0)
    error = abs(np.linalg.lstsq(matrix, misses)[0]).max()

    def largest(multipliers):
        return abs(multipliers if is_driven else np.delete(multipliers, abs(multipliers - 1).argmin())).max()

    true = largest(np.linalg.eigvals(monodromy))
    is_resolved = true > 1e-6 and abs(true - 1) > 1e-4  # Else the monodromy matrix has lost it.
    return error, abs(largest(orbit.multipliers) / true - 1) if is_resolved else np.nan


def _first_zero(orbit):
    times = np.unique(orbit.solution.edges)
    after = (orbit(times) < 0).argmax()
    return scipy.optimize.brentq(orbit, times[after - 1], times[after], xtol=1e-16, rtol=1e-15)


def bifurcation_error(case, curve, bifurcation):
    """The error of the parameter: from a closed form, or by Gauss-Newton steps on the defining system; or NaN."""
    nearest = min((abs(value - bifurcation.parameter) for value in case.exact), default=np.inf)
    if nearest < 1e-4 or case.field is None:
        return nearest if nearest < 1e-4 else np.nan
    (span,) = np.diff(curve.bounds[0])
    beside = bifurcation.parameter + (1e-6 * span if bifurcation.kind == "branch" else 0)
    try:
        there = curve.at(beside)
    except oscjax.ConvergenceError:  # So near the bifurcation, its orbits cannot always be told apart.
        return np.nan
    orbits = [orbit for orbit in there if abs(orbit.period / bifurcation.period - 1) < 1e-3]
    orbit = min(orbits, key=lambda each: abs(each.maximum - bifurcation.maximum).max())
    state, scales = start_of(orbit)
    n = len(state)
    is_driven = "period" in case.options
    velocity = np.array(case.field(0, state * scales, beside)) / scales

    def defining(z):
        p = beside + span * z[-1]
        period = orbit.period * (1 + z[n]) * (beside / p if case.options.get("period") == "2*pi/w" else 1)
        end, monodromy = flow(case.field, z[:n], period, p, scales)
        polynomial = np.poly(monodromy)
        if not is_driven:
            polynomial, _ = np.polydiv(polynomial, [1, -1])
        tests = {"period_doubling": np.polyval(polynomial, -1), "torus": polynomial[-1] - 1}
        phase = z[n] if is_driven else (z[:n] - state) @ velocity / np.linalg.norm(velocity)
        return np.append(end - z[:n], [phase, tests.get(bifurcation.kind, np.polyval(polynomial, 1))])

    z = np.append(state, [0, 0])
    values = defining(z)
    jacobian = np.column_stack([defining(z + DIFFERENCE * step) - values for step in np.eye(n + 2)]) / DIFFERENCE
    inverse = np.linalg.pinv(jacobian, 1e-4 if bifurcation.kind == "branch" else 1e-12)  # A branch point is singular.
    z -= inverse @ values
    for _ in range(2 * (bifurcation.kind == "branch")):
        z -= inverse @ defining(z)
    return abs(beside + span * z[-1] - bifurcation.parameter)
