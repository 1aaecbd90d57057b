"""`cutline confusion`."""

from collections.abc import Iterable, Iterator

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.columns import ACTUAL, PREDICTED
from cutline.results.columns import keys_before
from cutline.results.confusions import most_confused
from cutline.wording import decimals_for, group_text, number

MOST_MATRICES, MOST_CLASSES, _MOST_PAIRS = 30, 30, 20


@command_for(cl.confusion)
def confusion(session: Session) -> None:
    table = session.collect()
    output, notes, keys = session.output, session.cut_notes(), keys_before(table, ACTUAL)
    size = table[ACTUAL].n_unique() ** 2
    if output.format != "table" or len(table) > MOST_MATRICES * size:
        output.write(table, [*keys, ACTUAL, PREDICTED], after=notes)
        return
    blocks: list[Iterable[str]] = []
    for pairs in table.iter_slices(size):
        blocks += [output.sentence(group_text(pairs.row(0, named=True), keys))] * bool(keys)
        blocks += full_matrix(pairs, output)
    output.write_blocks([*blocks, *map(output.sentence, notes)])


def full_matrix(pairs: pl.DataFrame, output: Output) -> Iterator[Iterable[str]]:
    """One group's pairs, predicted across and actual down. Of very many classes, the commonest errors."""
    names = pairs[ACTUAL].cast(pl.String).unique(maintain_order=True).to_list()
    if len(names) > MOST_CLASSES:
        worst = most_confused(pairs).head(_MOST_PAIRS).cast({ACTUAL: pl.String, PREDICTED: pl.String})
        yield output.sentence(
            f"{len(names):,} classes are too many to draw. `cutline confusion -o FILE` writes every pair. "
            + ("These are confused most, each with its share of the actual class:" * bool(len(worst)))
        )
        if len(worst):
            yield output.table(worst[ACTUAL, PREDICTED, "count", "share"], [ACTUAL, PREDICTED])
        return
    decimals, corner = decimals_for(pairs["count"]), "actual \\ predicted"
    texts = [number(count, decimals) for count in pairs["count"]]
    size = max(map(len, texts))
    columns = {
        f"{name:>{size}}": [f"{text:>{max(size, len(name))}}" for text in texts[k :: len(names)]]
        for k, name in enumerate(names)
    }
    yield output.table(pl.DataFrame({corner: names, **columns}))
