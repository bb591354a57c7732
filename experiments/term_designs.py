"""Simulated tables for interactions, seasons, random effects and monotone curves, with each term's truth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

NOISE, SHIFT = 0.3, 4.5


class Draw(NamedTuple):
    data: pd.DataFrame  # with the columns y, truth and shifted
    effects: np.ndarray  # rows x terms


class TermDesign(NamedTuple):
    formula: str
    mgcv: str
    effects: Callable[[pd.DataFrame, np.random.Generator], list[np.ndarray]]  # of the terms before c
    normal: bool = False  # the covariates a and b are, with a correlation of 0.3
    levels: int = 3
    uneven: bool = False


def crossed(function: Callable[..., np.ndarray], first: pd.Series, second: pd.Series) -> list[np.ndarray]:
    """A function of two covariates as a main effect of each, and their interaction."""
    a, b = first.to_numpy(), second.to_numpy()
    (few_a, few_b) = (np.sort(x)[len(x) // 400 :: len(x) // 200 or 1] for x in (a, b))
    mains = [function(a[:, None], few_b).mean(axis=1), function(few_a, b[:, None]).mean(axis=1)]
    return [*mains, function(a, b) - sum(mains)]


def _numbers(function: Callable[..., np.ndarray]) -> Callable[..., list[np.ndarray]]:
    return lambda data, _: crossed(function, data["a"], data["b"])


def _by_level(data: pd.DataFrame, rng: np.random.Generator) -> list[np.ndarray]:
    height, phase, slope = rng.normal(size=(3, data["g"].max() + 1))
    return crossed(
        lambda a, g: height[g] / 2 + np.sin(5 * a + 0.6 * phase[g]) + slope[g] * a / 2, data["a"], data["g"]
    )


def _cells(data: pd.DataFrame, rng: np.random.Generator) -> list[np.ndarray]:
    table = rng.normal(size=(5, 1)) + rng.normal(size=4) + 0.3 * rng.normal(size=(5, 4))
    return crossed(lambda g, h: table[g, h], data["g"], data["h"])


def _random(deviation: float) -> Callable[..., list[np.ndarray]]:
    return lambda data, rng: [deviation * rng.normal(size=data["g"].max() + 1)[data["g"]]]


def _nested(data: pd.DataFrame, rng: np.random.Generator) -> list[np.ndarray]:
    data["h"] = data["g"] // 6
    return [*_random(0.3)(data, rng), 0.5 * rng.normal(size=data["h"].max() + 1)[data["h"]]]


def _curve(function: Callable[[pd.Series], pd.Series]) -> Callable[..., list[np.ndarray]]:
    return lambda data, _: [function(data["a"]).to_numpy()]


_SURFACE, _LEVELS = ("a * b", "te(a, b, k = 8)"), ("a * factor(g)", "g + s(a, by = g)")
_RANDOM, _RISING = ("random(g)", 's(g, bs = "re")'), ("increasing(a)", "s(a, k = 20)")
_CYCLE = "cyclic(a, 1)", 's(a, bs = "cc", k = 20)'
DESIGNS = {
    "surface": TermDesign(*_SURFACE, _numbers(lambda a, b: np.sin(4 * a + 3 * b**2) + a * b)),
    "peak": TermDesign(
        *_SURFACE, _numbers(lambda a, b: 2.5 * np.exp(-25 * (a - 0.6) ** 2 - 15 * (b - 0.4) ** 2))
    ),
    "surface, normal x": TermDesign(
        *_SURFACE, _numbers(lambda a, b: np.sin(5 * a) * np.tanh(6 * b - 3)), True
    ),
    "faint surface": TermDesign(*_SURFACE, _numbers(lambda a, b: np.sin(5 * a) + b**2 + 0.5 * a * b)),
    "no interaction": TermDesign(
        "a * b", "s(a) + s(b) + ti(a, b)", _numbers(lambda a, b: np.cos(5 * a) + b**3), True
    ),
    "3 curves": TermDesign(*_LEVELS, _by_level),
    "12 uneven curves": TermDesign(*_LEVELS, _by_level, True, 12, True),
    "cells": TermDesign("factor(g) * factor(h)", "g * h", _cells, levels=5),
    "cyclic": TermDesign(
        *_CYCLE, _curve(lambda a: np.exp(np.sin(2 * np.pi * a)) + np.cos(6 * np.pi * a) / 3)
    ),
    "random": TermDesign(*_RANDOM, _random(0.4), levels=100),
    "random, uneven": TermDesign(*_RANDOM, _random(0.3), levels=200, uneven=True),
    "random, wide": TermDesign(*_RANDOM, _random(1.0), levels=40),
    "random, nested": TermDesign(
        "random(g) + random(h)", 's(g, bs = "re") + s(h, bs = "re")', _nested, levels=120
    ),
    "increasing": TermDesign(*_RISING, _curve(lambda a: np.sqrt(a + 0.02) + 1 / (1 + np.exp(14 - 20 * a)))),
    "hinge, normal x": TermDesign(*_RISING, _curve(lambda a: 4 * np.logaddexp(0, 30 * a - 15) / 30), True),
}


def draw(name: str, replicate: int, rows: int = 1000, contamination: float = 0.1, levels: int = 0) -> Draw:
    design, rng = DESIGNS[name], np.random.default_rng([7, replicate])
    a, b, c = rng.random((3, rows))
    if design.normal:
        a, b = 0.5 + 0.18 * rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], rows).T
    levels = levels or design.levels
    shares = rng.permutation(np.geomspace(1, 12 if design.uneven else 1, levels))
    g, h = rng.choice(levels, rows, p=shares / shares.sum()), rng.integers(4, size=rows)
    data = pd.DataFrame({"a": a, "b": b, "c": c, "g": g, "h": h})
    effects = np.transpose([*design.effects(data, rng), np.sin(4 * c)])
    data["truth"], data["shifted"] = effects.sum(axis=1), (rng.random(rows) < contamination).astype(int)
    data["y"] = data["truth"] + NOISE * rng.standard_normal(rows) + SHIFT * data["shifted"]
    return Draw(data, effects)
