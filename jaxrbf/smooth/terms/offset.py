"""A covariate that is added to the link as it is, such as the log of an exposure."""

from dataclasses import dataclass

from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.line import Line
from jaxrbf.smooth.terms.standalone import Curveless
from jaxrbf.smooth.terms.term import Axis


@dataclass(frozen=True)
class Offset(Curveless):
    """The rows carry it through the fit. The finished table holds its nodes themselves."""

    is_offset = needs_formula = True
    is_estimated = False

    @classmethod
    def crossing_refusal(cls, text: str, with_main_effects: bool) -> str:
        return "An offset cannot be a side of an interaction."

    @property
    def group_count(self) -> int:
        return 1

    def lay_out(self, column: Distribution) -> Axis:
        return Line(1, self.nodes, self.degrees, self.warps).lay_out(column)
