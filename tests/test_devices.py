"""The programs that a GPU would run: lowered for CUDA, and run here in the form that they take there."""

import re

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxrbf
from experiments.benchmarks.batches import counting, report
from experiments.benchmarks.rbf import AIR_BANDWIDTH, airquality
from experiments.designs import draw
from jaxrbf.companions.multivariate.moments import Data
from jaxrbf.companions.multivariate.regression import huber
from jaxrbf.companions.multivariate.sandwich import sandwich
from jaxrbf.companions.reduction import calibration
from jaxrbf.robust.losses import Huber
from jaxrbf.runtime import compiled, unfinished
from jaxrbf.runtime.mapping import traced_for
from tests.devices import SAMPLE, approximate, fitted, rbf_folds
from tests.simulation.studies import draw_additive, fit_default


def rbf_fit(x, y):
    return jaxrbf.backfit(x, y, 0.1, method="rbf").fitted


def lengths_of_loops(jaxpr):
    """Those that are known beforehand. The last branch by platform is the GPU's."""
    for step in jaxpr.eqns:
        if step.primitive.name == "scan" and step.params["unroll"] == 1:
            yield step.params["length"]
        inner = list(jaxprs_in_params(step.params))
        for body in inner[-1:] if step.params.get("branches_platforms") else inner:
            yield from lengths_of_loops(body)


@pytest.mark.parametrize(
    ("function", "rows"), [(fitted, 10**7), (approximate, 10**6), (rbf_fit, 20_000), (rbf_folds, 200)]
)
def test_cuda_programs_have_no_host_call_no_lower_precision_and_no_long_loop(function, rows):
    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((rows, 4), (rows,))]
    traced = jax.jit(function).trace(*shapes)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|lapack", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []
    assert 0 < max(lengths_of_loops(traced.jaxpr.jaxpr)) <= 20


@pytest.mark.usefixtures("x64")
def test_the_forms_for_a_gpu_give_the_same():
    on_cpu, many = rbf_folds(SAMPLE.x, SAMPLE.y), draw("shift10", 0, n=40_000)
    expected = jaxrbf.AdditiveRegressor().fit(many.x, many.y).fitted_
    with traced_for("gpu"):
        np.testing.assert_allclose(rbf_folds(SAMPLE.x, SAMPLE.y), on_cpu, rtol=1e-6)
        np.testing.assert_allclose(fitted(many.x, many.y), expected, atol=1e-6)


@pytest.mark.versions
@pytest.mark.usefixtures("x64", "optimised")
def test_the_exact_grid_picks_the_papers_bandwidths_in_both_forms(monkeypatch):
    monkeypatch.setattr(unfinished, "_LEAST_BYTES", 1)  # so that a part of the grid forms a queue too
    x, y, grid = airquality()
    grid = grid[np.abs(grid - AIR_BANDWIDTH).sum(axis=1).argmin() + np.array([-36, -6, 0, 1, 6, 36, 43, 90])]
    on_cpu = jaxrbf.cross_validate(x, y, grid, method="rbf")
    with counting() as seen:
        queued = jaxrbf.cross_validate(x, y, grid, method="rbf")
    np.testing.assert_allclose([on_cpu.best, queued.best], [AIR_BANDWIDTH] * 2, rtol=1e-5)
    np.testing.assert_allclose(queued.predictions, on_cpu.predictions, atol=1e-6)
    assert sum(items.size for items in seen["passes"]) <= 1.5 * sum(steps.sum() for steps in seen["steps"])


def test_a_study_in_a_gpus_form_runs_each_replicate_once_and_gives_the_same(monkeypatch):
    monkeypatch.setattr(unfinished, "_LEAST_BYTES", 1)
    on_cpu = jaxrbf.simulate(draw_additive, fit_default, 64)
    with counting() as seen:
        queued = jaxrbf.simulate(draw_additive, fit_default, 64)
    for name, values in on_cpu.items():
        np.testing.assert_allclose(queued[name], values, atol=1e-7)
    (rounds,) = seen["steps"]
    assert rounds.shape == (64,)
    assert rounds.sum() <= sum(items.size for items in seen["passes"]) <= 1.5 * rounds.sum()


@pytest.mark.usefixtures("x64")
def test_the_companions_in_a_gpus_form_give_the_same():
    random = np.random.default_rng(0)
    x = random.standard_normal((5000, 3))
    y = x @ [1, 2, 3] + random.standard_normal(5000) + 20 * (np.arange(5000) % 10 == 0)

    def results():
        calibration._largest_distances.cache_clear()
        line = jaxrbf.RobustLinearRegressor(method="mm").fit(x, y)
        return *line.coef_, *line.coef_se_, *(calibration.cutoff(n, 2, 0.05, 0.5) for n in (12, 900))

    on_cpu = results()
    with traced_for("gpu"):
        np.testing.assert_allclose(results(), on_cpu, rtol=1e-6)


@pytest.mark.parametrize(("rows", "values"), [(20, 20), (300, 8)])
def test_both_forms_of_rbf_trace_with_few_distinct_values(rows, values, monkeypatch):
    monkeypatch.setattr("jaxrbf.rbf.driver.on_cpu", lambda: False)
    x, y = np.arange(rows) % values, np.arange(rows, dtype=float)
    assert jax.eval_shape(lambda h: jaxrbf.backfit(x, y, h, method="rbf").fitted, 3.0).shape == (rows,)
    assert jax.eval_shape(lambda x: jaxrbf.backfit(x, y, 3.0, method="rbf").fitted, x).shape == (rows,)


def test_a_gpus_block_is_no_wider_than_a_chunk():
    sizes = []

    def estimate(values):
        report(sizes, values[0])
        return {"first": values[0]}

    with traced_for("gpu"):
        jaxrbf.simulate(lambda key: jax.random.normal(key, (2,)), estimate, 64, chunk_size=16)
    assert [block.size for block in sizes] == [16] * 4


def test_a_gpus_linear_fit_has_no_loop_over_blocks_of_rows():
    rows, arguments = jax.ShapeDtypeStruct((2**20,), "float32"), (np.zeros(3, "float32"), 1.0, 1.0, 1.0, 1.0)
    data = Data(jax.ShapeDtypeStruct((3, 2**20), "float32"), rows, rows)
    traces = (
        jax.jit(huber).trace(data, *arguments),
        jax.jit(sandwich).trace(data, rows, Huber(1.0), None),
    )
    assert [length for trace in traces for length in lengths_of_loops(trace.jaxpr.jaxpr)] == []


@pytest.mark.versions
def test_a_gpu_compiles_without_autotuning_unless_the_user_asks_for_it(monkeypatch):
    assert compiled.compiler_options("gpu") == {
        "xla_gpu_autotune_level": 0,
        "xla_gpu_enable_triton_gemm": False,
    }
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert compiled.compiler_options("gpu") == {"xla_gpu_enable_triton_gemm": False}
