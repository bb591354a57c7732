"""Where a date lies in its year, week or day, by the clock of its own time zone."""

from typing import Any, NamedTuple

import numpy as np

PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days
_MONDAY = 4  # days after 1 January 1970
_MICROSECONDS = 86400e6


class Calendar(NamedTuple):
    """Dates are days since 1970: in UTC if there is a `zone`."""

    cycle: str
    zone: str = ""

    def phase(self, days: np.ndarray) -> np.ndarray:
        """In days from the cycle's start. Leap years and others are stretched to one length."""
        local = self._local(days)
        start, length = self._around(local)
        return (local - start) * (PERIODS[self.cycle] / length)

    def slope(self, days: np.ndarray) -> np.ndarray:
        return PERIODS[self.cycle] / self._around(self._local(days))[1]

    def ends(self, day: float) -> np.ndarray:
        """Of the cycle in which this day lies."""
        local = self._local(np.array([day]))
        start, length = self._around(local)
        return np.r_[start, start + length] - (local - day)

    def _around(self, local: np.ndarray) -> tuple[np.ndarray, Any]:
        if self.cycle != "year":
            return local - (local - _MONDAY) % PERIODS[self.cycle], PERIODS[self.cycle]
        year = np.floor(np.nan_to_num(local)).astype(np.int64).astype("M8[D]").astype("M8[Y]")
        start, end = (bound.astype("M8[D]").astype(float) for bound in (year, year + 1))
        return start, end - start

    def _local(self, days: np.ndarray) -> np.ndarray:
        if not self.zone:
            return days
        import pandas as pd

        utc = pd.DatetimeIndex(np.round(np.nan_to_num(days) * _MICROSECONDS).astype("M8[us]"))
        ahead = utc.tz_localize("UTC").tz_convert(self.zone).tz_localize(None) - utc
        return days + np.asarray(ahead / pd.Timedelta(days=1))
