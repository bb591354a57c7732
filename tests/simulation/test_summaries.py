import numpy as np
import pytest

from jaxrbf.simulation import average, bias, coverage, integrated_squared_error


def test_bias_and_its_standard_error():
    table = bias({"a": np.array([1.0, 2.0, 6.0])}, "a", 1)
    assert table.loc[0].tolist() == pytest.approx([2, np.sqrt(7 / 3), 3, 0])


def test_the_truth_is_an_array_or_another_output():
    curves = np.random.default_rng(0).normal(size=(3, 3, 2))
    results = {"curves": curves, "level": np.array([1.0, 2.0, 3.0])}
    expected = (curves - results["level"][:, None, None]).mean(axis=0)
    np.testing.assert_allclose(bias(results, "curves", "level")["bias"].unstack(), expected)
    table = integrated_squared_error(results, "curves", [1, 2])
    each = ((curves - [1, 2]) ** 2).mean(axis=1)
    np.testing.assert_allclose(table["ise"], each.mean(axis=0))
    np.testing.assert_allclose(table["standard_error"], each.std(axis=0, ddof=1) / np.sqrt(3))


def test_coverage_of_normal_intervals():
    centre = np.random.default_rng(0).normal(size=(4000, 5, 2))
    results = {"lower": centre - 1.96, "upper": centre + 1.96}
    for simultaneous, level in ((False, 0.95), (True, 0.95**5)):
        table = coverage(results, "lower", "upper", 0, simultaneous=simultaneous)
        assert len(table) == 2
        assert (abs(table["coverage"] - level) < 3 * table["standard_error"]).all()
        assert (table["standard_error"] < 0.01).all()


def test_failed_replicates_are_counted_and_dropped_only_on_request():
    results = {"a": np.array([1, 3, np.nan, 50]), "converged": np.array([True, True, True, False])}
    np.testing.assert_equal(average(results, "a").loc[0].tolist(), [np.nan, np.nan, 4, 2])
    assert average(results, "a", drop_failed=True).loc[0].tolist() == pytest.approx([2, 1, 2, 2])
    assert coverage(results, "a", "a", 3).loc[0, "coverage"] == 0.25


def test_bad_input_is_named():
    results = {"a": np.zeros((4, 3)), "b": np.zeros(4)}
    with pytest.raises(ValueError, match="no output 'c'"):
        average(results, "c")
    for output, truth in (("a", np.zeros(4)), ("b", np.zeros(4))):
        with pytest.raises(ValueError, match="truth has shape"):
            bias(results, output, truth)
    with pytest.raises(ValueError, match="axis of points"):
        integrated_squared_error(results, "b", 0)
