import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxrbf
from jaxrbf import AdditiveRegressor
from jaxrbf.additive.checks import check_sample
from jaxrbf.additive.outliers import beyond_whiskers
from jaxrbf.data.options import Options
from jaxrbf.data.sample import column_limits, read_sample
from tests import mixed_terms
from tests.mixed_terms import FORMULA, NOISE, SHIFTED, table

AIR = "Ozone ~ Solar.R + Wind + Temp"
AIR_BANDWIDTH = [136.7285, 10.67314, 4.764985]


@pytest.fixture
def mixed():
    return mixed_terms.model()


@pytest.fixture
def xy():
    random = np.random.default_rng(1)
    x = random.random((200, 2))
    return x, np.sin(6 * x[:, 0]) + x[:, 1] + 0.2 * random.normal(size=200) + 5 * (np.arange(200) < 10)


@pytest.fixture(scope="module")
def air():
    return jaxrbf.fit(AIR, jaxrbf.datasets.airquality(), method="rbf", bandwidth=AIR_BANDWIDTH)


class TestAirquality:
    """The values are those of RBF 2.1.1."""

    def test_the_fit(self, air):
        assert (air.n_rows_, air.n_dropped_) == (111, 42)
        assert "111 used, 42 dropped (37 with no Ozone, 7 with no Solar.R)" in air.summary()
        actual = [air.intercept_, air.scale_, air.r_squared_, air.deviance_]
        np.testing.assert_allclose(actual, [39.120386, 12.6021, 0.6325349, 14.50968], rtol=1e-4)

    @pytest.mark.parametrize(
        ("loss", "r_squared", "deviance"),
        [("huber", 0.6747073, 136.80248), ("squared", 0.7362911, 32120.248)],
    )
    def test_the_other_losses(self, loss, r_squared, deviance):
        model = jaxrbf.fit(
            AIR, jaxrbf.datasets.airquality(), method="rbf", bandwidth=AIR_BANDWIDTH, loss=loss
        )
        np.testing.assert_allclose([model.r_squared_, model.deviance_], [r_squared, deviance], rtol=1e-4)

    def test_the_boxplot_rule(self, air):
        complete = jaxrbf.datasets.airquality().dropna().index
        assert set(air.outliers(rule="boxplot").index) == set(complete[[22, 33, 52, 76]])

    def test_predictions_are_the_fitted_values(self, air):
        predictions = air.predict(jaxrbf.datasets.airquality().loc[air.rows_])
        np.testing.assert_allclose(predictions, air.fitted_, rtol=1e-12)

    @pytest.mark.parametrize("method", ["bands", "slopes", "predict_interval", "save"])
    def test_rbf_refuses_what_it_does_not_do(self, air, method):
        with pytest.raises(ValueError, match=r"method='rbf' has no .* use method='smooth'"):
            getattr(air, method)(None)

    def test_a_collapsed_scale_names_the_way_out(self):
        with pytest.raises(ValueError, match=r"'Ozone' collapsed.*widen the bandwidths"):
            jaxrbf.fit(AIR, jaxrbf.datasets.airquality(), method="rbf", bandwidth=[0.1, 0.1, 0.1])

    def test_a_hole_in_a_curve_is_reported(self, air):
        with pytest.warns(UserWarning, match="'Temp'"):
            assert np.isnan(air.predict({"Solar.R": 200, "Wind": 10, "Temp": 150})).all()


class TestMixedTerms:
    def test_effects_and_their_errors(self, mixed):
        summary = mixed.summary()
        assert list(summary.terms["kind"]) == ["smooth", "linear", "factor", "factor"]
        effects = summary.effects
        assert list(effects["effect"]) == ["slope", "north vs east", "west vs east", "True vs False"]
        assert (abs(effects["estimate"] - [0.5, 1, -2, 0]) < 3 * effects["std_error"]).all()
        least_squares = NOISE / np.sqrt(315) * np.array([12**0.5 / 4, 6**0.5, 6**0.5, 0.24**-0.5])
        np.testing.assert_allclose(effects["std_error"], least_squares, rtol=0.25)
        assert list(summary.terms["p_value"] < 0.001) == [True, True, True, False]

    def test_outliers_come_worst_first_under_their_labels(self, mixed):
        outliers = mixed.outliers()
        assert set(outliers.index[: len(SHIFTED)]) == set(SHIFTED)
        assert outliers["scaled_residual"].abs().is_monotonic_decreasing
        assert (outliers.loc[SHIFTED, "weight"] == 0).all()
        assert outliers["observed"].equals(table().loc[outliers.index, "y"])
        assert set(mixed.outliers(cutoff=8).index) == set(SHIFTED)

    def test_columns_are_matched_by_name(self, mixed):
        np.testing.assert_allclose(mixed.predict(table().iloc[:, ::-1]), mixed.fitted_, rtol=1e-12)

    def test_an_incomplete_row_is_predicted_as_nan(self, mixed):
        new = table()[:4]
        new = new.mask(np.eye(4, 5, dtype=bool) & [True, True, True, False, False])
        for values in (mixed.predict(new), *mixed.predict_interval(new).T):
            assert list(np.isnan(values)) == [True, True, True, False]

    def test_no_rows_give_no_predictions(self, mixed):
        assert mixed.predict(table()[:0]).shape == (0,)

    def test_a_level_of_dropped_rows_is_unseen(self):
        data = table()
        data.loc["r1", ["site", "y"]] = "island", np.nan
        assert jaxrbf.fit(FORMULA, data).columns_[2].levels == ("east", "north", "west")

    def test_a_level_with_one_row_is_pointed_out(self):
        data = table()
        data.loc["r1", "site"] = "wets"
        with pytest.warns(UserWarning, match="'site', the level 'wets' has only one row"):
            jaxrbf.fit(FORMULA, data)

    def test_a_covariate_that_a_factor_decides_is_pointed_out(self):
        data = table()
        data["dose"] = data["site"].map({"east": 3, "north": 1, "west": 2})
        with pytest.warns(UserWarning, match="'dose' and 'site' repeat one another"):
            jaxrbf.fit(FORMULA, data)

    def test_one_row_as_a_dict(self, mixed):
        row = table().iloc[0].to_dict()
        assert mixed.predict(row) == pytest.approx(mixed.fitted_[:1])
        assert np.isnan(mixed.predict(row | {"dose": None})).all()

    def test_extrapolation_warns_once_at_the_callers_line(self, mixed):
        with pytest.warns(UserWarning, match="'day' in 330 rows .fitted from 2024-.*'dose'") as caught:
            mixed.predict_interval(table().assign(day="2030-01-01", dose=9))
        assert [warning.filename for warning in caught] == [__file__]

    def test_slopes(self, mixed):
        slopes = mixed.slopes({"day": "2024-07-01", "dose": 1, "site": "east", "treated": True})[0]
        np.testing.assert_allclose(slopes, [-2 * np.pi / 365, 0.5, np.nan, np.nan], rtol=0.25)

    def test_bands_nest(self, mixed):
        data = table()
        uppers = [mixed.bands(data, *options)[1] for options in [(0.5,), (0.95,), (0.95, True)]]
        assert (np.diff([mixed.components_, *uppers], axis=0) >= -1e-12).all()

    @pytest.mark.filterwarnings("ignore:Extrapolating")
    def test_intervals_cover_new_rows(self, mixed):
        new = table(seed=1, rows=20_000).drop(SHIFTED)
        lower, upper = mixed.predict_interval(new).T
        assert 0.92 < new["y"].between(lower, upper).mean() < 0.98

    def test_passing_the_choices_back_gives_the_same_fit(self, mixed):
        again = jaxrbf.fit(
            FORMULA, table(), bandwidth=mixed.bandwidth_, degree=mixed.degree_, warp=mixed.warp_
        )
        np.testing.assert_allclose(again.fitted_, mixed.fitted_, atol=1e-3 * mixed.scale_)

    def test_a_notebook_shows_text_as_text(self):
        model = jaxrbf.fit(
            "`<i>` ~ . + linear(dose)", table().replace("west", "<b>").rename(columns={"y": "<i>"})
        )
        page = model._repr_mimebundle_()["text/html"]
        assert "vs &lt;b&gt;" in page
        assert "<i>" not in page
        assert "AdditiveRegressor" in AdditiveRegressor()._repr_html_()


class TestWeights:
    def test_weights_count_rows(self, xy):
        x, y = xy
        count = np.random.default_rng(2).integers(3, size=len(y))
        weighted = AdditiveRegressor().fit(x, y, count)
        repeated = AdditiveRegressor().fit(x.repeat(count, axis=0), y.repeat(count))
        assert list(weighted.rows_) == list(np.flatnonzero(count))
        np.testing.assert_allclose(weighted.fitted_.repeat(count[count > 0]), repeated.fitted_, atol=1e-6)
        for name in ("scale_", "bandwidth_", "r_squared_", "deviance_"):
            np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-5)

    def test_the_boxplot_rule_counts_rows(self):
        random = np.random.default_rng(3)
        for size in range(5, 40):
            values, count = random.standard_cauchy(size), random.integers(1, 4, size)
            repeated = beyond_whiskers(values.repeat(count), np.ones(count.sum()))
            np.testing.assert_array_equal(beyond_whiskers(values, count).repeat(count), repeated)

    def test_a_named_column_of_weights_is_no_covariate(self, xy):
        x, y = xy
        model = jaxrbf.fit(
            "y ~ .", {"a": x[:, 0], "b": x[:, 1], "n": np.full(200, 2), "y": y}, sample_weight="n"
        )
        assert list(model.feature_names_in_) == ["a", "b"]

    def test_shares_are_pointed_out_where_their_unit_matters(self, xy):
        shares = np.full(200, 1 / 200)
        with warnings.catch_warnings(action="error"):
            AdditiveRegressor().fit(*xy, shares)
        with pytest.warns(UserWarning, match="sum to 1, but under method='rbf' they count rows"):
            check_sample(read_sample(*xy, None, shares, None), Options("rbf"))


class TestRefusals:
    @pytest.mark.parametrize(
        ("parameters", "message"),
        [
            ({"loss": "tuckey"}, "loss must be one of"),
            ({"dtype": "float16"}, "dtype must be one of"),
            ({"bandwidth": "cv"}, "'auto', 'loo', 'gradient'"),
            ({"bandwidth": None}, "bandwidth of 'day' must be a positive number"),
            ({"bandwidth": [1, 2]}, "bandwidth has 2 values, but the model has 4 terms"),
            ({"bandwidth": {"day": 0}}, "bandwidth of 'day' must be a positive number"),
            ({"bandwidth": {"dya": 30}}, "In bandwidth: .* Did you mean 'day'"),
            ({"bandwidth": {"dose": 1}}, "no value for 'day'"),
            ({"degree": 5}, "degree must be"),
            ({"terms": {"site": "category"}}, "must be one of 'smooth', 'linear', 'factor'"),
            ({"terms": {"site": "linear"}}, "Column 'site', row r0"),
            ({"method": "rbf"}, "cannot fit 'dose', 'site' and 'treated'"),
            ({"sample_weight": -np.ones(330)}, "sample_weight must be at least 0, but it is -1.0 in row r0"),
            ({"sample_weight": np.ones(3)}, "one value for each of the 330 rows"),
            ({"prob": np.zeros(330)}, "prob must be above 0"),
        ],
    )
    def test_bad_parameters(self, parameters, message):
        with pytest.raises(ValueError, match=message):
            jaxrbf.fit(FORMULA, table(), **parameters)

    @pytest.mark.parametrize(
        ("data", "message"),
        [
            (table()[:4], "Too few rows"),
            (table().assign(dose=np.nan), r"None of the 330 rows is complete \(330 with no dose\)"),
            (table().assign(dose=np.inf), "Column 'dose', row r0: the value is infinite"),
            (table().assign(y="high"), "Column 'y', row r0: 'high'"),
        ],
    )
    def test_bad_data(self, data, message):
        with pytest.raises(ValueError, match=message):
            jaxrbf.fit(FORMULA, data)

    def test_a_level_in_percent(self, mixed):
        with pytest.raises(ValueError, match="level must lie between 0 and 1"):
            mixed.bands(table(), 95)

    def test_what_cannot_fit_in_memory_is_refused_at_once(self):
        x = np.broadcast_to(0.0, (10**13, 4))
        with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
            AdditiveRegressor().fit(x, x[:, 0])

    def test_no_convergence_is_reported(self):
        with pytest.warns(ConvergenceWarning, match="raise max_iter"):
            model = jaxrbf.fit(
                AIR, jaxrbf.datasets.airquality(), method="rbf", bandwidth=AIR_BANDWIDTH, max_iter=1
            )
        assert "NOT converged" in model.summary()


class TestArrays:
    def test_a_fit_keeps_its_own_copy_of_the_data(self, xy):
        x, y = xy
        expected = AdditiveRegressor().fit(x, y).residuals_
        model = AdditiveRegressor().fit(x, y)
        x[:], y[:] = 0, 0
        np.testing.assert_array_equal(model.residuals_, expected)

    def test_one_wild_row_does_not_make_columns_repeat_each_other(self, xy):
        x, y = xy
        x[0] = 99_999_999
        with pytest.warns(UserWarning, match="far from all others") as caught:
            AdditiveRegressor().fit(x, y)
        assert not any("repeat" in str(warning.message) for warning in caught)

    def test_masked_values_are_missing(self, xy):
        x, y = xy
        assert (
            AdditiveRegressor().fit(np.ma.masked_equal(x, x[0, 0]), np.ma.masked_equal(y, y[1])).n_dropped_
            == 2
        )

    def test_float32_with_timestamps(self, xy):
        x, y = xy
        x = x * [1e6, 1] + [1.7e12, 0]
        double, single = (AdditiveRegressor(dtype=dtype).fit(x, y) for dtype in ("float64", np.float32))
        np.testing.assert_allclose(single.predict(x), double.predict(x), atol=1e-2 * double.scale_)
        assert "float32 on" in single.summary()

    def test_similar_sizes_compile_nothing_and_leave_jax_as_it_was(self, xy, caplog):
        def use(rows):
            x, y = xy[0][:rows], xy[1][:rows]
            model = AdditiveRegressor().fit(x, y)
            return (
                model.summary(),
                model.outliers(),
                model.predict_interval(x),
                model.slopes(x),
                model.bands(x),
            )

        use(200)
        with jax.log_compiles():
            use(197)
        assert "Compiling" not in caplog.text
        assert not jax.config.jax_enable_x64

    def test_limits_of_long_columns(self):
        x = np.random.default_rng(0).normal(size=(10_001, 3))
        x[-1, 0], x[5, 1] = 9, np.nan
        np.testing.assert_array_equal(column_limits(x), [x.min(axis=0), x.max(axis=0)])
        np.testing.assert_array_equal(column_limits(x, True), [np.nanmin(x, axis=0), np.nanmax(x, axis=0)])


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestScikitLearn:
    def test_its_checks(self):
        reason = "15 rows cannot fit 30 curves; TestWeights repeats the check at 200 rows"
        check_estimator(
            AdditiveRegressor(),
            expected_failed_checks={"check_sample_weight_equivalence_on_dense_data": reason},
        )

    def test_a_grid_search_over_a_pipeline(self, xy):
        grid = {"additiveregressor__bandwidth": [0.6, 100]}
        pipeline = make_pipeline(StandardScaler(), AdditiveRegressor())
        search = GridSearchCV(pipeline, grid, scoring="neg_median_absolute_error", error_score="raise")
        assert search.fit(*xy).best_params_ == {"additiveregressor__bandwidth": 0.6}

    def test_cloning_and_pickling(self, mixed):
        assert clone(mixed).get_params() == mixed.get_params()
        copy = pickle.loads(pickle.dumps(mixed))
        assert copy.summary() == mixed.summary()
        pd.testing.assert_frame_equal(copy.outliers(), mixed.outliers())


def test_scores_leave_out_incomplete_rows():
    data = jaxrbf.datasets.airquality()
    X, y, folds = data[["Solar.R", "Wind", "Temp"]], data["Ozone"], KFold(3, shuffle=True, random_state=0)
    model, whole = jaxrbf.AdditiveRegressor().fit(X, y), data.dropna().index
    assert model.score(X, y) == model.score(X.loc[whole], y[whole]) > 0.6
    with warnings.catch_warnings(action="ignore"):
        assert cross_val_score(model, X, y, cv=folds).min() > 0.4
        search = GridSearchCV(model, {"degree": [1, 2]}, cv=folds, scoring=jaxrbf.robust_score).fit(X, y)
    assert -15 < search.best_score_ < -5
