"""The start: three quantile fits of stiff curves, each continued as an S-estimate. The least scale wins."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.robust.losses import BREAKDOWN_TUNING, Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Blocks
from jaxrbf.smooth.algebra.system import with_penalty
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.terms import Terms

_QUANTILES = (0.5, 0.25, 0.75)
_CONVEX_STEPS, _STEPS = 5, 9
_ROUNDED = 0.2  # scales, within which the quantiles' loss is a parabola
_S_LOSS = Tukey(BREAKDOWN_TUNING)


class _Starts(NamedTuple):
    steps: Int[Array, ""]
    coefficients: Float[Array, "starts size"]
    scale: Float[Array, "starts 1"]


def start(sample: PlacedSample, terms: Terms, family: Family) -> tuple[tuple[Array, ...], Float[Array, ""]]:
    """Each block's table, with the curves under their last warp, and the scale. Large blocks stay at 0.

    It fits the links that the rows suggest. Single labels suggest none, and start from a constant.
    """
    ops, sample = backend(sample.count), sample.under(np.full(len(terms), sample.density.shape[1] - 1))
    flat = 0 * sample.density, *(table.values for table in sample.tables)
    fitted = partial(_fitted, sample, terms, family, flat)
    return ops.cond(~family.is_labels, fitted, lambda: (flat, family.least))


def stiff_blocks(sample: PlacedSample, terms: Terms, others: list[int]) -> Blocks:
    """A few functions for each curve, and for each of these blocks among those after the first."""
    constant = (sample.axes.distinct < 2) & np.array([term.pivots for term in terms])
    varying = (len(terms) - constant.sum()).clip(1).astype(sample.density.dtype)
    basis = terms.basis(
        lambda term, *parts: term.stiff(*parts, sample.count, varying), sample.axes, sample.density
    )
    blocks = (terms.standalone[k][1].block(sample.tables[k].mass, sample.total, stiff=True) for k in others)
    return Blocks(basis.with_constant(), tuple(blocks))


def _fitted(
    sample: PlacedSample, terms: Terms, family: Family, flat: tuple[Array, ...]
) -> tuple[tuple, Array]:
    ops, batch, is_robust = backend(sample.count), sample.subsample, family.loss.is_robust
    xp, dtype = ops.xp, batch.y.dtype
    others = [k for k, (_, term) in enumerate(terms.standalone) if term.starts]
    blocks, used = stiff_blocks(sample, terms, others), [0, *(k + 1 for k in others)]
    design, ridge = blocks.design(tuple(batch.places[k] for k in used)), blocks.penalty
    informative = batch.mass * family.tells_scale(batch)
    total, informative_total = ops.sums(batch.mass, informative)
    mass, informative = batch.mass / total, informative / informative_total
    quantiles = xp.asarray(_QUANTILES if is_robust else _QUANTILES[:1], dtype)[:, None]
    df_per_row = ((ridge < 1) & ops.any_of(design, axis=1)).sum().astype(dtype) / sample.count
    wanted_loss = (1 - xp.minimum(df_per_row, 0.9)) / 2

    def step(now: _Starts) -> _Starts:
        residual = batch.y - now.coefficients @ design
        mean_loss = _S_LOSS.rho(residual / now.scale) @ informative
        scale = xp.maximum(now.scale * (mean_loss[:, None] / wanted_loss).clip(0.1, 4), family.least)
        u = residual / scale
        tilted = xp.where(u > 0, quantiles, 1 - quantiles) / xp.maximum(abs(u), _ROUNDED)
        robustness = xp.where(now.steps < _CONVEX_STEPS, tilted, _S_LOSS.weight(u))
        weight = mass * (robustness if is_robust else xp.ones_like(u))
        penalty = ops.sums(weight)[0][:, None] * ridge
        gradient = (weight * residual) @ design.T - penalty * now.coefficients
        move = ops.solve(with_penalty(ops.gram(design, weight), penalty), gradient)
        return _Starts(now.steps + 1, now.coefficients + move, scale)

    zeros, steps = xp.zeros((len(quantiles), len(design)), dtype), _STEPS if is_robust else 1
    first = _Starts(xp.asarray(0), zeros, xp.ones_like(quantiles) / 2)
    _, coefficients, scale = ops.queued_loop(lambda now: now.steps < steps, step, first)
    best = scale.argmin()
    fitted = dict(zip(used, blocks.tables(coefficients[best]), strict=True))
    return tuple(fitted.get(k, table) for k, table in enumerate(flat)), scale[best, 0]
