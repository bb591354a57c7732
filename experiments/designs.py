"""Simulated additive data with a known truth.

The main designs vary the contamination of one model. The fresh ones vary the model itself, and had no part in
the choice of the method's constants: whoever changes those should draw new ones.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

MAIN = (
    "clean",
    "shift10",
    "shift20",
    "shift30",
    "heavy_tails",
    "clustered",
    "correlated",
    "skewed",
    "wiggly",
    "ten_terms",
)
FRESH = (
    "gentle",
    "small",
    "tiny",
    "large",
    "both_signs",
    "low_35",
    "laplace",
    "t_3",
    "fan",
    "beta_x",
    "exponential_x",
    "whole_x",
    "chirp",
    "plateau",
    "sparse",
    "faint",
)
NOISE = 0.3


class SimulatedData(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    components: np.ndarray  # the true curves at the rows, not centred
    shifted: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        return self.components.sum(axis=1)

    def rmse(self, fitted: np.ndarray) -> float:
        return float(np.sqrt(np.mean((np.asarray(fitted) - self.truth) ** 2)))

    def frame(self) -> pd.DataFrame:
        names = [f"x{j + 1}" for j in range(self.x.shape[1])]
        return pd.DataFrame(self.x, columns=names).assign(y=self.y, truth=self.truth)


def main_curves(u: np.ndarray, cycles: int = 1) -> np.ndarray:
    """A wave, a parabola, an exponential and a kink. Covariates past the fourth have no effect."""
    curves = np.zeros_like(u)
    curves[:, 0] = np.sin(2 * cycles * np.pi * u[:, 0])
    curves[:, 1] = 4 * (u[:, 1] - 0.5) ** 2
    curves[:, 2] = np.exp(2 * u[:, 2]) / 3
    curves[:, 3] = 2 * np.abs(u[:, 3] - 0.5)
    return curves


def draw(design: str, replicate: int, n: int | None = None, terms: int | None = None) -> SimulatedData:
    rng = np.random.default_rng(replicate)
    if design in MAIN:
        return _main(design, rng, n or 500, terms or (10 if design == "ten_terms" else 4))
    return _fresh(design, rng, n or {"small": 120, "tiny": 60, "large": 3000}.get(design, 450))


def _main(design: str, rng: np.random.Generator, n: int, terms: int) -> SimulatedData:
    u = rng.uniform(size=(n, terms))
    errors = rng.standard_t(1.5, n) if design == "heavy_tails" else rng.standard_normal(n)
    if design == "correlated":
        u = ndtr(rng.multivariate_normal(np.zeros(terms), 0.9 + 0.1 * np.eye(terms), n, method="cholesky"))
    curves = main_curves(u, cycles=3 if design == "wiggly" else 1)
    share = {"clean": 0, "heavy_tails": 0, "shift20": 0.2, "shift30": 0.3}.get(design, 0.1)
    if design == "clustered":
        share = 0.3 * ((u[:, 0] > 0.2) & (u[:, 0] < 0.5))
    if design == "skewed":
        u[:, 2] = np.exp(ndtri(u[:, 2]))
    shifted = rng.uniform(size=n) < share
    return SimulatedData(u, curves.sum(axis=1) + NOISE * errors + 4.5 * shifted, curves, shifted)


def _fresh(design: str, rng: np.random.Generator, n: int) -> SimulatedData:
    """Three curves, noise 0.25, and 8% of the rows shifted by 2 to 6, unless the name says otherwise."""
    x = rng.uniform(size=(n, 8 if design == "sparse" else 3))
    if design == "beta_x":
        x = rng.beta(2, 5, x.shape)
    elif design == "exponential_x":
        x = rng.exponential(0.25, x.shape)
    elif design == "whole_x":
        x = np.round(x * [9, 19, 49]) / [9, 19, 49]
    (a, b, c), curves = x.T[:3], np.zeros_like(x)
    curves[:, :3] = np.column_stack(
        [6 * a * np.exp(-3 * a), np.arctan(6 * b - 3) / 2, np.cos(7 * c) / (1 + c)]
    )
    if design == "chirp":
        curves[:, 0] = np.sin(18 * a**2)
    elif design == "plateau":
        curves[:, 0] = np.clip(10 * a - 4, 0, 1.5)
    errors = {"laplace": rng.laplace(size=n), "t_3": rng.standard_t(3, n)}.get(design, rng.standard_normal(n))
    errors *= {"faint": 1.2, "fan": 0.06 + 0.6 * b}.get(design, 0.25)
    shifted = rng.uniform(size=n) < {"low_35": 0.35, "both_signs": 0.2, "laplace": 0, "t_3": 0}.get(
        design, 0.08
    )
    sizes = {
        "both_signs": 10 ** rng.uniform(0.3, 4, n) * rng.choice([-1, 1], n),
        "low_35": -3.0,
        "faint": 15.0,
    }
    return SimulatedData(
        x, curves.sum(axis=1) + errors + shifted * sizes.get(design, rng.uniform(2, 6, n)), curves, shifted
    )
