"""PySINDy at its best: many settings are tried on each case, and the answer chooses among them."""

import itertools
import time
import warnings

import numpy as np
import pysindy

from benchmarks.discover_cases import powers_of

DEGREES = (1, 2, 3)
SMOOTHING_WINDOWS = (7, 15, 31)  # Samples, for the Savitzky-Golay filter.
WEAK_HALF_WIDTHS = (1 / 50, 1 / 20, 1 / 8)  # Of the record.
WEAK_DOMAINS = 200
THRESHOLDS = np.logspace(-4, 1, 16)  # Of a coefficient.
RELATIVE_THRESHOLDS = np.logspace(-3, -0.3, 9)  # Of a term's size over the rate's, with normalised columns.
SETTINGS = (
    len(DEGREES) * (1 + len(SMOOTHING_WINDOWS) + len(WEAK_HALF_WIDTHS)) * (len(THRESHOLDS) + len(RELATIVE_THRESHOLDS))
)


def can_find(case, t, recordings):
    """Whether any setting gives exactly the true terms. Degrees too low to hold those are skipped."""
    names = list(case.rates)
    truth = {(names.index(name), tuple(powers_of(term, names))) for name, term in case.terms}
    least_degree = max(sum(powers) for _, powers in truth)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for degree in DEGREES[least_degree - 1 :]:
            powers = pysindy.PolynomialLibrary(degree).fit(recordings[0]).powers_
            for columns, rates in regressions(t, recordings, degree):
                for coefficients in sparse_fits(columns, rates):
                    if {(row, tuple(powers[column])) for row, column in np.argwhere(coefficients)} == truth:
                        return True
    return False


def regressions(t, recordings, degree):
    """The library's columns and the rates, by each way of differentiating."""
    np.random.seed(0)  # noqa: NPY002  The weak form draws its domains from NumPy's global generator.
    for share in WEAK_HALF_WIDTHS:
        weak = pysindy.WeakPDELibrary(
            pysindy.PolynomialLibrary(degree), spatiotemporal_grid=t, K=WEAK_DOMAINS, H_xt=share * t[-1]
        )
        columns = weak.fit(recordings).transform(recordings)
        yield np.vstack(columns), np.vstack([weak.convert_u_dot_integral(x) for x in recordings])

    library = pysindy.PolynomialLibrary(degree).fit(recordings)
    smoothed = [pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": size}) for size in SMOOTHING_WINDOWS]
    for method in (*smoothed, pysindy.FiniteDifference()):
        rates, states = zip(*((method(x, t), method.smoothed_x_) for x in recordings), strict=True)
        yield np.vstack(library.transform(list(states))), np.vstack(rates)


def sparse_fits(columns, rates):
    """The coefficients [equations, terms] for each threshold."""
    columns, rates = np.asarray(columns), np.asarray(rates)
    plain = ((columns, rates, threshold) for threshold in THRESHOLDS)
    unit_columns, unit_rates = (array / np.linalg.norm(array, axis=0) for array in (columns, rates))
    normalised = ((unit_columns, unit_rates, threshold) for threshold in RELATIVE_THRESHOLDS)
    for x, y, threshold in itertools.chain(normalised, plain):
        yield pysindy.STLSQ(threshold, alpha=1e-8, unbias=False).fit(x, y).coef_


def seconds_for_one_setting(t, recordings):
    """Those of one fit with the weak form and cubic terms."""
    start = time.perf_counter()
    library = pysindy.WeakPDELibrary(pysindy.PolynomialLibrary(3), spatiotemporal_grid=t, K=WEAK_DOMAINS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pysindy.SINDy(feature_library=library).fit(recordings, t=[t] * len(recordings))
    return time.perf_counter() - start
