import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments import sign_flips
from jaxrbf import RobustLinearRegressor
from tests.companions import references

METHODS = ["mm", "huber"]


def sample(seed=0, rows=60):
    """y = 4 + x0 + 2 x1 + 3 x2 + noise. Few shapes, since each compiles."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, 3))
    return X, 4 + X @ [1, 2, 3] + 0.5 * generator.standard_normal(rows)


def estimates(model):
    return model.coefficients()["estimate"].to_numpy()


def test_sign_flips_match_r():
    data, expected = references.load("linear/sign_flips")
    slopes = sign_flips.slopes(data)
    for name in ("OLS", "Huber", "prescient"):
        assert slopes[name] == pytest.approx(expected["beta"][name.lower()][0], abs=1e-7)


def test_stackloss_matches_r():
    data, expected = references.load("linear/stackloss")
    X, y = data.drop(columns="stack.loss"), data["stack.loss"]
    fixed = RobustLinearRegressor("huber", threshold=1).fit(X, y)
    assert_allclose(estimates(fixed), expected["huber_fixed_M1"], rtol=0, atol=1e-6)
    for method, name in (("huber", "rlm_huber_mad"), ("mm", "lmrob_mm")):
        model = RobustLinearRegressor(method).fit(X, y)
        assert_allclose(estimates(model), expected[name]["coef"], rtol=0, atol=1e-6)
        assert model.scale_ == pytest.approx(expected[name]["scale"], abs=1e-6)
    assert sorted(model.outliers(2.5).index) == expected["lmrob_mm"]["rows_abs_resid_over_2.5_scale_0based"]


@pytest.mark.parametrize(("rows", "threshold"), [(60, None), (60, 0.01), (60, 1.0), (140_000, None)])
def test_huber_solves_its_equations(rows, threshold):
    X, y = sample(1, rows)
    y[::7] += 30
    model = RobustLinearRegressor("huber", threshold).fit(X, y)
    residuals = y - model.predict(X)
    assert model.scale_ == pytest.approx(np.median(np.abs(residuals)) / 0.6745, rel=1e-6)
    bend = threshold or 1.345 * model.scale_
    assert_allclose(np.clip(residuals / bend, -1, 1) @ np.c_[np.ones(rows), X] / rows, 0, atol=1e-6)
    assert_allclose(model.weights_, np.minimum(1, bend / np.abs(residuals)), atol=1e-6)


@pytest.mark.parametrize(("rows", "seed"), [*((60, seed) for seed in range(10)), (5000, 0)])
def test_mm_finds_the_majority_among_bad_leverage_points(rows, seed):
    X, y = sample(seed, rows)
    bad = np.arange(rows) < 0.3 * rows
    X[bad, 0] += 10
    y[bad] -= 40
    model = RobustLinearRegressor().fit(X, y)
    assert_allclose(model.coef_, [1, 2, 3], atol=3 / np.sqrt(rows))
    assert not model.weights_[bad].any()
    assert model.is_outlier()[bad].all()


def test_huber_follows_bad_leverage_points():
    X, y = sample()
    X[:18, 0] += 10
    y[:18] -= 40
    assert RobustLinearRegressor("huber").fit(X, y).coef_[0] < 0


def test_a_rare_level_is_fitted_in_long_data():
    X, y = sample(rows=5000)
    y -= 3 * X[:, 2]
    X[:, 2] = np.arange(5000) < 3
    y[:3] += 50
    assert RobustLinearRegressor().fit(X, y).coef_[2] == pytest.approx(50, abs=1)


@pytest.mark.parametrize("method", METHODS)
def test_a_timestamp_in_milliseconds_gives_the_right_slope(method):
    X, y = sample()
    X[:, 0] = np.round(1000 * X[:, 0])
    near_zero = RobustLinearRegressor(method).fit(X, y)
    X[:, 0] += 1.7e12
    model = RobustLinearRegressor(method).fit(X, y)
    assert_allclose(model.coef_, near_zero.coef_, rtol=1e-9)
    assert_allclose(model.predict(X), near_zero.fitted_, atol=1e-5)
    assert model.coef_[0] == pytest.approx(1e-3, rel=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_a_fit_follows_units_and_ignores_order(method):
    X, y = sample()
    y[:6] += 20
    model = RobustLinearRegressor(method).fit(X, y)
    assert_array_equal(RobustLinearRegressor(method).fit(X, y).coef_, model.coef_)
    units = np.array([1e-100, 1, 1e100])
    other = RobustLinearRegressor(method).fit(X[::-1] * units, 1e50 * y[::-1])
    assert_allclose(other.coef_ * units / 1e50, model.coef_, rtol=1e-8)
    assert_allclose(other.coef_se_ * units / 1e50, model.coef_se_, rtol=1e-8)
    assert_allclose(other.weights_[::-1], model.weights_, atol=1e-8)


@pytest.mark.parametrize(("method", "in_x"), [("mm", False), ("mm", True), ("huber", False)])
def test_the_size_of_an_outlier_does_not_matter(method, in_x):
    X, y = sample()
    fits = []
    for size in (1e3, 1e300):
        (X if in_x else y)[0] = size
        fits.append(estimates(RobustLinearRegressor(method).fit(X, y)))
    assert_allclose(*fits, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_standard_errors_cover(method):
    covered = []
    for seed in range(100):
        X, y = sample(seed)
        y[:6] += 20 * (-1) ** np.arange(6)
        table = RobustLinearRegressor(method).fit(X, y).coefficients()
        covered.append(np.abs(table["estimate"] - [4, 1, 2, 3]) < 2 * table["std_error"])
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize("method", METHODS)
def test_an_exact_majority_gives_the_exact_fit(method):
    X, _ = sample()
    y = 4 + X @ [1, 2, 3]
    y[:10] += np.arange(-4.5, 5)
    with pytest.warns(UserWarning, match="50 of the 60 rows fit exactly"):
        model = RobustLinearRegressor(method).fit(X, y)
    assert_allclose(estimates(model), [4, 1, 2, 3], atol=1e-9)
    assert model.scale_ == 0
    assert sorted(model.outliers().index) == list(range(10))


def test_a_table_keeps_its_names_levels_and_row_labels():
    X, y = sample()
    site = np.array(["a", "b", "c"])[np.arange(60) % 3]
    table = pd.DataFrame({"dose": X[:, 2], "site": site}, index=[f"r{i}" for i in range(60)])
    response = pd.Series(y - X[:, :2] @ [1, 2] + 5 * (site == "c"), table.index, name="growth")
    response["r7"] += 30
    model = RobustLinearRegressor().fit(table, response)
    assert list(model.coefficients().index) == ["(intercept)", "dose", "site[b]", "site[c]"]
    assert_allclose(estimates(model), [4, 3, 0, 5], atol=0.4)
    assert model.outliers().index[0] == "r7"
    assert_allclose(model.predict(table[2:3]), model.fitted_[2])
    assert "Robust linear model of growth (MM), 60 rows" in model.summary()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "ols"}, "method"),
        ({"threshold": 1}, "belongs to Huber"),
        ({"method": "huber", "threshold": 0}, "threshold"),
        ({"fit_intercept": "no"}, "fit_intercept"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        RobustLinearRegressor(**parameters).fit(*sample())
