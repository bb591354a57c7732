"""`jaxrbf linear`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxrbf.cli.cache import use_compilation_cache
from jaxrbf.cli.complete import read_complete
from jaxrbf.cli.data import reading_options
from jaxrbf.cli.reporting import echo_json
from jaxrbf.cli.results import check_folder, output_options, results_folder, with_outliers

if TYPE_CHECKING:
    from jaxrbf.data.tables import Reading

_FILES = ("summary.txt", "coefficients.csv", "fitted.csv", "fit.png")


@click.command()
@click.argument("data")
@click.argument("formula")
@click.option("--method", type=click.Choice(["mm", "huber"]), help="[default: mm; huber with --threshold]")
@click.option("--threshold", type=float, help="A fixed M for Huber's loss, in the units of the response.")
@click.option("--no-intercept", is_flag=True, help="Fit through the origin.")
@output_options("the plot and tables")
@reading_options
def linear(
    data: str,
    formula: str,
    method: str | None,
    threshold: float | None,
    no_intercept: bool,
    out: Path | None,
    as_json: bool,
    reading: "Reading",
) -> None:
    """Fit a robust linear model, and list its outliers.

    DATA is as for 'jaxrbf fit'. FORMULA is like "y ~ a + b + factor(c)", or "y ~ ." for all other columns.
    """
    check_folder(out, _FILES, data)
    covariates, response, dropped = read_complete(data, formula, reading)
    use_compilation_cache()
    from jaxrbf.companions.linear import RobustLinearRegressor

    method = method or ("mm" if threshold is None else "huber")
    model = RobustLinearRegressor(method, threshold, not no_intercept).fit(covariates, response)
    report = with_outliers(model.summary(), model.outliers())
    if as_json:
        record = {
            "method": method,
            "response": model.response_name_,
            "terms": model.term_names_,
            "intercept": model.intercept_,
            "intercept_se": model.intercept_se_,
            "coef": model.coef_,
            "coef_se": model.coef_se_,
            "scale": model.scale_,
            "n_rows": len(response),
            "n_dropped": dropped,
            "converged": model.converged_,
            "outliers": model.outliers().index,
        }
        echo_json(record)
    else:
        click.echo(report)
    if out is not None:
        from jaxrbf.data.tables import write_csv
        from jaxrbf.plots.canvas import save_figure

        fitted = model.residual_table().assign(outlier=model.is_outlier())
        with results_folder(out, _FILES, data, report) as folder:
            write_csv(model.coefficients().rename_axis("term").reset_index(), folder / "coefficients.csv")
            write_csv(fitted.reset_index(), folder / "fitted.csv")
            save_figure(model.plot(), folder / "fit.png")
