"""Beyond 5,120 rows a fit starts on a subsample, which must not change where it ends."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrbf
from jaxrbf.smooth import subsample

ROWS = 20_480


def hours(rng, x):
    hour = np.arange(ROWS) % 20
    return "x + factor(a)", {"a": hour}, np.cos(hour)


def a_biased_sensor(rng, x):
    return "x", {}, 5 * (np.arange(ROWS) % 10 == 4)


def factors_that_nearly_repeat(rng, x):
    a = rng.integers(10, size=ROWS)
    b = np.where(rng.random(ROWS) < 0.004, rng.integers(10, size=ROWS), a)
    return "x + factor(a) + factor(b)", {"a": a, "b": b}, 0.3 * a + np.sin(b)


def numbers_that_nearly_repeat(rng, x):
    a = np.where(rng.random(ROWS) < 0.001, rng.random(ROWS), x)
    return "x + a", {"a": a}, 2 * a**2


def a_rare_cell(rng, x):
    a, b = rng.integers(3, size=(2, ROWS))
    b[(a + b == 4) & (rng.random(ROWS) > 0.01)] = 0
    return "x + factor(a) * factor(b)", {"a": a, "b": b}, 3 * (a + b == 4)


@pytest.mark.parametrize(
    "design", [hours, a_biased_sensor, factors_that_nearly_repeat, numbers_that_nearly_repeat, a_rare_cell]
)
def test_the_fit_is_that_of_all_rows(design, monkeypatch):
    rng, x = np.random.default_rng(0), np.arange(ROWS) / ROWS
    terms, columns, effect = design(rng, x)
    data = pd.DataFrame({"x": x, **columns, "y": np.sin(6 * x) + effect + rng.normal(0, 0.3, ROWS)})
    model = jaxrbf.fit(f"y ~ {terms}", data)
    monkeypatch.setattr(subsample, "FEW_ROWS", ROWS)
    np.testing.assert_allclose(model.fitted_, jaxrbf.fit(f"y ~ {terms}", data).fitted_, atol=0.03)


def test_numpy_and_jax_draw_the_same_rows():
    drawn = subsample._uniform(np.ones(ROWS, np.float32), 1)
    np.testing.assert_array_equal(jax.jit(lambda like: subsample._uniform(like, 1))(drawn), drawn)
    assert abs(drawn.reshape(-1, 20).mean(axis=0) - 0.5).max() < 0.03
