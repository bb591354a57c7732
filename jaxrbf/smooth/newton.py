"""Newton's method for the estimating equations. One factorisation serves all the steps of a round.

The inverses are approximate. They steer the steps, and not where those end.
"""

from collections.abc import Callable
from operator import add
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.algebra.blocks import Basis, Blocks
from jaxrbf.smooth.algebra.matrix import model_matrix
from jaxrbf.smooth.algebra.system import Normal, System
from jaxrbf.smooth.algebra.tables import read_all
from jaxrbf.smooth.equations import Equations
from jaxrbf.smooth.state import Unknowns
from jaxrbf.smooth.working import WeighedRows, Working

_LEAST_SLOPE = 0.6  # above a half, no step can overshoot by more than it gains
_ENOUGH_ROWS = 400  # of a subsample, counted by their information
_PATIENCE = 4  # rounds of the last phase, over which the dispersion model slows to a stop
_SHORT = 0.02  # scales: a step so short needs no check of its length, and mixing may lengthen it
_LONGEST_MIX = 4  # steps

Choice = Callable[[Blocks, Normal], tuple[Blocks, Array]]  # of penalties, with its gain


class Factored(NamedTuple):
    blocks: Blocks
    inverse: System
    coefficients: Float[Array, "size"]  # of the fit that the rows were weighed under, in these blocks
    slope: Float[Array, ""]  # the rows' curvature over their weight
    fitted_variance: Float[Array, "rows"]  # over that of each row's noise
    leverage: Float[Array, "rows"]
    gain: Any


def factor(rows: WeighedRows, blocks: Blocks, is_near: Array, choose: Choice | None = None) -> Factored:
    """The weighted system at the subsample's rows, which may have been weighed under another basis.

    A row's curvature may be negative. So near the solution their mean is shared out by the weights, and
    further off the weights alone are safer.
    """
    working = rows.working
    ops, weight = backend(working.fitted), working.information * working.weight
    information, kept, bent = ops.sums(working.information, weight, working.information * working.curvature)
    slope = ops.xp.where(is_near, ops.xp.maximum(bent / (kept + 1e-30), _LEAST_SLOPE), 1)
    weight *= slope / information

    def solved(blocks: Blocks, choose: Choice | None) -> tuple:
        matrix = model_matrix(blocks, working.batch.places)
        normal, gain = matrix.normal(weight, working.fitted), 0
        if rows.batches and working.estimate.family.is_discrete:
            normal = _of_all_rows_if_thin(rows, blocks, weight, normal)
        if choose is not None:
            blocks, gain = choose(blocks, normal)
        system = normal.factor(blocks.penalty, blocks.constraint)
        # Solved twice, since an explicit inverse is inexact where functions repeat one another.
        first = system.solve(normal.target)
        rest = normal.target - normal.times(first) - blocks.penalty_gradient(first)
        return blocks, gain, system, first + system.solve(rest), matrix.fitted_variance(system)

    def of_used(basis: Basis) -> tuple:
        _, _, system, coefficients, variance = solved(Blocks(basis), None)
        if not (unused := blocks.basis.size - basis.size):
            return system, coefficients, variance
        return (
            System(ops.xp.pad(system.inverse, (0, unused))),
            ops.xp.pad(coefficients, (0, unused)),
            variance,
        )

    if blocks.others or blocks.active is not None:
        blocks, gain, system, coefficients, variance = solved(blocks, choose)
    else:
        gain, (system, coefficients, variance) = 0, blocks.basis.on_used(of_used)
    relative = variance / (information * (working.deviation / working.estimate.scale) ** 2)
    return Factored(blocks, system, coefficients, slope, relative, variance * weight, gain)


def _of_all_rows_if_thin(rows: WeighedRows, blocks: Blocks, weight: Array, of_subsample: Normal) -> Normal:
    """A few labels or counts may hold most of the information, and a subsample may lack them."""

    def of_all_rows() -> Normal:
        normal, information = rows.total(_normal, blocks)
        return leafwise(lambda sums: sums / information, normal)

    is_thin = weight.sum() ** 2 < _ENOUGH_ROWS * (weight @ weight)
    return backend(weight).cond(is_thin, of_all_rows, lambda: of_subsample)


def _normal(working: Working, blocks: Blocks) -> tuple[Normal, Array]:
    matrix = model_matrix(blocks, working.batch.places)
    return matrix.normal(working.information * working.curvature, working.fitted), working.information.sum()


def noise_inverse(equations: Equations) -> Float[Array, "groups groups"]:
    """Where the noise and the curves chase each other, it slows the noise down, and in the end stops it."""
    ops, state, model = equations.ops, equations.state, equations.dispersion
    pace = (1 - (state.solving_rounds - 1).astype(state.gain.dtype) / _PATIENCE).clip(0, 1)
    return ops.cond(
        equations.noise_varies,
        lambda: pace * model.inverse(equations.sample.subsample, state.varies),
        lambda: ops.xp.zeros((model.groups.size,) * 2, state.gain.dtype),
    )


def direction(system: System, of_noise: Array, gradient: Unknowns, roughly: bool = False) -> Unknowns:
    return Unknowns(
        system.solve(gradient.coefficients, roughly), gradient.log_scale, of_noise @ gradient.noise
    )


class _Iterate(NamedTuple):
    unknowns: Unknowns
    reached: Unknowns  # by the last step, before it was mixed with the one before
    move: Unknowns  # that step at its full length
    square: Float[Array, ""]  # of that length, in scales
    steps: Int[Array, ""]


def iterate(
    equations: Equations,
    system: Factored,
    working: Working,
    gradient: Array,
    tolerance: Array,
    most_steps: Array,
) -> tuple[Unknowns, Int[Array, ""], Bool[Array, ""]]:
    """A round's steps: where they end, how many they were, and whether the last was within the tolerance.

    The first moves only the coefficients, by the `gradient` of the rows that the system was factored on.
    """
    ops, state, of_noise = equations.ops, equations.state, noise_inverse(equations)
    xp, move = ops.xp, system.inverse.solve(gradient)
    move *= working.step_limit(read_all(working.batch.places, equations.blocks.tables(move)))
    noise = state.unknowns.noise * state.varies[equations.dispersion.groups.owner]
    first = Unknowns(system.coefficients + move, state.unknowns.log_scale, noise)
    rounding = 30 * equations.precision * (1 + abs(first.coefficients).max())

    def excess(at: _Iterate) -> Float[Array, ""]:
        """Of the last step over the tolerance. It is NaN in a fit that has failed."""
        return at.square - xp.maximum(tolerance, rounding * xp.exp(-at.unknowns.log_scale)) ** 2

    def step(last: _Iterate) -> _Iterate:
        rows = equations.sample.weighed(estimate := equations.estimate(last.unknowns))
        gradient, scale = equations.gradient(last.unknowns, rows), estimate.scale
        move = direction(system.inverse, of_noise, gradient)
        square = abs(_product(move, gradient, scale))
        # A mean that is still far off would pass for dispersion.
        is_far = move.coefficients @ gradient.coefficients > estimate.family.far_step**2
        move = move._replace(log_scale=xp.where(is_far, xp.minimum(move.log_scale, 0), move.log_scale))
        length = ops.cond(
            # A row that the system took for rejected may make a step seem short that is not.
            (square > _SHORT**2) | (move.coefficients @ move.coefficients > scale**2),
            lambda: _step_length(system, rows.working, move.coefficients, gradient.coefficients),
            lambda: xp.ones_like(square),
        )
        reached = leafwise(add, last.unknowns, move._replace(coefficients=length * move.coefficients))
        mix = _mixing(last, square, _product(last.move, gradient, scale))
        mixed = leafwise(lambda new, old: new + mix * (old - new), reached, last.reached)
        return _Iterate(mixed, reached, move, square, last.steps + 1)

    start = _Iterate(
        first,
        first,
        leafwise(xp.zeros_like, first),
        xp.full_like(state.gain, xp.inf),
        xp.ones_like(most_steps),
    )
    end = ops.while_loop(lambda at: (excess(at) > 0) & (at.steps < most_steps), step, start)
    return end.unknowns, end.steps, excess(end) <= 0


def _step_length(system: Factored, working: Working, move: Array, gradient: Array) -> Float[Array, ""]:
    """The share of a move that cannot overshoot, even if the weights have changed since the factorisation."""
    ops, change = backend(move), read_all(working.batch.places, system.blocks.tables(move))
    information, curvature = ops.sums(working.information, working.information * working.weight * change**2)
    gain, penalty = ops.sums(gradient * move, move * system.blocks.penalty_gradient(move))
    length = gain / (system.slope * curvature / information + penalty + 1e-37)
    return ops.xp.minimum(length, working.step_limit(change))


def _mixing(last: _Iterate, square: Array, overlap: Array) -> Float[Array, ""]:
    """Anderson's (1965) acceleration, which makes up for the approximate inverses: the last point's share."""
    xp = backend(square).xp
    mix = (square - overlap) / (square - 2 * overlap + last.square + 1e-37)
    longest = _LONGEST_MIX * (xp.maximum(square, last.square) < _SHORT**2)
    return xp.where(mix < 1, xp.maximum(mix, -longest.astype(mix.dtype)), 0)


def _product(move: Unknowns, gradient: Unknowns, scale: Float[Array, ""]) -> Float[Array, ""]:
    """For a Newton step and its gradient: the step's squared length in scales, in the system's metric."""
    curves = move.coefficients @ gradient.coefficients / scale**2
    return curves + move.log_scale * gradient.log_scale + move.noise @ gradient.noise
