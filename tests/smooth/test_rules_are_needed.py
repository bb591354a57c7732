"""Each rule of the default method has a case here that goes wrong when the rule is switched off.

A case draws a sample, fits it, and returns a figure that should be small. With the rule it is under one limit
for each of three seeds, and without it their median is over a higher one. Some rules matter in only a part of
the samples, and their cases name seeds for which they do.
"""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import jaxrbf
from jaxrbf.smooth import distribution, loop, newton, rules, state, terms
from jaxrbf.smooth.algebra.tables import read_all
from jaxrbf.smooth.families import exponential, gaussian, scale_floor
from jaxrbf.smooth.families.exponential import ExponentialFamily, LinkWorking
from jaxrbf.smooth.rules import far_rows, reweighing
from jaxrbf.smooth.terms.curve import Curve
from jaxrbf.smooth.terms.line import Line

CASES = []


def needs(*switch, under, over, seeds=(0, 1, 2)):
    """Adds a case. `switch` is what `monkeypatch.setattr` takes to switch its rule off."""

    def add(case):
        CASES.append(pytest.param(case, switch, under, over, seeds, id=case.__name__))
        return case

    return add


def fit(x, y, weights=None, **parameters):
    return jaxrbf.AdditiveRegressor(**parameters).fit(np.reshape(x, (len(y), -1)), y, weights)


def two_curves(rng, rows=500):
    x = rng.random((rows, 2))
    return x, np.sin(2 * np.pi * x[:, 0]) + 4 * (x[:, 1] - 0.5) ** 2, rng.standard_normal(rows)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def error(x, truth, errors, noise=1, **parameters):
    """Of the fit to truth + noise x errors, in units of the noise."""
    return rms(fit(x, truth + noise * errors, **parameters).fitted_ - truth) / noise


def share_flagged(x, y, **parameters):
    return fit(x, y, **parameters).is_outlier().mean()


def iterations(x, y, **parameters):
    model = fit(x, y, **parameters)
    return model.n_iter_ if model.converged_ else np.inf


def evidence(x, y, weights=None):
    """For a line, as -log10 of its p-value."""
    return -np.log10(fit(x, y, weights, terms=["linear"]).summary().terms["p_value"].item() + 1e-300)


# Switches that take more than a constant.


def other_rules(kind):
    return tuple(rule for rule in rules.RULES if not isinstance(rule, kind))


def no_inflation(terms, working):
    return 0 * working.fitted


def no_design_effect(*_):
    return np.float64(1)


def stiff_with_every_gap(curve, *arguments, stiff=Curve.stiff):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Curve, "few", lambda *_: -1)
        return stiff(curve, *arguments)


def nothing_masked(working, *_):
    return np.zeros(len(working.fitted), bool), working.standardised


def never_dispersed(family, *_):
    return family._replace(is_dispersed=np.False_)


def only_the_step_limit(system, working, move, _):
    return working.step_limit(read_all(working.batch.places, system.blocks.tables(move)))


# The rows and the covariates.


@needs(rules, "design_effect", no_design_effect, under=1.3, over=3, seeds=(1, 2, 4))
def copies_do_not_make_a_useless_covariate_significant(rng):
    x, y = rng.standard_normal((2, 100)).repeat(50, axis=1)
    return evidence(x, y)


@needs(rules, "design_effect", no_design_effect, under=1.3, over=3)
def survey_weights_do_not_make_a_useless_covariate_significant(rng):
    return evidence(*rng.standard_normal((2, 100)), rng.uniform(500, 1500, 100))


@needs(distribution, "_LONG", np.inf, under=0.35, over=1)
def a_curve_is_followed_on_both_sides_of_a_long_gap(rng):
    x, truth, errors = two_curves(rng)
    x[:250, 0] += 1e4
    return error(x, truth, errors, 0.3)


@needs(Curve, "stiff", stiff_with_every_gap, under=0.2, over=0.8)
def a_few_outliers_beyond_a_gap_are_flagged(rng):
    x, truth, errors = two_curves(rng)
    far = np.arange(500) < 3
    x[far, 0] += 5
    return np.mean(~fit(x, truth + 0.3 * errors + 100 * far).is_outlier()[far])


@needs(Line, "few", lambda line, count: 0 * count, under=0.2, over=1.5)
def a_code_for_missing_does_not_turn_a_line(rng):
    x = rng.random(300)
    y = 2 * x + rng.normal(0, 0.3, 300)
    x[:30] = 999
    return abs(fit(x, y, terms=["linear"]).slopes([[0.5]]).item() - 2)


@needs(far_rows, "_AGREEING", 0, under=0.2, over=1.5)
def far_rows_on_a_line_make_it_precise(rng):
    x = rng.random(300) + 100 * (np.arange(300) < 30)
    return error(x, 2 * x, rng.standard_normal(300), 0.3, terms=["linear"])


@needs(terms, "_WARPS", (0.0,), under=0.6, over=0.75)
def a_curve_is_finer_where_a_skewed_covariate_is_dense(rng):
    x = np.c_[rng.lognormal(0, 1.5, 600), rng.random(600)]
    return error(x, np.sin(2 * np.log(x[:, 0])) + np.sin(5 * x[:, 1]), rng.standard_normal(600), 0.3)


@needs(loop, "find_coarse", lambda survey, sample, state, edf: state.coarse, under=1, over=4)
def the_basis_grows_for_a_fine_wave(rng):
    x = rng.random(500)
    return error(x, np.sin(40 * np.pi * x), rng.standard_normal(500), 0.1)


# Which rows are rejected.


def error_under_many_near_outliers(rng):
    x, truth, errors = two_curves(rng)
    return error(x, truth, errors + 6 * (np.arange(500) < 200), 0.3)


@needs(state, "PHASES", tuple(one._replace(most_tuning=np.inf) for one in state.PHASES), under=0.5, over=1.5)
def a_strict_loss_rejects_many_near_outliers(rng):
    return error_under_many_near_outliers(rng)


@needs(state, "_NARROWED", 1.0, under=0.5, over=1.5)
def a_narrow_first_scale_rejects_many_near_outliers(rng):
    return error_under_many_near_outliers(rng)


@needs(rules, "move_levels", lambda fitting, sample, state: state, under=0.7, over=1.1, seeds=(2, 4, 5))
def few_good_rows_of_a_level_outvote_bad_ones_that_keep_to_one_side(rng):
    level, contaminated = rng.integers(60, size=500), rng.random(500) < 0.3
    truth = rng.normal(0, 3, 60)[level]
    model = fit(level, truth + rng.standard_normal(500) + 15 * contaminated, terms=["random"])
    return rms((model.fitted_ - truth)[~contaminated])


@needs(reweighing, "masked_outliers", nothing_masked, under=5, over=10, seeds=(0, 2, 3))
def the_thin_ends_of_levels_do_not_follow_outliers(rng):
    a, _, c = rng.standard_normal((3, 1000))
    level = rng.choice(8, 1000, p=(shares := np.geomspace(1, 10, 8)) / shares.sum())
    truth, contaminated = np.sin(1.5 * a + level) + level / 2 + np.sin(c), rng.random(1000) < 0.3
    y = truth + 0.3 * (rng.standard_normal(1000) + 15 * contaminated)
    return abs(fit(np.c_[a, level, c], y, terms="x0 * factor(x1) + x2").fitted_ - truth).max() / 0.3


@needs(reweighing, "_MOST_VARIANCE", 0, under=1.5, over=10, seeds=(2, 4, 6))
def sparse_rows_are_studentised_with_the_variance_of_the_fit(rng):
    x = rng.random(40)
    return error(x, 1000 * np.exp(np.sin(2 * np.pi * x)), rng.standard_normal(40))


@needs(rules, "RULES", other_rules(rules.LackOfFit), under=0.6, over=1.5, seeds=(0, 2, 3))
def a_sharp_peak_of_a_curve_is_no_outlier(rng):
    x, truth, errors = two_curves(rng)
    return error(x, truth + 5 * np.exp(-0.5 * ((x[:, 0] - 0.5) / 0.02) ** 2), errors, 0.3)


@needs(reweighing, "inflation_of_regions", no_inflation, under=0.6, over=2.5)
def a_sharp_peak_in_one_level_is_no_outlier(rng):
    x, level = rng.random(1000), rng.integers(4, size=1000)
    truth = 3 * np.exp(-180 * (x - 0.4) ** 2) * (level == 1)
    errors = rng.standard_normal(1000) + 15 * (rng.random(1000) < 0.1)
    return error(np.c_[x, level], truth, errors, 0.1, terms="x0 * factor(x1)")


@needs(reweighing, "inflation_of_regions", no_inflation, under=0.8, over=2, seeds=(1, 2, 3))
def a_sharp_peak_of_a_surface_is_no_outlier(rng):
    x = rng.random((1000, 2))
    truth = 3 * np.exp(-150 * ((x - [0.4, 0.6]) ** 2).sum(axis=1))
    return error(x, truth, rng.normal(size=1000) + 15 * (rng.random(1000) < 0.1), 0.1, terms="x0 * x1")


# Errors that are not independent and normal.


@needs(rules, "RULES", other_rules(rules.Autocorrelation), under=0.35, over=0.55)
def correlated_errors_are_not_followed(rng):
    time, errors = np.arange(500) / 500, lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], rng.standard_normal(500))
    return error(time, np.sin(6 * time), errors, 0.3)


@needs(rules, "RULES", other_rules(rules.VaryingNoise), under=0.01, over=0.03)
def rows_are_not_flagged_where_the_noise_is_greater(rng):
    x, truth, errors = two_curves(rng)
    return share_flagged(x, truth + 0.05 * 30 ** x[:, 0] * errors)


@needs(scale_floor, "SKEWED", np.inf, under=0.12, over=0.16, seeds=(0, 2, 3))
def less_of_a_long_tail_is_flagged(rng):
    x = rng.random(2000)
    return share_flagged(x, x + rng.gamma(0.5, 1, 2000))


@needs(scale_floor, "_MANY", 1, under=0.03, over=0.25)
def structure_that_is_not_additive_is_not_flagged(rng):
    x, _, errors = two_curves(rng)
    return share_flagged(x, 10 * x.max(axis=1) + 0.05 * errors)


@needs(gaussian, "TIED", (1, 1), under=0.1, over=0.4)
def claims_among_many_zeros_are_not_flagged(rng):
    x = rng.random((500, 2))
    return share_flagged(x, (rng.random(500) > 0.4) * rng.gamma(1.5, 400 * np.exp(x[:, 0])))


@needs(gaussian, "_lattice_noise", lambda column: 0, under=1.5, over=100)
def the_scale_of_ratings_does_not_collapse(rng):
    level = np.arange(400) % 4
    y = np.round(level + rng.normal(0, 0.35, 400))
    return rms(y - level) / fit(level, y, terms=["factor"]).scale_


@needs(gaussian, "_QUIETEST", 0, under=100, over=120, seeds=(1, 2, 4))
def a_fit_does_not_chase_its_quietest_rows(rng):
    """The levels grow apart, so that an additive fit is nearly exact at one time."""
    x, _, errors = two_curves(rng, 300)
    time, level = np.round(10 * x[:, 0]), np.floor(30 * x[:, 1])
    y = 10 * x[:, 0] ** 2 * (1 + np.sin(level)) + (0.05 + x[:, 0]) * errors
    return iterations(np.c_[time, level], y, terms={1: "factor"})


# Counts, labels and amounts.


@needs(ExponentialFamily, "with_choices", never_dispersed, under=0.02, over=0.3)
def overdispersed_counts_are_not_flagged(rng):
    x, truth, _ = two_curves(rng)
    return share_flagged(x, rng.poisson(np.exp(4 + truth) * rng.gamma(4, 1 / 4, 500)), family="poisson")


@needs(exponential, "_WEAK_PRIOR", exponential._VAGUE_PRIOR, under=8, over=12)
def a_level_with_no_events_keeps_a_moderate_link(rng):
    """Its error, if the true mean was 0.05."""
    level = np.arange(100) % 10
    model = fit(level, rng.poisson(2, 100) * (level > 0), terms=["factor"], family="poisson")
    return abs(model.predict_link([[0]]).item() - np.log(0.05))


@needs(ExponentialFamily, "_damping", lambda *_: 0, under=40, over=80, seeds=(2, 7, 30))
def a_fit_of_rare_events_converges(rng):
    x = rng.standard_normal(2000)
    return iterations(x, 1 * (rng.random(2000) < expit(3 * x - 9)), family="binomial", max_iter=80)


@needs(ExponentialFamily, "far_step", np.inf, under=0.7, over=1.3, seeds=(3, 4, 5))
def means_that_are_still_far_off_do_not_pass_for_dispersion(rng):
    level = rng.integers(60, size=600)
    truth = rng.normal(5, 2, 60)[level]
    y = rng.poisson(np.exp(truth) * rng.gamma(20, 1 / 20, 600)) * np.where(rng.random(600) < 0.25, 20, 1)
    return rms(fit(level, y, terms=["random"], family="poisson").predict_link(level[:, None]) - truth)


@needs(LinkWorking, "step_limit", lambda *_: 1, under=0.5, over=10)
def a_level_with_huge_counts_is_not_overshot(rng):
    level = rng.integers(30, size=300)
    truth = 8 * (level == 0)
    y = rng.poisson(np.exp(truth))
    model = fit(level, y, terms=["random"], family="poisson", loss="squared", max_iter=100)
    return rms(model.predict_link(level[:, None]) - truth)


@needs(ExponentialFamily, "levels_off", False, under=1.2, over=100)
def a_mean_does_not_explode_beyond_the_rows(rng):
    x = rng.random(400)
    model = fit(x, np.exp(2 * x) * rng.gamma(50, 1 / 50, 400), family="gamma")
    return model.predict([[5.0]]).item() / np.exp(2)


# Newton's method.


@needs(newton, "_mixing", lambda *_: 0, under=40, over=100, seeds=(0, 2, 3))
def a_fit_of_contaminated_amounts_converges(rng):
    cell = rng.integers(4, size=(2, 300))
    y = np.exp(rng.standard_normal((4, 4))[tuple(cell)]) * rng.gamma(50, 1 / 50, 300)
    y *= np.where(rng.random(300) < 0.2, 30, 1)
    return iterations(cell.T, y, terms="factor(x0) * factor(x1)", family="gamma", max_iter=100)


@needs(newton, "_step_length", only_the_step_limit, under=0.6, over=100)
def a_fit_of_a_strong_signal_does_not_diverge(rng):
    x, _, errors = two_curves(rng, 250)
    x[:, 0] = np.floor(6 * x[:, 0])
    truth = 1000 * (np.exp(x[:, 0] / 2) / 4 + np.sin(6 * x[:, 1]))
    return error(x, truth, errors, terms="increasing(x0) + x1", max_iter=100)


@needs(newton, "_PATIENCE", np.inf, under=250, over=300, seeds=(5, 43, 46))
def a_fit_converges_where_the_noise_and_the_curves_chase_each_other(rng):
    x, level = rng.lognormal(size=150), rng.integers(30, size=150)
    y = 30 * x * rng.normal(1, 0.5, 30)[level] + rng.standard_normal(150)
    return iterations(np.c_[x, level], y, terms={1: "factor"}, max_iter=300)


@needs(newton, "_ENOUGH_ROWS", 0, under=25, over=40)
def many_separated_labels_converge_quickly(rng):
    x = rng.standard_normal((30_000, 8))
    return iterations(x, 1 * (x.sum(axis=1) > 0), terms=["linear"] * 8, family="binomial", max_iter=40)


@pytest.fixture
def forget_terms():
    """Terms are cached, and hold the constants that they were made with."""
    yield terms.terms_of.cache_clear
    terms.terms_of.cache_clear()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("case", "switch", "under", "over", "seeds"), CASES)
def test_the_rule_is_needed(case, switch, under, over, seeds, monkeypatch, forget_terms):
    def figures():
        forget_terms()
        return [case(np.random.default_rng(seed)) for seed in seeds]

    assert np.max(figures()) < under, "the case goes wrong with its rule"
    monkeypatch.setattr(*switch)
    assert np.median(figures()) > over, "the case no longer needs its rule"
