"""One table with every kind of term, and its fit, shared so that it is compiled once."""

from functools import cache

import numpy as np
import pandas as pd

import jaxrbf

FORMULA = "y ~ day + linear(dose) + site + treated"
EVERY_KIND = (
    "sqrt(y) ~ dose * heat + cyclic(day, year) * site + random(plot) + increasing(log(size)) + site:treated"
)
SITES = {"east": 0.0, "north": 1.0, "west": -2.0}
SHIFTED = [f"r{row}" for row in range(0, 330, 22)]
NOISE = 0.3


def table(seed=0, rows=330):
    """The rows labelled in `SHIFTED` are 15 scales too high."""
    random = np.random.default_rng(seed)
    day = random.integers(365, size=rows)
    data = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "dose": random.uniform(0, 4, rows).round(3),
            "site": random.choice(list(SITES), rows),
            "treated": random.random(rows) < 0.4,
        }
    ).set_axis([f"r{row}" for row in range(rows)])
    mean = np.sin(2 * np.pi * day / 365) + 0.5 * data["dose"] + data["site"].map(SITES)
    data["y"] = (mean + NOISE * (random.normal(size=rows) + 15 * data.index.isin(SHIFTED))).round(4)
    return data


def richer_table():
    """For `EVERY_KIND`."""
    data, random = table(), np.random.default_rng(1)
    heat, size, plot = random.normal(size=330), random.lognormal(size=330), random.integers(20, size=330)
    root = (
        12 + data["y"] + np.tanh(heat) * data["dose"] / 3 + np.log1p(size) + random.normal(size=20)[plot] / 2
    )
    return data.assign(
        heat=heat.round(3), size=size.round(3), plot=[f"p{k}" for k in plot], y=(root**2).round(3)
    )


@cache
def model():
    return jaxrbf.fit(FORMULA, table())


def answers(model, data):
    """Something from each part of a model file."""
    lower, upper = model.predict_interval(data).T
    columns = {
        "prediction": model.predict(data),
        "lower": lower,
        "upper": upper,
        "slope": model.slopes(data)[:, 0],
        "band": model.bands(data)[1][:, 0],
    }
    return pd.DataFrame(columns, data.index)
