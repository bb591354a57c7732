"""The responses that are not Gaussian. See docs/families.md."""

from jaxrbf.smooth.families.binomial import Binomial
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.families.gamma import Gamma
from jaxrbf.smooth.families.negative_binomial import NegativeBinomial
from jaxrbf.smooth.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
}
