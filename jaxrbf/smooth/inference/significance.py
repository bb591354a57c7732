"""The test that a term has no effect.

A Wald test of the fitted curve would reject too often, because its smoothness was chosen to fit. So the
scores of the term's 1, 2, 4, 8 and 16 smoothest functions are tested, whatever was chosen, and these
dependent tests are joined by Liu and Xie's (2020) Cauchy combination.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import fdtrc

_SIZES = (1, 2, 4, 8, 16)


def p_value(
    score: Float[np.ndarray, "columns"],
    covariance: Float[np.ndarray, "columns columns"],
    floor: float,
    residual_df: float,
    nested: bool,
) -> float:
    """A function whose score has less variance than `floor`, given those before it, adds nothing."""
    score, covariance, squares = score.copy(), covariance.copy(), []
    for column in range(len(score)):
        if (variance := covariance[column, column]) > floor:
            squares.append(score[column] ** 2 / variance)
            slope = covariance[column] / variance
            score -= slope * score[column]
            covariance -= variance * np.outer(slope, slope)
    if not squares:
        return 1.0
    sizes = np.unique(np.minimum(_SIZES if nested else len(squares), len(squares)))
    each = np.clip(fdtrc(sizes, residual_df, np.cumsum(squares)[sizes - 1] / sizes), 1e-300, 1 - 1e-9)
    return float(np.arctan2(1, np.mean(1 / np.tan(np.pi * each))) / np.pi)
