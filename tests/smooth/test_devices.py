"""The programs that a GPU would run: lowered for CUDA, and run here in the form that they take there."""

import re

import jax
import numpy as np
import pytest

import jaxrbf
from experiments.designs import draw
from jaxrbf.runtime import compiled

SAMPLE = draw("shift10", 0)
BANDWIDTH = np.full(4, 0.2)


def fitted(x, y):
    return jaxrbf.backfit(x, y).fitted


def gradient(x, y):
    return jax.grad(lambda h: jaxrbf.backfit(x, y, h).components.var())(BANDWIDTH.astype(x.dtype))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    compiled._program.cache_clear()
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    compiled._program.cache_clear()
    jax.clear_caches()


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("function", [fitted, gradient])
def test_cuda_programs_never_call_the_host_or_lower_their_precision(function):
    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((10**7, 4), (10**7,))]
    text = jax.export.export(jax.jit(function), platforms=["cuda"])(*shapes).mlir_module()
    assert "stablehlo.while" in text
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|lapack", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []


@pytest.mark.usefixtures("x64", "as_on_a_gpu")
def test_long_blocks_with_lanes_fit_as_well():
    sample = draw("shift10", 0, n=40_000)
    assert sample.rmse(fitted(sample.x, sample.y)) < 0.015


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("function", [fitted, gradient])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-5), ("float32", 3e-3)])
def test_a_gpu_agrees_with_the_cpu(function, dtype, tolerance):
    data = SAMPLE.x.astype(dtype), SAMPLE.y.astype(dtype)
    gpu, cpu = (function(*jax.device_put(data, jax.devices(kind)[0])) for kind in ("gpu", "cpu"))
    np.testing.assert_allclose(gpu, cpu, rtol=0, atol=tolerance)
