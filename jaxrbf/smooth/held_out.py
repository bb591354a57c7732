"""Each row's prediction without that row, by one Newton step from the fit to all."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Controls, Rows, Settings
from jaxrbf.robust.leverage import without_own_row
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.runtime.blocks import slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth import pairs
from jaxrbf.smooth.curves import frame_of, shape_of, tables_of, unit_of
from jaxrbf.smooth.equations import basis_of
from jaxrbf.smooth.far_rows import without_far_rows
from jaxrbf.smooth.joint import Joint
from jaxrbf.smooth.sample import place
from jaxrbf.smooth.system import Design, with_penalty
from jaxrbf.smooth.tables import Places
from jaxrbf.smooth.terms import terms_of
from jaxrbf.smooth.terms.monotone import holding
from jaxrbf.smooth.weighing import weigh


def held_out(rows: Rows, solution: Any, controls: Controls, settings: Settings) -> Float[Array, "rows"]:
    """On the link's scale. The scale, the noise and the smoothness are held, and curvature is at least 0."""
    xp, curves, unit, terms = backend(rows.y).xp, solution.curves, unit_of(solution), terms_of(settings)
    fit = tables_of(solution, terms, controls.tuning)
    block = place(rows, frame_of(solution, xp.finfo(rows.y.dtype).max ** 0.25), terms)
    own = weigh(without_far_rows(block, curves.trusted), fit, settings.loss)
    basis = basis_of(terms, curves.axes, shape_of(solution), curves.density, controls, curves.family)
    total = own.information.sum()
    # Cut off before it is weighted, or a row of count 0 would sit on the corner and lose half its derivative.
    curvature = xp.maximum(own._replace(information=1).curvature(settings.loss, fit.tuning), 0)
    curvature *= own.information / total
    doubt = basis.on_used(
        lambda used: _doubt(
            Joint(used, curves.patches, holding(used, curves.flat)), own.places, block.cells, curvature
        )
    )
    fitted = solution.intercept + unit * own.fitted + terms.offset(rows.x)
    return without_own_row(fitted, unit * doubt * own.score / total, doubt * curvature)


def _doubt(
    joint: Joint, places: Places, cells: tuple, curvature: Float[Array, "rows"]
) -> Float[Array, "rows"]:
    """b' H^-1 b for each row's functions b, where H is the derivative of the equations."""
    ops, basis = backend(curvature), joint.basis
    if ops.xp is np and not cells and joint.held is None and pairs.are_many(basis, len(curvature)):
        parts = [
            (Places(*(leaf[:, own] for leaf in places)), curvature[own])
            for own in slices(len(curvature), 1, pairs.BLOCK_ROWS)
        ]
        inverse = ops.inverse(
            with_penalty(sum(in_threads(lambda own: pairs.gram(basis, *own), parts)), basis.penalty)
        )
        return np.concatenate(in_threads(lambda own: pairs.quadratic(basis, own[0], inverse), parts))
    design = Design(joint, places, cells)
    return design.doubt(design.normal(curvature, curvature).solver(*joint.penalties))
