"""The start: three quantile fits of stiff curves, each continued as an S-estimate. The least scale wins."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.robust.losses import BREAKDOWN_TUNING, Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.joint import Joint, with_constant
from jaxrbf.smooth.sample import Sample, under
from jaxrbf.smooth.system import penalised_gram
from jaxrbf.smooth.terms import Terms

_LEVELS = (0.5, 0.25, 0.75)
_CONVEX_STEPS, _STEPS = 5, 9
_ROUNDED = 0.2  # scales, within which the quantiles' loss is a parabola


class _Starts(NamedTuple):
    steps: Int[Array, ""]
    coefficients: Float[Array, "starts size"]
    scale: Float[Array, "starts 1"]


def start(sample: Sample, terms: Terms, robust: bool) -> tuple[Array, tuple[Array, ...], Float[Array, ""]]:
    """The curves under each term's last warp, the grids and the scale. Large grids stay at 0.

    Under a family it fits the links that the rows suggest. Single labels suggest none.
    """
    ops, family = backend(sample.count), sample.response.family
    if family is None:
        return _fitted(sample, terms, robust)
    flat = 0 * sample.density[:, 0], tuple(grid.values for grid in sample.grids), family.least
    return ops.cond(~family.binary, lambda: _fitted(sample, terms, robust), lambda: flat)


def stiff_terms(sample: Sample, terms: Terms, warp: int, grids: list[int]) -> Joint:
    """A few functions for each curve under this warp, and for each of these grids."""
    axes, density = under((sample.axes, sample.density), np.full(len(terms), warp))
    constant = (axes.distinct < 2) & np.array([term.pivots for term in terms])
    varying = (len(terms) - constant.sum()).clip(1).astype(density.dtype)
    basis = terms.basis(lambda term, *own: term.stiff(*own, sample.count, varying), axes, density)
    patches = (terms.gridded[k][1].patch(sample.grids[k].mass, sample.total, stiff=True) for k in grids)
    return Joint(with_constant(basis), tuple(patches))


def _fitted(sample: Sample, terms: Terms, robust: bool) -> tuple[Array, tuple[Array, ...], Float[Array, ""]]:
    ops, block = backend(sample.count), sample.pilot
    xp, dtype = ops.xp, block.y.dtype
    grids = [grid.values for grid in sample.grids]
    starters = [k for k, (_, term) in enumerate(terms.gridded) if term.starts]
    joint = stiff_terms(sample, terms, -1, starters)
    joint = joint._replace(basis=joint.basis.in_use())
    design, ridge = joint.design(block.under(-1), tuple(block.cells[k] for k in starters)), joint.penalty
    mass = block.mass / block.mass.sum()
    informative = mass * (block.y != sample.response.tied)
    informative = informative / informative.sum()
    levels = xp.asarray(_LEVELS if robust else _LEVELS[:1], dtype)[:, None]
    spent = ((ridge < 1) & design.any(axis=1)).sum().astype(dtype) / sample.count
    share = (1 - xp.minimum(spent, 0.9)) / 2

    def step(now: _Starts) -> _Starts:
        residual, convex = block.y - now.coefficients @ design, now.steps < _CONVEX_STEPS
        mean_loss = Tukey(BREAKDOWN_TUNING).rho(residual / now.scale) @ informative
        scale = xp.maximum(now.scale * (mean_loss[:, None] / share).clip(0.1, 4), sample.response.least_scale)
        u = residual / scale
        tilted = xp.where(u > 0, levels, 1 - levels) / xp.maximum(abs(u), _ROUNDED)
        weight = mass * (
            xp.where(convex, tilted, Tukey(BREAKDOWN_TUNING).weight(u)) if robust else xp.ones_like(u)
        )
        penalty = weight.sum(axis=1, keepdims=True) * ridge
        gradient = (weight * residual) @ design.T - penalty * now.coefficients
        move = ops.solve(penalised_gram(design, weight, penalty), gradient)
        return _Starts(now.steps + 1, now.coefficients + move, scale)

    first = _Starts(xp.asarray(0), xp.zeros((len(levels), len(design)), dtype), xp.ones_like(levels) / 2)
    _, coefficients, scale = ops.queued_loop(lambda now: now.steps < (_STEPS if robust else 1), step, first)
    best = scale.argmin()
    curves, tables = joint.tables(coefficients[best], len(terms))
    for k, table in zip(starters, tables, strict=True):
        grids[k] = table
    return curves, tuple(grids), scale[best, 0]
