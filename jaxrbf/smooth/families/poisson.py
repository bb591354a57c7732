"""Counts whose variance is their mean, unless the rows show more: then they are negative binomial."""

from typing import Self

from jaxrbf.smooth.families.negative_binomial import NegativeBinomial


class Poisson(NegativeBinomial):
    tested = True

    def held(self, loss: str) -> Self:
        """The classical fit is Poisson's own. Only its outliers and intervals allow for a dispersion."""
        return self._replace(dispersion=0 * self.dispersion) if loss == "squared" else self
