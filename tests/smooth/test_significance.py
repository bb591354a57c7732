"""Tests keep their power under separation, and their size where there is nothing to find."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import chi2_contingency

import jaxrbf
from jaxrbf.smooth.inference.significance import independent_squares


def p_value(formula, data, **keywords):
    return jaxrbf.fit(formula, data, **keywords).summary().terms["p_value"].iloc[-1]


@pytest.mark.parametrize("loss", ["tukey", "squared"])
@pytest.mark.parametrize("events", [(0, 15), (1, 14), (0, 8)])
def test_two_groups_of_labels_get_pearsons_test(events, loss):
    y = np.concatenate([np.arange(15) < count for count in events])
    expected = chi2_contingency([events, [15 - count for count in events]], correction=False).pvalue
    found = p_value("y ~ g", {"g": np.repeat(["a", "b"], 15), "y": y}, loss=loss)
    assert found == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
@pytest.mark.parametrize("terms", ["z + factor(g)", "z + x", "z + random(g)"])
def test_a_level_or_a_stretch_with_no_events_is_significant(terms, family):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 120))
    y = (rng.poisson(5, 120) if family != "binomial" else 1) * (x > 0.5)
    assert p_value(f"y ~ {terms}", {"x": x, "z": z, "g": (4 * x).astype(int), "y": y}, family=family) < 1e-8


@pytest.mark.parametrize("events", [1, 2])
def test_an_event_in_a_rare_level_gets_the_likelihood_ratio_test(events):
    expected = chi2_contingency([[events, 5 - events], [0, 500]], False, "log-likelihood").pvalue
    found = p_value("y ~ factor(g)", {"g": np.arange(505) < 5, "y": np.arange(505) < events})
    assert found == pytest.approx(expected, rel=0.15)  # Pearson's gives under 1e-20


def test_covariates_that_separate_the_labels_together_are_significant():
    x, z = np.random.default_rng(1).random((2, 100))
    assert p_value("y ~ linear(x) + linear(z)", {"x": x, "z": z, "y": x + z > 1}) < 1e-9


@pytest.mark.filterwarnings("ignore:.*far from all others")
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_rare_events_along_a_covariate_that_is_mostly_0_are_not_correlated(family):
    def correlated(rng):
        x, z = rng.random(600), np.where(rng.random(600) < 0.05, rng.lognormal(6, 2, 600), 0)
        y = 1 * (rng.random(600) < expit(2 * x - 4))
        return "Errors" in jaxrbf.fit("y ~ x + z", {"x": x, "z": z, "y": y}, family=family).summary().lines

    assert sum(map(correlated, map(np.random.default_rng, range(20)))) <= 1


@pytest.mark.filterwarnings("ignore:Too few rows")
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_three_zeros_differ_from_three_thousands(family):
    assert p_value("y ~ g", {"g": list("aaabbb"), "y": [0, 0, 0, 1000, 1020, 980]}, family=family) < 1e-4


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_rare_event_with_a_heavy_weight_proves_nothing(family):
    def found(rng):
        data = {"x": rng.normal(size=200), "y": 1 * (rng.random(200) < 0.05)}
        return p_value("y ~ x", data, sample_weight=rng.lognormal(size=200), family=family) < 0.01

    assert sum(map(found, map(np.random.default_rng, range(60)))) <= 2


@pytest.mark.parametrize("seed", range(40))
def test_functions_that_repeat_others_add_no_square(seed):
    """As cosines do on a covariate with few values, where the first ones are nearly dependent already."""
    rng = np.random.default_rng(seed)
    functions = np.cos(np.pi * np.arange(1, 18)[:, None] * rng.random(10) ** 2)
    errors = rng.standard_normal(10)
    squares = independent_squares(functions @ errors, functions @ functions.T, 1e-7)
    assert len(squares) <= np.count_nonzero(np.linalg.svd(functions)[1] ** 2 > 1e-7)
    assert squares.sum() <= errors @ errors * (1 + 1e-6)
