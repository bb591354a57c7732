"""Small versions of experiments/coverage_study.py, and the cases where the answer is known exactly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrbf
from experiments.coverage_study import DESIGNS, growing_noise, one_replicate
from experiments.designs import draw


@pytest.fixture(scope="module")
def study():
    return {design: pd.DataFrame(one_replicate(design, r) for r in range(30)).mean() for design in DESIGNS}


@pytest.mark.parametrize("design", DESIGNS)
def test_bands_cover(study, design):
    assert 0.92 < study[design]["pointwise"] < 0.98
    assert study[design]["simultaneous"] >= 0.9


@pytest.mark.parametrize("design", DESIGNS[:3])
def test_intervals_cover(study, design):
    assert 0.93 < study[design]["new rows"] < 0.97


def test_bands_are_no_wider_than_need_be_and_allow_for_correlation(study):
    assert study["clean"]["width"] < 1.25 * 0.127  # mgcv 1.9-4 on these draws
    assert study["correlated"]["width"] > 1.4 * study["clean"]["width"]


def test_p_values_are_uniform_for_useless_covariates_and_small_for_a_weak_wave():
    useless, weak = [], []
    for seed in range(40):
        x, y, curves, _ = draw("shift10", seed)
        y = y - curves[:, :3].sum(axis=1) + 0.15 * np.sin(8 * np.pi * x[:, 2])
        p_values = jaxrbf.AdditiveRegressor().fit(x, y).summary().terms["p_value"].to_numpy()
        useless += list(p_values[:2])
        weak.append(p_values[2])
    assert stats.kstest(useless, "uniform").pvalue > 0.01
    assert np.median(weak) < 0.01


def test_noise_that_grows_twentyfold():
    means = pd.DataFrame(map(growing_noise, range(12))).mean()
    assert 0.93 < means["new rows"] < 0.97
    assert min(means["quietest third"], means["noisiest third"]) >= 0.9
    assert means["shifted rows flagged"] >= 0.99
    assert means["others flagged"] < 0.01


def test_the_noise_and_the_curves_do_not_chase_each_other():
    sample = draw("shift10", 145)
    y = sample.truth + (sample.y - sample.truth) * (0.05 + 0.95 * sample.x[:, 0]) / 0.3
    model = jaxrbf.AdditiveRegressor().fit(sample.x, y)
    assert model.edf_.sum() < 30
    assert sample.rmse(model.fitted_) < 0.13


def test_a_cluster_of_outliers_is_not_taken_for_noise():
    samples = [draw("clustered", seed) for seed in range(8)]
    assert not any("varies" in jaxrbf.AdditiveRegressor().fit(s.x, s.y).summary() for s in samples)


def test_squared_loss_with_plain_terms_is_least_squares():
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=120)
    data = pd.DataFrame({"x": rng.normal(size=120) + level, "g": np.array(list("abc"))[level]})
    data["y"] = 0.2 * data.x + 0.3 * level + rng.normal(size=120)
    summary = jaxrbf.fit("y ~ linear(x) + g", data, loss="squared").summary()

    design = np.column_stack([np.ones(120), data.x, level == 1, level == 2])
    (coefficients, full, *_), (_, reduced, *_) = (np.linalg.lstsq(design[:, :k], data.y) for k in (4, 2))
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * full / 116)
    np.testing.assert_allclose(summary.effects["estimate"], coefficients[1:], rtol=1e-5)
    np.testing.assert_allclose(summary.effects["std_error"], errors[1:], rtol=1e-5)
    ratios = np.r_[(coefficients[1] / errors[1]) ** 2, (reduced - full) / 2 / (full / 116)]
    np.testing.assert_allclose(summary.terms["p_value"], stats.f.sf(ratios, [1, 2], 116), rtol=1e-4)
