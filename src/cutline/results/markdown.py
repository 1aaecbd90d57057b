"""A result in Markdown, as for a pull request. Users' text is never read as markup."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from cutline.errors import printable
from cutline.results.blocks import (
    CHOICE_NEEDS,
    COMPARISON_NEEDS,
    GATE_NEEDS,
    MONITOR_NEEDS,
    NO_SLICES,
    Block,
    KeyedTable,
    alert_sentences,
    choice_blocks,
    comparison_blocks,
    gate_rows,
    gate_verdict,
    laid_out,
    monitor_tables,
    monitor_verdict,
)
from cutline.results.explanations import EXPLANATION_NEEDS, explanation_blocks
from cutline.results.keys import Result, collected, keys_of
from cutline.results.text import cell_texts

_MARKS = {"failed": "❌ failed", "skipped": "➖ skipped", "passed": "✅ passed"}  # noqa: RUF001
_MOST_UNFOLDED = 10
_SLICE_ROWS = 50_000  # Each cell of a slice becomes a Python string.

# What Markdown or HTML would act on. An underscore within a word, as in `snake_case`, is not among it.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")
# What a hosting site turns into a link or a mention, even when it is escaped.
_AUTOLINK = re.compile(r"@|:(?=//)|(?<=www)\.|\\#(?=\d)")


def to_markdown(result: Result) -> str:
    """A verb's result, lazy or collected, as `--format markdown` prints it.

    A frame does not say how its intervals were made, so only the command adds the sentence on that.

    >>> import cutline as cl
    >>> predictions = cl.from_arrays([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1])
    >>> print(cl.to_markdown(cl.summary(predictions, metrics="rows, roc_auc")), end="")
    | rows | roc_auc |
    | ---: | ---: |
    | 4 | 0.7500 |
    """
    table = collected(result, "to_markdown")
    return "\n\n".join("\n".join(markdown_lines(block)) for block in _blocks(table, keys_of(table))) + "\n"


def _blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """A table gets the sentences for which it has the columns. With none of them, it is shown as it is."""
    for needs, layout in (
        (GATE_NEEDS, gate_markdown),
        (MONITOR_NEEDS, monitor_markdown),
        (COMPARISON_NEEDS, comparison_blocks),
        (CHOICE_NEEDS, choice_blocks),
        (EXPLANATION_NEEDS, explanation_blocks),
    ):
        if needs.issubset(table.columns):
            return laid_out(layout, table, keys)
    if table.is_empty() and "added_errors" in table.columns:
        return [NO_SLICES]
    return [KeyedTable(table, keys)]


def gate_markdown(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The verdict, then the failures. A long remainder is folded away, to keep a pull request readable."""

    def marked(rows: pl.DataFrame) -> KeyedTable:
        return KeyedTable(rows.with_columns(pl.col("status").replace(_MARKS)), keys)

    rows = gate_rows(table)
    failed = rows.filter(status="failed")
    others = rows.filter(pl.col("status") != "failed")
    blocks: list[Block] = [_heading(gate_verdict(table))]
    if len(others) <= _MOST_UNFOLDED:
        return [*blocks, marked(pl.concat([failed, others]))]
    if len(failed):
        blocks.append(marked(failed))
    summary = f"<details><summary>{len(others):,} passed or skipped</summary>"
    return [*blocks, [summary], marked(others), ["</details>"]]


def monitor_markdown(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """The verdict and its causes come before the figures."""
    return [_heading(monitor_verdict(table)), *alert_sentences(table, keys), *monitor_tables(table, keys)]


def markdown_lines(block: Block) -> Iterable[str]:
    if isinstance(block, KeyedTable):
        return _pipe_table(block)
    if isinstance(block, str):
        return [_escaped(block)]
    return block


def _pipe_table(block: KeyedTable) -> Iterator[str]:
    table, keys = block
    for first in range(0, max(table.height, 1), _SLICE_ROWS):
        texts = cell_texts(table.slice(first, _SLICE_ROWS), keys)
        if first == 0:
            yield _pipe_row(map(_escaped, texts))
            yield _pipe_row("---:" if table[name].dtype.is_numeric() else "---" for name in texts)
        for row in zip(*texts.values(), strict=True):
            yield _pipe_row(map(_escaped, row))


def _pipe_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _heading(text: str) -> list[str]:
    return [f"### {_escaped(text)}"]


def _escaped(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text))
    return _AUTOLINK.sub(r"\g<0><!---->", escaped)  # An empty comment breaks a link apart.
