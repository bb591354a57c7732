import pickle
from itertools import groupby, product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxrbf import RunRegressor
from tests.companions import references

SINE, EXPECTED = references.load("runs/run_sine")
SERIES = {
    "noise": lambda generator, n: generator.standard_normal(n),
    "walk": lambda generator, n: generator.standard_normal(n).cumsum(),
    "three values": lambda generator, n: generator.integers(0, 3, n).astype(float),
    "plateaus": lambda generator, n: np.round(3 * np.sin(np.arange(n) * generator.random())),
    "wild": lambda generator, n: generator.standard_cauchy(n) * 10.0 ** generator.integers(0, 300, n),
}


def longest_run(y, fitted):
    return max([0, *(len(list(run)) for sign, run in groupby(np.sign(y - fitted)) if sign)])


def extremes(fitted):
    return max(0, len(list(groupby(sign for sign in np.sign(np.diff(fitted)) if sign))) - 1)


@pytest.mark.parametrize("case", EXPECTED["cases"], ids=lambda case: case["run_length"])
def test_counts_and_intervals_match_ftnonpar(case):
    model = RunRegressor(case["run_length"]).fit(SINE[["x"]], SINE["y"])
    assert model.n_extremes_ == case["n_extremes"]
    assert_array_equal(model.extreme_intervals_, SINE["x"].to_numpy()[case["intervals_0based_inclusive"]])


@pytest.mark.parametrize("kind", SERIES)
def test_every_fit_meets_the_run_condition_with_the_stated_extremes(kind):
    generator = np.random.default_rng(0)
    for _ in range(100):
        rows, run_length = generator.integers(2, 120), generator.integers(1, 8)
        x, y = np.arange(rows), SERIES[kind](generator, rows)
        model = RunRegressor(run_length).fit(x, y)
        assert longest_run(y, model.predict(x)) <= run_length
        assert extremes(model.predict(x)) == model.n_extremes_


def test_no_function_has_fewer_extremes():
    # Moving a value to the nearest level of y adds no extreme and lengthens no run, so these are all.
    functions = np.array(list(product(range(3), repeat=8)))
    counts = np.array([extremes(function) for function in functions])
    generator = np.random.default_rng(0)
    for y in generator.integers(0, 3, (60, 8)):
        signs = np.sign(y - functions)
        allowed = np.all(np.abs(signs[:, 1:] + signs[:, :-1]) < 2, axis=1)
        assert RunRegressor(1).fit(np.arange(8), y).n_extremes_ == counts[allowed].min()


@pytest.mark.parametrize("distinct", [10**9, 10])
def test_noise_has_no_extremes(distinct):
    generator = np.random.default_rng(1)
    samples = ((generator.integers(0, distinct, 500), generator.standard_normal(500)) for _ in range(100))
    assert np.mean([RunRegressor().fit(x, y).n_extremes_ == 0 for x, y in samples]) >= 0.9


@pytest.mark.parametrize(("rows", "run_length"), [(100, 7), (500, 9), (1000, 10), (5000, 12)])
def test_the_default_run_length(rows, run_length):
    assert RunRegressor().fit(np.arange(rows), np.zeros(rows)).run_length_ == run_length


@pytest.mark.parametrize("smooth", [False, True])
def test_a_sine_is_found_among_outliers(smooth):
    generator = np.random.default_rng(2)
    x = generator.uniform(0, 2 * np.pi, 2000)
    y = np.sin(x) + 0.2 * generator.standard_normal(2000)
    y[:100] = 1e300 * (-1) ** np.arange(100)
    model = RunRegressor(smooth=smooth).fit(x, y)
    assert list(model.is_maximum_) == [True, False]
    low, high = model.extreme_intervals_.T
    assert np.all((low < [np.pi / 2, 3 * np.pi / 2]) & (high > [np.pi / 2, 3 * np.pi / 2]))
    assert np.sqrt(np.mean((model.predict(x) - np.sin(x)) ** 2)) < 0.07
    assert_array_equal(model.predict([-5, 50]), model.predict([x.min(), x.max()]))


def test_smoothing_lowers_the_largest_jump():
    rough, smooth = (RunRegressor(smooth=on).fit(SINE["x"], SINE["y"]) for on in (False, True))
    assert_array_equal(rough.steps_, smooth.steps_)
    jumps = [np.abs(np.diff(model.predict(SINE["x"]))).max() for model in (rough, smooth)]
    assert jumps[1] < jumps[0] / 2


def test_the_order_of_tied_rows_does_not_matter():
    x, y = SINE["x"].round(1).to_numpy(), SINE["y"].to_numpy()
    by_response = np.argsort(y)
    one, other = RunRegressor().fit(x, y), RunRegressor().fit(x[by_response], y[by_response])
    assert_array_equal(one.steps_, other.steps_)


def test_it_clones_pickles_and_runs_in_a_pipeline():
    X, y = SINE[["x"]], SINE["y"]
    model = RunRegressor(7)
    pipeline = make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(X), model.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("X", "y", "run_length", "message"),
    [
        ([[1, 2], [3, 4]], [1, 2], None, "one column"),
        ([1, 1, 1], [1, 2, 3], None, "'x0' is constant"),
        ([1], [1], None, "Too few rows"),
        ([1, np.nan], [1, 2], None, "'x0', row 1.*missing"),
        ([1, 2], [np.inf, 2], None, "'y', row 0.*infinite"),
        ([1, 2], [1, 2], 0, "run_length"),
    ],
)
def test_bad_input_is_named(X, y, run_length, message):
    with pytest.raises(ValueError, match=message):
        RunRegressor(run_length).fit(X, y)
