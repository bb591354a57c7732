"""Linear fits of a response in which many rows share a value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrbf import AdditiveRegressor, RobustLinearRegressor

METHODS = ["mm", "huber"]
_generator = np.random.default_rng(0)
X = np.c_[_generator.random(250), _generator.random(250) < 0.5]
NOISE, CHANCE = _generator.standard_normal(250), _generator.random(250)
LINE = X @ [3, 0.5] + 0.5 * NOISE


def clipped(low, high=1.0, values=LINE):
    return np.clip(values, *np.quantile(values, [low, high]))


TIED = {
    "floor of 35%": clipped(0.35),
    "floor of 60%": clipped(0.6),
    "floor of 85%": clipped(0.85),
    "ceiling": clipped(0, 0.4),
    "floor and ceiling": clipped(0.4, 0.65),
    "floor and outliers": clipped(0.6) + 50 * (CHANCE < 0.05),
    "a level wholly at the floor": np.maximum(LINE - 9 * X[:, 1], 0.7),
    "two values": 1.0 * (LINE > 2),
    "ratings": np.round(2.5 + X[:, 0] + 0.5 * NOISE),
    "ratings, most of them 3": np.round(2.75 + 0.5 * X[:, 0] + 0.35 * NOISE),
    "ratings with a code": np.where(CHANCE < 0.08, 99, np.round(2.5 + X[:, 0] + 0.5 * NOISE)),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", TIED)
@pytest.mark.filterwarnings("ignore:More than half")
def test_the_slope_is_the_additive_models(method, case):
    model = RobustLinearRegressor(method).fit(X, TIED[case])
    additive = AdditiveRegressor(family="gaussian", terms={0: "linear", 1: "linear"}).fit(X, TIED[case])
    assert model.coef_[0] == pytest.approx(additive.slopes(X[:1])[0, 0], abs=1.5 * model.coef_se_[0])
    assert model.coefficients()["p_value"]["x0"] < 1e-3
    assert model.is_outlier().mean() < 0.1


@pytest.mark.parametrize("method", METHODS)
def test_ratings_in_two_groups_are_no_exact_fit(method):
    model = RobustLinearRegressor(method).fit(X[:, 1:], np.round(3 + 0.8 * X[:, 1] + 0.55 * NOISE))
    assert 0.03 < model.coef_se_[0] < 0.1
    assert model.coef_[0] == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize("share", [0.35, 0.6])
def test_a_code_far_from_the_other_rows_is_rejected(share):
    model = RobustLinearRegressor().fit(X, np.where(share > CHANCE, -999, LINE))
    assert_allclose([*model.coef_, model.scale_], [3, 0.5, 0.5], atol=0.25)
    assert model.is_outlier()[share > CHANCE].all()


@pytest.mark.parametrize("rows", [30, 5000])
@pytest.mark.parametrize("seed", range(4))
def test_a_floor_under_few_or_many_rows(rows, seed):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, 2))
    y = clipped(0.85, values=x.sum(axis=1) + 0.5 * generator.standard_normal(rows))
    least_squares = np.linalg.lstsq(np.c_[x, np.ones(rows)], y)[0][:2]
    assert 0.2 < RobustLinearRegressor().fit(x, y).coef_.sum() / least_squares.sum() < 1.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("steps", [1, 2, 9])
@pytest.mark.parametrize("misses", [5 * NOISE, np.where(NOISE > 0, 8, -8)], ids=["any", "whole"])
def test_an_exact_line_through_tied_values_stays(method, steps, misses):
    x = np.round(steps * X[:, :1])
    with pytest.warns(UserWarning, match="fit exactly"):
        model = RobustLinearRegressor(method).fit(x, 1 + 2 * x[:, 0] + (CHANCE < 0.2) * misses)
    assert_allclose([model.intercept_, model.coef_[0], model.scale_], [1, 2, 0], atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_with_a_few_outliers_stays(method):
    with pytest.warns(UserWarning, match="fit exactly"):
        model = RobustLinearRegressor(method).fit(X, 7 + (CHANCE < 0.05) * NOISE)
    assert_allclose([model.intercept_, *model.coef_], [7, 0, 0], atol=1e-9)
