"""Robust first fits of each family, beside the peers' classical ones."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from experiments.benchmarks.harness import has_r, in_new_process, once, print_table, run_r
from experiments.family_designs import DESIGNS, R_FAMILIES, draw

NAMES = ("counts", "negative binomial", "labels, any flipped", "amounts, times 20")
REPEATS = {1000: 7, 1_000_000: 1}  # of fresh processes, by rows
_GAMRS = {"poisson": "poisson", "negative_binomial": "nb", "binomial": "binomial", "gamma": "gamma"}
_MGCV = """
suppressMessages(library(mgcv))
time <- system.time(fit <- {call}(y ~ s(a) + s(b) + s(c), data = data, family = {family}, {how}))
cat(time[["elapsed"]], sqrt(mean((fit$linear.predictors - data$truth)^2)))
"""


def _first_fit(peer: bool, name: str, rows: int) -> list[float]:
    data, family = draw(name, 0, False, rows)[0], DESIGNS[name].family
    x, y = data[["a", "b", "c"]], data["y"].to_numpy(float)
    if peer:
        from gamrs import CrTerm, Gam

        link = {"link": "log"} if family == "gamma" else {}
        model = Gam(
            terms=[CrTerm(column, k=10) for column in x], family=_GAMRS[family], method="fREML", **link
        )
    else:
        from jaxrbf import AdditiveRegressor

        model = AdditiveRegressor(family=family)
    seconds, mean = once(lambda: model.fit(x, y)), model.predict(x)
    fitted = np.log(mean / (1 - mean) if family == "binomial" else mean)
    return [seconds, np.sqrt(np.mean((fitted - data["truth"]) ** 2))]


def contenders(name: str, rows: int) -> dict[str, Callable[[], list[float]]]:
    def in_python(peer: bool) -> list[float]:
        return in_new_process(_first_fit, peer, name, rows)[0]

    found: dict[str, Callable[[], list[float]]] = {"jaxrbf": partial(in_python, False)}
    if has_r("mgcv"):
        call, how = ("gam", 'method = "REML"') if rows <= 1000 else ("bam", "discrete = TRUE")
        script = _MGCV.format(call=call, family=R_FAMILIES[DESIGNS[name].family], how=how)
        found[call] = partial(run_r, script, draw(name, 0, False, rows)[0][["a", "b", "c", "y", "truth"]])
    return found | ({"gamrs": partial(in_python, True)} if find_spec("gamrs") else {})


def main() -> None:
    runs = []
    for rows, repeats in REPEATS.items():
        for name in NAMES:
            fits = contenders(name, rows)
            medians = np.median([[fit() for fit in fits.values()] for _ in range(repeats)], axis=0)
            pairs = zip(fits, medians, strict=True)
            runs += [
                (DESIGNS[name].family, f"{rows:,}", who, *figures, figures[0] / medians[0, 0])
                for who, figures in pairs
            ]
    print_table(["family", "rows", "fit", "s", "RMSE", "time over jaxrbf's"], runs)
