"""Choosing the smoothness: a survey of the rows, from which each term takes its likeliest shape."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Float

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import Array, backend, ridge
from jaxrbf.smooth.correlation import Order, estimate, hinted
from jaxrbf.smooth.equations import Equations, Plan
from jaxrbf.smooth.sample import Sample
from jaxrbf.smooth.tables import shared, shifted
from jaxrbf.smooth.tails import histogram
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Evidence, Shape, Tally
from jaxrbf.smooth.weighing import Tables, Weighing, total

_CAUTION = 0.5  # under a rough curve the correlation is hard to tell, and too high a one would flatten it


class Survey(NamedTuple):
    scores: Float[Array, "terms warps nodes"]
    curves: Float[Array, "terms warps nodes"]  # each term's own, times the information
    diagonal: Float[Array, "terms warps nodes"]
    beside: Float[Array, "terms warps nodes"]
    curvature: Float[Array, ""]
    square: Float[Array, ""]  # the variance of the sum of the scores
    sizes: Any  # the residuals' `histogram`; None under a family
    grids: tuple[Array, ...]  # of the scores


def survey(rows: Weighing, fit: Tables, loss: str, tied: Array) -> Survey:
    ops, (terms, nodes), count = backend(rows.residual), fit.curves.shape, rows.block.count
    xp, places, own = ops.xp, rows.block.every_warp(nodes), rows.information * rows.components
    own, ahead = xp.concatenate([own] * (len(places.node) // terms)), places.share * rows.information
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
    # Rounding in long sums must not make an interval's 2 x 2 matrix indefinite.
    left = xp.maximum(whole - 2 * first + second, 0)
    most = xp.sqrt(left) * xp.sqrt(second)
    beside = xp.clip(first - second, -most, most)
    tables = shared(*binned[:2]), shared(*binned[2:]), left + shifted(second), beside
    curvature, family = rows.curvature(loss, fit.tuning), fit.family
    known = family is not None and family.is_known(loss)
    square = fit.scale**2 * curvature * rows.block.mass if known else rows.score**2
    sums = ops.sums(curvature, square / xp.where(count > 0, count, 1))
    by_warp = (table.reshape(-1, terms, nodes).swapaxes(0, 1) for table in tables)
    sizes = histogram(rows.judged, count * (rows.block.y != tied)) if family is None else None
    return Survey._make([*by_warp, *sums, sizes, rows.gridded_scores(fit)])


def correlations_of(sample: Sample, terms: Terms, loss: str) -> Callable[..., Float[Array, "terms"]]:
    """A function that estimates the errors' correlations. Few rows are sorted once, and many only at need."""
    ops, pilot = backend(sample.count), sample.pilot
    linked = sample.response.family is not None
    few = None if sample.blocks else Order.of(pilot.under(0).along(terms.nodes), pilot.count)

    def correlations(rows: Weighing, fit: Tables, sums: Survey, now: Equations) -> Array:
        known, freedom = now.plan.correlation > 0, terms.ordered_only(now.freedom, sample.count)
        if few is not None:
            return estimate(few, rows.psi, pilot.mass, freedom, known, _CAUTION, linked)

        def sorting() -> Array:
            along, psi, mass = (
                ops.xp.concatenate(p, axis=-1) for p in total(sample, rows, fit, loss, _listed)
            )
            return estimate(Order.of(along, mass), psi, mass, freedom, known, _CAUTION, linked).astype(
                fit.scale.dtype
            )

        return ops.cond(hinted(sums.scores[:, 0], sums.square), sorting, lambda: 0 * now.plan.correlation)

    return correlations


def _listed(rows: Weighing, fit: Tables, loss: str) -> tuple[list[Array], ...]:
    """Adding up the blocks' lists joins them."""
    return tuple([part] for part in (rows.places.along(fit.curves.shape[1]), rows.psi, rows.block.mass))


def evidence_of(
    sums: Survey, information: Array, spent: Array, scale: Array, count: Array, controls: Controls
) -> Evidence:
    """The data for a choice are the pseudo-responses fit + score / mean curvature, whose errors are tame."""
    xp = backend(information).xp
    curvature = xp.maximum(sums.curvature / information, 0.3 * controls.stiffness)
    square = xp.maximum(sums.square / (1 - spent), 1e-3 * scale**2 * information)
    return Evidence(square / (curvature * information) ** 2, curvature / controls.stiffness, count)


def choose(
    sample: Sample,
    terms: Terms,
    now: Plan,
    sums: Survey,
    information: Array,
    evidence: Evidence,
    controls: Controls,
) -> tuple[Shape, Float[Array, ""]]:
    """The likeliest shapes, and the largest gain."""
    parts = sums.diagonal, sums.beside, sums.curves + sums.scores / (evidence.pull * controls.stiffness)
    tally = Tally(*(part.astype(sample.density.dtype) / information for part in parts))
    # There may be fewer values of x than functions. `tol` has the precision of the sums.
    least = ridge(controls.tol.dtype) * (tally.diagonal + 1 / tally.diagonal.shape[-1])
    tally = tally._replace(diagonal=tally.diagonal + least)

    shape, gain = terms.each(
        lambda term, *own: term.choose(*own, evidence), sample.axes, tally, now.shape, now.correlation
    )
    return shape, gain.max()
