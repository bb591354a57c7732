"""What both methods take and what both return."""

from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array


class Rows(NamedTuple):
    """The data, all finite. A row with count 0 is padding or held out, and has no say in a fit."""

    x: Float[Array, "rows terms"]  # a factor's column holds the codes 0, 1, ...
    y: Float[Array, "rows"]
    count: Float[Array, "rows"]  # type: ignore[assignment]  # sample weights
    prob: Float[Array, "rows"]  # the chance that the response was observed
    trials: Float[Array, "rows"] | None = None  # of which a binomial response is the share


class Role(NamedTuple):
    """What the core knows of a term."""

    kind: str
    period: float = 0.0
    sides: tuple[int, ...] = ()  # an interaction's, among the terms
    hidden: bool = False  # it is only such a side, and has no main effect


class Settings(NamedTuple):
    """The choices that shape a compiled program. Hashable, so a static argument of `jit`."""

    method: str
    loss: str
    family: str
    roles: tuple[Role, ...]
    degree: tuple[int, ...] | None  # None: chosen with the bandwidths
    warp: tuple[float, ...] | None  # likewise
    sizes: tuple[int, ...]  # each term's levels, or its functions along a number; for method="smooth"
    knots: tuple[int, ...] | None = None  # at least each term's distinct values, if known; for method="rbf"


class Controls(NamedTuple):
    """The choices that are only numbers, so that changing one compiles nothing."""

    scale: Float[Array, ""] | None  # None: estimated
    noise: Bool[Array, ""] | None  # whether it varies untested; None: it is constant
    tuning: Float[Array, ""]
    mean_curvature: Float[Array, ""]  # E psi', by which a bandwidth means the same under every loss
    tol: Float[Array, ""]
    max_iter: Int[Array, ""]
    most_functions: Float[Array, ""]  # to which the caller will enlarge a curve's basis; 0 if it will not


class Curves(Protocol):
    """A pytree of arrays that is enough to evaluate the fitted curves."""

    @property
    def family(self) -> Any:
        """With its estimates."""

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        """The centred curves at x; NaN where one is not defined."""

    def noise(self, x: Float[Array, "points terms"], scale: Array) -> Any:
        """The `Noise` by which a row at each point is standardised, given the typical scale."""


OfMethod = TypeVar("OfMethod", bound=Curves, covariant=True)


class Solution(NamedTuple, Generic[OfMethod]):
    intercept: Float[Array, ""]
    curves: OfMethod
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
