"""The joint covariance of all terms: the M-estimator's sandwich, plus the penalty's prior for the bias."""

from operator import itemgetter
from typing import Any

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.data.problem import Rows
from jaxrbf.runtime.backends import leafwise
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.inference.significance import p_value
from jaxrbf.smooth.inference.sums import row_sums
from jaxrbf.smooth.inference.uncertainty import Uncertainty, spans
from jaxrbf.smooth.system import with_constant
from jaxrbf.smooth.tables import Basis
from jaxrbf.smooth.terms import Terms, terms_of
from jaxrbf.smooth.terms.term import Shape
from jaxrbf.smooth.weighing import Tables

_LOOSENING = 0.01  # of the penalty, for a rougher fit that shows the bias
_BIAS_FACTOR = 2.5  # the rougher fit restores only a part of what smoothing takes off a corner
_CHOSEN = 1.4  # a curve's degrees of freedom count this much, for its smoothness was chosen to fit
_RIDGE = 1e-10  # where rows say nothing about a function, its band is wide and not undefined


@one_blas_thread()
def infer(problem: Problem, solution: Any) -> Uncertainty:
    settings, controls = problem.settings(bandwidth_given=False), problem.controls
    solution = leafwise(lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, solution)
    terms, table, scale = terms_of(settings), solution.curves.table, float(solution.scale)
    basis, curves, slack = _loose_basis(terms, solution), table.values / scale, table.slack / scale
    uneven = table.log_noise.any() | slack.any()
    fit = Tables(curves, table.log_noise, slack, uneven, 1.0, 0, float(controls.tuning))
    with np.errstate(over="ignore"):
        (x, y, count, prob), repeats = problem.rows, solution.curves.repeats
        rows = Rows(x, (y - solution.intercept) / scale, count / repeats, prob / repeats)
    sums = row_sums(rows, table.nodes, fit, solution.curves.trusted, basis, settings.loss)
    owner = np.r_[-1, basis.owner[1:]]

    # Each row's own psi' and psi^2 are noisy, so their means are shared out by the smoother w.
    count, weight = sums.means[0], sums.gram[0, 0]
    is_smooth = np.array([term.grows for term in terms])
    residual_df = max(count - 1 - float(solution.edf @ np.where(is_smooth, _CHOSEN, 1)), 1)
    curvature = max(sums.curvature / weight, 0.3 * float(controls.stiffness))
    variance = sums.square / weight / curvature**2 * count / residual_df
    penalty = sums.information * (basis.penalty * controls.stiffness / curvature + _RIDGE)
    inverse = np.linalg.inv(sums.gram + np.diag(penalty))
    meat = variance * sums.meat
    prior = variance * penalty * sums.meat[0, 0] / weight
    target = sums.signal + sums.score / curvature
    estimate, loose = inverse @ target, np.linalg.solve(sums.gram + np.diag(_LOOSENING * penalty), target)

    p_values = []
    for span, nested in zip(spans(owner), is_smooth, strict=True):
        # The term's score, and its covariance, once all other terms have been fitted.
        own = np.linalg.inv(inverse[span, span])
        adjusted = inverse[:, span] @ own
        others = np.where(owner == owner[span.start], 0, prior)
        spread = adjusted.T @ (meat @ adjusted + others[:, None] * adjusted)
        p_values.append(p_value(own @ estimate[span], spread, 1e3 * _RIDGE * meat[0, 0], residual_df, nested))

    means = np.r_[0, sums.means[1:] / count]
    inverse[0] += means @ inverse  # centring the curves moves their means into the intercept
    centred = basis._replace(functions=basis.functions - means[:, None], owner=owner)
    return Uncertainty(
        nodes=table.nodes,
        functions=centred.functions.T,
        owner=owner,
        covariance=inverse @ (meat + np.diag(prior)) @ inverse.T,
        bias=_BIAS_FACTOR * np.abs(centred.tables(loose, len(terms)) - curves) * is_smooth[:, None],
        scale=scale,
        p_values=np.array(p_values),
        residual_df=np.asarray(residual_df),
    )


def _loose_basis(terms: Terms, solution: Any) -> Basis:
    """With each term's functions together, in the order of the terms."""
    curves = solution.curves
    shape = Shape(solution.bandwidth / curves.axes.width, solution.degree, 0 * solution.degree)
    basis = terms.basis(lambda term, *own: term.loose(*own), curves.axes, shape, curves.density)
    used = basis.functions.any(axis=1)
    order = np.flatnonzero(used | ~np.isin(basis.owner, basis.owner[used]))  # every term keeps some
    return with_constant(leafwise(itemgetter(order[np.argsort(basis.owner[order], kind="stable")]), basis))
