"""Interactions that a model lacks: the score test of each one's smoothest functions, given the fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.runtime.backends import leafwise
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.distribution import describe
from jaxrbf.smooth.grids import Grid
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.inference.significance import independent_squares, p_value, tested
from jaxrbf.smooth.system import Design
from jaxrbf.smooth.terms import interaction_of

_SIDE = 4  # functions along a number


class Lack(NamedTuple):
    share: float  # of the residuals' variance, that the interaction would explain beyond chance
    p_value: float


@one_blas_thread()
def lacking(
    problem: Problem, solution: Any, pairs: Sequence[tuple[int, int]], inflated: np.ndarray
) -> list[Lack]:
    """`inflated` is the factor that correlated errors put on each term's variance."""
    model = Linearised(problem, solution)
    (rows, weight, excess), x = model.weighed(slice(None)), model.rows.x.astype(float)
    design, system = (
        Design(model.joint, rows.places, rows.block.cells),
        model.sums.normal.solver(model.penalty),
    )
    columns, shares = describe(x.T, model.rows.count), rows.block.mass / rows.block.mass.sum()
    fit, response = system.solve(model.target), weight * rows.fitted + rows.score / model.curvature

    def lack(pair: tuple[int, int]) -> Lack:
        term, blank = interaction_of(model.settings, pair, _SIDE), np.zeros(0)
        sides, nodes = term.frame(0, columns)
        cells = Grid(blank, np.array(sides), nodes, blank, blank).cells(x).limited(1e100)
        patch = term.patch(cells.bin(term.shape, shares), np.ones(()))
        order, unit = tested(patch)

        def functions(pick: Callable) -> np.ndarray:
            return leafwise(pick, cells).products(*patch.sides)[order]

        cross, own = design.products(weight, functions)
        score = patch.project(cells.bin(term.shape, response))[order] - fit @ cross
        size = leafwise(np.square, patch.sides)
        leverage = cells.read(np.outer(size[0].sum(axis=0), size[1].sum(axis=0)))
        factor = inflated[list(pair)].max()
        variance = factor * model.variance * np.average(excess, weights=weight * abs(leverage) + 1e-300)
        squares = independent_squares(score, variance * (own - cross.T @ system.solve(cross)), model.floor)
        df = model.residual_df / factor
        return Lack(float(np.clip((squares.sum() - len(squares)) / df, 0, 1)), p_value(squares, df, unit))

    return [lack(pair) for pair in pairs]
