import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import QuadMesh

import jaxrbf
from jaxrbf import plots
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


def test_plots_import_no_estimator():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(plots.__file__).parent.glob("*.py"))
    imported = set(re.findall(r"^ *(?:from|import) (jaxrbf\b(?:\.\w+)?)", source, re.MULTILINE))
    assert imported <= {"jaxrbf.plots", "jaxrbf.robust", "jaxrbf.data", "jaxrbf.runtime"}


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
    for figure in (model.plot(labels=(bad, bad)), plots.diagnostics(model), plots.pairs(data)):
        drawn(figure)


def test_a_wild_outlier_does_not_flatten_the_curves():
    data = mixed_terms.table()
    data.loc["r0", "y"] = 1e300
    model = jaxrbf.fit(mixed_terms.FORMULA, data)
    for figure in (model.plot(), plots.diagnostics(model), plots.pairs(data, model.outliers())):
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
