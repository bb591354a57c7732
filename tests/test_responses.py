"""What the estimators, their files, their plots and the command line do with a family."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.utils.estimator_checks import check_estimator

import jaxrbf
from experiments.families_study import fitted
from experiments.family_designs import draw
from jaxrbf import plots
from jaxrbf.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
FORMULA, ONE_OF_EACH = (
    "y ~ a + b + c",
    ["counts", "negative binomial", "unit slips both ways", "shares of 30"],
)


@pytest.fixture
def labels():
    return draw("labels, sure ones flipped", 0, True, 600)[0]


@pytest.mark.parametrize(
    "spelled",
    [
        lambda y: y == 1,
        lambda y: y.map({0: "no", 1: "yes"}),
        lambda y: pd.Categorical.from_codes(y, ["well", "ill"]),
        lambda y: (y == 1).astype("boolean"),
        lambda y: (y == 1).astype(object),
    ],
)
def test_two_values_are_binomial_however_they_are_written(labels, spelled):
    data = labels.assign(y=spelled(labels["y"]))
    model, plain = jaxrbf.fit(FORMULA, data), jaxrbf.fit(FORMULA, labels, family="binomial")
    assert model.family_ == "binomial"
    np.testing.assert_allclose(model.predict(data), plain.predict(data))
    assert model.score(data, data["y"]) == pytest.approx(plain.score(labels, labels["y"]))


def test_two_numbers_keep_their_units_and_may_be_gaussian(labels):
    data = labels.assign(y=3 + 4 * labels["y"])
    np.testing.assert_allclose(jaxrbf.fit(FORMULA, data).fitted_, 3 + 4 * jaxrbf.fit(FORMULA, labels).fitted_)
    assert set(jaxrbf.fit(FORMULA, data).predict_interval(data).ravel()) == {3, 7}
    assert jaxrbf.fit(FORMULA, data, family="gaussian", loss="squared").family_ == "gaussian"


@pytest.mark.parametrize(
    ("parameters", "value", "message"),
    [
        ({"family": "poisson"}, -1, "whole numbers from 0 up, but column 'y' has -1 in row 7"),
        ({"family": "negative_binomial"}, 2.5, "column 'y' has 2.5 in row 7"),
        ({"family": "binomial"}, 2, "column 'y' has 2 in row 7"),
        ({"family": "binomial"}, 0.5, "trials as sample weights, but column 'y' has 0.5 in row 7"),
        ({"family": "binomial"}, "maybe", "has 3, such as 'maybe' in row 7"),
        ({"family": "gamma"}, 1, "above 0, but column 'y' has 0 in row"),
        ({"family": "poisson", "method": "rbf"}, 1, "only for a Gaussian response"),
        ({"family": "poisson", "scale": 1}, 1, "leave out scale"),
        ({"family": "Poisson"}, 1, "family must be one of"),
    ],
)
def test_what_a_family_cannot_take_is_explained(labels, parameters, value, message):
    y = labels["y"].astype(object).mask(labels.index == 7, value).infer_objects()
    with pytest.raises(ValueError, match=message):
        jaxrbf.fit(FORMULA, labels.assign(y=y), **parameters)


@pytest.mark.parametrize(
    ("name", "advised"),
    [("counts", "poisson"), ("the same, mostly 0", "negative_binomial"), ("amounts, times 20", "gamma")],
)
@pytest.mark.parametrize("spoiled", [False, True])
@pytest.mark.filterwarnings("ignore:More than half")
def test_a_gaussian_summary_names_a_better_family(name, advised, spoiled):
    assert f"family={advised!r}" in jaxrbf.fit(FORMULA, draw(name, 0, spoiled)[0]).summary()


@pytest.mark.parametrize(
    "response",
    [
        lambda mean, noise: 20 + mean + noise,
        lambda mean, noise: (40 + 8 * mean + 3 * noise).round(),
        lambda mean, noise: 20 + mean + noise * (1 + mean**2),
        lambda mean, noise: (3 + mean + noise / 2).round().clip(1, 5),
    ],
)
def test_a_gaussian_response_gets_no_such_advice(response):
    data = draw("counts", 0, False)[0]
    y = response(data["truth"] - 1.5, np.random.default_rng(0).normal(size=len(data)))
    assert "family=" not in jaxrbf.fit(FORMULA, data.assign(y=y)).summary()


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "labels, sure ones flipped"])
def test_a_file_holds_the_family_and_every_plot_draws(name, tmp_path):
    data = draw(name, 0, True, 400)[0]
    (model := fitted(name, data)).save(tmp_path / "model")
    loaded = jaxrbf.load(tmp_path / "model")
    assert (loaded.summary(), loaded.dispersion_) == (model.summary(), model.dispersion_)
    for method in ("predict", "predict_interval", "bands", "noise_scale"):
        np.testing.assert_allclose(getattr(loaded, method)(data), getattr(model, method)(data), rtol=1e-12)
    effect = model.inverse_link(model.intercept_ + model.curves()["a"]["effect"])
    np.testing.assert_allclose(model.plot(response=True).axes[0].lines[0].get_ydata(), effect)
    assert [len(plot(model).axes) for plot in (plots.curves, plots.diagnostics, plots.noise)] == [3, 3, 3]
    assert len(model.interactions()) == 3
    plt.close("all")


@pytest.mark.parametrize("name", ["counts", "labels, sure ones flipped"])
@pytest.mark.parametrize("search", ["loo", "gradient"])
def test_bandwidths_can_be_searched(name, search):
    data = draw(name, 0, True, 600)[0]
    automatic = fitted(name, data)
    searched = jaxrbf.fit(FORMULA, data, family=automatic.family_, bandwidth=search)
    errors = [np.std(model.predict_link(data) - data["truth"]) for model in (searched, automatic)]
    assert errors[0] < 1.25 * errors[1]


class TestClassifier:
    @pytest.mark.filterwarnings("ignore")
    def test_the_checks_of_scikit_learn(self):
        assert {check["status"] for check in check_estimator(jaxrbf.AdditiveClassifier())} <= {
            "passed",
            "skipped",
        }

    def test_it_is_the_binomial_fit_and_is_saved_as_itself(self, labels, tmp_path):
        x, y = labels[["a", "b", "c"]], labels["y"].map({0: "10", 1: "9"})
        jaxrbf.AdditiveClassifier().fit(x, y.mask(y.index == 3)).save(tmp_path / "model")
        loaded, chance = jaxrbf.load(tmp_path / "model"), jaxrbf.fit(FORMULA, labels.drop(3)).predict(x)
        np.testing.assert_allclose(loaded.predict_proba(x), np.c_[1 - chance, chance], atol=1e-12)
        np.testing.assert_array_equal(loaded.predict(x), np.where(chance > 0.5, "9", "10"))


@pytest.mark.parametrize("family", ["poisson", "auto"])
def test_the_commands_take_a_family(labels, family, tmp_path):
    data = (
        labels.assign(y=labels["y"].map({0: "no", 1: "yes"}))
        if family == "auto"
        else draw("counts", 0, True, 300)[0]
    )
    data.to_csv(path := tmp_path / "data.csv", index=False)
    run, model = CliRunner().invoke, jaxrbf.fit(FORMULA, data, family=family)
    done = run(
        main, ["fit", str(path), FORMULA, "--family", family, "--json", "--out", str(tmp_path / "out")]
    )
    assert (done.exit_code, json.loads(done.stdout)["family"]) == (0, model.family_)
    run(main, ["predict", str(tmp_path / "out"), str(path), "--out", str(tmp_path / "new.csv")])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "new.csv")["prediction"], model.fitted_, rtol=1e-6)
