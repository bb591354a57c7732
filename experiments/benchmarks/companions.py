"""Linear regression beside scikit-learn and robustbase, Becker's example, and the run method's growth."""

import numpy as np
import pandas as pd
from sklearn.linear_model import HuberRegressor

from experiments import becker
from experiments.benchmarks.harness import has_r, print_table, run_r, seconds
from jaxrbf import RobustLinearRegressor, RunRegressor

COLUMNS, REPEATS = 10, 3
LMROB = f"""
library(robustbase)
set.seed(0)
times <- numeric({REPEATS})
for (i in seq_along(times)) times[i] <- system.time(fit <- lmrob(y ~ ., data))[["elapsed"]]
cat(median(times), coef(fit)[-1])
"""


def linear_sample(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """All slopes are 1, and a tenth of the responses are 20 too high."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((rows, COLUMNS))
    return X, X.sum(axis=1) + generator.standard_normal(rows) + 20 * (generator.random(rows) < 0.1)


def scikit_learn(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    model = HuberRegressor()
    return seconds(lambda: model.fit(X, y), REPEATS), model.coef_


def robustbase(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    time, *slopes = run_r(LMROB, pd.DataFrame(X).assign(y=y))
    return time, np.array(slopes)


def linear() -> None:
    cases = [("huber", 10**6, "HuberRegressor", scikit_learn)]
    if has_r("robustbase"):
        cases.append(("mm", 10**5, "lmrob", robustbase))
    else:
        print("R or its package robustbase is missing, so MM is left out.\n")
    table = []
    for method, rows, peer_name, peer in cases:
        X, y = linear_sample(rows)
        model = RobustLinearRegressor(method)
        first, warm = (seconds(lambda m=model, X=X, y=y: m.fit(X, y), repeats) for repeats in (1, REPEATS))
        theirs, slopes = peer(X, y)
        errors = [float(np.abs(found - 1).max()) for found in (model.coef_, slopes)]
        table.append(
            [method, f"{rows:,} x {COLUMNS}", first, warm, peer_name, theirs, theirs / warm, *errors]
        )
    times = ["first call, s", "warm, s", "peer", "peer, s", "times faster"]
    print_table(["method", "size", *times, "largest slope error", "peer's error"], table)


def beckers_example() -> None:
    times = [seconds(lambda: becker.measure(becker.fit_all(0), 0), repeats) for repeats in (1, REPEATS)]
    print_table(["Becker's example", "first call, s", "warm, s"], [["three fits, with predictions", *times]])


def run_method() -> None:
    table = []
    for rows in (10**3, 10**4, 10**5):
        generator = np.random.default_rng(0)
        x = generator.uniform(0, 4 * np.pi, rows)
        y = np.sin(x) + 0.3 * generator.standard_normal(rows)
        model = RunRegressor()
        time = seconds(lambda m=model, x=x, y=y: m.fit(x, y), REPEATS)
        table.append([f"{rows:,}", model.n_extremes_, time, 1e6 * time / rows])
    print_table(["run method, rows", "extremes", "seconds", "microseconds a row"], table)


def main() -> None:
    linear()
    beckers_example()
    run_method()
