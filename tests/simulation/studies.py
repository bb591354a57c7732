"""Small studies that the tests run, in their own process and in others."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrbf
from jaxrbf.simulation import Sample, shifted


def draw(key):
    return jax.random.uniform(key, (20,))


def describe(values):
    """Format 1 of the study folder is stored with these outputs: do not change them."""
    return {"mean": values.mean(), "ends": jnp.sort(values)[::19], "large": (values > 0.5).sum()}


def assert_same(results, expected):
    """But for rounding, which on a GPU depends on the size of a batch."""
    assert results.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-13, strict=True)


def draw_additive(key):
    covariates, noise, contamination = jax.random.split(key, 3)
    x = jax.random.uniform(covariates, (80, 2))
    clean = Sample(x, jnp.sin(4 * x[:, 0]) + x[:, 1] ** 2, 0.2 * jax.random.normal(noise, (80,)))
    return shifted(0.1, 5.0)(contamination, clean)


def fit_default(sample):
    fit = jaxrbf.backfit(sample.x, sample.y)
    return {"components": fit.components, "bandwidth": fit.bandwidth, "scale": fit.scale}


def cross_validation():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(40, 2))
    y = np.sin(4 * x[:, 0]) + x[:, 1] + 0.2 * rng.standard_normal(40)
    grid = np.linspace([0.4, 0.9], [0.9, 0.5], 7)
    with jax.enable_x64(True):
        result = jaxrbf.cross_validate(x, y, grid, folds=4, method="rbf")
    return {"predictions": np.asarray(result.predictions), "scores": np.asarray(result.scores)}


def real_work(chunk_size=None):
    return jaxrbf.simulate(draw_additive, fit_default, 11, seed=3, chunk_size=chunk_size) | cross_validation()
