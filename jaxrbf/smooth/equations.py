"""The estimating equations of the coefficients, the scale and the dispersion model, at given choices."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Basis, Blocks
from jaxrbf.smooth.families.dispersion import DispersionModel, noise_sums
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.state import SELECT, SOLVE, Fitting, State, Unknowns
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import WIDE, Axis, Density, Smoothness
from jaxrbf.smooth.working import Estimate, WeighedRows, Working


def basis_of(
    terms: Terms, axes: Axis, smoothness: Smoothness, density: Density, controls: Controls, family: Family
) -> Basis:
    basis = terms.basis(lambda term, *parts: term.functions(*parts), axes, smoothness, density)
    basis = basis.with_constant()
    return basis._replace(penalty=controls.mean_curvature * basis.penalty + family.ridge).in_use()


def blocks_of(fitting: Fitting, sample: PlacedSample, state: State) -> Blocks:
    """The model's blocks at the state's choices. The sample is under the state's warps."""
    terms = fitting.terms
    basis = basis_of(terms, sample.axes, state.smoothness, sample.density, fitting.controls, state.family)
    blocks = Blocks(basis, terms.blocks(sample.tables, sample.total))
    return blocks.with_penalties(state.smoothing, state.active)


class Equations:
    def __init__(self, fitting: Fitting, sample: PlacedSample, state: State, blocks: Blocks) -> None:
        self.ops, self.sample, self.state, self.blocks = backend(state.gain), sample, state, blocks
        self.dispersion = DispersionModel.of(fitting.terms, sample.axes, sample.density, sample.count)
        self.noise_varies = np.False_ if fitting.controls.noise is None else state.varies.any()
        self._given_scale, self._first = fitting.controls.scale, state.estimate
        self.precision = np.finfo(fitting.controls.tol.dtype).eps  # of the passes over the rows
        self._df_per_row = state.df_per_row(sample.count)
        if state.family.has_known_variance:
            # As in a classical GLM, a fit with no penalty costs the dispersion no degrees of freedom.
            self._df_per_row *= (state.smoothness.span < WIDE).any() | (state.other_df > 0)

    def estimate(self, unknowns: Unknowns) -> Estimate:
        xp, family, scale = self.ops.xp, self.state.family, self.ops.xp.exp(unknowns.log_scale)
        log_noise, limits = self.ops.cond(
            self.noise_varies,
            lambda: self.dispersion.tables(unknowns.noise, xp.log(family.least) - unknowns.log_scale),
            lambda: (xp.zeros_like(self.state.log_noise), xp.zeros_like(self.state.noise_limits)),
        )
        tables = self.blocks.tables(unknowns.coefficients)
        return self._first._replace(
            family=family.at(scale, self.state.phase == SOLVE),
            tables=tables,
            scale=scale,
            log_noise=log_noise,
            noise_limits=limits,
        )

    def gradient(self, unknowns: Unknowns, rows: WeighedRows) -> Unknowns:
        """It is 0 at the solution. In the log of the scale it is the Newton step itself."""
        xp, estimate, sums = self.ops.xp, rows.working.estimate, rows.total(_sums, self.noise_varies)
        coefficients = self.blocks.project(sums.scores) / sums.information
        coefficients -= self.blocks.penalty_gradient(unknowns.coefficients)
        log_scale = estimate.family.scale_step(sums.scale, self._df_per_row, estimate.scale)
        if self._given_scale is not None:  # it holds once the outliers have been rejected
            toward_given = xp.log(self._given_scale) - unknowns.log_scale
            log_scale = xp.where(self.state.phase >= SELECT, toward_given, log_scale)
        noise = self.ops.cond(
            self.noise_varies,
            lambda: self.dispersion.gradient(sums.noise, unknowns.noise, self.state.varies),
            lambda: xp.zeros_like(unknowns.noise),
        )
        return Unknowns(coefficients, log_scale, noise)


class _StepSums(NamedTuple):
    scores: tuple[Array, ...]  # binned into each block's table
    information: Float[Array, ""]
    scale: Any  # what the family needs for its scale
    noise: Float[Array, "5 terms nodes"]


def _sums(working: Working, noise_varies: Array) -> _StepSums:
    ops, estimate = backend(working.fitted), working.estimate
    blank = (5, *estimate.log_noise.shape), working.fitted.dtype
    noise = ops.cond(noise_varies, lambda: noise_sums(working), lambda: ops.xp.zeros(*blank))
    (information,) = ops.sums(working.information)
    return _StepSums(working.binned(working.score), information, estimate.family.scale_sums(working), noise)
