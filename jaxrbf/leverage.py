"""A robust line leaves out the rows beyond a long gap. Those that turn out to lie on it are taken back."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxrbf.additive.arrays import evaluate
from jaxrbf.core.smooth.design import is_stranded
from jaxrbf.data.inputs import Problem
from jaxrbf.data.problem import Solution
from jaxrbf.resolution import solve_finely

_AGREEING = 2.5  # standard errors of prediction


def solve_with_far_rows(problem: Problem, bandwidth: Any) -> tuple[Problem, Solution]:
    solution: Any
    problem, solution = solve_finely(problem, bandwidth)
    settings, stranded = problem.settings(bandwidth_given=False), np.asarray(solution.curves.stranded)
    lines = [term for term, kind in enumerate(settings.kinds) if kind == "linear" and stranded[term] > 0]
    if not lines or settings.loss == "squared":
        return problem, solution
    trusted = tuple(term for term in lines if _far_rows_agree(problem, solution, term))
    return solve_finely(replace(problem, trusted=trusted), bandwidth) if trusted else (problem, solution)


def _far_rows_agree(problem: Problem, solution: Any, term: int) -> bool:
    """Most of them must, and so must the farthest, since the line will pass through that one."""
    rows, curves = problem.rows, solution.curves
    x, count = np.asarray(rows.x, float)[:, term], np.asarray(rows.count)
    z = np.interp(x, curves.nodes[term], curves.coordinate[term])
    far = is_stranded(z) & (count > 0)
    if not far.any():
        return False
    near = count * ~far
    distance = np.abs(z - np.average(z, weights=near))
    error = float(solution.scale) * np.hypot(1, distance[far] / np.linalg.norm(distance * np.sqrt(near)))
    residuals = np.asarray(rows.y - solution.intercept - evaluate(curves, rows.x).sum(axis=1))
    agree = np.abs(residuals[far]) < _AGREEING * error
    return all(
        np.average(agree[part], weights=count[far][part]) > 0.5 for part in (error > 0, error == error.max())
    )
