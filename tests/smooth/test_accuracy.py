"""Median errors over 16 replicates, against what mgcv 1.9-4 and qgam 2.0.0 reach on the same draws."""

import numpy as np
import pytest

import jaxrbf
from experiments.designs import draw

pytestmark = pytest.mark.usefixtures("x64")
# The best of mgcv's scaled-t fit with 10 or 20 functions and qgam's median.
BEST_PEER = {
    "clean": 0.0634,
    "shift10": 0.0730,
    "heavy_tails": 0.0840,
    "clustered": 0.0729,
    "correlated": 0.0647,
    "skewed": 0.0722,
    "wiggly": 0.0810,
    "ten_terms": 0.0833,
}
TOLD_THE_OUTLIERS = {"shift20": 0.0751, "shift30": 0.0782}
LIMITS = {d: 1.05 * e for d, e in BEST_PEER.items()} | {d: 1.1 * e for d, e in TOLD_THE_OUTLIERS.items()}


def fits(design):
    samples = [draw(design, replicate) for replicate in range(16)]
    return [(sample, jaxrbf.backfit(sample.x, sample.y)) for sample in samples]


@pytest.mark.parametrize("design", LIMITS)
def test_as_good_as_the_peers(design):
    results = fits(design)
    assert all(fit.converged for _, fit in results)
    assert np.median([sample.rmse(fit.fitted) for sample, fit in results]) < LIMITS[design]


def test_useless_covariates_stay_flat():
    sizes = [np.std(fit.components[:, 4:], axis=0) / fit.scale for _, fit in fits("ten_terms")]
    assert np.median(sizes) < 0.05


def test_a_straight_effect_comes_out_straight():
    bends = []
    for seed in range(16):
        x, y, curves, _ = draw("shift10", seed)
        curve = np.asarray(jaxrbf.backfit(x, y - curves[:, 0] + 2 * x[:, 0]).components)[:, 0]
        bends.append(np.std(curve - np.polyval(np.polyfit(x[:, 0], curve, 1), x[:, 0])))
    assert np.median(bends) < 1e-3


def test_outliers_are_flagged_and_others_are_not():
    flagged, shifted = np.hstack(
        [[np.abs(s.y - f.fitted) > 3 * f.scale, s.shifted] for s, f in fits("shift10")]
    )
    assert flagged[shifted].mean() >= 0.99
    assert flagged[~shifted].mean() < 0.01


def test_a_large_fit_in_both_precisions():
    sample = draw("shift10", 0, n=100_000)
    double, single = (jaxrbf.backfit(sample.x, sample.y, dtype=dtype) for dtype in ("float64", "float32"))
    assert double.converged
    assert single.converged
    assert max(sample.rmse(double.fitted), sample.rmse(single.fitted)) < 0.01
