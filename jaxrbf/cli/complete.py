"""The rows and columns that a formula picks, for the commands whose estimators take no missing values."""

import warnings
from typing import TYPE_CHECKING

from jaxrbf.cli.data import read_data

if TYPE_CHECKING:
    import pandas as pd

    from jaxrbf.data.tables import Reading


def read_complete(source: str, text: str, reading: "Reading") -> tuple["pd.DataFrame", "pd.Series", int]:
    """The covariates and the response in the complete rows, and how many rows were left out."""
    import numpy as np
    import pandas as pd

    from jaxrbf.data.columns import read_column, to_numbers
    from jaxrbf.data.formula import parse_formula

    formula = parse_formula(text)
    frame, response, kinds = formula.select(read_data(source, reading))
    if "smooth" in kinds.values():
        raise ValueError("This command fits no smooth terms: name the column alone, or use 'jaxrbf fit'.")
    complete = ~np.isnan(to_numbers(response))
    read = {label: read_column(values, kinds.get(str(label))) for label, values in frame.items()}
    for _, numbers in read.values():
        complete &= ~np.isnan(numbers)
    if not complete.any():
        raise ValueError("No row has a value in every column of the formula.")
    if dropped := int(np.sum(~complete)):
        warnings.warn(f"Left out {dropped:,} of {len(complete):,} rows for missing values.", stacklevel=2)

    covariates = frame[complete].copy()
    for label, (column, numbers) in read.items():
        if column.kind == "factor":
            covariates[label] = pd.Categorical.from_codes(numbers[complete].astype(int), column.levels)
        elif column.holds == "number":
            covariates[label] = numbers[complete]
    return covariates, response[complete], dropped
