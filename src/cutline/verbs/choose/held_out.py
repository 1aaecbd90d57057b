"""Trying a choice on held-out rows, whose counts must be scaled to meet its budgets."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.engine.counting.counts import CountSpec
from cutline.engine.positions import joined_by
from cutline.evaluation import Evaluation
from cutline.metrics.conditions import Condition
from cutline.metrics.totals import SUMS, is_total
from cutline.verbs.choose.total_condition import by_model

SCALE, _HELD = working("scale"), working("held weight")


def held_out(
    figures: pl.DataFrame,
    choice: pl.DataFrame,
    choosing: Evaluation,
    held: Evaluation,
    conditions: Sequence[Condition],
) -> pl.DataFrame:
    """The held-out figures of the groups that have a choice.

    With them comes a `SCALE`, by which their counts would be those of as many rows as chose.
    """
    job, model = held.job, by_model(held.job).names
    frame = joined_by(figures, choice, job.names, ["feasible"])
    if unseen := frame["feasible"].null_count():
        job.observer.warn(f"Groups with rows only in the holdout get no threshold: {unseen:,} of them.")
    frame = frame.filter("feasible")
    if not (counts := list(filter(is_on_count, conditions))):
        return frame.with_columns(**{SCALE: 1.0})
    job.observer.note(
        f"{counts[0].text} is for the rows that chose. On the held-out rows it is scaled to their weight."
    )
    for name, side in ((SCALE, choosing), (_HELD, held)):
        (sums,) = side.counts(CountSpec())
        models, number = sums.groups.merged(model)
        weights = pl.Series(name, np.bincount(number, sums.sums["weight"].sum(axis=(1, 2, 3))))
        frame = joined_by(frame, models.frame.with_columns(weights), model, [name])
    return frame.with_columns(pl.col(SCALE) / pl.col(_HELD)).drop(_HELD)


def scaled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.col(name) * pl.col(SCALE) for name in SUMS if name in frame)


def is_on_count(condition: Condition) -> bool:
    """Whether more rows would make it harder or easier, as they do `flagged <= 500`."""
    sides = [side is not None and is_total(side) for side in (condition.subject, condition.other)]
    return sum(sides) == 1 and condition.bound != 0
