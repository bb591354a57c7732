import re
import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrbf.runtime import batching, memory
from jaxrbf.runtime.batching import Spread
from jaxrbf.runtime.memory import available_memory
from jaxrbf.runtime.stacks import unstacked


def spread(function, batch, *shared, **static):
    return Spread(function, batch, 4096, *shared, **static)(batch)


def full_load(function, batch):
    return Spread(function, batch, 4096).load


def halve_until_small(item, limit, *, sign):
    value = jax.lax.while_loop(lambda v: v > limit, lambda v: v / 2, item["value"])
    return {"value": sign * value, "odd": item["pair"] % 2 == 1}


@pytest.fixture(params=["loop", "vmap"])
def either_mapping(request, monkeypatch):
    monkeypatch.setattr(batching, "on_cpu", lambda: request.param != "vmap")


def test_any_length_gives_the_same_values_from_one_compilation(x64, either_mapping, caplog):
    def check(size, limit):
        batch = {"value": np.arange(1.0, size + 1), "pair": np.arange(2 * size).reshape(size, 2)}
        result = spread(halve_until_small, batch, np.float64(limit), sign=-1)
        halvings = np.maximum(0, np.ceil(np.log2(batch["value"] / limit)))
        np.testing.assert_array_equal(result["value"], -batch["value"] / 2**halvings, strict=True)
        np.testing.assert_array_equal(result["odd"], batch["pair"] % 2 == 1, strict=True)

    with jax.log_compiles():
        check(5, 0.7)
        assert "Finished XLA compilation" in caplog.text
        caplog.clear()
        for size in (1, 37, 2500):
            check(size, size / np.pi)
        assert "Finished XLA compilation" not in caplog.text


def test_less_memory_means_fewer_items_at_once(either_mapping, monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 64)
    batch = np.ones((3, 1000), np.float32)
    roomy = full_load(jnp.cumsum, batch)
    monkeypatch.setattr(batching, "available_memory", lambda: 1000)
    assert full_load(jnp.cumsum, batch) < roomy
    np.testing.assert_array_equal(spread(jnp.cumsum, batch), batch.cumsum(axis=1))


def test_an_accelerator_takes_what_fits_and_compiles_once(monkeypatch, caplog):
    monkeypatch.setattr(batching, "on_cpu", lambda: False)
    monkeypatch.setattr(batching, "free_memory", lambda: 80 * 2**30)
    batch = np.ones((3, 700), np.float32)
    with jax.log_compiles():
        assert Spread(lambda row: jnp.outer(row, row).max(), batch, 10**5).load == 4096
    assert caplog.text.count("Finished XLA compilation") == 1
    assert Spread(jnp.sum, batch, 216).load == 224
    assert Spread(jnp.sum, batch, 17_000).load == 9216  # two blocks, neither mostly spare


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="threads are for CPUs")
def test_items_run_at_the_same_time(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 2)
    meeting = threading.Barrier(2, timeout=60)

    def meet(item):
        return jax.pure_callback(lambda _: np.int32(meeting.wait()), item, item)

    assert sorted(spread(meet, np.arange(2, dtype=np.int32))) == [0, 1]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="threads are for CPUs")
def test_an_fft_runs_on_one_thread_and_a_stack_of_matrices_on_all(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 4)
    stacks = np.tile(np.eye(32, dtype=np.float32), (16, 64, 1, 1))
    assert 4 * full_load(jnp.fft.fft, stacks) == full_load(jnp.linalg.cholesky, stacks)
    np.testing.assert_allclose(spread(jnp.fft.fft, stacks), np.fft.fft(stacks), atol=1e-5)
    np.testing.assert_array_equal(spread(jnp.linalg.cholesky, stacks), stacks)


def test_no_stack_reaches_lapack_from_inside_loops_branches_and_solves(x64):
    def factor(stack, sides):
        def solve(step, sides):
            return jax.lax.cond(step < 2, jnp.linalg.solve, jnp.matmul, stack, sides)

        solved = jax.lax.fori_loop(0, 2, solve, sides)
        return solved, jnp.linalg.eigvalsh(stack), jnp.linalg.qr(stack).R, jnp.linalg.svdvals(stack)

    rng = np.random.default_rng(0)
    roots, sides = rng.normal(size=(2, 3, 24, 48)), rng.uniform(size=(2, 3, 24, 2))
    stack = roots @ roots.mT
    program = jax.jit(lambda *arguments: unstacked(factor, *arguments)).trace(stack, sides)
    calls = re.findall(r"custom_call @lapack.*", program.lower(lowering_platforms=("cpu",)).as_text())
    assert len(calls) >= 5
    assert not any("tensor<2x3x" in call or "tensor<3x24" in call for call in calls)
    solved, eigenvalues, triangle, singular = program.lower().compile()(stack, sides)
    np.testing.assert_allclose(stack @ stack @ solved, sides, atol=1e-10)
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(stack))
    np.testing.assert_allclose(singular[..., ::-1], eigenvalues)
    np.testing.assert_allclose(triangle.mT @ triangle, stack @ stack, atol=1e-9)


@pytest.mark.parametrize(("host", "free"), [(100, 100), (10_000, 700)])
def test_a_gpu_does_not_hide_the_memory_of_the_host(monkeypatch, host, free):
    gpu = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 1000, "bytes_in_use": 300})
    monkeypatch.setattr(batching, "local_devices", lambda: [gpu])
    monkeypatch.setattr(batching, "available_memory", lambda: host)
    assert batching.free_memory() == free


@pytest.mark.parametrize(
    ("membership", "root", "limit", "unlimited", "files"),
    [
        (
            "0::/job/step",
            "",
            "memory.max",
            "max",
            {
                "memory.current": 4900,
                "memory.stat": "shmem 900\nactive_file 2000\ninactive_file 300\nslab_reclaimable 100",
            },
        ),
        (
            "4:memory:/job/step",
            "memory",
            "memory.limit_in_bytes",
            2**62,
            {
                "memory.usage_in_bytes": 4900,
                "memory.kmem.usage_in_bytes": 100,
                "memory.stat": "total_shmem 900\ntotal_active_file 2000\ntotal_inactive_file 300",
            },
        ),
    ],
)
def test_a_container_has_its_limit_free_less_what_is_not_cache(
    tmp_path, monkeypatch, membership, root, limit, unlimited, files
):
    for group, allowed in (("job", 5000), ("job/step", unlimited)):
        (folder := tmp_path / root / group).mkdir(parents=True)
        for name, content in {limit: allowed, **files}.items():
            (folder / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    assert available_memory() > 10**6
    (tmp_path / "membership").write_text(f"1:cpu:/\n{membership}\n")
    assert available_memory() == 2500
