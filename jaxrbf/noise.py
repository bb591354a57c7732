"""Noise that varies with the covariates: where the data show it, the log of the scale is additive too.

The root of a normal residual's size is itself nearly normal, and an outlier's is still an outlier. So each
scoring step for the log of the scale is an ordinary robust fit to a working response.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.special import gamma, ndtri

from jaxrbf.additive.arrays import solve
from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import Options
from jaxrbf.data.problem import Curves, Rows, Solution
from jaxrbf.leverage import solve_with_far_rows

_LEVEL = 0.005  # the chance of taking constant noise for varying
_MEAN_ROOT = float(2**0.25 * gamma(0.75) / np.sqrt(np.pi))  # of a standard normal's size
_LARGEST_ROOT = 3.7  # plainly an outlier, yet a group far noisier than the rest piles up here and is followed
_WIDEST = float(np.log(30))  # no row's scale is further than this from the typical one
_SETTLED = 0.002  # root mean square change in the log of the scale
_MAX_ROUNDS = 8


def relative_noise(curves: Curves, x: Float[Array, "points terms"]) -> Float[Array, "points"]:
    """Each point's scale over the typical one."""
    return jnp.exp(jnp.clip(curves.components(x).sum(axis=1), -_WIDEST, _WIDEST))


def solve_with_noise(problem: Problem, bandwidth: Any) -> tuple[Problem, Solution, Curves | None]:
    """The problem with its rows' noise filled in, its solution, and the noise's curves if it varies."""
    solution: Any
    problem, solution = solve_with_far_rows(problem, bandwidth)
    options, uneven = problem.options, np.asarray(solution.curves.uneven)
    if options.scale is not None or options.loss == "squared" or uneven.max() <= -ndtri(_LEVEL / len(uneven)):
        return _with_slack(problem, solution), solution, None
    curves, most_edf = None, np.inf
    for _ in range(_MAX_ROUNDS):
        working = _working_rows(problem.rows, solution)
        renewed = solve(replace(problem, rows=working, options=Options(terms=options.terms)), "auto").curves
        noise, change = _renewed(problem.rows, renewed)
        reweighted = replace(problem, rows=problem.rows._replace(noise=noise))
        refit = solve(reweighted, bandwidth)
        # A curve that passes through a few rows makes them look quiet, and so bends toward them further.
        if (edf := np.sum(np.asarray(refit.edf))) > most_edf:
            break
        problem, solution, curves, most_edf = reweighted, refit, renewed, min(most_edf, 1.25 * edf + 5)
        if change < _SETTLED:
            break
    return _with_slack(problem, solution), solution, curves


def _with_slack(problem: Problem, solution: Any) -> Problem:
    """With the scales by which the fit judged its rows."""
    if not np.asarray(solution.curves.slack).any():
        return problem
    return replace(problem, rows=problem.rows._replace(noise=_widened(problem.rows, solution)))


@jax.jit
def _widened(rows: Rows, solution: Any) -> Float[Array, "rows"]:
    return rows.noise + solution.curves.slack_at(rows.x) / solution.scale


@jax.jit
def _working_rows(rows: Rows, solution: Solution) -> Rows:
    residual = rows.y - solution.intercept - solution.curves.components(rows.x).sum(axis=1)
    root = jnp.sqrt(jnp.abs(residual) / (solution.scale * _widened(rows, solution)))
    y = jnp.log(rows.noise) + 2 * (jnp.minimum(root, _LARGEST_ROOT) / _MEAN_ROOT - 1)
    return rows._replace(y=jnp.where(rows.count > 0, y, 0), noise=jnp.ones_like(y))


@jax.jit
def _renewed(rows: Rows, curves: Curves) -> tuple[Float[Array, "rows"], Float[Array, ""]]:
    noise = relative_noise(curves, rows.x)
    return noise, jnp.sqrt(jnp.average(jnp.log(noise / rows.noise) ** 2, weights=rows.count))
