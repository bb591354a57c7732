"""Lack of fit: a run of neighbours far off on one side may be a feature that the curves have missed.

Along such a run the scale is inflated, so that its rows draw the curve to them and are not flagged. A peak or
a steep end rises through residuals of every size. A batch of bad rows jumps to its level, and gets no
inflation.
"""

import math

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import Places, class_of
from jaxrbf.smooth.rules.rule import RoundStatistics, Rule
from jaxrbf.smooth.state import LATE, Fitting, State
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.working import Working

_FAR = 3.0  # scales
_RUNS, _CLASSES = 32, 192
_STEP = 0.125  # the logs of far residuals' sizes are counted in classes of this width
_NEARBY, _KEPT = 128, 1.5  # the inflation stays at this multiple of the excess within 1/128 of the range
_QUANTILES = (0.08, 0.75)  # of the sizes in a run, which is a feature if the first is:
_TAPER, _ATTACHED = 0.68, 4.5  # under this share of the second, or under so many scales
_NEGLIGIBLE = 0.25  # scales


class LackOfFit(Rule):
    field = "inflation"

    def applies(self, fitting: Fitting, state: State) -> bool:
        return state.family.loss.is_robust

    def renewed(self, stats: RoundStatistics, state: State) -> Float[Array, "terms nodes"]:
        """Part of a feature's height at first. It is taken back as the residuals under it shrink."""
        ops, working = backend(state.gain), stats.rows.working
        places = stats.fitting.sample.under(state.smoothness.warp).subsample.places[0]
        kept = ops.cond(
            ops.any_of(state.inflation),
            lambda: _still_needed(working, places, state),
            lambda: state.inflation,
        )
        return ops.xp.maximum(_of_new_runs(stats.fitting.terms, working, places), kept)

    def has_settled(self, state: State, new: Array) -> Bool[Array, ""]:
        return ~backend(new).any_of(abs(new - state.inflation) > (new + state.scale) / 2)


def inflation_of_regions(terms: Terms, working: Working) -> Float[Array, "rows"]:
    """The same for the features of interactions. In scales; it holds only as a round begins."""
    ops, count = backend(working.fitted), working.batch.count
    u, inflation = working.distance / (_FAR * working.deviation), 0 * count
    for (_, term), places in zip(terms.standalone, working.batch.places[1:], strict=True):
        if not term.is_discrete:
            size, node = math.prod(term.shape), places.nearest(term.shape[-1])
            run = ops.take(term.regions(_sides(u, count, node, size).reshape(3, *term.shape)).ravel(), node)
            inflation += ops.take(_heights(u, count, run, 3), run) * (run > 0)
    return inflation


def _still_needed(working: Working, places: Places, state: State) -> Float[Array, "terms nodes"]:
    """In the end it is all kept: a curve that cannot quite follow would otherwise climb and fall for ever."""
    ops, count, nodes = backend(state.gain), working.batch.count, state.inflation.shape[1]
    xp, reach, present = ops.xp, nodes // _NEARBY, working.batch.places[0].within().each(state.inflation)
    excess = xp.maximum(xp.minimum(abs(working.distance), present) - working.deviation, 0)
    sizes = xp.where(state.rounds >= LATE, present, _KEPT * excess)
    through = ops.running_sum(places.within().sums(nodes, count * sizes**2, count))
    ends = np.clip(np.arange(nodes) + np.array([[reach], [-reach - 1]]), -1, nodes - 1)
    total, near = through[..., ends[0]] - through[..., ends[1]] * (ends[1] >= 0)
    size = xp.sqrt(abs(total) / (near + 1e-3))
    return xp.where(size > _NEGLIGIBLE * state.scale, size, 0)


def _of_new_runs(terms: Terms, working: Working, places: Places) -> Float[Array, "terms nodes"]:
    ops, count = backend(working.fitted), working.batch.count
    xp, u = ops.xp, working.distance / (_FAR * working.deviation)
    sides = _sides(u, count, places.nearest, len(terms) * terms.nodes).reshape(3, len(terms), -1)
    runs = xp.minimum(terms.each(lambda term, counts: term.runs(counts), sides.swapaxes(0, 1)), _RUNS - 1)
    numbers = runs + _RUNS * xp.arange(len(runs), dtype=xp.int32)[:, None]

    def inflation() -> Array:
        heights = _heights(u, count, ops.take(numbers.ravel(), places.nearest), len(runs) * _RUNS)
        return ops.take(working.estimate.scale * heights, numbers) * (runs > 0)

    return ops.cond(ops.any_of(runs), inflation, lambda: xp.zeros(runs.shape, u.dtype))


def _sides(u: Float[Array, "rows"], count: Array, node: Int[Array, "*terms rows"], nodes: int) -> Array:
    """3 x nodes, flat: the rows that are near, far above and far below. `u` is over `_FAR`."""
    side = (abs(u) > 1) * (1 + (u < 0))
    return backend(u).bin_sums(node + nodes * side.astype(node.dtype), [count], 3 * nodes)


def _heights(u: Float[Array, "rows"], count: Array, run: Int[Array, "*terms rows"], runs: int) -> Array:
    """Each run's first inflation in scales, too little to let in the outliers among its rows; or 0."""
    ops = backend(u)
    xp, label = ops.xp, class_of(ops.xp.log(ops.xp.maximum(abs(u), 1)) / _STEP, _CLASSES)
    counts = ops.bin_sums(run * _CLASSES + label, [count * (abs(u) > 1)], runs * _CLASSES)
    through = ops.running_sum(counts.reshape(runs, _CLASSES))
    (classes,) = ops.sums(through < xp.asarray(_QUANTILES, u.dtype)[:, None, None] * through[:, -1:])
    low, high = _FAR * xp.exp(_STEP * (classes.astype(u.dtype) + 0.5))
    return ((low < _TAPER * high) | (low < _ATTACHED)) * xp.minimum(low, high / 2)
