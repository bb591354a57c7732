"""The one place that picks a method."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxrbf.core import rbf, smooth
from jaxrbf.core.problem import Rows, Settings, Solution


class Method(NamedTuple):
    # (rows, bandwidth or None for automatic, scale or None to estimate it, settings)
    solve: Callable[[Rows, Array | None, Array | None, Settings], Solution]
    padded_size: Callable[[int], int]  # rows are padded to a few sizes, since each one compiles anew


METHODS = {
    "smooth": Method(smooth.solve, smooth.padded_size),
    "rbf": Method(rbf.solve, rbf.padded_size),
}
