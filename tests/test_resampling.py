"""What cross-validation meets: clones, rare levels, constant columns, and scores of labels."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import jaxrbf
from jaxrbf import AdditiveClassifier, AdditiveRegressor

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:Extrapolating", "ignore:A covariate that is constant"
)


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x, g = random.random(200), random.integers(3, size=200)
    y = 4 + np.sin(6 * x) + g / 2 + 0.3 * random.normal(size=200)
    return pd.DataFrame({"y": y, "x": x, "g": g, "z": random.random(200)})


def reloaded(model, folder):
    model.save(folder / "model")
    return jaxrbf.load(folder / "model")


@pytest.mark.parametrize(
    ("formula", "name", "parameters"),
    [
        ("y ~ x + g", "z", {}),
        ("y ~ . - g", 7, {"bandwidth": {7: 0.5, "x": 0.2}}),
        ("log(y) ~ .", "a `b`", {"terms": {"g": "factor"}}),
        ("y ~ .", "z", {"terms": "linear(x) * factor(g)"}),
        ("y ~ .", "w", {"sample_weight": "w"}),
    ],
)
def test_a_clone_keeps_its_formula(data, formula, name, parameters, tmp_path):
    data = data.rename(columns={"z": name})
    model = jaxrbf.fit(formula, data, **parameters)
    for other in (model, pickle.loads(pickle.dumps(model)), reloaded(model, tmp_path)):
        again = clone(other).fit(data, data["y"], data.get("w"))
        assert again.terms_ == model.terms_
        np.testing.assert_allclose(again.fitted_, model.fitted_)


@pytest.mark.parametrize("method", ["predict", "predict_components", "predict_interval", "bands", "slopes"])
def test_an_unseen_level_is_a_missing_value(data, method, tmp_path):
    data["h"] = pd.Categorical(np.where(data["z"] < 0.5, "u", "v"), ["u", "v", "w"])
    model = reloaded(jaxrbf.fit("y ~ x + factor(g) + h", data, sample_weight=data["g"]), tmp_path)
    new = pd.DataFrame({"x": 0.5, "g": [0, 1, 5, 2], "h": ["u", "w", "u", "v"]})
    with pytest.warns(UserWarning, match="'0' and '5' in column 'g'; 'w' in column 'h'") as caught:
        answer = getattr(model, method)(new)
    assert len(caught) == 1
    missing = new.assign(g=[None, 1, None, 2], h=["u", None, "u", "v"])
    np.testing.assert_array_equal(answer, getattr(model, method)(missing))


@pytest.mark.parametrize(
    "term", ["c", "f", "linear(c)", "cyclic(c, 7)", "random(f)", "increasing(log(c))", "x * random(f)", "z:c"]
)
def test_a_constant_has_no_effect(data, term, tmp_path):
    data = data.assign(c=3, f="u")
    with pytest.warns(UserWarning, match="constant.*: '[cf]'.$") as caught:
        model = jaxrbf.fit(f"y ~ x + {term}", data)
    assert len(caught) == 1
    assert not model.edf_[1:].any()
    assert not model.components_[:, 1:].any()
    loaded, plain, new = reloaded(model, tmp_path), jaxrbf.fit("y ~ x", data), data.assign(c=9)
    np.testing.assert_allclose(loaded.predict_interval(new), plain.predict_interval(new))
    assert not np.array(loaded.bands(new, simultaneous=True))[..., 1:].any()
    assert np.isnan(loaded.predict(new.assign(c=np.nan, f=None))).all()
    assert "constant" in loaded.summary()


class TestConstants:
    def test_all_may_be_constant(self, data):
        model = jaxrbf.fit("y ~ c * f", data.assign(c=3, f="u"), loss="squared")
        np.testing.assert_allclose(model.fitted_, data["y"].mean())
        assert model.interactions().empty
        plt.close(model.plot())

    def test_bandwidths_keep_their_places(self, data):
        model = jaxrbf.fit("y ~ c + factor(g) + x", data.assign(c=3), bandwidth=[1, 0.2])
        np.testing.assert_allclose(model.bandwidth_, [np.nan, np.nan, 0.2])

    def test_a_single_level_still_takes_up_the_other_side(self, data):
        model = jaxrbf.fit("y ~ f + factor(g):f", data.assign(f="u"), loss="squared")
        np.testing.assert_allclose(model.fitted_, data.groupby("g")["y"].transform("mean"), atol=0.1)


def test_the_class_of_an_incomplete_row_is_the_likelier(data):
    model = AdditiveClassifier(terms="x + factor(g)").fit(data, data["y"] > 4.5)
    new = pd.DataFrame({"x": [0.25, 0.75, np.nan], "g": [9, None, 2]})
    with pytest.warns(UserWarning, match="taken for missing"):
        chances, odds, classes = model.predict_proba(new), model.decision_function(new), model.predict(new)
    assert list(classes) == list(chances.argmax(axis=1)) == list(odds > 0) == [True, False, True]
    assert np.isnan(model.predict_link(new[1:])).all()


@pytest.mark.parametrize("kind", [AdditiveClassifier, AdditiveRegressor])
@pytest.mark.parametrize("labels", [("no", "yes"), (3, 7)])
def test_two_labels_get_the_brier_score(data, kind, labels):
    X, second = data[["x"]], data["y"] > 4.5
    y = np.where(second, *labels[::-1])
    brier = np.mean((AdditiveRegressor().fit(X, second).fitted_ - second) ** 2)
    search = GridSearchCV(make_pipeline(kind()), {}, scoring=jaxrbf.robust_score, cv=2).fit(X, y)
    assert jaxrbf.robust_score(search, X, y) == pytest.approx(-brier)
