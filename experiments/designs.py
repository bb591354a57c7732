"""Simulated additive data with a known truth.

The main designs vary the contamination of one model. The further ones vary the model itself.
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
FURTHER = (
    "normal_x",
    "gamma_x",
    "lognormal_x",
    "hundred_rows",
    "narrow_bump",
    "low_noise",
    "high_noise",
    "cauchy",
    "wild_outliers",
    "straight",
    "step",
    "few_values",
)
NOISE = 0.3


class Sample(NamedTuple):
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


def draw(design: str, replicate: int, n: int | None = None, terms: int | None = None) -> Sample:
    rng = np.random.default_rng(replicate)
    if design in MAIN:
        return _main(design, rng, n or 500, terms or (10 if design == "ten_terms" else 4))
    return _further(design, rng, n or (100 if design == "hundred_rows" else 400))


def _main(design: str, rng: np.random.Generator, n: int, terms: int) -> Sample:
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
    return Sample(u, curves.sum(axis=1) + NOISE * errors + 4.5 * shifted, curves, shifted)


def _further(design: str, rng: np.random.Generator, n: int) -> Sample:
    x = rng.uniform(size=(n, 3))
    if design == "few_values":
        x = np.round(x * [11, 14, 40]) / [11, 14, 40]
    a, b, c = x.T
    curves = [np.tanh(8 * (a - 0.4)), np.cos(5 * b) * (1 + b) / 2, np.sqrt(c + 0.05)]
    if design == "normal_x":
        a, b, c = (x := rng.standard_normal((n, 3))).T
        curves = [np.sin(1.5 * a), b**2 / 2, np.tanh(2 * c)]
    elif design == "gamma_x":
        a, b, c = (x := rng.gamma(2.0, size=(n, 3))).T
        curves = [np.log(a + 0.2), np.sin(b), 0.4 * c]
    elif design == "lognormal_x":
        a, b, c = (x := rng.lognormal(size=(n, 3))).T
        curves = [np.log(a), np.sqrt(b), 0.3 * c]
    elif design == "narrow_bump":
        curves[0] = 2 * np.exp(-0.5 * ((a - 0.6) / 0.035) ** 2)
    elif design == "straight":
        curves = [2 * a, -b, 0 * c]
    elif design == "step":
        curves[0] = 1.0 * (a > 0.45)
    errors = rng.standard_cauchy(n) if design == "cauchy" else rng.standard_normal(n)
    errors *= {"low_noise": 0.005, "high_noise": 1.0}.get(design, NOISE)
    shifted = rng.uniform(size=n) < {"cauchy": 0, "wild_outliers": 0.15}.get(design, 0.05)
    size = 10 ** rng.uniform(0.5, 4 if design == "wild_outliers" else 1, n) * rng.choice([-1, 1], n)
    return Sample(x, sum(curves) + errors + size * shifted, np.column_stack(curves), shifted)
