"""When a row counts as an outlier."""

CUTOFF = 3  # the size of a residual, in scales
