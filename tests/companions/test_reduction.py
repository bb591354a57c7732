import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from experiments import becker
from jaxrbf import DAME, SIR, AdditiveRegressor, IndexRegressor
from jaxrbf.companions.reduction.slicing import slice_labels
from tests.companions import references

K2, EXPECTED = references.load("reduction/sir_k2")
X_K2, Y_K2 = K2.drop(columns="y"), K2["y"]


def test_sir_matches_dr():
    model = SIR(5).fit(X_K2, Y_K2)
    assert_array_equal(model.slice_sizes_, EXPECTED["slice_sizes"])
    assert_allclose(model.eigenvalues_, EXPECTED["eigenvalues"], atol=1e-9)
    assert_allclose(model.directions_, EXPECTED["directions"], atol=1e-9)
    for name, value in model.test_._asdict().items():
        assert_allclose(value, EXPECTED["test"][name], rtol=0, atol=1e-8)
    assert SIR().fit(X_K2, Y_K2).n_directions_ == EXPECTED["K_at_0.05"]


def test_tied_responses_are_never_split():
    generator = np.random.default_rng(0)
    for _ in range(300):
        y = generator.geometric(generator.uniform(0.02, 0.9), generator.integers(3, 200))
        labels = slice_labels(y, generator.integers(2, 15))
        assert len(set(zip(y, labels, strict=True))) == len(set(y))
        assert np.isin(np.diff(labels[np.argsort(y)]), (0, 1)).all()


@pytest.mark.parametrize(("rows", "sizes"), [(30, [10, 10, 10]), (32, [10, 10, 12])])
def test_two_rows_left_over_join_the_last_slice(rows, sizes):
    assert_array_equal(np.bincount(slice_labels(np.arange(rows), 3)), sizes)


@pytest.mark.parametrize("seed", range(10))
def test_beckers_example(seed):
    figures = becker.measure(becker.fit_all(seed), seed)
    assert figures.loc["SIR, clean", "cosine"] > 0.995
    assert figures.loc["SIR, one outlier", "cosine"] < 0.2
    dame = figures.loc["DAME, one outlier"]
    assert dame["cosine"] > 0.995
    assert dame["outlier flagged"]
    assert dame["extremes"] == 2
    assert dame["RMSE"] < 0.08


@pytest.mark.parametrize("where", ["scattered", "cluster", "in one slice"])
def test_dame_holds_with_a_tenth_of_outliers(where):
    X, y = becker.draw(10)
    bad = np.argsort(y)[:500] if where == "in one slice" else np.arange(500)
    X[bad] = 20 * X[bad] if where == "scattered" else X[bad] + 10
    model = DAME(1).fit(X, y)
    assert model.directions_[0, 0] > 0.995
    assert model.outliers_[bad].all()


@pytest.mark.usefixtures("optimised")
def test_dame_finds_two_directions_among_outliers():
    found = []
    for seed in range(40):
        generator = np.random.default_rng(seed)
        X = generator.standard_normal((400, 5))
        y = X[:, 0] / (0.5 + (X[:, 1] + 1.5) ** 2) + 0.1 * generator.standard_normal(400)
        X[:20] += 10
        X[20:40] *= 20
        model = DAME().fit(X, y)
        found.append(model.n_directions_ == 2 and subspace_angles(model.directions_.T, np.eye(5, 2))[0] < 0.4)
    assert np.mean(found) >= 0.85


@pytest.mark.parametrize("method", [SIR, DAME])
def test_directions_follow_units_and_ignore_order(method):
    model = method().fit(X_K2, Y_K2)
    assert_array_equal(method().fit(X_K2, Y_K2).directions_, model.directions_)
    units = np.array([1e-9, 1, 1e9, 1, 1e3])
    other = method().fit((X_K2 * units + [0, 0, 0, 0, 1.7e12])[::-1], np.exp(Y_K2)[::-1])
    assert_allclose(other.eigenvalues_, model.eigenvalues_, atol=1e-6)
    assert subspace_angles((other.directions_ * units).T, model.directions_.T)[0] < 1e-5


def test_no_direction_is_reported_and_one_is_kept():
    with pytest.warns(UserWarning, match="finds no direction"):
        model = SIR().fit(X_K2, np.random.default_rng(0).standard_normal(400))
    assert model.n_directions_ == 0
    assert model.transform(X_K2).shape == (400, 1)


@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_two_directions_get_an_additive_link_without_the_flagged_rows():
    generator = np.random.default_rng(0)
    X, fresh = generator.standard_normal((2, 400, 5))

    def truth(X):
        return X[:, 0] / (0.5 + (X[:, 1] + 1.5) ** 2)

    y = truth(X) + 0.1 * generator.standard_normal(400)
    X[:10, 0] = 1e4
    model = IndexRegressor().fit(X, y)
    assert isinstance(model.link_, AdditiveRegressor)
    assert model.outliers_[:10].all()
    assert list(model.link_.summary().terms.index) == ["index 1", "index 2"]
    kept = ~model.outliers_
    assert_allclose(model.predict(X[kept]), model.link_.fitted_, atol=1e-6)
    linear = LinearRegression().fit(X[kept], y[kept])
    errors = [np.median(np.abs(fit.predict(fresh) - truth(fresh))) for fit in (model, linear)]
    assert errors[0] < errors[1]


def test_any_transformer_and_regressor_can_be_combined():
    model = IndexRegressor(PCA(5), LinearRegression()).fit(X_K2, Y_K2)
    assert_allclose(model.predict(X_K2), LinearRegression().fit(X_K2, Y_K2).predict(X_K2), atol=1e-10)
    assert not hasattr(model.link, "coef_")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SIR(), np.ones(400), "'y' is constant"),
        (SIR(6), Y_K2, "at most 5"),
        (SIR(2), Y_K2 > 0, "2 slices give at most 1"),
        (SIR(0), Y_K2, "n_directions"),
        (SIR(n_slices=1), Y_K2, "n_slices"),
    ],
)
def test_impossible_requests_are_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X_K2, y)
