import io
from itertools import pairwise
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import QuadMesh

import jaxrbf
from jaxrbf import plots
from jaxrbf.data.columns import Column
from jaxrbf.data.design import Part
from tests import mixed_terms


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return figure


def texts(labels):
    return [label.get_text() for label in labels]


def shown_labels(panel):
    low, high = panel.get_xlim()
    return [label for label in panel.get_xticklabels() if low <= label.get_position()[0] <= high]


def off_the_scale(panel):
    return int(panel.get_title("right").split()[0].replace(",", ""))


def test_curves_show_dates_levels_bands_and_outliers():
    model = mixed_terms.model()
    figure = drawn(model.plot(model, labels=("one", "two")))
    day, _, site, _ = figure.axes
    assert "Jul" in texts(day.get_xticklabels())
    assert texts(site.get_xticklabels()) == list(mixed_terms.SITES)
    assert set(texts(figure.legends[0].texts)) == {"outlier", "95% band", "one", "two"}
    assert len(day.collections[1].get_offsets()) == len(model.outliers())
    np.testing.assert_array_equal(day.lines[0].get_ydata(), model.curves()["day"]["effect"])


def test_dollar_signs_stay_text():
    bad = r"$\nonsense{$"
    data = mixed_terms.table().replace("west", bad).rename(columns={"dose": bad, "y": bad + "y"})
    model = jaxrbf.fit(f"`{bad}y` ~ . + linear(`{bad}`)", data)
    for figure in (
        model.plot(labels=(bad, bad)),
        plots.diagnostics(model),
        plots.noise(model),
        plots.pairs(data),
    ):
        drawn(figure)


def test_a_wild_outlier_does_not_flatten_the_curves():
    data = mixed_terms.table()
    data.loc["r0", "y"] = 1e300
    model = jaxrbf.fit(mixed_terms.FORMULA, data)
    for figure in (
        model.plot(),
        plots.diagnostics(model),
        plots.noise(model),
        plots.pairs(data, model.outliers()),
    ):
        assert drawn(figure).axes[-1].get_ylim()[1] < 100


def test_many_points_become_a_density():
    x = np.random.default_rng(0).normal(size=(2, 100_000))
    (panel,) = drawn(plots.pairs({"a": x[0], "b": x[1]})).axes
    (mesh,) = panel.collections
    assert isinstance(mesh, QuadMesh)
    assert mesh.get_array().sum() == 100_000


def test_a_loaded_model_draws_its_curves(tmp_path):
    mixed_terms.model().save(tmp_path / "model")
    assert "outlier" not in texts(drawn(jaxrbf.load(tmp_path / "model").plot()).legends[0].texts)


@pytest.mark.parametrize("rows", [4000, 40_000])
def test_a_small_effect_shows_and_no_row_vanishes(rows):
    random = np.random.default_rng(0)
    x = random.random((rows, 2))
    model = jaxrbf.AdditiveRegressor().fit(x, 0.4 * x[:, 0] + random.standard_t(3, rows))
    small, none = drawn(model.plot()).axes
    (low, high), partial_residual = small.get_ylim(), model.components_[:, 0] + model.residuals_
    assert np.ptp(small.lines[0].get_ydata()) > 0.2 * (high - low)
    beyond = np.sum((partial_residual < low) | (partial_residual > high))
    assert beyond <= off_the_scale(small) < 1.1 * beyond
    if rows > 5000:
        assert small.collections[0].get_array().sum() == rows
    else:
        heights = np.concatenate([marks.get_offsets()[:, 1] for marks in small.collections[:2]])
        assert np.sum((low < heights) & (heights < high)) == rows
    assert np.ptp(none.get_ylim()) > 6


def test_a_wide_band_does_not_flatten_its_curve():
    random = np.random.default_rng(0)
    x = np.r_[random.random(299), 2.2]
    model = jaxrbf.fit("y ~ x", {"x": x, "y": np.sin(20 * x) + 0.3 * random.normal(size=300)})
    table = model.curves()["x"]
    for figure in (model.plot(), model.plot(residuals=False)):
        assert np.ptp(table["effect"]) > 0.4 * np.ptp(figure.axes[0].get_ylim())


@pytest.mark.parametrize("levels", [50, 256])
def test_ticks_are_in_full_and_do_not_touch(levels):
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "price": random.uniform(1e5, 7e5, 2000),
            "longitude": random.uniform(-93.69, -93.58, 2000),
            "year": random.uniform(1990, 2020, 2000),
            "day": pd.Timestamp("1990-01-01") + pd.to_timedelta(random.integers(5000, size=2000), "D"),
            "chick": [f"chick {row % levels}" for row in range(2000)],
            "y": 1e6 * random.normal(size=2000),
        }
    )
    curves, pairs = jaxrbf.fit("y ~ .", data).plot(), plots.pairs(data)
    for figure in (curves, pairs):
        figure.draw_without_rendering()
        for panel in figure.axes:
            boxes = [label.get_window_extent() for label in shown_labels(panel)]
            assert all(left.x1 <= right.x0 for left, right in pairwise(boxes))
            assert not panel.yaxis.get_offset_text().get_text()
    price, longitude, year, _, chick = (texts(shown_labels(panel)) for panel in curves.axes)
    assert "400,000" in price
    assert "\N{MINUS SIGN}93.60" in longitude
    assert "2000" in year
    assert len(chick) >= 50
    assert curves.axes[-1].get_xlabel() == f"chick ({levels} levels)"


def test_noise_shows_each_terms_scale_and_says_which_are_constant(tmp_path):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"fan": random.random(2000), "flat": random.random(2000), "site": ["a", "b"] * 1000})
    data["y"] = (0.3 + data["fan"]) * np.where(data["site"] == "a", 1, 3) * random.normal(size=2000)
    model = jaxrbf.fit("y ~ .", data)
    model.save(tmp_path / "model")
    fitted, loaded = (drawn(plots.noise(one)).axes for one in (model, jaxrbf.load(tmp_path / "model")))
    for axes in (fitted, loaded):
        assert [panel.get_title("left") for panel in axes] == ["", "constant", ""]
        np.testing.assert_allclose(axes[0].lines[0].get_ydata(), model.curves()["fan"]["noise"])
        assert texts(axes[2].get_xticklabels()) == ["a", "b"]
    assert not loaded[0].collections
    x, sizes = fitted[0].collections[0].get_offsets().T
    assert np.mean(sizes < np.interp(x, *fitted[0].lines[0].get_data())) == pytest.approx(0.68, abs=0.04)


def test_the_noise_of_the_kernel_method_is_constant():
    data = jaxrbf.datasets.airquality().dropna()
    model = jaxrbf.fit("Ozone ~ Temp", data, method="rbf", bandwidth=10, degree=1)
    (panel,) = drawn(plots.noise(model)).axes
    assert panel.get_title("left") == "constant"
    np.testing.assert_allclose(panel.lines[0].get_ydata(), model.scale_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scale", "scaled"), [(0.0, np.nan), (0.0, 0.0), (1e-300, 0.0), (1e-10, 0.0)])
def test_a_constant_response_can_be_drawn(scale, scaled):
    x, zeros = np.linspace(0, 1, 20), np.zeros(20)
    curve = pd.DataFrame({"x": x, "effect": 0.0, "lower": -scale, "upper": scale, "noise": scale})
    model = SimpleNamespace(
        response_="y",
        link_name_="y",
        family_="gaussian",
        columns_=(Column("x"),),
        terms_=(Part("x", "smooth", (0,)),),
        covariates_=x[:, None],
        components_=zeros[:, None],
        link_residuals_=zeros,
        curves=lambda **_: {"x": curve},
        residual_table=lambda: pd.DataFrame({"fitted": zeros + 5, "scaled_residual": scaled}),
        is_outlier=lambda _: zeros > 0,
    )
    for plot in (plots.curves, plots.diagnostics, plots.noise):
        drawn(plot(model))
