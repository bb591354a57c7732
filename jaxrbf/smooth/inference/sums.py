"""The sums over the rows that the covariance needs. Many are binned, whatever the size of the basis."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import leafwise
from jaxrbf.runtime.blocks import slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth import pairs
from jaxrbf.smooth.grids import bin_all
from jaxrbf.smooth.joint import Joint
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.system import Design, Normal
from jaxrbf.smooth.weighing import Tables, Weighing, evened, weigh


class Weighed(NamedTuple):
    rows: Weighing
    weight: Float[np.ndarray, "rows"]  # i w
    excess: Float[np.ndarray, "rows"]  # a row's variance over what i implies


class Sums(NamedTuple):
    """With b the functions, w the robustness weights and i the information."""

    means: Float[np.ndarray, "size"]  # count b
    normal: Normal  # i w b b', and i w b fitted
    meat: Normal  # the same, times the excess
    score: Float[np.ndarray, "size"]  # i w b residual
    binned: Float[np.ndarray, "terms nodes"]  # the scores
    score_square: float
    information: float
    curvature: float  # i psi'
    square: float  # i psi^2


def weighed(block: Block, excess: np.ndarray, fit: Tables, loss: str) -> Weighed:
    """`excess` is what the sampling weights make of each row's variance."""
    own = weigh(block, fit, loss)
    excess = excess * own.noise**2 * evened(own.noise) if fit.family is None else excess
    return Weighed(own, own.information * own.weight, excess)


def row_sums(part_of: Callable[[slice], Weighed], size: int, joint: Joint, fit: Tables, loss: str) -> Sums:
    def of_part(part: slice) -> Sums:
        rows, weight, excess = part_of(part)
        places, count, cells, nodes = rows.places, rows.block.count, rows.block.cells, fit.curves.shape[1]

        share = 1 if fit.family is None else rows.more.moments.share

        def project(values: np.ndarray) -> np.ndarray:
            return joint.project(places.bin(nodes, values), bin_all(cells, fit.grids, values))

        def normal(weight: np.ndarray) -> Normal:
            if cells or not pairs.are_many(joint.basis, len(weight)):
                return Design(joint, places, cells).normal(weight, rows.fitted)
            return Normal(pairs.gram(joint.basis, places, weight), project(weight * rows.fitted))

        return Sums(
            means=project(count),
            normal=(plain := normal(weight)),
            meat=plain if np.all(excess == 1) else normal(weight * excess),
            score=joint.project(binned := places.bin(nodes, rows.score), rows.gridded_scores(fit)),
            binned=binned,
            score_square=rows.score**2 @ (1 / np.where(count > 0, count, 1)),
            information=rows.information.sum(),
            curvature=rows.curvature(loss, fit.tuning).sum(),
            square=rows.information * share @ (rows.weight * rows.residual / rows.noise) ** 2,
        )

    parts = [slice(None)] if joint.patches else slices(size, 1, pairs.BLOCK_ROWS)  # levels need all at once
    return reduce(partial(leafwise, add), in_threads(of_part, parts))
