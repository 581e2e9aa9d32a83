"""Polynomial systems for `discover`, with their measurements and their true terms."""

import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

SAMPLES = 150  # As in ODEBench.


class Case(NamedTuple):
    """`rates` gives, for each unknown, the coefficient of each term of its rate."""

    name: str
    rates: dict[str, dict[str, float]]
    initial: list[list[float]]
    t_end: float

    @property
    def terms(self):
        return {(name, term) for name, terms in self.rates.items() for term in terms}


def cases(group):
    """Those of one table of discover_cases.toml."""
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())[group]
    return [
        Case(name, {key: table[key] for key in "xyzw" if key in table}, table["initial"], table.get("t_end", 10))
        for name, table in tables.items()
    ]


def exact_recordings(case):
    """The times, and SciPy's solution [samples, unknowns] from each initial state."""
    names = list(case.rates)
    powers = [[powers_of(term, names) for term in terms] for terms in case.rates.values()]
    coefficients = [list(terms.values()) for terms in case.rates.values()]

    def rate(t, x):
        return [np.dot(row, np.prod(x ** np.array(own), axis=1)) for row, own in zip(coefficients, powers, strict=True)]

    t = np.linspace(0, case.t_end, SAMPLES)
    return t, [solve_ivp(rate, t[[0, -1]], x, "DOP853", t, rtol=1e-10, atol=1e-13).y.T for x in case.initial]


def powers_of(term, names):
    """The exponent of each name in a term such as x^2*y."""
    factors = dict((factor + "^1").split("^")[:2] for factor in term.split("*"))
    return [int(factors.get(name, 0)) for name in names]


def measured(recordings, noise, seed, additive=False):
    """Each value times 1 + noise N(0, 1), as in ODEBench; or plus noise of that share of the unknown's RMS."""
    rng = np.random.default_rng(seed)
    size = np.sqrt(np.mean(np.concatenate(recordings) ** 2, axis=0))
    return [x + noise * (size if additive else x) * rng.normal(size=x.shape) for x in recordings]
