import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrbf.simulation import Sample, clustered, compose, heavy_tailed, leverage, shifted

ROWS = 20_000


@pytest.fixture(scope="module")
def clean():
    x = np.random.default_rng(0).uniform(size=(ROWS, 2)).astype(np.float32)
    return Sample(x, x.sum(axis=1), np.full(ROWS, 0.5, np.float32))


def contaminate(scheme, sample):
    return jax.device_get(jax.jit(scheme)(jax.random.key(0), sample))


@pytest.mark.parametrize(
    ("scheme", "law"),
    [(shifted(0.2, 15, 0.1), stats.norm(15, 0.1)), (heavy_tailed(0.2, 3, 2), stats.t(2, 0, 3))],
)
def test_the_chosen_errors_follow_their_law_and_nothing_else_moves(clean, scheme, law):
    sample = contaminate(scheme, clean)
    assert sample.contaminated.mean() == pytest.approx(0.2, abs=0.01)
    assert stats.kstest(sample.errors[sample.contaminated], law.cdf).pvalue > 0.001
    np.testing.assert_array_equal(sample.y[~sample.contaminated], clean.y[~sample.contaminated])
    np.testing.assert_array_equal(sample.x, clean.x)


def test_leverage_moves_one_covariate_and_not_the_response(clean):
    sample = contaminate(leverage(0.1, 4, column=1), clean)
    np.testing.assert_array_equal(sample.x[:, 1], np.where(sample.contaminated, 4, clean.x[:, 1]))
    np.testing.assert_array_equal(sample.x[:, 0], clean.x[:, 0])
    np.testing.assert_array_equal(sample.y, clean.y)
    assert sample.contaminated.mean() == pytest.approx(0.1, abs=0.01)


def test_a_cluster_stays_in_its_region(clean):
    sample = contaminate(clustered(shifted(1, 9), 0.25, 0.5, column=1), clean)
    inside = (clean.x[:, 1] >= 0.25) & (clean.x[:, 1] <= 0.5)
    np.testing.assert_array_equal(sample.contaminated, inside)
    np.testing.assert_array_equal(sample.errors, np.where(inside, 9, 0.5))


def test_composed_schemes_choose_their_rows_independently(clean):
    sample = contaminate(compose(shifted(0.5, 9), shifted(0.5, -9)), clean)
    assert [np.mean(sample.errors == v) for v in (0.5, 9, -9)] == pytest.approx([0.25, 0.25, 0.5], abs=0.015)
    np.testing.assert_array_equal(sample.contaminated, sample.errors != 0.5)


def test_a_traced_larger_share_adds_rows(clean):
    chosen = jax.vmap(lambda share: shifted(share, 9)(jax.random.key(0), clean).contaminated)
    none, few, many = np.asarray(chosen(jnp.array([0, 0.1, 0.3])))
    assert not none.any()
    assert many[few].all()


def test_bad_input_is_named(clean):
    with pytest.raises(ValueError, match="share must"):
        shifted(10, 1)
    with pytest.raises(ValueError, match="df must"):
        heavy_tailed(0.1, 1, df=0)
    with pytest.raises(ValueError, match="low must"):
        clustered(shifted(1, 1), 2, 1)
    with pytest.raises(ValueError, match="no column 2"):
        contaminate(leverage(0.1, 4, column=2), clean)
    with pytest.raises(ValueError, match="rows x terms"):
        contaminate(shifted(0.1, 4), clean._replace(x=clean.x[:, 0]))
