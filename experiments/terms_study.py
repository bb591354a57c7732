"""Each kind of term: its error beside mgcv's, how often its band holds, and its test's false alarms."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import jaxrbf
from experiments.benchmarks.harness import Measures, has_r, run_r, study_command
from experiments.term_designs import DESIGNS, Draw, draw

CONTAMINATIONS = (0.0, 0.3)
MGCV = """
suppressMessages(library(mgcv))
for (rows in split(data, data$replicate)) {{
  rows <- transform(rows, g = factor(g), h = factor(h))
  fit <- gam(y ~ {terms} + s(c), data = rows[rows$shifted == 0, ], method = "REML",
             knots = {knots}, drop.unused.levels = FALSE)
  cat(sqrt(mean((predict(fit, rows) - rows$truth)^2)), "")
}}
"""


def fitted(formula: str, data: pd.DataFrame) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return jaxrbf.fit(f"y ~ {formula} + c", data)


def errors(name: str, replicates: int) -> list[float]:
    """For each share of shifted rows, the median RMSE, and its ratio to that of mgcv without those rows."""
    design, found = DESIGNS[name], []
    script = MGCV.format(terms=design.mgcv, knots="list(a = c(0, 1))" if '"cc"' in design.mgcv else "NULL")
    for contamination in CONTAMINATIONS:
        tables = [
            draw(name, seed, contamination=contamination).data.assign(replicate=seed)
            for seed in range(replicates)
        ]
        ours = np.median(
            [np.sqrt(np.mean((fitted(design.formula, t).fitted_ - t["truth"]) ** 2)) for t in tables]
        )
        found += [ours, ours / np.median(run_r(script, pd.concat(tables))) if has_r("mgcv") else np.nan]
    return found


def one_replicate(name: str, replicate: int) -> list[float]:
    """Of the design's own term: the last before c."""
    (data, effects), formula = draw(name, replicate), DESIGNS[name].formula
    model = fitted(formula, data)
    truth = effects[:, -2] - effects[:, -2].mean() * ("random" not in formula)
    (lower, upper), (least, most) = (model.bands(data, simultaneous=whole) for whole in (False, True))
    new = data["truth"] + np.random.default_rng(replicate).normal(0, 0.3, len(data))
    low, high = model.predict_interval(data).T
    absent = data.assign(y=data["y"] - effects[:, -2])
    return [
        np.mean((lower[:, -2] < truth) & (truth < upper[:, -2])),
        np.all((least[:, -2] < truth) & (truth < most[:, -2])),
        np.mean((low < new) & (new < high)),
        fitted(formula, absent).summary().terms["p_value"].iloc[-2] < 0.05,
        _suggested(formula, Draw(absent, effects)),
    ]


def _suggested(formula: str, absent: Draw) -> float:
    """Whether `interactions` finds one that is not there."""
    if "*" not in formula:
        return np.nan
    table = fitted(formula.replace("*", "+"), absent.data).interactions()
    return float(table.loc[table["second"] != "c", "p_value"].iloc[0] < 0.05)


def bands(name: str, replicates: int) -> list[float]:
    return np.mean([one_replicate(name, replicate) for replicate in range(replicates)], axis=0).tolist()


ERROR_HEADER = ["RMSE, clean", "over mgcv", "RMSE, 30% shifted", "over oracle mgcv"]
BAND_HEADER = ["pointwise", "simultaneous", "new rows", "false alarms", "those of `interactions`"]
main = study_command(__doc__, list(DESIGNS), Measures(ERROR_HEADER, errors), Measures(BAND_HEADER, bands))


if __name__ == "__main__":
    main()
