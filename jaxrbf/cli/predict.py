"""`jaxrbf predict`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jaxrbf.cli.data import read_data, reading_options

if TYPE_CHECKING:
    from jaxrbf.data.tables import Reading


@click.command()
@click.argument("model_file", metavar="MODEL", type=click.Path(exists=True, path_type=Path))
@click.argument("data")
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="Coverage of the prediction interval.",
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="CSV file.  [default: print]")
@reading_options
def predict(model_file: Path, data: str, level: float, out: Path | None, reading: "Reading") -> None:
    """Predict every row of a table from a saved model.

    MODEL is a model file, or the folder that `jaxrbf fit --out` wrote. The output is DATA with three more
    columns, prediction, lower and upper, which are empty where a covariate is missing or a level unseen.
    """
    from jaxrbf.data.tables import refuse_overwrite, spreadsheet_safe, usual_separator, write_csv

    model_file = model_file / "model.jaxrbf" if model_file.is_dir() else model_file
    if out is not None:
        refuse_overwrite([out], [model_file, data])
        if out.suffix.lower() not in (".csv", ".tsv", ".tab", ".txt", ""):
            raise ValueError(f"The output is text, so --out must end in .csv or .tsv, not {out.suffix}.")
    table = read_data(data, reading, verbatim=True)
    from jaxrbf.additive.estimator import load

    model = load(model_file)
    lower, upper = model.predict_interval(table, level).T
    with warnings.catch_warnings(action="ignore"):  # which were just given
        prediction = model.inverse_link(model.predict_link(table))
    for name, values in {"prediction": prediction, "lower": lower, "upper": upper}.items():
        while name in table:
            name += "_"
        table[name] = values
    dialect = {"sep": table.attrs["sep"], "decimal": table.attrs["decimal"] or "."}
    if out is not None and reading.sep is None and usual_separator(out) != usual_separator(Path(data)):
        dialect["sep"] = usual_separator(out)  # from .csv to .tsv, or back
    if out is None:
        click.echo(spreadsheet_safe(table).to_csv(index=False, lineterminator="\n", **dialect), nl=False)
    else:
        write_csv(table, out, **dialect)
