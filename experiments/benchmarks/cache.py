"""How much sooner a second process starts, with JAX's persistent cache of compiled programs."""

import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np

import jaxrbf
from experiments.benchmarks.harness import in_new_process, once, print_table
from experiments.benchmarks.rbf import airquality
from experiments.benchmarks.simulation import estimate, generate
from experiments.designs import draw

PAIRS = 3  # of processes


def study() -> None:
    jaxrbf.simulate(generate, partial(estimate, "smooth"), 2, progress=False)


def grid() -> None:
    x, y, candidates = airquality()
    jaxrbf.cross_validate(x, y, candidates[-2:], method="rbf", progress=False)


def tuning() -> None:
    jaxrbf.tune_bandwidth(*draw("ten_terms", 0)[:2], steps=1, progress=False)


def compilations(work: Callable[[], Any]) -> int:
    """The programs that were asked for, and not found in the cache."""
    events: Counter[str] = Counter()
    jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
    work()
    return events["compile_requests_use_cache"] - events["cache_hits"]


def start(work: Callable[[], None], folder: str) -> tuple[float, int]:
    """Seconds and compilations."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for name in ("simulation", "tuning.grid", "tuning.gradient", "rbf.driver", "additive.arrays"):
        import_module(f"jaxrbf.{name}")  # as in the other benchmarks, imports are not timed
    seconds: list[float] = []
    count = compilations(lambda: seconds.append(once(work)))
    return seconds[0], count


def row(work: Callable[[], None]) -> list[Any]:
    """Medians, and the most that a second process compiled."""
    pairs = []
    for _ in range(PAIRS):
        with tempfile.TemporaryDirectory() as folder:
            pairs.append([in_new_process(start, work, folder)[0] for _ in range(2)])
    seconds, counts = np.transpose(pairs)
    return [
        work.__name__,
        *np.median(seconds, axis=1),
        np.median(seconds[0] / seconds[1]),
        int(counts[1].max()),
    ]


def main() -> None:
    header = ["until the first results of a", "first process s", "second s", "times sooner", "compiled again"]
    print_table(header, map(row, (study, grid, tuning)))
