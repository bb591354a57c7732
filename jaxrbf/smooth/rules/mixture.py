"""Where rows are few, a fit may settle on the bad ones. Tukey's loss cannot draw it back from there.

So as a round begins, such places are held against a mixture: a row is normal or an outlier, and an outlier is
the likelier the more of them lie on its side. Where they keep to one side, few good rows outvote more bad.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import shifted
from jaxrbf.smooth.algebra.tables import Codes
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.state import SOLVE, Fitting, State
from jaxrbf.smooth.working import Working

_QUANTILES = (0.1013, 0.4987, 0.8987)  # never exactly between two rows
_FAR = 2.0  # scales: nearer, Newton's steps will do
_SPREAD = 1.5  # the log of how much more widely outliers lie than good rows
_TAIL = 20.0  # scales, beyond which they thin out as Cauchy's do
_UNCHECKED = 200.0  # under a greater variance of the fit, nothing can tell a bad row from a good one
_RAREST = 1e-3  # share of the rows that are outliers on one side


def masked_outliers(working: Working, variance: Array, leverage: Array) -> tuple[Bool[Array, "rows"], Array]:
    """The rows that a fit without them would reject, and that are likelier outliers even given its variance.

    Also each row's standardised residual from the fit without it.
    """
    xp, without = backend(variance).xp, variance / (1 - leverage).clip(1e-9)
    u = working.standardised * (1 + without * working.weight * working.batch.mass)
    far = (abs(u) > working.estimate.family.loss.tuning) & (without < _UNCHECKED)
    return far & (u**2 / (1 + without) + xp.log1p(without) > _outlier_cost(working)(u)), u


def move_levels(fitting: Fitting, sample: PlacedSample, state: State) -> State:
    """Each level or cell of a block tries 0 and three quantiles of its rows, and takes the likeliest."""
    ops, terms = backend(state.gain), fitting.terms
    discrete = [k for k, (_, term) in enumerate(terms.standalone) if term.is_discrete]
    if not discrete or sample.batches or not state.family.loss.redescends:
        return state

    def moved_tables() -> tuple[Array, ...]:
        xp = ops.xp
        batch = sample.subsample
        working = sample.weighed(state.estimate).working
        tables = [*state.tables]
        blocks, cost, moved = terms.blocks(sample.tables, sample.total), _outlier_cost(working), 0
        for k in discrete:
            table, effects = tables[k + 1], tables[k + 1].ravel()
            levels = Codes(batch.places[k + 1].nearest(table.shape[-1]))
            quantiles = _quantiles(levels.code, batch.y - working.fitted - moved, batch.mass, len(effects))
            moves = xp.concatenate([0 * effects[None], -effects[None], quantiles])
            u = working.standardised_after(moved + levels.read(moves))
            misfit = ops.bin_sums(levels.code, list(batch.mass * xp.minimum(u**2, cost(u))), len(effects))
            precision = state.smoothing[k] @ blocks[k].parts[:, 0] * working.information.sum()
            best = (misfit + precision * ((effects + moves) / state.scale) ** 2).argmin(axis=0)
            move = xp.take_along_axis(moves, best[None], axis=0)[0]
            move = xp.where(abs(move) > _FAR * state.scale, move, 0)
            tables[k + 1], moved = (effects + move).reshape(table.shape), moved + levels.read(move)
        return tuple(tables)

    acts = (state.phase < SOLVE) & ~state.family.is_labels
    return state._replace(tables=ops.cond(acts, moved_tables, lambda: state.tables))


def _outlier_cost(working: Working) -> Callable[[Array], Array]:
    """-2 log likelihood of an outlier at u scales, less that of a good row at 0."""
    ops, mass, u = backend(working.fitted), working.batch.mass, working.standardised
    total, *sides = ops.sums(mass, mass * (u < -CUTOFF), mass * (u > CUTOFF))
    below, above = (2 * (_SPREAD - ops.xp.log(side / total + _RAREST)) for side in sides)
    return lambda u: ops.xp.where(u > 0, above, below) + 4 * ops.xp.log(ops.xp.maximum(abs(u) / _TAIL, 1))


def _quantiles(code: Int[Array, "rows"], values: Array, mass: Array, levels: int) -> Float[Array, "3 levels"]:
    ops = backend(values)
    order, totals = ops.xp.lexsort((values, code)), ops.bin_sums(code, [mass], levels)[0]
    below = shifted(ops.running_sum(totals)) + np.array(_QUANTILES, totals.dtype)[:, None] * totals
    places = ops.count_up_to(ops.running_sum(mass[order])[None], below.reshape(1, -1)).reshape(below.shape)
    return ops.take(values, ops.take(order, ops.xp.minimum(places, len(order) - 1))) * (totals > 0)
