"""The one criterion by which equations are compared: minus twice the logarithm of their posterior probability.

It is Schwarz's criterion with a prior over the choice of terms, as in the extended criterion of Chen and Chen (2008):

    χ² / dispersion + Σ over the terms (log(independent values) + 2 log(candidates as simple) + 2 log(1 + share²))

The dispersion is 1 for white noise, and allows for residuals that are correlated (Burnham and Anderson, 2002). A term's
share is its size over that of the sum of its equation's terms.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.library import Library, Support

WINDOW = 6.0  # Odds of 20 to 1, from which evidence counts as strong (Kass and Raftery, 1995).
_NARROW_WINDOW = 2.0  # Odds of 3 to 1, below which it is barely worth a mention.


class Criterion(NamedTuple):
    """The `dispersion`, and the price of each candidate."""

    dispersion: float
    prices: Float[np.ndarray, " candidates"]

    def score(self, support: Support, cost: float) -> float:
        """For an equation with these candidates whose χ² is `cost`. Lower is better."""
        return cost / self.dispersion + float(self.prices[list(support)].sum())


def criterion_of(library: Library, value_count: int, redundancy: float, dispersion: float) -> Criterion:
    """For so many measured values, of which `redundancy` say as much as an independent one."""
    degrees = library.degrees
    as_simple = np.sum(degrees <= degrees[:, None], axis=1) / len(library.orders)
    return Criterion(dispersion, price_of_constant(value_count, redundancy) + 2 * np.log(as_simple))


def price_of_sizes(shares: Float[np.ndarray, " support"]) -> float:
    """That of a Cauchy prior on each term's size, as a share of its equation's sum.

    It tells against large terms that nearly cancel, as when y and sin(y) together stand in for y³.
    """
    return float(2 * np.log1p(shares**2).sum())


def is_rival(excess: float, adds_terms: bool) -> bool:
    """Whether the data cannot tell an equation from the best, whose score is lower by `excess`.

    Some extra term always fits a little of the noise. So an equation that only `adds_terms` to a better one must come
    closer, as in Occam's window (Madigan and Raftery, 1994).
    """
    return excess < (_NARROW_WINDOW if adds_terms else WINDOW)


def price_of_constant(value_count: int, redundancy: float) -> float:
    """Schwarz's penalty, or Akaike's where few values make that the larger."""
    return max(float(np.log(value_count / redundancy)), 2.0)
