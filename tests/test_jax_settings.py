"""What a user may have around a call: traced keywords, strict settings, meshes, callbacks and a cache."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import jaxrbf
from jaxrbf.runtime.mapping import traced_for
from jaxrbf.runtime.traces import fingerprint

RANDOM = np.random.default_rng(0)
X = RANDOM.random((60, 2))
Y = np.sin(5 * X[:, 0]) + X[:, 1] + 0.2 * RANDOM.standard_t(3, 60)
GOOD = {"sample_weight": np.ones(60), "prob": np.ones(60), "tuning": 4.0, "tol": 1e-9, "max_iter": 500}
GOOD |= {"scale": 0.3, "bandwidth": 0.4}
BAD = [
    ("sample_weight", -0.1),
    ("sample_weight", np.nan),
    ("sample_weight", np.inf),
    ("prob", 1.5),
    ("prob", -1),
]
BAD += [(name, -1) for name in ("tuning", "tol", "max_iter", "scale", "bandwidth")]


def run_python(*arguments, **settings):
    root, settings = Path(__file__).parents[1], os.environ | settings
    done = subprocess.run(
        [sys.executable, *arguments], cwd=root, env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("method", ["smooth", "rbf"])
def test_traced_keywords_are_data_and_a_refused_one_gives_nan_under_the_strictest_settings(method):
    def fit(keywords):
        found = jaxrbf.backfit(X, Y, method=method, **keywords)
        return jnp.append(found.fitted, found.predict(X[:2] / 2)), found.converged, found.noise_scale(X[:2])

    model = jaxrbf.AdditiveRegressor(method=method, bandwidth=0.4, scale=0.3, tuning=4.0)
    traced = jax.jit(fit)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(traced(GOOD)[0][:60], model.fit(X, Y).fitted_, atol=1e-6)
        for name, value in BAD:
            spoiled = (
                np.where(np.arange(60) == 7, value, 1.0) if np.ndim(GOOD[name]) else type(GOOD[name])(value)
            )
            values, converged, _ = traced(GOOD | {name: spoiled})
            assert np.isnan(values).all(), name
            assert not converged, name


@pytest.mark.versions
@pytest.mark.parametrize(("method", "family"), [("smooth", "poisson"), ("rbf", "auto")])
def test_derivatives_of_batches_trace_under_the_strictest_settings(method, family):
    def score(y):
        return jaxrbf.cv_score(X[:, :1], y, 0.4, "approximate", method=method, family=family, resolution=32)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert jax.eval_shape(jax.grad(lambda y: jax.vmap(score)(y).sum()), np.ones((2, 60))).shape == (2, 60)


def test_a_traced_keyword_must_be_a_single_number():
    with pytest.raises(ValueError, match="tuning must be a single number"):
        jax.jit(lambda tuning: jaxrbf.backfit(X, Y, tuning=tuning))(np.ones(2))


@pytest.mark.versions
def test_fits_derivatives_and_studies_on_a_mesh():
    assert run_python("-m", "tests.on_two_devices", JAX_PLATFORMS="cpu") == ""


@pytest.mark.versions
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_callbacks_in_a_study_get_and_give_all_64_bits(platform):
    seen = set()

    def on_host(values):
        seen.update(own.dtype.name for own in values)
        return [np.asarray(own) for own in values]

    @jax.custom_jvp
    def through_host(values):
        return jax.pure_callback(on_host, values, values, vmap_method="expand_dims")

    through_host.defjvp(lambda values, changes: (through_host(*values), *changes))

    def estimate(z):
        values = [z, z[0] + 1j * z[1], (z * 2**50).astype(jnp.int64), z > 0.5]
        jax.debug.callback(on_host, values)
        in_a_loop = jax.lax.map(lambda _: through_host(values), jnp.zeros(1))
        returned = in_a_loop + io_callback(on_host, values, values)
        return {"same": jnp.array([(a == b).all() for a, b in zip(returned, 2 * values, strict=True)])}

    with traced_for(platform):
        assert jaxrbf.simulate(lambda key: jax.random.uniform(key, (300,)), estimate, 40)["same"].all()
    assert seen == {"float64", "complex128", "int64", "bool"}


@pytest.mark.versions
def test_a_study_may_use_any_of_jaxs_solvers():
    def estimate(a):
        return {
            "root": jax.lax.custom_root(lambda z: z**2 - a, a, lambda *_: a**0.5, lambda f, b: b / f(1.0))
        }

    np.testing.assert_allclose(jaxrbf.simulate(lambda key: jnp.array(9.0), estimate, 2)["root"], 3)
    first, second = {"unhashable": 1}, {"unhashable": 2}
    assert len({fingerprint(own) for own in (first, first, second)}) == 2


def test_with_the_persistent_cache_a_second_process_compiles_nothing(tmp_path):
    script = "import tests.conftest; from experiments.benchmarks.cache import *; print(compilations(grid))"
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    first, second = (int(run_python("-c", script, **settings, PYTHONHASHSEED=seed)) for seed in "12")
    assert first > second == 0
