"""The default method: blended local polynomials, one weight per row, and automatic smoothness."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrbf.core.smooth import blend
from jaxrbf.core.smooth.blocks import padded_size
from jaxrbf.core.smooth.curves import Curves
from jaxrbf.core.smooth.descent import Descent
from jaxrbf.core.smooth.design import arrange, coordinates
from jaxrbf.core.smooth.objective import Objective, Point
from jaxrbf.core.smooth.smoothing import build
from jaxrbf.core.smooth.unevenness import unevenness
from jaxrbf.data.problem import Rows, Settings, Solution
from jaxrbf.rbf.loop import converge
from jaxrbf.runtime.implicit import differentiable_fixed_point

__all__ = ["Curves", "padded_size", "solve"]


def solve(rows: Rows, bandwidth: Array | None, scale: Array | None, settings: Settings) -> Solution:
    design = arrange(rows, settings)
    fixed = None
    if bandwidth is not None:
        warp = jnp.array(settings.warp, bandwidth.dtype)
        fixed = build(design, bandwidth / design.axes.width, jnp.array(settings.degree), warp, settings)
    outcome = converge(Descent(*lax.stop_gradient((design, fixed, scale)), settings))

    objective, plan = Objective(design, scale, settings), outcome.state.plan
    smoothing = fixed or plan.smoothing
    plan = plan._replace(smoothing=smoothing)

    def backfitted(point: Point) -> Point:
        return jax.tree.map(jnp.add, point, objective.step(point, plan)[1])

    point = differentiable_fixed_point(backfitted, outcome.state.point)
    values = smoothing.curves(point.dual)
    means = jnp.sum(design.shares * values, axis=1)
    curves = Curves(
        nodes=design.axes.nodes,
        values=design.spread * (values - means[:, None]),
        slack=lax.stop_gradient(design.spread * objective.slack(point, plan)),
        coordinate=coordinates(design, smoothing.warp, settings),
        excess=design.axes.excess,
        share=smoothing.share,
        uneven=lax.stop_gradient(unevenness(objective, point, plan)),
        stranded=design.axes.stranded,
        narrowest=smoothing.share <= 1.001 * blend.finest(settings.resolution, smoothing.degree),
    )
    return Solution(
        intercept=design.centre + design.spread * (point.intercept + means.sum()),
        curves=curves,
        scale=design.spread * objective.scale(point, plan),
        bandwidth=smoothing.share * design.axes.width,
        degree=smoothing.degree,
        warp=smoothing.warp,
        edf=smoothing.edf,
        n_iter=outcome.sweeps,
        converged=outcome.converged,
    )
