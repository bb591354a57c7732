"""Counts, labels, shares and amounts: the fits."""

import json
from operator import itemgetter
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import jaxrbf
from experiments.families_study import fitted
from experiments.family_designs import DESIGNS, draw
from jaxrbf.robust.losses import LOSSES
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.families.exponential import Observed
from jaxrbf.smooth.families.moments import moments_at

DATA = Path(__file__).parents[1] / "data"
WEIGHED = [name for name, design in DESIGNS.items() if design.family != "binomial" or design.trials > 1]
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


def error(model, data):
    return np.sqrt(np.mean((model.predict_link(data) - data["truth"]) ** 2))


@pytest.mark.parametrize(
    "case", json.loads((DATA / "glm.json").read_text())["fits"], ids=lambda c: c["formula"]
)
def test_the_classical_fit_is_that_of_glm(case):
    data = pd.read_csv(DATA / "glm.csv")
    model = jaxrbf.fit(
        case["formula"], data, family=case["family"], loss="squared", sample_weight=case["weights"]
    )
    effects, intercept = model.summary().effects, model.predict_link({"a": 0, "b": 0, "g": 0, "e": 1})
    np.testing.assert_allclose([*intercept, *effects["estimate"]], case["estimates"], atol=1e-6, rtol=0)
    np.testing.assert_allclose(effects["std_error"], case["errors"][1:], rtol=1e-6)
    assert model.deviance_ == pytest.approx(case["deviance"], rel=1e-6)


@pytest.mark.parametrize("dispersion", [0, 0.05, 1, 6])
@pytest.mark.parametrize(("loss", "tuning"), [("tukey", 4.685), ("tukey", 3.0), ("huber", 1.345)])
def test_a_counts_weighted_residual_has_mean_zero(dispersion, loss, tuning):
    """Against sums over scipy's probabilities, at means between the table's nodes too."""
    one, y = np.ones(()), np.arange(200_000.0)
    family = FAMILIES["negative_binomial"].typical(LOSSES[loss](one), one, one, np.False_)
    family = family._replace(dispersion=dispersion * one).tuned(tuning * one)
    for mean in (0.003, 0.3, 2.2, 11, 700):
        link, size = np.full(len(y), np.log(mean)), 1 / max(dispersion, 1e-9)
        chance, residuals = (
            stats.nbinom.pmf(y, size, size / (size + mean)),
            family.residuals(Observed(y, 0, None), link),
        )
        shift = (
            moments_at(family.moments, link[:1]).shift * residuals.variance[0] / (1 + residuals.variance[0])
        )
        weight = chance * family.weight(residuals.deviance, residuals)
        assert abs(np.average(residuals.working, weights=weight) - shift) < 0.006


@pytest.mark.parametrize("name", ["counts", "the same, mostly 0", "amounts, times 20", "shares of 30"])
def test_it_estimates_the_mean(name):
    data = draw(name, 0, False, 150_000)[0]
    assert fitted(name, data).fitted_.mean() == pytest.approx(data["y"].mean(), rel=0.004)


@pytest.mark.parametrize("name", WEIGHED)
def test_bad_rows_are_flagged_and_cost_little(name):
    ratios = []
    for seed in range(5):
        data = draw(name, seed, True)[0]
        model, bad = fitted(name, data), data["bad"] == 1
        ratios.append(error(model, data) / error(fitted(name, data[~bad]), data))
        assert model.converged_
        assert model.is_outlier()[bad].mean() > 0.7
        assert model.is_outlier()[~bad].mean() < 0.01
    assert np.median(ratios) < 1.15


@pytest.mark.parametrize("name", ["counts", "negative binomial", "amounts, times 20", "shares of 30"])
def test_bands_and_intervals_hold(name):
    held = []
    for seed in range(6):
        (data, curves), new = draw(name, seed, True), draw(name, 100 + seed, False)[0]
        model = fitted(name, data)
        (lower, upper), (low, high) = model.bands(data), model.predict_interval(new).T
        held.append([np.mean((lower < curves) & (curves < upper)), np.mean(new["y"].between(low, high))])
        assert low.min() >= 0
    assert ((np.mean(held, axis=0) > [0.9, 0.935]) & (np.mean(held, axis=0) < 0.985)).all()


@pytest.mark.parametrize(
    ("name", "dispersion"), [("counts", 0), ("overdispersed, as Poisson", 0.3), ("amounts, times 20", 0.2)]
)
def test_the_dispersion_is_found_and_said(name, dispersion):
    model = fitted(name, draw(name, 0, True, 4000)[0])
    assert model.dispersion_ == pytest.approx(dispersion, rel=0.1)
    assert ("more than a Poisson" in model.summary()) == ("over" in name)


def test_a_dispersion_too_slight_for_the_subsample_is_found_in_all_rows():
    rng = np.random.default_rng(0)
    x = rng.random((200_000, 1))
    y = rng.poisson(np.exp(1 + x[:, 0]) * rng.gamma(125, 1 / 125, len(x)))
    assert jaxrbf.AdditiveRegressor(family="poisson").fit(x, y).dispersion_ == pytest.approx(0.008, rel=0.35)


def test_correlated_trials_are_allowed_for():
    rng = np.random.default_rng(0)
    x, trials = rng.random(2000), rng.integers(5, 200, 2000)
    share = rng.binomial(trials, rng.beta(19 * expit(x), 19 * expit(-x))) / trials
    model = jaxrbf.fit("y ~ x", {"x": x, "y": share}, family="binomial", sample_weight=trials)
    assert model.dispersion_ == pytest.approx(0.05, rel=0.15)
    assert model.is_outlier().mean() < 0.01


@pytest.mark.parametrize("size", [1e4, 1e300])
def test_amounts_follow_their_units_and_ignore_an_outliers_size(size):
    data = draw("amounts, times 20", 0, False, 400)[0]
    first = fitted("amounts, times 20", data.assign(y=data["y"].mask(data.index < 9, 1e3)))
    other = fitted("amounts, times 20", data.assign(y=(data["y"] * 1e-6).mask(data.index < 9, size))[::-1])
    np.testing.assert_allclose(other.fitted_[::-1] * 1e6, first.fitted_, rtol=1e-4)


def test_every_kind_of_term_takes_a_family_and_an_offset():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((3000, 4)), columns=list("abcd"))
    data = data.assign(g=rng.integers(60, size=3000), days=rng.lognormal(size=3000))
    rate = np.sin(3 * data["a"] * data["b"]) + np.sin(2 * np.pi * data["c"]) / 2 + data["d"] ** 3
    data["truth"] = rate + 0.5 * rng.normal(size=60)[data["g"]] + np.log(data["days"])
    data["y"] = rng.poisson(np.exp(data["truth"]) * np.where(rng.random(3000) < 0.1, 30, 1))
    formula = "y ~ a * b + cyclic(c, 1) + increasing(d) + random(g) + offset(log(days))"
    model = jaxrbf.fit(formula, data, family="poisson")
    assert error(model, data) < 0.11
    assert len(model.interactions()) == 9
    np.testing.assert_allclose(model.predict(data.assign(days=7 * data["days"])), 7 * model.fitted_)


def test_a_gaussian_offset_is_taken_off_the_response():
    data = jaxrbf.datasets.airquality().dropna()
    ours, plain = (
        jaxrbf.fit("Ozone ~ Wind + offset(Temp)", data, noise="constant"),
        jaxrbf.fit("y ~ Wind", data.eval("y = Ozone - Temp"), noise="constant"),
    )
    np.testing.assert_allclose(
        ours.predict_interval(data), plain.predict_interval(data) + data[["Temp"]].to_numpy(), atol=1e-5
    )
    np.testing.assert_allclose(ours.held_out_residuals_, plain.held_out_residuals_, atol=1e-5)


def test_under_a_log_link_a_curve_levels_off_where_its_good_rows_end():
    rng = np.random.default_rng(0)
    x = np.r_[rng.random(400), 1.6]
    y = np.r_[np.exp(2 * x[:-1]) * rng.gamma(50, 1 / 50, 400), 0.01]
    curve, line = (jaxrbf.fit(f"y ~ {term}", {"x": x, "y": y}, family="gamma") for term in ("x", "linear(x)"))
    np.testing.assert_allclose(curve.predict({"x": [1.5, 9]}), np.exp(2), rtol=0.05)
    assert line.predict_link({"x": 3})[0] == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize("name", ["counts", "amounts, times 20", "labels, any flipped"])
def test_held_out_residuals_are_near_those_of_refits(name):
    data = draw(name, 0, False, 300)[0]
    model = fitted(name, data)
    held = {choice: getattr(model, f"{choice}_") for choice in ("bandwidth", "degree", "warp", "family")}
    refits = [
        jaxrbf.fit("y ~ a + b + c", data.drop(row), **held).predict(data[row : row + 1])[0]
        for row in range(9)
    ]
    ours = data["y"][:9] - model.held_out_residuals_[:9]
    assert np.median(abs(ours - refits)) < 0.2 * np.median(abs(model.fitted_[:9] - refits))


class TestLabels:
    def test_wrong_ones_are_counted_and_flagged(self):
        data = draw("labels, any flipped", 0, True, 20_000)[0]
        model, bad = fitted("labels, any flipped", data), data["bad"] == 1
        assert model.flip_chance_ == pytest.approx(0.05, abs=0.012)
        assert bad[model.is_outlier()].mean() > 0.6
        assert model.is_outlier()[~bad].mean() < 0.01
        assert model.outliers()["mislabelled"].min() > 0.45
        assert "of the labels were wrong" in model.summary()

    def test_right_ones_whose_chances_level_off_get_the_plain_fit(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(3000, 12))
        y = rng.random(3000) < 0.05 + 0.9 * expit(6 * x[:, 0])
        model, plain = (
            jaxrbf.AdditiveClassifier(terms=["linear"] * 12, loss=loss).fit(x, y)
            for loss in ("tukey", "squared")
        )
        assert model.flip_chance_ > 0
        np.testing.assert_allclose(model.predict_proba(x), plain.predict_proba(x), atol=1e-3)

    def test_right_ones_are_left_alone(self):
        assert fitted("labels, any flipped", draw("labels, any flipped", 0, False, 5000)[0]).flip_chance_ == 0

    @pytest.mark.parametrize("loss", ["tukey", "squared"])
    @pytest.mark.parametrize("terms", ["x0 + x1", "linear(x0) + linear(x1)", "x0 * x1"])
    def test_separation_stays_finite(self, terms, loss):
        x = np.random.default_rng(0).normal(size=(300, 2))
        model = jaxrbf.AdditiveClassifier(terms=terms, loss=loss).fit(x, x.sum(axis=1) > 0)
        assert model.converged_
        assert model.score(x, x.sum(axis=1) > 0) > 0.99
        assert np.isfinite(model.bands(x)).all()

    @pytest.mark.parametrize("loss", ["tukey", "squared"])
    def test_rare_events_in_many_rows(self, loss):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(50_000, 2))
        y = rng.random(50_000) < expit(3 * x[:, 0] - 12)
        model = jaxrbf.AdditiveRegressor(loss=loss).fit(x, y)
        assert model.converged_
        assert model.predict_link([[3.0, 0.0]])[0] == pytest.approx(-3, abs=0.7)


@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial"])
def test_the_spread_of_random_effects_is_on_the_links_scale(family, tmp_path):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(100), 40)
    link = (effects := rng.normal(0, 0.5, 100))[g]
    draws = {"poisson": rng.poisson(400 * np.exp(link)), "gamma": rng.gamma(10, np.exp(link))}
    model = jaxrbf.fit(
        "y ~ random(g)", {"g": g, "y": draws.get(family, rng.random(4000) < expit(link))}, family=family
    )
    model.save(tmp_path / "model")
    for either in (model, jaxrbf.load(tmp_path / "model")):
        assert either.summary().effects.loc["g", "estimate"] == pytest.approx(effects.std(), rel=0.15)


@pytest.mark.parametrize("loss", ["tukey", "huber"])
@pytest.mark.parametrize("slope", [0, 0.7])
def test_r_squared_of_rare_counts_is_near_the_classical_one(slope, loss):
    rng = np.random.default_rng(0)
    x, days = rng.random(3000), rng.uniform(0.02, 1, 3000)
    data = {"x": x, "days": days, "y": rng.poisson(0.2 * np.exp(slope * x) * days)}
    robust, classical = (
        jaxrbf.fit("y ~ x + offset(log(days))", data, loss=one).r_squared_ for one in (loss, "squared")
    )
    assert robust == pytest.approx(classical, rel=0.3, abs=1e-4)
    assert robust >= 0


@pytest.mark.parametrize("events", [0, 2])
def test_next_to_no_counts(events):
    x, y = np.random.default_rng(0).random((300, 2)), np.arange(300) < events
    model = jaxrbf.AdditiveRegressor(family="negative_binomial").fit(x, 1 * y)
    assert model.fitted_.mean() == pytest.approx(events / 300, abs=1e-3)


def test_vmap_gives_the_estimators_fit(x64):
    data = draw("labels, sure ones flipped", 0, True, 600)[0]
    x, y = data[["a", "b", "c"]].to_numpy(), data["y"].to_numpy(float)
    fits = jax.jit(jax.vmap(lambda y: jaxrbf.backfit(x, y, family="binomial")))(np.stack([y, y + 1]))
    model = fitted("labels, sure ones flipped", data)
    np.testing.assert_allclose(fits.fitted[0], model.fitted_, atol=1e-7)
    assert fits.flip_chance[0] == pytest.approx(model.flip_chance_)
    assert np.isnan(fits.fitted[1]).all()
    good, refused = (jax.tree.map(itemgetter(j), fits) for j in (0, 1))
    assert np.isnan(good.noise_scale(np.array([[np.nan, 0.5, 0.5], [0.5, 0.5, 0.5]]))).tolist() == [
        True,
        False,
    ]
    assert np.isnan(refused.noise_scale(x[:2])).all()


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_a_fit_that_stops_early_reports_the_loss_that_was_asked_for():
    rng = np.random.default_rng(0)
    x = rng.random((200, 2))
    model = jaxrbf.AdditiveRegressor(family="poisson", max_iter=3).fit(x, rng.poisson(np.exp(3 + x[:, 0])))
    expected = (1 - np.minimum(abs(model.residual_table()["scaled_residual"]) / 4.685, 1) ** 2) ** 2
    np.testing.assert_allclose(model.weights_, expected, atol=0.03)


def test_the_scores_gradient_matches_differences(x64):
    data = draw("negative binomial", 0, True, 150)[0]
    x, y = data[["a", "b"]].to_numpy(), data["y"].to_numpy(float)

    def score(bandwidth, y):
        return jaxrbf.cv_score(
            x, y, bandwidth, "approximate", family="negative_binomial", tol=1e-12, resolution=32
        )

    both, change = jax.jit(jax.value_and_grad(score, (0, 1))), np.cos(np.arange(150)) * (y > 0)
    by_bandwidth, by_y = both(0.3, y)[1]
    above, below = (both(0.3 + step, y + step * change)[0] for step in (1e-6, -1e-6))
    np.testing.assert_allclose(by_bandwidth + by_y @ change, (above - below) / 2e-6, rtol=1e-4)
