import numpy as np
import pandas as pd
import pytest

import jaxrbf

pytestmark = pytest.mark.filterwarnings("error", "ignore:Extrapolating")
FORMULA = "y ~ x + offset(log(days))"


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x, days = random.random(200), random.uniform(0.1, 1, 200)
    return pd.DataFrame({"x": x, "days": days, "y": random.poisson(2 * np.exp(x) * days)})


@pytest.mark.parametrize(
    ("formula", "response", "family"),
    [
        (FORMULA, lambda y: y, "poisson"),
        (FORMULA, lambda y: y.clip(0, 1), "poisson"),
        (FORMULA, lambda y: y > 0, "binomial"),
        (FORMULA, lambda y: y + 0.5, "gaussian"),
        (FORMULA, lambda y: y - 1, "gaussian"),
        ("y ~ x + offset(days)", lambda y: y, "gaussian"),
        ("log(y) ~ x + offset(log(days))", lambda y: y + 1, "gaussian"),
    ],
)
def test_counts_with_an_exposure_are_poisson(data, formula, response, family):
    assert jaxrbf.fit(formula, data.assign(y=response(data["y"]))).family_ == family


def test_no_exposure_and_no_events(data):
    data.loc[0, ["days", "y"]] = 0
    model = jaxrbf.fit(FORMULA, data)
    assert "1 dropped (1 with exposure 0)" in model.summary()
    np.testing.assert_allclose(model.predict(data), [0, *jaxrbf.fit(FORMULA, data[1:]).fitted_])
    assert not np.r_[model.predict_interval(data)[0], model.noise_scale(data)[0]].any()


@pytest.mark.parametrize(
    ("family", "message"),
    [("auto", "Row 5 has a response of 2 but an exposure of 0"), ("gaussian", "has 0.$")],
)
def test_events_need_an_exposure(data, family, message):
    data.loc[5, ["days", "y"]] = 0, 2
    with pytest.raises(ValueError, match=message):
        jaxrbf.fit(FORMULA, data, family=family)
