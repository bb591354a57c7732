"""Interactions, seasons, random effects and monotone curves: their fits, and what is known exactly."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxrbf
from experiments.term_designs import DESIGNS, NOISE, draw
from jaxrbf.runtime import in_numpy


def fit(name, data, **parameters):
    return jaxrbf.fit(f"y ~ {DESIGNS[name].formula} + c", data, **parameters)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("name", DESIGNS)
def test_three_tenths_of_bad_rows_cost_little(name):
    ratios = []
    for seed in range(3):
        data = draw(name, seed, contamination=0.3).data
        model, told = fit(name, data), fit(name, data.query("shifted == 0"), loss="squared")
        good = data["shifted"] == 0
        ratios.append(rms((model.fitted_ - data["truth"])[good]) / rms(told.fitted_ - data["truth"][good]))
        assert model.converged_
        assert np.mean(model.is_outlier() == ~good) > 0.99
    assert np.median(ratios) < 1.15


@pytest.mark.parametrize("name", ["surface", "3 curves", "cells", "cyclic", "random, nested", "increasing"])
def test_order_and_units_change_nothing(name):
    data = draw(name, 0, 500).data
    model, other = (
        fit(name, data),
        fit(name, data.assign(y=1e4 + 50 * data["y"], b=3e5 + data["b"] * 9)[::-1]),
    )
    np.testing.assert_allclose((other.fitted_[::-1] - 1e4) / 50, model.fitted_, atol=1e-4 * NOISE)


@pytest.mark.parametrize(
    "name", ["surface", "12 uneven curves", "cyclic", "random, uneven", "random, nested"]
)
def test_bands_hold_and_tests_tell(name):
    held = []
    for seed in range(6):
        data, effects = draw(name, seed)
        model, truth = fit(name, data), effects[:, -2] - effects[:, -2].mean() * ("random" not in name)
        lower, upper = (edge[:, -2] for edge in model.bands(data))
        held.append(np.mean((lower < truth) & (truth < upper)))
        assert model.summary().terms["p_value"].iloc[-2] < 1e-3
    assert 0.88 < np.mean(held) < 0.995
    assert fit(name, data.assign(y=data["y"] - effects[:, -2])).summary().terms["p_value"].iloc[-2] > 0.01


def test_an_interaction_that_is_not_there_shrinks_away():
    assert (
        np.median([fit("no interaction", draw("no interaction", seed).data).edf_[2] for seed in range(7)])
        < 1.5
    )


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("name", ["surface", "3 curves", "random, nested", "increasing"])
def test_held_out_residuals_are_near_those_of_refits(name):
    data = draw(name, 1, 400).data
    model = fit(name, data)
    rows = np.flatnonzero(abs(model.residuals_) < 2 * NOISE)[:8]
    refitted = [data["y"][row] - fit(name, data.drop(row)).predict(data.loc[[row]])[0] for row in rows]
    assert np.median(abs(model.held_out_residuals_[rows] - refitted)) < 0.04 * NOISE


@pytest.mark.filterwarnings("ignore:In 'c', 1 row")
@pytest.mark.parametrize("seed", range(4))
def test_a_row_that_nothing_checks_is_met(seed):
    data = draw("peak", seed, 600).data
    data.loc[0, ["c", "y"]] = 5, 3
    model = fit("peak", data)
    assert model.fitted_[0] == pytest.approx(3, abs=1e-3)


def test_cells_alone_are_the_cells_means():
    rng = np.random.default_rng(0)
    g, h = rng.integers(8, size=(2, 1000))
    truth = 3 * rng.normal(size=(8, 8))[g, h]
    y = truth + 0.3 * rng.normal(size=1000) + 4.5 * (rng.random(1000) < 0.1)
    model = jaxrbf.fit("y ~ factor(g):factor(h)", {"g": g, "h": h, "y": y})
    assert model.components_.shape == (1000, 1)
    assert rms(model.fitted_ - truth) < 0.11


def test_many_rows_are_fitted_well_from_a_subsample():
    data = draw("surface", 0, 30_000).data
    model = fit("surface", data)
    assert rms(model.fitted_ - data["truth"]) < 0.016
    np.testing.assert_allclose(model.components_.mean(axis=0), 0, atol=1e-9)


class TestRandom:
    def test_least_squares_is_the_mixed_model(self):
        """Two crossed factors, against restricted likelihood with dense matrices."""
        rng = np.random.default_rng(0)
        x, g, h = rng.random(300), rng.integers(30, size=300), rng.integers(12, size=300)
        y = 2 * x + rng.normal(size=30)[g] + 0.5 * rng.normal(size=12)[h] + 0.5 * rng.normal(size=300)
        fixed, same = np.c_[np.ones(300), x], [np.eye(300), g == g[:, None], h == h[:, None]]

        def solved(logs):
            precision = np.linalg.inv(np.tensordot(np.exp(2 * logs), same, 1))
            information = fixed.T @ precision @ fixed
            rest = y - fixed @ np.linalg.solve(information, fixed.T @ precision @ y)
            cost = (
                rest @ precision @ rest - np.linalg.slogdet(precision)[1] + np.linalg.slogdet(information)[1]
            )
            return cost, y - np.exp(2 * logs[0]) * precision @ rest, np.linalg.inv(information)[1, 1] ** 0.5

        logs = optimize.minimize(lambda logs: solved(logs)[0], np.zeros(3)).x
        data = {"x": x, "g": g, "h": h, "y": y}
        model = jaxrbf.fit("y ~ linear(x) + random(g) + random(h)", data, loss="squared")
        effects = model.summary().effects
        np.testing.assert_allclose([model.scale_, *effects["estimate"].iloc[1:]], np.exp(logs), rtol=0.02)
        np.testing.assert_allclose(model.fitted_, solved(logs)[1], atol=0.02)
        assert effects["std_error"].iloc[0] == pytest.approx(solved(logs)[2], rel=0.02)

    def test_an_unseen_level_is_typical_and_less_sure(self):
        model = fit("random, wide", draw("random, wide", 0).data)
        new = {"g": [3, 999, np.nan], "c": [0.5] * 3}
        assert model.predict_components(new)[1, 0] == 0
        assert np.isnan(model.predict(new)[2])
        seen, unseen = np.diff(model.predict_interval(new))[:2, 0] / 3.92
        deviation = model.summary().effects.loc["g", "estimate"]
        assert seen == pytest.approx(NOISE, rel=0.15)
        assert unseen == pytest.approx(np.hypot(NOISE, deviation), rel=0.12)

    def test_twenty_thousand_levels(self):
        data = draw("random", 0, 60_000, levels=20_000).data
        summary = fit("random", data).summary()
        assert summary.effects.loc["g", "estimate"] == pytest.approx(0.4, rel=0.04)

    def test_a_plain_factor_of_many_levels_is_least_squares(self):
        rng = np.random.default_rng(0)
        x, g = rng.random(1500), rng.permutation(1500) % 300
        y = x + 0.2 * rng.normal(size=300)[g] + rng.normal(size=1500)
        model = jaxrbf.fit("y ~ linear(x) + factor(g)", {"x": x, "g": g, "y": y}, loss="squared")
        design = np.c_[np.ones(1500), x, np.eye(300)[g, 1:]]
        estimates, (square,) = np.linalg.lstsq(design, y)[:2]
        errors = np.sqrt(square / 1199 * np.diag(np.linalg.inv(design.T @ design)))
        summary, (less,) = model.summary(), np.linalg.lstsq(design[:, :2], y)[1]
        np.testing.assert_allclose(summary.effects["estimate"], estimates[1:], atol=1e-5)
        np.testing.assert_allclose(summary.effects["std_error"], errors[1:], rtol=1e-3)
        expected = stats.f.sf((less - square) / 299 / (square / 1199), 299, 1199)
        assert summary.terms.loc["g", "p_value"] == pytest.approx(expected, rel=0.05)
        spread = np.sqrt(square / 1199 * (1 + design[0] @ np.linalg.solve(design.T @ design, design[0])))
        width = np.diff(model.predict_interval({"x": x[0], "g": g[0]}))
        assert width == pytest.approx(2 * stats.t.ppf(0.975, 1199) * spread, rel=0.03)
        assert len(summary.splitlines()) < 25

    def test_too_many_coefficients_are_refused(self):
        g, h = np.random.default_rng(0).integers(100, size=(2, 20_000))
        with pytest.raises(ValueError, match=r"limit is 5,000. The largest term is 'g:h', with 10,000"):
            jaxrbf.fit("y ~ factor(g) * factor(h)", {"g": g, "h": h, "y": g + h})


class TestCyclic:
    def test_it_meets_itself(self):
        model = fit("cyclic", draw("cyclic", 0).data)
        points = pd.DataFrame({"a": [0, 1, -3, 1e-4, 1 - 1e-4, 0.3, 7.3], "c": 0.5})
        values, slopes = model.predict(points), model.slopes(points)[:, 0]
        np.testing.assert_allclose(values[[1, 2, 6]], values[[0, 0, 5]], atol=1e-12)
        np.testing.assert_allclose(slopes[1:5], slopes[0], rtol=1e-9)
        assert values[3] - values[0] == pytest.approx(values[0] - values[4], rel=1e-6)

    @pytest.mark.parametrize(
        ("cycle", "phase", "later"),
        [
            (
                "year",
                lambda when: (when.day_of_year - 1 + when.hour / 24) / (365 + when.is_leap_year),
                {"years": 4},
            ),
            ("week", lambda when: (when.day_of_week + when.hour / 24) / 7, {"days": 182}),
            ("day", lambda when: when.hour / 24, {"days": 180}),
        ],
    )
    @pytest.mark.parametrize("zone", [None, "America/New_York"])
    @pytest.mark.filterwarnings("ignore:Extrapolating")
    def test_dates_follow_their_local_clock(self, cycle, phase, later, zone):
        rng = np.random.default_rng(0)
        when = pd.Timestamp("2019-01-01", tz=zone) + pd.to_timedelta(rng.integers(35_000, size=600), "h")
        season = np.sin(2 * np.pi * phase(when)).to_numpy()
        data = pd.DataFrame({"when": when, "y": season + 0.05 * rng.normal(size=600)})
        model = jaxrbf.fit(f"y ~ when + cyclic(when, {cycle})", data)
        assert list(model.curves()) == ["when", f"cyclic(when, {cycle})"]
        assert rms(model.fitted_ - season) < 0.015
        first = pd.Timestamp("2020-01-15 09:00", tz=zone)
        same = model.predict_components({"when": [first, first + pd.DateOffset(**later)]})[:, 1]
        assert same[0] == pytest.approx(same[1], abs=1e-9)


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("kind", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_is_monotone_everywhere(kind, sign, seed):
    """Even where the data are not."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=400)
    y = sign * [np.tanh(4 * x), np.sin(2 * x), -x, 0 * x, x > 0, x**2][seed] + 0.2 * rng.standard_t(3, 400)
    model, grid = jaxrbf.fit(f"y ~ {kind}(x)", {"x": x, "y": y}), {"x": np.linspace(-30, 30, 60_001)}
    assert model.converged_
    assert (sign * np.diff(model.predict(grid))).min() > -1e-12
    assert (sign * model.slopes(grid)).min() >= 0


class TestArrays:
    TERMS = "x0 * x1 + cyclic(x2, 1) + increasing(log(x3)) + random(x4) + random(x5)"

    @pytest.fixture
    def xy(self):
        rng = np.random.default_rng(0)
        x = np.c_[rng.random((150, 4)), rng.integers(12, size=150), rng.integers(5, size=150)]
        y = 2 * np.sin(4 * x[:, 0] * x[:, 1]) + np.sin(2 * np.pi * x[:, 2]) + np.maximum(3 * x[:, 3] - 1.5, 0)
        y += 0.5 * rng.normal(size=(12, 2))[x[:, 4:].astype(int), [0, 1]].sum(axis=1)
        return x, y + 0.2 * rng.normal(size=150) + 3 * (rng.random(150) < 0.1)

    def test_jit_and_vmap_give_the_estimators_fit(self, xy, x64):
        (x, y), stray = xy, xy[0] * [1, 1, 1, 1, 1, -1]

        def one(x):
            fit = jaxrbf.backfit(x, y, terms=self.TERMS)
            return fit.predict(x), fit.edf

        fitted, edf = jax.jit(jax.vmap(one))(np.stack([x, stray]))
        model = jaxrbf.AdditiveRegressor(terms=self.TERMS).fit(x, y)
        np.testing.assert_allclose(fitted[0], model.fitted_, atol=1e-6)
        np.testing.assert_allclose(edf[0], model.edf_, atol=1e-4)
        assert np.isnan(fitted[1]).all()

    def test_gradients_match_differences(self, xy, x64):
        (x, y), step = xy, 1e-6

        def total(bandwidth, y):
            return (
                jaxrbf.backfit(x, y, bandwidth, terms=self.TERMS, tol=1e-12, resolution=32).fitted @ x[:, 0]
            )

        both, change = jax.jit(jax.value_and_grad(total, (0, 1))), np.cos(np.arange(150))
        by_bandwidth, by_y = both(0.3, y)[1]
        above, below = (both(0.3 + shift, y + shift * change)[0] for shift in (step, -step))
        np.testing.assert_allclose(by_bandwidth + by_y @ change, (above - below) / (2 * step), rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_crossed_random_factors_beside_a_factor(seed):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(20, size=600), rng.integers(40, size=600)
    truth = 3 * rng.normal(size=20)[g] + 3 * rng.normal(size=40)[h]
    data = {"f": rng.choice(list("abcd"), 600), "g": g, "h": h, "y": truth + rng.normal(size=600)}
    assert np.std(jaxrbf.fit("y ~ f + random(g) + random(h)", data).fitted_ - truth) < 0.42


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("operation", ["inverse", "cholesky"])
def test_a_numerical_failure_ends_the_fit_and_does_not_blame_the_data(operation, family, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(in_numpy, operation, lambda matrix: np.nan * matrix)
    with (
        np.errstate(invalid="ignore"),
        pytest.raises(FloatingPointError, match="after 1 iterations"),
    ):
        jaxrbf.fit("y ~ x", {"x": rng.random(100), "y": np.arange(100) % 2}, family=family)
