"""What a sample's weights, and copies of its rows, do to the variances of the rows' scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from pandas import DataFrame
from pandas.util import hash_pandas_object

from jaxrbf.problem import Rows

PerRow = Float[np.ndarray, "rows"]
_OBSERVED = 1 / 3  # so one row adds at most 3 to a chi-square, short of significance at 5%


def equal_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each set of equal ones, and each row's set."""
    hashes = hash_pandas_object(DataFrame(np.column_stack(columns)), index=False)
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]


def sampling_weights(rows: Rows, design_effect: float) -> PerRow:
    """Each row's weight, with that of its copies, over the design effect and its `prob`."""
    prob = rows.prob.astype(float)
    if design_effect != 1:
        _, same = equal_rows(rows.x, rows.y)
        # The fit took them for copies only if that gives its design effect.
        for weights in (np.bincount(same, rows.count)[same], rows.count):
            if np.isclose(np.average(weights, weights=rows.count), design_effect, rtol=0.01, atol=0):
                return weights / design_effect / prob
    return 1 / prob


class Excess(NamedTuple):
    """Each row's variance over what its information implies."""

    expected: PerRow  # by the model
    weights: PerRow | None = None  # the sampling weights, if the residuals have a say too

    @classmethod
    def of_discrete(cls, rows: Rows, weights: PerRow, chance: PerRow | None) -> "Excess":
        """`chance` is None for counts.

        Weights may go by the label, as class weights do. A row's variance is then that of either label.
        """
        label, mass = (rows.y > 0) * np.intp(chance is not None), rows.count / rows.prob
        no, yes = means = np.bincount(label, mass * weights, 2) / (np.bincount(label, mass, 2) + 1e-300)
        relative = weights / (means[label] + 1e-300)
        expected = weights if chance is None else relative * ((1 - chance) * yes + chance * no)
        return cls(expected) if np.allclose(relative[mass > 0], 1) else cls(expected, weights)

    def about(self, information: PerRow, squares: PerRow) -> PerRow:
        """About a fit with these squared Pearson residuals, times their robustness weights.

        By the model alone, one rare event with a heavy weight would be beyond doubt. By the residuals alone,
        so would the mean of a level with no events.
        """
        if self.weights is None:
            return self.expected
        observed = self.weights * squares / (np.average(squares, weights=information) + 1e-300)
        return self.expected + _OBSERVED * (observed - self.expected)
