"""Which classes there are: those that were named, or for `--classes all` those that the labels have."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import polars as pl

from cutline.errors import ArgumentError, DataError, listing
from cutline.inputs.classes.columns import PLACE, Pattern
from cutline.observer import current_observer
from cutline.sources.classes import canonical, class_name
from cutline.sources.parts import Role, Table, chunks_of
from cutline.wording import shell_text

MAX_CLASSES = 30_000  # A class's number fits Int16.
_SAMPLE_ROWS = 200


def sum_tolerance(classes: int) -> float:
    """How far from 1 a case's probabilities may add up, as they do in 16 bits or in two decimals."""
    return min(max(0.005 * classes, 0.02), 0.05)


def named_classes(asked: str | Iterable[object]) -> list[str] | None:
    """None for `all`. Only a lone text is split at its commas, so that a list can name a class with one."""
    given = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    if len(given) == 1 and isinstance(given[0], str):
        if given[0].strip().lower() == "all":
            return None
        given = list(given[0].strip().removesuffix(",").split(","))
    check_number(len(given), "--classes names")
    names = [class_name(getattr(value, "item", lambda value=value: value)()) for value in given]
    if "" in names or any(value is None for value in given):
        raise ArgumentError("--classes has an empty name. Give the classes with commas between them.")
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise ArgumentError(f'--classes names "{name}" {times} times.')
    if len(names) < 2:
        raise ArgumentError(
            f'--classes takes the names of two or more classes, or all, not "{listing(names)}".'
        )
    return names


def check_number(classes: int, subject: str) -> None:
    if classes > MAX_CLASSES:
        raise ArgumentError(
            f"{subject} more than the limit of {MAX_CLASSES:,} classes. Join rare ones into one, or check "
            "that the column holds classes."
        )


def flag_for(names: Sequence[str]) -> str:
    """`--classes` with these names, for a message."""
    text = ",".join(names[:40]) + ",…" * (len(names) > 40)
    return f"--classes {text if text.replace(',', '').replace('_', '').isalnum() else shell_text(text)}"


def values_in(
    table: Table, roles: Sequence[Role], where: Role | None, chunks: int | None = None
) -> list[str]:
    """The distinct values of these columns or lists of tags, sorted. Reading stops past the limit."""
    found: set[str] = set()
    for columns in islice(chunks_of(table, {str(k): role for k, role in enumerate(roles)}, where), chunks):
        for values in columns.values():
            distinct = (values.explode() if values.dtype.is_nested() else values).unique()
            found |= {class_name(v) for v in distinct.head(MAX_CLASSES + 2) if canonical(v) is not None}
        if len(found) > MAX_CLASSES:
            break
    return in_order(found)


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as numbers if they all are, which is scikit-learn's order."""
    listed = pl.Series(sorted(names), dtype=pl.String)
    numbers = listed.cast(pl.Float64, strict=False)
    keys = {"name": listed} if numbers.has_nulls() else {"number": numbers, "name": listed}
    return pl.DataFrame(keys).sort(list(keys))["name"].to_list()


def are_numbers(names: Iterable[str]) -> bool:
    return not pl.Series(list(names), dtype=pl.String).cast(pl.Float64, strict=False).has_nulls()


def found_classes(
    table: Table, roles: Sequence[Role], where: Role | None, pattern: Pattern | None
) -> list[str]:
    """The classes for `all`. `pattern` names their scores, if a column for each holds those."""
    values = values_in(table, roles, where)
    check_number(len(values), f'{roles[0].option} "{roles[0].name}" has')
    if not values:
        raise DataError(f"{table.name} has no rows with a label to take --classes all from.")
    alike: dict[tuple[str | None, str | None], list[str]] = {}
    for value in values:
        own = pattern.column_of(value) if pattern else None
        alike.setdefault((canonical(value), own), []).append(value)
    for (key, _), spellings in alike.items():
        if not pattern and len({s.removesuffix(".0") for s in spellings}) > 1:
            current_observer().warn(
                f'"{spellings[0]}" and "{spellings[1]}" are taken as one class, {key}. If they are two, name '
                "both in --classes."
            )
    names = [min(spellings, key=len) for spellings in alike.values()]
    return in_order([*names, *(_unlabelled(table, pattern, names, where) if pattern else ())])


def unlisted_classes(table: Table, pattern: Pattern, names: list[str], where: Role | None) -> list[str]:
    """Other classes that seem to have a column of scores. Any column fits `{class}`, so its values tell."""
    others = _others_fitting(table, pattern, names)
    if not others or pattern.column != PLACE:
        return others
    return _completing(_first_rows(table, pattern, names, others, where), names, others) or []


def _others_fitting(table: Table, pattern: Pattern, names: list[str]) -> list[str]:
    """The names under which the other numeric columns fit the pattern."""
    schema, used = table.parts[0].schema, set(map(pattern.column_of, names))
    if None in used:
        return []
    is_numbered = all(name.lstrip("-").isdecimal() for name in names)
    return [
        name
        for name in pattern.fitting(table)
        if (column := pattern.column_of(name)) not in used and column and schema[column].is_numeric()
        if name.lstrip("-").isdecimal() or not is_numbered
    ]


def _first_rows(
    table: Table, pattern: Pattern, names: list[str], others: list[str], where: Role | None
) -> pl.DataFrame:
    every = [*names, *others]
    members = pattern.role(every, "number").members
    first = next(chunks_of(table, dict(zip(every, members, strict=True)), where), {})
    rows = pl.DataFrame(first or dict.fromkeys(every, ()))
    return rows.head(_SAMPLE_ROWS).cast(pl.Float64).fill_nan(None).drop_nulls(names)


def _completing(sample: pl.DataFrame, names: list[str], others: list[str]) -> list[str] | None:
    """Those of the others with which the classes' scores add up to 1. None if there are no such."""
    shares = [name for name in others if sample[name].is_between(0, 1).all()]
    fractions = [name for name in shares if not sample[name].is_in([0.0, 1.0]).all()]
    for more in (fractions, shares, []):
        total = sample[[*names, *more]].sum_horizontal()
        if ((total - 1).abs() <= sum_tolerance(len(names) + len(more))).all():
            return more
    return None


def _unlabelled(table: Table, pattern: Pattern, names: list[str], where: Role | None) -> list[str]:
    """Classes that have scores, and by chance no row. Without them, another would seem to be the top."""
    if not (others := _others_fitting(table, pattern, names)):
        return []
    if pattern.column != PLACE and all(name.lstrip("-").isdecimal() for name in names):
        return others
    sample = _first_rows(table, pattern, names, others, where)
    if (completing := _completing(sample, names, others)) is not None:
        return completing
    if pattern.column != PLACE:
        raise ArgumentError(
            f'The column "{pattern.column_of(others[0])}" fits --score "{pattern.template.name}", but no '
            f'label is "{others[0]}". Name the classes, as in {flag_for([*names, *others])}.'
        )
    if fractional := [name for name in others if (sample[name] != sample[name].round()).any()]:
        raise ArgumentError(
            f"--classes all cannot tell whether the columns {listing(fractional, 5)} hold the scores of "
            f"classes, since no label has their names. Name the classes, as in {flag_for(names)}."
        )
    return []
