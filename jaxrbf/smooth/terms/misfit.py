"""A run has too many neighbours far off on one side for scattered outliers to have lined up by chance."""

from jaxrbf.runtime.backends import Array, backend

CHANCE = 1e-3  # that noise passes for a run, or for a periodic signal
_FEWEST, _AGREEING = 5, 0.85
_DISSENT = 0.3  # about the entropy, per row, of the ways to place those that do not agree


def shortest_run(count: Array, far: Array) -> Array:
    """Among so many rows, of which `far` are far off on the commoner side."""
    xp = backend(count).xp
    return xp.maximum(xp.log(CHANCE / count) / (xp.log((far / count).clip(1e-6, 0.6)) + _DISSENT), _FEWEST)


def is_run(side: Array, rows: Array, shortest: Array) -> Array:
    """`side` counts the rows that are far above, less those far below."""
    return abs(side) > _AGREEING * backend(side).xp.maximum(rows, shortest)
