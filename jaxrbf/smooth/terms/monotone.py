"""A curve that only rises, or only falls.

Where it would go the other way, the constraint is active: a stiff penalty on its slope holds it level. The
trace of disorder that this leaves is taken out of the finished table.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.terms.curve import Curve


class Increasing(Curve):
    direction = 1

    @classmethod
    def crossing_refusal(cls, text: str, with_main_effects: bool) -> str:
        return f"{text} cannot be crossed: an interaction would undo its order." if with_main_effects else ""


class Decreasing(Increasing):
    direction = -1


def out_of_order(curves: Float[Array, "terms nodes"], directions: np.ndarray) -> Bool[Array, "terms steps"]:
    return directions[:, None].astype(curves.dtype) * (curves[:, 1:] - curves[:, :-1]) < 0


def in_order(curves: Float[Array, "terms nodes"], directions: np.ndarray) -> Float[Array, "terms nodes"]:
    """Midway between the nearest monotone curves above and below."""
    if not directions.any():
        return curves
    ops, sign = backend(curves), directions[:, None].astype(curves.dtype)
    between = ops.running_max(sign * curves) - ops.running_max(-sign * curves[:, ::-1])[:, ::-1]
    return ops.xp.where(sign == 0, curves, sign * between / 2)
