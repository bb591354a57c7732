"""Fits per second in a simulation study against one R process, and memory as the replicates grow."""

import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import jaxrbf
from experiments.benchmarks.harness import has_r, in_new_process, print_table, run_r
from experiments.contamination_study import DESIGNS
from jaxrbf.simulation import Sample, failed

DESIGN = DESIGNS["four_covariates"]
REPLICATES = 1000
SMALL_ROWS = 32  # so that 100,000 fits take seconds

# By method: the peer's package, how many of our data sets it fits, and its fitted values.
PEERS = {
    "smooth": ("mgcv", 10, 'fitted(gam(y ~ s(x1) + s(x2) + s(x3) + s(x4), scat(), rows, method = "REML"))'),
    "rbf": (
        "RBF",
        3,
        f"fitted(backf.rob(y ~ x1 + x2 + x3 + x4, rows, windows = c{DESIGN.bandwidth}, "
        'degree = 1, type = "Tukey"))',
    ),
}
TIMING = """
suppressMessages(library({package}))
for (rows in split(data, data$replicate)) {{
  time <- system.time(values <- suppressWarnings({fit}))
  cat(time[["elapsed"]], sqrt(mean((values - rows$truth)^2)), "")
}}
"""


def generate(key: Array) -> Sample:
    return DESIGN.draw(key, 0.1)


def estimate(method: str, sample: Sample) -> dict[str, Array]:
    fit = DESIGN.fit(sample, method)
    return {"rmse": jnp.sqrt(jnp.mean((fit.fitted - sample.truth) ** 2)), "converged": fit.converged}


def peer(package: str, replicates: int, fit: str) -> np.ndarray:
    """The mean seconds and RMSE of a fit in R, on the first data sets of the study."""
    if not has_r(package):
        return np.full(2, np.nan)

    def columns(sample: Sample) -> dict[str, Array]:
        return {f"x{j + 1}": x for j, x in enumerate(sample.x.T)} | {"y": sample.y, "truth": sample.truth}

    data = jaxrbf.simulate(generate, columns, replicates, progress=False)
    frame = pd.DataFrame({name: values.ravel() for name, values in data.items()})
    frame["replicate"] = np.repeat(np.arange(replicates), len(frame) // replicates)
    return np.reshape(run_r(TIMING.format(package=package, fit=fit), frame), (-1, 2)).mean(axis=0)


def speed(method: str) -> list[object]:
    with tempfile.TemporaryDirectory() as out:
        start = time.time()
        results = jaxrbf.simulate(generate, partial(estimate, method), REPLICATES, out=out, progress=False)
        end = time.time()
        compiled = Path(out, "study.json").stat().st_mtime  # written as soon as replicate 0 has run
    package, shared, fit = PEERS[method]
    peer_seconds, peer_rmse = peer(package, shared, fit)
    rate, whole_rate = REPLICATES / (end - compiled), REPLICATES / (end - start)
    rates = [rate, 1 / peer_seconds, rate * peer_seconds, compiled - start, whole_rate * peer_seconds]
    return [method, package, *rates, results["rmse"][:shared].mean(), peer_rmse, failed(results).sum()]


def small_study(replicates: int) -> int:
    """The bytes of its results."""

    def generate_small(key: Array) -> tuple[Array, Array]:
        sample = generate(key)
        return sample.x[:SMALL_ROWS, :2], sample.y[:SMALL_ROWS]

    def fit_small(data: tuple[Array, Array]) -> dict[str, Array]:
        fit = jaxrbf.backfit(*data, 0.6, method="rbf", loss="huber", degree=0)
        return {"intercept": fit.intercept, "scale": fit.scale}

    with tempfile.TemporaryDirectory() as out:
        results = jaxrbf.simulate(generate_small, fit_small, replicates, out=out, progress=False)
    return sum(values.nbytes for values in results.values())


def main() -> None:
    print(f"Memory of a fresh process, fitting {SMALL_ROWS} rows and 2 covariates in each replicate\n")
    studies = {replicates: in_new_process(small_study, replicates) for replicates in (1_000, 100_000)}
    rows = [[f"{replicates:,}", peak, size / 1e9] for replicates, (size, peak) in studies.items()]
    print_table(["replicates", "peak GB", "results GB"], rows)

    print(f"{REPLICATES} replicates on {jax.devices()[0].device_kind}: n = 500, 4 covariates, 10% outliers\n")
    rates = ["fits/s", "peer's fits/s", "ratio", "compilation (s)", "ratio with compilation"]
    print_table(["method", "peer", *rates, "RMSE", "peer's RMSE", "failed"], map(speed, PEERS))
