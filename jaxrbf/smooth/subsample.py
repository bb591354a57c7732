"""A random subsample of many rows, on which their fit finds its start, its warps and its Gram matrix."""

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Rows
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.algebra.matrix import model_matrix
from jaxrbf.smooth.algebra.system import with_penalty
from jaxrbf.smooth.algebra.tables import read_all
from jaxrbf.smooth.rows import Layout, gather, place
from jaxrbf.smooth.rules.far_rows import is_far
from jaxrbf.smooth.start import stiff_blocks
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.working import Batch

_LEAST, _MOST, _SHARE = 2048, 8192, 8
_PER_FUNCTION = 16
FEW_ROWS = 5120  # up to which a fit needs no subsample
_SPARE = 4  # standard deviations of the number of rows drawn, for which a sample leaves room
_RESCALINGS = 3  # that pass on what the chances lose by being cut off at 1
_PROBES = 3


def subsample_size(rows: int, terms: Terms) -> int:
    """All of the rows, unless a sample of at most half will do."""
    functions = sum(term.size for term in terms if term.has_bandwidth)
    size = max(
        min(rows // _SHARE, _PER_FUNCTION * functions, _MOST), _LEAST, sum(t.least_rows for t in terms)
    )
    return size if max(2 * size, FEW_ROWS) < rows else rows


def start_size(rows: int, terms: Terms) -> int:
    """Terms that have no part in the start ask for none."""
    return subsample_size(rows, Terms(term for term in terms if term.starts))


def draw(rows: Rows, batches: list[Batch], terms: Terms, layout: Layout, size: int) -> Batch:
    """Rows that can stand for all, whatever their order. `batches` are the same rows, placed with no warp.

    A first sample favours thinly filled nodes, so that no tail, level or event is missed. The second also
    favours the rows that have high leverage on the first, such as the few that tell two covariates apart.
    """
    rows, batches = backend(rows.y).constant((rows, batches))
    unwarped = layout.unwarped()
    rarity = _rarity(batches, terms.nodes, layout.family.is_discrete)
    first = place(_sampled(rows, rarity, size, seed=1), terms, unwarped)
    leverage = _leverage(batches, first, terms, unwarped)
    drawn = _sampled(rows, rarity / rarity.sum() + leverage / leverage.sum(), size, seed=2)
    worth = sum(batch.count.sum() for batch in batches) / drawn.count.sum()  # under 1 if the rows are copies
    return place(drawn._replace(count=drawn.count * worth.clip(0, 1)), terms, layout)


def _sampled(rows: Rows, importance: Float[Array, "rows"], size: int, seed: int) -> Rows:
    """Each row is drawn independently, and its `prob` makes up for its chance. Rows of count 0 fill up."""
    ops, expected, chance = backend(importance), size - _SPARE * size**0.5, importance
    for _ in range(_RESCALINGS):
        chance = ops.xp.minimum(chance * (expected / chance.sum()), 1)
    through = (_uniform(chance, seed) < chance).cumsum(dtype="int32")
    xp, number = ops.xp, ops.xp.arange(size, dtype="int32")
    drawn = ops.count_up_to(through[None], xp.minimum(number, through[-1] - 1)[None])[0]
    chosen, used = leafwise(lambda leaf: leaf[drawn], rows), (number < through[-1]).astype(chance.dtype)
    prob = chance[drawn] * chosen.prob / chosen.count
    return chosen._replace(count=used, prob=prob * (used @ (1 / prob) / used.sum()))


def _uniform(chance: Float[Array, "rows"], seed: int) -> Float[Array, "rows"]:
    """Random numbers that are the same in NumPy and JAX: MurmurHash3's mixing of the rows' numbers.

    Rows with no chance get no number, so that a weight of 0 is a row removed.
    """
    bits = (chance > 0).cumsum(dtype="uint32") + np.uint32(seed << 30)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return (bits ^ (bits >> 16)).astype(chance.dtype) / 2.0**32


def _rarity(batches: list[Batch], nodes: int, is_discrete: bool) -> Float[Array, "rows"]:
    """Each row's share of the mass at its nodes; and of a discrete response's zeros or other values."""
    ops, filled = backend(batches[0].y), over_blocks(_filled, batches, nodes=nodes)
    xp, terms = ops.xp, filled.shape[1]
    inverse = (1 / xp.where(filled > 0, filled * (filled > 0).sum(axis=2, keepdims=True), xp.inf)).ravel()
    sides = xp.maximum(over_blocks(_zero_or_not, batches), 1e-9) if is_discrete else ()

    def of_batch(batch: Batch) -> Array:
        rarity = ops.take(inverse, _cells(batch, nodes)).sum(axis=0)
        if is_discrete:
            rarity += terms / 2 / xp.where(batch.observed.y > 0, *sides)
        return batch.mass * rarity

    return xp.concatenate(in_threads(of_batch, batches))


def _leverage(batches: list[Batch], first: Batch, terms: Terms, layout: Layout) -> Float[Array, "rows"]:
    """Of each row on stiff terms, with the Gram matrix G of the `first` sample.

    b' G^-1 b is the mean square of random curves with covariance G^-1, and a few of those estimate it
    (Drineas and others 2012).
    """
    ops, sample = backend(first.y), gather([], first, layout).under(np.zeros(len(terms), int))
    others = [k for k, (_, term) in enumerate(terms.standalone) if term.least_rows <= len(first.y)]
    blocks, total = stiff_blocks(sample, terms, others), sum(batch.mass.sum() for batch in batches)

    def places(batch: Batch) -> tuple:
        return batch.places[0], *(batch.places[k + 1] for k in others)

    normal = model_matrix(blocks, places(first)).normal(first.mass / first.mass.sum(), first.y)
    gram = with_penalty(normal.gram, 0)
    deviates = np.random.default_rng(0).standard_normal((len(gram), _PROBES)).astype(gram.dtype)
    probes = [blocks.tables(probe) for probe in (ops.inverse(gram) @ (ops.cholesky(gram) @ deviates)).T]

    def of_batch(batch: Batch) -> Array:
        square = sum(read_all(places(batch), tables) ** 2 for tables in probes)
        return ops.xp.minimum(batch.mass * square / (_PROBES * total), 1)

    return ops.xp.concatenate(in_threads(of_batch, batches))


def _cells(batch: Batch, nodes: int) -> Array:
    """Each row's interval, and for a line's far rows one of a second set."""
    node = batch.places[0].node
    return node + len(node) * nodes * is_far(batch).astype("int32")


def _filled(batch: Batch, nodes: int) -> Array:
    cells = _cells(batch, nodes)
    return backend(batch.y).bin_sums(cells, [batch.mass], 2 * len(cells) * nodes).reshape(2, -1, nodes)


def _zero_or_not(batch: Batch) -> Array:
    some = batch.mass @ (batch.observed.y > 0)
    return backend(batch.y).xp.stack([some, batch.mass.sum() - some])
