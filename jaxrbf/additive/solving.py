"""From a checked sample to a fitted model: the one place where the estimator calls the core."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxrbf.additive.checks import check_sample, check_solution
from jaxrbf.additive.family_training import FamilyTraining
from jaxrbf.additive.model import Facts, Model, TermResults
from jaxrbf.additive.training import Training
from jaxrbf.data.design import Part
from jaxrbf.data.inputs import prepare
from jaxrbf.data.options import Options, per_term
from jaxrbf.data.sample import CheckedData, by_term
from jaxrbf.problem import Solution
from jaxrbf.runtime.backends import has_accelerator, in_float64, leafwise
from jaxrbf.smooth.families.exponential import ExponentialFamily
from jaxrbf.tuning.methods import method
from jaxrbf.tuning.solving import solve_problem

# Rows x terms from which a GPU, if there is one, takes the passes. On a CPU, NumPy's are faster.
_GPU_CELLS = 20_000_000
_NO_NOISE = 1e-12  # the scale of a constant response, as a share of it


def solve_sample(
    sample: CheckedData,
    options: Options,
    bandwidth: Any,
    degree: Any,
    warp: Any,
    dtype: str,
    backend: str,
    classifies: bool,
) -> Training:
    terms = sample.design.parts[: sample.design.shown]
    curves = [j for j, term in enumerate(terms) if term.traits.has_bandwidth]
    if constant := sample.constant:
        sample = replace(sample, design=sample.design.with_constants(constant))
        terms = sample.design.parts[: sample.design.shown]
    options = replace(options, family=sample.family)
    check_sample(sample, options)
    options = replace(
        options,
        terms=sample.design,
        degree=_per_term("degree", degree, terms, curves, unused=1),
        warp=_per_term("warp", warp, terms, curves, unused=0),
    )
    plain = options.is_gaussian and all(not term.traits.is_offset for term in terms)
    if plain and options.scale is None and sample.y[0] == sample.y[-1] and not np.ptp(sample.y):
        options = replace(options, scale=_NO_NOISE * (abs(sample.y[0]) or 1))
    bandwidth, chosen = _bandwidth(bandwidth, terms, curves), method(options.method)
    if backend == "auto":
        backend = "jax" if sample.x.size >= _GPU_CELLS and has_accelerator() else chosen.backends[0]
    if backend not in chosen.backends:
        raise ValueError(f"method={options.method!r} runs only in JAX: leave backend at 'auto'.")
    problem = prepare(sample.x, sample.y, options, sample.count, sample.prob, np.dtype(dtype))
    with _device(backend == "jax") as device:
        solution: Solution = leafwise(np.asarray, solve_problem(problem, bandwidth, backend))
    check_solution(sample, solution, options)
    facts = Facts(
        response=sample.response,
        method=options.method,
        loss=options.loss,
        tuning=options.constant,
        dtype=dtype,
        device=device if backend == "jax" else "cpu",
        n_rows=len(sample.y),
        n_dropped=sample.dropped,
        gaps=sample.gaps,
        n_iter=int(solution.n_iter),
        converged=bool(solution.converged),
        transform=sample.transform,
        family=sample.family,
        labels=sample.outcomes,
        classifies=classifies,
    )
    model = Model(
        facts=facts,
        features=sample.features,
        columns=sample.columns,
        design=sample.design,
        limits=sample.limits,
        origin=problem.x_origin.sum(axis=0, dtype=np.float64),
        intercept=problem.y_origin + float(solution.intercept),
        scale=float(solution.scale),
        smoothness=TermResults(
            *(getattr(solution, name)[: len(terms)].astype(np.float64) for name in TermResults._fields)
        ),
        curves=chosen.on_host(solution.curves),
        family=leafwise(in_float64, solution.curves.family),
    )
    covariates = None if sample.design.is_plain else np.array(sample.x)
    y = sample.y.copy()
    return (FamilyTraining if isinstance(model.family, ExponentialFamily) else Training)(
        model,
        problem,
        solution,
        y,
        y if sample.observed is sample.y else sample.observed.copy(),
        sample.labels,
        covariates,
    )


@contextmanager
def _device(with_jax: bool) -> Iterator[str]:
    """Allow JAX double precision, if it is needed at all, and name its device."""
    if not with_jax:
        yield "cpu"
        return
    import jax

    with jax.enable_x64(True):
        yield next(iter(jax.device_put(0).devices())).device_kind


def _bandwidth(bandwidth: Any, terms: Sequence[Part], curves: list[int]) -> Any:
    if isinstance(bandwidth, str):
        return bandwidth
    values = _per_term("bandwidth", bandwidth, terms, curves, unused=1)
    for term, value in zip(terms, values, strict=True):
        if not 0 < value < np.inf:
            raise ValueError(f"The bandwidth of {term.name!r} must be a positive number, not {value:g}.")
    return values


def _per_term(parameter: str, value: Any, terms: Sequence[Part], curves: list[int], unused: float) -> Any:
    """One number per term, from one for all, one for each, one for each smooth term, or a dict.

    `curves` are the terms that were asked to be smooth, even if their covariate has proved constant.
    """
    if isinstance(value, str):
        return value
    names = [term.name for term in terms]
    smooth = [j for j, term in enumerate(terms) if term.traits.has_bandwidth]
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and value.index.dtype.kind == "O"):
        given = by_term(parameter, dict(value), names)
        if missing := [names[j] for j in smooth if j not in given]:
            raise ValueError(f"{parameter} has no value for {missing[0]!r}: give one for every smooth term.")
        value = [given.get(j, unused) for j in range(len(names))]
    values = np.full(len(names), float(unused))
    if np.ndim(value) == 1 and len(value) == len(curves):
        values[smooth] = per_term(parameter, value, len(curves))[np.isin(curves, smooth)]
    else:
        values[smooth] = per_term(parameter, value, len(names))[smooth]
    return values.tolist()
