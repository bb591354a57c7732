"""The analysis of New York's air quality by Martinez and Salibian-Barrera (JOSS 2021), with its four figures.

    python -m experiments.airquality

Both the robust and the classical fit choose their bandwidths by leave-one-out over 216 candidates.
"""

from pathlib import Path

import click

import jaxrbf
from jaxrbf import plots

COLUMNS = ["Solar.R", "Wind", "Temp", "Ozone"]
FORMULA = "Ozone ~ Solar.R + Wind + Temp"


@click.command(help=__doc__)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results/airquality")
def main(out: Path) -> None:
    data = jaxrbf.datasets.airquality()
    robust = jaxrbf.fit(FORMULA, data, method="rbf", bandwidth="loo")
    classical = jaxrbf.fit(FORMULA, data, method="rbf", bandwidth="loo", loss="squared")
    outliers = robust.outliers(rule="boxplot")
    cleaned = jaxrbf.fit(FORMULA, data.drop(outliers.index), method="rbf", bandwidth="loo", loss="squared")

    print(f"ROBUST FIT\n{robust.summary()}\n\nOutliers by the boxplot rule\n{outliers.round(2)}\n")
    print(
        f"CLASSICAL FIT\n{classical.summary()}\n\nCLASSICAL FIT WITHOUT THE OUTLIERS\n{cleaned.summary()}\n"
    )

    figures = {
        "pairs": plots.pairs(data.loc[robust.rows_, COLUMNS], outliers),
        "robust_and_classical": robust.plot(classical, labels=("robust", "classical"), rule="boxplot"),
        "residuals": plots.diagnostics(robust, rule="boxplot"),
        "without_outliers": robust.plot(
            cleaned, labels=("robust, all rows", "classical, without the outliers"), rule="boxplot"
        ),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        plots.save_figure(figure, out / f"{name}.png")
    print(f"Wrote {len(figures)} figures in {out}")


if __name__ == "__main__":
    main()
