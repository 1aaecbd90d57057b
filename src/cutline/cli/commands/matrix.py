"""`cutline matrix`."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

import cutline as cl
from cutline.cli.class_matrix import write_class_matrix
from cutline.cli.command import command_for
from cutline.cli.commands.confusion import MOST_MATRICES
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.columns import CELLS, ENDS, REVIEW_THRESHOLD
from cutline.errors import plural
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.threshold import at_threshold
from cutline.metrics.threshold import COIN_TOSS_ACCURACY
from cutline.observer import Reading
from cutline.policies.grids import SIGNS
from cutline.policies.parsing import parse_policy
from cutline.results.columns import keys_before
from cutline.verbs.folds import FOLDS, SPREAD
from cutline.wording import decimals_for, exact, group_text, number


@command_for(cl.matrix)
def matrix(session: Session) -> None:
    flags = session.flags
    if (
        session.bound.classes
        and session.output.format == "table"
        and "folds" not in flags
        and not _is_zone(session)
    ):
        return write_class_matrix(session)
    table = session.collect()
    output, notes = session.output, session.cut_notes()
    if output.format == "table" and table.height <= MOST_MATRICES and not session.bound.classes:
        asked = (
            at_threshold(session.bound, None, flags.get("top"), flags.get("top_per"))[1].top
            if "top" in flags
            else None
        )
        top = f"the top {asked}{asked.each}{' in each fold' * ('folds' in flags)}" if asked else ""
        drawn = drawings(table, output, session.reading, session.binding, top)
        return output.write_blocks([*drawn, *map(output.sentence, notes)])
    return output.write(table, keys_before(table, "threshold"), after=notes)


def _is_zone(session: Session) -> bool:
    return "threshold" in session.flags and parse_policy(session.flags["threshold"]).has_review


def drawings(
    table: pl.DataFrame, output: Output, reading: Reading, binding: BoundPredictions, top: str = ""
) -> Iterator[Iterable[str]]:
    """For each row: a title, the matrix, the metrics and the baselines."""
    answers = binding.is_top_class
    keys, after = keys_before(table, "threshold"), table.columns[table.columns.index("tn") + 1 :]
    beside = {name + end for name in after for end in (*ENDS, SPREAD)}
    names = [name for name in after if name not in (*beside, FOLDS)]
    baselines = table.select(accuracy=cl.metrics.accuracy(), majority=cl.metrics.majority_accuracy())
    for row, (accuracy, majority) in zip(table.iter_rows(named=True), baselines.iter_rows(), strict=True):
        cut = _cut(row, binding, top)
        if FOLDS in after:
            cut = ", ".join(filter(None, [cut, f"summed over {plural(row[FOLDS], 'fold')}"]))
        if title := ": ".join(filter(None, [group_text(row, keys), cut])):
            yield output.sentence(title[0].upper() + title[1:] if not keys else title)
        decimals = decimals_for(row[cell] for cell in CELLS)
        tp, fp, fn, tn = (number(row[cell], decimals) for cell in CELLS)
        size = max(map(len, (tp, fp, fn, tn)))
        cells = {
            "": [f"actual {reading.positive}", f"actual {reading.negative}"],
            f"predicted {reading.positive}": [f"{tp:>{size}} caught", f"{fp:>{size}} false alarms"],
            f"predicted {reading.negative}": [f"{fn:>{size}} missed", f"{tn:>{size}} cleared"],
        }
        if answers:
            cells = {
                "top class": [reading.positive, reading.negative],
                "answered": [tp, fp],
                "held back": [fn, tn],
            }
        yield output.table(pl.DataFrame(cells))
        figures = {"metric": names, "mean" if FOLDS in after else "value": [number(row[n]) for n in names]}
        for end in (end for end in (*ENDS, SPREAD) if any(name + end in after for name in names)):
            figures[end[1:]] = [number(row.get(name + end)) for name in names]
        if names:
            yield output.table(pl.DataFrame(figures))
        if answers and REVIEW_THRESHOLD not in row:
            right = (row["tp"] + row["fn"]) / sum(row[cell] for cell in CELLS)
            yield output.sentence(f"Answering every case would give an accuracy of {number(right)}.")
        elif REVIEW_THRESHOLD in row:
            yield output.sentence("The matrix has the automatic decisions. Reviewed rows are not in it.")
        elif accuracy is not None:
            larger = reading.positive if row["tp"] + row["fn"] > row["fp"] + row["tn"] else reading.negative
            beats = (
                "both"
                if accuracy > majority
                else "only the coin"
                if accuracy > COIN_TOSS_ACCURACY
                else "neither"
            )
            yield output.sentence(
                f'Accuracy to beat: a coin toss {number(COIN_TOSS_ACCURACY)}, always answering "{larger}" '
                f"{number(majority)}. At {number(accuracy)}, the model beats {beats}."
            )


def _cut(row: dict[str, Any], binding: BoundPredictions, top: str) -> str:
    """Which rows are flagged, in words."""
    sign, lower = SIGNS[binding.rule], row.get(REVIEW_THRESHOLD)
    answers, score = binding.is_top_class, binding.score_words
    if top:
        return f"{'answering' if answers else 'flagging'} {top}"
    if row["threshold"] is None:
        return ""
    zone = "" if lower is None else f", and reviewing the rest with score {sign} {exact(lower)}"
    return f"{'answering at' if answers else 'flagging'} {score} {sign} {exact(row['threshold'])}{zone}"
