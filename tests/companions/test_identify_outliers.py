import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrbf import identify_outliers
from jaxrbf.companions.reduction.calibration import cutoff, scatter_criterion
from tests.companions import references

pytestmark = pytest.mark.usefixtures("optimised")  # each shape simulates its cut-off

HBK, EXPECTED = references.load("reduction/hbk")


def normal(rows, columns, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, columns))


def test_hbk_matches_rrcov():
    found, expected = identify_outliers(HBK), EXPECTED["sfast"]
    assert scatter_criterion(3, 0.5).tuning == pytest.approx(EXPECTED["c"])
    assert_allclose(found.location, expected["center"], atol=1e-6)
    assert_allclose(found.scatter, expected["cov"], atol=1e-6)
    assert_allclose(found.distances, expected["distance"], rtol=1e-6)
    assert_array_equal(np.flatnonzero(found.outliers), range(14))


@pytest.mark.parametrize(("rows", "columns"), [(40, 5), (75, 3)])
def test_clean_samples_are_flagged_at_about_the_stated_rate(rows, columns):
    flagged = [identify_outliers(normal(rows, columns, seed)).outliers.any() for seed in range(200)]
    assert 0.02 <= np.mean(flagged) <= 0.09


@pytest.mark.usefixtures("x64")
def test_cutoffs_match_a_simulation_in_r():
    cases = {
        (case["n"], case["d"]): case for case in references.values("reduction/identifier_cutoffs")["cases"]
    }
    for shape in ((38, 5), (75, 3), (5000, 9)):
        # The standard error of a difference between two such simulations.
        error = np.sqrt(2) * np.ptp(cases[shape]["simulated_cutoff_95ci"]) / 3.92
        assert cutoff(*shape, 0.05, 0.5) ** 2 == pytest.approx(
            cases[shape]["simulated_cutoff"], abs=2 * error
        )


def test_a_smaller_alpha_raises_the_cutoff():
    assert np.all(np.diff([identify_outliers(HBK, alpha).cutoff for alpha in (0.5, 0.1, 0.05, 1e-6)]) > 0)


def test_distances_ignore_affine_maps_and_the_order_of_rows():
    found = identify_outliers(HBK)
    assert_array_equal(identify_outliers(HBK[::-1]).distances[::-1], found.distances)
    moved = (HBK.to_numpy() @ normal(3, 3) + 1e4) * [1e-100, 1, 1e100]
    assert_allclose(identify_outliers(moved).distances, found.distances, rtol=1e-6)


def test_the_size_of_an_outlier_does_not_matter():
    X = normal(75, 3)
    found = []
    for size in (1e3, 1e300):
        X[0, 1] = X[1] = size
        found.append(identify_outliers(X))
    assert_allclose(found[0].scatter, found[1].scatter, atol=1e-8)
    assert_array_equal(np.flatnonzero(found[1].outliers), [0, 1])


def test_a_cluster_that_masks_the_smallest_ellipsoid_is_flagged():
    X = normal(5000, 9)
    X[:1000, 0] += 12
    assert_array_equal(np.flatnonzero(identify_outliers(X).outliers), range(1000))


def test_a_vector_is_one_column():
    x = normal(40, 1)[:, 0]
    x[3] = 10
    assert_array_equal(np.flatnonzero(identify_outliers(x).outliers), [3])


def test_a_dummy_column_flags_no_level():
    X = np.c_[normal(75, 3), np.arange(75) < 10]
    X[20, 0] = X[21, 3] = 50
    with pytest.warns(UserWarning, match="'x3' mostly hold one value"):
        found = identify_outliers(X)
    assert_array_equal(np.flatnonzero(found.outliers), [20, 21])
    assert np.linalg.eigvalsh(found.scatter).min() > 0.01


def test_a_majority_on_a_plane_is_named():
    X = normal(75, 3)
    X[:70, 2] = X[:70, 0]
    with pytest.raises(ValueError, match="'x0', 'x2' are collinear in most of the rows"):
        identify_outliers(X)


@pytest.mark.parametrize("alpha", [0, 1, "0.05", np.nan])
def test_a_bad_alpha_is_named(alpha):
    with pytest.raises(ValueError, match="alpha"):
        identify_outliers(HBK, alpha)
