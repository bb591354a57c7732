"""Median RMSE of the default fit on every design, beside mgcv's where R is installed."""

import numpy as np
import pandas as pd

import jaxrbf
from experiments.benchmarks.harness import has_r, print_table, run_r
from experiments.designs import FRESH, MAIN, SimulatedData, draw

REPLICATES = 16

MGCV = """
suppressMessages(library(mgcv))
model <- reformulate(sprintf("s(%s)", grep("^x", names(data), value = TRUE)), "y")
rmse <- function(rows, used, family) tryCatch({
  fit <- suppressWarnings(gam(model, data = rows[used, ], family = family, method = "REML"))
  sqrt(mean((predict(fit, rows) - rows$truth)^2))
}, error = function(e) Inf)
for (rows in split(data, data$replicate))
  cat(rmse(rows, TRUE, scat()), rmse(rows, rows$shifted == 0, gaussian()), "")
"""


def mgcv_errors(samples: list[SimulatedData]) -> np.ndarray:
    """Per sample, the RMSE of the scaled-t fit and of a Gaussian fit to the rows that were not shifted."""
    frames = [s.frame().assign(replicate=i, shifted=s.shifted.astype(int)) for i, s in enumerate(samples)]
    return np.reshape(run_r(MGCV, pd.concat(frames)), (-1, 2))


def compare(design: str) -> list[object]:
    samples = [draw(design, replicate) for replicate in range(REPLICATES)]
    ours = np.median([s.rmse(jaxrbf.AdditiveRegressor().fit(s.x, s.y).fitted_) for s in samples])
    scat, oracle = np.median(mgcv_errors(samples), axis=0) if has_r("mgcv") else (np.nan, np.nan)
    return [design, ours, scat, ours / scat, oracle, ours / oracle]


def main() -> None:
    header = ["design", "jaxrbf", "mgcv scat", "ratio", "oracle mgcv", "ratio"]
    print_table(header, map(compare, FRESH + MAIN))


if __name__ == "__main__":
    main()
