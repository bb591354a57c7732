"""A fit as a weighted linear model, in a basis and with a penalty that allow for a rougher truth."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Controls, Rows, Settings, Solution
from jaxrbf.runtime.backends import in_float64, leafwise
from jaxrbf.runtime.blocks import over_blocks, slices
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.algebra.blocks import Basis, Blocks, TermBlock
from jaxrbf.smooth.algebra.levels import Absorbed
from jaxrbf.smooth.algebra.matrix import BINNED_ROWS, model_matrix
from jaxrbf.smooth.algebra.system import Normal
from jaxrbf.smooth.inference.sampling import Excess, sampling_weights
from jaxrbf.smooth.predictor import FittedTerms, reweigh, smoothness_of
from jaxrbf.smooth.terms import Terms, terms_of
from jaxrbf.smooth.working import Working

_RIDGE = 1e-10  # where rows say nothing about a function, its band is wide and not undefined
_MANY = 1e9  # degrees of freedom, for a variance that is known
_CHOSEN = 1.4  # a curve's degrees of freedom count this much, for its smoothness was chosen to fit


class SandwichSums(NamedTuple):
    """With b the functions, w the robustness weights and i the information."""

    means: Float[np.ndarray, "size"]  # count b
    normal: Normal  # i w b b', and i w b fitted
    meat: Normal  # the same, times each row's variance over what i implies
    score: Float[np.ndarray, "size"]  # i w b residual
    binned: Float[np.ndarray, "terms nodes"]  # the scores
    score_square: float
    information: float
    curvature: float  # i psi'
    square: float  # i psi^2


class Reduced(NamedTuple):
    """The equations of the dense coefficients, with the levels eliminated."""

    gram: Float[np.ndarray, "dense dense"]
    inverse: Float[np.ndarray, "dense dense"]  # with the penalty
    target: Float[np.ndarray, "dense"]
    meat: Float[np.ndarray, "dense dense"]  # the covariance of the scores
    prior: Float[np.ndarray, "dense"]  # what the penalty, read as a prior, adds to their variances


class Linearised:
    """The response is in the family's unit, and the sums are over the rows, not their means."""

    @one_blas_thread()
    def __init__(
        self, rows: Rows, solution: Solution[FittedTerms], controls: Controls, settings: Settings
    ) -> None:
        self.solution: Solution[FittedTerms] = leafwise(in_float64, solution)
        fitted, mean_curvature = self.solution.curves, float(controls.mean_curvature)
        self.settings, self.terms, self.family = settings, terms_of(settings), fitted.family
        self.rows = rows._replace(count=rows.count / fitted.design_effect)
        self.sampling, self.row_excess = self._sampling(sampling_weights(rows, float(fitted.design_effect)))
        basis = _loose_basis(self.terms, self.solution)
        basis = basis._replace(penalty=mean_curvature * basis.penalty)
        self.blocks = Blocks(basis, tuple(map(_loosened, fitted.blocks)))
        # Levels need all the rows at once.
        parts = [slice(None)] if fitted.blocks else slices(len(rows.y), 1, BINNED_ROWS)
        sums = self.sums = over_blocks(self._sums, parts)

        # A row's psi' and psi^2 are noisy, so their means are shared out by the smoother w.
        count, weight = sums.means[0], sums.normal.gram[0, 0]
        used = self.solution.edf @ [_CHOSEN if term.has_bandwidth else 1 for term in self.terms]
        self.residual_df = max(count - 1 - float(used), 1)
        self.curvature = max(sums.curvature / weight, 0.3 * mean_curvature)
        self.variance = sums.square / weight / self.curvature**2 * count / self.residual_df
        if self.family.has_known_variance:
            self.variance, self.residual_df = 1.0, _MANY
        self.excess = sums.meat.gram[0, 0] / weight  # of a row's variance over what its weight implies
        self.penalty = self.penalty_for(sums.information)
        self.rounding = 1e3 * _RIDGE * self.variance * sums.meat.gram[0, 0]  # in the variance of a score
        self.target = sums.normal.target + sums.score / self.curvature

    @cached_property
    def working(self) -> Any:
        """Of all the rows at once."""
        return self._weighed(slice(None))

    @cached_property
    def spans(self) -> list[slice]:
        """Each term's coefficients."""
        spans = spans_of(np.r_[-1, self.blocks.basis.owner[1:]])
        for (index, _), span in zip(self.terms.standalone, self.blocks.spans[1:], strict=True):
            spans[index] = span
        return spans

    @cached_property
    def block_of(self) -> list[int]:
        """Each term's block."""
        others = {index: k for k, (index, _) in enumerate(self.terms.standalone, 1)}
        return [others.get(index, 0) for index in range(len(self.terms))]

    @cached_property
    def absorbed(self) -> Absorbed:
        levels: Any = self.sums.normal.levels
        return levels.penalised(self.penalty[self.blocks.dense :])

    @cached_property
    def loadings(self) -> np.ndarray:
        return self.absorbed.solve(self.sums.normal.cross)

    def penalty_for(self, information: float) -> Float[np.ndarray, "size"]:
        return information * (self.blocks.penalty / self.curvature + _RIDGE)

    def about(self, normal: Normal, meat: Normal, variance: float) -> "Linearised":
        """The same model about another fit, with these normal equations of its working response."""
        other = copy(self)
        for cached in ("absorbed", "loadings"):
            vars(other).pop(cached, None)
        other.sums = self.sums._replace(normal=normal, meat=meat, information=normal.gram[0, 0])
        other.target = normal.target
        other.penalty = self.penalty_for(normal.gram[0, 0])
        other.variance = variance
        return other

    def reduced(self) -> Reduced:
        normal, meat, size = self.sums.normal, self.sums.meat, self.blocks.dense
        gram, scatter, target, penalty = normal.gram, meat.gram, self.target[:size], self.penalty[:size]
        if meat.levels is not None:
            loadings = self.loadings
            of_levels = meat.levels.times(loadings) + self.excess * self.absorbed.penalty[:, None] * loadings
            gram = gram - self.absorbed.taken(normal.cross, loadings)
            scatter = scatter - meat.cross.T @ loadings + loadings.T @ (of_levels - meat.cross)
            target = target - self.target[size:] @ loadings
        inverse = np.linalg.inv(gram + np.diag(penalty))
        return Reduced(gram, inverse, target, self.variance * scatter, self.variance * self.excess * penalty)

    @np.errstate(over="ignore")
    def _weighed(self, part: slice) -> Working:
        rows = leafwise(lambda leaf: leaf[part].astype(float), self.rows)
        return reweigh(rows, self.solution, self.terms, limit=1e100)

    def _sampling(self, weights: np.ndarray) -> tuple[Excess, np.ndarray]:
        """What the sampling weights make of each row's variance: about any fit, and about this one."""
        if not self.family.is_discrete or np.ptp(weights) == 0:
            return Excess(weights), weights
        rows = self.working
        chance = self.family.mean(rows.link) if self.family.is_labels else None
        excess = Excess.of_discrete(self.rows, weights, chance)
        squares = rows.weight * (rows.residual / rows.deviation) ** 2
        return excess, excess.about(rows.information * rows.weight, squares)

    def _sums(self, part: slice) -> SandwichSums:
        rows = self.working if len(self.rows.y[part]) == len(self.rows.y) else self._weighed(part)
        weight, excess = rows.information * rows.weight, self.row_excess[part] * rows.variance_ratio
        matrix = model_matrix(self.blocks, rows.batch.places)
        count = rows.batch.count
        scores = rows.binned(rows.score)
        return SandwichSums(
            means=self.blocks.project(rows.binned(count)),
            normal=(normal := matrix.normal(weight, rows.fitted)),
            meat=normal if np.all(excess == 1) else matrix.normal(weight * excess, rows.fitted),
            score=self.blocks.project(scores),
            binned=scores[0],
            score_square=rows.score**2 @ (1 / np.where(count > 0, count, 1)),
            information=rows.information.sum(),
            curvature=rows.information @ rows.curvature,
            square=rows.information * rows.efficiency @ (rows.weight * rows.residual / rows.deviation) ** 2,
        )


def spans_of(owner: np.ndarray) -> list[slice]:
    """Each term's functions in the first block, given their terms in order, with -1 for the intercept."""
    return [slice(*np.searchsorted(owner, [term, term + 1])) for term in range(owner.max() + 1)]


def _loose_basis(terms: Terms, solution: Solution[FittedTerms]) -> Basis:
    """With each term's functions together, in the order of the terms."""
    fitted, by = solution.curves, solution.curves.family.roughening
    basis = terms.basis(
        lambda term, *parts: term.loose(*parts, by), fitted.axes, smoothness_of(solution), fitted.density
    )
    used = basis.functions.any(axis=1)
    order = np.flatnonzero(used | ~np.isin(basis.owner, basis.owner[used]))  # every term keeps some
    return basis.subset(order[np.argsort(basis.owner[order], kind="stable")]).with_constant()


def _loosened(block: TermBlock) -> TermBlock:
    """An effect that was too weak to show may yet be there."""
    most = (2 / np.count_nonzero(block.smoothest)) ** 0.5
    return block._replace(smoothing=1 / (1 / block.smoothing + 1 / most))
