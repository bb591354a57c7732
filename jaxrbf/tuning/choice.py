"""The searches behind bandwidth="loo" and bandwidth="gradient"."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import check_choice
from jaxrbf.problem import Solution
from jaxrbf.smooth.inference.sampling import equal_rows
from jaxrbf.smooth.predictor import FittedTerms
from jaxrbf.smooth.terms.term import WIDE
from jaxrbf.tuning.candidates import (
    LOOSE,
    MULTIPLES,
    SHRINKAGE,
    backend_for,
    deviations,
    is_smooth,
    progress_bar,
    require_values,
    validations,
    without_isolated,
)
from jaxrbf.tuning.gradient import descend
from jaxrbf.tuning.methods import method
from jaxrbf.tuning.splitting import split
from jaxrbf.tuning.validation import Folds

_AROUND = 2 ** np.array([-1, -0.5, 0, 0.5, 1])  # multiples of an automatic bandwidth
_BEYOND, _FURTHEST = 2 ** np.array([0.5, 1, 1.5]), 64  # past the grid's edge, at a time and in all
_PRODUCT_SIZE = 216_000  # candidates x rows, up to which a grid of three terms at most is searched whole
_CONFIRMED = 6

Candidate = tuple[float, ...]  # a multiple of each covariate's unit
Ranking = Callable[[Sequence[Candidate]], list[tuple[float, Candidate]]]


def choose_bandwidth(problem: Problem, how: str, backend: str) -> tuple[Problem, np.ndarray]:
    """The problem with the degrees and warps of the search, and one bandwidth per term."""
    check_choice("A bandwidth that is not a number", how, ("auto", "loo", "gradient"))
    require_values(problem, f"The search behind bandwidth={how!r}")
    chosen, searched, start, scales = method(problem.options.method), is_smooth(problem), None, None
    backend = backend if backend == "numpy" else backend_for(problem, rows=0)
    if chosen.automatic:
        solution: Solution[FittedTerms] = chosen.run(problem, None, backend)
        # Rounded, since a warp comes back in the rows' precision.
        warp = np.asarray(solution.warp, float).round(6)
        problem = problem.with_options(degree=np.asarray(solution.degree), warp=warp)
        start = np.asarray(solution.bandwidth, float)
        searched &= start < WIDE / 2 * np.asarray(solution.curves.axes.width)
    if not searched.any():
        return problem, deviations(problem) if start is None else start

    tol, max_iter = max(problem.options.tol, LOOSE["tol"]), min(problem.options.max_iter, LOOSE["max_iter"])
    loose = problem.with_options(tol=tol, max_iter=max_iter)
    if chosen.automatic and solution.curves.design_effect > 1:
        loose = _merged(loose)
    loose = loose if backend == "numpy" else loose.padded(chosen.padded_size(problem.size))
    if chosen.automatic and problem.options.is_gaussian:
        scales = np.asarray(solution.curves.noise(loose.rows.x, solution.scale).total, loose.rows.y.dtype)
    folds = split(loose, "auto")._replace(scales=scales)
    if how == "gradient":
        return problem, descend(loose, folds, True, start, searched=searched, backend=backend).bandwidth
    return problem, _on_grid(loose, folds, start, searched, backend)


def _merged(problem: Problem) -> Problem:
    """With the first of equal rows standing for all, since copies would predict one another."""
    x, y, count, prob = map(np.asarray, problem.rows[:4])
    first, same = equal_rows(x, y, prob)
    merged = np.bincount(first[same], count, len(count)).astype(count.dtype)
    return replace(problem, rows=problem.rows._replace(count=merged))


def _on_grid(
    problem: Problem, folds: Folds, start: np.ndarray | None, searched: np.ndarray, backend: str
) -> np.ndarray:
    """Approximate scores screen the candidates. If `folds` are exact, they decide among the best few."""
    unit, multiples = (deviations(problem), MULTIPLES) if start is None else (start, _AROUND)
    choices = [tuple(multiples[::-1]) if varies else (1.0,) for varies in searched]  # the widest wins a tie
    size = len(multiples) ** int(searched.sum())
    whole = start is None and searched.sum() <= 3 and size * problem.size <= _PRODUCT_SIZE
    first = tuple(each[0] if start is None else 1.0 for each in choices)
    scores: dict[Candidate, float] = {}
    rows = np.count_nonzero(folds.label >= 0)

    with progress_bar(None, "candidates", True) as bar:
        quick = split(problem, "approximate")._replace(scales=folds.scales)
        quick = without_isolated(
            quick, validations(problem, quick, unit[None] * first, bar, backend).predictions[0]
        )

        def ranked(candidates: Sequence[Candidate]) -> list[tuple[float, Candidate]]:
            if new := [candidate for candidate in candidates if candidate not in scores]:
                found = validations(problem, quick, unit * np.array(new), bar, backend)
                penalty = (start is not None) * SHRINKAGE / rows * np.sum(np.log(new) ** 2, axis=1)
                scores.update(zip(new, (found.score * np.exp(penalty)).tolist(), strict=True))
            return sorted(((scores[tried], tried) for tried in candidates), key=lambda pair: pair[0])

        best = ranked(list(itertools.product(*choices)))[0][1] if whole else first
        best = _term_by_term(ranked, choices, best, clear=rows**-0.5)
        if folds.numbers is None:
            return unit * best
        allowed = [
            tried for tried in scores if all(m in among for m, among in zip(tried, choices, strict=True))
        ]
        few = unit * np.array([tried for _, tried in ranked(allowed)[:_CONFIRMED]])
        exact = folds._replace(label=np.where(quick.label < 0, -1, folds.label))
        return few[validations(problem, exact, few, bar, backend).score.argmin()]


def _term_by_term(
    ranked: Ranking, choices: list[tuple[float, ...]], best: Candidate, clear: float
) -> Candidate:
    """Vary one bandwidth at a time, until a whole round changes none.

    At an edge, a term's `choices` gain the multiples beyond it if one lowers the score by the share `clear`.
    """

    def varied(term: int, multiples: Sequence[float]) -> list[tuple[float, Candidate]]:
        return ranked([best, *((*best[:term], each, *best[term + 1 :]) for each in multiples)])

    while True:
        before = best
        for term, grid in enumerate(choices):
            score, best = varied(term, grid)[0]
            at = best[term]
            if len(grid) > 1 and at in (grid[0], grid[-1]) and 1 / _FURTHEST < at < _FURTHEST:
                beyond = tuple(at * _BEYOND if at == grid[0] else at / _BEYOND)
                if (further := varied(term, beyond)[0])[0] < (1 - clear) * score:
                    choices[term], best = tuple(sorted(grid + beyond, reverse=True)), further[1]
        if best == before:
            return best
