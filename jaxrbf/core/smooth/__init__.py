"""The default method: blended local polynomials, one weight per row, and automatic smoothness."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrbf.core.loop import converge
from jaxrbf.core.problem import Rows, Settings, Solution
from jaxrbf.core.smooth import blend
from jaxrbf.core.smooth.blocks import padded_size, total
from jaxrbf.core.smooth.curves import Curves
from jaxrbf.core.smooth.descent import Descent, Objective, Point
from jaxrbf.core.smooth.design import arrange
from jaxrbf.core.smooth.smoothing import build

__all__ = ["Curves", "padded_size", "solve"]


def solve(rows: Rows, bandwidth: Array | None, scale: Array | None, settings: Settings) -> Solution:
    design = arrange(rows, settings)
    fixed = None
    if bandwidth is not None:
        warp = jnp.array(settings.warp, bandwidth.dtype)
        fixed = build(design, bandwidth / design.axes.width, jnp.array(settings.degree), warp, settings)
    outcome = converge(Descent(*lax.stop_gradient((design, fixed, scale)), settings))

    objective = Objective(design, scale, settings)
    plan = outcome.state.plan
    point = outcome.state.point

    smoothing = plan.smoothing
    values = smoothing.curves(point.dual)
    counts = total(lambda block: block.bin(block.count, values.shape[1]), design.blocks)
    means = jnp.sum(counts * values, axis=1) / counts[0].sum()
    curves = Curves(
        nodes=design.axes.nodes,
        values=design.spread * (values - means[:, None]),
        lower=design.lower,
        upper=design.upper,
        stranded=design.axes.stranded,
        narrowest=smoothing.share <= 1.001 * blend.finest(settings.resolution),
    )
    return Solution(
        intercept=design.centre + design.spread * (point.intercept + means.sum()),
        curves=curves,
        scale=design.spread * objective.scale(point, plan),
        bandwidth=smoothing.share * design.axes.width,
        degree=smoothing.degree,
        warp=smoothing.warp,
        edf=plan.edf,
        n_iter=outcome.sweeps,
        converged=outcome.converged,
    )
