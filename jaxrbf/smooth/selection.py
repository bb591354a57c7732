"""Choosing the smoothness: a survey of the rows, from which each term takes its likeliest shape."""

from typing import NamedTuple

from jaxtyping import Float

from jaxrbf.data.problem import Controls
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.equations import Equations
from jaxrbf.smooth.sample import Sample
from jaxrbf.smooth.tables import Places, shared, shifted
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Shape, Tally, Term
from jaxrbf.smooth.weighing import Tables, Weighing


class Survey(NamedTuple):
    scores: Float[Array, "terms warps nodes"]
    curves: Float[Array, "terms warps nodes"]  # each term's own, times the information
    diagonal: Float[Array, "terms warps nodes"]
    beside: Float[Array, "terms warps nodes"]
    curvature: Float[Array, ""]
    square: Float[Array, ""]  # the variance of the sum of the scores


def survey(rows: Weighing, fit: Tables, loss: str) -> Survey:
    ops, (node, share), (terms, nodes) = backend(rows.residual), rows.block.places, fit.curves.shape
    xp, count = ops.xp, rows.block.count
    # The warps count as further terms.
    offsets = terms * nodes * xp.arange(len(node), dtype=node.dtype)[:, None, None]
    places = Places((node + offsets).reshape(-1, len(count)), share.reshape(-1, len(count)))
    own, ahead = xp.tile(rows.information * rows.components, (len(node), 1)), places.share * rows.information
    *binned, whole, first, second = places.sums(
        nodes,
        rows.score,
        places.share * rows.score,
        own,
        places.share * own,
        rows.information,
        ahead,
        places.share * ahead,
    )
    tables = (
        shared(*binned[:2]),
        shared(*binned[2:]),
        whole - 2 * first + second + shifted(second),
        first - second,
    )
    return Survey(
        *(table.reshape(-1, terms, nodes).swapaxes(0, 1) for table in tables),
        *ops.sums(rows.curvature(loss, fit.tuning), rows.score**2 / xp.where(count > 0, count, 1)),
    )


def choose(
    sample: Sample,
    terms: Terms,
    now: Equations,
    sums: Survey,
    information: Array,
    scale: Array,
    controls: Controls,
) -> tuple[Shape, Float[Array, ""]]:
    """The likeliest shapes, and the largest gain.

    Each term's data are the pseudo-responses curve + score / mean curvature, whose errors are tame.
    """
    xp = backend(information).xp
    curvature = xp.maximum(sums.curvature / information, 0.3 * controls.stiffness)
    square = xp.maximum(sums.square / (1 - now.spent), 1e-3 * scale**2 * information)
    variance = square / (curvature * information) ** 2
    tally = Tally(
        *(part / information for part in (sums.diagonal, sums.beside, sums.curves + sums.scores / curvature))
    )

    def best(term: Term, axis: Axis, own: Tally, shape: Shape) -> tuple[Array, ...]:
        shape, gain = term.choose(axis, own, shape, variance, curvature / controls.stiffness, sample.count)
        return gain, *shape

    gain, *shape = terms.each(best, sample.axes, tally, now.plan.shape)
    return Shape(*shape), gain.max()
