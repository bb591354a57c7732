"""Telling a feature that the fit has missed from a run of bad rows.

Both are neighbouring rows far off on one side. A peak or a steep end rises from the curve through
residuals of every size, while a bad batch jumps to its level at once.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrbf.core.smooth.design import Block
from jaxrbf.core.smooth.phases import Weighing
from jaxrbf.runtime.mapping import each

_FAR = 3  # scales
_CHANCE = 1e-3  # a run is long enough to arise this rarely from scattered outliers,
_ROWS, _NODES = 5, 4  # has at least so many,
_AGREEING = 0.85  # with this share far off on the same side
_TAPER = 0.45  # and the logarithms of their sizes spread by this much


def hill_sums(block: Block, rows: Weighing, nodes: int) -> Float[Array, "5 terms nodes"]:
    far = jnp.abs(rows.judged) > _FAR
    size = jnp.log(jnp.maximum(jnp.abs(rows.judged), _FAR)) * far
    columns = jnp.stack([jnp.ones_like(size), far, far * jnp.sign(rows.judged), size, size**2])
    return each(lambda column: block.bin(block.count * column, nodes), columns)


def highest_hill(sums: Float[Array, "5 terms nodes"]) -> Float[Array, ""]:
    """Its typical residual, in scales, or 0 if there is none."""
    through = jnp.cumsum(sums, axis=2)
    before, node = through - sums, jnp.arange(sums.shape[2])
    count, outliers, excess = through[:3, 0, -1]
    one_sided = jnp.clip((outliers + jnp.abs(excess)) / (2 * count), 1e-6, 0.9)
    needed = jnp.maximum(jnp.log(_CHANCE / (count * sums.shape[1])) / jnp.log(one_sided), _ROWS)
    end = jnp.sum(through[0, :, None, :] < before[0, :, :, None] + needed, axis=2)
    end = jnp.clip(end, node + _NODES - 1, len(node) - 1)
    rows, far, side, size, square = jnp.take_along_axis(through, end[None], axis=2) - before
    size, square = size / jnp.maximum(far, 1), square / jnp.maximum(far, 1)
    is_hill = (jnp.abs(side) > _AGREEING * jnp.maximum(rows, needed)) & (square - size**2 > _TAPER**2)
    return jnp.max(jnp.where(is_hill, jnp.exp(size), 0))
