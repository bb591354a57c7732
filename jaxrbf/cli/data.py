"""The DATA argument of every command, and the options that say how its file is written."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pandas as pd

    from jaxrbf.data.tables import Reading

_OPTIONS: dict[str, dict[str, Any]] = {
    "sep": {"metavar": "CHAR", "help": "Field separator, or 'tab' or 'space'.  [default: from the file]"},
    "decimal": {"metavar": "CHAR", "help": "Decimal mark.  [default: from the file]"},
    "encoding": {"metavar": "NAME", "default": "utf-8", "show_default": True, "help": "Text encoding."},
    "skip": {
        "metavar": "LINES",
        "type": click.IntRange(0),
        "help": "Lines above the header.  [default: from the file]",
    },
    "sheet": {"metavar": "NAME", "help": "Sheet of a workbook.  [default: the first]"},
    "date_format": {"metavar": "FORMAT", "help": "How dates are written, such as %d/%m/%Y."},
}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and hand them to the command as one argument, `reading`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        from jaxrbf.data.tables import Reading

        reading = Reading(**{name: arguments.pop(name) for name in _OPTIONS})
        command(reading=reading, **arguments)

    decorated: Callable[..., None] = gathered
    for name, settings in reversed(_OPTIONS.items()):
        decorated = click.option("--" + name.replace("_", "-"), **settings)(decorated)
    return decorated


def read_data(source: str, reading: "Reading", verbatim: bool = False) -> "pd.DataFrame":
    """A file, or the bundled data of that name."""
    from jaxrbf import datasets
    from jaxrbf.data.tables import read_table

    if source in datasets.NAMES and not Path(source).is_file():
        return read_table(Path(datasets.__file__).with_name(f"{source}.csv"), verbatim=verbatim)
    return read_table(source, reading, verbatim)
