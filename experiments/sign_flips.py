"""Huber regression when the sign of a tenth of the responses is flipped.

    python -m experiments.sign_flips

Least squares shrinks toward zero. Huber's fit (M = 1) is near the prescient one, which knows the flips.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxrbf import RobustLinearRegressor
from jaxrbf.plots.canvas import CURVE, OTHER, OUTLIER, panels, points, save_figure

ROWS, SLOPE, FLIP_PROBABILITY = 450, -5.6, 0.1


def draw(seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    x, noise = generator.standard_normal((2, ROWS))
    factor = np.where(generator.random(ROWS) < FLIP_PROBABILITY, -1, 1)
    return pd.DataFrame({"x": x, "y": factor * SLOPE * x + noise, "factor": factor})


def slopes(data: pd.DataFrame) -> dict[str, float]:
    """Of three lines through the origin."""
    x, y = data["x"], data["y"]
    huber = RobustLinearRegressor("huber", threshold=1, fit_intercept=False).fit(data[["x"]], y)
    return {"OLS": x @ y / (x @ x), "Huber": huber.coef_[0], "prescient": (data["factor"] * x) @ y / (x @ x)}


def plot(data: pd.DataFrame, fitted: dict[str, float]) -> Figure:
    figure, (panel,) = panels(1, size=(6.4, 4.6))
    points(panel, data["x"].to_numpy(), data["y"].to_numpy())
    ends = data["x"].agg(["min", "max"]).to_numpy()
    for name, colour, style in (("OLS", OUTLIER, "-"), ("Huber", CURVE, "-"), ("prescient", OTHER, "--")):
        panel.plot(ends, fitted[name] * ends, style, color=colour, label=f"{name}: {fitted[name]:.3f}")
    panel.set(xlabel="x", ylabel="y")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--data",
    "path",
    type=click.Path(exists=True, dir_okay=False),
    help="A CSV file with the columns x, y and factor, in place of a new sample.",
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results/sign_flips")
def main(seed: int, path: str | None, out: Path) -> None:
    data = draw(seed) if path is None else pd.read_csv(path)
    fitted = slopes(data)
    table = pd.Series(fitted).to_frame("slope")
    if path is None:
        table["relative error"] = (table["slope"] / SLOPE - 1).abs()
    print(f"{(data['factor'] < 0).sum()} of {len(data)} signs are flipped.\n{table.round(6)}")
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / "slopes.csv", index_label="fit")
    save_figure(plot(data, fitted), out / "sign_flips.png")
    print(f"Wrote slopes.csv and sign_flips.png in {out}")


if __name__ == "__main__":
    main()
