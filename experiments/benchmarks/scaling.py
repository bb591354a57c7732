"""Time, memory and error against the number of rows, beside RBF, mgcv and pyGAM."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.benchmarks.harness import has_r, in_new_process, print_table, run_r
from experiments.designs import draw

PLOT = Path("results/benchmarks/scaling.png")
ROWS = (500, 10_000, 100_000, 1_000_000, 10_000_000)
_REPEATS, _PATIENCE = 9, 10  # a fit is repeated up to so often, while under so many seconds have passed
_R_TIMING = """
suppressMessages(library({package}))
times <- c()
repeat {{
  times <- c(times, system.time(fit <- suppressWarnings({call}))[["elapsed"]])
  if (length(times) > {repeats} || sum(times) > {patience}) break
}}
status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM"
peak <- as.numeric(gsub("[^0-9]", "", grep("VmHWM", status, value = TRUE))) * 1024 / 1e9
warm <- median(if (length(times) > 1) times[-1] else times)
cat(times[1], warm, peak, sqrt(mean((fitted(fit) - data$truth)^2)))
"""
_SPLINES = "y ~ s(x1{k}) + s(x2{k}) + s(x3{k}) + s(x4{k}), data = data"


class Measured(NamedTuple):
    cold: float
    warm: float
    peak: float
    rmse: float


def _timed_fits(estimator: Callable[[], Any], rows: int, terms: int) -> tuple[float, float, float]:
    sample = draw("shift10", 0, rows, terms)
    x, y, truth, times = sample.x, sample.y, sample.truth, []
    del sample
    while len(times) < 2 or (len(times) <= _REPEATS and sum(times[1:]) < _PATIENCE):
        model = estimator()
        start = time.perf_counter()
        model.fit(x, y)
        times.append(time.perf_counter() - start)
    return times[0], float(np.median(times[1:])), float(np.sqrt(np.mean((model.predict(x) - truth) ** 2)))


def _ours(dtype: str) -> Any:
    from jaxrbf import AdditiveRegressor

    return AdditiveRegressor(dtype=dtype)


def _pygam() -> Any:
    from pygam import LinearGAM

    return LinearGAM()


def in_python(estimator: Callable[[], Any], rows: int, terms: int = 4) -> Measured:
    (cold, warm, rmse), peak = in_new_process(_timed_fits, estimator, rows, terms)
    return Measured(cold, warm, peak, rmse)


def in_r(package: str, call: str, rows: int) -> Measured:
    script = _R_TIMING.format(package=package, call=call, repeats=_REPEATS, patience=_PATIENCE)
    return Measured(*run_r(script, draw("shift10", 0, rows).frame()))


def contenders() -> dict[str, tuple[Callable[[int], Measured], tuple[int, ...]]]:
    """Those that are installed, each with the sizes that it finishes within about a minute."""
    found = {
        "jaxrbf": (partial(in_python, partial(_ours, "float64")), ROWS),
        "jaxrbf, float32": (partial(in_python, partial(_ours, "float32")), ROWS[3:]),
    }
    if has_r("mgcv"):
        small, large = _SPLINES.format(k=""), _SPLINES.format(k=", k = 20") + ", discrete = TRUE"
        found["mgcv gam, scat"] = partial(in_r, "mgcv", f'gam({small}, scat(), method = "REML")'), ROWS[:2]
        found["mgcv bam, scat"] = partial(in_r, "mgcv", f"bam({large}, family = scat())"), ROWS[1:4]
        found["mgcv bam, Gaussian"] = partial(in_r, "mgcv", f"bam({large})"), ROWS[1:4]
    if has_r("RBF"):
        call = 'backf.rob(y ~ x1 + x2 + x3 + x4, data, windows = rep(0.2, 4), degree = 1, type = "Tukey")'
        found["RBF, bandwidths given"] = partial(in_r, "RBF", call), ROWS[:1]
    if find_spec("pygam"):
        found["pyGAM, Gaussian"] = partial(in_python, _pygam), ROWS[:3]
    return found


def _device() -> str:
    import jax

    return f"{jax.devices()[0].device_kind}, JAX {jax.__version__}"


def plot(table: pd.DataFrame, device: str) -> None:
    from jaxrbf.plots import canvas

    figure, (panel,) = canvas.panels(1, size=(7.5, 4.2))
    for name, rows in table.groupby("fit", sort=False):
        panel.loglog(rows["rows"], rows["warm"], "o-", label=name, linewidth=2.5 if name == "jaxrbf" else 1)
    panel.set(xlabel="rows", ylabel="seconds, warm", title=f"4 covariates, 10% outliers ({device})")
    figure.legend(loc="outside right center", frameon=False)
    PLOT.parent.mkdir(parents=True, exist_ok=True)
    canvas.save_figure(figure, PLOT)


def main() -> None:
    device = in_new_process(_device)[0]  # so that this process holds none of a GPU's memory
    runs = [(n, name, *fit(n)) for n in ROWS for name, (fit, sizes) in contenders().items() if n in sizes]
    table = pd.DataFrame(runs, columns=["rows", "fit", *Measured._fields])
    ours = table[table["fit"] == "jaxrbf"].set_index("rows")["warm"]
    table["ratio"] = table["warm"] / table["rows"].map(ours)
    print(f"The design shift10, on {device}.\n")
    header = ["rows", "fit", "cold s", "warm s", "peak GB", "RMSE", "warm, over jaxrbf's"]
    print_table(header, ([f"{n:,}", *rest] for n, *rest in table.itertuples(index=False)))
    wide = in_python(partial(_ours, "float64"), ROWS[2], terms=50)
    print_table(
        [*header[:-1], "warm, over 4 covariates'"],
        [[f"{ROWS[2]:,}", "50 covariates", *wide, wide.warm / ours[ROWS[2]]]],
    )
    plot(table, device)
    print(f"Wrote {PLOT}\n")
