"""What the loop is given, what it carries from round to round, and the phases that it passes through."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Smoothness
from jaxrbf.smooth.working import Estimate

ROUGH = 0.01  # the tolerance, in scales, while the choices may change
LATE = 8  # after so many rounds the fit counts as stable, and the inflation no longer falls
_NARROWED = 0.7  # the start's scale is inflated by the outliers
_GAIN, _GAIN_PER_ROW = 4.0, 1e-5  # in -2 log likelihood


class Phase(NamedTuple):
    most_tuning: float  # of a redescending loss
    least_tolerance: float
    most_steps: float  # of a round


FIRST, REJECT, SELECT, SOLVE = range(4)
PHASES = (
    Phase(3.0, ROUGH, 7),  # FIRST: one round, in which the residuals are still the start's misfit
    Phase(3.0, ROUGH, 7),  # REJECT: the strict loss rejects the outliers, until the fit is stable
    Phase(np.inf, ROUGH, 7),  # SELECT: the loss that was asked for, until the choices have settled
    Phase(np.inf, 0.0, 30),  # SOLVE: the choices are fixed, and the equations are solved to `tol`
)


class Unknowns(NamedTuple):
    """What the estimating equations are solved for, in standard units. Also a gradient, or a step."""

    coefficients: Float[Array, "size"]
    log_scale: Float[Array, ""]
    noise: Float[Array, "groups"]  # the coefficients of the dispersion model


class State(NamedTuple):
    unknowns: Unknowns
    # The same as tables, which keep their meaning when the basis changes.
    tables: tuple[Array, ...]
    log_noise: Float[Array, "terms nodes"]
    noise_limits: Float[Array, "2"]
    # The choices of smoothness.py.
    smoothness: Smoothness
    smoothing: tuple[Array, ...]  # the smoothing parameters of the blocks after the first
    active: Bool[Array, "terms intervals"] | None  # where monotone curves are held level
    gain: Float[Array, ""]  # of the last choice of `smoothness`, in -2 log likelihood
    # The choices of the rules.
    autocorrelation: Float[Array, "terms"]
    family: Family
    varies: Bool[Array, "terms"]  # the noise, along each term
    inflation: Float[Array, "terms nodes"]
    # What the last round's system showed.
    df: Float[Array, "terms"]  # each term's degrees of freedom if it stood alone, from its smoothness
    other_df: Float[Array, ""]  # those of the blocks after the first, together
    edf: Float[Array, "terms"]
    fitted_variance: Float[Array, "rows"]  # at each row of the subsample, over the variance of its noise
    leverage: Float[Array, "rows"]
    supported: Bool[Array, "terms nodes"]  # by rows that are not rejected
    coarse: Bool[Array, "terms"]  # more functions would show more
    # The progress.
    phase: Int[Array, ""]
    rounds: Int[Array, ""]
    solving_rounds: Int[Array, ""]
    steps: Int[Array, ""]
    is_stable: Bool[Array, ""]  # the last round's steps grew short, and the scale had stopped falling
    converged: Bool[Array, ""]

    @property
    def scale(self) -> Float[Array, ""]:
        return backend(self.gain).xp.exp(self.unknowns.log_scale)

    @property
    def estimate(self) -> Estimate:
        is_uneven = self.varies.any() | backend(self.gain).any_of(self.inflation)
        noise = self.log_noise, self.noise_limits, self.inflation
        return Estimate(self.family, self.tables, self.scale, *noise, is_uneven)

    def df_per_row(self, count: Float[Array, ""]) -> Float[Array, ""]:
        return backend(count).xp.minimum((1 + self.df.sum() + self.other_df) / count, 0.9)


@dataclass(frozen=True)
class Fitting:
    """What stays the same throughout a loop."""

    sample: PlacedSample
    terms: Terms
    controls: Controls
    span: Float[Array, "terms"] | None  # the bandwidths over the terms' widths, unless they are to be chosen

    @property
    def small_gain(self) -> Float[Array, ""]:
        """A choice of smoothness that gains less has settled."""
        return _GAIN + _GAIN_PER_ROW * self.sample.count

    def phase(self, state: State) -> Phase:
        return Phase(*backend(state.gain).xp.asarray(PHASES, state.gain.dtype)[state.phase])

    def tuned_family(self, state: State) -> Family:
        """With the tuning constant of the state's phase."""
        most = self.phase(state).most_tuning if state.family.loss.redescends else np.inf
        tuning = self.controls.tuning
        return state.family.tuned(backend(state.gain).xp.where(tuning > most, most, tuning))

    def may_grow(self) -> Bool[Array, "terms"]:
        """The terms that the caller would give more functions, if they proved coarse."""
        most, count = self.controls.most_functions, self.sample.count
        return backend(count).xp.stack([term.may_grow(most, count) for term in self.terms])

    def first_state(self, family: Family, tables: tuple[Array, ...], scale: Float[Array, ""]) -> State:
        """From a start, whose curves are under each term's last warp."""
        xp, sample, terms = backend(scale).xp, self.sample, self.terms
        scale, blocks = xp.maximum(_NARROWED * scale, family.least), terms.blocks(sample.tables, sample.total)

        def zeros(*shape: int, dtype: type | str = scale.dtype) -> Array:
            return xp.zeros(shape, dtype)

        size = 1 + sum(term.width for term in terms) + sum(block.size for block in blocks)
        count, nodes, rows = len(terms), terms.nodes, len(sample.subsample.y)
        smoothness = terms.given(zeros(count) if self.span is None else self.span)
        return State(
            unknowns=Unknowns(zeros(size), xp.log(scale), zeros(sum(term.group_count for term in terms))),
            tables=tables,
            log_noise=zeros(count, nodes),
            noise_limits=zeros(2),
            smoothness=smoothness._replace(warp=smoothness.warp + sample.density.shape[1] - 1),
            smoothing=tuple(block.smoothing for block in blocks),
            active=zeros(count, nodes - 1, dtype=bool) if terms.directions.any() else None,
            gain=zeros(),
            autocorrelation=zeros(count),
            family=family.at(scale, is_exact=False),
            varies=zeros(count, dtype=bool),
            inflation=zeros(count, nodes),
            df=zeros(count),
            other_df=zeros(),
            edf=zeros(count),
            fitted_variance=zeros(rows),
            leverage=zeros(rows),
            supported=zeros(count, nodes, dtype=bool),
            coarse=zeros(count, dtype=bool),
            phase=zeros(dtype="int32") + FIRST,
            rounds=zeros(dtype="int32"),
            solving_rounds=zeros(dtype="int32"),
            steps=zeros(dtype="int32"),
            is_stable=zeros(dtype=bool),
            converged=zeros(dtype=bool),
        )


def reopened(state: State) -> State:
    """A subsample's fit, to go on from with all the rows. These are placed under the warps that it chose."""
    xp = backend(state.gain).xp
    return state._replace(
        smoothness=state.smoothness._replace(warp=0 * state.smoothness.warp),
        autocorrelation=0 * state.autocorrelation,
        phase=xp.minimum(state.phase, SELECT),
        rounds=xp.ones_like(state.rounds),
        solving_rounds=0 * state.solving_rounds,
        steps=0 * state.steps,
        converged=xp.zeros_like(state.converged),
    )
