"""The rows and columns that a formula picks, for the commands whose estimators take no missing values."""

import warnings
from typing import TYPE_CHECKING

from jaxrbf.cli.data import read_data

if TYPE_CHECKING:
    import pandas as pd

    from jaxrbf.data.tables import Reading


def read_complete(source: str, text: str, reading: "Reading") -> tuple["pd.DataFrame", "pd.Series", int]:
    """The covariates and the response in the complete rows, and how many rows were left out."""
    import pandas as pd

    from jaxrbf.data.formula import parse_formula
    from jaxrbf.data.sample import read_sample

    formula = parse_formula(text)
    frame, response, kinds = formula.select(read_data(source, reading))
    if "smooth" in kinds.values():
        raise ValueError("This command fits no smooth terms: name the column alone, or use 'jaxrbf fit'.")
    sample = read_sample(frame, response, kinds, sample_weight=None, prob=None)
    if dropped := sample.dropped:
        warnings.warn(f"Left out {dropped:,} of {len(frame):,} rows for missing values.", stacklevel=2)
    covariates = {
        column.name: pd.Categorical.from_codes(x.astype(int), column.levels) if column.levels else x
        for column, x in zip(sample.columns, sample.x.T, strict=True)
    }
    response = pd.Series(sample.y, sample.labels, name=sample.response)
    return pd.DataFrame(covariates, sample.labels), response, dropped
