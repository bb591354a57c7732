"""Wrong labels. They keep the chance of either label from falling below a floor.

With odds o and a floor at odds e, the odds seen are ((o^k + e^k) / (1 + (e o)^k))^(1 / k). At k = 1 all
labels have the same chance of a flip. Few rows show the floor only among labels that are all but certain, and
get a larger k, which spares the doubtful ones.

The floor is estimated from a finished fit, and does not change it: right labels whose chances level off look
just the same, and a fit that may discount any label can separate the rest.
"""

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import class_of

_CAUTIOUS, _MANY = 2.5, 2500  # k for few rows, and the rows at which it is halfway to 1
_BINS, _WIDEST = 72, 9.0  # of the links
_CHANCES = np.r_[0, 0.3 * 0.7 ** np.arange(20)[::-1]]
# In -2 log likelihood: what any flips must gain, for a test at 1%, and what a chance of 1 would cost.
_CLEAR, _CHARGE = 5.4, 12.0
_RUNG = 0.05  # of the chance's log, and of k
_CALIBRATIONS = 4


def chances(link: Array) -> tuple[Array, Array]:
    """Of yes and of no, neither by subtraction."""
    most = 2 - float(np.log(np.finfo(link.dtype).eps))
    odds = backend(link).xp.exp(link.clip(-most, most))
    no = 1 / (1 + odds)
    return odds * no, no


def flipped(link: Array, flips: Array, order: Array) -> tuple[Array, Array, Array]:
    """The chances of seeing yes and no, and the slope of the first in the link."""
    xp, link = backend(link).xp, link.clip(-_WIDEST, _WIDEST)
    power, floor = xp.exp(order * link), (flips / (1 - flips)) ** order
    above, below = power + floor, 1 + floor * power
    odds = xp.exp(xp.log(above / below) / order)
    no = 1 / (1 + odds)
    return odds * no, no, odds * no**2 * (power / above) * (1 - floor**2) / below


def binned(link: Float[Array, "rows"], y: Array, count: Array) -> Float[Array, "3 bins"]:
    ops, link = backend(link), link.clip(-_WIDEST, _WIDEST)
    label = class_of((link / _WIDEST + 1) * (_BINS / 2), _BINS)
    return ops.bin_sums(label, [count, count * y, count * link], _BINS)


def likeliest(sums: Float[Array, "3 bins"]) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The floor and k. Flips flatten a fit that ignores them, so each candidate may shift and stretch it."""
    ops, used = backend(sums), backend(sums).needed(sums.T)
    xp, (rows, ones, links) = ops.xp, sums[:, used]
    flips, worth = _CHANCES.astype(sums.dtype)[:, None], 4 * ones.sum() * (1 - ones.sum() / rows.sum())
    order = 1 + _RUNG * xp.round((_CAUTIOUS - 1) / (1 + (worth / _MANY) ** 2) / _RUNG)
    links = links / (rows + 1e-30)
    design = xp.stack([1 + 0 * links, links - rows @ links / rows.sum()])
    products = xp.stack([design[0], design[1], design[1] ** 2]).T

    def step(moved: Array) -> Array:
        yes, no, slope = flipped(moved, flips, order)
        gain = slope / (yes * no)
        level, tilt = design @ ((ones - rows * yes) * gain).T
        a, b, c = ((rows * slope * gain) @ products).T
        move = xp.stack([(c + 1) * level - b * tilt, (a + 1) * tilt - b * level]) / ((a + 1) * (c + 1) - b**2)
        return moved + move.T.clip(-0.7, 0.7) @ design

    yes, no, _ = flipped(ops.repeat(step, links + 0 * flips, _CALIBRATIONS), flips, order)
    misfit = -2 * (xp.log(yes) @ ones + xp.log(no) @ (rows - ones))
    cost = misfit + _CHARGE * flips[:, 0]
    best = 2 + cost[2:-1].argmin()
    before, at, after = (cost[best + offset] for offset in (-1, 0, 1))
    between = ((before - after) / (2 * (before - 2 * at + after) + 1e-9)).clip(-1, 1)  # by a parabola
    log = xp.log(xp.asarray(flips)[best, 0]) - between * float(np.log(0.7))
    clear = misfit[0] - misfit.min() > _CLEAR
    return xp.exp(_RUNG * xp.round(log / _RUNG)) * clear, order
