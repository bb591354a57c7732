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
from jax import Array, lax
from jaxtyping import Bool, PyTree, UInt32
from tqdm.auto import tqdm

from jaxrbf.data.options import check_choice, check_whole
from jaxrbf.runtime.batching import Spread, from_first_process, same_in_all_processes
from jaxrbf.simulation.folder import Identity, StudyFolder
from jaxrbf.simulation.processes import in_first_process
from jaxrbf.simulation.results import Results, report_failures

_DIFFERENT = "The processes were given different studies ({}): each must make the same call."
_CHUNK_BYTES = 2**24
_CHUNK_SECONDS = (1, 30)  # a twentieth of the time so far, within these: little to lose, and few files


def simulate(
    generate: Callable[..., PyTree],
    estimate: Callable[[PyTree], Mapping[str, Any]],
    replicates: int,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    dtype: Any = "float64",
    *,
    sweep: PyTree = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> Results:
    """Run `estimate(generate(key))` for each replicate, and stack the dicts of arrays that it returns.

    Both are JAX functions. Replicate i gets the key `fold_in(key(seed), i)`, wherever it runs. With `out`,
    finished chunks are kept in that folder, and a later call computes only what is missing. Failed
    replicates stay in the results and are reported by a `FailedReplicatesWarning`.

    With `sweep`, each replicate runs `generate(key, value)` for every value, and outputs gain that axis.
    """
    _check_uint32("replicates", replicates, 1)
    _check_uint32("seed", seed, 0)
    if chunk_size is not None:
        _check_uint32("chunk_size", chunk_size, 1)
    replicates, chunk_size = int(replicates), chunk_size and int(chunk_size)
    dtype = getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", dtype, ("float64", "float32"))
    function, shared = partial(_replicate, generate, estimate), (np.uint32(seed), _checked(sweep))
    with jax.enable_x64(dtype == "float64"), jax.set_mesh(None):
        _check_same(function, shared, dtype, replicates)
        at_once = min(replicates, chunk_size or replicates)
        replicate = Spread(function, _indices(0, 1), at_once, *shared, retrace=True)
        study = _Study(*_begin(replicate, replicates, int(seed), dtype), replicates)
        study.resume(out)
        study.finish(replicate, chunk_size, progress)
    report_failures(study.results)
    return study.results


class _Study:
    """The results so far. Every process holds all of them, and only process 0 touches the folder."""

    def __init__(self, identity: Identity, earliest: Results, replicates: int) -> None:
        self.identity, self.earliest = identity, earliest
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

    def finish(self, replicate: Spread, chunk_size: int | None, progress: bool) -> None:
        load = replicate.load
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
                    chunk = self._computed(replicate, start, stop, bar.update)
                    rate = (stop - start) / max(time.monotonic() - before, 1e-3)
                    self._keep(start, stop, chunk)
                    in_first_process(partial(self._save, start, stop, chunk))
                    wanted = min(largest, int(rate * np.clip((before - began) / 20, *_CHUNK_SECONDS)))
                    start, size = stop, chunk_size or load * max(1, wanted // load)

    def _computed(self, replicate: Spread, start: int, stop: int, report: Callable[[int], Any]) -> Results:
        known = {name: values[start:stop] for name, values in self.earliest.items()}
        report(count := len(next(iter(known.values()))))
        if start + count == stop:
            return known
        rest = replicate(_indices(start + count, stop), report)
        return {name: np.concatenate([known[name], values]) for name, values in rest.items()}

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
    generate: Callable, estimate: Callable, index: UInt32[Array, ""], seed: UInt32[Array, ""], sweep: PyTree
) -> dict[str, Array]:
    # Threefry is the one generator of JAX whose draws are the same with and without `vmap`.
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index)
    if sweep is None:
        return _outputs(estimate(generate(key)))
    outputs = lax.map(lambda value: _outputs(estimate(generate(key, value))), sweep)
    # As outputs, the values are stored with a study, and tell it from another.
    values = {f"sweep_{name}": sweep[name] for name in sweep} if isinstance(sweep, dict) else {"sweep": sweep}
    if taken := values.keys() & outputs.keys():
        raise ValueError(f"The output {min(taken)!r} holds the values of sweep: give yours another name.")
    return outputs | values


def _checked(sweep: Any) -> PyTree:
    if sweep is None:
        return None
    named = isinstance(sweep, Mapping)
    with suppress(ValueError):
        values = {name: np.asarray(given) for name, given in sweep.items()} if named else np.asarray(sweep)
        lengths = {
            len(leaf) if leaf.ndim and leaf.dtype.kind in "biuf" else 0 for leaf in jax.tree.leaves(values)
        }
        if len(lengths) == 1 and 0 not in lengths:
            return values
    raise ValueError(
        f"sweep must be a sequence of numbers, or a dict of such with one length, not {sweep!r}."
    )


def _outputs(outputs: Any) -> dict[str, Array]:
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


def _check_same(function: Callable[..., Any], shared: tuple, dtype: str, replicates: int) -> None:
    shapes = jax.eval_shape(function, np.uint32(0), *shared) if jax.process_count() > 1 else None
    if not same_in_all_processes(f"{shared} {dtype} {replicates} {shapes}".encode()):
        raise ValueError(_DIFFERENT.format("in seed, sweep, dtype, replicates or the shapes of outputs"))


def _begin(replicate: Spread, replicates: int, seed: int, dtype: str) -> tuple[Identity, Results]:
    """Every process computes replicate 0, which shows whether all were given the same study.

    The results are of that replicate, and of the next ones that come at no further cost.
    """
    processes = jax.process_count()
    more = _indices(1, min(replicates, replicate.at_no_cost - processes + 1))
    found = replicate(np.concatenate([np.zeros(processes, np.uint32), more]))
    identity, *others = (
        Identity(seed, dtype, {name: values[process, ...] for name, values in found.items()})
        for process in range(processes)
    )
    if any(map(identity.difference, others)):
        raise ValueError(_DIFFERENT.format("replicate 0 differs between them"))
    return identity, {name: values[processes - 1 :] for name, values in found.items()}


def _indices(start: int, stop: int) -> UInt32[np.ndarray, "replicates"]:
    return np.arange(start, stop, dtype=np.uint32)


def _gaps(done: Bool[np.ndarray, "replicates"]) -> list[list[int]]:
    """The start and end of each run of replicates that are still to do."""
    return np.flatnonzero(np.diff(done, prepend=True, append=True)).reshape(-1, 2).tolist()


def _check_uint32(name: str, value: Any, least: int) -> None:
    check_whole(name, value, least)
    if int(value) >= 2**32:
        raise ValueError(f"{name} must be less than 2**32, not {value!r}.")
