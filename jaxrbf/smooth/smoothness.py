"""The choice of smoothness, by marginal likelihood.

Its data are the pseudo-responses, fit + score / mean curvature, whose errors are tame. Each curve takes the
likeliest of its candidates, given the other terms. The other blocks' smoothing parameters are several to a
block and depend on one another, so they are chosen on the whole system.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend, ridge
from jaxrbf.smooth.algebra.blocks import Blocks
from jaxrbf.smooth.algebra.system import Normal
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.rules.rule import RoundStatistics
from jaxrbf.smooth.state import SOLVE, State
from jaxrbf.smooth.terms.monotone import out_of_order
from jaxrbf.smooth.terms.term import PseudoData, PseudoErrors

_STEPS, _SMALL = 12, 0.02  # a step that gains less than this, in -2 log likelihood, is the last
_RUNG, _LONGEST = 0.25, 3.0  # in the log of a smoothing parameter: the ladder's rung, and the longest step
_FASTEST = 8  # the most that a step is lengthened
_LOGS = (-30, 7)
_SEED = 0.25  # degrees of freedom that a parameter is credited with while it falls


def choose_bandwidths(stats: RoundStatistics, state: State) -> State:
    """Each curve's likeliest bandwidth, degree and warp, unless they are given or fixed."""
    fitting, sums = stats.fitting, stats.sums
    if fitting.span is not None:
        return state

    def likeliest() -> tuple:
        errors, dtype = _pseudo_errors(stats, state), fitting.sample.density.dtype
        response = sums.curves + sums.scores / _curvature(stats)
        diagonal, beside, response = (
            part.astype(dtype) / sums.information for part in (*sums.gram, response)
        )
        # There may be fewer values of x than functions. `tol` has the precision of the sums.
        diagonal += ridge(fitting.controls.tol.dtype) * (diagonal + 1 / diagonal.shape[-1])
        parts = (
            fitting.sample.axes,
            PseudoData(diagonal, beside, response),
            state.smoothness,
            state.autocorrelation,
        )
        smoothness, gains = fitting.terms.each(lambda term, *given: term.choose(*given, errors), *parts)
        return smoothness, gains.max()

    smoothness, gain = backend(state.gain).cond(
        state.phase < SOLVE, likeliest, lambda: (state.smoothness, state.gain)
    )
    return state._replace(smoothness=smoothness, gain=gain)


class _Search(NamedTuple):
    logs: Float[Array, "parts"]
    active: Array | None
    pace: Float[Array, "parts"]  # by which the last step was lengthened, with its sign
    first_slope: Float[Array, "parts"]
    left: Int[Array, ""]


def choose_block_penalties(
    stats: RoundStatistics, state: State, gradient: Array, blocks: Blocks, normal: Normal
) -> tuple[Blocks, Float[Array, ""]]:
    """The blocks with new smoothing parameters and active constraints; and about the gain.

    The parameters take the steps of Fellner and Schall (Wood and Fasiolo 2017), which lengthen while they
    keep their direction. They end on a ladder, so that a small change of the data leaves them as they are.
    """
    ops = backend(gradient)
    variance = _pseudo_errors(stats, state).variance * _curvature(stats)  # a prior's, times its penalty
    ends = np.cumsum([0, *map(len, state.smoothing)])
    xp, none, target = ops.xp, gradient[:0], normal.target + gradient

    def at(logs: Array, active: Array | None) -> Blocks:
        return blocks.with_penalties(tuple(xp.exp(logs[i:j]) for i, j in pairwise(ends)), active)

    def step(last: _Search) -> _Search:
        tried = at(last.logs, last.active)
        system = normal.factor(tried.penalty, tried.constraint)
        curves, *fits = tried.split(system.solve(target))
        edfs = tried.split(system.edf(tried.penalty, tried.constraint))
        shares, penalties = [none], [none]  # each part's, of the degrees of freedom and of the penalty
        for block, fit, edf in zip(tried.others, fits, edfs[1:], strict=True):
            shares.append(block.smoothing * (block.parts @ (xp.maximum(edf, 0) / (block.penalty + 1e-30))))
            penalties.append(block.smoothing * (block.parts @ fit**2) / variance)
        df, penalty = xp.concatenate(shares), xp.concatenate(penalties)
        ratio = xp.log((df + 1e-20) / (penalty + 1e-20))
        pace = xp.where(ratio * last.pace > 0, (2 * last.pace).clip(-_FASTEST, _FASTEST), xp.sign(ratio))
        logs = (last.logs + (abs(pace) * ratio).clip(-_LONGEST, _LONGEST)).clip(*_LOGS)
        gain = (abs(df - penalty) + _SEED * xp.maximum(-ratio, 0)) @ abs(logs - last.logs) / 2
        if (active := last.active) is not None:
            active = out_of_order(tried.basis.table(curves), stats.fitting.terms.directions)
            gain += (active != last.active).sum().astype(gain.dtype)
        first_slope = xp.where(last.left == _STEPS, df - penalty, last.first_slope)
        return _Search(logs, active, pace, first_slope, (last.left - 1) * (gain > _SMALL))

    logs = xp.log(xp.concatenate([none, *state.smoothing]))
    start = _Search(logs, state.active, 0 * logs, 0 * logs, xp.where(state.phase == SOLVE, 0, _STEPS))
    end = ops.while_loop(lambda last: last.left > 0, step, start)
    rungs = _RUNG * xp.round(end.logs / _RUNG)
    return at(rungs, end.active), abs(end.first_slope) @ xp.maximum(abs(rungs - logs) - _RUNG, 0) / 2


def find_coarse(
    stats: RoundStatistics, sample: PlacedSample, state: State, edf: list[Array]
) -> Bool[Array, "terms"]:
    """The terms of which more functions would show more. `edf` is that of each block's coefficients."""
    ops, terms, is_chosen = backend(state.gain), stats.fitting.terms, stats.fitting.span is None
    scores = stats.scores(state.smoothness.warp)[0] * is_chosen / ops.xp.sqrt(stats.sums.square + 1e-30)
    parts = sample.axes, state.smoothness, sample.density, scores, state.autocorrelation
    coarse = terms.each(lambda term, *given: term.is_coarse(*given), *parts)
    for (index, term), of_block in zip(terms.standalone, edf[1:], strict=True):
        coarse = ops.with_line(coarse, index, term.is_outgrown(of_block, sample.axes.distinct))
    return coarse


def _curvature(stats: RoundStatistics) -> Float[Array, ""]:
    """The rows' mean psi'. It has a floor, since that of a redescending loss can be near 0."""
    sums, usual = stats.sums, stats.fitting.controls.mean_curvature
    return backend(sums.information).xp.maximum(sums.curvature / sums.information, 0.3 * usual)


def _pseudo_errors(stats: RoundStatistics, state: State) -> PseudoErrors:
    xp, sums, fitting = backend(state.gain).xp, stats.sums, stats.fitting
    curvature, usual, count = _curvature(stats), fitting.controls.mean_curvature, fitting.sample.count
    df_per_row = 0 if state.family.has_known_variance else state.df_per_row(count)
    square = xp.maximum(sums.square / (1 - df_per_row), 1e-3 * state.scale**2 * sums.information)
    return PseudoErrors(square / (curvature * sums.information) ** 2, curvature / usual, count)
