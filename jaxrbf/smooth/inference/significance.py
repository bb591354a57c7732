"""The test that a term has no effect.

A Wald test of the fitted curve would reject too often, because its smoothness was chosen to fit. So the
scores of the term's 1, 2, 4, 8 and 16 smoothest functions are tested, whatever was chosen, and these
dependent tests are joined by Liu and Xie's (2020) Cauchy combination.

The scores are taken about the fit, or about the null model where labels or counts are nearly separated.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import fdtrc

from jaxrbf.smooth.algebra.blocks import TermBlock
from jaxrbf.smooth.inference.linearised import Linearised, Reduced
from jaxrbf.smooth.inference.null_model import ABSENT, NullModels

_SIZES = np.array([1, 2, 4, 8, 16])
_MOST = 600  # functions of an interaction
_DECISIVE = 1e-12  # a p-value that no other test need lower


def p_values(model: Linearised, system: Reduced, factors: np.ndarray) -> np.ndarray:
    """`factors` are those that correlated errors put on the terms' variances."""

    def test(j: int, about: Linearised, system: Reduced, deviance: float) -> float:
        """No sum of squares may exceed the `deviance`, as one event in a rare level would make it."""
        block, span = model.blocks.all[model.block_of[j]], model.spans[j]
        most = deviance / (about.variance * about.excess * factors[j] + 1e-300)
        if block.is_diagonal:
            return _levels_p_value(about, span, most)
        order, unit = (
            tested(block) if model.block_of[j] else (np.arange(span.stop - span.start), model.terms[j].tested)
        )
        score, covariance = _adjusted_score(system, span.start + order)
        squares = independent_squares(score, factors[j] * covariance, model.rounding)
        return p_value(squares, model.residual_df / factors[j], unit, most)

    values = np.array([test(j, model, system, np.inf) for j in range(len(model.terms))])
    if model.family.is_discrete and (values > _DECISIVE).any():
        nulls = NullModels(model)
        for j in np.flatnonzero(values > _DECISIVE).tolist():
            if found := nulls.without(j):
                null, deviance = found
                values[j] = test(j, null, null.reduced(), deviance)
    return values


def _adjusted_score(system: Reduced, index: Int[np.ndarray, "tested"]) -> tuple[np.ndarray, np.ndarray]:
    """These coefficients' score, and its covariance, once all others have been fitted."""
    adjusted = system.inverse[:, index] @ np.linalg.inv(system.inverse[np.ix_(index, index)])
    others = system.prior.copy()
    others[index] = 0
    return system.target @ adjusted, adjusted.T @ (system.meat @ adjusted + others[:, None] * adjusted)


def tested(block: TermBlock) -> tuple[Int[np.ndarray, "tested"], int]:
    """An interaction's functions from smooth to rough, and how many independent ones are the smoothest."""
    order, smoothest = np.argsort(block.roughness, kind="stable"), np.count_nonzero(block.smoothest)
    lead = np.unravel_index(order[:smoothest], [len(side) for side in block.sides])
    ranks = [
        np.linalg.matrix_rank(side[np.unique(used)]) for side, used in zip(block.sides, lead, strict=True)
    ]
    return order[: min(_SIZES[-1] * smoothest, _MOST)], max(int(np.prod(ranks)), 1)


def independent_squares(
    score: Float[np.ndarray, "columns"], covariance: Float[np.ndarray, "columns columns"], floor: float
) -> Float[np.ndarray, "fewer"]:
    """A function whose score has less variance than `floor`, given those before it, adds nothing.

    This is Gram-Schmidt on a root of the covariance. Elimination in the covariance itself would magnify its
    rounding, until a function that repeats the others seemed to add one.
    """
    values, vectors = np.linalg.eigh(covariance)
    sizes, vectors = np.sqrt(values[values > floor]), vectors[:, values > floor]
    root, whitened, squares = vectors * sizes, score @ vectors / sizes, []
    for column, row in enumerate(root):
        if (variance := row @ row) > floor:
            squares.append((row @ whitened) ** 2 / variance)
            root[column + 1 :] -= np.outer(root[column + 1 :] @ row, row / variance)
    return np.array(squares)


def p_value(
    squares: Float[np.ndarray, "columns"], residual_df: float, unit: int, most: float = np.inf
) -> float:
    """The functions are tested in multiples of `unit`, or if that is 0 all together."""
    if not len(squares):
        return 1.0
    sizes = np.unique(np.minimum(unit * _SIZES if unit else len(squares), len(squares)))
    sums = np.minimum(np.cumsum(squares)[sizes - 1], most)
    each = np.clip(fdtrc(sizes, residual_df, sums / sizes), 1e-300, 1 - 1e-9)
    return float(np.arctan2(1, np.mean(1 / np.tan(np.pi * each))) / np.pi)


def _levels_p_value(model: Linearised, span: slice, most: float) -> float:
    """The F test of the levels' scores, once all other terms have been fitted."""
    penalty, absent = model.penalty.copy(), ABSENT * model.sums.information
    penalty[span] = absent
    system = model.sums.normal.factor(penalty)
    absorbed = system.absorbed
    index = slice(span.start - len(system.inverse), span.stop - len(system.inverse))
    assert absorbed is not None
    information = absorbed.information[index] + 1e-30
    score, variance = absent * system.solve(model.target)[span], absent * system.edf(penalty)[span]
    df = (variance / information).sum()
    if df < 0.5:
        return 1.0
    square = (score**2 / information).sum() / (model.variance * model.excess)
    return float(fdtrc(df, model.residual_df, min(square, most) / df))
