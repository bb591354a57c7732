"""From what a caller passes to `fit` and `predict` to float64 arrays, in a few passes and few copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d

from jaxrbf.data.columns import (
    Column,
    Unseen,
    as_frame,
    find_columns,
    headers,
    is_table,
    read_column,
    refuse_infinite,
    to_numbers,
)
from jaxrbf.data.design import Design
from jaxrbf.data.formula import Atom, Formula, parse_formula
from jaxrbf.data.options import check_kind
from jaxrbf.data.resolving import TermAtoms, columns_of, design_of, resolve
from jaxrbf.data.responses import are_counts, as_two_values, check_response
from jaxrbf.data.transforms import TRANSFORMS
from jaxrbf.runtime.memory import available_memory
from jaxrbf.smooth.terms import KINDS

_FOLD = 256
_COPIES = 5  # of x and y, at the peak of a fit
_TRIFLE = 2**20  # bytes for which asking the system would take longer than the fit
_LOGS = ("log", "log1p")
_READINGS = ("smooth", "linear", "factor")  # a column's own kinds


@dataclass(frozen=True)
class CheckedData:
    """The rows that a fit uses: complete, and of positive weight. `x` may be the caller's own array."""

    response: str
    transform: str  # of the response
    family: str
    outcomes: tuple  # what 0 and 1 stand for in a binomial response
    features: tuple[str, ...]  # the names of all the caller's columns, used or not
    columns: tuple[Column, ...]
    design: Design
    x: np.ndarray
    observed: np.ndarray
    y: np.ndarray  # after the transform
    count: np.ndarray | None
    prob: np.ndarray | None
    labels: pd.Index
    limits: np.ndarray  # 2 x covariates: each covariate's least and greatest value
    dropped: int
    gaps: dict[str, int]  # how many rows each cause would drop by itself

    @property
    def constant(self) -> list[int]:
        """The covariates that have one value. Such an offset is still added."""
        fitted = {j for part in self.design.parts if not part.traits.is_offset for j in part.columns}
        return [j for j in sorted(fitted) if self.limits[0, j] == self.limits[1, j]]


def as_covariates(X: Any) -> pd.DataFrame | np.ndarray:
    """A frame, or a matrix of real numbers. Neither is copied."""
    if is_table(X):
        return as_frame(X)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "iuf"):
        X = check_array(_unmasked(X), dtype=None, ensure_all_finite=False, input_name="X")
    if X.dtype.kind in "iuf":
        return X
    columns = map(list, X.T) if X.dtype == object else X.T  # a list's cells decide its type
    return as_frame(dict(zip(_array_names(X.shape[1]), columns, strict=True)))


def read_sample(
    X: Any,
    y: Any,
    terms: Any,
    sample_weight: Any,
    prob: Any,
    family: str = "gaussian",
    dtype: str = "float64",
) -> CheckedData:
    formula = parse_formula(terms, needs_response=False) if isinstance(terms, str) else None
    transform = formula.transform if formula else ""
    features, columns, x, labels, design = _read_covariates(X, formula or terms, dtype)
    if transform and family not in ("auto", "gaussian"):
        raise ValueError(f"family={family!r} has its own link: leave out the {transform} of the response.")
    family, given = "gaussian" if transform else family, y
    response, y, outcomes = _read_outcomes(given, labels, family)
    count, prob = _per_row("sample_weight", sample_weight, labels), _per_row("prob", prob, labels)
    names, limits = [column.name for column in columns], column_limits(x)
    if not np.isfinite(limits).all():
        refuse_infinite(x, names, labels)
    unusable = {f"no {names[j]}": np.isnan(x[:, j]) for j in np.flatnonzero(np.isnan(limits[0]))}
    unusable = {f"no {response if response not in names else 'response'}": np.isnan(y), **unusable}
    if count is not None:
        _require("sample_weight", count, count >= 0, labels, "at least 0")
        if not count.any():
            raise ValueError("Every sample weight is zero, so there is no row to fit.")
        unusable["weight 0"] = count == 0
    if family != "gaussian" and any(p.traits.is_offset and p.transform in _LOGS for p in design.parts):
        usable = ~np.logical_or.reduce(list(unusable.values()))
        if family == "auto" and (outcomes or pd.api.types.infer_dtype(np.ravel(given)) == "boolean"):
            family = "binomial"
        elif family == "auto" and are_counts(y[usable]):
            family = "poisson"
        if family != "auto":
            unusable["exposure 0"] = _unexposed(design, x, np.where(usable, y, 0), labels)
    gaps = {cause: int(np.count_nonzero(rows)) for cause, rows in unusable.items() if rows.any()}
    size = len(y)
    if gaps:
        used = np.flatnonzero(~np.logical_or.reduce(list(unusable.values())))
        if not len(used):
            raise ValueError(f"None of the {size} rows is complete ({describe_gaps(gaps)}).")
        x, y, labels = x.take(used, axis=0), y[used], labels[used]
        count, prob = (None if values is None else values[used] for values in (count, prob))
    for j, column in enumerate(columns):
        if column.kind == "factor":
            columns[j], x[:, j] = column.without_unused_levels(x[:, j])
    if prob is not None:
        _require("prob", prob, (prob > 0) & (prob <= 1), labels, "above 0 and at most 1")
    if gaps or any(column.kind == "factor" for column in columns):
        limits = column_limits(x)
    design.check(x, labels)
    if transform:
        TRANSFORMS[transform].check(f"{transform}({response})", y, labels)
    observed = y
    if transform:
        y = TRANSFORMS[transform].apply(y)
    elif family in ("auto", "binomial"):
        y, outcomes = (y, outcomes) if outcomes else as_two_values(y, family)
        family = "binomial" if outcomes or family == "binomial" else "gaussian"
    if family != "gaussian":
        check_response(family, y, count, response, labels)
    rows = x, observed, y, count, prob, labels
    return CheckedData(
        response,
        transform,
        family,
        outcomes,
        tuple(features),
        tuple(columns),
        design,
        *rows,
        limits,
        size - len(y),
        gaps,
    )


def _unexposed(design: Design, x: np.ndarray, events: np.ndarray, labels: pd.Index) -> np.ndarray:
    """The rows with an exposure of 0. With no events, they say nothing about a rate."""
    exposures = [part for part in design.parts if part.is_exposure]
    zero = x[:, [part.columns[0] for part in exposures]] == 0
    if (impossible := zero & (events != 0)[:, None]).any():
        row, term = np.argwhere(impossible)[0]
        raise ValueError(
            f"Row {labels[row]} has a response of {events[row]:g} but an exposure of 0 in "
            f"{exposures[term].name}, and there are no events without exposure: correct the row, or drop it."
        )
    return zero.any(axis=1)


def read_columns(
    X: pd.DataFrame | np.ndarray, kinds: Sequence[str | None] | None
) -> tuple[list[Column], np.ndarray, pd.Index]:
    """The columns, their numbers and the rows' labels. An array of numbers comes back as it is, unchecked."""
    names = _names(X)
    kinds = kinds or [None] * len(names)
    if isinstance(X, np.ndarray):
        if "factor" not in kinds:
            columns = [Column(name, kind or "smooth") for name, kind in zip(names, kinds, strict=True)]
            return columns, X, pd.RangeIndex(len(X))
        X = pd.DataFrame(X, columns=names, copy=False)
    read = [read_column(values, kind) for (_, values), kind in zip(X.items(), kinds, strict=True)]
    return [column for column, _ in read], _stack([numbers for _, numbers in read]), X.index


def _read_covariates(
    X: Any, terms: Any, dtype: str
) -> tuple[list[str], list[Column], np.ndarray, pd.Index, Design]:
    """The names of all columns; and those that the terms use, with their numbers, rows' labels and design."""
    X = X if is_table(X) else as_covariates(X)
    labels = _array_names(X.shape[1]) if isinstance(X, np.ndarray) else headers(X)
    features = list(map(str, labels))
    if isinstance(terms, Formula):
        chosen, kinds = resolve(terms, features), []
    else:
        forced = read_kinds(terms, features)
        chosen = [(Atom(name, kind=forced.get(name, "")),) for name in features]
        kinds = [forced.get(name) for name in features]
    used = columns_of(chosen, labels)
    X = X if isinstance(X, np.ndarray) else as_frame(X, used)
    _refuse_empty(X)
    _check_memory(len(X), len(used), dtype)
    if kinds and set(kinds) <= {None, *_READINGS}:
        columns, x, rows = read_columns(X, kinds)
        return features, columns, x, rows, Design.plain(features, [column.kind for column in columns])
    frame = pd.DataFrame(X, columns=labels, copy=False) if isinstance(X, np.ndarray) else X
    return features, *_read_terms(frame, chosen)


def _check_memory(rows: int, terms: int, dtype: str) -> None:
    needed = _COPIES * rows * (terms + 2) * np.dtype(dtype).itemsize
    if needed > _TRIFLE and needed > (available := available_memory()):
        smaller = "fewer rows or columns" + (", or dtype='float32'" if dtype == "float64" else "")
        raise MemoryError(
            f"Fitting {rows:,} rows by {terms} columns needs about {needed / 1e9:,.2f} GB of memory, and "
            f"{available / 1e9:,.2f} GB is free: use {smaller}."
        )


def _read_terms(frame: pd.DataFrame, terms: TermAtoms) -> tuple[list[Column], np.ndarray, pd.Index, Design]:
    """A column that is both a number and a factor is read twice."""
    names = list(map(str, frame.columns))
    read: dict[tuple[str, bool], tuple[Column, np.ndarray]] = {}
    keys = {}
    for atom in dict.fromkeys(atom for term in terms for atom in term):
        traits = KINDS[atom.kind or "smooth"]
        numeric = "linear" if atom.kind == "linear" else "smooth"
        kind = "factor" if traits.has_levels else numeric if atom != Atom(atom.name) else None
        column, numbers = read_column(frame.iloc[:, names.index(atom.name)], kind)
        key = keys[atom] = atom.name, column.kind == "factor"
        admits_new = traits.is_random and (key not in read or read[key][0].admits_new)
        read[key] = replace(column, admits_new=admits_new), numbers
    columns, order = [column for column, _ in read.values()], list(read)
    design = design_of(terms, lambda atom: (order.index(keys[atom]), read[keys[atom]][0]))
    return columns, _stack([numbers for _, numbers in read.values()]), frame.index, design


def _refuse_empty(X: pd.DataFrame | np.ndarray) -> None:
    if 0 in X.shape:
        raise ValueError(f"X has {X.shape[0]} rows and {X.shape[1]} columns, so there is nothing to fit.")


def _names(X: pd.DataFrame | np.ndarray) -> list[str]:
    _refuse_empty(X)
    names = _array_names(X.shape[1]) if isinstance(X, np.ndarray) else [str(name) for name in X.columns]
    if len(set(names)) < len(names):
        find_columns(names, names)  # which refuses, and names the repeated one
    return names


def read_response(y: Any, labels: pd.Index) -> tuple[str, np.ndarray]:
    """Its name, and its numbers with NaN where one is missing."""
    return _read_outcomes(y, labels, "gaussian")[:2]


def _read_outcomes(y: Any, labels: pd.Index, family: str) -> tuple[str, np.ndarray, tuple]:
    """If the family may be the binomial, two texts become 0 and 1, and are returned too."""
    if y is None:
        raise ValueError("AdditiveRegressor requires y to be passed, but the target y is None.")
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    name = "y" if getattr(y, "name", None) is None else str(y.name)
    if not isinstance(y, pd.Series) and not (type(y) is np.ndarray and y.ndim == 1):
        y = column_or_1d(_unmasked(y), warn=True)
    try:
        return name, _numbers(name, y, labels), ()
    except ValueError:
        if family not in ("auto", "binomial") or len(y) != len(labels) or y.dtype.kind not in "OUS":
            raise
        column, codes = read_column(pd.Series(y).set_axis(labels).rename(name), "factor")
        if len(column.levels) == 2:
            return name, codes, column.levels
        if family == "auto" or len(column.levels) < 2:
            raise
    rarest = np.bincount(codes[~np.isnan(codes)].astype(int)).argmin()
    raise ValueError(
        f"family='binomial' takes two labels, but column {name!r} has {len(column.levels)}, such as "
        f"{column.levels[rarest]!r} in row {labels[(codes == rarest).argmax()]}."
    )


def read_points(
    X: pd.DataFrame | np.ndarray,
    columns: Sequence[Column],
    by_name: bool,
    features: Sequence[str] = (),
    unseen: Unseen | None = None,
) -> np.ndarray:
    """New rows, encoded as the fitted ones were. By position, X has the `features`, or else the columns."""
    names = [column.name for column in columns]
    features = list(features) or names
    if by_name and isinstance(X, pd.DataFrame):
        keys = find_columns(names, X)
        return _stack([column.encode(X[key], unseen) for column, key in zip(columns, keys, strict=True)])
    if X.shape[1] != len(features):
        raise ValueError(
            f"X has {X.shape[1]} features, but AdditiveRegressor is expecting "
            f"{len(features)} features as input."
        )
    if (
        isinstance(X, np.ndarray)
        and features == names
        and all(column.holds == "number" for column in columns)
    ):
        refuse_infinite(X, names, pd.RangeIndex(len(X)))
        return X.astype(np.float64, copy=False)
    return read_points(pd.DataFrame(X).set_axis(features, axis=1), columns, by_name=True, unseen=unseen)


def column_limits(x: np.ndarray, skip_nan: bool = False) -> np.ndarray:
    """Minima over maxima. NumPy reduces a few long rows ten times faster than many short ones."""
    folded = len(x) // _FOLD * _FOLD if x.flags.c_contiguous and len(x) > 16 * _FOLD else 0
    limits = []
    for extreme in (np.fmin, np.fmax) if skip_nan else (np.minimum, np.maximum):
        rows = x
        if folded:
            head = extreme.reduce(x[:folded].reshape(-1, _FOLD * x.shape[1]))
            rows = np.concatenate([head.reshape(_FOLD, -1), x[folded:]])
        limits.append(extreme.reduce(rows))
    return np.array(limits, np.float64)


def describe_gaps(gaps: Mapping[str, int]) -> str:
    return ", ".join(f"{rows:,} with {cause}" for cause, rows in gaps.items())


def by_term(parameter: str, values: Mapping, names: Sequence[str]) -> dict[int, Any]:
    """A dict whose keys are columns' names or positions, with positions for keys."""

    def position(key: Any) -> int:
        if isinstance(key, int | np.integer) and str(key) not in names and 0 <= key < len(names):
            return int(key)
        try:
            return names.index(find_columns([str(key)], names)[0])
        except ValueError as error:
            raise ValueError(f"In {parameter}: {error}") from None

    return {position(key): value for key, value in values.items()}


def _unmasked(values: Any) -> Any:
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values


def _array_names(terms: int) -> list[str]:
    return [f"x{j}" for j in range(terms)]


def _stack(columns: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(columns).T  # column by column in memory, which is the faster to fill and to scan


def read_kinds(terms: Any, names: list[str]) -> dict[str, str]:
    """The kinds that `terms` forces, by column, if it is no formula."""
    if terms is None:
        return {}
    if isinstance(terms, list | tuple) and len(terms) == len(names):
        terms = dict(zip(names, terms, strict=True))
    if not isinstance(terms, Mapping):
        raise ValueError(
            f"terms must be a formula's right side, such as 'a * b', or a dict from column to kind, such as "
            f"{{'a': 'linear'}}, not {terms!r}."
        )
    for kind in terms.values():
        check_kind("Each kind in terms", kind)
    return {names[j]: kind for j, kind in by_term("terms", terms, names).items()}


def _per_row(name: str, values: Any, labels: pd.Index) -> np.ndarray | None:
    if values is None:
        return None
    return _numbers(name, values if isinstance(values, pd.Series) else np.asarray(values), labels)


def _numbers(name: str, values: pd.Series | np.ndarray, labels: pd.Index) -> np.ndarray:
    if values.shape != (len(labels),):
        raise ValueError(
            f"{name} must have one value for each of the {len(labels)} rows, not {values.shape}."
        )
    if values.dtype.kind == "f":
        numbers = np.asarray(values, np.float64)
        refuse_infinite(numbers[:, None], [name], labels)
        return numbers
    return to_numbers(pd.Series(values).set_axis(labels).rename(name))


def _require(name: str, values: np.ndarray, good: np.ndarray, labels: pd.Index, rule: str) -> None:
    if not good.all():
        row = np.argmin(good)
        raise ValueError(f"{name} must be {rule}, but it is {values[row]} in row {labels[row]}.")
