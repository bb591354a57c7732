"""The searches behind bandwidth="loo" and bandwidth="gradient"."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import check_choice
from jaxrbf.tuning.candidates import (
    LOOSE,
    MULTIPLES,
    deviations,
    is_smooth,
    progress_bar,
    require_values,
    validations,
    without_isolated,
)
from jaxrbf.tuning.gradient import descend
from jaxrbf.tuning.splitting import split
from jaxrbf.tuning.validation import Folds

_PRODUCT_SIZE = 216_000  # candidates x rows, up to which a grid of three terms at most is searched whole

Candidate = tuple[float, ...]  # a multiple of each covariate's standard deviation


def choose_bandwidth(problem: Problem, how: str, progress: bool) -> np.ndarray:
    """One bandwidth per term, in the covariates' units."""
    check_choice("A bandwidth that is not a number", how, ("auto", "loo", "gradient"))
    require_values(problem, f"The search behind bandwidth={how!r}")
    if not is_smooth(problem).any():
        return deviations(problem)
    tol, max_iter = max(problem.options.tol, LOOSE["tol"]), min(problem.options.max_iter, LOOSE["max_iter"])
    problem = replace(problem, options=replace(problem.options, tol=tol, max_iter=max_iter))
    folds = split(problem, "auto")
    return (
        descend(problem, folds, progress).bandwidth
        if how == "gradient"
        else _on_grid(problem, folds, progress)
    )


def _on_grid(problem: Problem, folds: Folds, progress: bool) -> np.ndarray:
    unit, smooth = deviations(problem), is_smooth(problem)
    # The widest come first, and so win a tie.
    choices = [tuple(MULTIPLES[::-1]) if searched else (1.0,) for searched in smooth]
    size = len(MULTIPLES) ** int(smooth.sum())
    whole = smooth.sum() <= 3 and size * problem.size <= _PRODUCT_SIZE
    widest = tuple(multiples[0] for multiples in choices)
    scores: dict[Candidate, float] = {}

    with progress_bar(size if whole else None, "candidates", progress) as bar:
        first = jax.tree.map(
            lambda field: field[0], next(validations(problem, folds, unit[None] * widest, bar))
        )
        folds = without_isolated(folds, first)

        def best_of(candidates: Sequence[Candidate]) -> Candidate:
            if new := [candidate for candidate in candidates if candidate not in scores]:
                chunks = validations(problem, folds, unit * np.array(new), bar)
                scores.update(zip(new, np.concatenate([chunk.score for chunk in chunks]), strict=True))
            return min(candidates, key=scores.__getitem__)

        best = (
            best_of(list(itertools.product(*choices))) if whole else _term_by_term(best_of, choices, widest)
        )
    return unit * best


def _term_by_term(
    best_of: Callable[[Sequence[Candidate]], Candidate], choices: Sequence[Sequence[float]], best: Candidate
) -> Candidate:
    """Vary one bandwidth at a time, until a whole round changes none."""
    while True:
        before = best
        for term, multiples in enumerate(choices):
            best = best_of(
                [best, *((*best[:term], each, *best[term + 1 :]) for each in multiples if each != best[term])]
            )
        if best == before:
            return best
