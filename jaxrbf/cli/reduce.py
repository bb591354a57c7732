"""`jaxrbf reduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxrbf.cli.cache import use_compilation_cache
from jaxrbf.cli.complete import read_complete
from jaxrbf.cli.data import reading_options
from jaxrbf.cli.reporting import echo_json
from jaxrbf.cli.results import check_folder, output_options, results_folder

if TYPE_CHECKING:
    from jaxrbf.companions.reduction import IndexRegressor
    from jaxrbf.data.tables import Reading

_FILES = ("summary.txt", "directions.csv", "indices.csv", "link.png")


@click.command()
@click.argument("data")
@click.argument("formula")
@click.option("--method", type=click.Choice(["dame", "sir"]), default="dame", show_default=True)
@click.option("--directions", type=click.IntRange(1), help="How many to keep.  [default: by Li's test]")
@click.option("--slices", type=click.IntRange(2), default=10, show_default=True, help="Of the response.")
@output_options("the plot and tables")
@reading_options
def reduce(
    data: str,
    formula: str,
    method: str,
    directions: int | None,
    slices: int,
    out: Path | None,
    as_json: bool,
    reading: "Reading",
) -> None:
    """Find the directions along which the response changes.

    Also lists the rows whose covariates are outlying, and fits the link, which --out plots.
    DATA is as for 'jaxrbf fit'. FORMULA is like "y ~ a + b + c", or "y ~ ." for all other columns.
    """
    check_folder(out, _FILES, data)
    covariates, response, dropped = read_complete(data, formula, reading)
    use_compilation_cache()
    import pandas as pd

    from jaxrbf.companions.reduction import DAME, SIR, IndexRegressor

    reduction = {"dame": DAME, "sir": SIR}[method](directions or "auto", slices)
    model = IndexRegressor(reduction).fit(covariates, response)
    if as_json:
        counts = {"n_rows": len(response), "n_dropped": dropped, "outliers": response.index[model.outliers_]}
        echo_json({"method": method, **_record(model), **counts})
    else:
        click.echo(model.summary())
    if out is not None:
        from jaxrbf.data.tables import write_csv
        from jaxrbf.plots.canvas import save_figure

        table = model.reduction_.direction_table().rename_axis("term")
        rows = pd.DataFrame(model.indices_, response.index, table.columns)
        rows = rows.assign(observed=model.y_, outlier=model.outliers_)
        with results_folder(out, _FILES, data, model.summary()) as folder:
            write_csv(table.reset_index(), folder / "directions.csv")
            write_csv(rows.reset_index(), folder / "indices.csv")
            save_figure(model.plot(), folder / "link.png")


def _record(model: "IndexRegressor") -> dict[str, Any]:
    reduction = model.reduction_
    return {
        "response": model.response_name_,
        "terms": model.term_names_,
        "n_directions": reduction.n_directions_,
        "directions": reduction.directions_,
        "eigenvalues": reduction.eigenvalues_,
        "test": reduction.test_._asdict(),
        "n_extremes": getattr(model.link_, "n_extremes_", None),
        "extreme_intervals": getattr(model.link_, "extreme_intervals_", None),
    }
