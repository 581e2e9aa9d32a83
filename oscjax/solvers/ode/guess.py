"""The derivatives of a user's guess at an ODE's solution, by Chebyshev interpolation."""

import numpy as np
from jaxtyping import Float
from numpy.polynomial.chebyshev import chebder, chebval

from oscjax.equations.analysis.system import Jet
from oscjax.equations.guess import Guess
from oscjax.numerics import chebyshev

_SPARE_TERMS = 6  # The interpolant's highest derivative keeps this many terms. More would amplify a rough guess.
_LOCAL_FRACTION = 1e-2  # The derivatives at one point come from this fraction of the way to an end of the domain.


def jets_of(
    guess: Guess, orders: tuple[int, ...], edges: Float[np.ndarray, " edges"], fractions: Float[np.ndarray, " points"]
) -> Float[np.ndarray, "intervals points rows unknowns"]:
    """The jets of the guess's interpolant on each interval, at these `fractions` of the interval."""
    nodes = chebyshev.roots(max(orders) + _SPARE_TERMS)
    lengths = np.diff(edges)[:, None]
    places = edges[:-1, None] + lengths * (nodes + 1) / 2
    values = guess(places.ravel()).reshape(*places.shape, -1)
    coefficients = np.einsum("kn,inu->kiu", chebyshev.interpolation(nodes), values)

    jets = np.zeros((len(lengths), len(fractions), max(orders) + 1, len(orders)))
    for unknown, order in enumerate(orders):
        for derivative in range(order + 1):
            series = chebder(coefficients[..., unknown], derivative)
            jets[:, :, order - derivative, unknown] = chebval(2 * fractions - 1, series) * (2 / lengths) ** derivative
    return jets


def jet_at(guess: Guess, orders: tuple[int, ...], start: float, domain: tuple[float, float]) -> Jet:
    """The guess's jet at one point of the domain."""
    low, high = domain
    far_end = high if start < high else low
    edges = np.array([start, start + _LOCAL_FRACTION * (far_end - start)])
    return jets_of(guess, orders, edges, np.zeros(1))[0, 0]
