"""Where the errors end and the outliers begin, above and below the fit.

Even Cauchy's tail loses a share of 1 of its rows for each unit of log size. Where the rows thin out much more
slowly than that, the tail has a gap, and the rows beyond it are no errors. They are a cluster of outliers if
they also stand apart. Rows that trail off instead may be outliers of every size, or structure that the curves
miss.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.robust.losses import Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import class_of

_CLASSES, _WIDTH = 64, 0.14  # of the logs of the residuals' sizes
_INNER = 20  # classes below the least size at which a gap can begin, which is:
_NEAREST = 2.3  # scales
_HAZARD = 0.45
_APART = 0.12  # a cluster has under this share of its rows in the first half of the way to its median
_MISSING = 2.0  # rows that a stretch must lack, against that hazard, for chance not to explain it
_LONG = 6.0  # the constant of a loss that tells a long tail from a short one
SKEWED = 2.5  # standard errors
_GROUPS = 2  # of outliers, one beyond the other


class Ends(NamedTuple):
    """In scales, below the fit and above it."""

    errors: Float[Array, "2"]  # at the first gap
    clusters: Float[Array, "2"]  # at the first gap before a cluster


def sizes(dtype: np.dtype) -> Float[np.ndarray, "classes"]:
    """The middle of each class, in scales."""
    return (_NEAREST * np.exp(_WIDTH * (np.arange(_CLASSES) + 0.5 - _INNER))).astype(dtype)


def histogram(u: Float[Array, "rows"], count: Float[Array, "rows"]) -> Float[Array, "2 classes"]:
    """The rows below the fit and those above it, by their size in scales."""
    ops = backend(u)
    label = class_of(ops.xp.log(abs(u) / _NEAREST + 1e-9) / _WIDTH + _INNER, _CLASSES)
    return ops.bin_sums(label + _CLASSES * (u > 0).astype("int32"), [count], 2 * _CLASSES).reshape(2, -1)


def find_ends(counts: Float[Array, "2 classes"]) -> Ends:
    """Each end is the emptiest place in the stretch that lacks most rows."""
    ops, outer = backend(counts), counts[:, _INNER:]
    xp, index = ops.xp, np.arange(_CLASSES - _INNER, dtype=np.int32)
    size = xp.asarray(sizes(counts.dtype)[_INNER:])
    crowd = outer @ (abs(index - index[:, None]) <= 1).astype(counts.dtype)
    # What a row of each class adds to the lack before each class.
    lacking = _HAZARD * _WIDTH * np.minimum(index[:, None] + 0.5, index) - (index[:, None] < index)

    def peel(state: tuple[Ends, Array]) -> tuple[Ends, Array]:
        ends, left = state
        rows = outer * (size <= ends.errors[:, None])
        lack = rows @ lacking.astype(counts.dtype)
        rise = lack + ops.running_max(-lack)
        found = rise.max(axis=1) > _MISSING

        def nearer() -> Ends:
            last = rise.argmax(axis=1, keepdims=True)
            first = xp.where(index <= last, lack, xp.inf).argmin(axis=1, keepdims=True)
            end = size[xp.where((first <= index) & (index <= last), crowd, xp.inf).argmin(axis=1)]
            through = ops.running_sum(rows * (size > end[:, None]))
            below = ops.sums(*(through < share * through[:, -1:] for share in (_APART, 0.5)))
            quantile, median = (size[classes.astype("int32")] for classes in below)
            cluster = found & (2 * quantile > end + median)
            return Ends(xp.where(found, end, ends.errors), xp.where(cluster, end, ends.clusters))

        return ops.cond(found.any(), nearer, lambda: ends), (left - 1) * found.any()

    first = Ends(*xp.full((2, 2), size[-1])), xp.asarray(_GROUPS, "int32")
    return ops.while_loop(lambda state: state[1] > 0, peel, first)[0]


def attached(u: Float[Array, "*rows"], ends: Float[Array, "2"]) -> Float[Array, "*rows"]:
    """It falls from 1 at 0.8 of an end to 0 at 1.2 of it, so that the equations are continuous."""
    return (3 - 2.5 * u / (ends[1] * (u > 0) - ends[0] * (u <= 0))).clip(0, 1)


def within(counts: Float[Array, "2 classes"], ends: Float[Array, "2"]) -> Float[Array, "2 classes"]:
    size = sizes(counts.dtype)
    return counts * attached(np.stack([-size, size]), ends)


def skewness(counts: Float[Array, "2 classes"], ends: Float[Array, "2"]) -> Float[Array, ""]:
    """By how many standard errors the attached rows' loss above the fit exceeds that below."""
    xp, size = backend(counts).xp, sizes(counts.dtype)
    rows, loss = within(counts, ends), Tukey(_LONG).rho(size)
    excess, variance = backend(counts).sums((rows[1] - rows[0]) * loss, (rows[1] + rows[0]) * loss**2)
    return excess / xp.sqrt(variance + 1e-9)
