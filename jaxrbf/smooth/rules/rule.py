"""What a rule is, and the statistics of the rows that it reads."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import shared, shifted
from jaxrbf.smooth.algebra.tables import bin_all
from jaxrbf.smooth.families.dispersion import DispersionModel, noise_sums
from jaxrbf.smooth.rows import PlacedSample, every_warp, under
from jaxrbf.smooth.state import REJECT, Fitting, State
from jaxrbf.smooth.working import WeighedRows, Working

ByWarp = Float[Array, "terms warps nodes"]


class RoundSums(NamedTuple):
    scores: ByWarp
    curves: ByWarp  # each term's curve, times the information
    gram: tuple[ByWarp, ByWarp]  # the diagonal of the nodes' tridiagonal Gram matrix, and what is beside it
    other_scores: tuple[Array, ...]  # of the blocks after the first
    information: Float[Array, ""]
    curvature: Float[Array, ""]
    square: Float[Array, ""]  # the variance of the sum of the scores
    family: Any  # its `choice_sums`
    noise: Any  # `noise_sums`, if there is a dispersion model


class RoundStatistics(NamedTuple):
    """The rows as a round begins, under the last round's fit and warps."""

    fitting: Fitting
    rows: WeighedRows
    sums: RoundSums
    dispersion: DispersionModel

    def scores(self, warp: Int[Array, "terms"]) -> tuple[Array, ...]:
        """Binned into each block's table."""
        return under(self.sums.scores, warp), *self.sums.other_scores


class Rule(ABC):
    """It renews one field of the state in each round, from its first phase until the choices are fixed."""

    field: ClassVar[str]
    first_phase: ClassVar[int] = REJECT  # before that, the residuals are the stiff start's misfit

    @abstractmethod
    def applies(self, fitting: Fitting, state: State) -> bool: ...

    @abstractmethod
    def renewed(self, stats: RoundStatistics, state: State) -> Any: ...

    @abstractmethod
    def has_settled(self, state: State, new: Any) -> Bool[Array, ""]:
        """Whether the new value is near enough to the state's."""


def statistics_of(fitting: Fitting, sample: PlacedSample, rows: WeighedRows) -> RoundStatistics:
    """One pass over all the rows."""
    dispersion = DispersionModel.of(fitting.terms, sample.axes, sample.density, sample.count)
    return RoundStatistics(fitting, rows, rows.total(_sums, fitting.controls.noise), dispersion)


def _sums(working: Working, noise: Array | None) -> RoundSums:
    batch, estimate, score, information = working.batch, working.estimate, working.score, working.information
    ops, family, (terms, nodes) = backend(score), estimate.family, estimate.log_noise.shape
    xp = ops.xp
    places = every_warp(batch, nodes)
    curves = information * batch.places[0].each(estimate.tables[0])
    curves, ahead = xp.concatenate([curves] * (len(places.node) // terms)), places.fraction
    columns = score, ahead * score, curves, ahead * curves, information, ahead * information
    *binned, whole, first, second = places.sums(nodes, *columns, ahead * columns[-1])
    # Rounding in long sums must not make an interval's 2 x 2 matrix indefinite.
    left = xp.maximum(whole - 2 * first + second, 0)
    most = xp.sqrt(left) * xp.sqrt(second)
    tables = (
        shared(*binned[:2]),
        shared(*binned[2:]),
        left + shifted(second),
        xp.clip(first - second, -most, most),
    )
    scores, curves, diagonal, beside = (table.reshape(-1, terms, nodes).swapaxes(0, 1) for table in tables)

    curvature = information * working.curvature
    square = estimate.scale**2 * curvature * batch.mass if family.has_known_variance else score**2
    square /= xp.where(batch.count > 0, batch.count, 1)
    total_information, total_curvature, total_square = ops.sums(information, curvature, square)
    return RoundSums(
        scores,
        curves,
        (diagonal, beside),
        bin_all(batch.places[1:], estimate.tables[1:], score),
        total_information,
        total_curvature,
        total_square,
        family.choice_sums(working),
        None if noise is None else noise_sums(working),
    )
