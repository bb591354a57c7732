"""The joint covariance of all terms: the M-estimator's sandwich, plus the penalty's prior for the bias."""

import jax
import numpy as np

from jaxrbf.core.smooth.design import is_kind
from jaxrbf.data.inputs import Problem
from jaxrbf.data.problem import Solution
from jaxrbf.inference.priors import term_prior
from jaxrbf.inference.significance import p_value
from jaxrbf.inference.sums import row_sums
from jaxrbf.inference.uncertainty import Uncertainty, spans
from jaxrbf.robust.losses import LOSSES, normal_mean

_LOOSENING = 0.01  # of the penalty, for a rougher fit that shows the bias
_BIAS_FACTOR = 2.5  # the rougher fit restores only a part of what smoothing takes off a corner
_CHOSEN = 1.4  # a curve's degrees of freedom count this much, for its smoothness was chosen to fit
_RIDGE = 1e-10  # where rows say nothing about a function, its band is wide and not undefined


def infer(problem: Problem, solution: Solution) -> Uncertainty:
    settings = problem.settings(bandwidth_given=False)
    rows, fit = jax.tree.map(np.asarray, (problem.rows, solution))
    priors = [
        term_prior(fit, term, kind, rows.x[:, term], rows.count, settings.resolution)
        for term, kind in enumerate(settings.kinds)
    ]
    functions = np.hstack([np.ones_like(priors[0].functions[:, :1]), *(prior.functions for prior in priors)])
    owner = np.repeat(np.arange(-1, len(priors)), [1, *(len(prior.penalty) for prior in priors)])
    sums = row_sums(rows, fit, functions, owner, settings)

    # Each row's own psi' and psi^2 are noisy, so their means are shared out by the smoother w.
    count, weight = sums.means[0], sums.gram[0, 0]
    is_smooth = is_kind(settings, "smooth")
    residual_df = max(count - 1 - float(fit.edf @ np.where(is_smooth, _CHOSEN, 1)), 1)
    stiffness = normal_mean(LOSSES[settings.loss].curvature, settings.tuning)
    curvature = max(sums.curvature / weight, 0.3 * stiffness)
    variance = sums.square / weight / curvature**2 * count / residual_df
    penalty = np.concatenate([[0], *(prior.penalty for prior in priors)]) * stiffness / curvature
    penalty = sums.information * (penalty + _RIDGE)
    inverse = np.linalg.inv(sums.gram + np.diag(penalty))
    meat = variance * sums.meat
    prior = variance * penalty * sums.meat[0, 0] / weight
    target = sums.signal + sums.pull / curvature
    estimate, loose = inverse @ target, np.linalg.solve(sums.gram + np.diag(_LOOSENING * penalty), target)

    p_values = []
    for span, kind in zip(spans(owner), settings.kinds, strict=True):
        # The term's score, and its covariance, once all other terms have been fitted.
        own = np.linalg.inv(inverse[span, span])
        adjusted = inverse[:, span] @ own
        others = np.where(owner == owner[span.start], 0, prior)
        spread = adjusted.T @ (meat @ adjusted + others[:, None] * adjusted)
        floor = 1e3 * _RIDGE * meat[0, 0]
        p_values.append(p_value(own @ estimate[span], spread, floor, residual_df, nested=kind == "smooth"))

    means = np.r_[0, sums.means[1:] / count]
    inverse[0] += means @ inverse  # centring the curves moves their means into the intercept
    functions = functions - means
    rougher = np.array([functions[:, span] @ loose[span] for span in spans(owner)])
    return Uncertainty(
        nodes=fit.curves.nodes.astype(float),
        functions=functions,
        owner=owner,
        covariance=inverse @ (meat + np.diag(prior)) @ inverse.T,
        bias=_BIAS_FACTOR * np.abs(rougher - fit.curves.values / fit.scale) * is_smooth[:, None],
        scale=np.asarray(fit.scale, np.float64),
        p_values=np.array(p_values),
        residual_df=np.asarray(residual_df),
    )
