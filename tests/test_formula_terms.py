"""What the estimator, its files, its plots and the command line do with a formula's terms."""

import json
import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import jaxrbf
from experiments.term_designs import draw
from jaxrbf import plots
from jaxrbf.cli import main
from tests import mixed_terms

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
NAMES = ["dose", "heat", "dose:heat", "day", "site", "day:site", "plot", "log(size)", "site:treated"]


@cache
def model():
    return jaxrbf.fit(mixed_terms.EVERY_KIND, mixed_terms.richer_table())


@pytest.mark.parametrize("answer", ["bands", "slope_bands", "slopes", "predict_interval", "noise_scale"])
def test_no_rows_give_no_answers(answer):
    assert np.size(getattr(model(), answer)(mixed_terms.richer_table()[:0])) == 0


def test_every_term_has_its_column_everywhere():
    data, summary = mixed_terms.richer_table(), model().summary()
    assert list(summary.terms.index) == list(model().curves()) == NAMES
    assert set(summary.terms["kind"]) == {"smooth", "interaction", "cyclic", "factor", "random", "increasing"}
    assert summary.terms[["edf", "p_value"]].notna().all(axis=None)
    assert "standard deviation" in summary
    components, (lower, upper) = model().predict_components(data), model().bands(data, simultaneous=True)
    assert (
        components.shape == lower.shape == model().slopes(data).shape == (len(data), len(model().bandwidth_))
    )
    assert ((lower < components) & (components < upper)).all()
    np.testing.assert_allclose(model().intercept_ + components.sum(axis=1), model().predict_link(data))
    np.testing.assert_allclose(model().predict_link(data) ** 2, model().predict(data))
    np.testing.assert_allclose(model().fitted_ + model().residuals_, data["y"])


def test_a_missing_side_leaves_its_interaction_missing():
    row = mixed_terms.richer_table()[:1].assign(heat=np.nan)
    assert [NAMES[j] for j in np.flatnonzero(np.isnan(model().predict_components(row)))] == [
        "heat",
        "dose:heat",
    ]


@pytest.mark.parametrize(("name", "step"), [("size", 1e-7), ("day", pd.Timedelta(seconds=10))])
def test_slopes_are_per_unit_of_the_covariate(name, step):
    data = mixed_terms.richer_table()[:20]
    change = model().predict_components(
        data.assign(**{name: data[name] + step})
    ) - model().predict_components(data)
    own = [j for j, term in enumerate(NAMES) if name in term]
    size, (lower, upper) = step / pd.Timedelta(days=1) if name == "day" else step, model().slope_bands(data)
    np.testing.assert_allclose(model().slopes(data)[:, own], change[:, own] / size, rtol=1e-3, atol=1e-8)
    assert (lower[:, own] < upper[:, own]).all()


def test_an_interactions_table_is_what_it_predicts():
    table, row = model().curves()["day:site"], mixed_terms.richer_table()[:1]
    points = row.loc[row.index.repeat(len(table))].assign(day=table["x"].array, site=table["x2"].array)
    components = model().predict_components(points)
    np.testing.assert_allclose(components[:, 5], table["effect"], atol=1e-8)
    np.testing.assert_allclose(components[:, 3:6].sum(axis=1), table["total"], atol=1e-8)


@pytest.mark.parametrize(
    ("name", "undo"), [("log", np.exp), ("log1p", np.expm1), ("sqrt", lambda root: root.clip(0) ** 2)]
)
def test_a_transform_is_that_of_the_column(name, undo):
    data = jaxrbf.datasets.airquality().dropna()
    done = data.assign(**{own: getattr(np, name)(data[own]) for own in ("Ozone", "Wind")})
    ours, plain = (
        jaxrbf.fit(f"{name}(Ozone) ~ {name}(Wind) + Temp", data),
        jaxrbf.fit("Ozone ~ Wind + Temp", done),
    )
    np.testing.assert_allclose(ours.predict(data), undo(plain.predict(done)), rtol=1e-9)
    np.testing.assert_allclose(ours.predict_interval(data), undo(plain.predict_interval(done)), rtol=1e-7)
    assert list(ours.outliers().index) == list(plain.outliers().index)
    np.testing.assert_allclose(clone(ours).fit(data, data["Ozone"]).fitted_, ours.fitted_)


@pytest.mark.parametrize(
    ("formula", "parameters", "message"),
    [
        ("y ~ log(zero)", {}, r"log\(zero\) needs values above 0, but row r3 has 0. With zeros, use log1p"),
        ("sqrt(below) ~ dose", {}, r"sqrt\(below\) needs values from 0 up, but row r0 has -1"),
        ("y ~ log(site)", {}, "Column 'site'"),
        ("y ~ log(day)", {}, "holds dates"),
        ("y ~ cyclic(dose, year)", {}, "needs dates"),
        ("y ~ dose * heat", {"method": "rbf"}, "only smooth terms.*'dose:heat'"),
        ("y ~ dose * heat", {"terms": "dose"}, "formula gives the terms"),
    ],
)
def test_what_cannot_be_done_is_explained(formula, parameters, message):
    data = mixed_terms.richer_table()
    with pytest.raises(ValueError, match=message):
        jaxrbf.fit(formula, data.assign(zero=abs(np.arange(len(data)) - 3), below=-1.0), **parameters)


def test_a_search_over_terms_finds_the_interaction():
    data = draw("peak", 0, 400).data
    x, grid = data[["a", "b", "c"]].to_numpy(), {"terms": ["x0 + x2", "x0 + x1 + x2", "x0 * x1 + x2"]}
    search = GridSearchCV(jaxrbf.AdditiveRegressor(), grid, scoring=jaxrbf.robust_score, cv=3).fit(
        x, data["y"]
    )
    assert search.best_params_ == {"terms": "x0 * x1 + x2"}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("bandwidth", ["loo", "gradient", {"a": 0.3, "b": 0.3, "c": 0.4}])
def test_bandwidths_can_be_searched_or_given(bandwidth):
    data = draw("surface", 0, 300).data
    found = jaxrbf.fit("y ~ a * b + c + a:random(h)", data, bandwidth=bandwidth)
    assert np.std(found.fitted_ - data["truth"]) < 0.13


def test_a_column_may_be_a_number_and_a_factor():
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2020, 900)
    y = (year - 2000) / 10 + 0.3 * rng.normal(size=30)[year - 1990] + 0.2 * rng.normal(size=900)
    found = jaxrbf.fit("y ~ linear(year) + random(year)", {"year": year, "y": y})
    assert found.predict({"year": 2030})[0] == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize(("name", "missing"), [("surface", "a:b"), ("3 curves", "a:g"), ("cells", "g:h")])
def test_the_missing_interaction_is_named(name, missing):
    data, terms = draw(name, 0).data, "y ~ a + b + c + factor(g) + factor(h)"
    table = jaxrbf.fit(terms, data).interactions()
    assert (len(table), table.index[0]) == (10, missing)
    assert table["p_value"].iloc[0] < 1e-8
    rest = jaxrbf.fit(f"{terms} + {missing}", data).interactions()
    assert missing not in rest.index
    assert rest["p_value"].min() > 0.002


def test_one_covariate_lacks_no_interaction():
    assert jaxrbf.fit("y ~ c", draw("cyclic", 0, 200).data).interactions().empty


def test_a_file_and_a_pickle_hold_every_term(tmp_path):
    model().save(tmp_path / "model")
    data = mixed_terms.richer_table().assign(plot=lambda own: own["plot"].replace("p3", "new"))
    for other in (jaxrbf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model()))):
        assert (other.summary(), other.get_params()) == (model().summary(), model().get_params())
        for method in ("predict", "predict_interval", "slope_bands", "bands", "noise_scale"):
            np.testing.assert_allclose(
                getattr(other, method)(data), getattr(model(), method)(data), rtol=1e-12
            )
        plt.close(other.plot())


def test_each_kind_has_its_picture():
    figure = model().plot(model())
    panels = dict(zip(NAMES, figure.axes, strict=False))
    figure.canvas.draw()
    assert any(type(own).__name__ == "QuadContourSet" for own in panels["dose:heat"].collections)
    assert [text.get_text() for text in panels["day:site"].get_legend().texts] == ["east", "north", "west"]
    assert {label.get_text() for label in panels["day"].get_xticklabels()} & {"Mar", "Apr"}
    ranked = panels["plot"].lines[-1].get_ydata()
    np.testing.assert_allclose(ranked, np.sort(model().curves()["plot"]["effect"]))
    assert len(plots.noise(model()).axes) == 6
    plt.close("all")


def test_a_map_is_blank_far_from_the_data():
    table = jaxrbf.fit("depth ~ long * lat", jaxrbf.datasets.quakes()).curves()["long:lat"]
    assert not table.query("x < 172 and x2 < -30")["near"].any()
    assert table.query("180 < x < 183 and -25 < x2 < -18")["near"].all()


def test_the_commands_take_every_kind(tmp_path):
    mixed_terms.richer_table().to_csv(path := tmp_path / "data.csv", index=False)
    run = CliRunner().invoke
    fitted = run(main, ["fit", str(path), mixed_terms.EVERY_KIND, "--json", "--out", str(tmp_path / "out")])
    assert json.loads(fitted.stdout)["terms"] == NAMES
    assert list(pd.read_csv(tmp_path / "out" / "curves.csv")["term"].unique()) == NAMES
    run(main, ["predict", str(tmp_path / "out"), str(path), "--out", str(tmp_path / "new.csv")])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "new.csv")["prediction"], model().fitted_, rtol=1e-6)
    refused = run(main, ["linear", str(path), "y ~ dose * heat"])
    assert (refused.exit_code, "no smooth terms, interactions" in refused.stderr) == (2, True)
