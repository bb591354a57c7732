"""Real data to try the models on."""

from importlib.resources import files

import pandas as pd


def airquality() -> pd.DataFrame:
    """Daily air quality in New York, May to September 1973: 153 rows, some with missing values.

    Ozone is in parts per billion, Solar.R in langleys, Wind in miles per hour and Temp in degrees
    Fahrenheit. The data are from the New York State Department of Conservation and the National
    Weather Service (Chambers, Cleveland, Kleiner and Tukey 1983), as R's `datasets` package has them.
    """
    with (files(__name__) / "airquality.csv").open("rb") as file:
        return pd.read_csv(file)
