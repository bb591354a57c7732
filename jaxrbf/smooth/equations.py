"""The estimating equations at given smoothness, and the Newton step that is 0 at their solution."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.problem import Controls
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.balance import Balance, balanced
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.grids import read_all
from jaxrbf.smooth.joint import Joint, Patch, with_constant
from jaxrbf.smooth.noise import Noise, noise_of, noise_sums
from jaxrbf.smooth.sample import Sample, under
from jaxrbf.smooth.scale import floor_step, floor_sums, scale_step, scale_sums
from jaxrbf.smooth.spread import Spread
from jaxrbf.smooth.system import Design, Normal, System
from jaxrbf.smooth.tables import Basis, Places
from jaxrbf.smooth.tails import attached
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import WIDE, Axis, Density, Shape
from jaxrbf.smooth.weighing import Tables, Weighing, total

_TRACE = 0.01
_ENOUGH_ROWS = 400  # of a pilot, counted by their information
_LEAST_SLOPE = 0.6  # above a half, no step can overshoot by more than it gains


class Point(NamedTuple):
    """The unknowns, in standard units."""

    coefficients: Float[Array, "size"]
    log_scale: Float[Array, ""]
    noise: Float[Array, "groups"]


class Plan(NamedTuple):
    """What stands while the equations are solved."""

    shape: Shape  # of each term
    varies: Bool[Array, "terms"]  # the noise, along each term
    slack: Float[Array, "terms nodes"]
    spread: Spread
    correlation: Float[Array, "terms"]  # of neighbouring errors
    tuning: Float[Array, ""]
    shed: Bool[Array, ""]  # the outliers are, so the tuning and a given scale are the ones asked for
    balance: Balance
    freedom: Float[Array, ""]  # of the grids
    family: Family | None


class Sums(NamedTuple):
    scores: Float[Array, "terms nodes"]
    information: Float[Array, ""]
    scale: tuple[Array, ...]
    floor: tuple[Array, ...]
    noise: Float[Array, "5 terms nodes"]
    grids: tuple[Array, ...]  # of the scores


class Solvers(NamedTuple):
    """Approximate inverses of the equations' derivatives. They steer the steps, not where those end."""

    curves: System
    noise: Float[Array, "groups groups"]
    slope: Float[Array, ""]  # the rows' curvature over their weight
    doubt: Float[Array, "rows"]  # the variance of the fit at each of the pilot's rows, over that of its noise
    leverage: Float[Array, "rows"]


class Choice(NamedTuple):
    """What the choice of a balance needs, besides the pilot's normal equations."""

    gradient: Float[Array, "size"]  # of the scores alone
    directions: np.ndarray
    variance: Float[Array, ""]
    stands: Bool[Array, ""]
    all_rows: Callable[[Joint], Normal] | None  # their normal equations, if the pilot's may not do


def exact_normal(sample: Sample, fit: Tables, loss: str, information: Array, joint: Joint) -> Normal:
    return total(sample, None, fit, loss, _normal, joint, information)


def _normal(rows: Weighing, fit: Tables, loss: str, joint: Joint, information: Array) -> Normal:
    return Design(joint, rows.places, rows.block.cells).normal(
        rows.curvature(loss, fit.tuning) / information, rows.fitted
    )


def row_sums(
    sample: Sample, rows: Weighing | None, fit: Tables, loss: str, plan: Plan, testing: bool
) -> Sums:
    """The noise's sums are left at 0 unless it varies, or for `testing` whether it does."""
    return total(
        sample, rows, fit, loss, _sums, sample.response.tied, plan.varies.any() | testing, plan.spread
    )


def _sums(rows: Weighing, fit: Tables, loss: str, tied: Array, varies: Array, spread: Spread) -> Sums:
    ops, block, nodes = backend(rows.residual), rows.block, fit.curves.shape[1]
    if fit.family is not None:
        information, *scale = ops.sums(rows.information, *_dispersion_terms(rows, fit.family, loss, varies))
        return Sums(
            rows.places.bin(nodes, rows.score), information, tuple(scale), (), None, rows.gridded_scores(fit)
        )
    u, untied = rows.residual / (fit.scale * rows.noise), block.y != tied
    mass = block.mass * untied
    information, *scale = ops.sums(rows.information, *scale_sums(u, mass, loss != "squared"))
    floor = ops.cond(
        spread.floor > 0,
        lambda: ops.sums(*floor_sums(u, mass * attached(u, spread.scale_ends), spread.floor.clip(1))),
        lambda: (0 * information,) * 2,
    )

    def by_node() -> Array:
        """Rows with slack are misfitted, and say nothing of the noise."""
        count = block.count * untied * (1 - rows.slack / fit.scale).clip(0, 1)
        return noise_sums(rows.places, u, count, spread.noise_ends, nodes)

    noise = ops.cond(varies, by_node, lambda: ops.xp.zeros((5, *fit.curves.shape), u.dtype))
    return Sums(
        rows.places.bin(nodes, rows.score), information, tuple(scale), floor, noise, rows.gridded_scores(fit)
    )


def _dispersion_terms(rows: Weighing, family: Family, loss: str, testing: Array) -> tuple[Array, ...]:
    """And those of the variance of its equation. Rows with slack are misfitted, and have no say."""
    ops, block, (held, link, judged, moments, _) = backend(rows.residual), rows.block, rows.more
    observed: Any = block.observed

    def terms() -> tuple[Array, ...]:
        own = judged if held is family else family.judge(observed, link)
        seen, expected, slope = family.dispersion_terms(observed, own, rows.weight, moments, loss)
        mass = block.mass * (rows.slack == 0)
        excess = seen - expected  # weighted before it is squared, since a row of no mass may be wild
        return mass * seen, mass * expected, mass * slope, mass * excess * excess

    return ops.cond(family.free | (testing & ~family.binary), terms, lambda: (ops.xp.zeros_like(link),) * 4)


def basis_of(
    terms: Terms, axes: Axis, shape: Shape, density: Density, controls: Controls, family: Family | None
) -> Basis:
    """A trace of a family's prior settles what no row does, as where there are more functions than rows."""
    basis = with_constant(terms.basis(lambda term, *own: term.functions(*own), axes, shape, density))
    return basis._replace(
        penalty=controls.stiffness * basis.penalty + (_TRACE * family.nudge if family else 0)
    ).in_use()


def patches_of(sample: Sample, terms: Terms) -> tuple[Patch, ...]:
    """A pilot has all the rows of a rare cell, so its first penalties are as weak as those of all rows."""
    grids = zip(terms.gridded, sample.grids, strict=True)
    return tuple(term.patch(grid.mass, sample.total) for (_, term), grid in grids)


class Equations(NamedTuple):
    plan: Plan
    joint: Joint
    noise: Noise
    freedom: Float[Array, "terms"]
    count: Float[Array, ""]  # type: ignore[assignment]
    uneven: Bool[Array, ""]
    least_scale: Float[Array, ""]

    @classmethod
    def of(cls, sample: Sample, terms: Terms, plan: Plan, controls: Controls) -> Self:
        warp = plan.shape.warp
        own = under(sample.axes, warp), plan.shape, under(sample.density, warp)
        freedom = terms.each(lambda term, *parts: term.freedom(*parts), *own)
        return cls(
            plan,
            plan.balance.applied(
                Joint(basis_of(terms, *own, controls, plan.family), patches_of(sample, terms))
            ),
            noise_of(sample, terms, warp),
            freedom,
            sample.count,
            plan.varies.any() | plan.slack.any(),
            sample.response.least_scale,
        )

    @property
    def spent(self) -> Float[Array, ""]:
        """Degrees of freedom per row."""
        return backend(self.count).xp.minimum((1 + self.freedom.sum() + self.plan.freedom) / self.count, 0.9)

    def spent_on(self, loss: str) -> Float[Array, ""]:
        """Against a family's dispersion. A classical likelihood with no penalty allows for none."""
        family, penalised = self.plan.family, (self.plan.shape.share < WIDE).any() | (self.plan.freedom > 0)
        return self.spent * (penalised if family is not None and family.is_known(loss) else 1)

    def tables(self, point: Point) -> Tables:
        plan, terms = self.plan, len(self.plan.varies)
        ops, (curves, grids) = backend(point.log_scale), self.joint.tables(point.coefficients, terms)
        xp = ops.xp

        def varying() -> tuple[Array, Array]:
            groups, least = self.noise.centred(point.noise), xp.log(self.least_scale) - point.log_scale
            return self.noise.groups.tables(groups, terms), self.noise.limits(groups, least)

        constant = xp.zeros_like(curves), xp.zeros(2, curves.dtype)
        log_noise, limits = ops.cond(plan.varies.any(), varying, lambda: constant)
        return Tables(
            curves=curves,
            log_noise=log_noise,
            noise_limits=limits,
            slack=plan.slack,
            uneven=self.uneven,
            scale=xp.exp(point.log_scale),
            warp=plan.shape.warp,
            tuning=plan.tuning,
            grids=grids,
            family=plan.family and plan.family.at(xp.exp(point.log_scale)),
        )

    def linearise(
        self, rows: Weighing, places: Places, curvature: Array, near: Array, choice: Choice
    ) -> tuple[Self, Solvers, Array, Array]:
        """From the pilot's `rows` under a fit that may have had another basis.

        The result is these equations with a new balance, their solvers, that fit in this basis, and the gain.
        Each row's own curvature may be negative, so `near` the solution their mean is shared out by the
        weights. Further off, the weights alone are safer.
        """
        ops, plan, joint = backend(curvature), self.plan, self.joint
        xp, weight = ops.xp, rows.information * rows.weight
        information, kept, bent = ops.sums(rows.information, weight, curvature)
        slope = xp.where(near, xp.maximum(bent / (kept + 1e-30), _LEAST_SLOPE), 1)
        weight, size, groups = (
            weight * (slope / information),
            len(joint.basis.penalty),
            len(self.noise.shares),
        )

        def normal_of(joint: Joint, design: Design) -> Normal:
            """Under a family a few rows may hold most of the information, and a pilot may lack them."""
            own = design.normal(weight, rows.fitted)
            if choice.all_rows is None:
                return own
            thin = weight.sum() ** 2 < _ENOUGH_ROWS * (weight @ weight)
            return ops.cond(thin, partial(choice.all_rows, joint), lambda: own)

        def solved(joint: Joint, design: Design, normal: Normal) -> tuple[System, Array, Array]:
            system = normal.solver(*joint.penalties)
            # Solved twice, since an explicit inverse is inexact where functions repeat one another.
            first = system.solve(normal.target)
            rest = normal.target - normal.times(first) - joint.restraint(first)
            return system, first + system.solve(rest), design.doubt(system)

        def of_curves(basis: Basis) -> tuple[System, Array, Array]:
            design, more = Design(Joint(basis), places, ()), (0, size - len(basis.penalty))
            system, fit, doubt = solved(Joint(basis), design, normal_of(Joint(basis), design))
            return (
                (System(xp.pad(system.inverse, more)), xp.pad(fit, more), doubt)
                if more[1]
                else (system, fit, doubt)
            )

        if joint.patches or joint.held is not None:
            design = Design(joint, places, rows.block.cells)
            normal = normal_of(joint, design)
            stepped = normal._replace(target=normal.target + choice.gradient)
            balance, gain = balanced(stepped, joint, plan.balance, *choice[1:4])
            joint = balance.applied(joint)
            system, coefficients, doubt = solved(joint, design, normal)
            # Whole, so that it too stands under a small change of the data.
            plan = plan._replace(
                balance=balance, freedom=system.passed(*joint.penalties)[size:].sum().round()
            )
        else:
            (system, coefficients, doubt), gain = joint.basis.on_used(of_curves), 0
        noise = ops.cond(
            plan.varies.any(),
            lambda: self.noise.solver(places, rows.block.mass, plan.varies),
            lambda: xp.zeros((groups, groups), self.noise.shares.dtype),
        )
        solvers = Solvers(system, noise, slope, doubt / (information * rows.noise**2), doubt * weight)
        return self._replace(plan=plan, joint=joint), solvers, coefficients, gain

    def gradient(self, point: Point, sums: Sums, controls: Controls, loss: str) -> Point:
        """In the coefficients it is in the units of y, and in the log of the scale it is the step itself."""
        ops, varies = backend(point.log_scale), self.plan.varies
        xp, floor = ops.xp, self.plan.spread.floor
        pull = self.joint.project(sums.scores, sums.grids) / sums.information
        pull -= self.joint.restraint(point.coefficients)
        if (family := self.plan.family) is not None:
            scale = xp.exp(point.log_scale)
            return Point(
                pull, family.at(scale).scale_step(sums.scale, self.spent_on(loss), scale), 0 * point.noise
            )
        growth = scale_step(sums.scale, self.spent, loss != "squared")
        growth = xp.where(floor > 0, xp.maximum(growth, floor_step(sums.floor, floor)), growth)
        growth = xp.maximum(growth, xp.log(self.least_scale) - point.log_scale)
        if controls.scale is not None:
            growth = xp.where(self.plan.shed, xp.log(controls.scale) - point.log_scale, growth)
        return Point(
            pull,
            growth,
            ops.cond(
                varies.any(),
                lambda: self.noise.gradient(sums.noise, point.noise, varies),
                lambda: 0 * point.noise,
            ),
        )

    def stride(self, rows: Weighing, move: Array, gradient: Array, solvers: Solvers) -> Float[Array, ""]:
        """The share of a move that cannot overshoot, even if the weights have changed since `solvers`."""
        ops, (curves, grids) = backend(move), self.joint.tables(move, len(self.plan.varies))
        change = read_all(rows.block.cells, grids, rows.places.read(curves))
        information, curvature = ops.sums(rows.information, rows.information * rows.weight * change**2)
        gain, rough = ops.sums(gradient * move, move * self.joint.restraint(move))
        stride = ops.xp.minimum(gain / (solvers.slope * curvature / information + rough + 1e-37), 1)
        if self.plan.family is None:
            return stride
        return ops.xp.minimum(stride, self.plan.family.stride(rows.more.link, change, rows.block.count > 0))


def newton(solvers: Solvers, gradient: Point, roughly: bool = False) -> Point:
    return Point(
        solvers.curves.solve(gradient.coefficients, roughly),
        gradient.log_scale,
        solvers.noise @ gradient.noise,
    )
