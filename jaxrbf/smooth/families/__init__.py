"""The distributions of the response. A new one is a subclass of `Family`, and a line here."""

from jaxrbf.smooth.families.binomial import Binomial
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.families.gamma import Gamma
from jaxrbf.smooth.families.gaussian import Gaussian
from jaxrbf.smooth.families.negative_binomial import NegativeBinomial
from jaxrbf.smooth.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
}
