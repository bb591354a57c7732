"""`jaxrbf linear` and `jaxrbf reduce`, and the plots that they write."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import FunctionTransformer

from jaxrbf import SIR, IndexRegressor, RobustLinearRegressor, RunRegressor
from tests.companions import references
from tests.test_cli import run

STACKLOSS = references.FOLDER / "linear/stackloss.csv"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_linear_prints_and_writes_the_fit(tmp_path):
    result = run("linear", STACKLOSS, "stack.loss ~ .", "--out", tmp_path)
    assert result.stdout == (tmp_path / "summary.txt").read_text()
    expected = references.values("linear/stackloss")["lmrob_mm"]["coef"]
    assert_allclose(pd.read_csv(tmp_path / "coefficients.csv")["estimate"], expected, atol=1e-6)
    assert list(pd.read_csv(tmp_path / "fitted.csv").query("outlier")["row"]) == [4, 21]
    assert plt.imread(tmp_path / "fit.png").std() > 0


def test_a_threshold_means_huber():
    data = references.FOLDER / "linear/sign_flips.csv"
    record = json.loads(run("linear", data, "y ~ x", "--threshold", 1, "--no-intercept", "--json").stdout)
    assert (record["method"], record["intercept"]) == ("huber", 0)
    assert record["coef"] == pytest.approx([-5.483917], abs=1e-6)


def test_incomplete_rows_are_left_out_and_counted(tmp_path):
    table = pd.read_csv(STACKLOSS)
    table.loc[0, "Air.Flow"] = table.loc[1, "stack.loss"] = np.nan
    table.to_csv(tmp_path / "gaps.csv", index=False)
    result = run("linear", tmp_path / "gaps.csv", "stack.loss ~ .", "--json")
    record = json.loads(result.stdout)
    assert (record["n_rows"], record["n_dropped"]) == (19, 2)
    assert_allclose(record["coef"], RobustLinearRegressor().fit(table.iloc[2:, :3], table.iloc[2:, 3]).coef_)
    assert "Left out 2 of 21 rows" in result.stderr


def test_dates_count_in_days_and_a_level_of_incomplete_rows_gets_no_dummy(tmp_path):
    table = pd.read_csv(STACKLOSS).set_axis(["a", "day", "site", "y"], axis=1)
    table["site"] = np.where(table.index == 0, 30, np.where(table["site"] > 86, 20, 3))
    table.loc[0, "y"] = np.nan
    dated = table.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(table["day"], "D"))
    dated.to_csv(tmp_path / "data.csv", index=False)
    record = json.loads(run("linear", tmp_path / "data.csv", "y ~ a + day + factor(site)", "--json").stdout)
    assert record["terms"] == ["a", "day", "site[20]"]
    X = table.assign(site=table["site"] == 20).iloc[1:, :3]
    assert_allclose(record["coef"], RobustLinearRegressor().fit(X, table["y"][1:]).coef_)


@pytest.mark.usefixtures("optimised")  # test_reduction.py fits this shape many times
def test_reduce_names_the_flagged_rows_and_plots_the_link(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((400, 5)), columns=list("abcde"))
    table["y"] = np.tanh(table["b"])
    table.loc[6, "b"] = 1e4
    table.to_csv(tmp_path / "data.csv", index=False)
    result = run("reduce", tmp_path / "data.csv", "y ~ .", "--directions", 1, "--json", "--out", tmp_path)
    record = json.loads(result.stdout)
    assert (record["outliers"], record["n_extremes"]) == ([7], 0)
    assert_allclose(record["directions"], [[0, 1, 0, 0, 0]], atol=0.05)
    assert "set aside: 1 (rows 7)" in (tmp_path / "summary.txt").read_text()
    assert list(pd.read_csv(tmp_path / "directions.csv")["term"]) == list("abcde")
    assert list(pd.read_csv(tmp_path / "indices.csv").query("outlier")["row"]) == [7]
    assert plt.imread(tmp_path / "link.png").std() > 0


@pytest.mark.parametrize("command", ["linear", "reduce"])
@pytest.mark.parametrize(
    ("formula", "message"), [("stack.loss ~ s(Air.Flow)", "no smooth terms"), ("stack.loss ~ Air", "'Air'")]
)
def test_a_bad_formula_ends_in_a_message(command, formula, message):
    result = run(command, STACKLOSS, formula)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(("command", "name"), [("linear", "fitted.csv"), ("reduce", "indices.csv")])
def test_results_never_replace_the_data(command, name, tmp_path):
    (tmp_path / name).write_bytes(STACKLOSS.read_bytes())
    assert run(command, tmp_path / name, "stack.loss ~ .", "--out", tmp_path).exit_code == 2
    assert (tmp_path / name).read_bytes() == STACKLOSS.read_bytes()


def test_a_wild_response_does_not_flatten_the_plots():
    table = pd.read_csv(STACKLOSS, dtype=float)
    X, y = table.iloc[:, :3], table["stack.loss"].mask(table.index == 10, 1e12)
    for model in (RobustLinearRegressor().fit(X, y), RunRegressor().fit(X["Acid.Conc."], y)):
        assert all(np.ptp(panel.get_ylim()) < 200 for panel in model.plot().axes)


def test_the_run_plot_shades_each_interval():
    data, _ = references.load("runs/run_sine")
    model = RunRegressor().fit(data["x"], data["y"])
    index = IndexRegressor(FunctionTransformer()).fit(data[["x"]], data["y"])
    for (panel,) in (model.plot().axes, index.plot().axes):
        assert_allclose([band.get_bbox().intervalx for band in panel.patches], model.extreme_intervals_)


def test_the_link_plot_has_a_section_along_each_index():
    data, _ = references.load("reduction/sir_k2")
    model = IndexRegressor(SIR(2), LinearRegression()).fit(data.drop(columns="y"), data["y"])
    slopes = [np.polyfit(*panel.lines[0].get_data(), 1)[0] for panel in model.plot().axes]
    assert_allclose(slopes, model.link_.coef_)
