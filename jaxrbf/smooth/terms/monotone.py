"""A curve that only rises, or only falls.

Where it would go the other way, a stiff penalty on its slope holds it level. The trace of disorder that
this leaves is taken out of the finished table.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.tables import Basis
from jaxrbf.smooth.terms.curve import Curve

_FIRMNESS = 3.0  # of the mean square slope in z, against the mean square residual


class Increasing(Curve):
    direction = 1


class Decreasing(Curve):
    direction = -1


def out_of_order(curves: Float[Array, "terms nodes"], directions: np.ndarray) -> Bool[Array, "terms steps"]:
    return directions[:, None].astype(curves.dtype) * (curves[:, 1:] - curves[:, :-1]) < 0


def holding(basis: Basis, flat: Bool[Array, "terms steps"] | None) -> Float[Array, "size size"] | None:
    if flat is None:
        return None
    steps = (basis.functions[:, 1:] - basis.functions[:, :-1]) * flat[basis.owner]
    return _FIRMNESS * steps.shape[1] * (steps @ steps.T) * (basis.owner == basis.owner[:, None])


def in_order(curves: Float[Array, "terms nodes"], directions: np.ndarray) -> Float[Array, "terms nodes"]:
    """Midway between the nearest monotone curves above and below."""
    if not directions.any():
        return curves
    ops, sign = backend(curves), directions[:, None].astype(curves.dtype)
    between = ops.running_max(sign * curves) - ops.running_max(-sign * curves[:, ::-1])[:, ::-1]
    return ops.xp.where(sign == 0, curves, sign * between / 2)
