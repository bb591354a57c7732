"""The one place that picks a method."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxrbf.core import rbf, smooth
from jaxrbf.core.problem import Rows, Settings, Solution


class Method(NamedTuple):
    # (rows, bandwidth or None for automatic, scale or None to estimate it, settings)
    solve: Callable[[Rows, Array | None, Array | None, Settings], Solution]


METHODS = {"smooth": Method(smooth.solve), "rbf": Method(rbf.solve)}
