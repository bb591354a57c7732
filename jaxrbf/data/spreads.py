"""A rough centre and spread for each column, which wild values do not move."""

import numpy as np

from jaxrbf.runtime.blocks import some_rows


@np.errstate(over="ignore")
def centres_and_spreads(x: np.ndarray, centred: bool, most_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Of rows x columns: a middle value or else 0, and the middle distance of the values that differ from it.

    They come from at most `most_rows` rows. A constant column has spread 1.
    """
    sample = np.array(x[some_rows(len(x), most_rows)].T, np.float64, order="C")
    columns, rows = sample.shape
    sample.sort()
    centres = sample[:, rows // 2] if centred else np.zeros(columns)
    gaps = np.sort(np.abs(sample - centres[:, None]))
    differing = np.count_nonzero(gaps, axis=1)
    spreads = gaps[np.arange(columns), rows - 1 - differing // 2]
    for j in np.flatnonzero(differing < 2):  # a single one may be wild
        others = np.sort(np.abs(x[:, j][x[:, j] != centres[j]] - centres[j]))
        spreads[j] = others[(len(others) - 1) // 2] if len(others) else 1
    return centres, np.minimum(spreads, np.finfo(float).max)
