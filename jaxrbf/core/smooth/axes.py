"""Where a covariate's curve is tabulated, and the coordinate in 0..1 along which it is smoothed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.core.smooth.survey import Survey

_GAPS = 4
_LONG = 1.5  # a gap is shortened when it is this many times as long as the rest of the range,
_SHORTENED = 0.25  # to this share of that rest
_QUANTILES = 24


class Axis(NamedTuple):
    nodes: Float[Array, "nodes"]  # in the covariate's units
    even: Float[Array, "nodes"]  # the nodes with long gaps shortened, in 0..1
    rank: Float[Array, "nodes"]  # their smoothed ranks, in 0..1
    excess: Float[Array, "nodes"]  # what the shortening took out, in 0..1: x is linear in it and `even`
    width: Float[Array, ""]  # of the shortened range, in the covariate's units
    supported: Float[Array, "2"]  # the range without the stranded rows
    stranded: Float[Array, ""]
    distinct: Int[Array, ""]


class Gaps(NamedTuple):
    start: Float[Array, "gaps"]
    end: Float[Array, "gaps"]
    long: Array
    rows_before: Float[Array, "gaps"]
    rest: Float[Array, ""]  # the length of the range outside the long gaps


def widest_gaps(survey: Survey) -> Gaps:
    lengths = jnp.diff(survey.values)
    sparse = jnp.diff(survey.below) <= 0.1 * survey.below[-1]

    def remove_widest(left: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
        widest = jnp.argmax(left * sparse)
        length = (left * sparse)[widest]
        left = left.at[widest].add(-length)
        return left, (widest, length, left.sum())

    index, length, rest = lax.scan(remove_widest, lengths, length=_GAPS)[1]
    dwarfs = (length > _LONG * rest) & (rest > 0)
    long = (dwarfs & (jnp.arange(_GAPS) >= jnp.arange(_GAPS)[:, None])).any(axis=1)
    rest = jnp.min(jnp.where(long, rest, lengths.sum()))
    return Gaps(survey.values[index], survey.values[index + 1], long, survey.below[index], rest)


def _smooth_ranks(points: Array, quantiles: Array) -> Array:
    """A distribution function with no steps, which a curve would otherwise inherit."""
    index = jnp.arange(_QUANTILES)
    spread = quantiles[-3] - quantiles[2]
    local = quantiles[jnp.minimum(index + 3, _QUANTILES - 1)] - quantiles[jnp.maximum(index - 3, 0)]
    t = (jnp.append(points, jnp.array([0, 1]))[:, None] - quantiles) / jnp.where(
        spread > 0, local + 0.02 * spread, 1
    )
    ranks = jnp.sum(t * lax.rsqrt(1 + t**2), axis=1)
    return (ranks[:-2] - ranks[-2]) / (ranks[-1] - ranks[-2])


def lay_out(survey: Survey, gaps: Gaps, few: Array, *, size: int) -> Axis:
    """`size` nodes over the range: half of them evenly, and half where the rows are.

    Up to `few` rows beyond a long gap are stranded.
    """
    dtype = survey.values.dtype
    least, greatest = survey.values[0], survey.values[-1]
    kept = _SHORTENED * gaps.rest
    width = jnp.where(gaps.rest > 0, gaps.rest + kept * gaps.long.sum(), 1)

    # Stretches of data alternate with the gaps. Adding up their lengths, where subtracting the gaps
    # would be simpler, keeps a value of 1e300 from swallowing the others.
    starts = jnp.sort(jnp.where(gaps.long, gaps.start, greatest))
    ends = jnp.sort(jnp.where(gaps.long, gaps.end, greatest))
    edges = jnp.concatenate([least[None], jnp.stack([starts, ends], axis=1).ravel(), greatest[None]])
    is_gap = jnp.arange(2 * _GAPS + 1) % 2 == 1
    true = jnp.diff(edges).at[0].set(jnp.where(gaps.rest > 0, edges[1] - edges[0], 1))
    short = jnp.where(is_gap & (true > 0), kept, true)
    before = jnp.cumsum(short) - short

    levels = (jnp.arange(_QUANTILES, dtype=dtype) + 0.4987) / _QUANTILES  # never exactly between two rows
    crossed = jnp.clip((survey.quantiles(levels)[:, None] - edges[:-1]) / jnp.where(true > 0, true, 1), 0, 1)
    quantiles = crossed @ short / width
    marks = jnp.concatenate([jnp.zeros(1, dtype), quantiles, jnp.ones(1, dtype)])
    place = (marks + _smooth_ranks(marks, quantiles)) / 2
    even = jnp.interp(jnp.linspace(0, 1, size, dtype=dtype), place, marks)

    # A node at each end of a long gap, so that no row shares an interval with it.
    nearest = jnp.argmin(jnp.abs(even - before[1:, None] / width), axis=1)
    nearest = jnp.where(jnp.repeat(ends > starts, 2), nearest, size)
    even = even.at[nearest].set(before[1:] / width, mode="drop")
    part = jnp.max(
        jnp.where((even[:, None] * width >= before) & (short > 0), jnp.arange(len(short)), 0), axis=1
    )
    t = jnp.clip((even[:, None] * width - before) / jnp.where(short > 0, short, 1), 0, 1)
    taken = t**2 * (3 - 2 * t) * (true - short)  # eased in and out, so that a curve has no kink there
    nodes = edges[part] + (t * short + taken)[jnp.arange(size), part]
    nodes = (
        nodes.at[nearest]
        .set(edges[1:-1], mode="drop")
        .at[-1]
        .set(jnp.where(gaps.rest > 0, greatest, least + 1))
    )

    rows_after = survey.below[-1] - gaps.rows_before
    low, high = gaps.long & (gaps.rows_before <= few), gaps.long & (rows_after <= few)
    return Axis(
        nodes=nodes,
        even=even,
        rank=_smooth_ranks(even, quantiles),
        excess=taken.sum(axis=1) / jnp.where(gaps.long.any(), jnp.sum(true - short), 1),
        width=width,
        supported=jnp.stack(
            [jnp.where(low, gaps.end, least).max(), jnp.where(high, gaps.start, greatest).min()]
        ),
        stranded=jnp.max(low * gaps.rows_before) + jnp.max(high * rows_after),
        distinct=survey.distinct(),
    )
