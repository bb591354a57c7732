"""The search of a finished fit for wrong labels."""

from typing import Any

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.binomial import Binomial
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.families.flips import binned, likeliest
from jaxrbf.smooth.sample import Sample
from jaxrbf.smooth.weighing import Tables, Weighing, total, weigh


def with_flips(family: Family, sample: Sample, fit: Tables, loss: str) -> Family:
    """With the floor under the chances, if the fit is a robust one of labels. It has no derivative."""
    if not isinstance(family, Binomial) or loss == "squared":
        return family
    ops = backend(sample.count)
    sample, fit, none = ops.constant((sample, fit, (family.flips, family.order)))

    def estimated() -> tuple[Array, ...]:
        pilot = None if sample.blocks else weigh(sample.pilot, fit, loss)
        found = likeliest(total(sample, pilot, fit, loss, _by_link))
        return tuple(own.astype(family.flips.dtype) for own in found)

    flips, order = ops.cond(family.binary, estimated, lambda: none)
    return family._replace(flips=flips, order=order)


def _by_link(rows: Weighing, fit: Tables, loss: str) -> Array:
    observed: Any = rows.block.observed
    return binned(rows.more.link, observed.y, rows.block.count)
