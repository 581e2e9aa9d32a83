"""`discover` beside PySINDy: python -m benchmarks.discover [odebench] [textbook] [held_out]

A case counts as found when the terms are exactly the true ones.
"""

import functools
import sys

import numpy as np

import oscjax
from benchmarks import discover_pysindy
from benchmarks.discover_cases import cases, exact_recordings, measured, powers_of
from benchmarks.timing import table, timed

NOISES = (0.01, 0.05)
SEED = 2027  # Not used in development.


def by_discover(case, t, recordings):
    """Whether the equation has exactly the true terms, and whether it is wrong with no error or alternative."""
    names = list(case.rates)
    data = [dict(zip(names, x.T, strict=True)) for x in recordings]
    law = oscjax.discover([t] * len(data), data, order=1, throw=False)
    found = {(left[:-1], *powers_of(term, names)) for left, terms in law.terms.items() for term in terms}
    is_exact = found == {(name, *powers_of(term, names)) for name, term in case.terms}
    return bool(law.converged) and is_exact, bool(law.converged) and not is_exact and not law.alternatives


def compared(group, noise):
    ours, unwarned, theirs, seconds = [], 0, [], []
    for case in cases(group):
        t, exact = exact_recordings(case)
        recordings = measured(exact, noise, SEED)
        spent, (is_found, is_unwarned) = timed(functools.partial(by_discover, case, t, recordings))
        seconds.append(spent)
        unwarned += is_unwarned
        ours += [] if is_found else [case.name]
        theirs += [] if discover_pysindy.can_find(case, t, recordings) else [case.name]
    print(f"{group} at {noise:.0%}: discover misses {ours}; PySINDy misses {theirs}", flush=True)
    return group, f"{noise:.0%}", len(seconds), len(ours), unwarned, len(theirs), np.median(seconds), max(seconds)


if __name__ == "__main__":
    groups = sys.argv[1:] or ["odebench", "textbook", "held_out"]
    header = ("Systems", "Noise", "Count", "Missed", "With no warning", "PySINDy missed", "Median (s)", "Most (s)")
    table("Exactly the true terms", header, [compared(group, noise) for group in groups for noise in NOISES])
