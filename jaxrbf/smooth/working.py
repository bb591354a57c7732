"""The rows under an estimate: their working residuals and weights. Only `weigh` makes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.runtime.blocks import over_blocks
from jaxrbf.smooth.algebra.interpolation import Places
from jaxrbf.smooth.algebra.tables import bin_all, read_all

if TYPE_CHECKING:
    from jaxrbf.smooth.families.family import Family


class Batch(NamedTuple):
    """Some rows, placed in each block's table."""

    y: Float[Array, "rows"]  # the response on the scale of the link, in standard units
    count: Float[Array, "rows"]  # type: ignore[assignment]
    mass: Float[Array, "rows"]  # count / prob
    places: tuple
    observed: Any  # what else the family needs of the rows
    by_warp: Places | None = None  # the first block's places under each warp, while there is a choice


class Noise(NamedTuple):
    """What rows are standardised by: scale x factor + inflation."""

    scale: Array
    factor: Float[Array, "rows"]  # from the dispersion model
    inflation: Float[Array, "rows"]  # where there is lack of fit

    @classmethod
    def at(cls, places: Places, scale: Array, log_noise: Array, limits: Array, inflation: Array) -> "Noise":
        xp, places = backend(inflation).xp, places.within()
        factor = xp.exp(places.read(log_noise).clip(*limits))
        return cls(scale, factor, xp.maximum(places.each(inflation), 0).sum(axis=0))

    @classmethod
    def constant(cls, scale: Array, like: Float[Array, "rows"]) -> "Noise":
        xp = backend(like).xp
        return cls(scale, *(xp.broadcast_to(xp.asarray(value, like.dtype), like.shape) for value in (1, 0)))

    @property
    def total(self) -> Float[Array, "rows"]:
        return self.scale * self.factor + self.inflation


class Estimate(NamedTuple):
    """A fit, as a pass over the rows reads it."""

    family: "Family"
    tables: tuple[Array, ...]  # of each block
    scale: Float[Array, ""]
    log_noise: Float[Array, "terms nodes"]  # of a row's noise over the typical one
    noise_limits: Float[Array, "2"]  # of its sum over the terms
    inflation: Float[Array, "terms nodes"]
    is_uneven: Bool[Array, ""]  # `log_noise` or `inflation` is not 0


@dataclass(frozen=True)
class Working:
    """The quantities of iteratively reweighted least squares, for each row. A family makes them.

    The answers here are those for a response that is the fitted value plus an error.
    """

    batch: Batch
    estimate: Estimate
    fitted: Array
    residual: Array  # the working residual, whose slope in the fitted value is -1 on average
    distance: Array  # from the fit, such that over `deviation` it is about normal
    deviation: Array  # the row's standard deviation
    inflation: Array
    standardised: Array  # u = distance / (deviation + inflation)
    information: Array  # about mass x (scale / deviation)^2
    weight: Array  # the robustness weight, psi(u) / u

    @property
    def score(self) -> Array:
        return self.information * self.weight * self.residual

    @property
    def psi(self) -> Array:
        return self.weight * self.standardised

    @property
    def curvature(self) -> Array:
        """Minus the slope of the score in the fitted value, over the information."""
        return self.estimate.family.loss.curvature(self.standardised)

    @property
    def variance_ratio(self) -> Any:
        """The row's variance over what its information implies."""
        return 1

    @property
    def efficiency(self) -> Any:
        """The share of the information that `information` has already given up to the weights."""
        return 1

    def binned(self, values: Float[Array, "rows"]) -> tuple[Array, ...]:
        return bin_all(self.batch.places, self.estimate.tables, values)

    def restandardised(self, u: Array) -> Self:
        return replace(self, standardised=u, weight=self.estimate.family.loss.weight(u))

    def standardised_after(self, moves: Float[Array, "moves rows"]) -> Float[Array, "moves rows"]:
        """If the fit rose by so much."""
        return (self.residual - moves) / (self.deviation + self.inflation)

    def step_limit(self, change: Float[Array, "rows"]) -> Any:
        """The share of this change of the fitted values over which the information holds."""
        return 1


def weigh(batch: Batch, estimate: Estimate) -> Working:
    fitted = read_all(batch.places, estimate.tables)
    tables = estimate.log_noise, estimate.noise_limits, estimate.inflation
    ops = backend(fitted)
    noise = ops.cond(
        estimate.is_uneven,
        lambda: Noise.at(batch.places[0], estimate.scale, *tables)[1:],
        lambda: (ops.for_every_row(1, fitted), ops.for_every_row(0, fitted)),
    )
    return estimate.family.working(batch, estimate, fitted, Noise(estimate.scale, *noise))


class WeighedRows(NamedTuple):
    """All the rows under one estimate. Only the subsample's working quantities are kept."""

    working: Working
    batches: list[Batch]  # none, if the subsample is all of the rows

    def total(self, sums: Callable[..., Any], *arguments: Any) -> Any:
        """Add up `sums(working, *arguments)` over all the rows."""
        if not self.batches:
            return sums(self.working, *arguments)
        return over_blocks(_weighed, self.batches, self.working.estimate, *arguments, sums=sums)


def _weighed(batch: Batch, estimate: Estimate, *arguments: Any, sums: Callable[..., Any]) -> Any:
    return sums(weigh(batch, estimate), *arguments)
