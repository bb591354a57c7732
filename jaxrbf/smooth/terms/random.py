"""One effect for each of any number of levels, drawn from a normal with mean 0 and an estimated variance."""

from collections.abc import Iterator

from jaxrbf.smooth.terms.factor import LargeFactor
from jaxrbf.smooth.terms.term import Effect, FittedTerm


class Random(LargeFactor):
    is_random = True

    @classmethod
    def effects(cls, fitted: FittedTerm) -> Iterator[Effect]:
        yield "standard deviation", *fitted.deviation()
