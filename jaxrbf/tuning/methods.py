"""The one place that picks a method."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jax import Array

from jaxrbf import rbf
from jaxrbf.core import smooth
from jaxrbf.data.problem import Rows, Settings
from jaxrbf.tuning.folds import Refits, Solve, refit_each


class Method(NamedTuple):
    solve: Solve  # (rows, bandwidth or None for automatic, scale or None to estimate it, settings)
    refit: Callable[[Rows, Array, Array, Array | None, Settings], Refits]  # with each fold's counts second
    padded_size: Callable[[int], int]  # rows are padded to a few sizes, since each one compiles anew
    automatic: str  # what bandwidth="auto" stands for
    # Beyond these many rows the work would take hours.
    leave_one_out_rows: int
    search_rows: float


METHODS = {
    "smooth": Method(
        smooth.solve, partial(refit_each, smooth.solve), smooth.padded_size, "auto", 5000, math.inf
    ),
    "rbf": Method(rbf.solve, rbf.refit, rbf.padded_size, "loo", 1000, 5000),
}
