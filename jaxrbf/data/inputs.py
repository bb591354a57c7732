"""From a caller's arrays to the core's rows: checked, centred and cast.

NumPy input is handled in float64 on the host. JAX arrays stay where they are, at their own size.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from importlib import import_module
from operator import or_
from typing import Any

import numpy as np

from jaxrbf.data.design import Design
from jaxrbf.data.options import Options, per_term
from jaxrbf.data.responses import check_response
from jaxrbf.data.sizes import check_size, levels_of, sizes_of
from jaxrbf.problem import Controls, Rows, Settings
from jaxrbf.runtime.backends import backend, is_jax, is_traced
from jaxrbf.runtime.blocks import slices, some_rows
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.families.family import Family

_ORIGIN_SAMPLE = 1001


def as_array(values: Any) -> Any:
    return values if is_jax(values) else np.asarray(values)


@dataclass(frozen=True)
class Problem:
    """Data ready for the core. `rows` holds x and y less their origins."""

    rows: Rows
    missing: Any  # where x was NaN, or None if it never was
    size: int  # rows before padding
    x_origin: np.ndarray  # 2 x terms: float32 parts whose sum is exact, whatever precision stores them
    y_origin: float
    options: Options
    design: Design
    levels: dict[int, int]  # of each factor

    @cached_property
    def controls(self) -> Controls:
        return self.options.controls(self.rows.y.dtype)

    def settings(self, bandwidth_given: bool) -> Settings:
        rows = self.size if is_traced(self.rows.count) else int(np.count_nonzero(self.rows.count))
        sizes = sizes_of(self.design, self.levels, rows, self.options.resolution, bandwidth_given)
        return self.options.settings(self.design, bandwidth_given, sizes)

    def with_options(self, **changes: Any) -> "Problem":
        return replace(self, options=replace(self.options, **changes))

    def padded(self, size: int) -> "Problem":
        """With rows of count 0 up to this size, since every shape compiles anew. JAX's arrays keep theirs."""
        if not isinstance(self.rows.x, np.ndarray) or not (more := size - len(self.rows.x)):
            return self

        def pad(values: Any, fill: int = 0) -> Any:
            if values is None:
                return None
            widths = [(0, more), (0, 0)][: values.ndim]
            return backend(values).xp.pad(values, widths, constant_values=fill)

        rows = Rows(*map(pad, self.rows, (0, int(not self.options.is_gaussian), 0, 1, 1)))
        return replace(self, rows=rows, missing=None if self.missing is None else pad(self.missing))

    def bandwidth(self, bandwidth: Any) -> Any:
        """One checked half-width per term, in the rows' precision."""
        terms, dtype = self.rows.x.shape[1], self.rows.x.dtype
        if is_traced(bandwidth):
            xp = import_module("jax.numpy")
            bandwidth = self.design.padded(xp.asarray(bandwidth, dtype))
            per_term("bandwidth", np.ones(bandwidth.shape), terms)
            return xp.broadcast_to(xp.where(_is_positive(bandwidth), bandwidth, np.nan), (terms,))
        values = per_term("bandwidth", self.design.padded(bandwidth), terms)
        if not np.all(_is_positive(values)):
            raise ValueError(f"Every bandwidth must be a positive number, but they are {values.tolist()}.")
        return values.astype(dtype)


def prepare(x: Any, y: Any, options: Options, sample_weight: Any, prob: Any, dtype: Any) -> Problem:
    """Rows with a NaN in x or y get count 0."""
    x, y = as_array(x), as_array(y)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or y.shape != x.shape[:1] or 0 in x.shape:
        raise ValueError(f"x must be rows x terms and y one value per row, not {x.shape} and {y.shape}.")
    size, design = len(x), options.design(x.shape[1])
    count = _row_values("sample_weight", sample_weight, size, "at least 0", _is_weight)
    prob = _row_values("prob", prob, size, "above 0 and at most 1", _is_chance)
    levels = {j: levels_of(part, x) for j, part in enumerate(design.parts) if part.traits.has_levels}
    check_size(design, levels)
    unchecked, x = is_traced(x), design.inputs(x)

    x_origin = _float32_parts(
        _origin(x) * [not (p.traits.has_levels or p.traits.is_offset or p.period) for p in design.parts]
    )
    y_origin = float(_origin(y)) if options.is_gaussian else 0.0
    if not options.is_gaussian and not is_traced((y, count)):
        check_response(
            options.family, np.asarray(y), None if count is None else np.asarray(count), "y", range(size)
        )
    ones = np.broadcast_to(np.ones((), dtype), size)
    rows = Rows(
        x=_shifted("x", x, x_origin.sum(axis=0, dtype=np.float64), dtype),
        y=_shifted("y", y, y_origin, dtype),
        count=ones if count is None else count.astype(dtype),
        prob=ones if prob is None else prob.astype(dtype),
    )
    refused = _refused(rows, options, levels if unchecked else {})
    rows, missing = _complete(rows)
    factors = tuple((j, size) for j, size in levels.items() if design.parts[j].is_fixed)
    if factors and is_traced(count):
        from jaxrbf.runtime.compiled import compiled  # which imports JAX

        rows = rows._replace(count=compiled(_without_empty_levels, rows.x, rows.count, factors=factors))
    rows = rows if options.is_gaussian else _of_family(rows, options.family_class)
    if refused is not False:
        rows = rows._replace(prob=backend(refused).xp.where(refused, np.nan, rows.prob))
    return Problem(rows, missing, size, x_origin, y_origin, options, design, levels)


def centred(x: Any, design: Design, origin: Any, dtype: Any) -> Any:
    """New points as a fit's core reads them, with no precision lost before the cast."""
    x = as_array(x)
    x = x[:, None] if x.ndim == 1 and design.width == 1 else x
    if x.ndim != 2 or x.shape[1] != design.width:
        raise ValueError(f"x must be points x {design.width} columns, not {x.shape}.")
    x = design.inputs(x)
    if isinstance(x, np.ndarray) and not is_traced(origin):
        return (x - np.asarray(origin, np.float64).sum(axis=0)).astype(dtype)
    return (x - origin[0] - origin[1]).astype(dtype)


def _is_positive(values: Any) -> Any:
    return (values > 0) & (values < np.inf)


def _is_weight(values: Any) -> Any:
    return (values >= 0) & (values < np.inf)


def _is_chance(values: Any) -> Any:
    return (values > 0) & (values <= 1)


def _row_values(name: str, values: Any, size: int, rule: str, allowed: Any) -> Any:
    if values is None:
        return None
    values = as_array(values)
    if values.shape != (size,):
        raise ValueError(f"{name} must have one value for each of the {size} rows, not shape {values.shape}.")
    if not is_traced(values) and not (good := allowed(np.asarray(values))).all():
        row = int(np.argmin(good))
        raise ValueError(f"{name} must be {rule}, but it is {values[row]} in row {row}.")
    return values


def _origin(values: Any) -> np.ndarray:
    """Any typical value will do, so take the median of a few rows."""
    if not isinstance(values, np.ndarray):
        return np.zeros(values.shape[1:])
    sample = np.sort(values[some_rows(len(values), _ORIGIN_SAMPLE)].astype(np.float64), axis=0)
    middle = np.count_nonzero(~np.isnan(sample), axis=0, keepdims=True) // 2
    return np.nan_to_num(np.take_along_axis(sample, middle, axis=0)[0], posinf=0, neginf=0)


def _float32_parts(values: np.ndarray) -> np.ndarray:
    values = np.where(np.abs(values) < np.finfo(np.float32).max, values, 0)
    high = values.astype(np.float32)
    return np.stack([high, (values - high).astype(np.float32)])


def _shifted(name: str, values: Any, origin: Any, dtype: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values.astype(dtype)
    if (infinite := np.isinf(values)).any():
        row, *column = np.argwhere(infinite)[0]
        raise ValueError(f"{name} is infinite in row {row}" + "".join(f", column {j}" for j in column) + ".")
    out = np.empty(values.shape, dtype, order="F")  # the fit reads column by column
    largest = np.finfo(dtype).max / 1e6  # so that a wild value stays wild in float32, and finite

    def shift(part: slice) -> None:
        with np.errstate(over="ignore"):
            out[part] = np.subtract(values[part], origin, dtype=np.float64).clip(-largest, largest)

    in_threads(shift, slices(len(values), values[0].size))
    return out


def _complete(rows: Rows) -> tuple[Rows, Any]:
    xp = backend(rows.y if isinstance(rows.x, np.ndarray) else rows.x).xp
    if xp is np and not (np.isnan(rows.x).any() or np.isnan(rows.y).any()):
        return rows, None
    missing = ~xp.isfinite(rows.x)
    whole = ~missing.any(axis=1) & xp.isfinite(rows.y)
    x, y = xp.where(missing, 0, rows.x), xp.where(whole, rows.y, 0)
    return rows._replace(x=x, y=y, count=rows.count * whole), missing


def _without_empty_levels(x: Any, count: Any, factors: tuple[tuple[int, int], ...]) -> Any:
    """The same counts, with no derivative in a level of no rows: the fit jumps as it gains an effect."""
    ops, kept = backend(count), True
    for term, size in factors:
        code = x[:, term].clip(0, size - 1).astype(ops.INDEX)
        kept &= ops.take(ops.bin_sums(code, [count], size)[0], code) > 0
    return count * kept


def _of_family(rows: Rows, family: type[Family]) -> Rows:
    """The weights of shares are their trials. A row of count 0 may have any y, and every family takes 1."""
    used = rows.count > 0
    rows = rows._replace(y=backend(rows.y).xp.where(family.admits(rows.y), rows.y, 1))
    if not family.has_trials:
        return rows
    xp = backend(rows.count if is_jax(rows.count) else rows.y).xp
    trials = xp.where(used & (used & (rows.y * (1 - rows.y) > 0)).any(), rows.count, 1)
    return rows._replace(count=rows.count / trials, trials=trials)


def _refused(rows: Rows, options: Options, levels: dict[int, int]) -> Any:
    """Whether a traced value is one for which a plain call raises. That makes the whole fit NaN instead."""
    numbers = options.tuning, options.scale, options.tol
    checks: list[Any] = [
        (_is_weight, rows.count),
        (_is_chance, rows.prob),
        *((_is_positive, number) for number in numbers),
    ]
    checks.append((lambda steps: (steps >= 1) & (steps % 1 == 0), options.max_iter))
    faults = [~allowed(values) for allowed, values in checks if is_traced(values)]
    faults += [(rows.x[:, term] < 0) | (rows.x[:, term] >= size) for term, size in levels.items()]
    if not options.is_gaussian and is_traced((rows.y, rows.count)):
        used = (rows.count > 0) & (abs(rows.y) < np.inf) & (abs(rows.x) < np.inf).all(axis=1)
        faults.append(used & ~options.family_class.admits(rows.y))
    return reduce(or_, (fault.any() for fault in faults), False)
