"""One function over many items, on every core, device and process.

Each process takes an equal share and cuts it into blocks, one block for each device at a time. Blocks have
a fixed width, so that one program serves every batch. An accelerator runs a block by `vmap`.
A CPU runs it item by item, which keeps the work in the cache, and runs several blocks at once on its cores.
"""

import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int, PyTree

from jaxrbf.runtime.callbacks import with_all_bits
from jaxrbf.runtime.compiled import compiler_options
from jaxrbf.runtime.mapping import local_devices, on_cpu, traced_for
from jaxrbf.runtime.memory import available_memory
from jaxrbf.runtime.settings import library_settings
from jaxrbf.runtime.stacks import in_a_loop
from jaxrbf.runtime.threads import cores, one_blas_thread
from jaxrbf.runtime.traces import equations, fingerprint, rewritten

_LOOP_WIDTH, _VMAP_WIDTH = 1024, 16_384  # at most
_LOOP_BYTES = 2**18  # of a block's inputs and outputs on a CPU
_ALIVE = 4  # an item's working memory is first guessed as so many of its largest array
_BLOCKS_PER_THREAD = 16  # so that a thread with slow items does not keep the others waiting
_KEPT = 8  # programs


class Spread:
    """Stacks `function(item, *shared, **static)` over the leading axis of batches like this one.

    `total` is about how many items may come at once. Programs are kept by their function, as `jit` keeps
    them. A user's function may read variables that have changed, so with `retrace` it is traced again, and
    compiled unless that trace is the same as an earlier one. When `jax.distributed` is running, every process
    must make the same calls, and every one gets the whole result. Not for use under `jit`.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        batch: PyTree,
        total: int,
        *shared: PyTree,
        retrace: bool = False,
        **static: Hashable,
    ) -> None:
        self._devices, self._shared, self._looped = tuple(local_devices()), shared, on_cpu()
        item = jax.tree.map(_type_of, (_take(jax.tree.map(np.asarray, batch), 0), *shared))
        leaves, structure = jax.tree.flatten(item)
        call = _Call(
            function, tuple(static.items()), structure, tuple(leaves), jax.enable_x64.value, self._looped
        )
        with jax.set_mesh(None):  # the blocks have a mesh of their own
            trace = _fresh_trace(call) if retrace else _cached_trace(call)
            self._outputs, item_leaves = trace.outputs, len(jax.tree.leaves(batch))
            build = partial(_compile, trace, item_leaves, self._devices, self._looped)
            if self._looped:
                self._fit_to_cores(build, trace.jaxpr, item_leaves)
            else:
                self._fit_to_memory(build, trace.jaxpr, -(-total // self._workers))
            self._uploaded = jax.device_put(jax.tree.leaves(shared), _sharding(self._devices))

    def _fit_to_cores(self, build: Callable[[int], Any], jaxpr: Any, leaves: int) -> None:
        item = sum(map(_bytes, [*jaxpr.in_avals[:leaves], *jaxpr.out_avals]))
        self._width = _power_of_two(_LOOP_BYTES // item, _LOOP_WIDTH)
        self._program = build(self._width)
        # An FFT waits on XLA's thread pool as a stack does (see `stacks`): copies at once can deadlock.
        most = 1 if any(step.primitive is lax.fft_p for step in equations(jaxpr.jaxpr)) else cores()
        most = min(most, free_memory() // 2 // _working_memory(self._program))
        self._threads = max(1, most // len(self._devices))

    def _fit_to_memory(self, build: Callable[[int], Any], jaxpr: Any, share: int) -> None:
        largest = max((_bytes(v.aval) for step in equations(jaxpr.jaxpr) for v in step.outvars), default=1)
        room = free_memory() // 2
        self._width = _even_width(share, _power_of_two(room // (_ALIVE * largest), _VMAP_WIDTH))
        self._program, self._threads = build(self._width), 1
        if (needed := _working_memory(self._program)) > room and self._width > 1:
            self._width = _even_width(share, _power_of_two(self._width * room // needed))
            self._program = build(self._width)

    @property
    def _workers(self) -> int:
        return len(self._devices) * jax.process_count()

    @property
    def load(self) -> int:
        """The fewest items that keep every core, device and process busy."""
        return self._workers * (self._threads * _BLOCKS_PER_THREAD if self._looped else self._width)

    @property
    def at_no_cost(self) -> int:
        """So many items take as long as one for each process: an accelerator always runs a whole block."""
        return jax.process_count() if self._looped else self.load

    def __call__(self, batch: PyTree, report: Callable[[int], Any] = int) -> PyTree:
        """NumPy's arrays. `report` is told of the number of items as they finish."""
        batch, processes = jax.tree.map(np.asarray, batch), jax.process_count()
        if processes == 1:
            return self._locally(batch, report)
        data, size = jax.tree.leaves((batch, self._shared)), _length(batch)
        if not same_in_all_processes(b"".join(np.asarray(leaf).tobytes() for leaf in data)):
            raise ValueError("The processes were given different data: each must make the same call.")
        shares = np.minimum(np.arange(size + -size % processes), size - 1).reshape(-1, processes)
        mine = self._locally(_take(batch, shares[:, jax.process_index()]), lambda n: report(n * processes))
        place, process = np.divmod(np.arange(size), processes)
        return _take(_exchange(process_allgather, mine), (process, place))

    def _locally(self, batch: PyTree, report: Callable[[int], Any]) -> PyTree:
        devices, size, width, x64 = len(self._devices), _length(batch), self._width, jax.enable_x64.value
        blocks = devices * (self._threads * _BLOCKS_PER_THREAD if self._looped else 1)
        step, split = devices * min(width, -(-size // blocks)), _sharding(self._devices, "items")

        def run(start: int) -> list[np.ndarray]:
            parts = np.array_split(np.arange(start, min(start + step, size)), devices)
            counts = np.array([len(part) for part in parts], np.int32)
            real = (np.arange(width) < counts[:, None]).ravel()
            index = np.resize(np.concatenate(parts), len(real))  # spare places repeat the items in turn
            index[real] = np.concatenate(parts)
            with jax.enable_x64(x64):  # the caller's setting does not reach other threads
                block = jax.device_put((counts, jax.tree.leaves(_take(batch, index))), split)
                return _take(jax.device_get(self._program(*block, self._uploaded)), real)

        parts = []
        with one_blas_thread(), ThreadPoolExecutor(self._threads) as pool:
            for part in pool.map(run, range(0, size, step)):
                parts.append(part)
                report(_length(part))
        return jax.tree.unflatten(self._outputs, map(np.concatenate, zip(*parts, strict=True)))


def same_in_all_processes(content: bytes) -> bool:
    """Every process must call this together."""
    return len(np.unique(_exchange(process_allgather, np.uint32(zlib.crc32(content))))) == 1


def from_first_process(values: PyTree) -> PyTree:
    """Process 0's arrays, in every process. All must pass arrays of the same shapes."""
    if jax.process_count() == 1:
        return values
    received = _exchange(broadcast_one_to_all, values)
    return jax.tree.map(lambda local, sent: np.array(sent, local.dtype), values, received)


def _exchange(collective: Callable[[PyTree], PyTree], values: PyTree) -> PyTree:
    """One of JAX's collectives over the processes, with a plain message when it breaks."""
    try:
        with jax.set_mesh(None):
            return collective(values)
    except (ValueError, jax.errors.JaxRuntimeError) as error:
        raise RuntimeError(
            "Another process has stopped or cannot be reached: read its messages, then start all again. "
            "A study with out= resumes."
        ) from error


def free_memory() -> int:
    """Bytes free on both the default device and the host, through which every block passes."""
    host, stats = available_memory(), local_devices()[0].memory_stats()
    return (
        min(host, stats["bytes_limit"] - stats["bytes_in_use"]) if stats and "bytes_limit" in stats else host
    )


def _power_of_two(*limits: int) -> int:
    return 2 ** (max(1, min(limits)).bit_length() - 1)


def _even_width(items: int, most: int) -> int:
    """Of the fewest blocks that hold them, from eight sizes to each doubling: spare places cost as much."""
    width = -(-items // -(-items // most))
    return width + -width % 2 ** max(width.bit_length() - 4, 0)


def _type_of(array: Any) -> jax.ShapeDtypeStruct:
    """Without the devices that it lies on."""
    return jax.ShapeDtypeStruct(np.shape(array), jax.typeof(array).dtype)


def _bytes(array: Any) -> int:
    return 1 + prod(array.shape) * array.dtype.itemsize if hasattr(array, "dtype") else 1


def _working_memory(program: jax.stages.Compiled) -> int:
    """Bytes for one block on one device."""
    usage: Any = program.memory_analysis()
    return 1 + usage.temp_size_in_bytes + usage.output_size_in_bytes


class _Call(NamedTuple):
    """All that a pure function's trace depends on."""

    function: Callable[..., PyTree]
    static: tuple
    structure: Any  # of an item and the shared arguments
    leaves: tuple  # their types
    x64: bool
    looped: bool


@dataclass(frozen=True)
class _Trace:
    key: Hashable  # traces with equal keys share a program
    jaxpr: Any = field(compare=False)
    outputs: Any = field(compare=False)  # their structure


@lru_cache(maxsize=_KEPT)
def _cached_trace(call: _Call) -> _Trace:
    return _Trace(call, *_jaxpr_and_outputs(call))


def _fresh_trace(call: _Call) -> _Trace:
    """Known by what it computes, for a function that may read variables which have changed."""
    jaxpr, outputs = _jaxpr_and_outputs(call)
    return _Trace(fingerprint(jaxpr), jaxpr, outputs)


def _jaxpr_and_outputs(call: _Call) -> tuple[Any, Any]:
    with library_settings(), traced_for("cpu" if call.looped else "gpu"):
        trace = jax.make_jaxpr(partial(call.function, **dict(call.static)), return_shape=True)
        jaxpr, shapes = trace(*call.structure.unflatten(call.leaves))
    if any(axis for constant in jaxpr.consts for axis in jax.typeof(constant).sharding.spec):
        raise ValueError(
            "The functions read an array that is split over a mesh, but every device needs all of it: "
            "give them numpy.asarray of it."
        )
    return jaxpr, jax.tree.structure(shapes)


def _sharding(devices: tuple, *axes: str) -> Any:
    return NamedSharding(Mesh(np.array(devices), "items"), PartitionSpec(*axes))


@lru_cache(maxsize=_KEPT)
def _compile(trace: _Trace, leaves: int, devices: tuple, looped: bool, width: int) -> jax.stages.Compiled:
    """The first `leaves` of the trace's inputs are an item's."""
    jaxpr, split = rewritten(trace.jaxpr, with_all_bits), _sharding(devices, "items")
    jaxpr = rewritten(jaxpr, in_a_loop) if looped else jaxpr

    @library_settings()
    @traced_for("cpu" if looped else "gpu")
    def block(count: Int[Array, "1"], items: list[Array], shared: list[Array]) -> list[Array]:
        def store(index: Int[Array, ""], results: list[Array]) -> list[Array]:
            result = jaxpr_as_fun(jaxpr)(*_take(items, index), *shared)
            return [rows.at[index].set(row) for rows, row in zip(results, result, strict=True)]

        if not looped:
            return jax.vmap(lambda item: jaxpr_as_fun(jaxpr)(*item, *shared))(items)
        empty = [jnp.zeros((width, *output.shape), output.dtype) for output in jaxpr.out_avals]
        return lax.fori_loop(0, count[0], store, empty)

    if len(devices) > 1:
        # A sharded `vmap` would synchronise all devices in every iteration of a loop; `shard_map` does not.
        specs = split.spec, split.spec, PartitionSpec()
        block = jax.shard_map(block, mesh=split.mesh, in_specs=specs, out_specs=split.spec, check_vma=False)
    items = [jax.ShapeDtypeStruct((len(devices) * width, *a.shape), a.dtype) for a in jaxpr.in_avals[:leaves]]
    shared = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in jaxpr.in_avals[leaves:]]
    program = jax.jit(block, in_shardings=(split, split, _sharding(devices)))
    lowered = program.lower(jax.ShapeDtypeStruct((len(devices),), np.int32), items, shared)
    return lowered.compile(compiler_options(devices[0].platform, one_thread=looped))


def _length(batch: PyTree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _take(batch: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], batch)
