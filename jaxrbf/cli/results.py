"""A command's report, and the --out folder that holds it with some tables and one figure."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_OUTLIERS_SHOWN = 10


def output_options(contents: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add --out, a folder for these contents, and --json."""
    out = click.option(
        "--out", type=click.Path(file_okay=False, path_type=Path), help=f"Folder for {contents}."
    )
    as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    return lambda command: out(as_json(command))


def with_outliers(summary: str, outliers: "pd.DataFrame") -> str:
    """The summary, and under it the first of the outliers, which come worst first."""
    if outliers.empty:
        return summary
    heading = f"The worst {_OUTLIERS_SHOWN} outliers" if len(outliers) > _OUTLIERS_SHOWN else "Outliers"
    rows = outliers[:_OUTLIERS_SHOWN].reset_index().to_string(index=False, float_format="{:.5g}".format)
    return f"{summary}\n\n{heading}\n{rows}"


def check_folder(out: Path | None, names: Sequence[str], source: str) -> None:
    """Before the fit, refuse a folder in which the results would replace the data."""
    from jaxrbf.data.tables import refuse_overwrite

    if out is not None:
        refuse_overwrite([out / name for name in names], [source])


def write_results(
    out: Path,
    names: Sequence[str],
    report: str,
    tables: Sequence["pd.DataFrame"],
    plot: Callable[[], "Figure"],
) -> None:
    """`names` are the files of the report, the tables and the figure, in that order."""
    import matplotlib

    matplotlib.use("Agg")
    from jaxrbf.data.tables import write_csv
    from jaxrbf.plots.canvas import save_figure
    from jaxrbf.runtime.atomic import atomic_write

    out.mkdir(parents=True, exist_ok=True)
    with atomic_write(out / names[0]) as file:
        file.write(f"{report}\n".encode())
    for name, table in zip(names[1:-1], tables, strict=True):
        write_csv(table.reset_index(), out / name)
    save_figure(plot(), out / names[-1])
    click.echo(f"Wrote {', '.join(names)} in {out}", err=True)
