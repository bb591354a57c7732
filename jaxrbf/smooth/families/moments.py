"""The corrections that make a robust fit of a skewed response estimate its mean (Cantoni and Ronchetti 2001).

A row is weighed by its deviance residual. That trims the two tails unevenly, so the weighted residual's mean
under the model is taken off.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.robust.losses import Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import class_of, interpolate

LINKS = np.linspace(-9, 13, 45)  # at which moments are tabulated, unless they are the same at all
# Stricter than the terms' loss, or else near outliers would widen the family until it held them all.
DISPERSION_LOSS = Tukey(3.5)


class Residuals(NamedTuple):
    deviance: Float[Array, "rows"]  # the signed root of the row's deviance
    working: Float[Array, "rows"]  # (y - mean) / (d mean / d link)
    variance: Float[Array, "rows"]  # of that


class Moments(NamedTuple):
    """r is the Pearson residual, w the weight, psi = w (r - E[w r] / E[w]), and q the family's `squared`."""

    shift: Array  # of the working residual, in units of v / (1 + v) where v is its variance
    gain: Array  # E[w] / E[psi r]
    efficiency: Array  # the share of the information that the weights leave, over E[w]
    usual: Array  # the weighted mean of q
    slope: Array  # of the weighted q in the relative variance, over E[w]


def tabulate(residuals: Residuals, chance: Array, weight: Array, q: Array) -> Float[Array, "5 links"]:
    """From a quadrature over the response. Each array is links x points."""
    chance = chance / chance.sum(axis=1, keepdims=True)
    variance, trimmed = residuals.variance[:, :1], chance * DISPERSION_LOSS.weight(residuals.deviance)

    def mean(values: Array, weights: Array) -> Array:
        return (values * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)

    kept, shift = mean(weight, chance), mean(residuals.working, chance * weight)
    psi, usual, centred = weight * (residuals.working - shift), mean(q, trimmed), q - mean(q, chance)
    slope, square = mean(psi * residuals.working, chance) / variance, mean(psi**2, chance) / variance
    moments = Moments(
        shift=shift * (1 + 1 / variance),
        gain=kept / slope,
        efficiency=slope**2 / (square * kept),
        usual=usual,
        slope=mean(centred * (q - usual), trimmed) / mean(centred**2, chance),
    )
    return backend(q).xp.concatenate(moments, axis=1).T


def moments_at(table: Float[Array, "5 links"], link: Float[Array, "rows"]) -> Moments:
    if table.shape[1] == 1:
        return Moments(*table[:, 0])
    place = ((link - float(LINKS[0])) / float(LINKS[1] - LINKS[0])).clip(0, len(LINKS) - 1.001)
    node = class_of(place, len(LINKS))
    return Moments(*interpolate(table, node, place - node.astype(place.dtype)))
