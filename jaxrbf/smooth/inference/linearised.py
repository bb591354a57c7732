"""A fit as a weighted linear model, in a basis and with a penalty that allow for a rougher truth."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.data.inputs import Problem
from jaxrbf.runtime.backends import leafwise
from jaxrbf.smooth.absorbed import Absorbed
from jaxrbf.smooth.curves import frame_of, shape_of, tables_of, unit_of
from jaxrbf.smooth.far_rows import without_far_rows
from jaxrbf.smooth.grids import Grid
from jaxrbf.smooth.inference.sampling import Excess, sampling_weights
from jaxrbf.smooth.inference.sums import Weighed, row_sums, weighed
from jaxrbf.smooth.joint import Joint, Patch, with_constant
from jaxrbf.smooth.sample import place
from jaxrbf.smooth.system import Normal
from jaxrbf.smooth.tables import Basis
from jaxrbf.smooth.terms import Terms, terms_of
from jaxrbf.smooth.terms.gridded import Gridded

_RIDGE = 1e-10  # where rows say nothing about a function, its band is wide and not undefined
_MANY = 1e9  # degrees of freedom, for a variance that is known
_CHOSEN = 1.4  # a curve's degrees of freedom count this much, for its smoothness was chosen to fit


class Reduced(NamedTuple):
    """The equations of the dense coefficients, with the levels eliminated."""

    gram: Float[np.ndarray, "dense dense"]
    inverse: Float[np.ndarray, "dense dense"]  # with the penalty
    target: Float[np.ndarray, "dense"]
    meat: Float[np.ndarray, "dense dense"]  # the covariance of the scores
    prior: Float[np.ndarray, "dense"]  # what the penalty, read as a prior, adds to their variances


class Linearised:
    """The response is in scales, and the sums are over the rows, not their means."""

    def __init__(self, problem: Problem, solution: Any) -> None:
        self.settings, stiffness = problem.settings(bandwidth_given=False), float(problem.controls.stiffness)
        solution = leafwise(lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, solution)
        self.terms, self.loss, self._curves = terms_of(self.settings), self.settings.loss, solution.curves
        self.table, self.scale, self.edf = solution.curves.table, float(unit_of(solution)), solution.edf
        self.fit = tables_of(solution, self.terms, float(problem.controls.tuning))
        self._frame, repeats = frame_of(solution, 1e100), solution.curves.repeats
        self.rows = problem.rows._replace(count=problem.rows.count / repeats)
        family, weights = self.fit.family, sampling_weights(problem.rows, float(repeats))
        self.sampling, self._excess = Excess(weights), weights
        if family is not None and family.separates and np.ptp(weights) > 0:
            rows, information, _ = self.weighed(slice(None))
            chance = family.mean(rows.more.link) if family.binary else None
            self.sampling = Excess.of_discrete(self.rows, weights, chance)
            self._excess = self.sampling.about(information, rows.weight * (rows.residual / rows.noise) ** 2)
        basis, patches = (
            _loose_basis(self.terms, solution),
            zip(self.terms.gridded, self._curves.patches, strict=True),
        )
        self.joint = Joint(
            basis._replace(penalty=stiffness * basis.penalty),
            tuple(term.loosened(own) for (_, term), own in patches),
        )
        self.sums = sums = row_sums(self.weighed, len(self.rows.y), self.joint, self.fit, self.loss)

        # Each row's own psi' and psi^2 are noisy, so their means are shared out by the smoother w.
        count, weight = sums.means[0], sums.normal.gram[0, 0]
        is_smooth = np.array([term.grows for term in self.terms])
        self.residual_df = max(count - 1 - float(self.edf @ np.where(is_smooth, _CHOSEN, 1)), 1)
        self.curvature = max(sums.curvature / weight, 0.3 * stiffness)
        self.variance = sums.square / weight / self.curvature**2 * count / self.residual_df
        if family is not None and family.is_known(self.loss):
            self.variance, self.residual_df = 1.0, _MANY
        self.excess = sums.meat.gram[0, 0] / weight  # of a row's variance over what its weight implies
        self.penalty = self.penalty_for(sums.information)
        self.floor = (
            1e3 * _RIDGE * self.variance * sums.meat.gram[0, 0]
        )  # a score with less variance is rounding
        self.target = sums.normal.target + sums.score / self.curvature

    def penalty_for(self, information: float) -> Float[np.ndarray, "size"]:
        return information * (self.joint.penalty / self.curvature + _RIDGE)

    def weighed(self, part: slice) -> Weighed:
        own = leafwise(lambda leaf: leaf[part].astype(float), self.rows)
        with np.errstate(over="ignore"):
            block = without_far_rows(place(own, self._frame, self.terms), self._curves.trusted)
            return weighed(block, self._excess[part], self.fit, self.loss)

    def gridded(self) -> Iterator[tuple[tuple[int, Gridded], Patch, slice, Grid]]:
        """Each term that has a grid, with its coefficients' places."""
        places = (slice(own.start, own.stop) for own in self.joint.split(range(len(self.penalty)))[1:])
        return zip(self.terms.gridded, self.joint.patches, places, self.table.grids, strict=True)

    @cached_property
    def absorbed(self) -> Absorbed:
        levels: Any = self.sums.normal.levels
        return levels.penalised(self.penalty[self.joint.dense :])

    @cached_property
    def loadings(self) -> np.ndarray:
        return self.absorbed.solve(self.sums.normal.cross)

    def about(self, normal: Normal, meat: Normal, variance: float) -> "Linearised":
        """The same model about another fit, with these normal equations of its working response."""
        other = copy(self)
        for cached in ("absorbed", "loadings"):
            vars(other).pop(cached, None)
        other.sums = self.sums._replace(normal=normal, meat=meat, information=normal.gram[0, 0])
        other.target, other.penalty = normal.target, self.penalty_for(normal.gram[0, 0])
        other.variance = variance
        return other

    def reduced(self) -> "Reduced":
        normal, meat, size = self.sums.normal, self.sums.meat, self.joint.dense
        gram, scatter, target, penalty = normal.gram, meat.gram, self.target[:size], self.penalty[:size]
        if meat.levels is not None:
            loadings = self.loadings
            own = meat.levels.times(loadings) + self.excess * self.absorbed.penalty[:, None] * loadings
            gram = gram - self.absorbed.taken(normal.cross, loadings)
            scatter = scatter - meat.cross.T @ loadings + loadings.T @ (own - meat.cross)
            target = target - self.target[size:] @ loadings
        inverse = np.linalg.inv(gram + np.diag(penalty))
        return Reduced(gram, inverse, target, self.variance * scatter, self.variance * self.excess * penalty)


def _loose_basis(terms: Terms, solution: Any) -> Basis:
    """With each term's functions together, in the order of the terms."""
    curves = solution.curves
    basis = terms.basis(
        lambda term, *own: term.loose(*own, curves.family is not None),
        curves.axes,
        shape_of(solution),
        curves.density,
    )
    used = basis.functions.any(axis=1)
    order = np.flatnonzero(used | ~np.isin(basis.owner, basis.owner[used]))  # every term keeps some
    return with_constant(leafwise(itemgetter(order[np.argsort(basis.owner[order], kind="stable")]), basis))
