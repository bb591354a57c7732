"""The work that `vmap` wastes on finished items, counted on any device, and its time beside `lax.map`'s."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from threadpoolctl import threadpool_limits

import jaxrbf
from experiments.benchmarks.harness import in_new_process, print_table, seconds
from experiments.benchmarks.rbf import airquality
from experiments.benchmarks.simulation import estimate, generate
from jaxrbf.runtime.mapping import traced_for
from jaxrbf.runtime.unfinished import queued_loop

REPLICATES, SAMPLES = 4096, 512


def report(to: list[np.ndarray], values: Array) -> None:
    """Append these values whenever the program gets here: under `vmap`, those of the whole batch at once."""

    @custom_vmap
    def send(values: Array) -> tuple[()]:
        jax.debug.callback(lambda batch: to.append(np.array(batch)), values)
        return ()

    send.def_vmap(lambda size, batched, values: (send(values), ()))
    send(values)


@contextmanager
def counting() -> Iterator[dict[str, list[np.ndarray]]]:
    """In an accelerator's form: the items of each pass of a queue, and each item's steps as a loop ends."""
    seen: dict[str, list[np.ndarray]] = defaultdict(list)

    def counted(condition: Callable, body: Callable, state: Any, **more: Any) -> Any:
        if body.__name__ not in ("sweep", "one_round"):  # the start takes as many steps in every fit
            return queued_loop(condition, body, state, **more)

        def step(now: tuple[Any, Array]) -> tuple[Any, Array]:
            report(seen["passes"], now[1])
            return body(now[0]), now[1] + 1

        state, steps = queued_loop(lambda now: condition(now[0]), step, (state, jnp.int32(0)), **more)
        report(seen["steps"], steps)
        return state

    with (
        traced_for("gpu"),
        patch("jaxrbf.rbf.loop.queued_loop", counted),
        patch("jaxrbf.runtime.in_jax.queued_loop", counted),
    ):
        yield seen
        jax.effects_barrier()


def grid_work() -> list[Any]:
    x, y, grid = airquality()
    with jax.enable_x64(True), counting() as seen:
        best = jaxrbf.cross_validate(x, y, grid, method="rbf", progress=False).best
    print(f"The grid picks {np.round(best, 3).tolist()}.\n")
    return _work(seen, np.concatenate([steps[: len(grid)] for steps in seen["steps"]]))


def study_work() -> list[Any]:
    with counting() as seen:
        jaxrbf.simulate(generate, partial(estimate, "smooth"), REPLICATES, progress=False)
    return _work(seen, np.concatenate(seen["steps"])[:REPLICATES])


def _work(seen: dict[str, list[np.ndarray]], needed: np.ndarray) -> list[Any]:
    """What is done includes the spare places of a block."""
    done, total = sum(items.size for items in seen["passes"]), int(needed.sum())
    return [f"{total:,}", f"{done:,}", done / total, len(seen["passes"]), needed.max() / needed.mean()]


def mapping_seconds() -> list[list[Any]]:
    """Those of `lax.map`, and over them those of `vmap` and of `vmap` in an accelerator's form."""
    jax.config.update("jax_enable_x64", True)
    samples = jax.vmap(generate)(jax.random.split(jax.random.key(0), SAMPLES))

    def fitted(sample: Any) -> Array:
        return jaxrbf.backfit(sample.x, sample.y).fitted

    def program(mapped: Callable, platform: str | None) -> Callable[[], Array]:
        with traced_for(platform):
            return partial(jax.jit(mapped).lower(samples).compile(), samples)

    programs = [
        program(partial(lax.map, fitted), None),
        *(program(jax.vmap(fitted), platform) for platform in (None, "gpu")),
    ]

    def row(threads: int | None) -> list[Any]:
        with threadpool_limits(threads):
            in_turn, *batched = np.median([list(map(seconds, programs)) for _ in range(3)], axis=0)
        return [threads or "default", in_turn, *(duration / in_turn for duration in batched)]

    return [row(None), row(1)]


def main() -> None:
    tasks = {"exact airquality grid, sweeps": grid_work, f"{REPLICATES:,} default fits, rounds": study_work}
    rows = [[name, *in_new_process(task)[0]] for name, task in tasks.items()]
    print_table(["in an accelerator's form", "needed", "done", "ratio", "passes", "slowest over mean"], rows)

    header = [f"{SAMPLES} default fits: threads of the BLAS", "`lax.map` s", "`vmap` over that"]
    print_table([*header, "in an accelerator's form"], in_new_process(mapping_seconds)[0])
