"""From a table's columns to checked numbers. Every message names the column, and the row if there is one."""

import difflib
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxrbf.data.cells import Cells, label

_DAY = pd.Timedelta(days=1)
_NAMES_SHOWN = 12

Unseen = dict[str, list[str]]  # levels, by column


@dataclass(frozen=True)
class Column:
    """How one covariate becomes a number: itself, days since 1970, days, or the index of its level."""

    name: str
    kind: str = "smooth"  # or "linear" or "factor"
    holds: str = "number"  # or "date", "utc" (a date with a time zone), "duration" or "label"
    levels: tuple[str, ...] = ()
    admits_new: bool = False  # an unseen level gets the code after the last
    zone: str = ""  # of dates that have one

    def encode(self, values: pd.Series, unseen: Unseen | None = None) -> np.ndarray:
        """A level that the model has not seen is refused, or else noted in `unseen` and taken for missing."""
        values = _from_arrow(values)
        if self.kind == "factor":
            return self._codes(Cells(values), unseen)
        if self.holds == "number":
            return to_numbers(values)
        if values.isna().all():
            return np.full(len(values), np.nan)
        days, holds = _to_days(values, self.holds)
        if holds != self.holds:
            had = (
                "had a time zone, and now has none"
                if self.holds == "utc"
                else "had no time zone, and now has"
            )
            raise ValueError(f"When the model was fitted, column {self.name!r} {had}.")
        return days

    def decode(self, numbers: np.ndarray) -> Any:
        """The inverse of `encode`."""
        if self.kind == "factor":
            return np.array(self.levels, dtype=object)[numbers.astype(int)]
        if self.holds == "number":
            return numbers
        elapsed = pd.TimedeltaIndex(np.round(numbers * 86400e6).astype("timedelta64[us]"))
        return elapsed if self.holds == "duration" else _epoch(self.holds) + elapsed

    def without_unused_levels(self, codes: np.ndarray) -> tuple["Column", np.ndarray]:
        used = np.bincount(codes.astype(int), minlength=len(self.levels)) > 0
        levels = tuple(level for level, kept in zip(self.levels, used, strict=True) if kept)
        return replace(self, levels=levels), (np.cumsum(used) - 1)[codes.astype(int)]

    def _codes(self, cells: Cells, unseen: Unseen | None = None) -> np.ndarray:
        code: dict[Any, float] = {"": np.nan, **{level: i for i, level in enumerate(self.levels)}}
        decimal = cells.values.attrs.get("decimal") or "."

        def meant(text: str) -> Any:
            """One reader may keep 007, 1,5 or TRUE as text, and another make it 7, 1.5, True or 1."""
            value = _value(text.replace(decimal, "."))
            return {"true": 1.0, "false": 0.0}.get(value, text if isinstance(value, str) else value)

        spellings = Counter(map(meant, self.levels))
        by_value = {meant(level): code[level] for level in self.levels if spellings[meant(level)] == 1}
        codes = np.array([code.get(text, by_value.get(meant(text), -1)) for text in cells.texts], float)
        if (new := codes == -1).any() and not self.admits_new:
            if unseen is None:
                advice = suggest(cells.texts[np.argmax(new)], self.levels, "levels")
                cells.refuse(new, f"is a level that the model has not seen. {advice}")
            unseen[self.name] = list(dict.fromkeys(cells.texts[new]))
        codes[new] = len(self.levels) if self.admits_new else np.nan
        return cells.spread(codes)


def read_column(values: pd.Series, kind: str | None = None) -> tuple[Column, np.ndarray]:
    """Describe and encode a covariate. Without a `kind`, what it holds decides."""
    name, values = str(values.name), _from_arrow(values)
    holds = "label" if kind == "factor" else _holds(values)
    if holds == "label" and kind in (None, "factor"):
        cells = Cells(values)
        declared = kind is not None or isinstance(values.dtype, pd.CategoricalDtype)
        column = Column(name, "factor", "label", _levels(cells, declared))
        return column, column._codes(cells)
    if holds in ("number", "label"):
        return Column(name, kind or "smooth"), to_numbers(values)
    days, holds = _to_days(values, holds)
    zone = getattr(values.dtype, "tz", "")
    # dateutil's zones know only their file, which ends in their name.
    name_of_zone = str(zone).rpartition("zoneinfo/")[2].removesuffix("')")
    return Column(name, kind or "smooth", holds, zone=name_of_zone), days


def to_numbers(values: pd.Series) -> np.ndarray:
    """A column in float64, NaN where it is missing. Anything else that is not a finite number is refused."""
    if values.dtype.kind in "mMc":
        raise ValueError(f"Column {values.name!r} must hold real numbers, not {values.dtype}.")
    if values.dtype.kind in "biuf":
        numbers = values.to_numpy(np.float64, na_value=np.nan)
    else:
        numbers = Cells(values).numbers()
    refuse_infinite(numbers[:, None], [values.name], values.index)
    return numbers


def refuse_infinite(x: np.ndarray, names: Sequence[Any], rows: pd.Index) -> None:
    if (infinite := np.isinf(x)).any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"Column {names[column]!r}, row {rows[row]}: the value is infinite. Correct it or empty it."
        )


def headers(data: Any) -> list[Any]:
    """The labels of a table's columns."""
    if not is_table(data):
        raise TypeError(f"The data must be a DataFrame or a dict of columns, not a {type(data).__name__}.")
    if _is_arrow(data):
        return [name for name in data.column_names if name not in _index_columns(data)]
    return list(data if isinstance(data, Mapping) else data.columns)


def as_frame(data: Any, used: Iterable[Any] | None = None) -> pd.DataFrame:
    """A pandas frame comes back whole. Of any other table, only the `used` columns are touched."""
    if isinstance(data, pd.DataFrame):
        return data
    columns = {name: data[name] for name in (headers(data) if used is None else used)}
    if all(map(pd.api.types.is_scalar, columns.values())):
        return pd.DataFrame([columns])
    index = data.select(_index_columns(data)).to_pandas().index if _is_arrow(data) else None
    return pd.DataFrame({name: _unrounded(values) for name, values in columns.items()}, index)


def is_table(data: Any) -> bool:
    if isinstance(data, Mapping):
        return not hasattr(data, "tocsr")  # one of SciPy's sparse matrices is a dict
    return isinstance(data, pd.DataFrame) or (hasattr(data, "to_pandas") and hasattr(data, "columns"))


def find_columns(names: Sequence[str], labels: Iterable[Any]) -> list[Any]:
    """The label of each named column. Letter case and outer spaces count only where they tell two apart."""
    labels, found = list(labels), []
    exact = defaultdict(list)
    for c in labels:
        exact[str(c)].append(c)
    for name in names:
        matches = exact[name] or [c for c in labels if _folded(c) == _folded(name) and str(c) not in names]
        if not matches:
            raise ValueError(f"There is no column {name!r}. {suggest(name, labels, 'columns')}")
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are named {name!r}: rename all but one.")
        found.append(matches[0])
    if len(set(found)) < len(set(names)):
        raise ValueError(f"Two of the names {list(names)} mean the same column.")
    return found


def suggest(name: str, known: Iterable[Any], noun: str) -> str:
    """A sentence with the nearest known name, or else the first few."""
    by_folded = {_folded(text): str(text) for text in known}
    if nearest := difflib.get_close_matches(_folded(name), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    shown = ", ".join(repr(text[:40]) for text in list(by_folded.values())[:_NAMES_SHOWN])
    return f"The {noun} are {shown}{' and more' if len(by_folded) > _NAMES_SHOWN else ''}."


def _is_arrow(data: Any) -> bool:
    return hasattr(type(data), "column_names")


def _index_columns(table: Any) -> list[str]:
    """Those in which an Arrow table keeps the row labels of a pandas frame."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in table.column_names if name in stored]


def _unrounded(values: Any) -> Any:
    """A column for pandas, which would round long integers to float64 if one of them is missing."""
    if str(getattr(values, "dtype", "")) in ("Int128", "UInt128"):  # of Polars, which Arrow lacks
        values = values.to_list()
    if not (hasattr(values, "to_pandas") or isinstance(values, list | tuple)):
        return values
    converted = values.to_pandas() if hasattr(values, "to_pandas") else pd.Series(values)
    if converted.dtype.kind == "f" and converted.abs().max() >= 2**53:
        cells = pd.Series(values.to_pylist() if hasattr(values, "to_pylist") else list(values), dtype=object)
        if pd.api.types.infer_dtype(cells.dropna()) == "integer":
            return cells.array
    return converted.array


def _folded(name: Any) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def _value(text: str) -> Any:
    for number in (int, float):  # a float would round a long identifier
        with suppress(ValueError):
            return number(text)
    return text.lower() if text.lower() in ("true", "false") else text


def _from_arrow(values: pd.Series) -> pd.Series:
    """Arrow's dates and categories in pandas' own types, which have the methods for them."""
    if not isinstance(values.dtype, pd.ArrowDtype) or values.dtype.kind in "biuf":
        return values
    plain = values.array.__arrow_array__().to_pandas(date_as_object=False)
    plain.index, plain.name, plain.attrs = values.index, values.name, values.attrs
    return plain


def _holds(values: pd.Series) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "label"
    if isinstance(values.dtype, pd.PeriodDtype):
        return "date"
    by_type = {"b": "label", "M": "date", "m": "duration", **dict.fromkeys("iufc", "number")}
    return by_type.get(values.dtype.kind) or Cells(values).meaning()


def _levels(cells: Cells, declared: bool) -> tuple[str, ...]:
    values = cells.values
    present = set(cells.texts) - {""}
    if not declared and len(present) > max(10, len(values) / 2):
        raise ValueError(
            f"Column {values.name!r} has {len(present)} different texts in {len(values)} rows, like an "
            f"identifier. Leave it out, or {cells.how_to_declare()} to fit one effect for each."
        )
    plain = {level: _folded(level).rstrip(".,;") for level in present}
    spellings = Counter(plain.values())
    if alike := sorted(level for level in present if spellings[plain[level]] > 1):
        warnings.warn(
            f"Column {values.name!r} has levels that are spelled almost alike: {alike}.", stacklevel=2
        )
    if isinstance(values.dtype, pd.CategoricalDtype):
        return tuple(level for level in dict.fromkeys(map(label, values.cat.categories)) if level in present)
    return tuple(sorted(present, key=lambda text: (isinstance(v := _value(text), str), v, text)))


def _epoch(holds: str) -> pd.Timestamp:
    return pd.Timestamp("1970-01-01", tz="UTC" if holds == "utc" else None).as_unit("s")


def _to_days(values: pd.Series, holds: str) -> tuple[np.ndarray, str]:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind not in ("Om" if holds == "duration" else "OM") + "U":
        noun = "times" if holds == "duration" else "dates"
        raise ValueError(f"Column {values.name!r} must hold {noun}, as when fitted, not {values.dtype}.")
    if values.dtype.kind in "OU":
        values = Cells(values).durations() if holds == "duration" else Cells(values).dates()
    if holds != "duration":
        holds = "date" if values.dt.tz is None else "utc"
        values = values - _epoch(holds)
    return (values / _DAY).to_numpy(np.float64, na_value=np.nan), holds
