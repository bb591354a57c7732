"""As a round begins, rejected rows are studentised, since the fit may only be guessing where they lie.

The new weights hold for the round's system and its first step, which may carry the fit to those rows.
"""

import numpy as np
from jaxtyping import Bool

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.rules.lack_of_fit import inflation_of_regions
from jaxrbf.smooth.rules.mixture import masked_outliers
from jaxrbf.smooth.state import FIRST, LATE, SOLVE, Fitting, State
from jaxrbf.smooth.working import WeighedRows

_MOST_VARIANCE = 1e4  # so that a lone row cannot draw a curve to any distance


def opening_weights(fitting: Fitting, rows: WeighedRows, state: State) -> tuple[WeighedRows, Bool[Array, ""]]:
    """Also whether the rows have settled: not while an interaction takes some in or lets some go."""
    working, settled = rows.working, np.True_
    if rows.batches or not state.family.loss.is_robust:  # of many rows, the subsample's fit has seen to it
        return rows, settled
    u, variance, inflation = working.standardised, state.fitted_variance * (state.phase < SOLVE), 0
    if state.family.loss.redescends and not all(term.is_discrete for _, term in fitting.terms.standalone):
        acts = (state.phase > FIRST) & (state.phase < SOLVE)
        inflation = inflation_of_regions(fitting.terms, working) * acts
        masked, deleted = masked_outliers(working, variance, state.leverage)
        masked &= (inflation == 0) & (variance > 0)
        settled = ~(inflation.any() | (masked & (working.weight > 0)).any()) | (state.rounds >= LATE)
        u, variance = backend(u).xp.where(masked, deleted, u), variance * ~masked
    # Half of the fit's standard error counts, for where that is large any weight at all wins the curve over.
    spread = (1 + variance.clip(0, _MOST_VARIANCE) * (1 - working.weight) / 4) ** 0.5
    return rows._replace(working=working.restandardised(u / (spread + inflation))), settled
