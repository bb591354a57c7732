"""What all the companions share: scikit-learn's rules, and messages for data that cannot be fitted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from jaxrbf import DAME, SIR, IndexRegressor, RobustLinearRegressor, identify_outliers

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
def test_check_estimator(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("message", FAULTS)
def test_the_cause_is_named(fit, message):
    X = FAULTS[message]
    with pytest.raises(ValueError, match=message):
        FITS[fit](X, np.arange(len(X)))
