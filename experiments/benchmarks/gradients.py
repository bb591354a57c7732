"""What a gradient of the cross-validation score costs, and tuning where no grid is possible."""

from functools import partial

import jax
import numpy as np

import jaxrbf
from experiments.benchmarks.harness import print_table, seconds
from experiments.designs import draw


def row(method: str) -> list[object]:
    x, y, *_ = draw("ten_terms", 0)
    score = partial(jaxrbf.cv_score, x, y, folds=5, method=method)
    start, times = np.full(10, 0.4), []
    for function in (jax.jit(score), jax.jit(jax.value_and_grad(score))):
        function(start)
        times.append(seconds(partial(function, start), 5))
    results = []

    def tune() -> None:
        results.append(jaxrbf.tune_bandwidth(x, y, folds=5, method=method, progress=False))

    cold, warm = seconds(tune), seconds(tune)
    return [
        method,
        times[0],
        times[1] / times[0],
        cold,
        warm,
        float(results[0].history[0]),
        float(results[0].score),
    ]


def main() -> None:
    print("500 rows, ten covariates, five folds.\n")
    header = ["method", "value s", "with gradient, in values", "tuning s", "again s", "score from", "to"]
    with jax.enable_x64(True):
        print_table(header, map(row, ("smooth", "rbf")))
