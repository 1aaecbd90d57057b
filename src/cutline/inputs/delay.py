"""`--delay`: labels take time to come, and a row counts as unlabelled until its own has had that time."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from cutline.errors import ArgumentError, DataError
from cutline.expressions.arithmetic import iso_time
from cutline.inputs.keys import check_length, is_within_day, time_types
from cutline.observer import Quiet
from cutline.sources.arrays import Periods
from cutline.sources.parts import Part, Request, Table
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted

_DAY = timedelta(days=1)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Delay:
    """How long a label takes. Moments have no zone, and are in UTC where the times have one."""

    time: Role
    length: str
    as_of: datetime | None  # None until the latest time in the rows has been found.
    zone: str | None
    has_dates: bool  # Whether the times are whole days.
    stored_every: str | None = None  # Of stored counts, the length of the periods that stand for the times.
    trusts_early_labels: bool = False  # Whether recent rows keep any labels that they have.

    @classmethod
    def of(
        cls, table: Table, role: Role, length: str, as_of: date | str | None, stored_every: str | None
    ) -> "Delay":
        check_length(length, "--delay", least=0)
        dtypes, zone = time_types(table, role)
        moment = None if as_of is None else _moment(as_of, zone)
        return cls(role, length, moment, zone, dtypes == {pl.Date()}, stored_every)

    def as_of_latest(self, table: Table) -> "Delay":
        """As of the latest time in the table."""
        _, latest = time_span(table, self.time)
        # A placeholder such as 9999-12-31 would make every label seem final.
        if latest > datetime.now(UTC).replace(tzinfo=None) + 2 * _DAY:
            raise DataError(
                f'The latest time in "{self.time.name}" is {self._shown(latest)}, which is yet to come. Say '
                f"when the labels were taken with {spell('--as-of')}."
            )
        return replace(self, as_of=latest)

    @property
    def last_final(self) -> datetime:
        """The latest time whose label has had the whole delay."""
        assert self.as_of is not None
        last = self._before(self.as_of)
        # A month after any of 28 to 31 January is the same day.
        while self.has_dates and shifted(last + _DAY, self.length) <= self.as_of:
            last += _DAY
        if self.stored_every in (None, "1d"):
            return last
        # Counts know a period only as a whole, so it is final once its last day is.
        first_recent = pl.Series([last + _DAY if self.has_dates else last])
        periods = Periods(self.stored_every, pl.Datetime("us"))
        return periods.starts(first_recent).item() - _MICROSECOND

    @property
    def is_recent(self) -> Role:
        """Whether a row's label may still change. That of a row with no time may."""
        ticks = pl.Series([self.last_final]).dt.epoch("us").item()
        return replace(self.time, then=(pl.col("_").dt.epoch("us") > ticks).fill_null(True))

    def is_after(self, period: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """Whether a period that starts at this time has only recent rows."""
        last = self._local(self.last_final)
        return (period > (last.date() if dtype == pl.Date else last)).fill_null(False)

    def covers(self, period: pl.Expr, dtype: pl.DataType, every: str) -> pl.Expr:
        """Whether a period that starts at this time has no recent rows."""
        first_recent = self._local(self.last_final + (_DAY if self.has_dates else _MICROSECOND))
        return period.dt.offset_by(every) <= (first_recent.date() if dtype == pl.Date else first_recent)

    def __str__(self) -> str:
        assert self.as_of is not None
        return (
            f"With {spell('--delay', self.length)} as of {self._shown(self.as_of)}, labels are final up to "
            f"{self._shown(self.last_final)}."
        )

    def _before(self, moment: datetime) -> datetime:
        """Clocks change, so a delay of days or longer is counted on the local calendar."""
        if self.zone is None or is_within_day(self.length):
            return shifted(moment, f"-{self.length}")
        return _moment(shifted(self._local(moment).replace(tzinfo=None), f"-{self.length}"), self.zone)

    def _local(self, moment: datetime) -> datetime:
        return moment if self.zone is None else moment.replace(tzinfo=UTC).astimezone(ZoneInfo(self.zone))

    def _shown(self, moment: datetime) -> str:
        return moment.date().isoformat() if self.has_dates else self._local(moment).isoformat(" ", "minutes")


def _moment(as_of: date | str, zone: str | None) -> datetime:
    """A date stands for its start, and a time with no offset is in the zone of the rows."""
    given = iso_time(as_of.strip()) if isinstance(as_of, str) else as_of
    if not isinstance(given, date):
        raise ArgumentError(
            f'{spell("--as-of")} is a date or time such as 2025-03-31 or "2025-03-31 18:00", not "{as_of}".'
        )
    moment = given if isinstance(given, datetime) else datetime.combine(given, time())
    if zone is None:
        if moment.tzinfo is not None:
            raise ArgumentError(
                f"{spell_quoted('--as-of', str(as_of))} has a time zone, and the rows' times have none. "
                "Leave it out."
            )
        return moment
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).astimezone(UTC).replace(tzinfo=None)


def shifted(moment: datetime, length: str) -> datetime:
    """The moment so much later, or with a minus sign earlier."""
    try:
        later: datetime = pl.Series([moment]).dt.offset_by(length).item()
    except (ValueError, OverflowError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise ArgumentError(f"{length.lstrip('-')} from {moment} lies outside the calendar.") from None
    return later


def time_span(table: Table, role: Role, where: Role | None = None) -> tuple[datetime, datetime]:
    """The earliest and the latest time, as moments. Parquet's statistics spare the reading."""
    request = Request({"time": role}, where, Quiet())
    ticks = pl.concat([_extremes(part, request).dt.epoch("us") for part in table.parts_for(request)])
    moments = ticks.drop_nulls().sort().cast(pl.Datetime("us"))
    if moments.is_empty():
        raise DataError(f'No row of {table.name} has a time in "{role.name}".')
    return moments[0], moments[-1]


def _extremes(part: Part, request: Request) -> pl.Series:
    """Some times, among them the part's earliest and latest."""
    bounds = None if request.where else part.bounds(request.roles["time"])
    if bounds is not None and bounds[0].dtype in (pl.Date, pl.Datetime):
        ends = pl.concat(bounds)
        if not ends.has_nulls():
            return ends
    with part.reading():
        extremes = part.select(request).select(first=pl.min("time"), last=pl.max("time"))
        return pl.concat(extremes.collect(engine="streaming"))
