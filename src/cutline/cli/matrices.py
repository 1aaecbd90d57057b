"""`cutline matrix` and `cutline confusion`, which draw a matrix for each group where there are few."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from cutline.cli.session import Session
from cutline.columns import ACTUAL, CELLS, CLASS, ENDS, PREDICTED, REVIEW_THRESHOLD, TOTAL_OVER, UNLABELLED
from cutline.errors import plural
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.threshold import at_threshold
from cutline.metrics.classes import AVERAGES
from cutline.metrics.threshold import COIN_TOSS_ACCURACY, accuracy, majority_accuracy
from cutline.observer import Reading
from cutline.policies.grids import SIGNS
from cutline.results.blocks import Block, KeyedTable, about_group, baselines_of, most_confused
from cutline.results.keys import keys_before
from cutline.verbs.class_matrix import ClassMatrix, class_matrix
from cutline.verbs.folds import FOLDS, SPREAD
from cutline.verbs.sweep import MatrixPlan, plan_matrix
from cutline.wording import against, decimals_for, exact, group_text, number

MOST_MATRICES = 30
MOST_CLASSES = 30  # A full matrix of more is not drawn. Its commonest errors are listed instead.

_MOST_CLASSES_COUNTED = 1000  # For a table with no models or segments, whose one matrix is all there is.
_MOST_PAIRS = 20


def run_matrix(session: Session) -> None:
    output = session.output
    if output.format == "table" and session.bound.classes:
        plan = plan_matrix(session.predictions, **session.arguments)
        if not plan.fold_keys and not plan.policy.has_review:
            _show_class_matrix(session, plan)
            return

    table = session.collect()
    notes = session.threshold_notes()
    if output.format == "table" and table.height <= MOST_MATRICES and not session.bound.classes:
        output.show([*two_class_blocks(table, session.reading, session.bound, _top_text(session)), *notes])
    else:
        output.write(table, keys_before(table, "threshold"), after=notes)


def run_confusion(session: Session) -> None:
    table = session.collect()
    keys = keys_before(table, ACTUAL)
    notes = session.threshold_notes()
    pair_count = table[ACTUAL].n_unique() ** 2
    if session.output.format != "table" or len(table) > MOST_MATRICES * pair_count:
        session.output.write(table, [*keys, ACTUAL, PREDICTED], after=notes)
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


def two_class_blocks(
    table: pl.DataFrame, reading: Reading, predictions: BoundPredictions, top: str = ""
) -> Iterator[Block]:
    """For each row: a title, the matrix, the metrics and the baselines. `top` is any `--top`, in words."""
    keys = keys_before(table, "threshold")
    figures = table.columns[table.columns.index("tn") + 1 :]
    baselines = table.select(accuracy=accuracy(), majority=majority_accuracy())
    for row, baseline in zip(table.iter_rows(named=True), baselines.iter_rows(named=True), strict=True):
        clauses = [_flagging_text(row, predictions, top)]
        if FOLDS in figures:
            clauses.append(f"summed over {plural(row[FOLDS], 'fold')}")
        yield from _title(row, keys, ", ".join(filter(None, clauses)))
        yield _four_cells(row, reading, is_top_class=predictions.is_top_class)
        yield from _metric_list(row, figures)

        if REVIEW_THRESHOLD in row:
            yield "The matrix has the automatic decisions. Reviewed rows are not in it."
        elif predictions.is_top_class:
            right = (row["tp"] + row["fn"]) / sum(row[cell] for cell in CELLS)
            yield f"Answering every case would give an accuracy of {number(right)}."
        elif baseline["accuracy"] is not None:
            larger = reading.positive if row["tp"] + row["fn"] > row["fp"] + row["tn"] else reading.negative
            yield _accuracy_to_beat(baseline["accuracy"], baseline["majority"], larger)


def _top_text(session: Session) -> str:
    flags = session.flags
    if "top" not in flags:
        return ""
    _, policy = at_threshold(session.bound, None, flags["top"], flags.get("top_per"))
    assert policy.top is not None
    text = f"the top {policy.top}{policy.top.each}"
    return f"{text} in each fold" if "folds" in flags else text


def _flagging_text(row: Mapping[str, Any], predictions: BoundPredictions, top: str) -> str:
    """Which rows are flagged, in words."""
    if top:
        return f"answering {top}" if predictions.is_top_class else f"flagging {top}"
    if row["threshold"] is None:
        return ""
    sign = SIGNS[predictions.rule]
    action = "answering at" if predictions.is_top_class else "flagging"
    text = f"{action} {predictions.score_words} {sign} {exact(row['threshold'])}"
    if row.get(REVIEW_THRESHOLD) is not None:
        text += f", and reviewing the rest with score {sign} {exact(row[REVIEW_THRESHOLD])}"
    return text


def _four_cells(row: Mapping[str, Any], reading: Reading, *, is_top_class: bool) -> KeyedTable:
    decimals = decimals_for(row[cell] for cell in CELLS)
    counts = [number(row[cell], decimals) for cell in CELLS]
    if is_top_class:
        classes = [reading.positive, reading.negative]
        return KeyedTable(
            pl.DataFrame({"top class": classes, "answered": counts[:2], "held back": counts[2:]})
        )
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


def _accuracy_to_beat(model_accuracy: float, majority: float, larger_class: str) -> str:
    if model_accuracy > majority:
        beaten = "both"
    elif model_accuracy > COIN_TOSS_ACCURACY:
        beaten = "only the coin"
    else:
        beaten = "neither"
    return (
        f'Accuracy to beat: a coin toss {number(COIN_TOSS_ACCURACY)}, always answering "{larger_class}" '
        f"{number(majority)}. At {number(model_accuracy)}, the model beats {beaten}."
    )


# Many classes


def _show_class_matrix(session: Session, plan: MatrixPlan) -> None:
    predictions = plan.predictions
    assert predictions.classes is not None
    # How many groups there are is not known beforehand, so their pairs are counted only if each has few.
    has_groups = bool(predictions.by_class(False).keys.names)
    most_classes = MOST_CLASSES if has_groups else _MOST_CLASSES_COUNTED
    matrix = class_matrix(plan, with_pairs=len(predictions.classes.known) <= most_classes)
    session.finish(matrix.classes)

    notes = session.threshold_notes()
    if len(matrix.groups) > MOST_MATRICES:
        session.output.write(matrix.classes, predictions.keys.names, after=notes)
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

    name, baselines = baselines_of(classes, multilabel=matrix.is_multilabel)
    subject = name.replace("_", " ")
    if not matrix.is_multilabel and not plan.policy.is_top_class:
        subject += " of the top class"
    comparison = against(row[name], baselines, higher_is_better=not matrix.is_multilabel)
    yield f"The {subject} is {number(row[name])}. That {comparison}."


def _class_rule_text(plan: MatrixPlan, row: Mapping[str, Any]) -> str:
    if plan.predictions.hard:
        return ""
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
