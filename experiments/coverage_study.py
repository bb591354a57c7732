"""How often bands and intervals hold the truth, and how often the test rejects a useless covariate."""

from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from tqdm import tqdm

import jaxrbf
from experiments.benchmarks.harness import has_r, print_table, run_r
from experiments.designs import NOISE, SimulatedData, draw, main_curves

DESIGNS = ("clean", "shift20", "correlated", "heavy_tails")
AWKWARD = ("skewed errors", "survey weights", "strata", "correlated errors")
LEVEL_ROWS = (5, 10, 20)
MGCV = """
suppressMessages(library(mgcv))
for (rows in split(data, data$replicate)) {
  fit <- gam(y ~ s(x1) + s(x2) + s(x3) + s(x4), data = rows, method = "REML")
  cat(2 * qnorm(0.975) * mean(predict(fit, type = "terms", se.fit = TRUE)$se.fit), "")
}
"""


def fitted(sample: SimulatedData) -> jaxrbf.AdditiveRegressor:
    return jaxrbf.AdditiveRegressor().fit(sample.x, sample.y)


def new_rows_held(model: jaxrbf.AdditiveRegressor, sample: SimulatedData, errors: np.ndarray) -> np.ndarray:
    y = sample.truth + errors
    lower, upper = model.predict_interval(sample.x).T
    return (lower < y) & (y < upper)


def one_replicate(design: str, replicate: int) -> dict[str, float]:
    sample = draw(design, replicate)
    model, curves = fitted(sample), sample.components - sample.components.mean(axis=0)
    (lower, upper), (least, most) = (model.bands(sample.x, simultaneous=whole) for whole in (False, True))
    (flattest, steepest), step = model.slope_bands(sample.x), 1e-6
    slopes = (main_curves(sample.x + step) - sample.components) / step
    whole = ((least < curves) & (curves < most)).all(axis=0)
    rng, rows = np.random.default_rng([1, replicate]), len(sample.y)
    errors = rng.standard_t(1.5, rows) if design == "heavy_tails" else rng.standard_normal(rows)
    held = new_rows_held(model, sample, NOISE * errors)
    return {
        "pointwise": np.mean((lower < curves) & (curves < upper)),
        "simultaneous": whole.mean(),
        **{f"curve {term + 1}": float(holds) for term, holds in enumerate(whole)},
        "slopes": np.mean((flattest < slopes) & (slopes < steepest)),
        "width": np.mean(upper - lower),
        "new rows": held.mean(),
        "false alarms": float(useless_p_value(sample, replicate % 4) < 0.05),
    }


def useless_p_value(sample: SimulatedData, term: int) -> float:
    """Of a covariate whose effect has been taken out of y."""
    model = fitted(sample._replace(y=sample.y - sample.components[:, term]))
    return model.summary().terms["p_value"].iloc[term]


def growing_noise(replicate: int) -> dict[str, float]:
    """The noise grows from 0.05 to 1 along x1, and a tenth of the rows are shifted by 15 times theirs."""
    sample = draw("shift10", replicate)
    along = sample.x[:, 0]
    noise = 0.05 + 0.95 * along
    sample = sample._replace(y=sample.truth + (sample.y - sample.truth) * noise / NOISE)
    model = fitted(sample)
    held = new_rows_held(
        model, sample, noise * np.random.default_rng([1, replicate]).standard_normal(len(noise))
    )
    flagged = np.isin(np.arange(len(noise)), model.outliers().index)
    return {
        "new rows": held.mean(),
        "quietest third": held[along < 1 / 3].mean(),
        "noisiest third": held[along > 2 / 3].mean(),
        "shifted rows flagged": flagged[sample.shifted].mean(),
        "others flagged": flagged[~sample.shifted].mean(),
    }


def awkward(design: str, replicate: int) -> dict[str, float]:
    """The clean design, with other errors or with weights. Its first covariate has no effect."""
    sample, rng = draw("clean", replicate), np.random.default_rng([2, replicate])
    x, curves = sample.x, sample.components * [0, 1, 1, 1]
    errors, weights = rng.standard_normal((2, len(x))), np.ones(len(x))
    if design == "skewed errors":
        errors = np.exp(errors)
    elif design == "survey weights":
        weights = 900 * rng.lognormal(size=len(x))
    elif design == "strata":
        weights = np.where(x[:, 1] < 0.5, 1000, 50)
    else:
        errors = lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], errors)[:, x[:, 0].argsort().argsort()]
    model = jaxrbf.AdditiveRegressor().fit(x, curves.sum(axis=1) + NOISE * errors[0], weights)
    (lower, upper), centred = model.bands(x), curves - np.average(curves, axis=0, weights=weights)
    return {
        "pointwise": np.mean(((lower < centred) & (centred < upper))[:, 1:]),
        "new rows": new_rows_held(model, sample._replace(components=curves), NOISE * errors[1]).mean(),
        "flagged": model.is_outlier().mean(),
        "false alarms": float(model.summary().terms["p_value"].iloc[0] < 0.05),
    }


def noisy_level(rows: int, replicate: int) -> dict[str, float]:
    """A factor with no effect joins the clean design. Its small third level has five times the noise."""
    sample = draw("clean", replicate)
    level = np.where(np.arange(len(sample.y)) < rows, 2, np.arange(len(sample.y)) % 2)
    x, y = np.c_[sample.x, level], sample.truth + (sample.y - sample.truth) * np.where(level == 2, 5, 1)
    lower, upper = (
        end[0, -1] for end in jaxrbf.AdditiveRegressor(terms={4: "factor"}).fit(x, y).bands(x[:1])
    )
    return {
        "its band": float(lower < 0 < upper),
        "width over the ideal": (upper - lower) * rows**0.5 / (19.6 * NOISE),
    }


def report(
    name: str, study: Callable[..., dict[str, float]], cases: Sequence[Any], replicates: int
) -> pd.DataFrame:
    rows = {
        case: pd.DataFrame(study(case, r) for r in tqdm(range(replicates), str(case), disable=None)).mean()
        for case in cases
    }
    table = pd.DataFrame(rows).T
    print_table([name, *table], table.itertuples())
    return table


@click.command(help=__doc__)
@click.option("--replicates", default=400, show_default=True)
def main(replicates: int) -> None:
    table = report("design", one_replicate, DESIGNS, replicates)
    if has_r("mgcv"):
        frames = [draw("clean", r).frame().assign(replicate=r) for r in range(replicates)]
        width = np.mean(run_r(MGCV, pd.concat(frames)))
        print_table(["mgcv's width, clean", "ours over it"], [[width, table["width"]["clean"] / width]])
    report("design", lambda _, replicate: growing_noise(replicate), ["growing noise"], replicates)
    report("design", awkward, AWKWARD, replicates)
    report("rows of the level", noisy_level, LEVEL_ROWS, replicates)


if __name__ == "__main__":
    main()
