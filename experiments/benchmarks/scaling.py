"""The first fit's time, memory and error against the number of rows, beside gamrs and mgcv."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.harness import has_r, in_new_process, once, print_table, run_r
from experiments.designs import draw

PLOT = Path("results/benchmarks/scaling.png")
REPEATS = {500: 9, 10_000: 5, 100_000: 1, 1_000_000: 1}  # of fresh processes, by rows
_R_TIMING = """
suppressMessages(library(mgcv))
time <- system.time(fit <- suppressWarnings({call}))[["elapsed"]]
status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM"
peak <- as.numeric(gsub("[^0-9]", "", grep("VmHWM", status, value = TRUE))) * 1024 / 1e9
cat(time, peak, sqrt(mean((fitted(fit) - data$truth)^2)))
"""
_SPLINES = "y ~ s(x1{k}) + s(x2{k}) + s(x3{k}) + s(x4{k}), data = data, family = scat()"


def _first_fit(estimator: Callable[[], Any], rows: int) -> tuple[float, float]:
    sample, model = draw("shift10", 0, rows), estimator()
    x = sample.frame().filter(like="x")
    return once(lambda: model.fit(x, sample.y)), sample.rmse(model.predict(x))


def _ours() -> Any:
    from jaxrbf import AdditiveRegressor

    return AdditiveRegressor()


def _gamrs(size: int) -> Any:
    from gamrs import CrTerm, Gam

    return Gam(terms=[CrTerm(f"x{j}", k=size) for j in range(1, 5)], family="scat", method="fREML")


def in_python(estimator: Callable[[], Any], rows: int) -> list[float]:
    (time, rmse), peak = in_new_process(_first_fit, estimator, rows)
    return [time, peak, rmse]


def in_r(rows: int) -> list[float]:
    small, large = _SPLINES.format(k=""), _SPLINES.format(k=", k = 20")
    call = f'gam({small}, method = "REML")' if rows < 10_000 else f"bam({large}, discrete = TRUE)"
    return run_r(_R_TIMING.format(call=call), draw("shift10", 0, rows).frame())


def contenders() -> dict[str, Callable[[int], list[float]]]:
    """Those that are installed."""
    found: dict[str, Callable[[int], list[float]]] = {"jaxrbf": partial(in_python, _ours)}
    if find_spec("gamrs"):
        found |= {f"gamrs, k = {size}": partial(in_python, partial(_gamrs, size)) for size in (20, 10)}
    return found | ({"mgcv": in_r} if has_r("mgcv") else {})


def plot(table: pd.DataFrame) -> None:
    from jaxrbf.plots import canvas

    figure, (panel,) = canvas.panels(1, size=(7.5, 4.2))
    for name, rows in table.groupby("fit", sort=False):
        panel.loglog(rows["rows"], rows["s"], "o-", label=name, linewidth=2.5 if name == "jaxrbf" else 1)
    panel.set(xlabel="rows", ylabel="seconds, first call", title="4 covariates, 10% outliers")
    figure.legend(loc="outside right center", frameon=False)
    PLOT.parent.mkdir(parents=True, exist_ok=True)
    canvas.save_figure(figure, PLOT)


def main() -> None:
    fits, runs = contenders(), []
    for rows, repeats in REPEATS.items():  # in turns, so that a busy machine slows all alike
        medians = np.median([[fit(rows) for fit in fits.values()] for _ in range(repeats)], axis=0)
        pairs = zip(fits, medians, strict=True)
        runs += [(rows, name, *figures, figures[0] / medians[0, 0]) for name, figures in pairs]
    table = pd.DataFrame(runs, columns=["rows", "fit", "s", "peak GB", "RMSE", "time over jaxrbf's"])
    print_table(list(table), ([f"{rows:,}", *rest] for rows, *rest in runs))
    plot(table)
    print(f"Wrote {PLOT}\n")
