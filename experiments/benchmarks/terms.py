"""First fits with a surface, and with a large random factor, beside the peers with their scaled-t loss."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

from experiments.benchmarks.harness import has_r, in_new_process, once, print_table, run_r
from experiments.designs import draw as draw_curves
from experiments.term_designs import draw

SURFACE, RANDOM = "a surface and a curve", "4 curves and 1,000 random levels"
CASES = {(SURFACE, 1000): 9, (SURFACE, 100_000): 1, (RANDOM, 20_000): 1}  # and their fresh processes
_CURVES = [f"x{j}" for j in range(1, 5)]
_MGCV = """
suppressMessages(library(mgcv))
time <- system.time(fit <- gam(y ~ te(a, b, k = 8) + s(c), data = data, family = scat(), method = "REML"))
cat(time[["elapsed"]], sqrt(mean((fitted(fit) - data$truth)^2)))
"""


def table(model: str, rows: int) -> pd.DataFrame:
    if model == SURFACE:
        return draw("surface", 0, rows).data
    data, rng = draw_curves("shift10", 0, rows).frame(), np.random.default_rng(0)
    level = rng.integers(1000, size=rows)
    effect = rng.normal(0, 0.5, 1000)[level]
    return data.assign(g=level, y=data["y"] + effect, truth=data["truth"] + effect)


def _first_fit(peer: bool, model: str, rows: int) -> list[float]:
    data = table(model, rows)
    x = data[["a", "b", "c"] if model == SURFACE else [*_CURVES, "g"]]
    if peer:
        from gamrs import CrTerm, Gam, ReTerm, TeTerm

        curves = [CrTerm(name, k=10) for name in (["c"] if model == SURFACE else _CURVES)]
        other = TeTerm(("a", "b"), k=(8, 8)) if model == SURFACE else ReTerm("g")
        how = "REML" if model == SURFACE else "fREML"  # its quicker one has no surfaces
        estimator, x = Gam(terms=[*curves, other], family="scat", method=how), x.astype(float)
    else:
        from jaxrbf import AdditiveRegressor

        estimator = AdditiveRegressor(
            terms="a * b + c" if model == SURFACE else " + ".join([*_CURVES, "random(g)"])
        )
    seconds = once(lambda: estimator.fit(x, data["y"].to_numpy()))
    return [seconds, np.sqrt(np.mean((estimator.predict(x) - data["truth"]) ** 2))]


def contenders(model: str, rows: int) -> dict[str, Callable[[], list[float]]]:
    def in_python(peer: bool) -> list[float]:
        return in_new_process(_first_fit, peer, model, rows)[0]

    found: dict[str, Callable[[], list[float]]] = {"jaxrbf": partial(in_python, False)}
    if find_spec("gamrs"):
        found["gamrs"] = partial(in_python, True)
    if has_r("mgcv") and rows <= 1000:
        found["mgcv"] = partial(run_r, _MGCV, table(model, rows))
    return found


def main() -> None:
    runs = []
    for (model, rows), repeats in CASES.items():
        fits = contenders(model, rows)
        medians = np.median([[fit() for fit in fits.values()] for _ in range(repeats)], axis=0)
        pairs = zip(fits, medians, strict=True)
        runs += [(model, f"{rows:,}", name, *figures, figures[0] / medians[0, 0]) for name, figures in pairs]
    print_table(["model", "rows", "fit", "s", "RMSE", "time over jaxrbf's"], runs)
