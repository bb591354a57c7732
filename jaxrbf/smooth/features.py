"""Telling a feature that the curves have missed from a run of bad rows. Both are far off on one side."""

import math

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.tables import Places, class_of
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.interaction import Interaction
from jaxrbf.smooth.weighing import Tables, Weighing

_FAR = 3.0  # scales
_RUNS, _CLASSES = 32, 192
_STEP = 0.125  # the logs of far residuals' sizes are counted in classes of this width
_NEARBY, _KEPT = 128, 1.5  # slack stays at this multiple of the excess within 1/128 of the range
_TAPER, _ATTACHED = 0.68, 4.5
_TRIFLE = 0.25  # scales
_QUANTILES = (0.08, 0.75)


def slack(
    terms: Terms, rows: Weighing, places: Places, fit: Tables, holds: Array
) -> Float[Array, "terms nodes"]:
    """What is added to the scale along a feature, so that its rows pull the curve up and are not listed.

    It is part of the feature's height at first, and is taken back as the residuals under it shrink. In the
    end it `holds`: a curve that cannot quite follow would otherwise climb and fall for ever.
    """
    ops, count, nodes = backend(fit.scale), rows.block.count, terms.nodes
    xp, reach = ops.xp, nodes // _NEARBY

    def still_needed() -> Array:
        own = rows.places.within().each(fit.slack)
        sizes = xp.where(
            holds, own, _KEPT * xp.maximum(xp.minimum(abs(rows.distance), own) - fit.scale * rows.noise, 0)
        )
        through = ops.running_sum(places.within().sums(nodes, count * sizes**2, count))
        ends = np.clip(np.arange(nodes) + np.array([[reach], [-reach - 1]]), -1, nodes - 1)
        total, near = through[..., ends[0]] - through[..., ends[1]] * (ends[1] >= 0)
        size = xp.sqrt(abs(total) / (near + 1e-3))
        return xp.where(size > _TRIFLE * fit.scale, size, 0)

    kept = ops.cond(fit.slack.any(), still_needed, lambda: fit.slack)
    return xp.maximum(_heights(terms, rows, places, fit.scale), kept)


def _heights(terms: Terms, rows: Weighing, places: Places, scale: Array) -> Float[Array, "terms nodes"]:
    """The first slack along each run that is a feature: too little to let in the outliers among its rows."""
    ops, count = backend(scale), rows.block.count
    xp, u = ops.xp, rows.distance / (_FAR * scale * rows.noise)
    (sides,) = places.tally(terms.nodes, _side(u), 3, count)
    runs = xp.minimum(terms.each(lambda term, own: term.runs(own), sides.swapaxes(0, 1)), _RUNS - 1)
    numbers = runs + _RUNS * xp.arange(len(runs), dtype=xp.int32)[:, None]

    def heights() -> Array:
        own = _of_runs(u, count, ops.take(numbers.ravel(), places.nearest), len(runs) * _RUNS)
        return ops.take(scale * own, numbers) * (runs > 0)

    return ops.cond(runs.any(), heights, lambda: xp.zeros(runs.shape, u.dtype))


def gridded_slack(terms: Terms, rows: Weighing, fit: Tables) -> Float[Array, "rows"]:
    """The same for the features of interactions. In scales; it holds only as a round begins."""
    ops, count = backend(fit.scale), rows.block.count
    u, slack = rows.distance / (_FAR * fit.scale * rows.noise), 0 * count
    for (_, term), cells in zip(terms.gridded, rows.block.cells, strict=True):
        if isinstance(term, Interaction):
            size, node = math.prod(term.shape), cells.nearest(term.shape[1])
            sides = ops.bin_sums(node + size * _side(u).astype(node.dtype), [count], 3 * size)
            run = ops.take(term.regions(sides.reshape(3, *term.shape)).ravel(), node)
            slack += ops.take(_of_runs(u, count, run, 3), run) * (run > 0)
    return slack


def _side(u: Float[Array, "rows"]) -> Int[Array, "rows"]:
    """0 if near, 1 if far above and 2 if far below."""
    return (abs(u) > 1) * (1 + (u < 0))


def _of_runs(
    u: Float[Array, "rows"], count: Array, run: Int[Array, "*terms rows"], runs: int
) -> Float[Array, "runs"]:
    """In scales, and 0 for one that is no feature."""
    ops = backend(u)
    xp = ops.xp
    label = class_of(xp.log(xp.maximum(abs(u), 1)) / _STEP, _CLASSES)
    counts = ops.bin_sums(run * _CLASSES + label, [count * (abs(u) > 1)], runs * _CLASSES)
    through = ops.running_sum(counts.reshape(runs, _CLASSES))
    classes = (through < xp.asarray(_QUANTILES, u.dtype)[:, None, None] * through[:, -1:]).sum(axis=2)
    low, high = _FAR * xp.exp(_STEP * (classes.astype(u.dtype) + 0.5))
    # A peak or a steep end rises through residuals of every size. A bad batch jumps to its level.
    return ((low < _TAPER * high) | (low < _ATTACHED)) * xp.minimum(low, high / 2)
