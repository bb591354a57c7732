"""Reading and writing tables. What pandas cannot read is reported with the option that mends it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxrbf.data.cells import MISSING, label
from jaxrbf.data.layout import HEAD, find_decimal, find_header, find_separator, split
from jaxrbf.runtime.atomic import atomic_write

UNNAMED = r"Unnamed: \d+|"  # what pandas calls a column with an empty header
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.input_stream(file, compression="zstd"),
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_UNUSED = "\x1f"  # as a separator it leaves lines whole, and as a decimal mark it leaves fractions as text
_DECIMAL_LINES = 1000  # in which the decimal mark is sought
_ENCODINGS = "Give its encoding, such as --encoding cp1252 (Windows) or --encoding utf-16."
# A spreadsheet runs a cell that starts so, unless it is just a number.
_FORMULA = r"^(?![-+][\d.,]+(?:[eE][-+]?\d+)?$)(?=\s*[-+=@]|[\t\r])"


@dataclass(frozen=True)
class Reading:
    """How a file is written. What is None is found from the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip: int | None = None  # lines above the header
    sheet: str | None = None
    date_format: str | None = None


def usual_separator(path: Path) -> str:
    return "\t" if {".tsv", ".tab"} & {suffix.lower() for suffix in path.suffixes} else ","


def read_table(path: str | Path, reading: Reading | None = None, verbatim: bool = False) -> pd.DataFrame:
    """A CSV, TSV, Parquet or Excel file, its rows numbered from 1.

    With `verbatim`, empty rows stay, and so does the spelling of every cell of a text file.
    `attrs` has the `sep`, `decimal` and `date_format` with which it was read.
    """
    path, reading = Path(path), reading or Reading()
    if reading.decimal is not None and len(reading.decimal) != 1:
        raise ValueError(f"--decimal takes one character, not {reading.decimal!r}.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    suffix = path.suffix.lower()
    read = _read_parquet if suffix in _PARQUET else _read_workbook if suffix in _WORKBOOKS else _read_text
    frame = read(path, reading, verbatim)
    sep = _SEPARATOR_NAMES.get(reading.sep or "", reading.sep or ",")
    attrs = {"sep": sep, "decimal": reading.decimal or ".", "date_format": reading.date_format} | frame.attrs
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    frame.columns = [str(name).strip() for name in frame.columns]
    empty = frame.isna().to_numpy()
    padding = empty.all(axis=0) & frame.columns.str.fullmatch(UNNAMED)
    frame = frame.loc[verbatim | ~empty.all(axis=1), ~padding]
    if frame.empty:
        raise ValueError(f"{path} has no rows under its header.")
    if frame.columns.str.fullmatch(UNNAMED).mean() > 0.5:
        advice = "If the header is further down, pass over the lines above it with --skip LINES."
        warnings.warn(f"Most columns of {path} have no name. {advice}", stacklevel=2)
    for name, values in frame.items():
        inexact = values.dtype.kind in ("fiu" if suffix in _WORKBOOKS else "f")
        if inexact and 2**53 <= values.astype(float).abs().min() < 1e20:
            advice = "If they are identifiers, store them as text, with no decimal mark."
            warnings.warn(f"The numbers in column {name!r} keep only 15 digits. {advice}", stacklevel=2)
    if not verbatim and _ends_in_totals(frame):
        warnings.warn(
            f"Left out row {frame.index[-1]}, which holds the sums of the rows above.", stacklevel=2
        )
        frame = frame[:-1]
    frame.attrs = attrs
    return frame


def write_csv(frame: pd.DataFrame, path: str | Path, **dialect: Any) -> None:
    """Write the columns, not the index, all at once or not at all."""
    safe = spreadsheet_safe(frame)
    texts = [safe.columns, *(values.dropna() for _, values in safe.items() if values.dtype.kind == "O")]
    plain = all(str(text).isascii() for values in texts for text in values.unique())
    with atomic_write(Path(path)) as file:
        # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
        safe.to_csv(file, index=False, encoding="utf-8" if plain else "utf-8-sig", **dialect)


def spreadsheet_safe(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = frame.set_axis([re.sub(_FORMULA, "'", str(name)) for name in frame.columns], axis=1)
    for position, (_, values) in enumerate(frame.items()):
        if values.dtype.kind in "OU":
            cells = pd.Series(list(values), values.index, object)  # astype rounds the integers in lists
            texts = cells.map(lambda cell: re.sub(_FORMULA, "'", str(cell)), "ignore")
            safe.isetitem(position, texts.astype(object))
    return safe


def refuse_overwrite(outputs: Iterable[str | Path], inputs: Iterable[str | Path]) -> None:
    sources = [Path(source) for source in inputs if Path(source).exists()]
    for output in map(Path, outputs):
        if output.exists() and any(output.samefile(source) for source in sources):
            raise ValueError(f"{output} is an input, and would be overwritten: choose another --out.")


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row has a sum and says so, or has two so large that chance cannot explain them."""
    numbers = frame.select_dtypes("number", exclude="timedelta").astype(float)
    above, last = numbers[:-1], numbers.iloc[-1]
    is_sum = (above.sum() - last).abs() < 1e-3 * last.abs()
    named = any(re.fullmatch(r"(?i)(grand )?(totals?|sum):?", label(cell)) for cell in frame.iloc[-1])
    return (named and is_sum.any()) or (is_sum & (last.abs() > 3 * above.abs().max())).sum() >= 2


@contextmanager
def _read_as(path: Path, form: str) -> Iterator[None]:
    """Damage surfaces as any kind of exception, and from Rust as a panic, which is not an Exception."""
    try:
        yield
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:
        cause = "".join(filter(str.isprintable, str(error).partition("\n")[0])) or type(error).__name__
        raise ValueError(f"{path} cannot be read as {form}: {cause}") from None


def _read_parquet(path: Path, reading: Reading, verbatim: bool) -> pd.DataFrame:
    import pandas.core.arrays.arrow.extension_types  # noqa: F401 (which teaches Arrow pandas' periods)
    import pyarrow.parquet as pq

    with _read_as(path, "Parquet"):
        try:
            table = pq.ParquetFile(path, page_checksum_verification=True).read()
        except pa.ArrowNotImplementedError:
            table = _without_arrow_schema(path)
        frame = table.to_pandas(types_mapper=_exact_dtype)
    frame.attrs = {}  # those of whoever wrote the file
    return frame.reset_index() if any(frame.index.names) else frame


def _exact_dtype(arrow: pa.DataType) -> pd.ArrowDtype | None:
    """Arrow's own type where pandas' would fail, or round: integers beside a missing one become floats."""
    kept = pa.types.is_nested(arrow) or arrow in (pa.int64(), pa.uint64(), pa.time64("ns"))
    return pd.ArrowDtype(arrow) if kept else None


def _without_arrow_schema(path: Path) -> pa.Table:
    """Arrow opens no file whose schema names Polars' 128-bit integers. To Parquet they are 16 bytes."""
    import pyarrow.parquet as pq

    hidden = b"other:schema".join(path.read_bytes().rsplit(b"ARROW:schema", 1))
    table = pq.ParquetFile(io.BytesIO(hidden), page_checksum_verification=True).read()
    for position, field in enumerate(table.schema):
        if field.type == pa.binary(16):
            cells = table[position].to_pylist()
            digits = [cell and str(int.from_bytes(cell, "little", signed=True)) for cell in cells]
            table = table.set_column(position, field.name, pa.array(digits, pa.string()))
    warnings.warn(
        f"{path} has a type that Arrow lacks, so it is read in Parquet's own types: 128-bit integers as "
        "signed, durations as plain numbers, and times that have a zone in UTC.",
        stacklevel=4,
    )
    return table


def _read_workbook(path: Path, reading: Reading, verbatim: bool) -> pd.DataFrame:
    with _read_as(path, "a workbook"):
        if zipfile.is_zipfile(path):  # calamine stops short of the checksums
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():
                    raise ValueError(f"its part {damaged} is damaged")
        with pd.ExcelFile(path, engine="calamine") as book:
            sheets = book.sheet_names
            cells = pd.read_excel(
                book, reading.sheet or 0, header=None, dtype=object, keep_default_na=False, na_values=MISSING
            )
    if reading.sheet is None and len(sheets) > 1:
        warnings.warn(f"Read the first of the sheets {sheets}; --sheet picks another.", stacklevel=3)
    skip = reading.skip
    if skip is None:
        head = cells[:HEAD].dropna(axis=1, how="all").map(label, "ignore").fillna("")
        skip = _title_lines(path, head.to_numpy().tolist())
    cells = cells[skip:]
    cells = cells[cells.notna().any(axis=1).cummax()].dropna(axis=1, how="all")
    if cells.empty:
        raise ValueError(f"{path} is empty.")
    return cells[1:].set_axis(_names(cells.iloc[0]), axis=1).infer_objects()


def _unpacked(path: Path) -> bytes:
    """A text file's bytes. Each layer is read to its end, where its checksum is, before any is parsed."""
    content, suffix = path.read_bytes(), path.suffix.lower()
    with _read_as(path, f"a {suffix} file"):
        if suffix in _DECOMPRESSORS:
            content = _DECOMPRESSORS[suffix](io.BytesIO(content)).read()
        if suffix == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(content))
            files = [archive.read(name) for name in archive.namelist() if not name.endswith("/")]
        elif (Path(path.stem).suffix.lower() if suffix in _DECOMPRESSORS else suffix) == ".tar":
            with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tape:
                files = [file.read() for file in map(tape.extractfile, tape) if file]
        else:
            return content
        if len(files) != 1:
            raise ValueError(f"it holds {len(files)} files, and must hold one")
        return files[0]


def _read_text(path: Path, reading: Reading, verbatim: bool) -> pd.DataFrame:
    content = _unpacked(path)

    def read(**options: Any) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if reading.sep == "space" else found.sep,
            encoding=found.encoding,
            skiprows=found.skip,
            skipinitialspace=True,
            keep_default_na=False,
            **options,
        )

    try:
        text = content.decode(reading.encoding)
        if "\0" in text:  # a crash leaves zeros, at which pandas would silently end a cell
            raise UnicodeError
        unended = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]
        del text
        found = _completed(path, content, reading)
        # The header is read by itself because pandas would rename a repeated name.
        header = read(header=None, nrows=1, dtype=str).iloc[0]
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = read(
                index_col=False,
                na_values=MISSING,
                decimal=found.decimal or _UNUSED,
                dtype=str if verbatim else None,
                dtype_backend="numpy_nullable",  # or integers beside a missing one are rounded to floats
                skip_blank_lines=len(header) > 1,  # with one column, a blank line is a missing value
                low_memory=False,
            )
    except UnicodeError:
        raise ValueError(
            f"{path} is not text in {reading.encoding}. {_ENCODINGS} Otherwise it is damaged, encrypted, "
            "or lacks the suffix of its format, such as .gz, .xlsx or .parquet."
        ) from None
    except LookupError:
        raise ValueError(f"There is no encoding {reading.encoding!r}. {_ENCODINGS}") from None
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} is empty.") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        detail = str(error).split("C error: ")[-1].strip()
        if isinstance(error, Warning):
            detail = f"the rows have more fields than the {len(header)} of the header"
        raise ValueError(
            f"{path} is not a table: {detail}. Pass over a title with --skip LINES, give the separator "
            "with --sep, and put quotes around a cell that holds it, such as a number with a comma."
        ) from None
    for name, texts in frame.select_dtypes("string").items():
        frame[name] = texts.mask(texts.isin(MISSING))  # pandas misses those among integers beyond 2**63
    if (
        unended.strip()
        and frame.iloc[-1:, -1].isna().any()
        and unended.count(found.sep or "") < len(header) - 1
    ):
        warnings.warn(f"{path} ends in the middle of a row, and may have been cut short.", stacklevel=3)
    frame.attrs.update(sep=found.sep, decimal=found.decimal)
    return frame.set_axis(_names(header), axis=1)


def _completed(path: Path, content: bytes, reading: Reading) -> Reading:
    """With what a text file shows in place of what was not given. The decimal mark may stay in doubt."""
    lines = pd.read_csv(
        io.BytesIO(content),
        sep=_UNUSED,
        quoting=csv.QUOTE_NONE,
        encoding=reading.encoding,
        names=["line"],
        on_bad_lines="skip",  # only from this sample
        skiprows=reading.skip,
        nrows=_DECIMAL_LINES,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
    )["line"].tolist()
    if reading.sep is None:
        sep = find_separator(lines, usual_separator(path))
    elif len(sep := _SEPARATOR_NAMES.get(reading.sep, reading.sep)) != 1 or sep in '"\r\n':
        raise ValueError(f"--sep takes one character between fields, 'tab' or 'space', not {sep!r}.")
    rows = split(lines, sep)
    title = _title_lines(path, rows) if reading.skip is None and reading.sep != "space" else 0
    decimal = reading.decimal or ("." if sep == "," else find_decimal(rows[title + 1 :]))
    if sep != ";" or reading.sep:  # semicolons come from where 1.234 is often a thousand and more
        decimal = decimal or "."
    return replace(reading, sep=sep, decimal=decimal, skip=reading.skip or title)


def _title_lines(path: Path, rows: list[list[str]]) -> int:
    skip = find_header(rows) or 0
    if title := " ".join(cell for row in rows[:skip] for cell in row if cell):
        warnings.warn(
            f"Took line {skip + 1} of {path} for the header, and passed over {title[:60]!r} above it; "
            "--skip LINES picks another.",
            stacklevel=2,
        )
    return skip


def _names(header: pd.Series) -> list[str]:
    return [f"Unnamed: {i}" if pd.isna(name) or name == "" else str(name) for i, name in enumerate(header)]
