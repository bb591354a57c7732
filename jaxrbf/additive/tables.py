"""Each term of a fitted model as a table, for `curves`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxrbf.additive.model import Model

_SURFACE_POINTS = 60  # along each side, at most
_NEAR = 0.07  # of the ranges

Margins = Callable[[np.ndarray], np.ndarray] | None


def term_tables(model: Model, points: int, margins: Margins) -> dict[str, pd.DataFrame]:
    grid, tables = model.grid(points), {}
    values = _values(model, grid, margins)
    for j, part in enumerate(model.terms):
        if part.sides:
            tables[part.name] = _crossed(model, j, points, margins)
        else:
            rows = ~np.isnan(grid[:, j])
            columns = {name: matrix[rows, j] for name, matrix in values.items()}
            tables[part.name] = pd.DataFrame({"x": model.column_of(part).decode(grid[rows, j]), **columns})
    return tables


def _values(model: Model, x: np.ndarray, margins: Margins) -> dict[str, np.ndarray]:
    values = {"effect": (effect := model.components(x))}
    if margins:
        values.update(lower=effect - (margin := margins(x)), upper=effect + margin)
    return values | {"noise": model.noise_by_term(x)}


def _crossed(model: Model, term: int, points: int, margins: Margins) -> pd.DataFrame:
    """Every step of one side with every step of the other."""
    indices = model.terms[term].sides
    sides = [model.design.parts[index] for index in indices]
    labelled = [side.traits.has_levels for side in sides]
    steps = [model.steps(side, points if any(labelled) else min(points, _SURFACE_POINTS)) for side in sides]
    x = np.full((len(steps[0]) * len(steps[1]), len(model.design.parts)), np.nan)
    x[:, indices] = np.stack(np.meshgrid(*steps, indexing="ij"), axis=-1).reshape(-1, 2)
    values = _values(model, x, margins)
    first, second = (model.column_of(side).decode(x[:, j]) for side, j in zip(sides, indices, strict=True))
    return pd.DataFrame(
        {
            "x": first,
            "x2": second,
            **{name: matrix[:, term] for name, matrix in values.items()},
            "total": np.nansum(values["effect"], axis=1),
            "near": _near(model, term, x, labelled),
        }
    )


def _near(model: Model, term: int, x: np.ndarray, labelled: list[bool]) -> np.ndarray:
    """Whether there were rows near each point. Along a level's curve, that is anywhere within their range."""
    table = next(table for table in model.predictor.tables if table.term == term)
    near = table.mass > 0
    if not any(labelled):
        from scipy.ndimage import distance_transform_edt  # slow to import

        near = distance_transform_edt(~near, 1 / np.array(near.shape)) < _NEAR
    elif not all(labelled):
        axis = labelled.index(False)
        near = (near.cumsum(axis) > 0) & np.flip(np.flip(near, axis).cumsum(axis) > 0, axis)
    return (
        table._replace(values=near.astype(float)).at(np.nan_to_num(model.design.applied(x) - model.origin))
        > 0.01
    )
