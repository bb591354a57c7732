import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrbf
from experiments.designs import draw
from jaxrbf.data.inputs import prepare
from jaxrbf.data.options import Options
from jaxrbf.tuning.solving import solve_problem

pytestmark = pytest.mark.usefixtures("x64")
SAMPLE, NEW = draw("shift10", 0, n=150), draw("clean", 1, n=50)


def loss(bandwidth, y, weights, x, scale):
    keywords = {"sample_weight": weights, "scale": scale, "warp": [0, 0.5, 0, 0], "tol": 1e-12}
    return jnp.mean((jaxrbf.backfit(x, y, bandwidth, **keywords).predict(NEW.x) - NEW.truth) ** 2)


def point(bandwidth=(0.21, 0.33, 0.52, 0.27)):
    return np.array(bandwidth), SAMPLE.y, np.random.default_rng(0).uniform(0.5, 1.5, 150)


value, gradient = jax.jit(loss), jax.jit(jax.grad(loss, (0, 1, 2)))


@pytest.mark.parametrize("varied", range(3), ids=["bandwidth", "y", "weights"])
def test_reverse_mode_matches_central_differences(varied):
    at, scale = point(), 0.3
    way = np.random.default_rng(1).standard_normal(at[varied].shape)
    ends = [[a + step * way if i == varied else a for i, a in enumerate(at)] for step in (1e-6, -1e-6)]
    difference = (value(*ends[0], SAMPLE.x, scale) - value(*ends[1], SAMPLE.x, scale)) / 2e-6
    assert np.dot(gradient(*at, SAMPLE.x, scale)[varied], way) == pytest.approx(float(difference), rel=1e-4)


def test_forward_mode_matches_reverse():
    at = point()
    ways = tuple(np.random.default_rng(1).standard_normal(a.shape) for a in at)
    forward = jax.jit(lambda at, ways: jax.jvp(lambda *a: loss(*a, SAMPLE.x, 0.3), at, ways)[1])(at, ways)
    assert float(forward) == pytest.approx(sum(map(np.dot, gradient(*at, SAMPLE.x, 0.3), ways)), rel=1e-6)


def test_gradients_are_finite_where_windows_are_nearly_empty():
    x = SAMPLE.x.copy()
    x[:, 0] = np.where(x[:, 0] > 0.5, x[:, 0] + 1, x[:, 0])
    x[0, 1], x[:, 2] = 30, x[:, 2] > 0.5
    parts = gradient(*point((0.06, 0.04, 0.1, 0.001)), x, 0.3)
    assert all(np.isfinite(part).all() for part in parts)
    assert np.abs(parts[0]).max() > 0


def test_second_derivatives_of_the_approximate_score_match_central_differences():
    def score(bandwidth):
        return jaxrbf.cv_score(SAMPLE.x[:, :1], SAMPLE.y, bandwidth, "approximate", tol=1e-12, resolution=32)

    both = jax.jit(lambda bandwidth: jax.jvp(jax.value_and_grad(score), (bandwidth,), (1.0,)))
    (above, _), (_, changes), (below, _) = (both(0.23 + step) for step in (1e-6, 0.0, -1e-6))
    np.testing.assert_allclose(changes, np.subtract(above, below) / 2e-6, rtol=1e-4)


@pytest.mark.parametrize(
    "keywords",
    [
        {"terms": ["smooth", "linear", "factor"], "noise": "varying"},
        {"terms": ["smooth", "smooth", "linear"], "family": "gamma", "folds": "approximate"},
    ],
    ids=["fit", "score"],
)
def test_the_derivative_in_a_weight_of_zero_is_the_limit_from_above(keywords):
    x, y = SAMPLE.x[:, :3].copy(), np.exp(SAMPLE.y / 4)
    x[:, 2] = np.arange(150) % 3

    def result(weights, tuning):
        options = keywords | {"sample_weight": weights, "tuning": tuning, "tol": 1e-11, "resolution": 32}
        if "folds" in keywords:
            return jaxrbf.cv_score(x, y, 0.4, **options)
        return jnp.sum(jaxrbf.backfit(x, y, 0.4, **options).predict(x[100:]) ** 2)

    both = jax.jit(jax.value_and_grad(result, (0, 1)))
    for row in (*range(8), y.argmax(), x[:, 0].argmax(), x[:, 1].argmin()):
        at_zero, above = (both(np.where(np.arange(150) == row, w, 1), 4.0)[1][0] for w in (0.0, 1e-8))
        # A row at the end of a range moves the nodes as it comes in.
        assert at_zero[row] == pytest.approx(
            float(above[row]), abs=1e-5 * float(abs(above).max()), rel=0.02 * (row > 7)
        )

    (above, _), (_, (_, slope)), (below, _) = (both(np.ones(150), 4 + step) for step in (1e-5, 0.0, -1e-5))
    assert slope == pytest.approx(float(above - below) / 2e-5, rel=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial", "gamma"])
@pytest.mark.parametrize("loss", ["tukey", "squared"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_row_of_weight_zero_has_no_say_however_wild_it_is(family, loss):
    x, y = SAMPLE.x[:, :3].copy(), np.floor(np.exp(SAMPLE.y / 3)) + 1
    y, weights = y % 2 if family == "binomial" else y, np.arange(150) >= 4
    options = Options(family=family, loss=loss, terms="x0 * x1 + linear(x2)")

    def fitted(x, y, weights):
        problem = prepare(x, y, options, weights, None, np.float64)
        solution = solve_problem(problem, "auto", "numpy")
        return (
            problem.y_origin
            + solution.intercept
            + solution.curves.components(problem.rows.x[-99:]).sum(axis=1)
        )

    expected = fitted(x[4:], y[4:], None)
    x[0, 0], x[1, 2], x[2], y[2], y[3] = 1e300, -1e300, 1e9, 1e300, -1e300
    np.testing.assert_allclose(fitted(x, y, weights), expected, atol=1e-5)


def test_float32_derivatives_are_finite_with_no_dispersion_and_beside_a_wild_row_of_weight_zero():
    x, y = SAMPLE.x[:, :1].astype("float32"), np.random.default_rng(0).poisson(np.exp(3 * SAMPLE.x[:, 0]))
    weights = np.float32(np.arange(150) > 0)

    def total(bandwidth, x, y):
        fit = jaxrbf.backfit(x, y, bandwidth, sample_weight=weights, family="poisson", resolution=32)
        return fit.predict_link(SAMPLE.x[1:, :1]).sum()

    with jax.enable_x64(False):
        both = jax.jit(jax.value_and_grad(total))
        expected = both(0.3, x, y)
        x[0], y[0] = -30, 10**9
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(both(0.3, x, y), expected, rtol=1e-3)
