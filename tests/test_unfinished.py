"""Loops and branches under `vmap`: JAX's own results, for less work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from experiments.benchmarks.batches import report
from jaxrbf.runtime import in_jax, unfinished
from jaxrbf.runtime.mapping import traced_for
from jaxrbf.runtime.unfinished import cond, queued_loop

pytestmark = pytest.mark.versions


@pytest.fixture(autouse=True)
def queues_of_any_size(monkeypatch):
    monkeypatch.setattr(unfinished, "_LEAST_BYTES", 1)


def shrink(loop, start, rate, limit, passes=None, **more):
    def step(now):
        if passes is not None:
            report(passes, now["steps"])
        return {"values": now["values"] * rate, "steps": now["steps"] + 1}

    first = {"values": start * jnp.array([1.0, -2.0]), "steps": jnp.int32(0)}
    return loop(lambda now: now["values"][0] > limit, step, first, **more)


@pytest.mark.parametrize("seed", range(8))
def test_any_nesting_of_vmaps_gives_what_a_while_loop_gives(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 12, 1 + seed % 3)
    has = random.random((len(sizes), 3)) < 0.5
    has[np.arange(len(sizes)), random.integers(0, 3, len(sizes))] = True
    ranges = (0.1, 50), (0.3, 0.9), (0.5, 2)
    arguments = [random.uniform(*bounds, sizes[has[:, i]]) for i, bounds in enumerate(ranges)]

    def nested(loop, **more):
        function = lambda *values: shrink(loop, *values, **more)  # noqa: E731
        for mapped in has[::-1]:
            function = jax.vmap(function, [0 if axis else None for axis in mapped])
        return jax.jit(function)(*arguments)

    expected = nested(lax.while_loop)
    for platform in (None, "gpu"):
        with traced_for(platform):
            jax.tree.map(np.testing.assert_array_equal, nested(queued_loop, tail=seed % 2 / 16), expected)


@pytest.mark.parametrize(("platform", "most"), [("cpu", 1), ("gpu", 1.5)])
def test_a_few_slow_items_do_not_keep_the_others_working(platform, most):
    rate, passes = np.where(np.arange(512) % 128 == 127, 0.98, 0.5), []
    with traced_for(platform):
        found = jax.vmap(lambda rate: shrink(queued_loop, 1e3, rate, 1.0, passes, tail=1 / 128))(rate)
    jax.effects_barrier()
    assert found["steps"].max() > 30 * np.median(found["steps"])
    assert found["steps"].sum() <= sum(items.size for items in passes) <= most * found["steps"].sum()


def test_an_empty_batch_and_one_that_is_finished_take_no_step():
    with traced_for("gpu"):
        steps = jax.vmap(lambda start: shrink(queued_loop, start, 0.5, 1.0, tail=0.25)["steps"])
        assert steps(jnp.zeros(0)).shape == (0,)
        assert not steps(jnp.zeros(40)).any()


def test_a_branch_runs_only_if_some_item_takes_it_and_keeps_its_derivative():
    runs = []

    def root_if_large(x):
        def costly():
            report(runs, lax.stop_gradient(x))
            return jnp.sqrt(abs(x))

        return cond(x > 1, costly, lambda: 2 * x)

    both = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(root_if_large))))
    np.testing.assert_allclose(both(jnp.array([[0.5, -1.0]])), [[[1, -2]], [[2, 2]]])
    jax.effects_barrier()
    assert not runs
    np.testing.assert_allclose(both(jnp.array([[0.5, 4.0]])), [[[1, 2]], [[2, 0.25]]])
    jax.effects_barrier()
    assert runs


@pytest.mark.parametrize(("used", "size"), [((3, 60), 64), ((3, 100), 128), ((200, 3), 257)])
def test_a_batch_takes_only_the_size_that_serves_all_of_its_items(used, size):
    sizes = []

    def total(count):
        def of_size(size):
            report(sizes, jnp.int32(size))
            return (jnp.arange(size) < count).sum()

        return in_jax.on_leading(of_size, jnp.arange(257) < count)

    np.testing.assert_array_equal(jax.vmap(total)(jnp.array(used)), used)
    jax.effects_barrier()
    assert sizes == [size]
