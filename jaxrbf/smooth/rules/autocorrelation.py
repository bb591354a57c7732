"""Errors that follow one another along a covariate, as in time. They are taken as autoregressive, of order 1.

Rows with equal x count as one, since what they share is the curve's value there.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import shifted
from jaxrbf.smooth.rules.rule import RoundStatistics, Rule
from jaxrbf.smooth.state import SELECT, Fitting, State
from jaxrbf.smooth.working import Working

_LEVEL = 0.01  # the chance of taking independent errors for correlated
_LADDER = np.linspace(0.01, 0.98, 98, dtype=np.float32)
_NEGLIGIBLE = 0.1
_TIED = 5  # a greater mass at one x is that of many rows, and no guide to the weights
_LEAST_VARIANCE = 0.3  # of psi for a discrete response: half of what normal errors give under Tukey's loss
_HINT_LEVEL = 0.05  # the chance of sorting many rows for nothing
_CAUTION = 0.5  # under a rough curve the correlation is hard to tell, and too high a one would flatten it
_DRIFT = 0.1  # in a correlation that has settled, as a share of its distance from 1


class Autocorrelation(Rule):
    """The choice of smoothness allows for it."""

    field = "autocorrelation"
    first_phase = SELECT

    def applies(self, fitting: Fitting, state: State) -> bool:
        return fitting.span is None

    def renewed(self, stats: RoundStatistics, state: State) -> Float[Array, "terms"]:
        ops, fitting, old = backend(state.gain), stats.fitting, state.autocorrelation

        def estimated() -> Array:
            along, psi, mass = (ops.xp.concatenate(parts, axis=-1) for parts in stats.rows.total(_in_lists))
            df, order = fitting.terms.ordered_only(state.df, fitting.sample.count), Order.of(along, mass)
            new = autocorrelation(order, psi, mass, df, old > 0, _CAUTION, state.family.is_discrete)
            return new.astype(old.dtype)

        # While the smoothness still gains much, the curves' misfit would pass for correlation.
        is_time = (state.gain < fitting.small_gain) | old.any()
        if not stats.rows.batches:
            return ops.cond(is_time, estimated, lambda: old)
        is_worth_sorting = is_hinted(stats.sums.scores[:, 0], stats.sums.square)
        return ops.cond(is_time & is_worth_sorting, estimated, lambda: old * ~is_time)

    def has_settled(self, state: State, new: Array) -> Bool[Array, ""]:
        return (abs(new - state.autocorrelation) < _DRIFT * (1 - new)).all()


def _in_lists(working: Working) -> tuple[list[Array], ...]:
    """Adding up the batches' lists joins them."""
    along = working.batch.places[0].along(working.estimate.log_noise.shape[1])
    return [along], [working.psi], [working.batch.mass]


class Lag(NamedTuple):
    """Of the means at each x, along each term."""

    correlation: Float[Array, "terms"]  # of neighbours
    variance: Float[Array, "terms"]
    product: Float[Array, "terms"]  # of neighbours, as a root mean square: their variance, if independent
    share: Float[Array, "terms"]  # of one row's variance, that a mean of independent rows has
    distinct: Float[Array, "terms"]


class Order(NamedTuple):
    """The rows in the order of each covariate."""

    rows: Int[Array, "terms rows"]
    value: Int[Array, "terms rows"]  # numbers the distinct values, on from term to term

    @classmethod
    def of(cls, x: Float[Array, "terms rows"], count: Float[Array, "rows"]) -> "Order":
        xp = backend(count).xp
        key = xp.where(count > 0, x, xp.inf)
        rows = xp.argsort(key, axis=1)
        key = xp.take_along_axis(key, rows, axis=1)
        new = (key != shifted(key)) & (np.arange(len(count)) > 0)
        return cls(rows, new.cumsum(axis=1) + np.arange(0, new.size, len(count))[:, None])

    def lag(self, values: Float[Array, "rows"], mass: Float[Array, "rows"]) -> Lag:
        """Of values with weighted mean 0. Weights may go by the label, so each sign keeps its mean weight."""
        ops = backend(mass)
        xp, parts = ops.xp, [ops.take(part, self.rows) for part in (mass * values, mass)]
        total, rows = ops.bin_sums(self.value, parts, self.value.size).reshape(2, len(self.rows), -1)
        filled, above, capped = (rows > 0).astype(total.dtype), total > 0, xp.minimum(rows, _TIED)
        distinct, mass, rows_above, mass_above = (
            sums[:, None] for sums in ops.sums(filled, capped, above, capped * above)
        )
        of_side = xp.where(
            above, mass_above / (rows_above + 1e-9), (mass - mass_above) / (distinct - rows_above + 1e-9)
        )
        means = total / xp.where(rows > 0, rows, 1) * of_side / (mass / (distinct + 1e-9) + 1e-30)
        neighbours, distinct = means * shifted(means), distinct[:, 0]
        parts = [neighbours, neighbours**2, filled * shifted(filled), means**2, filled / rows.clip(1)]
        products, squared_products, pairs, squares, shares = ops.sums(*parts)
        variance, pairs = squares / (distinct + 1e-9) + 1e-15, pairs + 1e-6
        spread = xp.sqrt(squared_products / pairs)
        return Lag(products / pairs / variance, variance, spread, shares / (distinct + 1e-9), distinct)


def autocorrelation(
    order: Order,
    psi: Array,
    mass: Array,
    df: Float[Array, "terms"],
    known: Bool[Array, "terms"],
    caution: float,
    is_discrete: bool,
) -> Float[Array, "terms"]:
    """The correlation along each term, or 0 where it is not `known` to be there and could be chance.

    A curve takes the lowest frequencies out of its residuals, which lowers their correlation. This is the
    least correlation of the errors that would leave as much, less `caution` standard errors. A rejected row
    counts as missing.

    `psi` is in scales. Residuals of rare events are mostly small and alike, and a few are large. So the test
    takes the spread of neighbours' products from the largest of what is seen and what the model implies,
    if the response `is_discrete`.
    """
    xp, mass = backend(psi).xp, mass * (psi != 0)
    lag = order.lag(psi, mass)
    seen, distinct = lag.correlation, lag.distinct
    rho, share = _LADDER.astype(psi.dtype), xp.minimum((1 + df) / (distinct + 1), 0.99)[:, None]
    total, squares = backend(psi).sums(mass, mass * psi**2)
    of_a_row = xp.maximum(squares / (total + 1e-9), _LEAST_VARIANCE * is_discrete)
    implied = of_a_row * lag.share * (1 - share[:, 0])
    reliable = lag.variance / xp.maximum(xp.maximum(lag.variance, lag.product), implied)
    variance = 1 - 2 / np.pi * xp.arctan((1 + rho) / (1 - rho) * xp.tan(np.pi / 2 * share))
    left = (1 + rho**2 - (1 - rho**2) * (1 - share) / variance) / (2 * rho)
    excess = (seen[:, None] - left) / xp.sqrt((1 - share) * (1 - left**2) / (distinct[:, None] + 1))
    correlation = xp.asarray(rho)[backend(psi).sums(excess[:, :-1] > caution)[0].astype("int32")]
    clear = known | (reliable * excess[:, 0] > -ndtri(_LEVEL / len(seen)))
    return xp.where(clear & (correlation > _NEGLIGIBLE) & (share[:, 0] < 0.5), correlation, 0)


def is_hinted(scores: Float[Array, "terms nodes"], square: Float[Array, ""]) -> Bool[Array, ""]:
    """Whether many rows are worth sorting. Shared between two nodes, a score keeps 2/3 of its square."""
    terms, nodes = scores.shape
    by_chance = 1 - float(ndtri(_HINT_LEVEL / terms)) * (2.25 / nodes) ** 0.5
    return (scores**2).sum(axis=1).max() > by_chance * 2 / 3 * square
