"""`simulate`: the replicates of a study, chunk by chunk."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, PRNGKeyArray, PyTree, UInt32
from tqdm.auto import tqdm

from jaxrbf.data.options import check_choice, check_whole
from jaxrbf.runtime.batching import from_first_process, full_load, same_in_all_processes, spread
from jaxrbf.simulation.folder import Identity, StudyFolder
from jaxrbf.simulation.processes import in_first_process
from jaxrbf.simulation.results import Results, report_failures

_CHUNK_BYTES = 2**24
_CHUNK_SECONDS = (1, 30)  # a twentieth of the time so far, within these: little to lose, and few files


def simulate(
    generate: Callable[[PRNGKeyArray], PyTree],
    estimate: Callable[[PyTree], Mapping[str, Any]],
    replicates: int,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    dtype: Any = "float64",
    *,
    chunk_size: int | None = None,
    progress: bool = True,
) -> Results:
    """Run `estimate(generate(key))` for each replicate, and stack the dicts of arrays that it returns.

    Both are JAX functions. Replicate i gets the key `fold_in(key(seed), i)`, wherever it runs. With `out`,
    finished chunks are kept in that folder, and a later call computes only what is missing. Failed
    replicates stay in the results and are reported by a `FailedReplicatesWarning`.
    """
    _check_uint32("replicates", replicates, 1)
    _check_uint32("seed", seed, 0)
    if chunk_size is not None:
        _check_uint32("chunk_size", chunk_size, 1)
    dtype = getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", dtype, ("float64", "float32"))
    # A new function for every call: a program kept from an earlier one would hold the old values of
    # whatever global variables `generate` and `estimate` read.
    replicate = partial(_replicate, generate, estimate, int(seed))
    with jax.enable_x64(dtype == "float64"):
        study = _Study(_identify(replicate, int(seed), dtype, replicates), replicates)
        study.resume(out)
        study.finish(replicate, chunk_size, progress)
    report_failures(study.results)
    return study.results


class _Study:
    """The results so far. Every process holds all of them, and only process 0 touches the folder."""

    def __init__(self, identity: Identity, replicates: int) -> None:
        self.identity = identity
        self.results = identity.zeros(replicates)
        self.done = np.zeros(replicates, bool)
        self.folder: StudyFolder | None = None

    def resume(self, out: str | os.PathLike[str] | None) -> None:
        def read() -> None:
            if out is not None:
                self.folder = StudyFolder.claim(Path(out).expanduser(), self.identity)
                for start, stop, chunk in self.folder.resume(len(self.done)):
                    self._keep(start, stop, chunk)

        in_first_process(read)
        self.done = from_first_process(self.done)
        if self.done.any():
            self.results = from_first_process(self.results)

    def finish(self, replicate: Callable[[Array], Any], chunk_size: int | None, progress: bool) -> None:
        load = full_load(replicate, _indices(0, 1))
        largest = _CHUNK_BYTES // (1 + sum(values.nbytes for values in self.identity.first.values()))
        size, began = chunk_size or load, time.monotonic()
        hidden = None if progress and jax.process_index() == 0 else True  # None: unless on a terminal
        with tqdm(
            total=len(self.done), initial=int(self.done.sum()), unit=" replicates", disable=hidden
        ) as bar:
            for start, end in _gaps(self.done):
                while start < end:
                    stop = min(start + int(from_first_process(np.uint32(size))), end)
                    before = time.monotonic()
                    chunk = spread(replicate, _indices(start, stop))
                    rate = (stop - start) / max(time.monotonic() - before, 1e-3)
                    self._keep(start, stop, chunk)
                    in_first_process(partial(self._save, start, stop, chunk))
                    bar.update(stop - start)
                    wanted = min(largest, int(rate * np.clip((before - began) / 20, *_CHUNK_SECONDS)))
                    start, size = stop, chunk_size or load * max(1, wanted // load)

    def _keep(self, start: int, stop: int, chunk: Results) -> None:
        for name, values in chunk.items():
            self.results[name][start:stop] = values
        self.done[start:stop] = True

    def _save(self, start: int, stop: int, chunk: Results) -> None:
        if self.folder is None:
            return
        try:
            self.folder.write(start, stop, chunk)
        except OSError as error:
            error.add_note(f"The chunks already in {self.folder.path} are safe: the same call resumes there.")
            raise


def _replicate(
    generate: Callable, estimate: Callable, seed: int, index: UInt32[Array, ""]
) -> dict[str, Array]:
    # Threefry is the one generator of JAX whose draws are the same with and without `vmap`.
    key = jax.random.fold_in(jax.random.key(np.uint32(seed), impl="threefry2x32"), index)
    outputs = estimate(generate(key))
    if not isinstance(outputs, Mapping) or not outputs or not all(isinstance(name, str) for name in outputs):
        raise TypeError(f"estimate must return a dict from names to arrays, not {_brief(outputs)}.")
    return {name: _as_numbers(name, value) for name, value in outputs.items()}


def _as_numbers(name: str, value: Any) -> Array:
    with suppress(TypeError, ValueError):
        if np.dtype((array := jnp.asarray(value)).dtype).kind in "biufc":
            return array
    raise TypeError(f"The output {name!r} of estimate must be an array of numbers, not {_brief(value)}.")


def _brief(value: Any) -> str:
    return f"a dict with keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__


def _identify(replicate: Callable[[Array], Any], seed: int, dtype: str, replicates: int) -> Identity:
    """Every process computes replicate 0, which shows whether all were given the same study."""
    different = "The processes were given different studies ({}): each must make the same call."
    shapes = jax.eval_shape(replicate, np.uint32(0)) if jax.process_count() > 1 else None
    if not same_in_all_processes(f"{seed} {dtype} {replicates} {shapes}".encode()):
        raise ValueError(different.format("in seed, dtype, replicates or the shapes of outputs"))
    copies = spread(replicate, np.zeros(jax.process_count(), np.uint32))
    identity, *others = (
        Identity(seed, dtype, {name: values[process, ...] for name, values in copies.items()})
        for process in range(jax.process_count())
    )
    if any(map(identity.difference, others)):
        raise ValueError(different.format("replicate 0 differs between them"))
    return identity


def _indices(start: int, stop: int) -> UInt32[np.ndarray, "replicates"]:
    return np.arange(start, stop, dtype=np.uint32)


def _gaps(done: Bool[np.ndarray, "replicates"]) -> list[list[int]]:
    """The start and end of each run of replicates that are still to do."""
    return np.flatnonzero(np.diff(done, prepend=True, append=True)).reshape(-1, 2).tolist()


def _check_uint32(name: str, value: Any, least: int) -> None:
    check_whole(name, value, least)
    if value >= 2**32:
        raise ValueError(f"{name} must be less than 2**32, not {value!r}.")
