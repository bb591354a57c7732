"""What all the companions share: scikit-learn's rules, and messages for data that cannot be fitted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from jaxrbf import DAME, SIR, IndexRegressor, RobustLinearRegressor, RunRegressor, identify_outliers

FITS = {
    "mm": RobustLinearRegressor().fit,
    "huber": RobustLinearRegressor("huber").fit,
    "sir": SIR().fit,
    "dame": DAME().fit,
    "index": IndexRegressor().fit,
    "identify_outliers": lambda X, _: identify_outliers(X),
}
TABLE = pd.DataFrame(np.random.default_rng(0).standard_normal((40, 3)), range(100, 140), ["a", "b", "c"])
FAULTS = {
    "'b' is constant": TABLE.assign(b=7.0),
    "'a', 'c' are collinear": TABLE.assign(c=2 * TABLE["a"] + 1),
    "Too few rows": TABLE[:2],
    "'b', row 105.*missing": TABLE.assign(b=TABLE["b"].mask(TABLE.index == 105)),
    "'c', row 100.*infinite": TABLE.assign(c=TABLE["c"].mask(TABLE.index == 100, np.inf)),
}


# The default parts of IndexRegressor have their own checks, and would compile for many more shapes.
@pytest.mark.parametrize(
    "estimator", [RobustLinearRegressor(), SIR(), DAME(), IndexRegressor(SIR(1))], ids=str
)
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(estimator, request):
    if isinstance(estimator, DAME):  # each shape simulates its cut-off
        request.getfixturevalue("optimised")
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("message", FAULTS)
def test_the_cause_is_named(fit, message):
    X = FAULTS[message]
    with pytest.raises(ValueError, match=message):
        FITS[fit](X, np.arange(len(X)))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, object, str])
def test_an_array_holds_numbers_whatever_its_type(dtype):
    x, y = np.arange(40)[:, None] // 20, np.arange(40) // 20
    model = RunRegressor().fit(x.astype(dtype), y)
    assert (model.term_names_, model.x_.dtype) == (["x0"], np.float64)
    assert not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.predict(x), y)
    np.testing.assert_array_equal(model.predict(x.astype(dtype)), y)


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "missing"), (np.inf, "infinite")])
def test_a_bad_response_or_new_row_is_named(value, fault):
    contaminated = TABLE.mask((TABLE.index == 105)[:, None] & np.ones(3, bool), value)
    with pytest.raises(ValueError, match=f"'b', row 105.*{fault}"):
        RunRegressor().fit(TABLE["a"], contaminated[["b"]])
    with pytest.raises(ValueError, match=f"'a', row 105.*{fault}"):
        RunRegressor().fit(TABLE["a"], TABLE["b"]).predict(contaminated["a"])
    with pytest.raises(ValueError, match=f"'x0', row 5.*{fault}"):
        RunRegressor().fit(TABLE["a"].to_numpy(), TABLE["b"]).predict(contaminated["a"].to_numpy())


def test_a_pandas_category_is_a_declared_factor():
    X = TABLE[["a"]].assign(site=[f"s{i % 21}" for i in range(40)])
    with pytest.raises(ValueError, match=r"identifier.*dtype 'category'"):
        RobustLinearRegressor("huber").fit(X, TABLE["b"])
    assert len(RobustLinearRegressor("huber").fit(X.astype({"site": "category"}), TABLE["b"]).coef_) == 21


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_boolean_column_is_known_in_a_list_or_an_array():
    X = TABLE.assign(c=TABLE["c"] > 0)
    model = RobustLinearRegressor("huber").fit(X, np.arange(40))
    for rows in (X.to_numpy().tolist(), X.to_numpy(), X.to_numpy(float)):
        np.testing.assert_array_equal(model.predict(rows), model.predict(X))
