"""Reading the descriptions of many tables of counts, and checking that the tables add up.

Tables that surely count the same rows twice are refused, and those that may do so get a warning.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import PurePath

import polars as pl

from cutline.columns import MARKER
from cutline.errors import DataError, first_line, listing
from cutline.sources.parts import Part, Request, Table
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted
from cutline.stored import CLASS_FORMAT, FORMAT, STORED, Description, Origin

_FEWEST_BINS = 3  # Different rows can fill fewer bins alike by chance.
_FEWEST_ROWS = 30  # A smaller group's share of unlabelled rows says little.
_UNEVEN = 0.5  # The gap between two tables' shares of unlabelled rows that suggests a recount.
_REMEDY = "Keep only the later count. A day that is always written to the same file replaces itself."


@dataclass(frozen=True, eq=False)
class _Counts:
    """One table of counts. A file or a frame may hold several."""

    part: Part
    description: Description
    span: slice | None  # Its rows in the part. None where they cannot be told from those of other tables.

    @property
    def name(self) -> str:
        return self.part.name

    def _read(self, columns: dict[str, str]) -> pl.DataFrame:
        """Some columns as text under new names, and the numbers of rows as `rows`."""
        assert self.span is not None
        roles = {alias: Role("SOURCE", name, name, "key") for alias, name in columns.items()}
        roles["rows"] = Role("SOURCE", STORED + "rows", STORED + "rows", "number")
        with self.part.reading():
            rows = self.part.select(Request(roles)).collect()[self.span].drop_nulls("rows")
        return rows.with_columns(pl.exclude("rows").cast(pl.String), pl.col("rows").cast(pl.Int64))

    @cached_property
    def periods(self) -> list[str | None] | None:
        """The periods that it holds, or None where they are not known."""
        if self.description.period is None or self.span is None:
            return None
        return self._read({"period": self.description.period})["period"].unique().to_list()

    def bins(self) -> pl.DataFrame:
        """The rows of each period, group and bin, whatever their labels, and how many have none."""
        assert self.description.period is not None
        keys = {f"key{number}": name for number, name in enumerate(sorted(self.description.keys))}
        rows = self._read({**keys, "period": self.description.period, "bin": "bin", "positive": "positive"})
        return rows.group_by("period", "bin", group=pl.struct(*keys).hash()).agg(
            pl.sum("rows"), unlabelled=pl.col("rows").filter(pl.col("positive").is_null()).sum()
        )


def describe(table: Table) -> Description:
    """The one description of all the counts in a table. Refuses counts that do not add up."""
    tables = _tables_of_counts(table)
    if not tables:
        raise DataError(f"{table.name} has no rows.")
    first = next((counts for counts in tables if counts.description.has_label_column), tables[0])
    for counts in tables:
        _check_agreement(first, counts)

    warnings: dict[str, str] = {}  # One of each kind.
    for sharing in _sets_sharing_a_period(tables):
        warnings |= _check_sources(sharing)
    if not first.description.classes:
        warnings |= _check_periods(tables)
    for counts in tables:
        warnings |= _renamed_columns(first, counts)

    descriptions = [counts.description for counts in tables]
    classes = dict.fromkeys(name for description in descriptions for name in description.classes or ())
    drops_rows = any(description.missing == "drop" for description in descriptions)
    return replace(
        first.description,
        classes=list(classes) or None,
        missing="drop" if drops_rows else "error",
        sources=[source for description in descriptions for source in description.sources],
        doubts=tuple(warnings.values()),
    )


# Reading the descriptions


@dataclass(frozen=True)
class _File:
    name: str
    tables: list[_Counts]
    promised_rows: int  # By its descriptions.
    rows: int


def _tables_of_counts(table: Table) -> list[_Counts]:
    """Every table of counts. Spark spreads one over the files of a folder, so rows are checked by folder."""
    files = [_read_file(part) for part in table.parts]
    folders = defaultdict(list)
    for file in files:
        folders[PurePath(file.name).parent].append(file)
    for folder in folders.values():
        _check_whole(folder)
    return [counts for file in files for counts in file.tables]


def _read_file(part: Part) -> _File:
    if MARKER not in part.schema:
        raise DataError(f"{part.name} holds no stored counts, but other sources do. Count it first.")
    roles = {name: Role("SOURCE", name, name, "key") for name in (MARKER, STORED + "rows")}
    with part.reading():
        markers, row_counts = part.select(Request(roles)).collect().cast(pl.String)

    descriptions = []
    lengths = []
    try:
        for text in markers.drop_nulls():
            record = json.loads(text)
            if record["format"] not in (FORMAT, CLASS_FORMAT):
                raise DataError(
                    f"{part.name} has counts of format {record['format']}. Upgrade Cutline to read them."
                )
            lengths.append(int(record["lines"]))
            descriptions.append(Description.from_record(record))
    except DataError:  # It is a ValueError too.
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f'The "{MARKER}" column of {part.name} is damaged: {first_line(error)}.') from None

    spans = _spans(markers, lengths)
    tables = [_Counts(part, description, span) for description, span in zip(descriptions, spans, strict=True)]
    return _File(part.name, tables, sum(lengths), row_counts.count())


def _spans(markers: pl.Series, lengths: list[int]) -> Sequence[slice | None]:
    """Each table's rows, with the one that describes it, if the tables stand whole and end to end."""
    ends = [0, *accumulate(length + 1 for length in lengths)]
    spans = [slice(start, stop) for start, stop in pairwise(ends)]
    marked_rows = markers.is_not_null().arg_true()
    is_in_order = all(span.start <= row < span.stop for span, row in zip(spans, marked_rows, strict=True))
    if is_in_order and ends[-1] == len(markers):
        return spans
    return [None] * len(lengths)


def _check_whole(files: list[_File]) -> None:
    promised_rows = sum(file.promised_rows for file in files)
    rows = sum(file.rows for file in files)
    if rows == promised_rows:
        return
    names = listing((file.name for file in files if file.rows != file.promised_rows), 3)
    if rows < promised_rows:
        fault = f"has {rows:,} of its {promised_rows:,} rows"
    else:
        fault = "lacks the row that describes it"
    raise DataError(f"{names} is not a whole table of counts: it {fault}. Export or count it again.")


# Whether the tables were counted alike


def _check_agreement(first: _Counts, other: _Counts) -> None:
    description = other.description
    if not description.has_label_column:  # Such counts go with any label.
        description = replace(description, positive=first.description.positive)
    settings = description.agreed()
    for name, expected in first.description.agreed().items():
        if settings[name] != expected:
            values = listing([_setting_text(expected), _setting_text(settings[name])])
            raise DataError(
                f"{first.name} and {other.name} disagree in their {name}: {values}. "
                "Count them again with the same options."
            )


def _setting_text(value: object) -> str:
    return f"({listing(value, 6)})" if isinstance(value, tuple) else str(value)


def _renamed_columns(first: _Counts, other: _Counts) -> dict[str, str]:
    """A warning for each option that names another column, which may or may not be the same one renamed."""
    warnings = {}
    for option, names in first.description.columns.items():
        if option == "score" and "model" in first.description.keys:  # Each model may have its own column.
            continue
        if option == "label" and not other.description.has_label_column:
            continue
        first_names = listing(names)
        other_names = listing(other.description.columns.get(option, []))
        if first_names != other_names:
            given = spell_quoted(f"--{option}", first_names)
            warnings[option] = (
                f'{first.name} counts {given}, and {other.name} "{other_names}". They are added up.'
            )
    return warnings


# Whether the same source was counted twice


def _sets_sharing_a_period(tables: list[_Counts]) -> list[tuple[_Counts, ...]]:
    """Each set of tables that may hold the same period."""
    if len(tables) < 2 or any(counts.periods is None for counts in tables):
        return [tuple(tables)]
    return list(dict.fromkeys(tuple(holders) for holders in _tables_by_period(tables).values()))


def _tables_by_period(tables: list[_Counts]) -> dict[str | None, list[_Counts]]:
    holders = defaultdict(list)
    for counts in tables:
        for period in counts.periods or ():
            holders[period].append(counts)
    return holders


def _check_sources(tables: Sequence[_Counts]) -> dict[str, str]:
    """Refuse a source that is surely counted twice. Gives a warning for each way in which one may be."""
    # For each version of a source, the first table that counted it under each filter.
    by_version: dict[tuple[str, str], dict[str | None, _Counts]] = defaultdict(dict)
    by_path: dict[str, _Counts] = {}
    by_content: dict[str, _Counts] = {}
    warnings = {}
    for counts in tables:
        for source in counts.description.sources:
            by_filter = by_version[source.name, source.fingerprint]
            _refuse_same_rows(counts, source, by_filter)
            by_filter.setdefault(source.where, counts)
            by_path.setdefault(source.path, counts)
            by_content.setdefault(source.fingerprint, counts)
            if not source.path:
                continue

            first_of_version = next(iter(by_filter.values()))
            if first_of_version is not counts:
                earlier = first_of_version
                how = f"under different {spell('--where')} conditions"
            elif by_path[source.path] is not counts:
                earlier = by_path[source.path]
                how = "before and after it changed"
            elif source.fingerprint and by_content[source.fingerprint] is not counts:
                earlier = by_content[source.fingerprint]
                how = "and a copy of it"
            else:
                continue
            warnings[how] = (
                f"{earlier.name} and {counts.name} count {source.path} {how}. Rows in both count twice."
            )
    return warnings


def _refuse_same_rows(counts: _Counts, source: Origin, by_filter: dict[str | None, _Counts]) -> None:
    """Two counts of one source share rows if they have the same filter, or if either has none."""
    for where, earlier in by_filter.items():
        if earlier is not counts and (where is None or source.where is None or where == source.where):
            raise DataError(
                f"{earlier.name} and {counts.name} both count {source.path or source.name}. Leave one out."
            )


# Whether the same period was counted twice. A day that is counted again when its labels come may be read from
# another file, and so only its scores give it away.


def _check_periods(tables: list[_Counts]) -> dict[str, str]:
    """Refuse a period that is surely counted twice. Gives a warning if one may be."""
    if len(tables) < 2:
        return {}
    sharing: set[_Counts] = set()
    for holders in _tables_by_period(tables).values():
        if len(holders) > 1:
            sharing.update(holders)
    if not sharing:
        return {}

    groups = pl.concat(
        _group_totals(counts).with_columns(table=pl.lit(number))
        for number, counts in enumerate(tables)
        if counts in sharing
    )
    shared_groups = groups.filter(pl.len().over("period", "group") > 1).sort("period", "table")
    periods = shared_groups.group_by("period", "table", maintain_order=True).agg(
        pl.sum("scores", "unlabelled"), pl.max("bins")
    )
    _refuse_same_scores(tables, periods)
    awaiting_labels = periods.filter(pl.col("unlabelled").sum().over("period") > 0)
    for period, numbers in awaiting_labels.group_by("period", maintain_order=True).agg("table").iter_rows():
        _refuse_changed_source([tables[number] for number in numbers], period)
    return _labelled_again(tables, shared_groups)


def _group_totals(counts: _Counts) -> pl.DataFrame:
    """For each period and group: its rows, its number of bins, and a hash of the bins as `scores`."""
    bin_hash = pl.struct("group", "bin", "rows").hash() % 2**32
    return (
        counts.bins()
        .group_by("period", "group")
        .agg(pl.sum("rows", "unlabelled"), scores=bin_hash.sum(), bins=pl.col("bin").count())
    )


def _both_count(first: _Counts, second: _Counts, period: str | None) -> str:
    return f"{first.name} and {second.name} both count {first.description.period}={period}"


def _refuse_same_scores(tables: list[_Counts], periods: pl.DataFrame) -> None:
    duplicates = (
        periods.filter(pl.col("bins") >= _FEWEST_BINS)
        .group_by("period", "scores", maintain_order=True)
        .agg("table")
        .filter(pl.col("table").list.len() > 1)
    )
    if duplicates.height:
        period, _, numbers = duplicates.row(0)
        both = _both_count(tables[numbers[0]], tables[numbers[1]], period)
        raise DataError(f"{both}, with the very same scores. {_REMEDY}")


def _refuse_changed_source(tables: list[_Counts], period: str | None) -> None:
    """Refuse two counts of a period from two versions of one file, if the file only gained rows or labels."""
    first_versions: dict[tuple[str, str | None], tuple[str, _Counts]] = {}
    for counts in tables:
        for source in counts.description.sources:
            if not source.path:
                continue
            version = (source.fingerprint, counts)
            fingerprint, earlier = first_versions.setdefault((source.path, source.where), version)
            has_changed = earlier is not counts and fingerprint != source.fingerprint
            if has_changed and _one_contains_the_other(earlier, counts, period):
                raise DataError(
                    f"{_both_count(earlier, counts, period)} of {source.path}, before and after it changed. "
                    f"{_REMEDY} If the file held other rows, count with a shorter {spell('--every')}."
                )


def _one_contains_the_other(first: _Counts, second: _Counts, period: str | None) -> bool:
    """Whether one has, bin by bin, all of the other's rows of the period. A file of new rows would not."""
    is_in_period = pl.col("period").eq_missing(pl.lit(period))
    first_bins = first.bins().filter(is_in_period).drop_nulls("bin")
    second_bins = second.bins().filter(is_in_period).drop_nulls("bin")
    both = first_bins.join(second_bins, ["group", "bin"], "full").fill_null(0)
    return (both["rows"] <= both["rows_right"]).all() or (both["rows"] >= both["rows_right"]).all()


def _labelled_again(tables: list[_Counts], groups: pl.DataFrame) -> dict[str, str]:
    """A warning if a group is mostly unlabelled in one table, and mostly labelled in another."""
    unlabelled_share = pl.col("unlabelled") / pl.col("rows")
    uneven = (
        groups.filter(pl.col("rows") >= _FEWEST_ROWS)
        .group_by("period", "group", maintain_order=True)
        .agg(
            least_labelled=pl.col("table").get(unlabelled_share.arg_max()),
            most_labelled=pl.col("table").get(unlabelled_share.arg_min()),
            gap=unlabelled_share.max() - unlabelled_share.min(),
        )
        .filter(pl.col("gap") >= _UNEVEN)
    )
    if uneven.is_empty():
        return {}
    row = uneven.row(0, named=True)
    both = _both_count(tables[row["least_labelled"]], tables[row["most_labelled"]], row["period"])
    warning = (
        f"{both}, and only the second has most of its labels. If they hold the same rows, those count twice: "
        "keep only the later count."
    )
    return {"labelled again": warning}
