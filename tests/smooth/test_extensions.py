"""A new family or kind of term is one class and one line in a registry."""

import inspect

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxrbf
from jaxrbf.cli import main
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.terms import KINDS
from tests.smooth.extensions import Hinge, Lognormal

FORMULA = "y ~ hinge(a) + b + random(g)"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "lognormal", Lognormal)
    monkeypatch.setitem(KINDS, "hinge", Hinge)


def table(deviation=lambda b: 0.3, rows=2000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": 4 * rng.random(rows), "b": rng.random(rows), "g": rng.integers(12, size=rows)})
    link = (
        0.5 * data["a"] - 1.5 * np.maximum(data["a"] - 2, 0) + np.sin(5 * data["b"]) + np.cos(data["g"]) / 4
    )
    size, bad = deviation(data["b"]), rng.random(rows) < 0.08
    y = np.exp(link + size * rng.standard_normal(rows) - size**2 / 2) * np.where(bad, 100, 1)
    return data.assign(y=y, mean=np.exp(link), bad=bad)


def test_each_is_short():
    assert max(len(inspect.getsourcelines(kind)[0]) for kind in (Lognormal, Hinge)) < 60


def test_they_fit_and_summarise():
    data = table()
    model = jaxrbf.fit(FORMULA, data, family="lognormal")
    assert np.sqrt(np.mean(np.log(model.fitted_ / data["mean"]) ** 2)) < 0.05
    assert (model.is_outlier() == data["bad"]).mean() > 0.99
    summary = model.summary()
    assert summary.lines["Family"] == "lognormal; the log has a standard deviation of 0.3"
    assert summary.terms.loc["a", ["kind", "edf"]].tolist() == ["hinge", pytest.approx(2, abs=0.01)]
    slopes = summary.effects.loc["a"]
    assert slopes["effect"].tolist() == ["left slope", "right slope"]
    assert (abs(slopes["estimate"] - [0.5, -1]) < 3 * slopes["std_error"]).all()
    assert (slopes["std_error"] < 0.02).all()
    assert len(model.plot().axes) == 3
    assert list(model.interactions().index) == ["b:g"]


def test_they_are_saved(tmp_path):
    data = table()
    model = jaxrbf.fit(FORMULA, data, family="lognormal")
    model.save(tmp_path / "model.jaxrbf")
    loaded = jaxrbf.load(tmp_path / "model.jaxrbf")
    assert loaded.summary() == model.summary()
    for answer in ("predict", "predict_interval", "bands", "noise_scale"):
        np.testing.assert_allclose(getattr(loaded, answer)(data), getattr(model, answer)(data), rtol=1e-12)


def test_any_family_can_have_the_dispersion_model():
    data = table(lambda b: 0.1 + 0.4 * b)
    good = data[~data["bad"]]

    def covered(noise):
        low, high = jaxrbf.fit(FORMULA, data, family="lognormal", noise=noise).predict_interval(good).T
        return ((low < good["y"]) & (good["y"] < high))[good["b"] > 0.75].mean()

    assert covered("auto") > 0.93
    assert covered("constant") < 0.89


def test_the_array_functions_and_the_command_take_them(tmp_path):
    data = table(rows=300)
    model = jaxrbf.fit("y ~ hinge(a) + b", data, family="lognormal")
    fit = jaxrbf.backfit(
        data[["a", "b"]].to_numpy(), data["y"], family="lognormal", terms=["hinge", "smooth"]
    )
    np.testing.assert_allclose(fit.fitted, model.fitted_, rtol=2e-3)
    data.to_csv(path := tmp_path / "data.csv", index=False)
    result = CliRunner().invoke(main, ["fit", str(path), "y ~ hinge(a) + b", "--family", "lognormal"])
    assert "right slope" in result.output


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ hinge(log(a))", "takes no transform"),
        ("y ~ hinge(a) * b", "cannot be a side"),
        ("g ~ a", "family='lognormal' takes amounts above 0"),
    ],
)
def test_they_bring_their_checks(formula, message):
    with pytest.raises(ValueError, match=message):
        jaxrbf.fit(formula, table(), family="lognormal")
