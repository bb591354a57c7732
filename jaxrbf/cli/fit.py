"""`jaxrbf fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxrbf.cli.cache import use_compilation_cache
from jaxrbf.cli.data import read_data, reading_options
from jaxrbf.cli.reporting import echo_json
from jaxrbf.cli.results import check_folder, output_options, results_folder, with_outliers

if TYPE_CHECKING:
    import pandas as pd

    from jaxrbf.additive.estimator import AdditiveRegressor
    from jaxrbf.data.tables import Reading

_TABLES = ("fitted.csv", "outliers.csv", "curves.csv")
_FILES = ("summary.txt", *_TABLES, "curves.png", "diagnostics.png", "pairs.png", "model.jaxrbf")


class PerTerm(click.ParamType):
    """One of a few words, one number, `1,2,3` or `a=1,b=2`."""

    name = "values"

    def __init__(self, *words: str) -> None:
        self.words = words

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in self.words:
            return value
        items = [item.rpartition("=") for item in value.split(",")]
        names = [name.strip() for name, _, _ in items]
        try:
            numbers = [float(number) for _, _, number in items]
        except ValueError:
            numbers = []
        if numbers and all(names) and len(set(names)) == len(names):
            return dict(zip(names, numbers, strict=True))
        if numbers and not any(names):
            return numbers if len(numbers) > 1 else numbers[0]
        self.fail(
            f"{value!r} is not {', '.join(self.words)}, or numbers such as 1,2.5 or a=1,b=2.5.", param, ctx
        )


@click.command()
@click.argument("data")
@click.argument("formula")
@click.option(
    "--method", type=click.Choice(["smooth", "rbf"]), help="rbf is the R package's.  [default: smooth]"
)
@click.option(
    "--family",
    metavar="NAME",
    help="gaussian, binomial, poisson, negative_binomial or gamma. auto is binomial for two values.  "
    "[default: auto]",
)
@click.option("--loss", type=click.Choice(["tukey", "huber", "squared"]), help="[default: tukey]")
@click.option("--bandwidth", type=PerTerm("auto", "loo", "gradient"), help="auto, loo, gradient, or 1,2,3.")
@click.option("--degree", type=PerTerm("auto"), help="auto, or 0 to 3 for all terms or for each.")
@click.option("--warp", type=PerTerm("auto"), help="auto, or 0 to 1 for all terms or for each.")
@click.option("--tuning", type=float, help="The loss's constant.")
@click.option("--scale", type=float, help="The noise's standard deviation, if it is known.")
@click.option("--noise", type=click.Choice(["auto", "constant", "varying"]), help="[default: auto]")
@click.option(
    "--weights", "sample_weight", metavar="COLUMN", help="How many times each row counts; a share's trials."
)
@click.option("--prob", metavar="COLUMN", help="The chance that each response was observed.")
@click.option("--dtype", type=click.Choice(["float64", "float32"]), help="[default: float64]")
@click.option("--max-iter", type=int, help="The most iterations.")
@click.option("--backend", type=click.Choice(["auto", "numpy", "jax"]), help="[default: auto]")
@output_options("plots, tables and model")
@reading_options
def fit(data: str, formula: str, out: Path | None, as_json: bool, reading: "Reading", **options: Any) -> None:
    """Fit a robust additive model, and list its outliers.

    DATA is a CSV, TSV, Parquet or Excel file, or airquality, penguins, quakes or chicks. FORMULA is
    like "y ~ a * b + linear(c) + random(g)", or "y ~ ." for all other columns.
    """
    from jaxrbf.data.formula import parse_formula
    from jaxrbf.data.options import Options

    parse_formula(formula)  # so that a slip shows before a long read
    Options(family=options["family"] or "auto")
    check_folder(out, _FILES, data)
    table = read_data(data, reading)
    if options["method"] == "rbf" or options["backend"] == "jax":
        use_compilation_cache()
    from jaxrbf.additive import estimator

    model = estimator.fit(
        formula, table, **{name: value for name, value in options.items() if value is not None}
    )
    report = with_outliers(model.summary(), model.outliers())
    if as_json:
        echo_json(_record(model))
    else:
        click.echo(report)
    if out is not None:
        with results_folder(out, _FILES, data, report) as folder:
            _write(model, table, folder)


def _record(model: "AdditiveRegressor") -> dict[str, Any]:
    summary = model.summary()
    fitted = ("response", "intercept", "scale", "bandwidth", "degree", "warp", "edf", "r_squared", "deviance")
    counts = ("n_rows", "n_dropped", "n_iter", "converged")
    return {
        "method": model.method,
        "loss": model.loss,
        **{name: getattr(model, f"{name}_") for name in ("family", "dispersion", "flip_chance")},
        "terms": summary.terms.index,
        "kinds": summary.terms["kind"],
        **{name: getattr(model, f"{name}_") for name in fitted + counts},
        "p_value": summary.terms["p_value"],
        "effects": summary.effects.reset_index().to_dict("records"),
        "outliers": model.outliers().index,
    }


def _write(model: "AdditiveRegressor", table: "pd.DataFrame", folder: Path) -> None:
    import pandas as pd

    from jaxrbf import plots
    from jaxrbf.data.tables import write_csv
    from jaxrbf.plots.data import MOST_COLUMNS
    from jaxrbf.smooth.terms.factor import FEW_LEVELS

    if model.method == "smooth":
        model.save(folder / "model.jaxrbf")
    write_csv(model.residual_table().assign(outlier=model.is_outlier()).reset_index(), folder / "fitted.csv")
    write_csv(model.outliers().reset_index(), folder / "outliers.csv")
    curves = {
        term: curve.astype({x: object for x in ("x", "x2") if x in curve})
        for term, curve in model.curves().items()
    }
    write_csv(pd.concat(curves, names=["term"]).reset_index("term"), folder / "curves.csv")
    plots.save_figure(model.plot(), folder / "curves.png")
    plots.save_figure(plots.diagnostics(model), folder / "diagnostics.png")
    shown = [column for column in model.columns_ if len(column.levels) <= FEW_LEVELS] or model.columns_
    kinds = {column.name: column.kind for column in shown[: MOST_COLUMNS - 1]}
    used = table.loc[model.rows_, [*kinds, model.response_]]
    plots.save_figure(
        plots.pairs(
            used, model.outliers(), {**kinds, model.response_: "factor" if model.labels_ else "smooth"}
        ),
        folder / "pairs.png",
    )
