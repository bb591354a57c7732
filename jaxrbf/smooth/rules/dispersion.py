"""The choices about the dispersion: those of the family, and along which terms the noise varies."""

from jaxtyping import Bool

from jaxrbf.runtime.backends import Array
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.rules.rule import RoundStatistics, Rule
from jaxrbf.smooth.state import SELECT, Fitting, State


class FamilyDispersion(Rule):
    """The Gaussian chooses the floor of its scale. The Poisson and the binomial test for overdispersion."""

    field = "family"

    def applies(self, fitting: Fitting, state: State) -> bool:
        return fitting.controls.scale is None

    def renewed(self, stats: RoundStatistics, state: State) -> Family:
        df_per_row, has_rejected = state.df_per_row(stats.fitting.sample.count), state.phase >= SELECT
        working, groups = stats.rows.working, stats.dispersion.groups
        return state.family.with_choices(stats.sums.family, working, groups, df_per_row, has_rejected)

    def has_settled(self, state: State, new: Family) -> Bool[Array, ""]:
        return new.has_settled(state.family)


class VaryingNoise(Rule):
    """A term has a part in the dispersion model if a test says so, or the caller does."""

    field = "varies"

    def applies(self, fitting: Fitting, state: State) -> bool:
        return fitting.controls.noise is not None

    def renewed(self, stats: RoundStatistics, state: State) -> Bool[Array, "terms"]:
        return stats.fitting.controls.noise | stats.dispersion.test(stats.sums.noise, state.unknowns.noise)

    def has_settled(self, state: State, new: Array) -> Bool[Array, ""]:
        return (new == state.varies).all()
