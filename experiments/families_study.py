"""Each family, clean and contaminated: its error beside mgcv's, its bands, its test and its flagged rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import jaxrbf
from experiments.benchmarks.harness import Measures, has_r, run_r, study_command
from experiments.family_designs import DESIGNS, R_FAMILIES, draw

MGCV = """
suppressMessages(library(mgcv))
error <- function(rows, used) tryCatch({{
  fit <- suppressWarnings(gam(y ~ s(a) + s(b) + s(c), data = used, weights = trials, family = {family},
                              method = "REML"))
  sqrt(mean((predict(fit, rows) - rows$truth)^2))
}}, error = function(e) Inf)
for (rows in split(data, data$replicate)) cat(error(rows, rows), error(rows, rows[rows$bad == 0, ]), "")
"""


def fitted(name: str, data: pd.DataFrame, terms: str = "a + b + c") -> Any:
    design = DESIGNS[name]
    with warnings.catch_warnings(action="ignore"):
        trials = "trials" if design.trials > 1 else None
        return jaxrbf.fit(f"y ~ {terms}", data, family=design.family, sample_weight=trials)


def errors(name: str, replicates: int) -> list[float]:
    """On the link's scale."""
    script, found = (
        MGCV.format(family=R_FAMILIES["negative_binomial" if "over" in name else DESIGNS[name].family]),
        [],
    )
    for contaminated in (False, True):
        tables = [draw(name, seed, contaminated)[0].assign(replicate=seed) for seed in range(replicates)]
        ours = np.median(
            [np.sqrt(np.mean((fitted(name, t).predict_link(t) - t["truth"]) ** 2)) for t in tables]
        )
        peers = (
            np.reshape(run_r(script, pd.concat(tables)), (-1, 2))
            if has_r("mgcv")
            else np.full((1, 2), np.nan)
        )
        found += [ours, *(ours / np.median(peers, axis=0))[: 1 + contaminated]]
    return found


def one_replicate(name: str, replicate: int, contaminated: bool) -> list[float]:
    data, curves = draw(name, replicate, contaminated)
    model = fitted(name, data, "a + b + c + d")
    (lower, upper), flagged, bad = model.bands(data), model.is_outlier(), data["bad"] == 1
    held = np.mean((lower[:, :3] < curves) & (curves < upper[:, :3]))
    found = [flagged[bad].mean() if bad.any() else np.nan] * contaminated
    return [held, model.summary().terms.loc["d", "p_value"] < 0.05, flagged[~bad].mean(), *found]


def bands(name: str, replicates: int) -> list[float]:
    runs = [one_replicate(name, seed, False) + one_replicate(name, seed, True) for seed in range(replicates)]
    return np.nanmean(runs, axis=0).tolist()


ERROR_HEADER = ["RMSE, clean", "over mgcv", "RMSE, contaminated", "over mgcv", "over oracle mgcv"]
BAND_HEADER = [
    *("clean: bands", "false alarms", "good rows flagged"),
    *("contaminated: bands", "false alarms", "good rows flagged", "bad rows flagged"),
]
main = study_command(__doc__, list(DESIGNS), Measures(ERROR_HEADER, errors), Measures(BAND_HEADER, bands))


if __name__ == "__main__":
    main()
