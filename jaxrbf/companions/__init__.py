"""Linear regression, dimension reduction and the run method."""
