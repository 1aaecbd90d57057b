"""`count`: the one step that touches rows, as a small table to store and merge."""

from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple, Unpack

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BIN, CLASS, MARKER, POSITIVE, PREDICTED, working
from cutline.engine.counting.cases import CASE_CELL, count_classes
from cutline.engine.groups import NO_LABEL, NO_SCORE, NOT_ADDING_UP, OUTSIDE_0_1, SEEN, Groups
from cutline.engine.reading.many_classes import CASES
from cutline.engine.sums import GROUP, CountSpec, Sums
from cutline.errors import DataError, plural
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_binding import ManyClasses
from cutline.inputs.describing import describe, origins
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.options import Option, verb_without
from cutline.policies.grids import Thresholds
from cutline.spelling import spell
from cutline.stored import (
    LEFT_OUT,
    NO_SCORE_PROBLEM,
    STORED,
    UNNORMALIZED,
    Description,
    columns_of,
)
from cutline.stored.grid import needs_thresholds

_GROUP = working("group")


@verb_without(totals="Give `totals=` to the verb that reads the counts.")
def count(
    predictions: Input,
    *,
    thresholds: Annotated[
        Thresholds | None,
        Option("SPEC", "A fixed grid, such as -5:5:0.01. Default: a fine one for probabilities."),
    ] = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Counts to store and merge. Saved as Parquet, they serve the other verbs in place of predictions.

    The result has sums by group, bin and label. Stored counts as the source are merged, and rolled up to
    `by`. Rows with no label, or no label column, are kept for `monitor`.

    >>> import polars as pl, cutline as cl
    >>> monday = cl.count(pl.DataFrame({"label": [1, 0], "score": [0.9, 0.6]})).collect()
    >>> tuesday = cl.count(pl.DataFrame({"label": [1, 0], "score": [0.4, 0.1]})).collect()
    >>> cl.matrix(pl.concat([monday, tuesday])).select("tp", "fp", "fn", "tn").collect().row(0)
    (1, 1, 1, 1)
    """
    bound = bind(predictions, options, needs_labels=False)
    if bound.classes or bound.prevalence is not None:
        bound.needs_label_column()
    else:
        bound = replace(bound, keeps_unlabelled=True)
    bound = bound.by_class(False)

    description = describe(bound, thresholds)
    columns = columns_of(description)
    # Without the share of unlabelled rows that other results have: here, those rows are counted.
    types = bound.schema(columns)
    schema = pl.Schema({name: types[name] for name in (*bound.keys.names, *columns)})
    return deferred(bound, lambda evaluation: _table(evaluation, description), schema)


# The table


class _Counts(NamedTuple):
    """Rows of the result, with the number of a group in place of its keys."""

    groups: Groups
    cases: pl.DataFrame  # These hold each case once.
    by_class: list[pl.DataFrame]  # With many classes, the bins of each against the rest.


def _table(evaluation: Evaluation, description: Description) -> pl.DataFrame:
    predictions = evaluation.predictions
    if predictions.classes:
        groups, cases, by_class = _count_many_classes(evaluation, predictions.classes, description)
    else:
        groups, cases, by_class = _count_two_classes(evaluation, description)
    if description.thresholds is None and groups.frame[OUTSIDE_0_1].sum():
        raise DataError(needs_thresholds())

    cases = cases.with_columns(problem=pl.lit(None, pl.String))
    rows = pl.concat([cases, *_left_out(groups, cases), *by_class], how="diagonal_relaxed")
    keys = [key.gather(rows[_GROUP]) for key in groups.keys]
    rows = pl.DataFrame([*keys, *rows])

    description = replace(description, sources=origins(predictions, rows))
    header = pl.DataFrame({MARKER: [description.text(rows.height)]})
    present = {MARKER, *rows.columns}
    absent = {name: dtype for name, dtype in columns_of(description).items() if name not in present}
    return pl.concat([header, rows, pl.DataFrame(schema=absent)], how="diagonal")


def _count_two_classes(evaluation: Evaluation, description: Description) -> _Counts:
    (sums,) = evaluation.sums(CountSpec(description.grid, description.sums, is_fine=True))
    bins = _stored_bins(sums)
    positive = pl.col(POSITIVE)
    unlabelled_rows = int(bins.filter(positive.is_null())[STORED + "rows"].sum())
    _warn_of_unlabelled(evaluation.predictions, unlabelled_rows)

    labels = evaluation.predictions.observer.reading
    assert labels is not None
    label = pl.when(positive).then(pl.lit(labels.positive)).when(~positive).then(pl.lit(labels.negative))
    return _Counts(sums.groups, bins.select(_GROUP, label.alias("label"), pl.exclude(_GROUP)), [])


def _warn_of_unlabelled(predictions: BoundPredictions, rows: int) -> None:
    predictions.warn_of_no_label_column()
    if not rows or not predictions.has_label_column:
        return
    finding = f"{plural(rows, 'row')} {'has' if rows == 1 else 'have'} no label"
    drop = spell("--missing", "drop")
    if predictions.delay is not None:
        predictions.observer.note(f"{finding} that is final. Only monitor will use them.")
    elif predictions.missing == "drop":
        predictions.observer.warn(f"Left out under {drop}: {finding}. Only monitor will use them.")
    else:
        predictions.observer.warn(
            f"{finding}. The counts keep them for monitor, and other verbs will need {drop}."
        )


def _count_many_classes(evaluation: Evaluation, classes: ManyClasses, description: Description) -> _Counts:
    count_pass = partial(count_classes, many=classes, description=description)
    case_sums, *class_sums = evaluation.reduce(count_pass, [CASES])
    class_names = pl.lit(pl.Series(classes.known.names))
    group = pl.col(GROUP)

    def in_first_row(row_count: str) -> pl.Expr:
        """A count of a whole group stands in its first row, and is 0 in the others."""
        return pl.lit(case_sums.groups.frame[row_count]).gather(group) * group.is_first_distinct()

    cases = case_sums.frame.select(
        group.alias(_GROUP),
        class_names.gather(ACTUAL).alias(ACTUAL),
        class_names.gather(PREDICTED).alias(PREDICTED),
        BIN,
        pl.exclude(*CASE_CELL, "improbable").name.prefix(STORED),
        in_first_row(OUTSIDE_0_1).alias(STORED + "improbable"),
        in_first_row(NOT_ADDING_UP).alias(STORED + UNNORMALIZED),
    )
    # Each class of each group was counted as a group of its own.
    class_name = class_names.gather(pl.col(_GROUP) % len(classes.known)).alias(CLASS)
    group_of_class = pl.col(_GROUP) // len(classes.known)
    by_class = [_stored_bins(sums).with_columns(class_name, group_of_class) for sums in class_sums]
    return _Counts(case_sums.groups, cases, by_class)


def _stored_bins(sums: Sums) -> pl.DataFrame:
    return sums.frame.select(
        pl.col(GROUP).cast(pl.Int64).alias(_GROUP),
        POSITIVE,
        pl.col(BIN).cast(pl.Int64),
        pl.col(sums.spec.summands).name.prefix(STORED),
    )


def _left_out(groups: Groups, cases: pl.DataFrame) -> list[pl.DataFrame]:
    """Rows for what `--missing drop` left out, so that readers can still tell the shares of such rows."""
    unlabelled = groups.frame[NO_LABEL]
    counted = np.bincount(cases[_GROUP], cases[STORED + "rows"], len(groups)).astype(np.int64)
    dropped_with_label = groups.frame[SEEN] - unlabelled - counted
    lacking_both = (groups.frame[NO_SCORE] - dropped_with_label.clip(0)).clip(0)
    rows_by_problem = {
        None: unlabelled - lacking_both,
        NO_SCORE_PROBLEM: lacking_both,
        LEFT_OUT: dropped_with_label,
    }
    frames = []
    for problem, rows in rows_by_problem.items():
        frame = rows.alias(STORED + "rows").to_frame().with_row_index(_GROUP)
        frames.append(frame.filter(rows > 0).with_columns(problem=pl.lit(problem, pl.String)))
    return frames
