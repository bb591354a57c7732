"""The example of Becker's "Dimension Adjustment Methods": one wrong value ruins SIR, and not DAME.

    python -m experiments.becker

There are 5000 rows of 9 normal covariates, and y = sin(x1). Then one x1 is set to 10000.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxrbf import DAME, SIR, IndexRegressor
from jaxrbf.plots.canvas import panels, points, save_figure
from jaxrbf.plots.runs import draw_runs

ROWS, COLUMNS, WILD_ROW, WILD_VALUE = 5000, 9, 0, 10_000


def draw(seed: int | list[int]) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(seed).standard_normal((ROWS, COLUMNS))
    return X, np.sin(X[:, 0])


def fit_all(seed: int) -> dict[str, IndexRegressor]:
    X, y = draw(seed)
    contaminated = X.copy()
    contaminated[WILD_ROW, 0] = WILD_VALUE
    return {
        "SIR, clean": IndexRegressor(SIR(1)).fit(X, y),
        "SIR, one outlier": IndexRegressor(SIR(1)).fit(contaminated, y),
        "DAME, one outlier": IndexRegressor(DAME(1)).fit(contaminated, y),
    }


def measure(models: dict[str, IndexRegressor], seed: int) -> pd.DataFrame:
    """The cosine is to the true direction, and the RMSE is on fresh rows."""
    X, y = draw([seed, 1])
    rows = [
        {
            "cosine": abs(model.reduction_.directions_[0, 0]),
            "outlier flagged": model.outliers_[WILD_ROW],
            "extremes": model.link_.n_extremes_,
            "RMSE": np.sqrt(np.mean((model.predict(X) - y) ** 2)),
        }
        for model in models.values()
    ]
    return pd.DataFrame(rows, pd.Index(models, name="fit"))


def plot(models: dict[str, IndexRegressor], seed: int) -> Figure:
    figure, (first, *others) = panels(4, size=(4.8, 3.5))
    X, y = draw(seed)
    points(first, X[:, 0], y)
    first.set(title="The data", xlabel="x1", ylabel="y")
    for panel, (name, model) in zip(others, models.items(), strict=True):
        draw_runs(panel, model.link_)
        panel.set(title=name, xlabel="Estimated index", ylabel="y")
        # The outlier's own index may lie far from all the others.
        rest = np.delete(model.indices_, WILD_ROW)
        panel.set_xlim(1.05 * rest.min(), 1.05 * rest.max())
    handles = others[0].get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False)
    return figure


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=10, show_default=True, help="The first is plotted.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results/becker")
def main(seeds: int, out: Path) -> None:
    fits = [fit_all(seed) for seed in range(seeds)]
    table = pd.concat({seed: measure(models, seed) for seed, models in enumerate(fits)}, names=["seed"])
    print(f"Over {seeds} seeds")
    print(table.groupby("fit", sort=False).agg(["min", "max"]).to_string(float_format="{:.4f}".format))
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / "becker.csv")
    save_figure(plot(fits[0], 0), out / "becker.png")
    print(f"Wrote becker.csv and becker.png in {out}")


if __name__ == "__main__":
    main()
