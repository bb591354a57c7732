"""The range and the limits of the rules. That each is needed is shown in test_rules_are_needed."""

import numpy as np
import pytest

import jaxrbf

pytestmark = pytest.mark.filterwarnings("ignore:The curve of")
seeds = pytest.mark.parametrize("seed", range(3))


def two_curves(seed, rows=500):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 2))
    return x, np.sin(2 * np.pi * x[:, 0]) + 4 * (x[:, 1] - 0.5) ** 2, rng.standard_normal(rows)


def fit(x, y, weights=None):
    return jaxrbf.AdditiveRegressor().fit(x, y, weights)


def error(model, truth):
    return np.sqrt(np.mean((model.fitted_[: len(truth)] - truth) ** 2))


@seeds
@pytest.mark.parametrize(("share", "scales"), [(0.45, -100), (0.45, 15), (0.4, 7), (0.25, 5)])
def test_one_sided_outliers(seed, share, scales):
    x, truth, errors = two_curves(seed)
    assert error(fit(x, truth + 0.3 * (errors + scales * (np.arange(500) < share * 500))), truth) < 0.1


@pytest.mark.parametrize("seed", [0, 122, 137])
def test_outliers_within_the_misfit_of_the_start_do_not_inflate_the_scale(seed):
    rng = np.random.default_rng(seed)
    x, shifted = rng.random((500, 2)), rng.random(500) < 0.2
    truth = 24 * (x[:, 0] - 0.5) ** 2 + 2 * np.pi * np.sin(np.pi * x[:, 1])
    assert error(fit(x, truth + 0.15 * rng.standard_normal(500) + 15 * shifted), truth) < 0.06


@pytest.mark.parametrize(("seed", "unit"), [(0, 10), (3, 10)])
@pytest.mark.parametrize("options", [{}, {"backend": "jax", "dtype": "float32"}], ids=["numpy", "float32"])
def test_many_rows_on_fewer_values_than_functions(seed, unit, options):
    rng = np.random.default_rng(seed)
    x = np.round(unit * rng.lognormal(size=(30_000, 1)))
    truth = np.sin(x[:, 0])
    model = jaxrbf.AdditiveRegressor(**options).fit(x, truth + 0.1 * rng.standard_normal(len(x)))
    assert np.median(np.abs(model.fitted_ - truth)) < 0.03


@pytest.mark.parametrize("cycles", [13, 26, 50])
def test_the_basis_grows_for_a_fine_wave(cycles):
    x, _, errors = two_curves(cycles)
    truth = np.sin(2 * np.pi * cycles * x[:, 0]) + x[:, 1]
    assert error(fit(x, truth + 0.1 * errors), truth) < 0.1


@seeds
@pytest.mark.parametrize(
    "feature",
    [lambda a: 3 * np.exp(-0.5 * ((a - 0.5) / 0.02) ** 2), lambda a: 200 * np.maximum(a - 0.95, 0)],
    ids=["peak", "hinge"],
)
def test_a_run_that_rises_from_the_curve_is_followed(seed, feature):
    x, truth, errors = two_curves(seed)
    model = fit(x, truth + feature(x[:, 0]) + 0.3 * errors)
    assert error(model, truth + feature(x[:, 0])) < 0.17
    assert model.is_outlier().mean() < 0.02


@pytest.mark.parametrize("seed", range(8))
def test_the_scale_of_ratings_does_not_collapse(seed):
    x, truth, errors = two_curves(seed)
    model = fit(x, np.round(3 + truth + 0.2 * errors))
    assert model.scale_ > 0.28
    assert model.is_outlier().mean() < 0.03


@pytest.mark.parametrize(("copies", "weight"), [(5, 1), (1, 10), (1, 0.1)])
def test_copies_are_no_evidence(copies, weight):
    x, truth, errors = two_curves(0)
    y = truth + 0.3 * errors
    once, often = fit(x, y), fit(np.tile(x, (copies, 1)), np.tile(y, copies), np.full(500 * copies, weight))
    np.testing.assert_allclose(often.predict_interval(x), once.predict_interval(x), atol=1e-3)


def test_repeats_that_differ_in_y_are_evidence():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(4000, 1))
    model = jaxrbf.fit(
        "y ~ linear(x)", {"x": x[:, 0], "y": np.round(x[:, 0] + 5 * rng.standard_normal(4000))}
    )
    assert model.summary().effects["std_error"].item() == pytest.approx(10 / np.sqrt(4000), rel=0.15)


def test_both_sides_of_a_small_sample_show_that_the_noise_varies():
    found = 0
    for seed in range(10):
        x, truth, errors = two_curves(seed, rows=100)
        found += "varies" in fit(x, truth + np.where(x[:, 0] < 0.3, 0.03, 0.3) * errors).summary()
    assert found >= 8


@pytest.mark.filterwarnings("ignore:In 'x0'", "ignore:The line of")
@pytest.mark.parametrize("kind", ["smooth", "linear"])
@pytest.mark.parametrize("size", [1e10, 1e300])
def test_a_row_that_is_wild_in_x_and_y_costs_the_others_nothing(kind, size):
    x, _, errors = two_curves(0)
    truth = 2 * x[:, 0] + np.sin(6 * x[:, 1])
    y = truth + 0.1 * errors
    x[-1, 0], y[-1] = size, -size
    model = jaxrbf.AdditiveRegressor(terms={0: kind}).fit(x, y)
    assert error(model, truth[:-1]) < 0.03
    assert model.is_outlier()[-1]


@pytest.mark.filterwarnings("ignore:More than half")
def test_two_values_are_no_lattice():
    x, *_ = two_curves(0)
    np.testing.assert_allclose(
        jaxrbf.AdditiveRegressor(family="gaussian").fit(x, 5 + 995 * (np.arange(500) < 25)).fitted_,
        5,
        atol=1e-4,
    )
