"""One fit of the default method at a fixed resolution, from rows to curves."""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.problem import Controls, Rows, Settings, Solution
from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.runtime.blocks import over_blocks, to_device
from jaxrbf.smooth import loop, rules
from jaxrbf.smooth.algebra.tables import bin_all
from jaxrbf.smooth.derivatives import differentiable
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.predictor import FittedTerms, Predictor
from jaxrbf.smooth.rows import Layout, gather, lay_out, place, place_all
from jaxrbf.smooth.rules.far_rows import without_far_rows
from jaxrbf.smooth.rules.weights import effect_of_prob
from jaxrbf.smooth.start import start
from jaxrbf.smooth.state import ROUGH, Fitting, State, reopened
from jaxrbf.smooth.subsample import draw, start_size, subsample_size
from jaxrbf.smooth.terms import Terms, terms_of
from jaxrbf.smooth.terms.monotone import in_order
from jaxrbf.smooth.working import Batch


def solve(
    rows: Rows, bandwidth: Array | None, controls: Controls, settings: Settings, on_device: Any = None
) -> Solution[FittedTerms]:
    """With a precision for `on_device`, a caller in NumPy has JAX compile its passes over all the rows."""
    ops, terms, size = backend(rows.y), terms_of(settings), len(rows.y)

    # 1. Place the rows, and count them as the independent observations that they are worth.
    layout = lay_out(rows, terms, FAMILIES[settings.family], LOSSES[settings.loss](controls.tuning))
    drawn = subsample_size(size, terms)
    is_large = drawn < size
    batches = place_all(rows, terms, layout.unwarped()) if is_large else [place(rows, terms, layout)]
    effect = rules.design_effect(batches, terms, layout)
    in_observations = partial(_divide, effect, ops.constant(effect * effect_of_prob(rows)))
    in_observations(batches)
    total = ops.constant(sum(ops.sums(batch.mass)[0] for batch in batches))
    layout = layout._replace(total=total, family=layout.family.for_observations(total))
    span = None if bandwidth is None else bandwidth / layout.axes.width[:, 0]
    if controls.scale is not None:
        controls = controls._replace(scale=controls.scale / layout.units.spread)

    # 2. Find a start, and run the loop from it: on all the rows, or roughly on a subsample of many.
    if is_large:
        subsample = for_start = draw(rows, batches, terms, layout, drawn)
        first_controls = controls._replace(tol=ops.xp.maximum(controls.tol, ROUGH))
    else:
        subsample, first_controls = batches[0], controls
        few = start_size(size, terms)
        for_start = draw(rows, batches, terms, layout, few) if few < size else subsample
    fitting, state, trusted = _first_fit(subsample, for_start, terms, layout, first_controls, span)

    # 3. Go on from a subsample's fit with all the rows, under the warps that it chose.
    if is_large:
        warp = state.smoothness.warp
        subsample, layout = fitting.sample.under(warp).subsample._replace(by_warp=None), layout.only(warp)
        if fitting.sample.subsample.by_warp is not None and (ops.xp is not np or warp.any()):
            batches.clear()  # first, so that no second copy of the rows is in memory
            in_observations(batches := place_all(rows, terms, layout))
        batches = [without_far_rows(batch, trusted) for batch in batches] if terms.pivots else batches
        batches = batches if on_device is None else to_device(batches, len(terms), on_device)
        fitting = Fitting(gather(batches, subsample, layout), terms, controls, span)
        state = loop.run(fitting, reopened(state))
    return _solution(fitting, state, layout, trusted, effect)


def _divide(of_counts: Float[Array, ""], of_masses: Float[Array, ""], batches: list[Batch]) -> None:
    for index, batch in enumerate(batches):  # in place, so that no second copy is in memory
        batches[index] = batch._replace(count=batch.count / of_counts, mass=batch.mass / of_masses)


def _first_fit(
    subsample: Batch, for_start: Batch, terms: Terms, layout: Layout, controls: Controls, span: Array | None
) -> tuple[Fitting, State, Bool[Array, "terms"]]:
    """Also which lines have taken their far rows back."""
    nobody = backend(subsample.y).xp.zeros(len(terms), bool)
    has_far_rows = layout.family.loss.is_robust and terms.pivots

    def kept(batch: Batch, trusted: Array) -> Batch:
        return without_far_rows(batch, trusted) if has_far_rows else batch

    def fitting_of(trusted: Array) -> Fitting:
        return Fitting(gather([], kept(subsample, trusted), layout), terms, controls, span)

    def fitted(fitting: Fitting, trusted: Array) -> State:
        first = start(fitting.sample._replace(subsample=kept(for_start, trusted)), terms, layout.family)
        return loop.run(fitting, fitting.first_state(layout.family, *first))

    fitting = fitting_of(nobody)
    if not has_far_rows:
        return fitting, fitted(fitting, nobody), nobody
    tables = 0 * layout.axes.rank[:, 0], *(table.values for table in layout.tables)
    blank = fitting.first_state(layout.family, tables, layout.units.spread)
    every_row = fitting.sample._replace(subsample=subsample)
    state, trusted = rules.take_back_far_rows(lambda some: fitted(fitting_of(some), some), every_row, blank)
    return fitting_of(trusted), state, trusted


def _solution(
    fitting: Fitting, state: State, layout: Layout, trusted: Array, effect: Array
) -> Solution[FittedTerms]:
    """The state in the response's units, with each term centred, and with its derivatives."""
    ops, terms, (centre, spread, _) = backend(state.gain), fitting.terms, layout.units
    smoothness = state.smoothness if fitting.span is None else terms.given(fitting.span)
    inputs = state, fitting.sample, fitting.controls, fitting.span
    estimate = ops.with_derivative(state.estimate, partial(differentiable, terms=terms), *inputs)
    sample = fitting.sample.under(smoothness.warp)

    counts, *other_counts = over_blocks(_counts, sample.batches or [sample.subsample], state.tables)
    curves = in_order(estimate.tables[0], terms.directions)
    means = ops.sums(counts * curves)[0] / sample.count
    curves = ops.xp.where(terms.offsets[:, None], sample.axes.nodes, spread * (curves - means[:, None]))
    intercept, tables = means.sum(), []
    for k, (_, term) in enumerate(terms.standalone):
        mean = (other_counts[k] * estimate.tables[k + 1]).sum() / sample.count * term.is_centred
        intercept += mean
        tables.append(sample.tables[k]._replace(values=spread * (estimate.tables[k + 1] - mean)))

    nodes, held = sample.axes.nodes, ops.constant(sample)
    family = estimate.family.tuned(fitting.controls.tuning)  # even if the loop ended in a strict phase
    noise = estimate.log_noise, estimate.noise_limits, spread * estimate.inflation
    blocks = zip(terms.blocks(held.tables, held.total), state.smoothing, strict=True)
    fitted = FittedTerms(
        predictor=Predictor(nodes, curves, nodes, *noise, _range(nodes, state, terms), tuple(tables)),
        family=family.finished(lambda: held.weighed(state.estimate)),
        axes=sample.axes,
        density=sample.density,
        blocks=tuple(block._replace(smoothing=smoothing) for block, smoothing in blocks),
        active=state.active,
        isolated=layout.isolated * ~trusted / effect,
        trusted=trusted,
        design_effect=effect,
        narrowest=state.coarse,
        grows=state.coarse & fitting.may_grow(),
    )
    distinct = sample.axes.distinct  # an interaction's column is a constant, and sets its edf no bound
    most_edf = ops.xp.where(distinct > 1, distinct - 1, np.inf).astype(state.edf.dtype)
    return Solution(
        intercept=centre + spread * intercept,
        curves=fitted,
        scale=spread * estimate.scale,
        bandwidth=smoothness.span * sample.axes.width,
        degree=smoothness.degree,
        warp=sample.axes.warp,
        edf=state.edf.clip(0, most_edf),
        n_iter=state.steps,
        converged=state.converged,
    )


def _counts(batch: Batch, like: tuple[Array, ...]) -> tuple[Array, ...]:
    return bin_all(batch.places, like, batch.count)


def _range(nodes: Array, state: State, terms: Terms) -> Float[Array, "2 terms"]:
    """Beyond which each term stays level: for the curves of a family that levels off, the last good rows."""
    xp, supported = backend(nodes).xp, state.supported
    levels_off = state.family.levels_off & np.array([t.has_bandwidth and not t.periodic for t in terms])
    sides = np.array([[-1], [1]], nodes.dtype)
    if not levels_off.any():
        return xp.asarray(sides * np.full(len(terms), np.inf, nodes.dtype))
    ends = xp.where(supported, sides[..., None] * nodes, -xp.inf).max(axis=2)
    return sides * xp.where(levels_off & supported.any(axis=1), ends, xp.inf)
