"""Small simulated inputs on which the R package RBF fails or misleads.

Each is fitted with all defaults, and again with the settings that were given to RBF. A file's `truth` is
the mean of y, and `outlier` marks the rows that were shifted.
"""

import json
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxrbf

FOLDER = Path(__file__).parent / "data" / "hard_cases"
SETTINGS = json.loads((FOLDER / "settings.json").read_text())


@pytest.fixture(params=["defaults", "given"])
def case(request):
    def fit(name):
        data = pd.read_csv(FOLDER / f"{name}.csv")
        settings = SETTINGS[name] if request.param == "given" else {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = jaxrbf.fit("y ~ . - truth - outlier", data, **settings)
        data = data.loc[model.rows_]
        return SimpleNamespace(
            model=model,
            data=data,
            rmse=rms(model.fitted_ - data["truth"]),
            said=" ".join(str(warning.message) for warning in caught),
            flagged=model.is_outlier(),
            shifted=data["outlier"].to_numpy(bool),
        )

    return fit


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    ("name", "limit"),
    [("binary", 0.12), ("x_small_units", 0.13), ("y_huge", 0.13e12), ("onesided_40_d1", 0.15)],
)
def test_accurate_and_quiet(case, name, limit):
    fit = case(name)
    assert fit.rmse < limit
    assert not fit.said


def test_the_scale_holds_with_four_covariates(case):
    fit = case("scale_collapse_d4")
    assert fit.rmse < 0.2
    assert 0.24 < fit.model.scale_ < 0.42


def test_the_scale_holds_with_six_covariates(case):
    fit = case("scale_collapse_d6_silent")
    assert fit.rmse < 0.3
    assert fit.flagged[~fit.shifted].mean() < 0.05


def test_an_infinite_response_is_refused(case):
    with pytest.raises(ValueError, match=r"Column 'y', row \d+: the value is infinite"):
        case("y_inf")


def test_a_constant_covariate_has_no_effect(case):
    fit = case("constant_covariate")
    assert re.search("constant.*'x2'", fit.said)
    assert fit.model.edf_[1] == 0


def test_a_constant_response_fits_as_a_constant(case):
    model = case("constant_y").model
    value = model.residual_table()["observed"].iloc[0]
    np.testing.assert_allclose(model.predict_interval({"x1": 0.5, "x2": 0.5}), value)
    assert not model.is_outlier().any()
    assert "the response is constant" in model.summary()
    assert len(model.plot().axes) >= 2


def test_an_isolated_x(case):
    fit = case("isolated_x")
    assert fit.rmse < 0.2
    assert "'x2'" in fit.said


def test_an_isolated_outlier_is_never_passed_silently(case):
    fit = case("isolated_outlier")
    assert fit.flagged[fit.data["x2"] == 3].all() or re.search("'x2'.*unsupported", fit.said)


def test_extrapolation_warns_once_and_goes_straight(case):
    points = pd.DataFrame({"x1": 0.25, "x2": [-0.14, 1.1, 1.12, 1.14, 1.5]})
    model = case("extrapolate").model
    with pytest.warns(UserWarning, match="'x2' in 5 rows") as caught:
        predictions = model.predict(points)
    assert len(caught) == 1
    slopes = np.diff(predictions[1:]) / np.diff(points["x2"][1:])
    np.testing.assert_allclose(slopes, slopes[0], rtol=1e-6)


def test_huge_units_take_no_more_sweeps(case):
    assert case("y_huge").model.n_iter_ <= case("x_small_units").model.n_iter_ + 1


def test_a_region_of_zeros(case):
    fit = case("zero_region")
    assert fit.rmse < 0.15
    assert "tied" in fit.said


def test_zeros_at_random(case):
    assert "More than half of 'y' is tied at one value" in case("zero_inflated").said


def test_a_missing_response(case):
    fit = case("y_na")
    complete = pd.read_csv(FOLDER / "y_na.csv").dropna()
    assert fit.model.residual_table().index.equals(complete.index)
    assert "199 used, 1 dropped" in fit.model.summary()
    assert fit.rmse < 0.13


def test_a_duplicate_covariate(case):
    fit = case("duplicate")
    assert "'x1' and 'x2'" in fit.said
    assert fit.rmse < 0.13


def test_correlated_covariates(case):
    fit = case("collinear_95")
    curve = np.sin(2 * np.pi * fit.data["x1"])
    assert fit.model.converged_
    assert rms(fit.model.components_[:, 0] - (curve - curve.mean())) < 0.15
    assert fit.rmse < 0.13


def test_a_cluster_of_outliers_at_the_edge(case):
    fit = case("edge_cluster")
    assert fit.rmse < 0.25
    assert fit.flagged[fit.data["x1"].rank(ascending=False) <= 10].all()


def test_noise_that_grows(case):
    fit = case("heteroscedastic")
    assert fit.rmse < 0.17
    assert fit.flagged.mean() < 0.03
    assert "noise varies" in fit.model.summary()


def test_five_rows(case):
    assert "Too few rows" in case("n5").said


def test_a_covariate_that_follows_a_factor_keeps_its_effect():
    """Bill depth is correlated with species. Outliers must cost no more than losing their rows."""
    formula = "body_mass_g ~ flipper_length_mm + bill_depth_mm + species + sex"
    data = jaxrbf.datasets.penguins().dropna()
    slips = data.query("species == 'Gentoo' and year == 2009").index[::3]
    data.loc[slips, "body_mass_g"] /= 1000
    spoiled, clean = (jaxrbf.fit(formula, rows).summary().effects for rows in (data, data.drop(slips)))
    moved = (spoiled.set_index("effect", append=True) - clean.set_index("effect", append=True))["estimate"]
    errors = clean.set_index("effect", append=True)["std_error"]
    assert len(shifts := (moved / errors).dropna()) >= 3
    assert (abs(shifts) < 1).all()
