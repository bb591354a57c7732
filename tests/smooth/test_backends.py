"""One method on every backend, and programs that neither multiply nor pile up."""

import gc
import weakref
from functools import partial

import jax
import numpy as np
import pytest

import jaxrbf
from experiments.designs import draw
from jaxrbf.runtime import compiled

pytestmark = pytest.mark.usefixtures("x64")
traced = jax.jit(jaxrbf.backfit)


def assert_same(fitted, model):
    np.testing.assert_allclose(fitted, model.fitted_, rtol=1e-9, atol=1e-6 * model.scale_)


@pytest.mark.parametrize("design", ["shift30", "skewed", "wiggly", "heavy_tails", "growing noise"])
def test_numpy_jax_and_jit_agree(design):
    varies = design == "growing noise"
    sample = draw("shift10" if varies else design, 0)
    x, y = sample.x, sample.truth + (sample.y - sample.truth) * (0.2 + 3 * sample.x[:, 0]) ** varies
    model, fit = jaxrbf.AdditiveRegressor(backend="numpy").fit(x, y), traced(x, y)
    assert ("noise varies" in model.summary()) == varies
    assert_same(jaxrbf.AdditiveRegressor(backend="jax").fit(x, y).fitted_, model)
    assert_same(fit.fitted, model)
    scaled = (y - fit.fitted) / fit.noise_scale(x)
    np.testing.assert_allclose(scaled, model.residual_table()["scaled_residual"], rtol=1e-5, atol=1e-5)


def test_a_healthy_fit_holds_no_nan_and_has_one_structure_under_every_loss():
    x, y = draw("shift10", 0)[:2]
    fit = traced(x, y)
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(fit))
    assert jax.tree.structure(
        jax.eval_shape(partial(jaxrbf.backfit, loss="huber"), x, y)
    ) == jax.tree.structure(fit)


def test_they_agree_on_many_rows_with_every_kind_of_term():
    rng, kinds = np.random.default_rng(0), ["smooth", "linear", "factor"]
    x = np.column_stack([rng.lognormal(size=50_000), rng.random(50_000), rng.integers(3, size=50_000)])
    x[:4, 2], x[4:9, 1] = 3, 999
    truth = np.log(x[:, 0] + 1) + 2 * x[:, 1] * (x[:, 1] < 2) + x[:, 2] ** 3
    y = truth + (0.1 + 0.1 * x[:, 2]) * rng.standard_normal(50_000) + 9 * (np.arange(50_000) % 10 == 9)
    with pytest.warns(UserWarning, match="leaves out 5 rows"):
        model, other = (jaxrbf.AdditiveRegressor(terms=kinds, backend=b).fit(x, y) for b in ("numpy", "jax"))
    assert model.converged_
    assert np.abs(model.fitted_ - truth)[:4].max() < 0.6
    assert np.abs(model.fitted_ - truth)[9:].mean() < 0.01
    assert_same(other.fitted_, model)
    assert_same(jax.jit(lambda x, y: jaxrbf.backfit(x, y, terms=kinds).fitted)(x, y), model)


def test_backfit_enlarges_its_basis_only_for_concrete_data_and_a_free_resolution():
    x, y, *_ = draw("shift10", 0)
    y = y + np.sin(24 * np.pi * x[:, 0])
    assert traced(x, y).curves.narrowest.tolist() == [True, False, False, False]
    assert jaxrbf.backfit(x, y, resolution=32).curves.narrowest.any()
    assert_same(jaxrbf.backfit(x, y).fitted, jaxrbf.AdditiveRegressor().fit(x, y))


@pytest.mark.parametrize(("method", "bandwidth"), [("smooth", "auto"), ("rbf", 0.3)])
def test_numbers_compile_nothing(method, bandwidth, caplog):
    x, y, *_ = draw("shift10", 0)
    first = jaxrbf.backfit(x, y, bandwidth, method=method)
    with jax.log_compiles():
        second = jaxrbf.backfit(x, y, bandwidth, method=method, tol=1e-4, max_iter=77, tuning=3.5)
    assert "Compiling" not in caplog.text
    assert np.abs(first.fitted - second.fitted).max() > 1e-3


def test_old_programs_are_let_go():
    def double(x):
        return 2 * x

    compiled.compiled(double, np.ones(1))
    alive = weakref.ref(double)
    del double
    for size in range(compiled._KEPT):
        compiled.compiled(abs, np.ones(size))
    gc.collect()
    assert alive() is None


def test_rbf_has_no_numpy_backend():
    with pytest.raises(ValueError, match="only in JAX"):
        jaxrbf.AdditiveRegressor("rbf", bandwidth=0.3, backend="numpy").fit(*draw("clean", 0)[:2])


@pytest.mark.parametrize("order", [(True, False), (False, True)])
@pytest.mark.parametrize("bandwidth", ["auto", 0.2])
def test_precision_may_change_while_a_program_of_the_other_is_alive(order, bandwidth):
    x, y, *_ = draw("shift10", 0, 77)
    programs = {}
    for wide in order:
        with jax.enable_x64(wide):
            programs[wide] = jax.make_jaxpr(lambda x, y: jaxrbf.backfit(x, y, bandwidth).fitted)(x, y)
    for wide, program in programs.items():
        floats = {part.dtype.name for part in (*program.consts, *program.out_avals) if part.dtype.kind == "f"}
        assert floats == {"float64" if wide else "float32"}
