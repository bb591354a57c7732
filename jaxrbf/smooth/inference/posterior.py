"""The joint covariance of all terms: the M-estimator's sandwich, plus the penalty's prior for the bias."""

import numpy as np

from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.algebra.tables import TermTable
from jaxrbf.smooth.inference.dependence import variance_factors
from jaxrbf.smooth.inference.levels import variance_ratios
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.inference.shape import DEVIATES, departure
from jaxrbf.smooth.inference.significance import p_values
from jaxrbf.smooth.inference.terms import LevelErrors, TensorErrors
from jaxrbf.smooth.inference.uncertainty import Uncertainty
from jaxrbf.smooth.predictor import estimate_of

_LOOSENING = 0.01  # of the penalty, for a rougher fit that shows the bias
_BIAS_FACTOR = 2.5  # the rougher fit restores only a part of what smoothing takes off a corner


@one_blas_thread()
def infer(model: Linearised, u: np.ndarray) -> Uncertainty:
    """`u` is each row's standardised residual: the normal deviate that is as rare."""
    terms = model.terms
    basis = model.blocks.basis
    rows = model.rows
    system = model.reduced()
    u = u.clip(-1e6, 1e6)
    widening, noisy_levels = _noisy_levels(model, u, system.gram)
    system = system._replace(meat=system.meat + model.variance * model.excess * noisy_levels)
    correlation, factors = variance_factors(model)

    of_columns = np.full(len(model.penalty), factors.max())
    for span, factor in zip(model.spans, factors, strict=True):
        of_columns[span] = factor
    (means, others), inverse = _other_blocks(model), system.inverse.copy()
    inverse[0] += means @ inverse  # centring the terms moves their means into the intercept
    inverse *= np.sqrt(of_columns[: len(inverse), None])

    functions = basis.functions - np.r_[0, model.sums.means[1 : basis.size] / model.sums.means[0]][:, None]
    weaker = np.diag(_LOOSENING * model.penalty[: len(inverse)])
    rougher = np.linalg.solve(system.gram + weaker, system.target)
    rougher = basis._replace(functions=functions).table(np.r_[0, rougher[1 : basis.size]])
    has_bias = np.array([term.has_bandwidth for term in terms])[:, None]
    shape = (
        0 * DEVIATES
        if model.family.is_discrete
        else departure(u, rows.count, rows.count / rows.prob, model.residual_df)
    )
    return Uncertainty(
        nodes=model.solution.curves.predictor.nodes,
        functions=functions.T,
        owner=np.r_[-1, basis.owner[1:]],
        others=others,
        covariance=inverse @ (system.meat + np.diag(system.prior)) @ inverse.T,
        bias=_BIAS_FACTOR * has_bias * np.abs(rougher - estimate_of(model.solution, terms).tables[0]),
        unit=float(model.family.unit(model.solution.scale)),
        p_values=p_values(model, system, factors),
        residual_df=np.asarray(model.residual_df),
        correlation=correlation,
        departure=shape,
        widening=widening,
    )


def _other_blocks(model: Linearised) -> tuple[np.ndarray, tuple[TensorErrors | LevelErrors, ...]]:
    """How the mean of all centred terms moves with the dense coefficients; and each later block's errors."""
    shares, tables = model.sums.means / model.sums.means[0], model.solution.curves.predictor.tables
    means, tensors, levels = np.r_[0, shares[1 : model.blocks.dense]], [], []
    for (index, term), block, table in zip(model.terms.standalone, model.blocks.others, tables, strict=True):
        span = model.spans[index]
        if block.is_diagonal:
            errors = _level_errors(model, index, table)
            mean = term.is_centred * shares[span] @ errors.loadings
            means += mean
            levels.append(errors._replace(loadings=errors.loadings - mean))
        else:
            means[span] *= term.is_centred
            down, across = block.sides
            tensors.append(TensorErrors(table, down, across, means[span].copy(), np.asarray(span.start)))
    # The loadings on the intercept were found before it was centred.
    moved = means / (1 + means[0])
    return means, (*tensors, *(e._replace(loadings=e.loadings - e.loadings[:, :1] * moved) for e in levels))


def _level_errors(model: Linearised, term: int, table: TermTable) -> LevelErrors:
    absorbed, span, dense = model.absorbed, model.spans[term], model.blocks.dense
    levels, variance = slice(span.start - dense, span.stop - dense), model.variance * model.excess
    deviation = np.full(2, np.nan)
    if model.terms[term].is_random:
        each, edf = (absorbed.information * absorbed.variances)[levels], float(model.solution.edf[term])
        effects = table.values / model.family.unit(model.solution.scale)
        deviation[0] = np.linalg.norm(effects) / np.sqrt(max(edf, 1e-9))
        deviation[1] = deviation[0] / np.sqrt(2 * each @ each * edf / each.sum()) if edf > 0.5 else np.nan
    variances = variance * absorbed.variances[levels], variance * absorbed.conditional_variances[levels]
    return LevelErrors(table, -model.loadings[levels], *variances, deviation)


def _noisy_levels(model: Linearised, u: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of the factor on each level's noise, and what that adds to the variance of the scores."""
    widening, added, rows = np.zeros((len(model.terms), model.terms.nodes)), np.zeros_like(gram), model.rows
    for index, (term, span) in enumerate(zip(model.terms, model.spans, strict=True)):
        if term.has_levels and term.width > 1 and model.family.noise_may_vary:
            ratios = variance_ratios(rows.x[:, index].astype(np.intp), u, rows.count)
            sums = np.c_[gram[:, 0] - gram[:, span].sum(axis=1), gram[:, span]]  # over each level's rows
            added += sums * ((ratios - 1) / np.maximum(sums[0], 1e-9)) @ sums.T
            widening[index, : len(ratios)] = np.log(ratios) / 2
    return widening, added
