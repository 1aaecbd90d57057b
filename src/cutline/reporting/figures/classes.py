"""What a report shows of a model's classes: which do worst, and which are confused."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import CLASS, POSITIVE
from cutline.engine.curves.loading import Peak
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.sums import CountSpec
from cutline.evaluation.comparing import all_hashes
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.tables import metric_table, pair_table
from cutline.expressions import column
from cutline.metrics.record import Metric, distinct
from cutline.policies.policy import DEFAULT_THRESHOLD
from cutline.reporting.figures.models import Leaderboard, choice_of
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import SMALL_CLASS, too_few
from cutline.verbs.choose.chooser import policy_of

MOST_PAIRED = 2_000  # Classes. The full matrix grows with the square of their number.


@dataclass(frozen=True)
class Classes:
    """The leader's figures."""

    metrics: list[Metric]  # The first ranks the classes.
    table: pl.DataFrame  # Worst first, with `_number`, `_rows`, `_small` and `_merit`, as for segments.
    pairs: pl.DataFrame | None  # The full matrix, at the top class.
    choice: pl.DataFrame | None  # For every model and class.

    def ranked(self) -> pl.DataFrame:
        """The classes that have a value, less the small ones if two others remain."""
        defined = self.table.filter(pl.col("_merit").is_not_nan())
        judged = defined.filter(pl.col("_small").is_null())
        return judged if len(judged) > 1 else defined


def decided(
    plan: ReportPlan, whole: Evaluation, choosing: Evaluation, held: Evaluation | None
) -> tuple[Evaluation, pl.DataFrame | None]:
    """The rows that the page shows, under the thresholds that any goal gives each class; and that choice."""
    if plan.chooser is None:
        return whole, None
    shown = (held or choosing).by(())
    choice = choice_of(plan.chooser, choosing.by(()), shown)
    policy = policy_of(shown.predictions, choice, otherwise=DEFAULT_THRESHOLD)
    return Evaluation((held or choosing).predictions.by_class(False), policy), choice


def hold_classes(rows: Evaluation, peak: Peak) -> None:
    predictions = rows.predictions
    if not predictions.hard or (predictions.classes and predictions.classes.multilabel):
        rows.by_class(True).rows(*all_hashes(predictions), CASES, peak=peak)
    rows.rows(*all_hashes(predictions), *["row"] * bool(predictions.stored), peak=peak)


def classes_of(
    plan: ReportPlan, models: Evaluation, leaderboard: Leaderboard, choice: pl.DataFrame | None
) -> Classes:
    own, many = plan.per_class, models.predictions.classes
    assert own is not None and many is not None
    leader = models.only(np.arange(len(leaderboard.names)) == leaderboard.leader)
    general = ["f1", "precision", "recall", *([] if plan.predictions.hard else ["roc_auc"])]
    metrics, classes = distinct([*own.preferred, *map(own.metric, general)]), leader.by_class(True)
    table = metric_table(classes, metrics, plan.level, policy=leaderboard.policy)
    sizes = classes.sums(CountSpec((), ("rows",)))[0].array("rows", POSITIVE)[:, 1]
    merit = column(metrics[0].name).cast(pl.Float64) * (1 if metrics[0].best == "high" else -1)
    table = table.with_columns(
        pl.col(CLASS).cast(pl.String),
        _number=np.arange(len(table)),
        _rows=sizes,
        _small=pl.Series(
            [too_few(n, "case") if n < SMALL_CLASS else None for n in sizes.tolist()], dtype=pl.String
        ),
        _merit=merit.fill_null(np.nan),
    )
    pairs = None if many.multilabel or len(many.known) > MOST_PAIRED else pair_table(leader)
    return Classes(metrics, table.sort("_merit", maintain_order=True), pairs, choice)
