"""The rules: all that the default method decides outside its estimating equations and its smoothness.

Before the loop, `design_effect` says what the rows are worth. Around it, `take_back_far_rows` may run it
again. As a round begins, `move_levels` and `opening_weights` may free rows that Tukey's loss has rejected.
Then `adjust` has each of `RULES` renew one field of the state. docs/method.md lists these, and the few rules
that belong to one family or one kind of term, and so stand in its file.
"""

from functools import partial

import numpy as np
from jaxtyping import Bool

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.rules.autocorrelation import Autocorrelation
from jaxrbf.smooth.rules.dispersion import FamilyDispersion, VaryingNoise
from jaxrbf.smooth.rules.far_rows import take_back_far_rows
from jaxrbf.smooth.rules.lack_of_fit import LackOfFit
from jaxrbf.smooth.rules.mixture import move_levels
from jaxrbf.smooth.rules.reweighing import opening_weights
from jaxrbf.smooth.rules.rule import RoundStatistics, Rule
from jaxrbf.smooth.rules.weights import design_effect
from jaxrbf.smooth.state import SOLVE, State

__all__ = ["RULES", "adjust", "design_effect", "move_levels", "opening_weights", "take_back_far_rows"]

RULES: tuple[Rule, ...] = (Autocorrelation(), FamilyDispersion(), VaryingNoise(), LackOfFit())


def adjust(stats: RoundStatistics, state: State) -> tuple[State, Bool[Array, ""]]:
    """The state with each rule's new value, and whether all of them have settled."""
    cond, settled = backend(state.gain).cond, np.True_
    for rule in RULES:
        if rule.applies(stats.fitting, state):
            acts = (rule.first_phase <= state.phase) & (state.phase < SOLVE)
            old = partial(getattr, state, rule.field)
            new = cond(acts, partial(rule.renewed, stats, state), old)
            settled &= rule.has_settled(state, new)
            state = state._replace(**{rule.field: new})
    return state, settled
