"""Weights in any unit, and copies of rows, are no evidence. The frequencies of a counted table are."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxrbf

KINDS = {
    "labels": {"family": "binomial"},
    "classical counts": {"family": "poisson", "loss": "squared"},
    "counts": {"family": "poisson"},
    "numbers": {"family": "gaussian"},
}


def table(kind, rows=600, discrete=False, seed=0):
    rng = np.random.default_rng(seed)
    x, z = (rng.integers(size, size=rows) / size for size in ((30, 3) if discrete else (10**9, 10**9)))
    link = 2 * np.sin(6 * x) + z - 0.5
    draws = {"labels": 1 * (rng.random(rows) < expit(link)), "numbers": link + rng.normal(size=rows)}
    return pd.DataFrame({"x": x, "z": z, "y": draws.get(kind, rng.poisson(np.exp(link)))})


def fit(data, kind="labels", **keywords):
    return jaxrbf.fit("y ~ x + z", data, **KINDS[kind], **keywords)


def assert_same(model, expected, data, tolerance=1e-5):
    np.testing.assert_allclose(model.bands(data[:50]), expected.bands(data[:50]), atol=tolerance)


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_unit_of_survey_weights_changes_nothing(kind, discrete):
    data = table(kind, discrete=discrete)
    whole = np.random.default_rng(1).integers(500, 1500, len(data))
    expected = fit(data, kind, sample_weight=whole / 999.5)
    for weights in (whole, whole / whole.sum()):
        model = fit(data, kind, sample_weight=weights)
        assert_same(model, expected, data)
        assert model.r_squared_ == pytest.approx(expected.r_squared_, rel=1e-4)
    assert_same(fit(data, kind, prob=5 / whole), fit(data, kind, prob=500 / whole), data)


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_weight_or_a_join_changes_nothing(kind, discrete):
    data = table(kind, discrete=discrete)
    expected = fit(data, kind)
    assert_same(fit(data, kind, sample_weight=np.full(len(data), 10)), expected, data)
    assert_same(fit(pd.concat([data] * 4), kind), expected, data, tolerance=0.01)


def test_copies_that_fill_a_subsample_are_no_evidence():
    data = table("labels", rows=200)
    np.testing.assert_allclose(fit(pd.concat([data] * 50)).predict(data), fit(data).predict(data), atol=0.05)


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_class_weights_do_not_make_curves_follow_the_noise(rate, discrete):
    data = table("labels", rows=1500, discrete=discrete)
    data["y"] = 1 * (np.random.default_rng(1).random(len(data)) < rate)
    model = fit(data, sample_weight=np.where(data["y"], 50, 1))
    assert model.edf_.sum() < 8  # as frequencies they would give hundreds
    assert model.summary().terms["p_value"].min() > 0.01


@pytest.mark.parametrize("rows", [600, 30_000], ids=["sparse", "full"])
@pytest.mark.parametrize("kind", ["labels", "classical counts"])
def test_a_counted_table_is_worth_all_its_rows(kind, rows):
    data = table(kind, rows, discrete=True)
    data["unused"] = np.random.default_rng(1).integers(2, size=rows)
    expected = jaxrbf.fit("y ~ linear(x) + linear(z)", data, **KINDS[kind]).summary().effects
    for columns in (["x", "z", "y"], ["x", "z", "unused", "y"]):
        counted = data.value_counts(columns).reset_index()
        model = jaxrbf.fit("y ~ linear(x) + linear(z)", counted, sample_weight="count", **KINDS[kind])
        np.testing.assert_allclose(model.summary().effects["std_error"], expected["std_error"], rtol=1e-3)


def test_a_dose_of_0_with_no_events_is_not_taken_for_copies():
    rng = np.random.default_rng(0)
    dose = rng.random(1000) * (rng.random(1000) > 0.15)
    y = rng.random(1000) < dose
    model = jaxrbf.fit("y ~ linear(dose)", {"dose": dose, "y": y}, loss="squared")
    design, chance = np.c_[np.ones(1000), dose], model.fitted_
    covariance = np.linalg.inv(design.T * chance * (1 - chance) @ design)
    assert model.summary().effects["std_error"].item() == pytest.approx(covariance[1, 1] ** 0.5, rel=1e-3)


@pytest.mark.parametrize("how", ["weights", "prob", "copies"])
def test_class_weights_do_not_pass_for_correlated_errors(how):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 3000))
    data = pd.DataFrame({"x": x, "z": z, "y": 1 * (rng.random(3000) < expit(1.2 * x - 4.6))})
    weights = np.where(data["y"], 50, 1)
    keywords = {"weights": {"sample_weight": weights}, "prob": {"prob": 1 / weights}, "copies": {}}[how]
    model = fit(data.loc[data.index.repeat(weights)] if how == "copies" else data, **keywords)
    assert "Errors" not in model.summary().lines
    assert np.polyfit(x, model.predict_link(data), 1)[0] == pytest.approx(1.2, rel=0.4)


def design_effect(model):
    return model._training.solution.curves.design_effect


@pytest.mark.parametrize("terms", ["a", "a + b", "a + b + c"])
@pytest.mark.parametrize("link", [-5, -2, 0])
def test_a_table_with_empty_cells_is_counted_whichever_columns_are_used(link, terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.geometric(0.5, 30_000).clip(1, 6) for name in "abcd"})
    data["y"] = 1 * (rng.random(30_000) < expit(link + 0.2 * data["b"]))
    counted = data.value_counts().reset_index()
    assert design_effect(jaxrbf.fit(f"y ~ {terms}", counted, sample_weight="count")) == 1


@pytest.mark.parametrize("term", ["dose", "log(dose)"])
def test_labels_that_a_full_grid_all_but_fixes_are_no_copies(term):
    rng = np.random.default_rng(0)
    dose = 1 + rng.integers(100, size=2000)
    y = rng.random(2000) < expit(dose - 50.5)
    assert design_effect(jaxrbf.fit(f"y ~ linear({term})", {"dose": dose, "y": y})) == 1


@pytest.mark.parametrize("values", [[1, 50], [1, 2, 3, 4, 5]])
def test_whole_weights_on_a_fine_grid_are_no_frequencies(values):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(60, size=1200), "z": rng.integers(40, size=1200)})
    data["y"], weights = 1 * (rng.random(1200) < expit(data["x"] / 30 - 1)), rng.choice(values, 1200)
    assert_same(fit(data, sample_weight=weights), fit(data, sample_weight=weights / 3), data)


@pytest.mark.parametrize("kind", KINDS)
def test_an_uneven_join_of_a_daily_series_is_no_evidence(kind):
    data = table(kind).sort_values("x").assign(x=np.arange(600))
    times = np.random.default_rng(1).integers(1, 8, 600)
    model = jaxrbf.fit("y ~ x", data.loc[data.index.repeat(times)], **KINDS[kind])
    assert design_effect(model) == pytest.approx(times @ times / times.sum())


def test_one_label_that_differs_does_not_hide_a_join():
    data = table("labels").assign(x=np.arange(600))
    times = np.random.default_rng(1).integers(1, 20, 600)
    joined = pd.concat([data.loc[data.index.repeat(times)], data[:1].assign(y=1 - data["y"][0])])
    assert design_effect(jaxrbf.fit("y ~ x", joined)) == pytest.approx(times @ times / times.sum(), rel=0.01)


@pytest.mark.parametrize("kind", ["a strong signal", "no events in the young"])
def test_a_table_that_lists_each_row_once_is_counted(kind):
    rng = np.random.default_rng(0)
    age, sex = rng.integers((60, 2), size=(20_000, 2)).T
    y = (
        np.round(5 * age + rng.normal(0, 5, 20_000))
        if "signal" in kind
        else rng.random(20_000) < age // 45 / 5
    )
    counted = pd.DataFrame({"age": age, "sex": sex, "y": y}).value_counts().reset_index()
    assert design_effect(jaxrbf.fit("y ~ age + sex", counted, sample_weight="count")) == 1


@pytest.mark.parametrize("rows", [20, 30])
def test_the_unit_of_the_weights_changes_nothing_in_a_small_table(rows):
    data, weights = table("labels", rows), np.random.default_rng(1).integers(1, 6, rows)
    assert_same(fit(data, sample_weight=100 * weights), fit(data, sample_weight=weights / 100), data)


@pytest.mark.parametrize("values", [[1, 10], range(50, 500)], ids=["strata", "survey"])
def test_whole_weights_on_even_labels_in_two_groups_are_no_frequencies(values):
    for rng in map(np.random.default_rng, range(8)):
        (group, y), weights = rng.integers(2, size=(2, 400)), rng.choice(values, 400)
        model = jaxrbf.fit("y ~ factor(group)", {"group": group, "y": y}, sample_weight=weights)
        assert design_effect(model) == pytest.approx(weights @ weights / weights.sum())
