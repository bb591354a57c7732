"""The pairs of covariates that a fit's residuals say are missing."""

from itertools import combinations

import pandas as pd

from jaxrbf.additive.training import Training
from jaxrbf.smooth.inference.missing import Lack, lacking
from jaxrbf.smooth.terms.factor import FEW_LEVELS


def missing_interactions(training: Training) -> pd.DataFrame:
    model, levels = training.model, training.problem.levels
    parts = model.design.parts
    single = [
        j
        for j, part in enumerate(parts)
        if part.traits.is_estimated
        and not part.sides
        and part.traits.has_margin()
        and levels.get(j, 0) <= FEW_LEVELS
    ]
    present = {frozenset(part.sides) for part in parts}
    pairs = [
        (j, k)
        for j, k in combinations(single, 2)
        if {j, k} not in present and levels.get(j, 1) * levels.get(k, 1) <= 4 * FEW_LEVELS
    ]
    found = lacking(training.linearised(), pairs)
    names = [(parts[j].name, parts[k].name) for j, k in pairs]
    index = pd.Index([":".join(pair) for pair in names], name="term", dtype=object)
    table = pd.DataFrame(names, index, ["first", "second"]).join(
        pd.DataFrame(found, index, Lack._fields, float)
    )
    return table.sort_values(["p_value", "share"], ascending=[True, False])
