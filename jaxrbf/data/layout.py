"""What the first lines of a file show: its separator, where its header is, and its decimal mark."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from jaxrbf.data.cells import is_value

HEAD = 100  # lines in which the header is sought
_SEPARATORS = ",|;\t"
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")


def split(lines: Sequence[str], sep: str) -> list[list[str]]:
    text = "\n".join(lines)[: csv.field_size_limit()]
    rows = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def find_separator(lines: Sequence[str], usual: str) -> str:
    """Of those that split a header, the one that the most rows share."""
    lines = lines[:HEAD]
    rows = split(lines, usual)
    header = find_header(rows)
    if all(
        sep not in "".join(lines if header is None else rows[header]) for sep in _SEPARATORS if sep != usual
    ):
        return usual
    # Quoted text, the commas of 1,5;2,5 and the upper half, where titles are, do not count.
    bare = re.sub(r'"[^"]*"', "text", "\n".join(lines)).strip("\n").split("\n")
    bare = [re.sub(r"(?<=\d),(?=\d)", ".", line) if re.search("[;\t|]", line) else line for line in bare]

    def evidence(sep: str) -> tuple[int, ...]:
        rows = split(lines, sep)
        found = find_header(rows)
        width = len(next(filter(any, rows[found:]), []))
        counts = [line.count(sep) for line in bare[len(bare) // 2 :] if sep in line]
        if not counts or width < 2 or (found is None and header is not None):
            return ()
        return len(counts), found is not None, counts.count(width - 1), width

    return max(usual + _SEPARATORS, key=evidence)


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The row that names the columns, if only titles stand above it and a value stands right under it."""
    filled = [(position, row) for position, row in enumerate(rows[:HEAD]) if any(row)]
    widest_title = 0
    for k, ((position, row), (following, under)) in enumerate(pairwise(filled)):
        width, values = sum(map(bool, row)), sum(map(is_value, row))
        if values > 1:  # a row of data, which a line like "Year,2024" need not be
            break
        if k == 0 and not row[0] and width == len(under) - 1:  # over row labels, as pandas and R write
            return position
        set_apart = following == position + 1 and not any(rows[position - 1])
        if not values and (width > widest_title or set_apart) and any(map(is_value, under)):
            columns = list(zip_longest(*(row for _, row in filled[k:])))[1:]  # row labels may have no name
            if all(name or 2 * sum(map(bool, cells)) <= len(cells) for name, *cells in columns):
                return position
        widest_title = max(widest_title, width)
    return None


def find_decimal(rows: Sequence[Sequence[str]]) -> str | None:
    """The mark in numbers such as 1,5 or 0.125, in which it cannot be setting off thousands, if all agree."""
    cells = {cell for row in rows for cell in row}
    marks = {m[1] for m in map(_FRACTION.fullmatch, cells) if m and not _THOUSANDS.fullmatch(m[0])}
    return marks.pop() if len(marks) == 1 else None
