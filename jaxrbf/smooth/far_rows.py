"""A line would pivot on rows beyond a long gap. It leaves them out, and takes them back if they lie on it."""

from jaxtyping import Bool

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.weighing import Tables, weigh

_AGREEING = 2.5  # standard errors of prediction


def without_far_rows(block: Block, trusted: Bool[Array, "terms"]) -> Block:
    """A row of count 0 may lie beyond the nodes without being far, and keeps the derivative in its count."""
    kept = ~(block.beyond() & ~trusted[:, None]).any(axis=0) | (block.count == 0)
    return block._replace(count=block.count * kept, mass=block.mass * kept)


def far_rows_agree(block: Block, fit: Tables, loss: str) -> Bool[Array, "terms"]:
    """Most of them must, counted by their leverage, since the line will pass through the farthest."""
    xp, rows, far = backend(block.y).xp, weigh(block, fit, loss), block.beyond()
    place, near = rows.places.node + rows.places.share.clip(-1e12, 1e12), block.count * ~far
    squares = (place - (near * place).sum(axis=1, keepdims=True) / near.sum(axis=1, keepdims=True)) ** 2
    leverage = squares / ((near * squares).sum(axis=1, keepdims=True) + 1e-9)
    agree = abs(rows.judged) < _AGREEING * xp.sqrt(1 + leverage)
    return (block.mass * far * leverage * xp.where(agree, 1, -1)).sum(axis=1) > 0
