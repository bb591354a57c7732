"""Each row's score and curvature: all that the solver and the inference know of the loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.runtime.blocks import over_blocks
from jaxrbf.smooth.families.family import Family, Judged, Moments
from jaxrbf.smooth.grids import bin_all, read_all
from jaxrbf.smooth.sample import Block, Sample
from jaxrbf.smooth.tables import Places

# No row counts as much quieter than this share of the typical variance. Otherwise a fit that is not quite
# right passes through its quietest rows, and makes them quieter still.
_QUIETEST = 0.25
_FURTHEST = 12.0  # that the link of a row of count 0 lies below its response, or its terms would overflow
_MOST_DOUBT = 1e4  # so that a lone row cannot draw a curve to any distance


class Tables(NamedTuple):
    """A fit, as a pass over the rows reads it."""

    curves: Float[Array, "terms nodes"]
    log_noise: Float[Array, "terms nodes"]  # of a row's noise over the typical one
    noise_limits: Float[Array, "2"]  # of its sum over the terms
    slack: Float[Array, "terms nodes"]  # added to the noise where a curve has not reached a feature
    uneven: Bool[Array, ""]  # whether the noise or the slack is not 0
    scale: Float[Array, ""]
    warp: Int[Array, "terms"]
    tuning: Float[Array, ""]
    grids: tuple[Array, ...] = ()
    family: Family | None = None


class Weighing(NamedTuple):
    block: Block
    places: Places
    components: Float[Array, "terms rows"]
    fitted: Float[Array, "rows"]
    residual: Float[Array, "rows"]
    noise: Float[Array, "rows"]  # over the typical one
    slack: Float[Array, "rows"]
    judged: Float[Array, "rows"]  # the residual over its own scale, slack included
    information: Float[Array, "rows"]  # about mass / noise^2
    weight: Float[Array, "rows"]  # psi(u) / u
    score: Float[Array, "rows"]  # information x weight x residual
    more: Any = None

    def forgiving(self, doubt: Float[Array, "rows"], slack: Any, loss: str, tuning: Array) -> "Weighing":
        """With a rejected row judged by its studentised residual, since the fit may only be guessing there.

        Half of the fit's standard error counts, for under such doubt any weight at all wins the curve over.
        `slack` is more of it, in scales.
        """
        judged = self.judged / ((1 + doubt.clip(0, _MOST_DOUBT) * (1 - self.weight) / 4) ** 0.5 + slack)
        weight = LOSSES[loss](tuning).weight(judged)
        return self._replace(judged=judged, weight=weight, score=self.information * weight * self.residual)

    @property
    def psi(self) -> Float[Array, "rows"]:
        """In scales."""
        return self.weight * self.judged

    @property
    def distance(self) -> Float[Array, "rows"]:
        """From the fit, such that over its noise it is about normal."""
        return self.residual

    def judged_after(self, moves: Float[Array, "moves rows"], fit: Tables) -> Float[Array, "moves rows"]:
        """If the fit rose by so much."""
        return (self.residual - moves) / (fit.scale * self.noise + self.slack)

    def gridded_scores(self, fit: Tables) -> tuple[Array, ...]:
        return bin_all(self.block.cells, fit.grids, self.score)

    def curvature(self, loss: str, tuning: Array) -> Float[Array, "rows"]:
        return self.information * LOSSES[loss](tuning).curvature(self.judged)


class Linked(NamedTuple):
    family: Family
    link: Float[Array, "rows"]
    judged: Judged
    moments: Moments
    distance: Float[Array, "rows"]


class FamilyWeighing(Weighing):
    """The residual is the working one, corrected and scaled so that its slope in the fit is -1 on average.

    Its noise and the information are relative to the scale. `more` is a `Linked`.
    """

    def forgiving(self, doubt: Float[Array, "rows"], slack: Any, loss: str, tuning: Array) -> "Weighing":
        judged = super().forgiving(doubt, slack, loss, tuning).judged
        weight = self.more.family.weight(judged, self.more.judged, loss, tuning)
        return self._replace(judged=judged, weight=weight, score=self.information * weight * self.residual)

    @property
    def psi(self) -> Float[Array, "rows"]:
        return self.weight * self.residual / self.more.judged.variance**0.5

    @property
    def distance(self) -> Float[Array, "rows"]:
        return self.more.distance

    def judged_after(self, moves: Float[Array, "moves rows"], fit: Tables) -> Float[Array, "moves rows"]:
        deviate = self.more.family.judge(self.block.observed, self.more.link + moves).deviate
        return deviate / (1 + self.slack / (fit.scale * self.noise))

    def curvature(self, loss: str, tuning: Array) -> Float[Array, "rows"]:
        """Its mean, shared out by the weights."""
        return self.information * self.weight


def noise_and_slack(places: Places, log_noise: Array, limits: Array, slack: Array) -> tuple[Array, Array]:
    xp, places = backend(slack).xp, places.within()
    return xp.exp(places.read(log_noise).clip(*limits)), xp.maximum(places.each(slack), 0).sum(axis=0)


def evened(noise: Array) -> Array:
    """The weight of a row with this noise."""
    return (1 + _QUIETEST) / (noise**2 + _QUIETEST)


def weigh(block: Block, fit: Tables, loss: str) -> Weighing:
    ops, places = backend(block.y), block.under(fit.warp)
    components = places.each(fit.curves)
    fitted = read_all(block.cells, fit.grids, components.sum(axis=0))
    if fit.family is not None:
        return _under_family(block, places, components, fitted, fit, fit.family.held(loss), loss)
    residual = block.y - fitted

    def uneven() -> tuple[Array, ...]:
        noise, slack = noise_and_slack(places, fit.log_noise, fit.noise_limits, fit.slack)
        return noise, slack, residual / (fit.scale * noise + slack), block.mass * evened(noise)

    noise, slack, judged, information = ops.cond(
        fit.uneven,
        uneven,
        lambda: (ops.xp.ones_like(residual), ops.xp.zeros_like(residual), residual / fit.scale, block.mass),
    )
    weight = LOSSES[loss](fit.tuning).weight(judged)
    return Weighing(
        block,
        places,
        components,
        fitted,
        residual,
        noise,
        slack,
        judged,
        information,
        weight,
        information * weight * residual,
    )


def _under_family(
    block: Block, places: Places, components: Array, fitted: Array, fit: Tables, family: Family, loss: str
) -> Weighing:
    observed: Any = block.observed
    ops = backend(fitted)
    held = ops.xp.where(block.count > 0, fitted, ops.xp.maximum(fitted, block.y - _FURTHEST))
    link = held + observed.offset
    judged, moments = family.judge(observed, link), family.corrections(link)
    xp, (deviate, working, variance) = ops.xp, judged
    size = xp.sqrt(variance)
    distance = deviate * size

    def slackened() -> tuple[Array, Array]:
        slack = xp.maximum(places.within().each(fit.slack), 0).sum(axis=0)
        return slack, distance / (size + slack)

    slack, deviate = ops.cond(fit.uneven, slackened, lambda: (xp.zeros_like(size), deviate))
    weight = family.weight(deviate, judged, loss, fit.tuning)
    precision, prior = moments.share / variance, family.prior(fitted)
    pull = precision * moments.gain * (working - moments.shift * variance / (1 + variance)) - prior * fitted
    precision += prior + family.steadying(weight * working, weight * pull, fitted)
    residual, information = pull / precision, block.mass * fit.scale**2 * precision
    own = residual, size / fit.scale, slack, deviate, information, weight, information * weight * residual
    return FamilyWeighing(
        block, places, components, fitted, *own, Linked(family, link, judged, moments, distance)
    )


def total(
    sample: Sample, pilot: Weighing | None, fit: Tables, loss: str, sums: Callable[..., Any], *more: Array
) -> Any:
    """Add up `sums(rows, fit, loss, *more)` over all the rows, given the pilot's weighing if it is all."""
    if not sample.blocks:
        return sums(pilot, fit, loss, *more)
    return over_blocks(_weighed, sample.blocks, fit, *more, loss=loss, sums=sums)


def _weighed(block: Block, fit: Tables, *more: Array, loss: str, sums: Callable[..., Any]) -> Any:
    return sums(weigh(block, fit, loss), fit, loss, *more)
