"""The fit against docs/method.md, written out with dense matrices and plain iteration."""

import numpy as np
import pytest
from scipy import integrate, stats

import jaxrbf
from experiments.designs import draw

GRID = np.linspace(0, 1, 257)


def tukey(u, constant):
    return np.maximum(1 - (u / constant) ** 2, 0) ** 2


def at_the_normal(function):
    return integrate.quad(lambda u: function(u) * stats.norm.pdf(u), -8, 8, limit=200)[0]


def term(x, bandwidth, degree):
    """Its functions at the rows, their penalties, and its degrees of freedom."""
    hats = np.maximum(1 - 256 * np.abs((x - x.min())[:, None] / np.ptp(x) - GRID), 0)
    density = 16 * np.bincount(np.minimum(np.arange(257) // 16, 15), hats.mean(axis=0))
    cutoff, order = [0.78, 1.11, 1.52, 1.93][degree] * np.ptp(x) / bandwidth, 2 * degree + 2
    k = np.arange(1, 60)
    used = np.clip(cutoff * (20 * density.max()) ** (1 / order) - k, 0, 1)
    waves = used * np.sqrt(2) * np.cos(np.pi * (GRID[:, None] * k - degree / 2))
    functions = np.hstack([GRID[:, None] ** np.arange(1, degree + 1), waves])
    passed = density[:, None] / (density[:, None] + ((k + degree / 2) / cutoff) ** order)
    return (
        hats @ functions,
        np.r_[np.zeros(degree), (k / cutoff) ** order],
        degree + passed.mean(axis=0) @ used,
    )


def dense_fit(x, y, bandwidths, degree, weight, start):
    functions, penalties, freedom = zip(*map(term, x.T, bandwidths, [degree] * x.shape[1]), strict=True)
    design, spent = np.column_stack([np.ones(len(y)), *functions]), 1 + sum(freedom)
    penalty = len(y) * at_the_normal(lambda u: u**2 * weight(u)) * np.diag(np.concatenate([[0], *penalties]))
    variance = at_the_normal(lambda u: u**2 * tukey(u, 3)) / at_the_normal(lambda u: tukey(u, 3))
    fitted, scale = start, 0.3
    for _ in range(80):
        weighted = design.T * weight((y - fitted) / scale)
        fitted = design @ np.linalg.solve(weighted @ design + penalty, weighted @ y)
        core = tukey((y - fitted) / scale, 3)
        scale = np.sqrt(core @ (y - fitted) ** 2 / (variance * (core.sum() - spent)))
    return fitted, scale


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize(
    ("loss", "weight"),
    [("tukey", lambda u: tukey(u, 4.685)), ("huber", lambda u: 1.345 / np.maximum(np.abs(u), 1.345))],
    ids=["tukey", "huber"],
)
def test_the_fit_solves_its_equations(degree, loss, weight):
    sample, bandwidths = draw("shift10", degree, n=300), [0.12, 0.2, 0.3, 0.15]
    model = jaxrbf.AdditiveRegressor(loss=loss, bandwidth=bandwidths, degree=degree).fit(sample.x, sample.y)
    fitted, scale = dense_fit(sample.x, sample.y, bandwidths, degree, weight, sample.truth)
    np.testing.assert_allclose(model.fitted_, fitted, rtol=0, atol=1e-5 * scale)
    assert model.scale_ == pytest.approx(scale, rel=1e-5)
