"""The loop of the default method. Each round renews the choices, factors one system, and takes Newton steps.

It has no derivative: see derivatives.py.
"""

from dataclasses import replace
from functools import partial

from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth import rules
from jaxrbf.smooth.equations import Equations, blocks_of
from jaxrbf.smooth.newton import Factored, factor, iterate
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.rules.rule import RoundStatistics, statistics_of
from jaxrbf.smooth.smoothness import choose_bandwidths, choose_block_penalties, find_coarse
from jaxrbf.smooth.state import LATE, REJECT, ROUGH, SELECT, SOLVE, Fitting, State, Unknowns
from jaxrbf.smooth.working import Estimate

_MOST_ROUNDS = 16  # after which the choices are fixed, whether or not they have settled
_FALLING = 0.2  # a fall of the log of the scale, over a round, that is not yet stable


def run(fitting: Fitting, state: State) -> State:
    ops = backend(state.gain)
    sample, controls, span = ops.constant((fitting.sample, fitting.controls, fitting.span))
    fitting = Fitting(sample, fitting.terms, controls, span)

    def one_round(state: State) -> State:
        return _round(fitting, state)

    def goes_on(state: State) -> Bool[Array, ""]:
        failed = ops.xp.isnan(state.tables[0][0, 0] + state.unknowns.log_scale)
        return ~state.converged & ~failed & (state.steps < controls.max_iter)

    return ops.queued_loop(goes_on, one_round, state)


def _round(fitting: Fitting, state: State) -> State:
    # 1. Weigh the rows under the present fit, and sum what the choices need.
    state = state._replace(family=fitting.tuned_family(state))
    sample = fitting.sample.under(state.smoothness.warp)
    state = rules.move_levels(fitting, sample, state)
    rows, rows_settled = rules.opening_weights(fitting, sample.weighed(state.estimate), state)
    stats = statistics_of(fitting, sample, rows)

    # 2. Renew the choices: the curves' smoothness, and then each rule's. In the last phase they are fixed.
    state = choose_bandwidths(stats, state)
    state, rules_settled = rules.adjust(stats, state)
    settled = state.is_stable & rows_settled & rules_settled & (state.gain < fitting.small_gain)
    must_solve = (state.phase == SOLVE) | (state.rounds >= _MOST_ROUNDS)

    # 3. Factor the system in the new basis, and choose the other blocks' smoothing parameters on it.
    sample = fitting.sample.under(state.smoothness.warp)
    rows = rows._replace(working=replace(rows.working, batch=sample.subsample))
    blocks = blocks_of(fitting, sample, state)
    gradient = blocks.project(stats.scores(state.smoothness.warp)) / stats.sums.information
    choose = partial(choose_block_penalties, stats, state, gradient)
    system = factor(rows, blocks, is_near=must_solve | settled, choose=choose)

    # 4. If every choice has settled, this round is one of the last phase.
    solves = must_solve | (settled & (system.gain < fitting.small_gain))
    phase = backend(state.gain).xp.where(solves, SOLVE, state.phase)
    state = state._replace(phase=phase, solving_rounds=state.solving_rounds + solves)
    state = _with_system(stats, sample, state, system)

    # 5. Take Newton steps with that system, until one is short or the round's are used up.
    equations = Equations(fitting, sample, state, system.blocks)
    unknowns, steps, is_short = iterate(equations, system, rows.working, gradient, *_limits(fitting, state))
    return _ended(state, unknowns, equations.estimate(unknowns), steps, is_short)


def _limits(fitting: Fitting, state: State) -> tuple[Array, Array]:
    """A round's tolerance and steps. A fit that will be made again with more functions need not be exact."""
    xp, phase, controls = backend(state.gain).xp, fitting.phase(state), fitting.controls
    least_tolerance = xp.where((state.coarse & fitting.may_grow()).any(), ROUGH, phase.least_tolerance)
    most_steps = xp.minimum(phase.most_steps, state.family.most_steps).astype(state.steps.dtype)
    return xp.maximum(controls.tol, least_tolerance), xp.minimum(most_steps, controls.max_iter - state.steps)


def _ended(state: State, unknowns: Unknowns, estimate: Estimate, steps: Array, is_short: Array) -> State:
    """With the round's fit. The next is in SELECT if the fit has been stable, and else in REJECT."""
    xp, rounds = backend(state.gain).xp, state.rounds + 1
    is_stable = (is_short & (unknowns.log_scale > state.unknowns.log_scale - _FALLING)) | (rounds >= LATE)
    has_rejected = is_stable | (not state.family.loss.is_robust)
    return state._replace(
        unknowns=unknowns,
        tables=estimate.tables,
        log_noise=estimate.log_noise,
        noise_limits=estimate.noise_limits,
        family=estimate.family,
        phase=xp.maximum(state.phase, xp.where(has_rejected, SELECT, REJECT).astype(state.phase.dtype)),
        rounds=rounds,
        steps=state.steps + steps,
        is_stable=is_stable,
        converged=(state.phase == SOLVE) & is_short,
    )


def _with_system(stats: RoundStatistics, sample: PlacedSample, state: State, system: Factored) -> State:
    """With what the round's system shows: the degrees of freedom, the leverages, and coarse terms."""
    ops, terms, blocks = backend(state.gain), stats.fitting.terms, system.blocks
    edf = blocks.split(system.inverse.edf(blocks.penalty, blocks.constraint))
    return state._replace(
        smoothing=blocks.smoothing,
        active=blocks.active,
        df=terms.df(sample.axes, state.smoothness, sample.density),
        # Whole, so that a small change of the data leaves it as it is, like the choices.
        other_df=ops.xp.round(sum((part.sum() for part in edf[1:]), ops.xp.zeros_like(state.gain))),
        edf=_by_term(stats.fitting, system, edf),
        fitted_variance=system.fitted_variance,
        leverage=system.leverage,
        supported=stats.scores(state.smoothness.warp)[0] != 0,
        coarse=ops.cond(
            state.solving_rounds == 1, lambda: find_coarse(stats, sample, state, edf), lambda: state.coarse
        ),
    )


def _by_term(fitting: Fitting, system: Factored, edf: list[Array]) -> Float[Array, "terms"]:
    """From each block's coefficients. The constant is no term's."""
    ops, basis = backend(edf[0]), system.blocks.basis
    totals = basis.by_term(basis.is_used * (ops.xp.arange(basis.size) > 0) * edf[0])
    for (index, _), part in zip(fitting.terms.standalone, edf[1:], strict=True):
        totals = ops.with_line(totals, index, part.sum())
    return totals
