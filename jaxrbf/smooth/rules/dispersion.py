"""The choices about the dispersion: those of the family, and along which terms the noise varies."""

from jaxtyping import Bool

from jaxrbf.runtime.backends import Array
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.rules.rule import Rule, Survey
from jaxrbf.smooth.state import SELECT, Fitting, State


class FamilyDispersion(Rule):
    """The Gaussian chooses the floor of its scale. The Poisson and the binomial test for overdispersion."""

    field = "family"

    def applies(self, fitting: Fitting, state: State) -> bool:
        return fitting.controls.scale is None

    def renewed(self, survey: Survey, state: State) -> Family:
        df_per_row, has_rejected = state.df_per_row(survey.fitting.sample.count), state.phase >= SELECT
        working, groups = survey.rows.working, survey.dispersion.groups
        return state.family.reviewed(survey.sums.family, working, groups, df_per_row, has_rejected)

    def has_settled(self, state: State, new: Family) -> Bool[Array, ""]:
        return new.has_settled(state.family)


class VaryingNoise(Rule):
    """A term has a part in the dispersion model if a test says so, or the caller does."""

    field = "varies"

    def applies(self, fitting: Fitting, state: State) -> bool:
        return fitting.controls.noise is not None

    def renewed(self, survey: Survey, state: State) -> Bool[Array, "terms"]:
        return survey.fitting.controls.noise | survey.dispersion.test(survey.sums.noise, state.unknowns.noise)

    def has_settled(self, state: State, new: Array) -> Bool[Array, ""]:
        return (new == state.varies).all()
