"""The joint covariance of all terms: the M-estimator's sandwich, plus the penalty's prior for the bias."""

from typing import Any

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.correlation import hinted
from jaxrbf.smooth.inference.dependence import inflation
from jaxrbf.smooth.inference.gridded import OfLevels, OfProducts
from jaxrbf.smooth.inference.levels import variance_ratios
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.inference.shape import DEVIATES, departure
from jaxrbf.smooth.inference.significance import p_values
from jaxrbf.smooth.inference.uncertainty import Uncertainty, spans
from jaxrbf.smooth.pilot import FEW_ROWS
from jaxrbf.smooth.repeats import of_prob

_LOOSENING = 0.01  # of the penalty, for a rougher fit that shows the bias
_BIAS_FACTOR = 2.5  # the rougher fit restores only a part of what smoothing takes off a corner


@one_blas_thread()
def infer(problem: Problem, solution: Any, u: np.ndarray) -> Uncertainty:
    """`u` is each row's residual in its own scale, or under a family a normal deviate with its chance."""
    model, u = Linearised(problem, solution), u.clip(-1e6, 1e6)
    terms, basis, rows, sums, system = model.terms, model.joint.basis, model.rows, model.sums, model.reduced()
    size, owner = len(system.gram), np.r_[-1, basis.owner[1:]]
    widening, noisy_levels = _noisy_levels(model, u, system.gram, spans(owner))
    system = system._replace(meat=system.meat + model.variance * model.excess * noisy_levels)
    correlation, inflated = np.zeros(len(terms)), np.ones(len(terms))
    family = model.fit.family
    classical, continuous = family is not None and model.loss == "squared", family is None or family.step == 0
    if not classical and (len(u) <= FEW_ROWS or hinted(sums.binned, sums.score_square)):
        psi = (
            model.weighed(slice(None)).rows.psi
            if family
            else u * LOSSES[model.loss](model.fit.tuning).weight(u)
        )
        mass = rows.count / rows.prob / of_prob(rows)
        correlation, inflated = inflation(
            rows.x, psi, mass, terms.ordered_only(solution.edf, len(u)), family is not None
        )
    loose = np.linalg.solve(system.gram + np.diag(_LOOSENING * model.penalty[:size]), system.target)

    factors = np.r_[inflated.max(), inflated[owner[1:]]]
    for (j, _), patch, _, grid in model.gridded():
        if patch.sides:
            inflated[j] = inflated[grid.sides].max()
            factors = np.r_[factors, np.full(patch.size, inflated[j])]

    (means, doubts), inverse = _of_grids(model, size), system.inverse.copy()
    inverse[0] += means @ inverse  # centring the terms moves their means into the intercept
    inverse *= np.sqrt(factors)[:, None]
    own = np.r_[0, sums.means[1 : len(owner)] / sums.means[0]]
    centred = basis._replace(functions=basis.functions - own[:, None], owner=owner)
    is_smooth = np.array([term.grows for term in terms])[:, None]
    return Uncertainty(
        nodes=model.table.nodes,
        functions=centred.functions.T,
        owner=owner,
        covariance=inverse @ (system.meat + np.diag(system.prior)) @ inverse.T,
        bias=_BIAS_FACTOR
        * np.abs(centred.tables(loose[: len(owner)], len(terms)) - model.fit.curves)
        * is_smooth,
        scale=model.scale,
        p_values=p_values(model, system, spans(owner), inflated),
        residual_df=np.asarray(model.residual_df),
        correlation=correlation,
        departure=departure(u, rows.count, rows.count / rows.prob, model.residual_df)
        if continuous
        else 0 * DEVIATES,
        widening=widening,
        grids=model.table.grids,
        doubts=doubts,
    )


def _of_grids(model: Linearised, size: int) -> tuple[np.ndarray, tuple[OfProducts | OfLevels, ...]]:
    """How the mean of all centred terms moves with the dense coefficients; and each grid's part."""
    shares = model.sums.means / model.sums.means[0]
    means, doubts = np.r_[0, shares[1:size]], list[OfProducts | OfLevels]()
    for (index, term), patch, span, grid in model.gridded():
        if patch.sides:
            means[span] *= term.centred
            doubts.append(
                OfProducts(patch.sides[0], patch.sides[1], means[span].copy(), np.asarray(span.start))
            )
            continue
        own, absorbed = slice(span.start - size, span.stop - size), model.absorbed
        loadings, unit = -model.loadings[own], model.variance * model.excess
        mean = term.centred * shares[span] @ loadings
        means += mean
        deviation = np.full(2, np.nan)
        if not term.centred:
            passed, edf = (absorbed.information * absorbed.variances)[own], float(model.edf[index])
            deviation[0] = np.linalg.norm(grid.values / model.scale) / np.sqrt(max(edf, 1e-9))
            deviation[1] = (
                deviation[0] / np.sqrt(2 * passed @ passed * edf / passed.sum()) if edf > 0.5 else np.nan
            )
        doubts.append(
            OfLevels(loadings - mean, unit * absorbed.variances[own], unit * absorbed.alone[own], deviation)
        )
    # The loadings on the intercept were found before it was centred.
    return means, tuple(_recentred(own, means) if isinstance(own, OfLevels) else own for own in doubts)


def _recentred(levels: OfLevels, means: np.ndarray) -> OfLevels:
    first = levels.loadings[:, :1] / (1 + means[0])
    return levels._replace(loadings=levels.loadings - first * means)


def _noisy_levels(
    model: Linearised, u: np.ndarray, gram: np.ndarray, columns: list[slice]
) -> tuple[np.ndarray, np.ndarray]:
    """The log of the factor on each level's noise, and what that adds to the variance of the scores."""
    widening, added, rows = np.zeros(model.table.nodes.shape), np.zeros_like(gram), model.rows
    for index, (term, span) in enumerate(zip(model.terms, columns, strict=True)):
        if term.has_levels and term.width > 1 and model.fit.family is None:
            ratios = variance_ratios(rows.x[:, index].astype(np.intp), u, rows.count)
            sums = np.c_[gram[:, 0] - gram[:, span].sum(axis=1), gram[:, span]]  # over each level's rows
            added += sums * ((ratios - 1) / np.maximum(sums[0], 1e-9)) @ sums.T
            widening[index, : len(ratios)] = np.log(ratios) / 2
    return widening, added
