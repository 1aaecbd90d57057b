"""Which periods each table of counts holds, and whether two of them hold the same rows of one.

A day that is counted again when its labels come may be read from another file, and so only its scores give
it away.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cutline.errors import DataError
from cutline.sources.parts import Part, Request, Role

_FEWEST_BINS = 3  # Different rows can fill fewer alike by chance.
# Of a group, and the gap between two tables' shares of unlabelled rows in it.
_FEWEST_ROWS, _UNEVEN = 30, 0.5
_REMEDY = "Keep only the later count. A day that is always written to the same file replaces itself."


@dataclass(frozen=True, eq=False)
class Counted:
    """One table of counts, within a file or a frame."""

    name: str
    part: Part
    span: slice | None  # Its rows. None where they cannot be told from those of other tables.
    keys: Sequence[str]
    period: str | None  # The key of `--time`.
    versions: frozenset[tuple[tuple[str, str | None], str]]  # Each source's path and filter; its fingerprint.

    def read(self, **names: str) -> pl.DataFrame:
        """These columns as text, and the numbers of rows."""
        assert self.span is not None
        roles = {alias: Role("SOURCE", name, name, "key") for alias, name in names.items()}
        roles["rows"] = Role("SOURCE", "sum_rows", "sum_rows", "number")
        with self.part.reading():
            rows = self.part.select(Request(roles)).collect()[self.span].drop_nulls("rows")
        return rows.with_columns(pl.exclude("rows").cast(pl.String), pl.col("rows").cast(pl.Int64))

    @cached_property
    def periods(self) -> list[str | None] | None:
        """None where they are not known."""
        if self.period is None or self.span is None:
            return None
        return self.read(period=self.period)["period"].unique().to_list()


def sharing_periods(tables: Sequence[Counted]) -> list[tuple[int, ...]]:
    """The numbers of each set of tables that may hold the same period."""
    if len(tables) < 2 or any(table.periods is None for table in tables):
        return [tuple(range(len(tables)))]
    return list(dict.fromkeys(map(tuple, _holders(tables).values())))


def _holders(tables: Sequence[Counted]) -> dict[str | None, list[int]]:
    found = defaultdict(list)
    for number, table in enumerate(tables):
        for period in table.periods or ():
            found[period].append(number)
    return found


def recounts(tables: Sequence[Counted]) -> Iterator[tuple[str, str]]:
    """Refuses a period that is surely counted twice. Gives a kind of doubt and a sentence if one may be."""
    shared = {period: own for period, own in _holders(tables).items() if len(own) > 1} if tables[1:] else {}
    if not (numbers := sorted({number for own in shared.values() for number in own})):
        return
    groups = pl.concat(_groups(tables[k]).with_columns(table=pl.lit(k)) for k in numbers)
    groups = groups.filter(pl.len().over("period", "group") > 1).sort("period", "table")

    def both(period: object, pair: Sequence[int]) -> str:
        return f"{tables[pair[0]].name} and {tables[pair[1]].name} both count {tables[0].period}={period}"

    whole = groups.group_by("period", "table", maintain_order=True).agg(
        pl.sum("scores", "unlabelled"), pl.max("bins")
    )
    alike = whole.filter(pl.col("bins") >= _FEWEST_BINS).group_by("period", "scores", maintain_order=True)
    for period, _, pair in alike.agg("table").filter(pl.col("table").list.len() > 1).head(1).rows():
        raise DataError(f"{both(period, pair)}, with the very same scores. {_REMEDY}")
    for (period,), own in whole.filter(pl.col("unlabelled").sum().over("period") > 0).group_by("period"):
        seen: dict[tuple[str, str | None], tuple[str, int]] = {}
        for number, (source, mark) in ((k, each) for k in own["table"] for each in tables[k].versions):
            earlier = seen.setdefault(source, (mark, number))
            if (
                earlier[0] != mark
                and earlier[1] != number
                and _are_nested(tables[earlier[1]], tables[number], period)
            ):
                raise DataError(
                    f"{both(period, [earlier[1], number])} of {source[0]}, before and "
                    f"after it changed. {_REMEDY} If the file held other rows, count with a shorter --every."
                )
    share = pl.col("unlabelled") / pl.col("rows")
    uneven = groups.filter(pl.col("rows") >= _FEWEST_ROWS).group_by("period", "group", maintain_order=True)
    ends = pl.col("table").gather(share.arg_max().append(share.arg_min()))
    uneven_rows = uneven.agg(ends, gap=share.max() - share.min()).filter(pl.col("gap") >= _UNEVEN)
    for period, _, pair, _ in uneven_rows.head(1).rows():
        yield (
            "labelled again",
            f"{both(period, pair)}, and only the second has most of its labels. If they hold the same rows, "
            "those count twice: keep only the later count.",
        )


def _are_nested(first: Counted, second: Counted, period: object) -> bool:
    """Whether one has, bin by bin, all of the other's rows of the period. A file of new rows would not."""
    ours, theirs = (
        _bins(table).filter(pl.col("period").eq_missing(pl.lit(period))).drop_nulls("bin")
        for table in (first, second)
    )
    both = ours.join(theirs, ["group", "bin"], "full").fill_null(0)
    return (both["rows"] <= both["rows_right"]).all() or (both["rows"] >= both["rows_right"]).all()


def _bins(table: Counted) -> pl.DataFrame:
    """The rows of each period, group and bin, whatever their labels."""
    assert table.period is not None
    keys = {f"key{k}": name for k, name in enumerate(sorted(table.keys))}
    rows = table.read(**keys, period=table.period, bin="bin", positive="positive")
    return rows.group_by("period", "bin", group=pl.struct(*keys).hash()).agg(
        pl.sum("rows"), unlabelled=pl.col("rows").filter(pl.col("positive").is_null()).sum()
    )


def _groups(table: Counted) -> pl.DataFrame:
    """For each period and group: its rows, and a hash of their bins."""
    return (
        _bins(table)
        .group_by("period", "group")
        .agg(
            pl.sum("rows", "unlabelled"),
            scores=(pl.struct("group", "bin", "rows").hash() % 2**32).sum(),
            bins=pl.col("bin").count(),
        )
    )
