"""A sample of many rows, on which their fit finds its start, its warps and its Gram matrix."""

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Rows
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.grids import read_all
from jaxrbf.smooth.sample import Block, Frame, Layout, gather, place
from jaxrbf.smooth.start import stiff_terms
from jaxrbf.smooth.system import Design, with_penalty
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.gridded import Gridded

_LEAST, _MOST, _SHARE = 2048, 8192, 8
_PER_FUNCTION = 16
FEW_ROWS = 5120  # up to which a fit needs no sample
_SPARE = 4  # standard deviations of the number of rows drawn, for which a sample leaves room
_RESCALINGS = 3  # that pass on what the chances lose by being cut off at 1
_PROBES = 3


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


def draw(rows: Rows, blocks: list[Block], layout: Layout, terms: Terms, size: int) -> Rows:
    """Rows that can stand for all, whatever their order. `blocks` are the same rows, placed.

    A first sample favours thinly filled nodes, so that no tail, level or event is missed. The second also
    favours the rows that have high leverage on the first, such as the few that tell two covariates apart.
    """
    rows, blocks = backend(rows.y).constant((rows, blocks))
    rarity = _rarity(blocks, terms.nodes)
    first = place(_sampled(rows, rarity, size, seed=1), Frame.of(layout, layout.axes.nodes[:, :1]), terms)
    leverage = _leverage(blocks, first, layout, terms)
    drawn = _sampled(rows, rarity / rarity.sum() + leverage / leverage.sum(), size, seed=2)
    worth = sum(block.count.sum() for block in blocks) / drawn.count.sum()  # under 1 if the rows are copies
    return drawn._replace(count=drawn.count * worth.clip(0, 1))


def _sampled(rows: Rows, importance: Float[Array, "rows"], size: int, seed: int) -> Rows:
    """Each row is drawn independently, and its `prob` makes up for its chance. Rows of count 0 fill up."""
    ops, expected, chance = backend(importance), size - _SPARE * size**0.5, importance
    for _ in range(_RESCALINGS):
        chance = ops.xp.minimum(chance * (expected / chance.sum()), 1)
    through = (_uniform(chance, seed) < chance).cumsum(dtype="int32")
    xp, number = ops.xp, ops.xp.arange(size, dtype="int32")
    drawn = ops.count_up_to(through[None], xp.minimum(number, through[-1] - 1)[None])[0]
    own, used = leafwise(lambda leaf: leaf[drawn], rows), (number < through[-1]).astype(chance.dtype)
    prob = chance[drawn] * own.prob / own.count
    return own._replace(count=used, prob=prob * (used @ (1 / prob) / used.sum()))


def _uniform(chance: Float[Array, "rows"], seed: int) -> Float[Array, "rows"]:
    """Random numbers that are the same in NumPy and JAX: MurmurHash3's mixing of the rows' numbers.

    Rows with no chance get no number, so that a weight of 0 is a row removed.
    """
    bits = (chance > 0).cumsum(dtype="uint32") + np.uint32(seed << 30)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return (bits ^ (bits >> 16)).astype(chance.dtype) / 2.0**32


def _rarity(blocks: list[Block], nodes: int) -> Float[Array, "rows"]:
    """Each row's share of the mass at its nodes, and under a family of the responses that are 0 or not."""
    ops, filled = backend(blocks[0].y), over_blocks(_filled, blocks, nodes=nodes)
    xp, terms = ops.xp, filled.shape[1]
    inverse = (1 / xp.where(filled > 0, filled * (filled > 0).sum(axis=2, keepdims=True), xp.inf)).ravel()
    sides = None if blocks[0].observed is None else over_blocks(_zero_or_not, blocks)

    def of_block(block: Block) -> Array:
        own = ops.take(inverse, _cells(block, nodes)).sum(axis=0)
        if sides is not None and block.observed is not None:
            own += terms / 2 / xp.where(block.observed.y > 0, *xp.maximum(sides, 1e-9))
        return block.mass * own

    return xp.concatenate(in_threads(of_block, blocks))


def _leverage(blocks: list[Block], first: Block, layout: Layout, terms: Terms) -> Float[Array, "rows"]:
    """Of each row on stiff terms, with the Gram matrix G of the `first` sample.

    b' G^-1 b is the mean square of random curves with covariance G^-1, and a few of those estimate it
    (Drineas and others 2012).
    """
    ops, size = backend(first.y), len(first.y)
    grids = [k for k, (_, term) in enumerate(terms.gridded) if term.least_rows <= size]
    joint = stiff_terms(
        gather([], first, leafwise(lambda leaf: leaf[:, :1], layout.axes), layout), terms, 0, grids
    )
    design = Design(joint, first.under(0), tuple(first.cells[k] for k in grids))
    gram = with_penalty(design.normal(first.mass / first.mass.sum(), first.y).gram, 0)
    deviates = np.random.default_rng(0).standard_normal((len(gram), _PROBES)).astype(gram.dtype)
    probes = [
        joint.tables(own, len(terms)) for own in (ops.inverse(gram) @ (ops.cholesky(gram) @ deviates)).T
    ]
    total = sum(block.mass.sum() for block in blocks)

    def of_block(block: Block) -> Array:
        cells, places = tuple(block.cells[k] for k in grids), block.under(0)
        square = sum(read_all(cells, tables, places.read(curves)) ** 2 for curves, tables in probes)
        return ops.xp.minimum(block.mass * square / (_PROBES * total), 1)

    return ops.xp.concatenate(in_threads(of_block, blocks))


def _cells(block: Block, nodes: int) -> Array:
    """Each row's interval, and for a line's far rows one of a second set."""
    return block.places.node[0] + len(block.places.node[0]) * nodes * block.beyond().astype("int32")


def _zero_or_not(block: Block) -> Array:
    some = block.mass @ (block.observed.y > 0) if block.observed else 0
    return backend(block.y).xp.stack([some, block.mass.sum() - some])


def _filled(block: Block, nodes: int) -> Array:
    cells = _cells(block, nodes)
    return backend(block.y).bin_sums(cells, [block.mass], 2 * len(cells) * nodes).reshape(2, -1, nodes)
