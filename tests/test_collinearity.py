import numpy as np
import pytest

from jaxrbf.data.collinearity import REPEATED, SINGULAR, collinear_columns

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[30, 500, 10_000])
def x(request):
    return np.random.default_rng(0).standard_normal((request.param, 4))


def found(x, *arguments, **keywords):
    return collinear_columns(x, *arguments, **keywords).tolist()


@pytest.mark.parametrize(("units", "offsets"), [(1, 0), ([1e-150, 1e4, 1, 1e150], [0, 1.7e12, 5, 0])])
def test_only_the_columns_involved_are_named(x, units, offsets):
    assert found(x * units + offsets) == []
    x[:, 3] = x[:, 0] - 2 * x[:, 2] + 1
    assert found(x * units + offsets) == [0, 2, 3]


def test_a_constant_counts_only_on_request(x):
    x[:, 1] = 7
    assert (found(x), found(x, constant=False)) == ([1], [])
    x[:, 1] = x[:, 0] + 1
    assert (found(x), found(x, constant=False)) == ([0, 1], [])
    x[:, 1] = 3 * x[:, 0]
    assert found(x, constant=False) == [0, 1]


@pytest.mark.parametrize("tolerance", [SINGULAR, REPEATED])
@pytest.mark.parametrize("size", [1e9, 1e99, 1e300, 1.7e308])
def test_one_wild_row_does_not_make_columns_collinear(x, size, tolerance):
    x[0] = size
    assert found(x, tolerance) == []
    x[:, 3] = np.arange(len(x)) == 0  # a level that only this row has
    assert found(x, tolerance) == []
    x[1:, :2] = 0
    x[1, 0] = x[2, 1] = 1  # columns that differ only in rows that a sample skips
    assert found(x[:, :3], tolerance) == []


@pytest.mark.parametrize("size", [1e9, 1e300])
def test_one_wild_row_does_not_hide_collinear_columns(x, size):
    x[0, 0] = size
    x[:, 2] = x[:, 0] + x[:, 1]
    assert found(x) == [0, 1, 2]


def test_one_row_is_enough_to_tell_two_columns_apart(x):
    x[:, 1] = x[:, 0]
    x[1, 1] += 1
    assert found(x) == []


def test_a_rounded_copy_is_repeated_but_not_singular(x):
    x[:, 1] = np.round(x[:, 0], 5)
    assert (found(x, REPEATED), found(x, SINGULAR)) == ([0, 1], [])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_all_the_dummies_of_a_factor_are_collinear(x, dtype):
    assert found(np.eye(4, dtype=dtype)[x.argmax(axis=1)]) == [0, 1, 2, 3]
