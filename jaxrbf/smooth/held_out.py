"""Each row's prediction without that row, by one Newton step from the fit to all."""

from jaxtyping import Float

from jaxrbf.problem import Controls, Rows, Settings, Solution
from jaxrbf.robust.leverage import without_own_row
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Basis, Blocks
from jaxrbf.smooth.algebra.matrix import model_matrix
from jaxrbf.smooth.equations import basis_of
from jaxrbf.smooth.predictor import FittedTerms, reweigh, smoothness_of
from jaxrbf.smooth.terms import terms_of


def held_out(
    rows: Rows, solution: Solution[FittedTerms], controls: Controls, settings: Settings
) -> Float[Array, "rows"]:
    """On the link's scale. The scale, the noise and the smoothness are held, and curvature is at least 0."""
    xp, fitted, terms = backend(rows.y).xp, solution.curves, terms_of(settings)
    working = reweigh(rows, solution, terms, xp.finfo(rows.y.dtype).max ** 0.25)
    information, unit = working.information.sum(), fitted.family.unit(solution.scale)
    # Cut off before it is weighted, or a row of count 0 would sit on the corner and lose half its derivative.
    curvature = xp.maximum(working.curvature, 0) * (working.information / information)

    def fitted_variance(basis: Basis) -> Float[Array, "rows"]:
        blocks = Blocks(basis, fitted.blocks)
        blocks = blocks.with_penalties(blocks.smoothing, fitted.active)
        matrix = model_matrix(blocks, working.batch.places)
        system = matrix.normal(curvature, curvature).factor(blocks.penalty, blocks.constraint)
        return matrix.fitted_variance(system)

    basis = basis_of(terms, fitted.axes, smoothness_of(solution), fitted.density, controls, fitted.family)
    variance = basis.on_used(fitted_variance)
    link = solution.intercept + unit * working.fitted + terms.offset(rows.x)
    return without_own_row(link, unit * variance * working.score / information, variance * curvature)
