"""A result in Markdown, as for a pull request. Users' text is never read as markup."""

import re
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from cutline.results.blocks import Block, KeyedTable, blocks_of, gate_rows, gate_verdict, is_gate
from cutline.results.columns import Result, collected, keys_of, verb_of
from cutline.results.text import cell_texts, printable

_MARKS = {"failed": "❌ failed", "skipped": "➖ skipped", "passed": "✅ passed"}  # noqa: RUF001
_UNFOLDED = 10
_SLICE_ROWS = 50_000  # Each cell of a slice becomes a Python string.


def to_markdown(result: Result) -> str:
    """A verb's result, lazy or collected, as `--format markdown` prints it.

    >>> import cutline as cl
    >>> predictions = cl.from_arrays([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1])
    >>> print(cl.to_markdown(cl.summary(predictions, metrics="rows, roc_auc")), end="")
    | rows | roc_auc |
    | ---: | ---: |
    | 4 | 0.7500 |
    """
    table = collected(result, "to_markdown")
    return "\n\n".join("\n".join(lines) for lines in markdown_of(table, keys_of(table))) + "\n"


def markdown_of(table: pl.DataFrame, keys: Sequence[str]) -> list[Iterable[str]]:
    """Each paragraph's lines."""
    if verb_of(table) == "monitor" and not table.is_empty():  # The verdict and its causes come first.
        *blocks, verdict = blocks_of(table, keys)
        blocks.sort(key=lambda block: not isinstance(block, str))
        return [[f"### {_escaped(str(verdict))}"], *map(markdown_lines, blocks)]
    return _gate(table, keys) if is_gate(table) else list(map(markdown_lines, blocks_of(table, keys)))


def markdown_lines(block: Block) -> Iterator[str]:
    """A sentence, or a pipe table."""
    if isinstance(block, str):
        yield _escaped(block)
        return
    table, keys = block
    for first in range(0, max(table.height, 1), _SLICE_ROWS):
        texts = cell_texts(table.slice(first, _SLICE_ROWS), keys)
        if not first:
            yield _pipes(map(_escaped, texts))
            yield _pipes("---:" if table[name].dtype.is_numeric() else "---" for name in texts)
        for row in zip(*texts.values(), strict=True):
            yield _pipes(map(_escaped, row))


def _gate(table: pl.DataFrame, keys: Sequence[str]) -> list[Iterable[str]]:
    """Failures first. A long remainder is folded away, so that a pull request stays readable."""

    def lines(rows: pl.DataFrame) -> Iterator[str]:
        return markdown_lines(KeyedTable(rows.with_columns(pl.col("status").replace(_MARKS)), keys))

    heading, shown = [f"### {_escaped(gate_verdict(table))}"], gate_rows(table)
    failed, rest = shown.filter(status="failed"), shown.filter(pl.col("status") != "failed")
    if rest.height <= _UNFOLDED:
        return [heading, lines(pl.concat([failed, rest]))]
    opening = [f"<details><summary>{rest.height:,} passed or skipped</summary>"]
    return [heading, *[lines(failed)] * bool(failed.height), opening, lines(rest), ["</details>"]]


def _escaped(text: str) -> str:
    """Text with everything that Markdown or HTML would act on escaped. `snake_case` needs no escape."""
    escaped = re.sub(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    # A hosting site turns these into links and mentions even when escaped; an empty comment parts them.
    return re.sub(r"@|:(?=//)|(?<=www)\.|\\#(?=\d)", r"\g<0><!---->", escaped)


def _pipes(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
