"""Implicit derivatives of method="rbf"."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrbf
from jaxrbf.runtime.implicit import differentiable_fixed_point

pytestmark = pytest.mark.usefixtures("x64")

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(48, 2))
Y = np.sin(5 * X[:, 0]) + X[:, 1] ** 2 + 0.2 * RANDOM.standard_t(3, 48)
NEW = RANDOM.uniform(0.1, 0.9, (5, 2))
POINT = np.array([0.3, 0.45]), Y, RANDOM.uniform(0.5, 2, 48)
KEYWORDS = {"method": "rbf", "scale": 0.3, "tol": 1e-12}


def user_loss(bandwidth, y, weight):
    return jnp.sum(jaxrbf.backfit(X, y, bandwidth, sample_weight=weight, **KEYWORDS).predict(NEW) ** 2)


def score(bandwidth, y, weight, folds=3):
    return jaxrbf.cv_score(X, y, bandwidth, folds, sample_weight=weight, **KEYWORDS)


def check_slopes(value_and_slope, step=1e-6):
    """Along a random direction in each argument, against central differences."""
    random = np.random.default_rng(1)
    for varied in range(len(POINT)):
        direction = tuple((i == varied) * random.standard_normal(len(part)) for i, part in enumerate(POINT))
        (above, _), (_, slope), (below, _) = (
            value_and_slope(tuple(p + s * d for p, d in zip(POINT, direction, strict=True)), direction)
            for s in (step, 0, -step)
        )
        np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=1e-4)

    gap = np.diff(np.sort(X[:, 0])).max()  # so that some window holds one row and the edge of another
    nearly_empty = np.array([1.0001 * gap, 0.45]), *POINT[1:]
    assert np.isfinite(value_and_slope(nearly_empty, POINT)[1])


def test_reverse_mode_through_predictions():
    gradient = jax.jit(jax.value_and_grad(user_loss, (0, 1, 2)))

    def value_and_slope(point, direction):
        value, slopes = jax.device_get(gradient(*point))
        return value, np.concatenate(slopes) @ np.concatenate(direction)

    check_slopes(value_and_slope)


def test_forward_mode_through_the_score():
    check_slopes(jax.jit(lambda point, direction: jax.jvp(score, point, direction)))


def test_forward_mode_through_the_approximate_score():
    check_slopes(jax.jit(lambda *both: jax.jvp(lambda *point: score(*point, "approximate"), *both)))


def test_the_derivative_in_a_weight_of_zero_is_the_limit_from_above_and_that_in_the_tuning_is_right():
    def result(weight, tuning):
        keywords = KEYWORDS | {"sample_weight": weight, "tuning": tuning}
        return jaxrbf.cv_score(X, Y, POINT[0], "approximate", **keywords)

    both = jax.jit(jax.value_and_grad(result, (0, 1)))
    for row in range(6):
        at_zero, above = (
            both(np.where(np.arange(48) == row, w, POINT[2]), 4.0)[1][0][row] for w in (0, 1e-8)
        )
        assert at_zero == pytest.approx(float(above), rel=0.03)  # the row moves the knots as it comes in
    (above, _), (_, (_, slope)), (below, _) = (both(POINT[2], 4 + step) for step in (1e-5, 0.0, -1e-5))
    assert slope == pytest.approx(float(above - below) / 2e-5, rel=1e-4)
    assert np.isnan(both(POINT[2] - 1, 4.0)[0])


def test_a_fixed_point_has_the_derivative_of_its_formula():
    def root(a):
        return differentiable_fixed_point(lambda z: 0.9 * z + 0.1 * a / z, jax.lax.stop_gradient(jnp.sqrt(a)))

    a = np.array([4.0, 9.0])
    np.testing.assert_allclose(jax.jit(jax.jacrev(root))(a), np.diag(0.5 / np.sqrt(a)), atol=1e-9)


@pytest.mark.parametrize("function", [user_loss, score])
def test_a_second_derivative_is_refused(function):
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        jax.eval_shape(jax.jacfwd(jax.grad(function), 1), *POINT)


def test_a_fixed_point_has_second_derivatives_inside_a_loop():
    def root(a):
        return differentiable_fixed_point(lambda z: 0.9 * z + 0.1 * a / z, jax.lax.stop_gradient(jnp.sqrt(a)))

    def total(a):
        return jax.lax.map(lambda factor: jax.vmap(root)(a * factor[None]), jnp.array([1.0, 4.0])).sum()

    assert jax.jit(jax.grad(jax.grad(total)))(9.0) == pytest.approx(-3 / 4 / 27)
