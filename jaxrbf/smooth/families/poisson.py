"""Counts whose variance is their mean, unless the rows show more: then they are negative binomial."""

from jaxrbf.smooth.families.negative_binomial import NegativeBinomial


class Poisson(NegativeBinomial):
    tests_dispersion = True

    def summary_line(self, labels: tuple) -> str:
        more = f"the counts vary more than a Poisson allows ({self.variance_text})"
        return self.allowing_for(more) if self.dispersion else ""
