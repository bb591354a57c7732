"""`method="rbf"`: robust local polynomials in which every window has its own robustness weights."""
