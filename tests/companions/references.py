"""Data and values from R. Each JSON file names its source."""

import json
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parents[1] / "data"


def load(name):
    """The table and the values of that name, such as "linear/stackloss"."""
    return pd.read_csv(FOLDER / f"{name}.csv"), values(name)


def values(name):
    return json.loads((FOLDER / f"{name}.json").read_text())
