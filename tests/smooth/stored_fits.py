"""Whole fits over every kind of term, family and loss. Their answers are kept in tests/data."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxrbf

PATH = Path(__file__).parents[1] / "data" / "stored_fits.json"
_POINTS = 4


class Case(NamedTuple):
    terms: str
    truth: str  # an expression in the columns, on the scale of the link
    response: str = "normal"
    rows: int = 400
    options: tuple = ()


_CURVES = "sin(6 * a) + 4 * (b - 0.5) ** 2"
_SQUARED, _HUBER = (("loss", "squared"),), (("loss", "huber"),)
CASES = {
    "curves": Case("a + b + c", _CURVES),
    "huber": Case("a + b", _CURVES, options=_HUBER),
    "least squares": Case("a + b + factor(g)", f"{_CURVES} + g", options=_SQUARED),
    "given smoothness": Case("a + b", _CURVES, options=(("bandwidth", [0.2, 0.4]), ("warp", [0.5, 0]))),
    "given scale": Case("a + b", _CURVES, options=(("scale", 0.3), ("degree", 2))),
    "skewed covariate": Case("skewed + b", "log(skewed) + b"),
    "long gap": Case("gapped + b", "sin(6 * a) + b"),
    "line with far rows": Case("linear(gapped) + b", "2 * a + b"),
    "fine wave": Case("a + b", "sin(130 * a) + b", rows=1000),
    "narrow peak": Case("a + b", "4 * exp(-(((a - 0.5) / 0.025) ** 2)) + b"),
    "varying noise": Case("a + b + factor(g)", _CURVES, "fan", 800),
    "skewed errors": Case("a + b", _CURVES, "lognormal", 800),
    "unmodelled product": Case("a + b", "40 * (a - 0.5) * (b - 0.5)", rows=800),
    "correlated errors": Case("time + b", "sin(time / 100) + b", "autoregressive", 600),
    "ratings": Case("a + b", _CURVES, "rounded"),
    "survey weights": Case("a + b", _CURVES, options=(("sample_weight", "weight"), ("prob", "prob"))),
    "cyclic": Case("cyclic(a, 1) + linear(b)", "cos(6.283 * a) + b"),
    "monotone": Case("increasing(a) + decreasing(b)", "3 * abs(a - 0.5) + 3 * a - b**2"),
    "surface": Case("a * b + c", "sin(4 * a + 3 * b**2)", rows=800),
    "curves by level": Case("a * factor(g) + b", "sin(5 * a + g) + b", rows=600),
    "cells": Case("factor(g) * factor(h) + a", "sin(g * h) + a"),
    "random slopes": Case("linear(a) * random(h) + b", "a * sin(3 * h) + cos(h) + b"),
    "crossed random": Case("a + random(unit) + random(h)", "sin(6 * a) + sin(7 * unit) + cos(h)", rows=1500),
    "large factor": Case("a + factor(unit)", "sin(6 * a) + sin(7 * unit)", rows=3000),
    "subsample": Case("a + skewed + factor(g)", "sin(6 * a) + log(skewed) + g", "fan", 12_000),
    "labels": Case("a + b + factor(g)", f"{_CURVES} + g - 1", "binomial", 800),
    "wrong labels": Case("a + b", "20 * (a - 0.5)", "flipped", 3000),
    "rare labels": Case("a + b", "2 * a - 6", "binomial", 12_000),
    "shares": Case("a + random(h)", "sin(6 * a) + cos(h)", "shares", options=(("sample_weight", "trials"),)),
    "counts": Case("a + b + offset(log(weight))", f"{_CURVES} + 1 + log(weight)", "poisson"),
    "classical counts": Case("a + factor(g)", "sin(6 * a) + g", "poisson", options=_SQUARED),
    "overdispersed counts": Case("a * b", f"{_CURVES} + 2", "negative_binomial", 600),
    "amounts": Case("increasing(a) + cyclic(b, 1)", "2 * a**2 + sin(6.283 * b)", "gamma"),
    "amounts under huber": Case("a + b", _CURVES, "gamma", options=_HUBER),
}
_FAMILIES = {"flipped": "binomial", "shares": "binomial"} | {
    name: name for name in ("binomial", "poisson", "negative_binomial", "gamma")
}


def table(name):
    case, rng = CASES[name], np.random.default_rng(list(name.encode()))
    n = case.rows
    data = pd.DataFrame(rng.random((n, 3)), columns=["a", "b", "c"]).assign(
        g=rng.integers(3, size=n),
        h=rng.integers(8, size=n),
        unit=rng.permutation(n) % 300,
        time=np.arange(n),
        skewed=rng.lognormal(size=n),
        weight=rng.lognormal(size=n),
        prob=rng.uniform(0.5, 1, n),
        trials=rng.integers(5, 30, n),
    )
    data["gapped"] = np.where(data.index >= n - 12, data["a"] + 50, data["a"])
    link, errors, bad = data.eval(case.truth).to_numpy(), rng.standard_normal(n), rng.random(n) < 0.08
    draws = {
        "normal": lambda: link + 0.3 * errors + 6 * bad,
        "fan": lambda: link + (0.1 + 0.6 * data["a"]) * errors - 9 * bad,
        "lognormal": lambda: link + 0.3 * np.exp(errors),
        "autoregressive": lambda: link + 0.2 * np.convolve(errors, 0.6 ** np.arange(30))[:n] + 6 * bad,
        "rounded": lambda: np.round(link + 0.2 * errors),
        "binomial": lambda: rng.binomial(1, expit(link)),
        "flipped": lambda: rng.binomial(1, expit(link)) ^ bad,
        "shares": lambda: np.where(bad, 1, rng.binomial(data["trials"], expit(link)) / data["trials"]),
        "poisson": lambda: rng.poisson(np.exp(link)) + 60 * bad,
        "negative_binomial": lambda: rng.negative_binomial(4, 4 / (4 + np.exp(link))) + 400 * bad,
        "gamma": lambda: rng.gamma(5, np.exp(link) / 5) * (1 + 30 * bad),
    }
    return data.assign(y=draws[case.response]())


def answers(name):
    """What a user can read from the fit, as lists of numbers."""
    case, data = CASES[name], table(name)
    family, new = _FAMILIES.get(case.response, "gaussian"), data[:_POINTS]
    with warnings.catch_warnings(action="ignore"):
        model = jaxrbf.fit(f"y ~ {case.terms}", data, family=family, **dict(case.options))
    summary, (lower, upper) = model.summary(), model.bands(new, simultaneous=True)
    found = {
        "components": model.predict_components(new),
        "estimates": [model.intercept_, model.dispersion_, model.flip_chance_, model.r_squared_],
        "edf": model.edf_,
        "bandwidth": model.bandwidth_,
        "outliers": model.is_outlier().sum(),
        "noise": model.noise_scale(new),
        "bands": upper - lower,
        "intervals": model.predict_interval(new),
        "p-values": summary.terms["p_value"],
        "standard errors": summary.effects["std_error"],
        "held out": model.held_out_residuals_[:_POINTS],
    }
    return {key: [float(f"{value:.8g}") for value in np.ravel(values)] for key, values in found.items()}
