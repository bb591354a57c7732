"""method="rbf" against the R package, and what must hold of any fit."""

import numpy as np
import pytest

import jaxrbf
from jaxrbf.rbf.fit import MAX_ROWS
from tests.rbf import references
from tests.rbf.references import AIR_BANDWIDTH

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("case", references.cases("fits"), ids=references.name)
def test_matches_rbf(case):
    x, y = references.arrays(case)
    prob = case["prob_column"] and references.table(case)[case["prob_column"]]
    keywords = {name: case[name] for name in ("bandwidth", "loss", "degree", "tuning")}
    model = jaxrbf.AdditiveRegressor(method="rbf", scale=case["given_scale"], **keywords).fit(x, y, prob=prob)
    close = {"rtol": 0, "atol": 1e-4 * model.scale_}
    np.testing.assert_allclose(model.intercept_, case["intercept"], **close)
    np.testing.assert_allclose(model.components_, case["components"], **close)
    # RBF does not centre its predictions. The rows make up the size that is already compiled.
    new = np.subtract(case["new_components_uncentred"], case["centring"])
    found = model.predict_components(np.vstack([case["new_points"], x[len(new) :]]))
    np.testing.assert_allclose(found, np.vstack([new, model.components_[len(new) :]]), **close)
    for name in ("scale", "r_squared", "deviance"):
        if case[name] is not None:
            assert getattr(model, f"{name}_") == pytest.approx(case[name], rel=1e-4)


def fit(x, y, bandwidth=AIR_BANDWIDTH, **keywords):
    return jaxrbf.backfit(x, y, bandwidth, method="rbf", **keywords)


def test_follows_row_order_and_units():
    x, y = references.airquality()
    order, unit = np.random.default_rng(0).permutation(len(y)), np.array([1e-12, 1, 1e12])
    other = fit(x[order] * unit + [0, 1e9, 0], 1e-9 * y[order], AIR_BANDWIDTH * unit)
    np.testing.assert_allclose(1e9 * other.fitted, fit(x, y).fitted[order], atol=1e-4)


def test_the_size_of_an_outlier_does_not_matter():
    x, y = references.airquality()
    near, far = (fit(x, np.where(np.arange(len(y)) == 40, size, y)) for size in (1e3, 1e300))
    assert far.converged
    np.testing.assert_allclose(far.fitted, near.fitted, atol=1e-4)
    np.testing.assert_allclose(far.predict(x + 0.05), near.predict(x + 0.05), atol=1e-4)


def test_weights_count_rows():
    x, y = (values[:100] for values in references.airquality())
    count = np.r_[np.full(9, 2), 0, 0, np.ones(89, int)]
    repeated = fit(x.repeat(count, axis=0), y.repeat(count))
    weighted = fit(x, y, sample_weight=count)
    assert weighted.scale == pytest.approx(repeated.scale)
    np.testing.assert_allclose(np.repeat(weighted.fitted, count), repeated.fitted, atol=1e-4)


def test_a_window_with_one_x_lowers_its_degree():
    x, y = references.airquality()
    x[0, 0] = 1e4
    found = fit(x, y)
    assert found.converged
    x[0, 0] += 100  # within the lone row's window, where the curve is flat
    assert float(found.predict(x)[0]) == pytest.approx(float(found.fitted[0]), abs=1e-4)


def test_a_collapsed_scale_is_not_a_converged_fit():
    found = fit(*references.airquality(), bandwidth=0.01)
    assert found.scale == 0
    assert not found.converged


def test_many_blocks_solve_the_local_equations():
    """Beyond 160 rows, sums are taken over bands of rows. Here they are checked against all rows at once."""
    random = np.random.default_rng(0)
    x = random.gamma(3, size=400)
    y = np.sin(x) + 0.2 * random.standard_normal(400)
    found = fit(x, y, 3.0, loss="squared")
    kernel = np.maximum(1 - ((x[:, None] - x) / 3) ** 2, 0)
    curve = np.array([np.polyfit(x - at, y, 1, w=np.sqrt(k))[1] for at, k in zip(x, kernel, strict=True)])
    np.testing.assert_allclose(found.components[:, 0], curve - curve.mean(), atol=1e-8)


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="use the default method='smooth'"):
        fit(np.zeros((MAX_ROWS + 1, 1)), np.zeros(MAX_ROWS + 1), 1.0)
