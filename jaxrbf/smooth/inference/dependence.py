"""What correlated errors cost each term."""

import numpy as np
from jaxtyping import Float

from jaxrbf.smooth.rules.autocorrelation import Order, autocorrelation


def variance_factors(
    x: Float[np.ndarray, "rows terms"], psi: np.ndarray, mass: np.ndarray, edf: np.ndarray, is_discrete: bool
) -> tuple[Float[np.ndarray, "terms"], Float[np.ndarray, "terms"]]:
    """The errors' correlation along each term, and the factor on each term's variance.

    By Bartlett's (1935) formula, a covariate pays as far as it follows itself in the errors' order.
    """
    order = Order.of(x.T, mass)
    correlation = autocorrelation(order, psi, mass, edf, np.zeros(len(edf), bool), 0, is_discrete)
    shared = np.zeros(len(edf))
    for term in np.flatnonzero(correlation):
        along = Order(order.rows[term : term + 1], order.value[term : term + 1] - order.value[term, 0])
        ranks = np.empty(len(mass))
        for other, (rows, value) in enumerate(zip(*order, strict=True)):
            ranks[rows] = value
            follows = along.lag(ranks - np.average(ranks, weights=mass), mass).correlation.item()
            shared[other] = max(shared[other], correlation[term] * (1 if other == term else follows))
    return correlation, (1 + shared) / (1 - shared)
