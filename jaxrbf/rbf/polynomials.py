"""The robust local polynomials of one covariate, by reweighted least squares. Responses are in scales."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxrbf.rbf.medians import range_medians
from jaxrbf.rbf.sums import Weights, window_sums
from jaxrbf.rbf.windows import Windows, at_knots, in_order
from jaxrbf.robust.losses import Huber, Loss, Squared, Tukey
from jaxrbf.runtime.mapping import by_platform

_MAX_STEPS = 500


class SortedRows(NamedTuple):
    """What one covariate's windows are fitted to, lined up with their x."""

    response: Float[Array, "padded_rows"]
    copies: Float[Array, "padded_rows"]  # the rows' counts
    weight: Float[Array, "padded_rows"]  # count / prob


class Reweighting(NamedTuple):
    coefficients: Float[Array, "powers knots"]
    moved: Float[Array, "knots"]  # the step's weighted mean square over each window
    filled: Bool[Array, "knots"]  # whether any row had weight


def tunings(loss: str, tuning: ArrayLike) -> tuple[ArrayLike, ...]:
    """The constants of the losses that a window passes through: Tukey's fit starts from Huber's."""
    return {"squared": (), "huber": (tuning,), "tukey": (Huber.efficient, tuning)}[loss]


def stages(constants: Sequence[ArrayLike] | Array) -> list[Loss]:
    """The losses that go with `tunings`."""
    robust: list[Loss] = [loss(constants[i]) for i, loss in enumerate((Huber, Tukey)[: len(constants)])]
    return robust or [Squared(Squared.efficient)]


def line_up(windows: Windows, response: Array, count: Array, prob: Array) -> SortedRows:
    return SortedRows(*(in_order(windows, values) for values in (response, count, count / prob)))


def in_scales(values: Array, scale: Array) -> Array:
    """Cut off far beyond where a robust loss can tell the difference, so that no sum overflows."""
    limit = jnp.finfo(values.dtype).max ** 0.4
    return jnp.clip(values / scale, -limit, limit)


def solve_moments(moments: Sequence[Array] | Array, target: Sequence[Array], degree: Array) -> list[Array]:
    """Solve sum_j moments[i + j] c[j] = target[i], elementwise, in the polynomials orthogonal on a window.

    One that vanishes on the window, as far as rounding can tell, is left out with all above it. So a window
    with too few distinct x lowers its degree, and one with no weight gives 0.
    """
    size, eps = len(target), jnp.finfo(target[0].dtype).eps
    solution = [jnp.zeros_like(target[0])] * size
    lower: list[tuple[list, Array]] = []
    usable = jnp.array(True)
    for power in range(size):
        basis: list = [0] * power + [1]
        for other, inverse in lower:
            overlap = inverse * sum(c * moments[power + i] for i, c in enumerate(other))
            basis[: len(other)] = [b - overlap * c for b, c in zip(basis, other, strict=False)]
        norm = sum(a * b * moments[i + j] for i, a in enumerate(basis) for j, b in enumerate(basis))
        rounding = 16 * eps * sum(jnp.abs(c * c * moments[2 * i]) for i, c in enumerate(basis))
        usable &= (norm > rounding) & (power <= degree)
        inverse = jnp.where(usable, 1 / jnp.where(usable, norm, 1), 0)
        amount = inverse * sum(c * t for c, t in zip(basis, target, strict=False))
        solution[: power + 1] = [s + amount * c for s, c in zip(solution, basis, strict=False)]
        lower.append((basis, inverse))
    return solution


def leverages(
    windows: Windows, sums: Float[Array, "sums knots"], degree: Int[Array, ""]
) -> Float[Array, "powers knots"]:
    """The polynomial in z that, times a row's weight, is the row's share in the value at the knot."""
    z = windows.knots - windows.tiles.centre
    return jnp.stack(solve_moments(sums, [z**power for power in range((len(sums) + 1) // 3)], degree))


def sums_under(
    stage: Loss, windows: Windows, sample: SortedRows, coefficients: Array
) -> Float[Array, "sums knots"]:
    weights = Weights(windows, sample.response, coefficients, stage.weight)
    return window_sums(weights, sample.weight)


def sums_in_stage(
    stages: Sequence[Loss], index: Int[Array, ""], windows: Windows, sample: SortedRows, coefficients: Array
) -> Float[Array, "sums knots"]:
    """An accelerator works out every stage's weights, since a branch would make it wait for the host."""

    def robustness(u: Array) -> Array:
        return lax.select_n(index.astype(jnp.int32), *(loss.weight(u) for loss in stages))

    branches = [partial(sums_under, stage) for stage in stages]
    return by_platform(
        lambda: lax.switch(index, branches, windows, sample, coefficients),
        lambda: window_sums(Weights(windows, sample.response, coefficients, robustness), sample.weight),
    )


def reweighted(
    coefficients: Float[Array, "powers knots"],
    sums: Float[Array, "sums knots"],
    degree: Int[Array, ""],
    step_length: ArrayLike = 1.0,
) -> Reweighting:
    """Move each polynomial `step_length` of the way to its weighted least-squares fit. Under 2 descends."""
    size = len(coefficients)
    moments, products = sums[: 2 * size - 1], sums[2 * size - 1 :]
    slope = [products[i] - sum(moments[i + j] * coefficients[j] for j in range(size)) for i in range(size)]
    moved = coefficients + step_length * jnp.stack(solve_moments(moments, slope, degree))
    filled = moments[0] > 0
    # From the result, or XLA would solve a second time.
    squared = sum(a * b for a, b in zip(moved - coefficients, slope, strict=True))
    return Reweighting(moved, jnp.abs(squared) / (step_length * jnp.where(filled, moments[0], 1)), filled)


def reachable(tolerance: ArrayLike, values: Array) -> Float[Array, ""]:
    """A tolerance no finer than the rounding in fits of this size."""
    return jnp.maximum(tolerance, jnp.finfo(values.dtype).eps ** 0.75 * (1 + jnp.max(jnp.abs(values))))


def settle(
    stage: Loss, windows: Windows, sample: SortedRows, start: Array, degree: Array, tolerance: ArrayLike
) -> Reweighting:
    """Reweight until no polynomial moves."""

    def moving(state: tuple[Reweighting, Array]) -> Array:
        step, steps = state
        least = reachable(tolerance, at_knots(windows, step.coefficients))
        return (step.moved.max() > least**2) & (steps < _MAX_STEPS)

    def reweight(state: tuple[Reweighting, Array]) -> tuple[Reweighting, Array]:
        step, steps = state
        sums = sums_under(stage, windows, sample, step.coefficients)
        return reweighted(step.coefficients, sums, degree), steps + 1

    first = Reweighting(start, jnp.full_like(start[0], jnp.inf), jnp.zeros(start.shape[1], bool))
    return lax.while_loop(moving, reweight, (first, jnp.array(0)))[0]


def medians(windows: Windows, sample: SortedRows, powers: int) -> Float[Array, "powers knots"]:
    """Constant polynomials at each window's plain median."""
    half_width, rows = jnp.sqrt(windows.reach), len(windows.order)
    low = jnp.searchsorted(windows.x[:rows], windows.knots - half_width, side="right")
    high = jnp.searchsorted(windows.x[:rows], windows.knots + half_width, side="left")
    middle = range_medians(sample.response[:rows], sample.copies[:rows], low, high)
    return jnp.pad(middle[None], ((0, powers - 1), (0, 0)))
