"""`cutline matrix` and `cutline confusion`, which draw a matrix for each group where there are few."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

from cutline.cli.session import Session
from cutline.columns import (
    ACTUAL,
    CELLS,
    CLASS,
    ENDS,
    FOLDS,
    PREDICTED,
    REVIEW_THRESHOLD,
    SPREAD,
    TOTAL_OVER,
    UNLABELLED,
)
from cutline.errors import listing, plural
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.classes import AVERAGES
from cutline.metrics.threshold import COIN_TOSS_ACCURACY, accuracy, majority_accuracy
from cutline.observer import Reading
from cutline.policies.grids import SIGNS
from cutline.results.blocks import Block, KeyedTable, about_group, baselines_of, most_confused
from cutline.results.keys import keys_before
from cutline.verbs.class_matrix import ClassMatrix, class_matrix
from cutline.verbs.sweep import MatrixPlan, plan_matrix
from cutline.wording import against, decimals_for, exact, group_text, number

MOST_MATRICES = 30
MOST_CLASSES = 30  # A full matrix of more is not drawn. Its commonest errors are listed instead.

_MOST_CLASSES_COUNTED = 1000  # For a table with no models or segments, whose one matrix is all there is.
_MOST_PAIRS = 20


def run_matrix(session: Session) -> None:
    if session.output.format != "table":
        _write_rows(session, session.collect())
    elif session.bound.classes and session.bound.has_label_column:
        _show_class_matrix(session)
    else:
        _show_two_class_matrix(session)


def _write_rows(session: Session, table: pl.DataFrame) -> None:
    session.keys = keys_before(table, "threshold")
    session.output.write(table, session.keys, after=session.threshold_notes())


def run_confusion(session: Session) -> None:
    table = session.collect()
    keys = keys_before(table, ACTUAL)
    session.keys = [*keys, ACTUAL, PREDICTED]
    notes = session.threshold_notes()
    pair_count = table[ACTUAL].n_unique() ** 2
    if session.output.format != "table" or len(table) > MOST_MATRICES * pair_count:
        session.output.write(table, session.keys, after=notes)
        return
    blocks: list[Block] = []
    for pairs in table.iter_slices(pair_count):
        if keys:
            blocks.append(group_text(pairs.row(0, named=True), keys))
        blocks += _full_matrix(pairs)
    session.output.show([*blocks, *notes])


def _title(row: Mapping[str, Any], keys: list[str], rule: str) -> list[Block]:
    """The group and how its rows are flagged, if there is anything to say of either."""
    title = about_group(row, keys, rule)
    if not title:
        return []
    return [title if keys else title[0].upper() + title[1:]]


# Two classes


class _Task(NamedTuple):
    """The words and tables for rows that are flagged, or for cases that are answered."""

    action: str
    action_at: str  # Before a threshold.
    cells: Callable[[list[str], Reading], KeyedTable]
    baselines: Callable[[Mapping[str, Any], Reading], list[Block]]


def _show_two_class_matrix(session: Session) -> None:
    table = session.collect()
    if table.height > MOST_MATRICES or table["tp"].has_nulls():
        _write_rows(session, table)
        return
    session.keys = keys_before(table, "threshold")
    notes = session.threshold_notes()
    blocks = two_class_blocks(table, session.reading, session.bound, *_rankings_in_words(session))
    session.output.show([*blocks, *notes])


def two_class_blocks(
    table: pl.DataFrame, reading: Reading, predictions: BoundPredictions, top: str = "", queue: str = ""
) -> Iterator[Block]:
    """For each row: a title, the matrix, the metrics and the baselines.

    `top` is any `--top` in words, and `queue` any `--review-top`.
    """
    task = _Task("flagging", "flagging", _flagged_cells, _accuracy_to_beat)
    if predictions.is_top_class:
        task = _Task("answering", "answering at", _answered_cells, _accuracy_of_all_answers)
    keys = keys_before(table, "threshold")
    figures = table.columns[table.columns.index("tn") + 1 :]
    for row in table.iter_rows(named=True):
        clauses = [f"{task.action} {top}" if top else _threshold_text(row, predictions, task)]
        if queue:
            clauses.append(f"and reviewing {queue}" if clauses[0] else f"reviewing {queue}")
        elif row.get(REVIEW_THRESHOLD) is not None and clauses[0]:
            sign = SIGNS[predictions.rule]
            words = predictions.score_words if predictions.ranks_by_saving else "score"
            clauses.append(f"and reviewing the rest with {words} {sign} {exact(row[REVIEW_THRESHOLD])}")
        if FOLDS in figures:
            clauses.append(f"summed over {plural(row[FOLDS], 'fold')}")
        yield from _title(row, keys, ", ".join(filter(None, clauses)))
        decimals = decimals_for(row[cell] for cell in CELLS)
        yield task.cells([number(row[cell], decimals) for cell in CELLS], reading)
        yield from _metric_list(row, figures)
        if REVIEW_THRESHOLD in row:
            yield "The matrix has the automatic decisions. Reviewed rows are not in it."
        else:
            yield from task.baselines(row, reading)


def _rankings_in_words(session: Session) -> tuple[str, str]:
    """Any `--top`, and any `--review-top`."""
    arguments = {name: value for name, value in session.arguments.items() if name != "folds"}
    policy = plan_matrix(session.predictions, **arguments).policy
    folds = " in each fold" if "folds" in session.flags else ""
    queue = policy.queue and policy.queue.top
    top_text = f"the top {policy.top}{policy.top.each}{folds}" if policy.top else ""
    return top_text, f"the next {queue}{queue.each}{folds}" if queue else ""


def _threshold_text(row: Mapping[str, Any], predictions: BoundPredictions, task: _Task) -> str:
    if row["threshold"] is None:
        return ""
    return f"{task.action_at} {predictions.score_words} {SIGNS[predictions.rule]} {exact(row['threshold'])}"


def _answered_cells(counts: list[str], reading: Reading) -> KeyedTable:
    classes = [reading.positive, reading.negative]
    return KeyedTable(pl.DataFrame({"top class": classes, "answered": counts[:2], "held back": counts[2:]}))


def _flagged_cells(counts: list[str], reading: Reading) -> KeyedTable:
    width = max(map(len, counts))
    tp, fp, fn, tn = [count.rjust(width) for count in counts]
    columns = {
        "": [f"actual {reading.positive}", f"actual {reading.negative}"],
        f"predicted {reading.positive}": [f"{tp} caught", f"{fp} false alarms"],
        f"predicted {reading.negative}": [f"{fn} missed", f"{tn} cleared"],
    }
    return KeyedTable(pl.DataFrame(columns))


def _metric_list(row: Mapping[str, Any], figures: list[str]) -> list[Block]:
    """A line for each metric among these columns, with the ends of its interval or its spread over folds."""
    suffixes = (*ENDS, SPREAD)
    companions = {name + suffix for name in figures for suffix in suffixes}
    metrics = [name for name in figures if name not in companions and name != FOLDS]
    if not metrics:
        return []
    value_heading = "mean" if FOLDS in figures else "value"
    columns = {"metric": metrics, value_heading: [number(row[name]) for name in metrics]}
    for suffix in suffixes:
        if any(name + suffix in figures for name in metrics):
            columns[suffix.removeprefix("_")] = [number(row.get(name + suffix)) for name in metrics]
    return [KeyedTable(pl.DataFrame(columns))]


def _accuracy_of_all_answers(row: Mapping[str, Any], reading: Reading) -> list[Block]:
    right = (row["tp"] + row["fn"]) / sum(row[cell] for cell in CELLS)
    return [f"Answering every case would give an accuracy of {number(right)}."]


def _accuracy_to_beat(row: Mapping[str, Any], reading: Reading) -> list[Block]:
    counts = pl.DataFrame({cell: [row[cell]] for cell in CELLS}).cast(pl.Float64)
    model_accuracy, majority = counts.select(accuracy=accuracy(), majority=majority_accuracy()).row(0)
    if model_accuracy is None:
        return []
    larger_class = reading.positive if row["tp"] + row["fn"] > row["fp"] + row["tn"] else reading.negative
    if model_accuracy > majority:
        beaten = "both"
    elif model_accuracy > COIN_TOSS_ACCURACY:
        beaten = "only the coin"
    else:
        beaten = "neither"
    return [
        f'Accuracy to beat: a coin toss {number(COIN_TOSS_ACCURACY)}, always answering "{larger_class}" '
        f"{number(majority)}. At {number(model_accuracy)}, the model beats {beaten}."
    ]


# Many classes


def _show_class_matrix(session: Session) -> None:
    plan = plan_matrix(session.predictions, **session.arguments)
    if plan.fold_keys or plan.policy.has_review:
        _write_rows(session, session.collect())
        return
    predictions = plan.predictions
    assert predictions.classes is not None
    # How many groups there are is not known beforehand, so their pairs are counted only if each has few.
    has_groups = bool(predictions.by_class(False).keys.names)
    most_classes = MOST_CLASSES if has_groups else _MOST_CLASSES_COUNTED
    matrix = class_matrix(plan, with_pairs=len(predictions.classes.known) <= most_classes)
    session.finish(matrix.classes)
    session.keys = predictions.keys.names

    notes = session.threshold_notes()
    if len(matrix.groups) > MOST_MATRICES:
        session.output.write(matrix.classes, session.keys, after=notes)
        return
    blocks: list[Block] = []
    for group in range(len(matrix.groups)):
        blocks += _class_blocks(plan, matrix, group)
    session.output.show([*blocks, *notes])


def _class_blocks(plan: MatrixPlan, matrix: ClassMatrix, group: int) -> Iterator[Block]:
    """One group's title, its full matrix, each class, their averages and the baselines."""
    row = matrix.groups.row(group, named=True)
    keys = plan.predictions.by_class(False).keys.names
    class_count = len(matrix.classes) // len(matrix.groups)
    classes = matrix.classes.slice(group * class_count, class_count)

    yield from _title(row, keys, _class_rule_text(plan, row))
    if matrix.pairs is not None:
        yield from _full_matrix(matrix.pairs.slice(group * class_count**2, class_count**2))

    in_title = [*keys, TOTAL_OVER, UNLABELLED]
    if classes["threshold"].n_unique() == 1:
        in_title.append("threshold")
    yield KeyedTable(classes.drop(in_title, strict=False), [CLASS])

    if matrix.averaged:
        averages = {name: [number(row[f"{kind}_{name}"]) for kind in AVERAGES] for name in matrix.averaged}
        yield KeyedTable(pl.DataFrame({"average": list(AVERAGES), **averages}), ["average"])
        many = plan.predictions.classes
        if many is not None and many.ignored:
            yield f"The averages leave out: {listing(many.known.names[place] for place in many.ignored)}."
    if matrix.has_cost:
        yield f"By the cost matrix, the total cost is {number(row['cost'])}."

    name, baselines = baselines_of(classes, multilabel=matrix.is_multilabel)
    subject = name.replace("_", " ")
    if not matrix.is_multilabel and not plan.policy.is_top_class:
        subject += " of the top class"
    comparison = against(row[name], baselines, higher_is_better=not matrix.is_multilabel)
    yield f"The {subject} is {number(row[name])}. That {comparison}."


def _class_rule_text(plan: MatrixPlan, row: Mapping[str, Any]) -> str:
    if plan.predictions.hard:
        return ""
    if plan.predictions.picks_cheapest:
        return "predicting the class with the lowest expected cost"
    if plan.policy.is_top_class:
        return "predicting the class with the top score"
    threshold = "its own threshold" if row["threshold"] is None else exact(row["threshold"])
    return f"flagging each class where its score {SIGNS[plan.predictions.rule]} {threshold}"


def _full_matrix(pairs: pl.DataFrame) -> list[Block]:
    """One group's pairs, predicted across and actual down."""
    names = pairs[ACTUAL].cast(pl.String).unique(maintain_order=True).to_list()
    if len(names) > MOST_CLASSES:
        return _commonest_errors(pairs, len(names))
    decimals = decimals_for(pairs["count"])
    counts = [number(count, decimals) for count in pairs["count"]]
    width = max(map(len, counts))
    columns = {"actual \\ predicted": names}
    for position, name in enumerate(names):
        heading = name.rjust(width)
        columns[heading] = [count.rjust(len(heading)) for count in counts[position :: len(names)]]
    return [KeyedTable(pl.DataFrame(columns))]


def _commonest_errors(pairs: pl.DataFrame, class_count: int) -> list[Block]:
    sentence = f"{class_count:,} classes are too many to draw. `cutline confusion -o FILE` writes every pair."
    errors = most_confused(pairs).head(_MOST_PAIRS).cast({ACTUAL: pl.String, PREDICTED: pl.String})
    if errors.is_empty():
        return [sentence]
    return [
        f"{sentence} These are confused most, each with its share of the actual class:",
        KeyedTable(errors[ACTUAL, PREDICTED, "count", "share"], [ACTUAL, PREDICTED]),
    ]
