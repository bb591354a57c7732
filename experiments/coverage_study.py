"""How often bands and intervals hold the truth, and how often the test rejects a useless covariate."""

import click
import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxrbf
from experiments.benchmarks.harness import has_r, print_table, run_r
from experiments.designs import NOISE, Sample, draw

DESIGNS = ("clean", "shift20", "correlated", "heavy_tails")
MGCV = """
suppressMessages(library(mgcv))
for (rows in split(data, data$replicate)) {
  fit <- gam(y ~ s(x1) + s(x2) + s(x3) + s(x4), data = rows, method = "REML")
  cat(2 * qnorm(0.975) * mean(predict(fit, type = "terms", se.fit = TRUE)$se.fit), "")
}
"""


def fitted(sample: Sample) -> jaxrbf.AdditiveRegressor:
    return jaxrbf.AdditiveRegressor().fit(sample.x, sample.y)


def new_rows_held(
    model: jaxrbf.AdditiveRegressor, sample: Sample, noise: np.ndarray, seed: int
) -> np.ndarray:
    y = sample.truth + noise * np.random.default_rng([1, seed]).standard_normal(len(sample.y))
    lower, upper = model.predict_interval(sample.x).T
    return (lower < y) & (y < upper)


def one_replicate(design: str, replicate: int) -> dict[str, float]:
    sample = draw(design, replicate)
    model, curves = fitted(sample), sample.components - sample.components.mean(axis=0)
    (lower, upper), (least, most) = (model.bands(sample.x, simultaneous=whole) for whole in (False, True))
    whole = ((least < curves) & (curves < most)).all(axis=0)
    held = new_rows_held(model, sample, np.array(NOISE), replicate)
    return {
        "pointwise": np.mean((lower < curves) & (curves < upper)),
        "simultaneous": whole.mean(),
        **{f"curve {term + 1}": float(holds) for term, holds in enumerate(whole)},
        "width": np.mean(upper - lower),
        "new rows": np.nan if design == "heavy_tails" else held.mean(),
        "false alarms": float(useless_p_value(sample, replicate % 4) < 0.05),
    }


def useless_p_value(sample: Sample, term: int) -> float:
    """Of a covariate whose effect has been taken out of y."""
    model = fitted(sample._replace(y=sample.y - sample.components[:, term]))
    return model.summary().terms["p_value"].iloc[term]


def growing_noise(replicate: int) -> dict[str, float]:
    """The noise grows from 0.05 to 1 along x1, and a tenth of the rows are shifted by 15 times their own."""
    sample = draw("shift10", replicate)
    along = sample.x[:, 0]
    noise = 0.05 + 0.95 * along
    sample = sample._replace(y=sample.truth + (sample.y - sample.truth) * noise / NOISE)
    model = fitted(sample)
    held = new_rows_held(model, sample, noise, replicate)
    listed = np.isin(np.arange(len(noise)), model.outliers().index)
    return {
        "new rows": held.mean(),
        "quietest third": held[along < 1 / 3].mean(),
        "noisiest third": held[along > 2 / 3].mean(),
        "shifted rows listed": listed[sample.shifted].mean(),
        "others listed": listed[~sample.shifted].mean(),
    }


@click.command(help=__doc__)
@click.option("--replicates", default=400, show_default=True)
def main(replicates: int) -> None:
    rows = {
        design: pd.DataFrame(one_replicate(design, r) for r in tqdm(range(replicates), design, disable=None))
        for design in DESIGNS
    }
    table = pd.DataFrame({design: results.mean() for design, results in rows.items()}).T
    print_table(["design", *table], table.itertuples())
    if has_r("mgcv"):
        frames = [draw("clean", r).frame().assign(replicate=r) for r in range(replicates)]
        width = np.mean(run_r(MGCV, pd.concat(frames)))
        print_table(["mgcv's width, clean", "ours over it"], [[width, table["width"]["clean"] / width]])
    means = pd.DataFrame(map(growing_noise, tqdm(range(replicates), "growing noise", disable=None))).mean()
    print_table(["design", *means.index], [["growing noise", *means]])


if __name__ == "__main__":
    main()
