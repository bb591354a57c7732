"""The joint covariance of all terms: the M-estimator's sandwich, plus the penalty's prior for the bias."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxrbf.core.losses import LOSSES, normal_mean
from jaxrbf.core.problem import Rows, Settings, Solution
from jaxrbf.inference.priors import term_prior
from jaxrbf.inference.significance import p_value
from jaxrbf.inference.uncertainty import Uncertainty, read, spans
from jaxrbf.inputs import Problem

_BLOCK_VALUES = 2**20
_LOOSENING = 0.01  # of the penalty, for a rougher fit that shows the bias
_BIAS_FACTOR = 2.5  # the rougher fit restores only a part of what smoothing takes off a corner
_RIDGE = 1e-10  # where rows say nothing about a function, its band is wide and not undefined


class _Sums(NamedTuple):
    """Over the rows, with b the functions, w the robustness weights and i the information."""

    means: Float[np.ndarray, "columns"]  # count b
    gram: Float[np.ndarray, "columns columns"]  # i w b b'
    meat: Float[np.ndarray, "columns columns"]  # i w b b' / prob
    signal: Float[np.ndarray, "columns"]  # i w b fitted
    pull: Float[np.ndarray, "columns"]  # i noise psi b
    information: float
    curvature: float  # i psi'
    square: float  # i psi^2


def infer(problem: Problem, solution: Solution) -> Uncertainty:
    settings = problem.settings(bandwidth_given=False)
    rows, fit = jax.tree.map(np.asarray, (problem.rows, solution))
    used = rows.count > 0
    priors = [
        term_prior(fit, term, kind, rows.x[used, term], settings.resolution)
        for term, kind in enumerate(settings.kinds)
    ]
    functions = np.hstack([np.ones_like(priors[0].functions[:, :1]), *(prior.functions for prior in priors)])
    owner = np.repeat(np.arange(-1, len(priors)), [1, *(len(prior.penalty) for prior in priors)])
    blocks = _blocks(rows, max(1024, _BLOCK_VALUES // len(owner)))
    parts = (_block_sums(block, fit, functions, owner, settings) for block in blocks)
    sums = reduce(partial(jax.tree.map, np.add), parts)

    # Each row's own psi' and psi^2 are noisy, so their means are shared out by the smoother w.
    count, weight = sums.means[0], sums.gram[0, 0]
    residual_df = max(count - 1 - float(fit.edf.sum()), 1)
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
    functions, is_smooth = functions - means, np.array(settings.kinds) == "smooth"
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


def _blocks(rows: Rows, size: int) -> Iterator[Any]:
    for start in range(0, len(rows.y), size):
        used = start + np.flatnonzero(rows.count[start : start + size] > 0)
        yield Rows(*(np.asarray(column[used], np.float64) for column in rows))  # type: ignore[arg-type]


def _block_sums(rows: Any, fit: Any, functions: np.ndarray, owner: np.ndarray, settings: Settings) -> _Sums:
    b, fitted, count = np.ones((len(rows.y), len(owner))), np.zeros(len(rows.y)), rows.count
    for term, span in enumerate(spans(owner)):
        table = np.column_stack([functions[:, span], fit.curves.values[term]])
        values = read(fit.curves.nodes[term].astype(float), table, rows.x[:, term])
        b[:, span], fitted = values[:, :-1], fitted + values[:, -1]
        if settings.kinds[term] == "linear":  # the fit set its stranded rows aside
            count = count * (np.abs(values[:, 0] - 0.5) < 0.501)
    b[count == 0] = 0
    loss = LOSSES[settings.loss]
    with np.errstate(over="ignore"):
        u = np.clip((rows.y - fit.intercept - fitted) / (fit.scale * rows.noise), -1e100, 1e100)
    weight, information = loss.weight(u, settings.tuning), count / rows.prob / rows.noise**2
    weighted = b.T * (information * weight)
    gram = weighted @ b
    return _Sums(
        means=count @ b,
        gram=gram,
        meat=gram if np.all(rows.prob == 1) else (weighted / rows.prob) @ b,
        signal=weighted @ np.where(count > 0, fitted / fit.scale, 0),
        pull=weighted @ (u * rows.noise),
        information=information.sum(),
        curvature=information @ loss.curvature(u, settings.tuning),
        square=information @ (weight * u) ** 2,
    )
