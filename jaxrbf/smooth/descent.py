"""The loop of the default method: Newton steps, in rounds. A round's first step renews the plan."""

from functools import partial
from operator import add
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.balance import Balance
from jaxrbf.smooth.equations import (
    Choice,
    Equations,
    Plan,
    Point,
    Solvers,
    Sums,
    exact_normal,
    newton,
    patches_of,
    row_sums,
)
from jaxrbf.smooth.features import gridded_slack, slack
from jaxrbf.smooth.joint import Joint
from jaxrbf.smooth.noise import Noise
from jaxrbf.smooth.rescue import rescued, unsupported
from jaxrbf.smooth.sample import Sample, under
from jaxrbf.smooth.selection import choose, correlations_of, evidence_of, survey
from jaxrbf.smooth.spread import Spread
from jaxrbf.smooth.system import System
from jaxrbf.smooth.tables import Basis
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.weighing import Tables, Weighing, total, weigh

_STRICT = 3.0  # Tukey's constant, until the outliers are shed
_NARROWED = 0.7  # the start's scale is inflated by them
ROUGH = 0.01  # the tolerance while the plan may change
_ROUGH_STEPS, _STEPS = 7, 30  # of a round, until the plan stands and after
_FAMILY_STEPS = 12  # after it, under a family, whose curvature moves with the fit
_FAR = 0.2  # a step of the links
_FALLING = 0.2  # in the log of the scale, over a round
_GAIN, _GAIN_PER_ROW = 4.0, 1e-5  # a choice that gains less, in -2 log likelihood, is the last
_DRIFT = 0.1  # in a correlation over a round, as a share of its distance from 1
_MOST_PLANS, _PATIENCE = 16, 4  # rounds until the plan must stand, and then until the noise must
_SHORT, _LEAP = 0.02, 4  # only a step shorter than this may be lengthened by mixing, by at most so many


class Round(NamedTuple):
    equations: Equations
    solvers: Solvers
    coarse: Bool[Array, "terms"]  # more functions would show more
    grows: Bool[Array, "terms"]  # and the caller will fit again with them, so this fit need not be exact
    supported: Bool[Array, "terms nodes"]  # by rows that are not rejected
    log_scale: Float[Array, ""]  # at its start
    number: Int[Array, ""]
    first_step: Int[Array, ""]
    planned: Int[Array, ""]  # the rounds so far under a plan that stands


class Step(NamedTuple):
    reached: Point  # before it was mixed with the one before
    move: Point
    square: Float[Array, ""]  # of its length, in scales


class State(NamedTuple):
    fit: Tables
    point: Point
    round: Any  # a `Round`
    last: Step
    steps: Int[Array, ""]
    renews: Bool[Array, ""]  # the next step begins a round
    calm: Bool[Array, ""]  # the steps are short, and the scale has stopped falling
    converged: Bool[Array, ""]


class Descent:
    """Without `share`, the bandwidths over the terms' widths, it chooses them. It has no derivative."""

    def __init__(
        self, sample: Sample, terms: Terms, share: Array | None, controls: Controls, loss: str
    ) -> None:
        self.ops, self.terms, self.loss = backend(sample.count), terms, loss
        self.sample, self.share, self.controls = self.ops.constant((sample, share, controls))
        self.correlations = None if share is not None else correlations_of(self.sample, terms, loss)

    def first(
        self, curves: Float[Array, "terms nodes"], grids: tuple[Array, ...], scale: Float[Array, ""]
    ) -> State:
        """From curves under each term's last warp. The rest is blank until the first round."""
        xp, terms, robust = self.ops.xp, self.terms, self.loss != "squared"
        zero, none = xp.zeros_like(scale), xp.zeros_like(curves)
        count, no, nowhere = xp.zeros((), xp.int32), xp.asarray(False), xp.zeros(len(terms), bool)

        def blank(size: int) -> Basis:
            return Basis(
                xp.zeros((size, terms.nodes), scale.dtype),
                xp.zeros(size, scale.dtype),
                xp.zeros(size, xp.int32),
            )

        scale, family = _NARROWED * scale, self.sample.response.family
        if family is not None:
            scale = xp.maximum(scale, family.least)
            family = family.at(scale)
            family = family._replace(moments=family.tabulated(self.loss, self._tuning(no)))
        patches, groups = patches_of(self.sample, terms), blank(sum(term.group_count for term in terms))
        flat = none[:, 1:] > 0 if terms.directions.any() else None
        balance = Balance(tuple(patch.weights for patch in patches), flat)
        joint = balance.applied(Joint(blank(1 + sum(term.width for term in terms)), patches))
        shape = terms.each(
            lambda term, own: term.given(own), none[:, 0] if self.share is None else self.share
        )
        plan = Plan(
            shape,
            nowhere,
            none,
            Spread.of_core(zero),
            none[:, 0],
            self._tuning(no),
            no | (not robust),
            balance,
            zero,
            family,
        )
        warp, noise = xp.full(len(terms), self.sample.density.shape[1] - 1, xp.int32), groups.penalty
        fit = Tables(
            curves, none, xp.zeros(2, scale.dtype), none, no, scale, warp, plan.tuning, grids, family
        )
        point = Point(0 * joint.penalty, xp.log(fit.scale), noise)
        equations = Equations(plan, joint, Noise(groups, noise), none[:, 0], self.sample.count, no, zero)
        system = System.blank(joint, self.sample.pilot.cells, self.sample.pilot.y)
        solvers = Solvers(system, xp.outer(noise, noise), zero, *[0 * self.sample.pilot.y] * 2)
        now = Round(equations, solvers, nowhere, nowhere, none > 0, zero, count, count, count)
        return State(fit, point, now, Step(point, point, zero), count, ~no, no, no)

    def reopened(self, state: State) -> State:
        """A pilot's fit, to go on from with all the rows, under the warps that it chose."""
        xp, now = self.ops.xp, state.round
        warp, no, plan = 0 * state.fit.warp, xp.asarray(False), now.equations.plan
        equations = now.equations._replace(
            plan=plan._replace(shape=plan.shape._replace(warp=warp), correlation=0 * plan.correlation)
        )
        now = now._replace(equations=equations, number=xp.ones_like(now.number), planned=0 * now.planned)
        return state._replace(
            fit=state.fit._replace(warp=warp), round=now, steps=0 * state.steps, renews=~no, converged=no
        )

    def run(self, state: State) -> State:
        def goes_on(state: State) -> Bool[Array, ""]:
            failed = self.ops.xp.isnan(state.fit.curves[0, 0] + state.fit.scale)
            return ~state.converged & ~failed & (state.steps < self.controls.max_iter)

        def one_round(state: State) -> State:
            if (
                self.loss == "tukey"
                and not self.sample.blocks
                and any(term.is_discrete for _, term in self.terms.gridded)
            ):
                moved = partial(
                    rescued, self.sample.pilot, state.fit, state.round.equations.joint, self.terms
                )
                state = state._replace(fit=self.ops.cond(state.round.planned == 0, moved, lambda: state.fit))
            rows = weigh(self.sample.pilot, state.fit, self.loss)
            sums = row_sums(self.sample, rows, state.fit, self.loss, state.round.equations.plan, testing=True)
            now, point, gradient = self._renew(state, rows, sums)
            move = newton(now.solvers, gradient)
            if state.fit.family is not None:
                own = rows._replace(places=self.sample.pilot.under(now.equations.plan.shape.warp))
                stride = now.equations.stride(own, move.coefficients, gradient.coefficients, now.solvers)
                move = move._replace(coefficients=stride * move.coefficients)
            point = leafwise(add, point, move)
            first = self._at(point, Step(point, move, self.ops.xp.inf + 0 * point.log_scale), state, now)
            # The round is left out of what the steps carry, which would copy it.
            return self.ops.while_loop(
                lambda s: goes_on(s) & ~s.renews,
                lambda s: self._step(s._replace(round=now))._replace(round=None),
                first._replace(round=None),
            )._replace(round=now)

        return self.ops.queued_loop(goes_on, one_round, state)

    def _tuning(self, shed: Bool[Array, ""]) -> Float[Array, ""]:
        xp, tuning = self.ops.xp, self.controls.tuning
        return xp.where(shed | (self.loss != "tukey"), tuning, xp.minimum(tuning, _STRICT))

    def _step(self, state: State) -> State:
        ops, fit, now, point, last = self.ops, state.fit, state.round, state.point, state.last
        xp, pilot = ops.xp, partial(weigh, self.sample.pilot, fit, self.loss)
        rows = None if self.sample.blocks else pilot()
        sums = row_sums(self.sample, rows, fit, self.loss, now.equations.plan, testing=False)
        gradient = now.equations.gradient(point, sums, self.controls, self.loss)
        move = newton(now.solvers, gradient)
        square = abs(_product(move, gradient, fit.scale))
        if fit.family is not None:  # a mean that is still far off would pass for dispersion
            far = move.coefficients @ gradient.coefficients > _FAR**2
            move = move._replace(log_scale=xp.where(far, xp.minimum(move.log_scale, 0), move.log_scale))
        stride = ops.cond(
            # A row that the solvers took for rejected may make a step seem short that is not.
            (square > _SHORT**2) | (move.coefficients @ move.coefficients > fit.scale**2),
            lambda: now.equations.stride(
                rows or pilot(), move.coefficients, gradient.coefficients, now.solvers
            ),
            lambda: xp.ones_like(square),
        )
        reached = leafwise(add, point, move._replace(coefficients=stride * move.coefficients))

        def mixed() -> Point:
            """Anderson's (1965) acceleration, which makes up for rough solvers."""
            overlap = _product(last.move, gradient, fit.scale)
            mix = (square - overlap) / (square - 2 * overlap + last.square + 1e-37)
            leap = _LEAP * (xp.maximum(square, last.square) < _SHORT**2)
            mix = xp.where(mix < 1, xp.maximum(mix, -leap.astype(mix.dtype)), 0)
            return leafwise(lambda new, old: new + mix * (old - new), reached, last.reached)

        point = ops.cond(square + last.square < xp.inf, mixed, lambda: reached)
        return self._at(point, Step(reached, move, square), state, now)

    def _at(self, point: Point, step: Step, state: State, now: Round) -> State:
        """The state after a step, which may end the round or the fit."""
        xp, fit = self.ops.xp, state.fit
        rounding = 30 * xp.finfo(self.controls.tol.dtype).eps * (1 + abs(point.coefficients).max())
        tolerance = xp.where((now.planned > 0) & ~now.grows.any(), self.controls.tol, ROUGH)
        settled = step.square <= xp.maximum(tolerance, rounding / fit.scale) ** 2
        steps = _STEPS if fit.family is None else _FAMILY_STEPS
        ends = settled | (state.steps + 1 - now.first_step >= xp.where(now.planned > 0, steps, _ROUGH_STEPS))
        calm = (settled & (point.log_scale > now.log_scale - _FALLING)) | (now.number >= _MOST_PLANS // 2)
        fit = now.equations.tables(point)._replace(
            tuning=self._tuning(now.equations.plan.shed | (ends & calm))
        )
        if (family := fit.family) is not None and (old := state.fit.family) is not None:
            # While the plan may change, its moments are renewed only as a round ends.
            stale = (fit.tuning != state.fit.tuning) | (
                (ends | (now.planned > 0))
                & ((family.dispersion > 0) | (old.dispersion > 0) | (state.steps == now.first_step))
            )
            moments = self.ops.cond(
                stale, lambda: family.tabulated(self.loss, fit.tuning), lambda: old.moments
            )
            fit = fit._replace(family=family._replace(moments=moments))
        return State(fit, point, now, step, state.steps + 1, ends, calm, (now.planned > 0) & settled)

    def _judged_anew(self, rows: Weighing, state: State) -> tuple[Weighing, Bool[Array, ""]]:
        """The rows for a round's first step, and whether an interaction has some to take in or to let go."""
        fit, before, xp = state.fit, state.round, self.ops.xp
        doubt = before.solvers.doubt * (before.planned == 0)
        if self.loss != "tukey" or all(term.is_discrete for _, term in self.terms.gridded):
            return rows.forgiving(doubt, 0, self.loss, fit.tuning), xp.asarray(False)
        more = gridded_slack(self.terms, rows, fit) * ((before.planned == 0) & (before.number > 0))
        dropped, held_out = unsupported(rows, doubt, before.solvers.leverage, fit.tuning)
        dropped &= (more == 0) & (doubt > 0)
        moves = (more.any() | (dropped & (rows.weight > 0)).any()) & (before.number < _MOST_PLANS // 2)
        rows = rows._replace(judged=xp.where(dropped, held_out, rows.judged))
        return rows.forgiving(doubt * ~dropped, more, self.loss, fit.tuning), moves

    def _renew(self, state: State, rows: Weighing, sums: Sums) -> tuple[Round, Point, Point]:
        """The new round, the present fit in its basis, and the gradient that completes a Newton step."""
        sample, terms, fit, before = self.sample, self.terms, state.fit, state.round
        xp, old, robust = self.ops.xp, before.equations.plan, self.loss != "squared"
        rows, climbs = (rows, xp.asarray(False)) if sample.blocks else self._judged_anew(rows, state)
        seen = total(sample, rows, fit, self.loss, survey, sample.response.tied)
        stands, late = before.planned > 0, before.number >= _MOST_PLANS // 2
        shape, gain, varies, room = old.shape, 0, old.varies, old.slack
        spread, correlation = old.spread, old.correlation
        judges = (state.calm | old.shed) & ~stands
        enough = _GAIN + _GAIN_PER_ROW * sample.count
        spent, family = before.equations.spent, fit.family
        if family is not None:
            spent, had = spent * (not family.is_known(self.loss)), family
            own = sums.scale, before.equations.spent, state.calm
            family = self.ops.cond(~stands & (before.number > 0), lambda: had.renewed(*own), lambda: had)
        evidence = evidence_of(seen, sums.information, spent, fit.scale, sample.count, self.controls)
        if (correlations := self.correlations) is not None:
            shape, gain = choose(sample, terms, old, seen, sums.information, evidence, self.controls)
            # Sooner, what the curves have yet to follow would pass for correlation.
            correlation = self.ops.cond(
                judges & ((gain < enough) | correlation.any()),
                lambda: correlations(rows, fit, seen, before.equations),
                lambda: old.correlation,
            )
        if robust and self.controls.scale is None and family is None:
            spread = self.ops.cond(
                judges,
                lambda: old.spread.renewed(seen.sizes, rows, before.equations.noise.groups),
                lambda: old.spread,
            )
        if (forced := self.controls.noise) is not None:
            # The start's misfit would pass for noise.
            varies = self.ops.cond(
                before.number > 0,
                lambda: forced | before.equations.noise.test(sums.noise, state.point.noise),
                lambda: old.varies,
            )
        new = shape, varies
        shape, varies = self.ops.cond(stands, lambda: (old.shape, old.varies), lambda: new)
        places = sample.pilot.under(shape.warp)
        if robust:
            # The first round's runs are the stiff start's misfit, mixed with outliers.
            room = self.ops.cond(
                ~stands & (before.number > 0),
                lambda: slack(terms, rows, places, fit, late),
                lambda: old.slack,
            )
        steady = (
            (gain < enough)
            & (varies == old.varies).all()
            & (spread.floor == old.spread.floor)
            & (abs(correlation - old.correlation) < _DRIFT * (1 - correlation)).all()
            & (abs(room - old.slack) <= (room + fit.scale) / 2).all()
        )
        must_stand, may_stand = stands | (before.number >= _MOST_PLANS), steady & state.calm & ~climbs

        shed = old.shed | state.calm
        plan = Plan(
            shape, varies, room, spread, correlation, fit.tuning, shed, old.balance, old.freedom, family
        )
        equations, scores = Equations.of(sample, terms, plan, self.controls), under(seen.scores, shape.warp)
        pull = equations.joint.project(scores, seen.grids) / sums.information
        choice = Choice(
            pull,
            terms.directions,
            evidence.variance * evidence.pull * self.controls.stiffness,
            stands,
            partial(exact_normal, sample, fit, self.loss, sums.information)
            if sample.blocks and family
            else None,
        )
        equations, solvers, coefficients, gain = equations.linearise(
            rows, places, rows.curvature(self.loss, fit.tuning), must_stand | may_stand, choice
        )
        planned = before.planned + (must_stand | (may_stand & (gain < enough)))
        # Where the noise and the curves chase each other, the noise slows down, and in the end stops.
        pace = (1 - (planned - 1).astype(fit.scale.dtype) / _PATIENCE).clip(0, 1)
        solvers = solvers._replace(noise=pace * solvers.noise)
        log_scale, joint = state.point.log_scale, equations.joint
        point = Point(coefficients, log_scale, state.point.noise * varies[equations.noise.groups.owner])
        gradient = Point(pull, 0 * log_scale, 0 * point.noise)

        def is_coarse() -> Bool[Array, "terms"]:
            axes = under(sample.axes, shape.warp)
            own = axes, shape, under(sample.density, shape.warp)
            unit = scores * (self.share is None) / xp.sqrt(seen.square + 1e-30)
            coarse = terms.each(lambda term, *parts: term.is_coarse(*parts), *own, unit, correlation)
            _, *passed = joint.split(solvers.curves.passed(*joint.penalties)) if joint.patches else [None]
            for (index, term), part in zip(terms.gridded, passed, strict=True):
                coarse = self.ops.with_line(coarse, index, term.outgrown(part, axes.distinct))
            return coarse

        coarse = self.ops.cond(planned == 1, is_coarse, lambda: before.coarse)
        grows = coarse & xp.stack(
            [term.may_grow(self.controls.most_functions, sample.count) for term in terms]
        )
        now = Round(
            equations, solvers, coarse, grows, scores != 0, log_scale, before.number + 1, state.steps, planned
        )
        return now, point, gradient


def _product(move: Point, gradient: Point, scale: Float[Array, ""]) -> Float[Array, ""]:
    curves = move.coefficients @ gradient.coefficients / scale**2
    return curves + move.log_scale * gradient.log_scale + move.noise @ gradient.noise
