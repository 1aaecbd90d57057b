"""`report`: one offline page on which a team can decide."""

import os
from dataclasses import dataclass, field, replace
from typing import Annotated, Unpack

from cutline.expressions import Columns
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.options import Option, verb
from cutline.reporting.figures.monitoring import MonitoringPlan, on_labelled_rows
from cutline.reporting.figures.plan import plan_report
from cutline.saving import replacing
from cutline.stats.inference import refuse_exact
from cutline.verbs.monitor import ReferenceOption, ToleranceOption
from cutline.verbs.options import (
    Alpha,
    Baseline,
    Candidate,
    Confidence,
    Depth,
    Favourable,
    Holdout,
    Interval,
    IntervalMethod,
    ManyThresholds,
    Maximize,
    Metrics,
    Minimize,
    MinRows,
    OneThreshold,
    Over,
    ReferenceGroup,
    Require,
    RequireTotal,
    Review,
    ReviewTop,
    Top,
    TopPer,
)
from cutline.verbs.probabilities import are_quantiles


@dataclass(frozen=True)
class Report:
    """A finished page. It displays in a notebook."""

    html: str = field(repr=False)
    decision: str  # Its opening sentences, one topic to a line.
    passed: bool  # False if a check failed, or some model misses the goal, be it only on held-out rows.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. A failure leaves what was there whole."""
        with replacing(path) as file:
            file.write(self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        from cutline.reporting.page import notebook_frame

        return notebook_frame(self.html)


@verb
def report(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    maximize: Maximize = None,
    minimize: Minimize = None,
    require: Require = None,
    require_total: RequireTotal = None,
    review: Review = False,
    holdout: Holdout = None,
    confidence: Confidence = None,
    check: Annotated[
        Columns | None, Option("SQL", 'Release checks such as "recall_low >= 0.9".', repeats=True)
    ] = None,
    fairness: Annotated[
        bool, Option("", "Show how far apart the segments' rates are, with intervals.", bool)
    ] = False,
    favourable: Favourable = None,
    reference_group: ReferenceGroup = None,
    mistakes: Annotated[
        int | None,
        Option("N", "Show so many of the worst false alarms and misses, as the source's own rows.", int),
    ] = None,
    baseline: Baseline = None,
    candidate: Candidate = None,
    metrics: Metrics = None,
    thresholds: ManyThresholds = None,
    over: Over = None,
    depth: Depth = None,
    alpha: Alpha = None,
    min_rows: MinRows = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    reference: ReferenceOption = None,
    tolerance: ToleranceOption = None,
    redact: Annotated[
        bool, Option("", "Leave the source's name, the filters and the command out of the page.", bool)
    ] = False,
    title: Annotated[str | None, Option("TEXT", "The page's heading.")] = None,
    **options: Unpack[OptionsWithCurves],
) -> Report:
    """One offline page on which a team can decide.

    It has the decision, a threshold explorer, and the models, segments and calibration. A goal chooses each
    model's threshold, and where there is none, the conditions of `require` are checks. `thresholds` are the
    explorer's steps, `time` gives the trend, and segments are ranked by the first of `metrics`.
    With `reference` the trend is that of `monitor`, and the rest of the page leaves unlabelled rows out.
    With `classes` it leads with those that do worst, and a goal chooses a threshold for each.
    """
    report_options = {
        name: value for name, value in locals().items() if name not in ("predictions", "options")
    }
    from cutline.reporting.page import render  # Loading Altair takes most of a second.

    if interval_method == "exact":
        refuse_exact("most figures of a report")
    # Bins at quantiles are only for the reliability chart. The metric ece keeps its even ones.
    bins = options.get("bins")
    common_options = {**options, "bins": None} if are_quantiles(bins) else options
    bound = bind(predictions, common_options, threshold=threshold, needs_labels=reference is None)
    monitoring = MonitoringPlan.of(bound, predictions, {**common_options, **report_options})
    if monitoring is not None:
        bound = on_labelled_rows(bound)
    plan = plan_report(bound, {**report_options, "bins": bins}, common_options)
    return Report(*render(replace(plan, monitoring=monitoring), predictions, {**options, **report_options}))
