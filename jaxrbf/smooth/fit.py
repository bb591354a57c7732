"""One fit of the default method at a fixed resolution, from rows to curves."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Controls, Rows, Settings, Solution
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks, to_device
from jaxrbf.smooth.curves import Curves, Tabulated
from jaxrbf.smooth.derivatives import differentiable
from jaxrbf.smooth.descent import ROUGH, Descent, State
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.far_rows import far_rows_agree, without_far_rows
from jaxrbf.smooth.grids import bin_all
from jaxrbf.smooth.pilot import draw, pilot_size, start_size
from jaxrbf.smooth.repeats import copies, of_prob
from jaxrbf.smooth.sample import Block, Frame, Layout, Sample, gather, lay_out, place, place_all, under
from jaxrbf.smooth.start import start
from jaxrbf.smooth.terms import Terms, terms_of
from jaxrbf.smooth.terms.monotone import in_order
from jaxrbf.smooth.wrong_labels import with_flips


class _Attempt(NamedTuple):
    state: State
    trusted: Bool[Array, "terms"]
    left: Int[Array, ""]


def solve(
    rows: Rows, bandwidth: Array | None, controls: Controls, settings: Settings, on_device: Any = None
) -> Solution:
    """With a precision for `on_device`, a caller in NumPy has JAX compile its passes over all the rows."""
    ops, terms, loss = backend(rows.y), terms_of(settings), settings.loss
    layout = lay_out(rows, terms, loss != "squared", FAMILIES.get(settings.family))
    axes, size = layout.axes, pilot_size(len(rows.y), terms)
    share = None if bandwidth is None else bandwidth / axes.width[:, 0]
    controls = controls._replace(scale=None if controls.scale is None else controls.scale / layout.spread)
    frame, many = Frame.of(layout, axes.nodes), size < len(rows.y)
    unwarped = frame._replace(nodes=axes.nodes[:, :1])
    blocks = place_all(rows, unwarped, terms) if many else [place(rows, frame, terms)]
    repeats = copies(blocks, layout, terms)
    unit = ops.constant(repeats * of_prob(rows))
    _in_observations(blocks, repeats, unit)
    layout = layout.worth(ops.constant(sum(block.mass.sum() for block in blocks)))
    starters, early = None, controls
    if many:
        pilot = place(draw(rows, blocks, layout, terms, size), frame, terms)
        early = controls._replace(tol=ops.xp.maximum(controls.tol, ROUGH))
    else:
        pilot = blocks.pop()
        if (size := start_size(len(rows.y), terms)) < len(rows.y):
            starters = place(draw(rows, [pilot], layout, terms, size), frame, terms)
    sample, state, trusted = _on_pilot(pilot, starters, layout, share, early, terms, loss)

    if blocks:
        warp = state.fit.warp
        if axes.warp.shape[1] > 1:
            axes = leafwise(lambda leaf: leaf[:, None], under(axes, warp))
            if ops.xp is not np or warp.any():
                blocks.clear()
                blocks = place_all(rows, Frame.of(layout, axes.nodes), terms)
                _in_observations(blocks, repeats, unit)
        if any(term.pivots for term in terms):
            blocks = [without_far_rows(block, trusted) for block in blocks]
        pilot = sample.pilot._replace(places=leafwise(lambda leaf: leaf[None], pilot.under(warp)))
        blocks = blocks if on_device is None else to_device(blocks, len(terms), on_device)
        sample = gather(blocks, pilot, axes, layout)
        way = Descent(sample, terms, share, controls, loss)
        state = way.run(way.reopened(state))
    return _solution(state, sample, layout, trusted, repeats, share, controls, terms, loss)


def _in_observations(blocks: list[Block], repeats: Float[Array, ""], unit: Float[Array, ""]) -> None:
    """Make the counts, and the masses, add up to the independent observations that they are worth."""
    for index, block in enumerate(blocks):  # one by one, so that no second copy is in memory
        blocks[index] = block._replace(count=block.count / repeats, mass=block.mass / unit)


def _on_pilot(
    pilot: Block,
    starters: Block | None,
    layout: Layout,
    share: Array | None,
    controls: Controls,
    terms: Terms,
    loss: str,
) -> tuple[Sample, State, Bool[Array, "terms"]]:
    """The fit without the lines' far rows, and again with those that agree with it.

    `starters` are fewer rows for the start, if the pilot has many.
    """
    ops, robust = backend(pilot.y), loss != "squared"
    xp, nobody = ops.xp, ops.xp.zeros(len(terms), bool)

    def fitted(sample: Sample, few: Block | None) -> State:
        way = Descent(sample, terms, share, controls, loss)
        return way.run(way.first(*start(way.sample._replace(pilot=few or way.sample.pilot), terms, robust)))

    if not robust or not any(term.pivots for term in terms):
        sample = gather([], pilot, layout.axes, layout)
        return sample, fitted(sample, starters), nobody

    def sample_of(trusted: Array) -> Sample:
        return gather([], without_far_rows(pilot, trusted), layout.axes, layout)

    def attempt(last: _Attempt) -> _Attempt:
        state = fitted(sample_of(last.trusted), starters and without_far_rows(starters, last.trusted))
        agree = far_rows_agree(ops.constant(pilot), state.fit, loss) & (last.left == 2)
        return _Attempt(state, last.trusted | agree, xp.where(agree.any(), 1, 0))

    blank = Descent(sample_of(nobody), terms, share, controls, loss).first(
        0 * layout.axes.rank[:, 0], tuple(grid.values for grid in layout.grids), layout.spread
    )
    state, trusted, _ = ops.while_loop(
        lambda last: last.left > 0, attempt, _Attempt(blank, nobody, xp.asarray(2))
    )
    return sample_of(trusted), state, trusted


def _solution(
    state: State,
    sample: Sample,
    layout: Layout,
    trusted: Array,
    repeats: Array,
    share: Array | None,
    controls: Controls,
    terms: Terms,
    loss: str,
) -> Solution:
    ops, shape = backend(sample.count), state.round.equations.plan.shape
    if share is not None:
        shape = terms.each(lambda term, own: term.given(own), share)
    fit = ops.with_derivative(
        state.fit, partial(differentiable, terms=terms, loss=loss), state, sample, shape, controls
    )
    axes, density = under(sample.axes, shape.warp), under(sample.density, shape.warp)
    blocks, blanks = sample.blocks or [sample.pilot], tuple(grid.values for grid in sample.grids)
    counts, gridded = over_blocks(_counts, blocks, shape.warp, blanks, nodes=terms.nodes)
    values = in_order(fit.curves, terms.directions)
    means = (counts * values).sum(axis=1) / sample.count
    values, intercept, grids = layout.spread * (values - means[:, None]), means.sum(), []
    values = ops.xp.where(terms.offsets[:, None], axes.nodes, values)
    for (_, term), grid, table, count in zip(terms.gridded, sample.grids, fit.grids, gridded, strict=True):
        mean = (count * table).sum() / sample.count * term.centred
        intercept += mean
        grids.append(grid._replace(values=layout.spread * (table - mean)))
    family = fit.family and fit.family._replace(absurd=0 * fit.family.absurd)
    curves = Curves(
        table=Tabulated(
            axes.nodes,
            values,
            axes.nodes,
            fit.log_noise,
            fit.noise_limits,
            layout.spread * fit.slack,
            _reach(axes.nodes, state.round.supported, terms, fit.family),
            tuple(grids),
        ),
        axes=axes,
        density=density,
        stranded=layout.stranded * ~trusted / repeats,
        trusted=trusted,
        patches=state.round.equations.joint.patches,
        flat=state.round.equations.plan.balance.flat,
        family=family and with_flips(family, sample, state.fit, loss),
        repeats=repeats,
        narrowest=state.round.coarse,
        grows=state.round.grows,
    )
    return Solution(
        intercept=layout.centre + layout.spread * intercept,
        curves=curves,
        scale=layout.spread * fit.scale,
        bandwidth=shape.share * axes.width,
        degree=shape.degree,
        warp=axes.warp,
        edf=_edf(state, axes.distinct, terms),
        n_iter=state.steps,
        converged=state.converged,
    )


def _reach(nodes: Array, supported: Array, terms: Terms, family: Family | None) -> Float[Array, "2 terms"]:
    xp, levels = backend(nodes).xp, np.array([term.grows and not term.periodic for term in terms])
    ends = xp.stack([xp.where(supported, -nodes, -xp.inf), xp.where(supported, nodes, -xp.inf)]).max(axis=2)
    ends = xp.where(levels & (family is not None and family.levels_off) & supported.any(axis=1), ends, xp.inf)
    return ends * np.array([[-1], [1]], nodes.dtype)


def _counts(
    block: Block, warp: Array, blanks: tuple[Array, ...], nodes: int
) -> tuple[Array, tuple[Array, ...]]:
    return block.under(warp).bin(nodes, block.count), bin_all(block.cells, blanks, block.count)


def _edf(state: State, distinct: Int[Array, "terms"], terms: Terms) -> Float[Array, "terms"]:
    """Each term's part of the trace of the hat matrix, without the constant."""
    ops, joint = backend(distinct), state.round.equations.joint
    xp, basis, (passed, *gridded) = (
        ops.xp,
        joint.basis,
        joint.split(state.round.solvers.curves.passed(*joint.penalties)),
    )
    traces = (basis.owner[1:] == np.arange(len(terms))[:, None]) @ (basis.functions.any(axis=1) * passed)[1:]
    for (index, _), own in zip(terms.gridded, gridded, strict=True):
        traces = ops.with_line(traces, index, own.sum())
    # An interaction's own column is a constant, and sets it no bound.
    return xp.clip(traces, 0, xp.where(distinct > 1, distinct - 1, xp.inf).astype(traces.dtype))
