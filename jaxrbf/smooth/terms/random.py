"""One effect for each of any number of levels, shrunken toward 0 or not."""

import sys
from dataclasses import dataclass

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.joint import Patch
from jaxrbf.smooth.terms.factor import Factor
from jaxrbf.smooth.terms.gridded import Gridded


@dataclass(frozen=True)
class Random(Gridded, Factor):
    """The effects are drawn from a normal distribution with mean 0, whose variance is estimated."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def centred(self) -> bool:
        return False

    @property
    def least_rows(self) -> int:
        """A sample would miss most levels."""
        return sys.maxsize

    def patch(self, mass: Array, count: Array, stiff: bool = False) -> Patch:
        shrunken = backend(mass).xp.full((1, self.size), not self.centred, mass.dtype)
        return Patch((), shrunken, (1 / count)[None])


@dataclass(frozen=True)
class LargeFactor(Random):
    """A plain factor with too many levels for the dense system. It has no penalty."""

    @property
    def centred(self) -> bool:
        return True
