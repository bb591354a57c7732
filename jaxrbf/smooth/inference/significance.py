"""The test that a term has no effect.

A Wald test of the fitted curve would reject too often, because its smoothness was chosen to fit. So the
scores of the term's 1, 2, 4, 8 and 16 smoothest functions are tested, whatever was chosen, and these
dependent tests are joined by Liu and Xie's (2020) Cauchy combination.

The scores are taken about the fit, or about the null model where labels or counts are nearly separated.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import fdtrc

from jaxrbf.smooth.inference.linearised import Linearised, Reduced
from jaxrbf.smooth.inference.null_model import ABSENT, NullModels
from jaxrbf.smooth.joint import Patch

_SIZES = np.array([1, 2, 4, 8, 16])
_MOST = 600  # functions of an interaction
_BEYOND_DOUBT = 1e-12  # a p-value that no other test need lower


def p_values(model: Linearised, system: Reduced, spans: list[slice], inflated: np.ndarray) -> np.ndarray:
    """`spans` are the curves' coefficients, and `inflated` the factors on the terms' variances."""
    patches = {j: (patch, span) for (j, _), patch, span, _ in model.gridded()}

    def test(j: int, about: Linearised, system: Reduced, deviance: float) -> float:
        """No sum of squares may exceed the `deviance`, as one event in a rare level would make it."""
        patch, span = patches.get(j, (None, spans[j]))
        most = deviance / (about.variance * about.excess * inflated[j] + 1e-300)
        if patch is None:
            order, unit = np.arange(span.stop - span.start), model.terms[j].tested
        elif patch.sides:
            order, unit = tested(patch)
        else:
            return _levels_p_value(about, span, most)
        score, covariance = _adjusted_score(system, span.start + order)
        squares = independent_squares(score, inflated[j] * covariance, model.floor)
        return p_value(squares, model.residual_df / inflated[j], unit, most)

    values = np.array([test(j, model, system, np.inf) for j in range(len(spans))])
    doubtful = np.flatnonzero(values > _BEYOND_DOUBT)
    if model.fit.family is not None and model.fit.family.separates and len(doubtful):
        nulls = NullModels(model)
        for j in doubtful.tolist():
            if found := nulls.without(j, patches[j][1] if j in patches else spans[j]):
                null, deviance = found
                values[j] = test(j, null, null.reduced(), deviance)
    return values


def _adjusted_score(system: Reduced, own: Int[np.ndarray, "tested"]) -> tuple[np.ndarray, np.ndarray]:
    """These coefficients' score, and its covariance, once all others have been fitted."""
    adjusted = system.inverse[:, own] @ np.linalg.inv(system.inverse[np.ix_(own, own)])
    others = system.prior.copy()
    others[own] = 0
    return system.target @ adjusted, adjusted.T @ (system.meat @ adjusted + others[:, None] * adjusted)


def tested(patch: Patch) -> tuple[Int[np.ndarray, "tested"], int]:
    """An interaction's functions from smooth to rough, and how many independent ones are the smoothest."""
    roughness = patch.parts[1:].sum(axis=0)
    order = np.argsort(roughness, kind="stable")
    smoothest = np.count_nonzero(roughness == roughness.min())
    lead = np.unravel_index(order[:smoothest], [len(side) for side in patch.sides])
    ranks = [np.linalg.matrix_rank(side[np.unique(own)]) for side, own in zip(patch.sides, lead, strict=True)]
    return order[: min(_SIZES[-1] * smoothest, _MOST)], max(int(np.prod(ranks)), 1)


def independent_squares(
    score: Float[np.ndarray, "columns"], covariance: Float[np.ndarray, "columns columns"], floor: float
) -> Float[np.ndarray, "fewer"]:
    """A function whose score has less variance than `floor`, given those before it, adds nothing."""
    score, covariance, squares = score.copy(), covariance.copy(), []
    for column in range(len(score)):
        if (variance := covariance[column, column]) > floor:
            squares.append(score[column] ** 2 / variance)
            slope = covariance[column, column:] / variance
            score[column:] -= slope * score[column]
            covariance[column:, column:] -= (variance * slope)[:, None] * slope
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
    system = model.sums.normal.solver(penalty)
    absorbed, own = system.absorbed, slice(span.start - len(system.inverse), span.stop - len(system.inverse))
    assert absorbed is not None
    information = absorbed.information[own] + 1e-30
    score, variance = absent * system.solve(model.target)[span], absent * system.passed(penalty)[span]
    freedom = (variance / information).sum()
    if freedom < 0.5:
        return 1.0
    square = (score**2 / information).sum() / (model.variance * model.excess)
    return float(fdtrc(freedom, model.residual_df, min(square, most) / freedom))
