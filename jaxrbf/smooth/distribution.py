"""What the fit needs to know of some columns' values: quantiles, ties and long gaps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import pick

QUANTILES = 24
_LEVELS = (np.arange(QUANTILES) + 0.4987) / QUANTILES  # never exactly between two rows
_GAPS = 4
_LONG = 1.5  # a gap is long when it is this many times all the shorter ones together
_LATER = np.arange(_GAPS) > np.arange(_GAPS)[:, None]


class Distribution(NamedTuple):
    least: Float[Array, "columns 1"]
    greatest: Float[Array, "columns 1"]
    quantiles: Float[Array, "columns levels"]
    distinct: Int[Array, "columns 1"]
    step: Float[Array, "columns 1"]  # the least gap
    count: Float[Array, "columns 1"]  # type: ignore[assignment]
    gap_start: Float[Array, "columns gaps"]
    gap_end: Float[Array, "columns gaps"]
    long: Bool[Array, "columns gaps"]
    count_before: Float[Array, "columns gaps"]
    rest: Float[Array, "columns 1"]  # the length of the range outside the long gaps

    def without(self, few: Float[Array, "columns 1"]) -> tuple["Distribution", Float[Array, "columns"]]:
        """With the range cut short of the `few` rows or fewer beyond a long gap. Also their count."""
        xp, after = backend(few).xp, self.count - self.count_before
        low, high = self.long & (self.count_before <= few), self.long & (after <= few)
        least = xp.where(low, self.gap_end, self.least).max(axis=1, keepdims=True)
        greatest = xp.where(high, self.gap_start, self.greatest).min(axis=1, keepdims=True)
        isolated = (low * self.count_before).max(axis=1) + (high * after).max(axis=1)
        return self._replace(least=least, greatest=greatest), isolated


def describe(values: Float[Array, "columns rows"], count: Float[Array, "rows"]) -> Distribution:
    ops = backend(values)
    xp = ops.xp
    if xp is not np or not count.all():
        values = xp.where(count > 0, values, values[:, count.argmax(), None])
    values, through = ops.sort_counted(values, count)
    gaps = values[:, 1:] - values[:, :-1]
    if len(count) <= _GAPS:
        gaps = xp.pad(gaps, ((0, 0), (0, _GAPS)))
    widest, others = ops.largest(gaps, _GAPS)
    # Adding up the shorter gaps, where subtracting would be simpler, keeps one of 1e300 from swallowing them.
    lengths, widest = pick(gaps, widest), xp.minimum(widest, len(count) - 1)
    least, greatest, total = (xp.array(end) for end in (values[:, :1], values[:, -1:], through[:, -1:]))
    shorter = others[:, None] + (_LATER * lengths[:, None]).sum(axis=2)
    long = (~_LATER.T & ((lengths > _LONG * shorter) & (shorter > 0))[:, None]).any(axis=2)
    return Distribution(
        least=least,
        greatest=greatest,
        quantiles=pick(values, ops.count_up_to(through, _LEVELS.astype(total.dtype) * total)),
        distinct=1 + (gaps > 0).sum(axis=1, keepdims=True),
        step=xp.minimum(gaps.min(axis=1, keepdims=True, where=gaps > 0, initial=xp.inf), greatest - least),
        count=total,
        gap_start=pick(values, widest),
        gap_end=pick(values, xp.minimum(widest + 1, len(count) - 1)),
        long=long,
        count_before=pick(through, widest),
        rest=xp.where(long, shorter, greatest - least).min(axis=1, keepdims=True),
    )
