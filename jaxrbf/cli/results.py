"""A command's report, and the --out folder that holds it with the other results."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import pandas as pd

_OUTLIERS_SHOWN = 10
_CHECKSUMS = ".jaxrbf-results"  # by which a later run tells these results from the user's own files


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
    """Before the fit, refuse a folder in which the results would replace the data, or a folder."""
    from jaxrbf.data.tables import refuse_overwrite

    if out is not None:
        refuse_overwrite([out / name for name in names], [source])
        for name in names:
            if (out / name).is_dir():
                raise ValueError(f"{out / name} is a folder, where a file must go: choose another --out.")


@contextmanager
def results_folder(out: Path, names: Sequence[str], source: str, report: str) -> Iterator[Path]:
    """A folder to write in. Its files, with the report under the first name, replace the results in `out`."""
    import matplotlib

    matplotlib.use("Agg")
    from jaxrbf.runtime.atomic import atomic_files, atomic_write

    earlier = [name for name in _unchanged_results(out, Path(source)) if name not in names]
    with atomic_files(out, [*names, *earlier, _CHECKSUMS]) as folder:
        with atomic_write(folder / names[0]) as file:
            file.write(f"{report}\n".encode())
        yield folder
        written = [name for name in names if (folder / name).exists()]
        with atomic_write(folder / _CHECKSUMS) as file:
            file.write("".join(f"{_checksum(folder / name)}  {name}\n" for name in written).encode())
    click.echo(f"Wrote {', '.join(written)} in {out}", err=True)


def _unchanged_results(out: Path, source: Path) -> list[str]:
    """The files that the last run left in `out`, but for those since edited, and the data."""
    if not (out / _CHECKSUMS).is_file():
        return []
    words = (out / _CHECKSUMS).read_text(errors="replace").split()
    files = [path for path in out.iterdir() if path.name in words and path.is_file()]
    return [path.name for path in files if _checksum(path) in words and path.resolve() != source.resolve()]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
