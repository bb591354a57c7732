"""Choosing bandwidths by cross-validation: over a grid, or down the gradient of the score."""
