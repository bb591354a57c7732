"""One table with every kind of term, and its fit, shared so that it is compiled once."""

from functools import cache

import numpy as np
import pandas as pd

import jaxrbf

FORMULA = "y ~ day + linear(dose) + site + treated"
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
