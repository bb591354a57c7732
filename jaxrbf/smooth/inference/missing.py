"""Interactions that a model lacks: the score test of each one's smoothest functions, given the fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrbf.runtime.backends import leafwise
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.algebra.matrix import DenseMatrix
from jaxrbf.smooth.algebra.tables import TermTable
from jaxrbf.smooth.distribution import describe
from jaxrbf.smooth.inference.dependence import variance_factors
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.inference.significance import independent_squares, p_value, tested
from jaxrbf.smooth.terms import interaction_of

_SIDE = 4  # functions along a number


class Lack(NamedTuple):
    share: float  # of the residuals' variance, that the interaction would explain beyond chance
    p_value: float


@one_blas_thread()
def lacking(model: Linearised, pairs: Sequence[tuple[int, int]]) -> list[Lack]:
    rows, x, (_, factors) = model.working, model.rows.x.astype(float), variance_factors(model)
    weight, excess = rows.information * rows.weight, model.row_excess * rows.variance_ratio
    matrix, system = DenseMatrix(model.blocks, rows.batch.places), model.sums.normal.factor(model.penalty)
    columns, shares = describe(x.T, model.rows.count), rows.batch.mass / rows.batch.mass.sum()
    fit, response = system.solve(model.target), weight * rows.fitted + rows.score / model.curvature

    def lack(pair: tuple[int, int]) -> Lack:
        term, blank = interaction_of(model.settings, pair, _SIDE), np.zeros(0)
        sides, nodes = term.frame(0, columns)
        places = TermTable(blank, np.array(sides), nodes, blank, blank).places(x).limited(1e100)
        block = term.block(places.bin(term.shape, shares), np.ones(()))
        order, unit = tested(block)

        def functions(pick: Callable) -> np.ndarray:
            return leafwise(pick, places).products(*block.sides)[order]

        cross, among = matrix.products(weight, functions)
        score = block.project(places.bin(term.shape, response))[order] - fit @ cross
        size = leafwise(np.square, block.sides)
        leverage = places.read(np.outer(size[0].sum(axis=0), size[1].sum(axis=0)))
        factor = factors[list(pair)].max()
        variance = factor * model.variance * np.average(excess, weights=weight * abs(leverage) + 1e-300)
        squares = independent_squares(
            score, variance * (among - cross.T @ system.solve(cross)), model.rounding
        )
        df = model.residual_df / factor
        return Lack(float(np.clip((squares.sum() - len(squares)) / df, 0, 1)), p_value(squares, df, unit))

    return [lack(pair) for pair in pairs]
