"""Where rows are few, a fit may settle on the bad ones. Tukey's loss cannot draw it back from there.

So as a round begins, such places are judged by a mixture: a row is normal or an outlier, and an outlier is
the likelier the more of them lie on its side. Where they keep to one side, few good rows outvote more bad.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.grids import Codes
from jaxrbf.smooth.joint import Joint
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.tables import shifted
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.weighing import Tables, Weighing, weigh

_SHARES = (0.1013, 0.4987, 0.8987)  # never exactly between two rows
_FAR = 2.0  # scales: nearer, Newton's steps will do
_SPREAD = 1.5  # the log of how much more widely outliers lie than good rows
_TAIL = 20.0  # scales, beyond which they thin out as Cauchy's do
_UNCHECKED = 200.0  # under more doubt, nothing can tell a bad row from a good one
_RAREST = 1e-3  # share of the rows that are outliers on one side


def _outlier_cost(rows: Weighing) -> Callable[[Array], Array]:
    """-2 log likelihood of an outlier at u scales, less that of a good row at 0."""
    ops, mass = backend(rows.judged), rows.block.mass
    sides = ops.xp.stack(ops.sums(mass * (rows.judged < -CUTOFF), mass * (rows.judged > CUTOFF)))
    below, above = 2 * (_SPREAD - ops.xp.log(sides / mass.sum() + _RAREST))
    return lambda u: ops.xp.where(u > 0, above, below) + 4 * ops.xp.log(ops.xp.maximum(abs(u) / _TAIL, 1))


def unsupported(
    rows: Weighing, doubt: Array, leverage: Array, tuning: Array
) -> tuple[Bool[Array, "rows"], Float[Array, "rows"]]:
    """The rows that a fit without them would reject, and that are likelier outliers even under its doubt.

    Also each row's judged residual, from the fit without it.
    """
    xp, without = backend(doubt).xp, doubt / (1 - leverage).clip(1e-9)
    u = rows.judged * (1 + without * rows.weight * rows.block.mass)
    far = (abs(u) > tuning) & (without < _UNCHECKED)
    return far & (u**2 / (1 + without) + xp.log1p(without) > _outlier_cost(rows)(u)), u


def rescued(block: Block, fit: Tables, joint: Joint, terms: Terms) -> Tables:
    """Each level or cell of a grid tries 0 and three quantiles of its rows, and takes the likeliest."""
    ops, rows, grids = backend(block.y), weigh(block, fit, "tukey"), list(fit.grids)
    xp, mass, cost, moved = ops.xp, block.mass, _outlier_cost(rows), 0
    residual, weighed = block.y - rows.fitted, fit.family is None or ~fit.family.binary
    for index, ((_, term), patch, cells) in enumerate(
        zip(terms.gridded, joint.patches, block.cells, strict=True)
    ):
        if not term.is_discrete:
            continue
        cells, effects = Codes(cells.nearest(term.shape[-1])), grids[index].ravel()
        moves = xp.concatenate(
            [0 * effects[None], -effects[None], _quantiles(cells.code, residual - moved, mass, len(effects))]
        )
        u = rows.judged_after(moved + cells.read(moves), fit)
        squares = mass * xp.minimum(u**2, cost(u))
        prior = patch.penalty[0] * rows.information.sum() * ((effects + moves) / fit.scale) ** 2
        best = (ops.bin_sums(cells.code, list(squares), len(effects)) + prior).argmin(axis=0)
        move = xp.take_along_axis(moves, best[None], axis=0)[0]
        move = xp.where((abs(move) > _FAR * fit.scale) & weighed, move, 0)
        grids[index], moved = (effects + move).reshape(term.shape), moved + cells.read(move)
    return fit._replace(grids=tuple(grids))


def _quantiles(
    code: Int[Array, "rows"], values: Array, mass: Array, levels: int
) -> Float[Array, "shares levels"]:
    ops = backend(values)
    order, own = ops.xp.lexsort((values, code)), ops.bin_sums(code, [mass], levels)[0]
    marks = shifted(ops.running_sum(own)) + np.array(_SHARES, own.dtype)[:, None] * own
    places = ops.count_up_to(ops.running_sum(mass[order])[None], marks.reshape(1, -1)).reshape(marks.shape)
    return ops.take(values, ops.take(order, ops.xp.minimum(places, len(order) - 1))) * (own > 0)
