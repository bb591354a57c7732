"""From a checked sample to a fitted model: the one place where the estimator calls the core."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrbf.additive import arrays
from jaxrbf.additive.checks import check_sample, check_solution
from jaxrbf.additive.model import Facts, Model
from jaxrbf.additive.training import Training
from jaxrbf.data.columns import Column
from jaxrbf.data.inputs import prepare
from jaxrbf.data.options import Options, per_term
from jaxrbf.data.sample import Sample, by_term
from jaxrbf.noise import solve_with_noise
from jaxrbf.tuning.choice import choose_bandwidth


def solve_sample(
    sample: Sample, options: Options, bandwidth: Any, degree: Any, warp: Any, dtype: str
) -> Training:
    columns = sample.columns
    check_sample(sample, options)
    options = replace(
        options,
        terms=[column.kind for column in columns],
        degree=_per_term("degree", degree, columns, unused=1),
        warp=_per_term("warp", warp, columns, unused=0),
    )
    bandwidth = _bandwidth(bandwidth, columns)
    with jax.enable_x64(True):
        problem = prepare(sample.x, sample.y, options, sample.count, sample.prob, dtype)
        tuning = problem.settings(bandwidth_given=False).tuning
        if isinstance(bandwidth, str) and bandwidth != "auto":
            bandwidth = choose_bandwidth(problem, bandwidth, progress=True)
        if options.method == "smooth":
            problem, solution, noise = solve_with_noise(problem, bandwidth)
        else:
            solution, noise = arrays.solve(problem, bandwidth), None
    device = next(iter(solution.scale.devices())).device_kind
    rows, solution, noise = jax.tree.map(np.asarray, (problem.rows, solution, noise))
    check_solution(sample, solution, options)
    facts = Facts(
        sample.response,
        options.method,
        options.loss,
        tuning,
        dtype,
        device,
        len(sample.y),
        sample.dropped,
        sample.gaps,
    )
    intercept = problem.y_origin + float(solution.intercept)
    model = Model(facts, columns, sample.limits, problem.x_origin, intercept, solution, noise)
    return Training(model, replace(problem, rows=rows), sample.y.copy(), sample.labels)


def _bandwidth(bandwidth: Any, columns: Sequence[Column]) -> Any:
    if isinstance(bandwidth, str):
        return bandwidth
    values = _per_term("bandwidth", bandwidth, columns, unused=1)
    for column, value in zip(columns, values, strict=True):
        if not 0 < value < np.inf:
            raise ValueError(f"The bandwidth of {column.name!r} must be a positive number, not {value:g}.")
    return values


def _per_term(parameter: str, value: Any, columns: Sequence[Column], unused: float) -> Any:
    """One number per term, from one for all, one for each, one for each smooth term, or a dict."""
    if isinstance(value, str):
        return value
    names = [column.name for column in columns]
    smooth = [j for j, column in enumerate(columns) if column.kind == "smooth"]
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and value.index.dtype.kind == "O"):
        given = by_term(parameter, dict(value), names)
        if missing := [names[j] for j in smooth if j not in given]:
            raise ValueError(f"{parameter} has no value for {missing[0]!r}: give one for every smooth term.")
        value = [given.get(j, unused) for j in range(len(names))]
    values = np.full(len(names), float(unused))
    if np.ndim(value) == 1 and len(value) == len(smooth):
        values[smooth] = per_term(parameter, value, len(smooth))
    else:
        values[smooth] = per_term(parameter, value, len(names))[smooth]
    return values.tolist()
