"""Leaving a row out of a robust fit, by one Newton step."""

from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend

_SAFE = 0.99


def without_own_row(
    fitted: Float[Array, "rows"], influence: Float[Array, "rows"], leverage: Float[Array, "rows"]
) -> Float[Array, "rows"]:
    """`influence` is a fitted value's derivative in the log of its row's weight, and `leverage` in its y.

    Where the fit all but passes through a row, the step is 0 over 0 and could flatter it: so it is infinite.
    """
    xp, safe = backend(fitted).xp, abs(leverage) < _SAFE
    return xp.where(safe, fitted - influence / xp.where(safe, 1 - leverage, 1), xp.inf)
