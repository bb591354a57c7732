"""Timing, calling R, printing results, and the command of a study over designs."""

import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import click
import pandas as pd

# Or else each process claims most of a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    """The median wall time of a call, until its arrays are ready."""
    import jax  # not at the top, so that a peer's process does not carry JAX in its memory

    return statistics.median(once(lambda: jax.block_until_ready(call())) for _ in range(repeats))


def in_new_process(function: Callable[..., Any], *arguments: Any, source: str = "") -> tuple[Any, float]:
    """The result, with nothing compiled beforehand, and the host's peak memory in GB.

    With `source`, jaxrbf is imported from that folder.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), _set_up, (source,)) as pool:
        return pool.submit(_with_peak_memory, function, *arguments).result()


def _set_up(source: str) -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    sys.path.insert(0, source)


def once(call: Callable[[], Any]) -> float:
    """The wall time of a call that returns no array of JAX's."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result, status = function(*arguments), Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would include the peak of the parent
        return result, int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e9
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


@cache
def has_r(package: str) -> bool:
    """Whether `Rscript` is on the PATH and can load this package."""
    command = ["Rscript", "-e", f"library({package})"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def run_r(script: str, data: pd.DataFrame) -> list[float]:
    """Run R code with `data` defined as a data frame, and return the numbers that it prints with `cat`."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        reading = 'options(digits = 12); data <- read.csv("data.csv", colClasses = "numeric")\n'
        Path(folder, "peer.R").write_text(reading + script)
        # The BLAS's threads spin against R's own work, and can slow it many times over.
        settings = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(["Rscript", "peer.R"], cwd=folder, env=settings, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"R failed:\n{done.stderr}")
    return [float("nan" if word == "NA" else word) for word in done.stdout.split()]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, with floats to three significant digits."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print()


class Measures(NamedTuple):
    """The columns of a table that has a row for each design."""

    header: Sequence[str]
    row: Callable[..., list[float]]  # given a design's name and `replicates`

    def tabulate(self, names: Sequence[str], replicates: int) -> None:
        with ProcessPoolExecutor(2) as pool:
            rows = zip(names, pool.map(partial(self.row, replicates=replicates), names), strict=True)
            print_table(["design", *self.header], ([name, *row] for name, row in rows))


def study_command(about: str, designs: Sequence[str], errors: Measures, bands: Measures) -> click.Command:
    """Prints both tables, for the designs that are named or for all."""

    @click.command(help=about)
    @click.argument("names", nargs=-1, type=click.Choice(designs))
    @click.option("--fits", default=12, show_default=True, help="Replicates for the errors; 0 skips them.")
    @click.option(
        "--tests", default=200, show_default=True, help="Replicates for bands and tests; 0 skips them."
    )
    def main(names: tuple[str, ...], fits: int, tests: int) -> None:
        if fits:
            errors.tabulate(names or designs, fits)
        if tests:
            bands.tabulate(names or designs, tests)

    return main
