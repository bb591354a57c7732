"""Factors and lines whose rows differ greatly from the rest."""

import numpy as np
import pandas as pd
import pytest

import jaxrbf

FORMULA = "y ~ a + linear(b) + factor(g)"
seeds = pytest.mark.parametrize("seed", range(4))


def table(seed, rare_rows):
    """With a covariate for each kind of term, and standard normal errors."""
    rng = np.random.default_rng(seed)
    g = np.where(np.arange(500) < rare_rows, 3, rng.integers(3, size=500))
    data = pd.DataFrame({"a": rng.random(500), "b": rng.random(500), "g": g})
    return data.assign(truth=np.sin(6 * data.a) + 2 * data.b + g), rng.standard_normal(500)


@seeds
@pytest.mark.parametrize(("rows", "effect"), [(5, 20), (15, 1000), (50, 50)])
def test_a_rare_level_with_a_large_effect(seed, rows, effect):
    data, errors = table(seed, rows)
    truth = data.truth + effect * (data.g == 3)
    model = jaxrbf.fit(FORMULA, data.assign(y=truth + 0.3 * errors))
    assert np.abs(model.fitted_ - truth).max() < 0.6


@seeds
@pytest.mark.parametrize(("rows", "ratio"), [(100, 10), (160, 30)])
def test_a_level_far_noisier_than_the_rest(seed, rows, ratio):
    data, errors = table(seed, rows)
    model = jaxrbf.fit(FORMULA, data.assign(y=data.truth + 0.1 * errors * np.where(data.g == 3, ratio, 1)))
    assert model.is_outlier().mean() < 0.02
    widths = np.diff(model.predict_interval(data))[:, 0]
    assert widths[:rows].mean() / widths[rows:].mean() == pytest.approx(ratio, rel=0.35)


@pytest.mark.parametrize("rows", [1, 8, 80])
def test_a_code_for_missing_does_not_turn_a_line(rows):
    data, errors = table(0, 100)
    data["y"] = data.truth + 0.3 * errors
    data.loc[500 - rows :, "b"] = 999
    with pytest.warns(UserWarning, match=f"'b' leaves out {rows} row"):
        model = jaxrbf.fit(FORMULA, data)
    slope, error = model.summary().effects.loc["b", ["estimate", "std_error"]]
    assert slope == pytest.approx(2, abs=0.15)
    assert error == pytest.approx(0.05, rel=0.3)
    assert model.is_outlier()[-rows:].all()


@pytest.mark.parametrize("loss", ["tukey", "squared"])
def test_an_effect_that_a_correlated_one_hides_is_found(loss):
    data, errors = table(0, 100)
    b = data.a + 0.2 * data.b
    truth = 5 * (b - data.a * np.cov(b, data.a)[0, 1] / data.a.var())  # uncorrelated with a
    model = jaxrbf.fit(FORMULA, data.assign(b=b, y=truth + 0.3 * errors), loss=loss)
    assert model.summary().effects.loc["b", "estimate"] == pytest.approx(5, abs=0.7)
