"""`check`: a release gate. Every condition must hold for every model and segment."""

from typing import Unpack

import polars as pl

from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.threshold import at_threshold
from cutline.metrics.curve import curve_catalog
from cutline.options import verb
from cutline.spelling import spell, spell_quoted
from cutline.stats.inference import USUAL_LEVEL, Level
from cutline.verbs.adverse_impact import AdverseImpact
from cutline.verbs.check.gate import Gate
from cutline.verbs.options import (
    Baseline,
    Candidate,
    Favourable,
    Interval,
    IntervalMethod,
    MinRows,
    OneThreshold,
    PerClass,
    ReferenceGroup,
    Require,
    ReviewTop,
    Top,
    TopPer,
)


@verb
def check(
    predictions: Input,
    *,
    require: Require,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    baseline: Baseline = None,
    candidate: Candidate = None,
    min_rows: MinRows = 0,
    interval: Interval = USUAL_LEVEL,
    interval_method: IntervalMethod = None,
    per_class: PerClass = False,
    favourable: Favourable = None,
    reference_group: ReferenceGroup = None,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """A release gate. The command exits with 1 if a condition fails in any group.

    One row for each group and condition, with its `value`, what that is `compared_with`, any `threshold`,
    and whether it `passed`. Where only an interval is too wide, `rows_needed` says about how many would do.
    `why_failed` says why a row failed where its figures do not, as for a segment that a model lacks.

    Conditions name the metrics of `sweep` and `summary`, ends such as `recall_low`, and the shares
    `unlabelled` and `unscored`. With a baseline they may also name `baseline_recall`, `recall_difference`,
    its `_low` and `_high`, `recall_p_value` and `recall_p_adjusted`, and likewise for any metric.

    They may also name the gaps of `fairness`, such as `equal_opportunity_difference_high`, and with
    `favourable` each segment's `adverse_impact_ratio`.
    With `classes`, a condition on macro_f1 or accuracy is put to the model, and one on recall to each class.

    A model fails if over 1% of its cases are unscored, unless a condition on `unscored` sets another bound.
    An undefined value does not pass. A segment is skipped if no model has `min_rows` rows in it, and `passed`
    is then null; but a condition that is skipped in all of a model's segments fails.
    So `result["passed"].all()` is the gate's verdict.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.check(rows, require=["roc_auc > 0.7", "recall > 0.7"]).select("value", "passed").collect().rows()
    [(0.75, True), (0.5, False)]
    """
    bound = bind(
        predictions, options, threshold=threshold, per_class=bool(per_class), needs_labels="for some figures"
    )
    given_keys = bound.keys
    bound, policy = at_threshold(bound, threshold, top, top_per, review_top=review_top, takes_review=True)
    level = Level.usual(interval, interval_method)
    impact = AdverseImpact.of(bound, favourable, reference_group, given_keys)
    gate = Gate.of(
        bound, policy, curve_catalog(options), require, level, baseline, candidate, min_rows or 0, impact
    )
    if baseline is not None and gate.baseline is None:
        raise ArgumentError(
            f"No condition uses {spell('--baseline')}. Name its figures, as in "
            f"{spell_quoted('--require', 'recall >= baseline_recall')} or "
            f"{spell_quoted('--require', 'roc_auc_difference_low > -0.01')}."
        )

    def compute(evaluation: Evaluation) -> pl.DataFrame:
        return gate.table(evaluation, evaluation.policy)

    schema = bound.by_class(gate.per_class).schema(gate.columns())
    return deferred(bound, compute, schema, policy, gate.holdings(bound, policy))
