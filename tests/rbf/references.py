"""Values computed with the R package RBF 2.1.1. Each file in tests/data/rbf says how, under "source"."""

import json
from pathlib import Path

import pandas as pd

import jaxrbf

FOLDER = Path(__file__).parents[1] / "data" / "rbf"
AIR_BANDWIDTH = [136.7285, 10.67314, 4.764985]


def cases(name):
    return json.loads((FOLDER / f"{name}.json").read_text())["cases"]


def name(case):
    return f"{Path(case['data']).stem}-{case['loss']}-{case['degree']}"


def table(case):
    air = case["data"] == "airquality.csv"
    data = jaxrbf.datasets.airquality() if air else pd.read_csv(FOLDER / case["data"])
    return data.dropna(subset=[case["response"], *case["covariates"]])


def arrays(case):
    data = table(case)
    return data[case["covariates"]].to_numpy(float), data[case["response"]].to_numpy(float)


def airquality():
    return arrays(cases("fits")[0])
