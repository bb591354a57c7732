"""Clean rows are not flagged, and intervals hold new ones, where errors are not independent and normal."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import jaxrbf
from experiments.coverage_study import AWKWARD, LEVEL_ROWS, awkward, noisy_level

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating", "ignore:The curve of")


def base(x):
    return np.sin(2 * np.pi * x[:, 0]) + 4 * (x[:, 1] - 0.5) ** 2


def fit(x, y, weights=None, **parameters):
    return jaxrbf.AdditiveRegressor(**parameters).fit(x, y, weights)


def following(rng, along, correlation):
    errors = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(len(along)))
    return errors[along.argsort().argsort()]


RESPONSES = {
    "ratings": (lambda rng, x: np.round(3 + base(x) + rng.normal(0, 0.25, len(x))).clip(1, 5), 0.03),
    "product": (lambda rng, x: 10 * x[:, 0] * x[:, 1] + rng.normal(0, 0.05, len(x)), 0.03),
    "maximum": (lambda rng, x: 10 * x.max(axis=1) + rng.normal(0, 0.05, len(x)), 0.03),
    "multiplicative": (lambda rng, x: np.exp(2 * base(x)) * rng.lognormal(0, 0.5, len(x)), 0.06),
    "delays": (lambda rng, x: base(x) + rng.exponential(1, len(x)), 0.1),
    "claims": (lambda rng, x: (rng.random(len(x)) > 0.4) * rng.gamma(1.5, 400 * np.exp(x[:, 0])), 0.06),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_few_clean_rows_are_flagged_and_intervals_hold(name):
    (response, most), flagged, held = RESPONSES[name], [], []
    for seed in range(6):
        rng = np.random.default_rng(100 + seed)
        x, new = rng.random((2, 600, 2))
        model, y = fit(x, response(rng, x)), response(rng, new)
        lower, upper = model.predict_interval(new).T
        flagged.append(model.is_outlier().mean())
        held.append(np.mean((lower <= y) & (y <= upper)))
    assert np.median(flagged) < most
    assert 0.925 < np.mean(held) < 0.98


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_lean_as_the_errors_do(sign):
    rng = np.random.default_rng(0)
    x = rng.random((2000, 2))
    lower, upper = fit(x, sign * (base(x) + rng.lognormal(size=2000))).predict_interval(x).T
    ends = np.sort(np.median(sign * np.c_[lower, upper] - base(x)[:, None], axis=0))
    assert ends[0] == pytest.approx(np.exp(-1.96), abs=0.15)
    assert ends[1] == pytest.approx(np.exp(1.96), rel=0.2)


@pytest.mark.parametrize("design", AWKWARD)
def test_bands_intervals_and_tests_hold(design):
    means = pd.DataFrame(awkward(design, replicate) for replicate in range(25)).mean()
    assert means["pointwise"] > 0.91
    assert 0.93 < means["new rows"] < 0.97
    assert means["false alarms"] <= 0.2


@pytest.mark.parametrize("rows", LEVEL_ROWS)
def test_the_band_of_a_small_noisy_level(rows):
    assert np.mean([noisy_level(rows, replicate)["its band"] for replicate in range(40)]) >= 0.85


def test_animals_that_grow_apart_keep_their_standard_errors():
    """An additive fit is exact at the age when every animal is at its own mean."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": np.tile(np.arange(0, 24, 2), 40), "animal": np.repeat(np.arange(40), 12)})
    data["weight"] = 40 + rng.normal(8, 3, 40)[data["animal"]] * data["day"] + rng.normal(0, 2, 480)
    robust, classical = (
        jaxrbf.fit("weight ~ day + factor(animal)", data, loss=loss).summary().effects.loc["animal"]
        for loss in ("tukey", "squared")
    )
    assert 0.25 < np.median(robust["std_error"] / classical["std_error"]) < 1.5


def test_a_few_huge_cheap_houses_do_not_drag_the_curve():
    rng = np.random.default_rng(0)
    area, age = np.r_[1450 * rng.lognormal(0, 0.3, 1500), 4700, 5600], rng.uniform(0, 100, 1502)
    price = np.r_[(area * (150 - 0.6 * age) * rng.lognormal(0, 0.15, 1502))[:-2], 185e3, 160e3]
    model = fit(np.c_[area, age], price)
    assert model.is_outlier()[-2:].all()
    assert np.diff(model.predict([[2500, 50], [4700, 50]])) > 0


@pytest.mark.parametrize("rows", [500, 20_000])
def test_correlated_errors_are_found_and_not_followed(rows):
    rng = np.random.default_rng(1)
    x = rng.random((rows, 2))
    summary = fit(x, np.sin(6 * x[:, 0]) + 0.3 * following(rng, x[:, 1], 0.7)).summary()
    assert summary.terms["edf"].iloc[1] < 3
    found, along = summary.lines["Errors"].split(";")[0].split(" of ")[1].split(" along ")
    assert (float(found), along) == (pytest.approx(0.7, abs=0.1), "x1")


def test_independent_errors_under_a_rough_curve_are_not_taken_for_correlated():
    rng = np.random.default_rng(0)
    x = rng.random((500, 1))
    assert "Errors" not in fit(x, np.sin(100 * x[:, 0]) + rng.normal(0, 0.2, 500)).summary().lines


@pytest.mark.parametrize("values", [None, 6], ids=["continuous", "discrete"])
def test_a_join_adds_no_evidence_and_equals_weights(values):
    rng = np.random.default_rng(0)
    x = rng.random((300, 2)) if values is None else rng.integers(values, size=(300, 2)) / (values - 1)
    y, times = base(x) + rng.normal(0, 0.3, 300), rng.integers(1, 8, 300)
    once, joined, weighted = fit(x, y), fit(x.repeat(times, axis=0), y.repeat(times)), fit(x, y, times)
    np.testing.assert_allclose(joined.bands(x), weighted.bands(x), atol=1e-3)
    assert 0.9 < np.mean(np.subtract(*joined.bands(x))) / np.mean(np.subtract(*once.bands(x))) < 1.4


def test_the_noise_can_be_read_and_chosen():
    rng = np.random.default_rng(0)
    x = rng.random((2000, 2))
    noise, errors = 0.1 * 8 ** x[:, 0], rng.standard_normal(2000)
    growing, even = base(x) + noise * errors, base(x) + 0.3 * errors
    assert np.median(np.abs(np.log(fit(x, growing).noise_scale(x) / noise))) < 0.1
    assert np.ptp(fit(x, growing, noise="constant").noise_scale(x)) == 0
    assert np.ptp(fit(x, even).noise_scale(x)) == 0
    assert 0 < np.std(fit(x, even, noise="varying").noise_scale(x)) < 0.03


def test_slope_bands_of_a_line_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    x = rng.random((200, 1))
    model = fit(x, 2 * x[:, 0] + rng.standard_normal(200), terms={0: "linear"}, loss="squared")
    margin = 1.972 * model.scale_ / np.sqrt(200 * x.var())
    slopes = model.slopes(x)
    np.testing.assert_allclose(model.slope_bands(x), [slopes - margin, slopes + margin], rtol=1e-3)
