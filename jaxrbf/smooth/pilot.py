"""A sample of many rows, on which their fit finds its start, its warps and its Gram matrix."""

from jaxrbf.data.problem import Rows
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.gridded import Gridded

_LEAST, _MOST, _SHARE = 2048, 8192, 8
_PER_FUNCTION = 16
FEW_ROWS = 5120  # up to which a fit needs no sample


def pilot_size(rows: int, terms: Terms) -> int:
    """All of the rows, unless a sample of at most half will do."""
    functions = sum(term.size for term in terms if term.grows)
    size = max(
        min(rows // _SHARE, _PER_FUNCTION * functions, _MOST), _LEAST, sum(t.least_rows for t in terms)
    )
    return size if max(2 * size, FEW_ROWS) < rows else rows


def start_size(rows: int, terms: Terms) -> int:
    """Terms that have no part in the start ask for none."""
    return pilot_size(rows, Terms(term for term in terms if not isinstance(term, Gridded) or term.starts))


def draw(rows: Rows, blocks: list[Block], nodes: int, size: int) -> Rows:
    """Systematically, and more often from thinly filled nodes, so that no tail, level or event is missed.

    Each row's `prob` makes up for its chance of being drawn.
    """
    xp = backend(rows.y).xp
    filled = over_blocks(_filled, blocks, nodes=nodes)
    rarity = (1 / xp.where(filled > 0, filled * (filled > 0).sum(axis=2, keepdims=True), xp.inf)).ravel()

    sides = None if blocks[0].observed is None else over_blocks(_zero_or_not, blocks)

    def chances(block: Block) -> Array:
        own = backend(rarity).take(rarity, _cells(block, nodes)).sum(axis=0)
        if sides is not None and block.observed is not None:
            own += rows.x.shape[1] / 2 / xp.where(block.observed.y > 0, *xp.maximum(sides, 1e-9))
        return block.mass * own

    chance = xp.concatenate(in_threads(chances, blocks))
    chance = xp.minimum(chance, chance.sum() / size)
    ends = backend(chance).running_sum(chance)
    marks = (xp.arange(size, dtype=ends.dtype) + 0.4987) * (ends[-1] / size)
    drawn = backend(ends).count_up_to(ends[None], marks[None])[0]
    prob = chance[drawn] * rows.prob[drawn] / xp.where(rows.count[drawn] > 0, rows.count[drawn], 1)
    used = prob > 0
    prob = xp.where(used, prob, xp.inf)
    own = leafwise(lambda leaf: leaf[drawn], rows)
    return own._replace(count=used.astype(prob.dtype), prob=prob * (1 / prob).mean())


def _cells(block: Block, nodes: int) -> Array:
    """Each row's interval, and for a line's far rows one of a second set."""
    return block.places.node[0] + len(block.places.node[0]) * nodes * block.beyond().astype("int32")


def _zero_or_not(block: Block) -> Array:
    some = block.mass @ (block.observed.y > 0) if block.observed else 0
    return backend(block.y).xp.stack([some, block.mass.sum() - some])


def _filled(block: Block, nodes: int) -> Array:
    cells = _cells(block, nodes)
    return backend(block.y).bin_sums(cells, [block.mass], 2 * len(cells) * nodes).reshape(2, -1, nodes)
