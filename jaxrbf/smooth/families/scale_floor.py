"""Which rows say how wide the errors are. For normal errors and outliers, the core does.

Skewed errors have a long tail, which counts too. So do many far rows that trail off and keep to some part of
the covariates: they are structure that no sum of curves can follow, such as a product's, and not outliers.
"""

from jaxtyping import Bool, Float

from jaxrbf.robust.losses import BREAKDOWN_TUNING
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Basis
from jaxrbf.smooth.families.dispersion import exceeds
from jaxrbf.smooth.families.scale import WIDE_TUNING
from jaxrbf.smooth.families.tails import SKEWED, attached, find_ends, skewness, within
from jaxrbf.smooth.working import Working

_MANY = 0.12  # of the rows
_LEVEL = 0.01  # the chance of taking scattered rows for structure
_EXPLAINED = 0.05  # the least share of the far rows' variance that some pair of terms explains
_OVERLAP = 2  # so many cells of the groups of two terms are worth one that is independent


def choose_floor(
    counts: Float[Array, "2 classes"], working: Working, groups: Basis, tuning: Array, noise_ends: Array
) -> tuple[Array, Array, Array]:
    """The floor's tuning constant, the ends of its rows, and those of the dispersion model's.

    `counts` is the histogram of all the rows. A later round never returns to a weaker kind of floor.
    """
    ops, ends = backend(counts), find_ends(counts)
    xp = ops.xp
    inner, outer = ops.sums(*(within(counts, end).ravel() for end in (noise_ends, ends.clusters)))

    def is_structure() -> Bool[Array, ""]:
        count = working.batch.count * attached(working.standardised, ends.clusters)
        far = count * (1 - attached(working.standardised, noise_ends))
        return _keep_to_cells(groups, groups.design(working.batch.places[0].within()), count, far)

    known = tuning == WIDE_TUNING
    structure = ops.cond(~known & (inner < (1 - _MANY) * outer), is_structure, lambda: known)
    skewed = (tuning > 0) | (abs(skewness(counts, ends.errors)) > SKEWED)
    return (
        xp.where(structure, WIDE_TUNING, skewed * (BREAKDOWN_TUNING + 0 * tuning)),
        xp.where(structure, ends.clusters, ends.errors),
        xp.where(structure, ends.clusters, noise_ends),
    )


def _keep_to_cells(groups: Basis, design: Float[Array, "groups rows"], count: Array, far: Array) -> Array:
    """Whether the far rows keep to some cells of a pair of terms, by a chi-square test."""
    xp = backend(count).xp
    terms = groups.members.shape[1]
    total, far_total = backend(count).sums(count, far)
    share = far_total / total
    excess, rows = (design * (far - share * count)) @ design.T, (design**2 * count) @ (design**2).T
    cells = xp.stack([excess**2 / (share * (1 - share) * rows + 1e-9), rows > 1e-3])
    chi_square, df = groups.by_term(groups.by_term(cells).mT) / _OVERLAP
    is_clear = exceeds(chi_square, xp.maximum(df, 1), _LEVEL / terms**2)
    return (is_clear & (chi_square - df > _EXPLAINED * total)).any()
