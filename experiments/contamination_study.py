"""How squared, Huber and Tukey loss stand up to one-sided outliers, for both methods, at n = 500.

It tests three claims of Boente, Martinez and Salibian-Barrera (2017): robust fits lose little on clean data,
they win under contamination, and Tukey's loss has less bias than Huber's. A run that is stopped resumes.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from matplotlib.figure import Figure

import jaxrbf
from experiments.benchmarks.harness import print_table
from experiments.designs import NOISE
from jaxrbf import simulation
from jaxrbf.plots import canvas
from jaxrbf.simulation.results import Results

ROWS = 500
PERCENTS = (0, 10, 20, 30, 35, 40, 45)
METHODS = {"smooth": "-", "rbf": "--"}  # with their line styles
LOSSES = {"squared": canvas.OUTLIER, "huber": canvas.OTHER, "tukey": canvas.CURVE}  # with their colours
GRID = (np.arange(50) + 0.5) / 50  # the midpoint rule on 0..1
# Far finer than the errors measured. Fits that have broken down would otherwise take most of the time.
STOPPING = {"tol": 1e-3, "max_iter": 200}
FIT = ["design", "method", "loss"]


class ContaminationDesign(NamedTuple):
    """Independent covariates, uniform on 0..1, and normal errors."""

    curves: tuple[Callable[[Array], Array], ...]
    noise: float
    bad_errors: tuple[float, float]  # their mean and standard deviation
    bandwidth: tuple[float, ...]  # for method="rbf"; the default method chooses its own

    def components(self, x: Array) -> Array:
        return jnp.stack([curve(column) for curve, column in zip(self.curves, x.T, strict=True)], axis=1)

    def draw(self, key: Array, share: float | Array) -> simulation.Sample:
        covariates, errors, contamination = jax.random.split(key, 3)
        x = jax.random.uniform(covariates, (ROWS, len(self.curves)))
        truth = self.components(x).sum(axis=1)
        clean = simulation.Sample(x, truth, self.noise * jax.random.normal(errors, (ROWS,)))
        return simulation.shifted(share, *self.bad_errors)(contamination, clean)

    def fit(self, sample: simulation.Sample, method: str, **options: Any) -> Any:
        bandwidth = self.bandwidth if method == "rbf" else "auto"
        return jaxrbf.backfit(sample.x, sample.y, bandwidth, method=method, **options)


DESIGNS = {
    # The example in the documentation of the R package RBF.
    "two_covariates": ContaminationDesign(
        curves=(lambda x: 24 * (x - 0.5) ** 2 - 2, lambda x: 2 * jnp.pi * jnp.sin(jnp.pi * x) - 4),
        noise=0.15,
        bad_errors=(15.0, 0.1),
        bandwidth=(0.075, 0.075),
    ),
    # The main design of `experiments.designs`, drawn on the device.
    "four_covariates": ContaminationDesign(
        curves=(
            lambda x: jnp.sin(2 * jnp.pi * x),
            lambda x: 4 * (x - 0.5) ** 2,
            lambda x: jnp.exp(2 * x) / 3,
            lambda x: 2 * jnp.abs(x - 0.5),
        ),
        noise=NOISE,
        bad_errors=(4.5, NOISE),
        bandwidth=(0.12, 0.25, 0.25, 0.2),
    ),
}


def estimate(
    design: ContaminationDesign, method: str, loss: str, sample: simulation.Sample
) -> dict[str, Array]:
    """The error of the fitted function over the unit cube, split into a level and one curve for each term."""
    grid, fit = jnp.tile(GRID[:, None], len(design.curves)), design.fit(sample, method, loss=loss, **STOPPING)
    curves = fit.predict_components(grid) - design.components(grid)
    level, curves = fit.intercept + curves.mean(axis=0).sum(), curves - curves.mean(axis=0)
    total = level**2 + jnp.mean(curves**2, axis=0).sum()
    broken = ~(total < design.noise**2)
    return {"level": level, "curves": curves, "ise": total, "broken": broken, "converged": fit.converged}


def summarise(results: Results) -> dict[str, float]:
    """One row of the table, from the replicates at one level of contamination."""
    by_term = simulation.integrated_squared_error(results, "curves", 0)
    tables = {
        "ise": simulation.average(results, "ise"),
        "bias": simulation.bias(results, "level", 0),
        "broken": simulation.average(results, "broken"),
    } | {f"ise_x{term + 1}": by_term.iloc[[term]] for term in by_term.index}
    row = {"failed": simulation.failed(results).sum(), "median_ise": np.median(results["ise"])}
    for name, table in tables.items():
        row[name], row[f"{name}_se"] = table.iloc[0, :2]
    return row


def run(replicates: int, folder: Path) -> pd.DataFrame:
    rows = []
    for (name, design), method, loss in product(DESIGNS.items(), METHODS, LOSSES):
        click.echo(f"{name}, {method}, {loss}", err=True)
        with warnings.catch_warnings(action="ignore", category=simulation.FailedReplicatesWarning):
            results = jaxrbf.simulate(  # the table counts the failures, for each level of contamination
                design.draw,
                partial(estimate, design, method, loss),
                replicates,
                out=folder / f"{name}-{method}-{loss}",
                sweep=np.array(PERCENTS) / 100,
            )
        for percent, at_percent in zip(PERCENTS, simulation.by_value(results), strict=True):
            labels = {"design": name, "method": method, "loss": loss, "percent": percent}
            rows.append(labels | summarise(at_percent))
    return pd.DataFrame(rows)


def report(table: pd.DataFrame) -> None:
    header = [*FIT, *(f"{percent}%" for percent in PERCENTS)]
    fits = table.groupby(FIT, sort=False)
    for column, title in [
        ("ise", "Mean integrated squared error"),
        ("bias", "Bias of the fitted function's level"),
    ]:
        print(f"{title} (Monte Carlo standard error)\n")
        cells = table[column].map("{:.3g}".format) + table[f"{column}_se"].map(" ({:.2g})".format)
        print_table(header, ([*fit, *cells[rows.index]] for fit, rows in fits))

    print("Share of fits that broke down: their root mean squared error is above the noise\n")
    print_table(header, ([*fit, *rows["broken"]] for fit, rows in fits))

    def onset(rows: pd.DataFrame, share: float) -> str:
        beyond = rows["percent"][rows["broken"] > share]
        return f"{beyond.min()}%" if len(beyond) else f"above {PERCENTS[-1]}%"

    clean = table[table["percent"] == 0].set_index(FIT)["ise"]
    print_table(
        [*FIT, "clean error / squared loss's", "over 5% break at", "over half break at", "failed fits"],
        (
            [*fit, clean[fit] / clean[*fit[:2], "squared"], onset(rows, 0.05), onset(rows, 0.5), failed]
            for (fit, rows), failed in zip(fits, fits["failed"].sum(), strict=True)
        ),
    )


def breakdown_curves(table: pd.DataFrame) -> Figure:
    labels = {
        "ise": "mean integrated squared error",
        "bias": "bias of the level",
        "broken": "share of fits that broke down",
    }
    figure, axes = canvas.panels(len(DESIGNS) * len(labels), columns=len(labels))
    for panel, (design, column) in zip(axes, product(DESIGNS, labels), strict=True):
        for (method, loss), rows in table[table["design"] == design].groupby(FIT[1:], sort=False):
            style = {"color": LOSSES[loss], "linestyle": METHODS[method], "label": f"{method}, {loss}"}
            panel.errorbar(rows["percent"], rows[column], rows[f"{column}_se"], elinewidth=0.6, **style)
        panel.set(title=design.replace("_", " "), xlabel="contamination (%)", ylabel=labels[column])
        panel.set_yscale("log" if column == "ise" else "linear")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


@click.command(help=__doc__)
@click.option("--replicates", type=click.IntRange(min=2), default=500, show_default=True)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results/contamination")
def main(replicates: int, out: Path) -> None:
    table = run(replicates, out / "studies")
    report(table)
    table.to_csv(out / "table.csv", index=False)
    canvas.save_figure(breakdown_curves(table), out / "breakdown.png")
    print(f"Wrote table.csv and breakdown.png in {out}")


if __name__ == "__main__":
    main()
