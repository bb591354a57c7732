"""What correlated errors cost each term."""

import numpy as np
from jaxtyping import Float

from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.rules.autocorrelation import Order, autocorrelation, is_hinted
from jaxrbf.smooth.rules.weights import effect_of_prob
from jaxrbf.smooth.subsample import FEW_ROWS


def variance_factors(model: Linearised) -> tuple[Float[np.ndarray, "terms"], Float[np.ndarray, "terms"]]:
    """The errors' correlation along each term, and the factor that it puts on each term's variance.

    By Bartlett's (1935) formula, a covariate pays as far as it follows itself in the errors' order.
    """
    terms, rows, sums, shared = model.terms, model.rows, model.sums, np.zeros(len(model.terms))
    is_worth_sorting = len(rows.y) <= FEW_ROWS or is_hinted(sums.binned, sums.score_square)
    if not (model.family.allows_autocorrelation and is_worth_sorting):
        return shared, 1 + shared
    mass, psi = rows.count / rows.prob / effect_of_prob(rows), model.working.psi
    order, df = Order.of(rows.x.T, mass), terms.ordered_only(model.solution.edf, len(mass))
    correlation = autocorrelation(order, psi, mass, df, np.zeros(len(df), bool), 0, model.family.is_discrete)
    for term in np.flatnonzero(correlation):
        along = Order(order.rows[term : term + 1], order.value[term : term + 1] - order.value[term, 0])
        ranks = np.empty(len(mass))
        for other, (index, value) in enumerate(zip(*order, strict=True)):
            ranks[index] = value
            follows = along.lag(ranks - np.average(ranks, weights=mass), mass).correlation.item()
            shared[other] = max(shared[other], correlation[term] * (1 if other == term else follows))
    for table in model.solution.curves.predictor.tables:
        shared[table.term] = shared[table.sides].max()
    return correlation, (1 + shared) / (1 - shared)
