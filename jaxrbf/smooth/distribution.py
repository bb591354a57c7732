"""What the fit needs to know of one column's values: quantiles, ties and long gaps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend

QUANTILES = 24
_LEVELS = (np.arange(QUANTILES) + 0.4987) / QUANTILES  # never exactly between two rows
_GAPS = 4
_LONG = 1.5  # a gap is long when it is this many times all the shorter ones together


class Distribution(NamedTuple):
    least: Float[Array, ""]
    greatest: Float[Array, ""]
    quantiles: Float[Array, "levels"]
    distinct: Int[Array, ""]
    count: Float[Array, ""]  # type: ignore[assignment]
    gap_start: Float[Array, "gaps"]
    gap_end: Float[Array, "gaps"]
    long: Bool[Array, "gaps"]
    count_before: Float[Array, "gaps"]
    rest: Float[Array, ""]  # the length of the range outside the long gaps

    def supported(self, few: Array) -> tuple[Float[Array, "2"], Float[Array, ""]]:
        """The range without the `few` rows or fewer that lie beyond a long gap, and their count."""
        xp, after = backend(self.quantiles).xp, self.count - self.count_before
        low, high = self.long & (self.count_before <= few), self.long & (after <= few)
        ends = (
            xp.where(low, self.gap_end, self.least).max(),
            xp.where(high, self.gap_start, self.greatest).min(),
        )
        return xp.stack(ends), (low * self.count_before).max() + (high * after).max()


def describe(values: Float[Array, "rows"], count: Float[Array, "rows"]) -> Distribution:
    ops = backend(values)
    xp = ops.xp
    values, count = ops.sort_with(xp.where(count > 0, values, values[count.argmax()]), count)
    through, gaps = ops.running_sum(count), xp.concatenate([values[1:], values[-1:]]) - values
    widest = ops.largest(gaps, _GAPS)
    # Adding up the shorter gaps, where subtracting would be simpler, keeps one of 1e300 from swallowing them.
    lengths = gaps[widest]
    shorter = xp.where(gaps < lengths[-1], gaps, 0).sum() + lengths[-1] * xp.maximum(
        (gaps >= lengths[-1]).sum() - _GAPS, 0
    ).astype(gaps.dtype)
    later = np.arange(_GAPS) > np.arange(_GAPS)[:, None]
    shorter = shorter + xp.where(later, lengths, 0).sum(axis=1)
    long = (~later.T & (lengths > _LONG * shorter) & (shorter > 0)).any(axis=1)
    return Distribution(
        least=values[0],
        greatest=values[-1],
        quantiles=values[ops.count_up_to(through, _LEVELS.astype(through.dtype) * through[-1])],
        distinct=1 + (gaps > 0).sum(),
        count=through[-1],
        gap_start=values[widest],
        gap_end=values[xp.minimum(widest + 1, len(values) - 1)],
        long=long,
        count_before=through[widest],
        rest=xp.where(long, shorter, values[-1] - values[0]).min(),
    )
