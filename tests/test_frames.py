"""Tables in memory that are not pandas' own."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone

import jaxrbf

FIRST = 1234567890123456780
COLUMNS = {
    "id": [None, *(FIRST + row % 3 for row in range(1, 60))],
    "y": np.arange(60) % 3 + np.random.default_rng(0).normal(size=60),
}


def in_polars(columns):
    pl = pytest.importorskip("polars")
    return pl.DataFrame(columns).with_columns(unused=pl.Series([[2**100]] * 60, dtype=pl.List(pl.Int128)))


@pytest.mark.parametrize(
    "table",
    [
        pa.table,
        in_polars,
        lambda columns: in_polars(columns).cast({"id": pytest.importorskip("polars").Int128}),
        lambda columns: columns | {"unused": [1, 2]},
        lambda columns: pd.DataFrame(columns | {"id": pd.array(columns["id"])}),
    ],
)
def test_long_identifiers_stay_apart_and_unused_columns_unread(table, tmp_path):
    data = table(COLUMNS)
    model = jaxrbf.fit("y ~ factor(id)", data)
    assert model.columns_[0].levels == tuple(str(FIRST + level) for level in range(3))
    model.save(tmp_path / "model")
    for other in (jaxrbf.load(tmp_path / "model"), clone(model).fit(data, data["y"])):
        np.testing.assert_allclose(other.predict(data), [np.nan, *model.fitted_])


def test_a_long_identifier_is_not_taken_for_its_neighbour():
    model = jaxrbf.fit("y ~ factor(id)", COLUMNS | {"id": [FIRST, 1] * 30})
    with pytest.warns(UserWarning, match=str(FIRST + 1)):
        assert np.isnan(model.predict({"id": FIRST + 1})).all()


def test_arrow_keeps_the_row_labels_of_a_frame():
    frame = pd.DataFrame({"x": np.arange(60), "y": COLUMNS["y"]}, [f"r{row}" for row in range(60)])
    model = jaxrbf.fit("y ~ .", pa.table(frame))
    assert (model.terms, model.rows_[0]) == ("x", "r0")
