"""Fits on a mesh of two CPU devices. JAX fixes their number as it starts, so this runs as a process."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxrbf
from jaxrbf.runtime.compiled import compiled
from tests import conftest  # noqa: F401, for its quicker compilation
from tests.simulation.studies import assert_same, describe, draw

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
MESH, SPLIT = jax.make_mesh((2,), ("data",), devices=jax.devices("cpu")), PartitionSpec("data")
RANDOM = np.random.default_rng(0)
X = RANDOM.random((2, 40, 1))
Y = np.sin(5 * X[..., 0]) + 0.2 * RANDOM.standard_normal((2, 40))


def split(*arrays):
    return jax.device_put(arrays, NamedSharding(MESH, SPLIT))


def on_each_device(function):
    specs = SPLIT, SPLIT, PartitionSpec()
    return jax.shard_map(jax.vmap(function, (0, 0, None)), mesh=MESH, in_specs=specs, out_specs=SPLIT)


def fits():
    def fitted(x, y, bandwidth):
        return jaxrbf.backfit(x, y, bandwidth).fitted

    expected = [jaxrbf.AdditiveRegressor(bandwidth=0.4).fit(*own).fitted_ for own in zip(X, Y, strict=True)]
    np.testing.assert_allclose(jax.jit(on_each_device(fitted))(*split(X, Y), 0.4), expected, atol=1e-6)
    np.testing.assert_allclose(fitted(*split(X[0], Y[0]), 0.4), expected[0], atol=1e-6)

    def with_a_factor(x, y, weights):
        return jaxrbf.backfit(x, y, terms="factor(x0, 3)", sample_weight=weights).scale

    assert jax.jit(with_a_factor).trace(*split(X[0], Y[0], Y[1])).out_info.shape == ()


def derivatives():
    """That in an argument which the devices share is the sum of theirs."""

    def loop(x, y, factor):
        return jax.lax.scan(lambda total, value: (total * factor + value, None), 0.0, x[:, 0] * y)[0]

    def slopes(mapped, *data):
        return jax.jit(jax.grad(lambda *own: (mapped(*own) ** 2).sum(), (1, 2)))(*data, 0.9)

    expected = slopes(jax.vmap(loop, (0, 0, None)), X, Y)
    with jax.set_mesh(MESH):
        found = slopes(on_each_device(lambda *own: compiled(loop, *own)), *split(X, Y))
    jax.tree.map(np.testing.assert_allclose, found, expected)


def studies():
    expected = jaxrbf.simulate(draw, describe, 5)
    with jax.set_mesh(MESH):
        ones, (parts,) = jax.numpy.ones(20), split(np.ones(20))
        assert_same(jaxrbf.simulate(lambda key: ones * draw(key), describe, 5), expected)
        with pytest.raises(ValueError, match="split over a mesh"):
            jaxrbf.simulate(draw, lambda values: {"sum": (parts * values).sum()}, 5)


if __name__ == "__main__":
    for check in (fits, derivatives, studies):
        check()
