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

    from jaxrbf.data.resolving import select
    from jaxrbf.data.sample import read_sample

    chosen = select(text, read_data(source, reading))
    frame, response, kinds = chosen.covariates, chosen.response, chosen.kinds
    if kinds is None or not set(kinds.values()) <= {"linear", "factor"}:
        raise ValueError(
            "This command fits no smooth terms, interactions, random effects or transforms: name each "
            "column alone, or use 'jaxrbf fit'."
        )
    sample = read_sample(frame, response, kinds, sample_weight=None, prob=None)
    if dropped := sample.dropped:
        warnings.warn(f"Left out {dropped:,} of {len(frame):,} rows for missing values.", stacklevel=2)
    covariates = {
        column.name: pd.Categorical.from_codes(x.astype(int), column.levels) if column.levels else x
        for column, x in zip(sample.columns, sample.x.T, strict=True)
    }
    response = pd.Series(sample.y, sample.labels, name=sample.response)
    return pd.DataFrame(covariates, sample.labels), response, dropped
