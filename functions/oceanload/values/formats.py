"""The formats in which a source writes dates and numbers as text."""

import re
from datetime import UTC, datetime

from oceanload.model.job import Job
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen


@frozen
class Formats:
    """By default, dates are ISO or `YYYYMMDD` and numbers have a decimal point and no thousands marks."""

    date_format: str | None = None
    time_format: str | None = None
    decimal_mark: str | None = None
    zone: str = "UTC"
    """The zone of a `timestamp` that is written without one."""

    @property
    def reads_iso(self) -> bool:
        """Whether ISO dates are accepted too. They are, unless `date_format` would read `2024-01-02` as 1 February."""
        return not (self.date_format or "").startswith("%Y-%d")

    @classmethod
    def of(cls, job: Job) -> "Formats":
        given = {name: job.custom_properties.get(name) for name in ("date_format", "time_format", "decimal_mark")}
        for name, value in given.items():
            if value is not None and not isinstance(value, str):
                raise ParameterError(f"{name} is {value!r}, not text.", parameter="custom_properties")
        if given["decimal_mark"] not in (None, ".", ","):
            raise ParameterError(
                f'decimal_mark is {given["decimal_mark"]!r}, not "." or ",".', parameter="custom_properties"
            )
        dates, times = given["date_format"], given["time_format"]
        if dates and not _round_trips(dates, "date"):
            raise ParameterError(
                f"date_format {dates!r} is not a pattern such as %d.%m.%Y.", parameter="custom_properties"
            )
        if times and not _round_trips(times, "hour"):
            raise ParameterError(
                f"time_format {times!r} is not a pattern such as %H:%M:%S.", parameter="custom_properties"
            )
        return cls(**given, zone=job.source_timezone or "UTC")


def _round_trips(pattern: str, part: str) -> bool:
    """Whether a moment written in the pattern reads back right. `%M` for the month would put every date in January."""
    moment = datetime(2031, 11, 1 if "%d" not in pattern else 23, 17, 45, tzinfo=UTC)
    try:
        read = datetime.strptime(moment.strftime(pattern), pattern)
    except (ValueError, re.error):
        return False
    return read.date() == moment.date() if part == "date" else read.hour == moment.hour
