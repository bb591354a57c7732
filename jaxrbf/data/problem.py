"""What both methods take and what both return."""

from typing import NamedTuple, Protocol

from jax import Array
from jaxtyping import Bool, Float, Int


class Rows(NamedTuple):
    """The data, all finite. A row with count 0 is padding or held out, and has no say in a fit."""

    x: Float[Array, "rows terms"]  # a factor's column holds the codes 0, 1, ...
    y: Float[Array, "rows"]
    count: Float[Array, "rows"]  # type: ignore[assignment]  # sample weights
    prob: Float[Array, "rows"]  # the chance that the response was observed
    noise: Float[Array, "rows"]  # each row's scale over the common one; all 1 for method="rbf"


class Settings(NamedTuple):
    """The choices that shape the compiled program. Hashable, so a static argument of `jit`."""

    method: str
    loss: str
    tuning: float
    kinds: tuple[str, ...]  # "smooth", "linear" or "factor" for each term
    degree: tuple[int, ...] | None  # None: chosen with the bandwidths
    warp: tuple[float, ...] | None  # likewise
    resolution: int  # basis functions per curve, for method="smooth"
    tol: float
    max_iter: int
    trusted: tuple[int, ...] = ()  # linear terms that keep their far rows


class Curves(Protocol):
    """A pytree of arrays that is enough to evaluate the fitted curves."""

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        """The centred curves at x; NaN where one is not defined."""


class Solution(NamedTuple):
    intercept: Float[Array, ""]
    curves: Curves
    scale: Float[Array, ""]  # 0 where it collapsed, and then nothing else here has a meaning
    bandwidth: Float[Array, "terms"]
    degree: Int[Array, "terms"]
    warp: Float[Array, "terms"]
    edf: Float[Array, "terms"]  # effective degrees of freedom, without the constant
    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]


class Refits(NamedTuple):
    fitted: Float[Array, "folds rows"]  # NaN where a fit cannot predict a row
    converged: Bool[Array, "folds"]
