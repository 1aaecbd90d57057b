"""A table's cells as people read them, and the table aligned for a terminal."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl
from rich.cells import cell_len

from cutline.columns import REVIEW_THRESHOLD
from cutline.wording import UNDEFINED, decimals_for, exact, group_text, key_text, number, told_apart

MAX_ROWS = 25_000
_GAP = "  "
_EXACT = ("threshold", REVIEW_THRESHOLD, "lowest threshold", "highest threshold", "score_from", "score_to")
_SIDES = ("value", "compared_with")  # Of a gate's condition.


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, spelled out."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cs", "Zl", "Zp", "Cn")
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in hidden or _reorders(char) else char
        for char in text
    )


def _reorders(char: str) -> bool:
    return "\u202a" <= char <= "\u202e" or "\u2066" <= char <= "\u2069"


def cell_texts(table: pl.DataFrame, keys: Sequence[str]) -> dict[str, list[str]]:
    """Each column as people read it."""
    totalled = [
        (over or "").split(", ") for over in table.get_column("total_over", default=[None] * len(table))
    ]
    texts = {}
    for series in table.drop("total_over", strict=False) if keys else table:
        name, values = series.name, series.to_list()
        if name in keys:
            texts[name] = [
                "(all)" if name in t else key_text(v) for v, t in zip(values, totalled, strict=True)
            ]
        elif series.dtype.is_numeric() and name in _EXACT:
            texts[name] = [exact(value) for value in values]
        elif series.dtype.is_float() or series.dtype.is_integer():
            decimals = decimals_for(values)
            texts[name] = [number(value, decimals) for value in values]
        else:
            texts[name] = [UNDEFINED if value is None else key_text(value) for value in values]
    if all(name in texts and table[name].dtype.is_float() for name in _SIDES):
        pairs = [told_apart(*sides) for sides in table[list(_SIDES)].iter_rows()]
        texts |= {name: [pair[side] for pair in pairs] for side, name in enumerate(_SIDES)}
    return texts


def table_lines(table: pl.DataFrame, keys: Sequence[str], width: int) -> Iterator[str]:
    """A table within the width. Keys become headings, and columns wrap into blocks, where they must."""
    shown = table.head(MAX_ROWS)
    columns = {
        name: _padded(
            [printable(text) for text in (_heading(name, table), *texts)],
            right=shown[name].dtype.is_numeric(),
        )
        for name, texts in cell_texts(shown, keys).items()
    }
    rest = [name for name in columns if name not in keys]
    titles = [printable(group_text(row, keys)) for row in shown.iter_rows(named=True)] if keys else []
    if _width(columns, list(columns)) > width and 0 < 2 * len(set(titles)) <= len(titles):
        for order, (title, rows) in enumerate(groupby(range(1, len(titles) + 1), lambda k: titles[k - 1])):
            yield from ["", title] if order else [title]
            yield from _blocks(columns, rest[:1], rest[1:], list(rows), width)
    else:
        lead = list(keys) or rest[:1]
        rest = [name for name in rest if name not in lead]
        yield from _blocks(columns, lead, rest, range(1, len(shown) + 1), width)
    if len(shown) < len(table):
        yield f"… and {len(table) - len(shown):,} more rows. Use --format csv, or -o FILE, for all of them."


def _heading(name: str, table: pl.DataFrame) -> str:
    """An interval's ends stand beside their value, so they need not repeat its name."""
    own, _, end = name.rpartition("_")
    before = table.columns[: table.columns.index(name)]
    beside = {"low": [own], "high": [own, f"{own}_low"]}.get(end)
    return end if beside and before[-len(beside) :] == beside else name


def _padded(texts: list[str], *, right: bool) -> list[str]:
    sizes = [cell_len(text) for text in texts]
    most = max(sizes)
    pads = (" " * (most - size) for size in sizes)
    return [pad + text if right else text + pad for text, pad in zip(texts, pads, strict=True)]


def _width(columns: dict[str, list[str]], names: list[str]) -> int:
    return cell_len(_GAP.join(columns[name][0] for name in names))


def _blocks(
    columns: dict[str, list[str]], lead: list[str], rest: list[str], rows: Sequence[int], width: int
) -> Iterator[str]:
    blocks = [list(lead)]
    # A value stays together with its interval's ends, or its spread, and with its estimate.
    for _, names in groupby(rest, lambda name: re.sub("^estimated_|_(low|high|sd)$", "", name)):
        together = list(names)
        if len(blocks[-1]) > len(lead) and _width(columns, blocks[-1] + together) > width:
            blocks.append(list(lead))
        blocks[-1] += together
    for order, block in enumerate(blocks):
        if order:
            yield ""
        yield _GAP.join(columns[name][0] for name in block).rstrip()
        yield _GAP.join("─" * cell_len(columns[name][0]) for name in block)
        for row in rows:
            yield _GAP.join(columns[name][row] for name in block).rstrip()
