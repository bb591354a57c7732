"""Simulated counts, labels, shares and amounts, each clean or with a tenth of its rows contaminated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

Rng = np.random.Generator
R_FAMILIES = {
    "poisson": "poisson",
    "negative_binomial": "nb()",
    "gamma": 'Gamma("log")',
    "binomial": "binomial",
}


class FamilyDesign(NamedTuple):
    family: str
    level: float  # the link is this plus `size` times the curves
    size: float
    draw: Callable[[Rng, np.ndarray], np.ndarray]  # given the means
    contaminate: Callable[[Rng, np.ndarray, np.ndarray], np.ndarray]  # given y and the links
    trials: int = 1


def _counts(dispersion: float) -> Callable[[Rng, np.ndarray], np.ndarray]:
    return lambda rng, mean: rng.poisson(
        mean * (rng.gamma(1 / dispersion, dispersion, len(mean)) if dispersion else 1)
    )


def _amounts(rng: Rng, mean: np.ndarray) -> np.ndarray:
    return mean * rng.gamma(5, 1 / 5, len(mean))


def _labels(rng: Rng, mean: np.ndarray) -> np.ndarray:
    return (rng.random(len(mean)) < mean).astype(int)


def _added(size: float) -> Callable[..., np.ndarray]:
    return lambda rng, y, link: y + rng.poisson(size, len(y))


def _flipped(share: float, beyond: float) -> Callable[..., np.ndarray]:
    return lambda rng, y, link: np.where((abs(link) > beyond) & (rng.random(len(y)) < share), 1 - y, y)


DESIGNS = {
    "counts": FamilyDesign("poisson", 1.5, 1, _counts(0), _added(35)),
    "mostly 0": FamilyDesign("poisson", -1.8, 1, _counts(0), _added(10)),
    "large counts set to 0": FamilyDesign("poisson", 4.5, 1, _counts(0), lambda rng, y, link: 0 * y),
    "overdispersed, as Poisson": FamilyDesign("poisson", 2, 1, _counts(0.3), _added(200)),
    "negative binomial": FamilyDesign("negative_binomial", 1.5, 1, _counts(0.3), _added(120)),
    "the same, mostly 0": FamilyDesign("negative_binomial", -1, 1, _counts(2), _added(60)),
    "amounts, times 20": FamilyDesign("gamma", 3, 1, _amounts, lambda rng, y, link: 20 * y),
    "unit slips both ways": FamilyDesign(
        "gamma", 3, 1, _amounts, lambda rng, y, link: y * rng.choice([1e-3, 1e3], len(y))
    ),
    "labels, any flipped": FamilyDesign("binomial", 0, 4, _labels, _flipped(0.5, 0)),
    "labels, sure ones flipped": FamilyDesign("binomial", 0, 4, _labels, _flipped(1, 2.5)),
    "rare events": FamilyDesign("binomial", -3.8, 2, _labels, _flipped(0.05, 0)),
    "shares of 30": FamilyDesign(
        "binomial", -1, 1, lambda rng, mean: rng.binomial(30, mean) / 30, lambda rng, y, link: 1 + 0 * y, 30
    ),
}


def draw(name: str, replicate: int, contaminated: bool, rows: int = 1000) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, in which d has no effect; and the centred curves of a, b and c."""
    design, rng = DESIGNS[name], np.random.default_rng([11, replicate])
    a, b, c, d = rng.random((4, rows))
    curves = design.size * np.transpose([0.6 * np.cos(5 * a), 0.4 * np.exp(1.3 * b), 2.5 * (c - 0.4) ** 2])
    curves -= curves.mean(axis=0)
    truth = design.level + curves.sum(axis=1)
    clean = design.draw(rng, expit(truth) if design.family == "binomial" else np.exp(truth))
    y = np.where(contaminated & (rng.random(rows) < 0.1), design.contaminate(rng, clean, truth), clean)
    columns = {"a": a, "b": b, "c": c, "d": d, "y": y, "truth": truth, "bad": (y != clean).astype(int)}
    return pd.DataFrame(columns).assign(trials=design.trials), curves
