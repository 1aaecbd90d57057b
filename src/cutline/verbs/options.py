"""The options that several verbs have but not all, and the refusal of costs that a verb would ignore."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.options import COST_OPTIONS
from cutline.metrics.record import Metric
from cutline.options import Option
from cutline.policies.grids import Thresholds
from cutline.policies.parsing import Threshold
from cutline.spelling import flag_of, spell
from cutline.stats.inference import APPROACHES, Approach

Metrics: TypeAlias = Annotated[
    Columns | None, Option("A,B", "Names, aliases, expressions, or all.", repeats=True)
]
OneThreshold: TypeAlias = Annotated[
    Threshold | None,
    Option(
        "T",
        "A number, NAME=T for each model or class, a table of keys and threshold, or what choose gave or "
        "saved, which brings its own options. Default: 0.5, or among many classes the top one.",
        repeats=True,
    ),
]
Top: TypeAlias = Annotated[
    float | str | None, Option("K", "In place of a threshold, flag the highest scores: 500 rows, or 2%.")
]
TopPer: TypeAlias = Annotated[
    Columns | None, Option("COL", "Rank the rows within each value of this, such as a day.", repeats=True)
]
ReviewTop: TypeAlias = Annotated[
    int | None, Option("K", "Act above the threshold, and send the next K rows to a person.", int)
]
ManyThresholds: TypeAlias = Annotated[
    Thresholds | None, Option("SPEC", "Numbers such as 0.3,0.5, or auto, 0:1:0.05, quantiles:100 or all.")
]
Interval: TypeAlias = Annotated[
    float | None, Option("LEVEL", "The level of the intervals NAME_low and NAME_high, such as 0.95.", float)
]
IntervalMethod: TypeAlias = Annotated[
    Approach | None,
    Option(
        "",
        "auto (the default) widens intervals where evidence is thin. textbook gives the plain ones of Wilson "
        "and DeLong. exact gives Clopper and Pearson's, for shares.",
        choices=APPROACHES,
    ),
]
Folds: TypeAlias = Annotated[
    Columns | None,
    Option(
        "COL", "Folds of a cross-validation: gives each metric's mean over them, and NAME_sd.", repeats=True
    ),
]
Maximize: TypeAlias = Annotated[
    Column | None, Option("METRIC", "A metric or expression to make as large as it gets.")
]
Minimize: TypeAlias = Annotated[
    Column | None, Option("METRIC", "The same, to make small. Default: cost, where costs are given.")
]
Require: TypeAlias = Annotated[
    Columns | None, Option("SQL", 'Conditions such as "precision >= 0.9".', repeats=True)
]
RequireTotal: TypeAlias = Annotated[
    Columns | None,
    Option(
        "SQL",
        'One condition on all segments together: a budget such as "flagged <= 500", or a gap of fairness.',
        repeats=True,  # So that a second is refused, and does not replace the first.
    ),
]
Review: TypeAlias = Annotated[
    bool, Option("", "Choose a second, lower threshold, above which rows go to a person.", bool)
]
Holdout: TypeAlias = Annotated[
    Column | None,
    Option("SQL", "Choose on the rows that do not meet this condition, and report on those that do."),
]
Confidence: TypeAlias = Annotated[
    float | None, Option("P", "Make the conditions hold on new data with this probability.", float)
]
Jointly: TypeAlias = Annotated[
    bool, Option("", "Make --confidence hold in all of a model's segments at once.", bool)
]
Baseline: TypeAlias = Annotated[str | None, Option("MODEL", "The model that the others are compared with.")]
Candidate: TypeAlias = Annotated[
    str | Sequence[str] | None, Option("MODEL", "Check only these models.", repeats=True)
]
MinRows: TypeAlias = Annotated[int | None, Option("N", "Groups with fewer rows are too small to judge.", int)]
Over: TypeAlias = Annotated[
    Columns | None, Option("COL", "The columns to search for weak slices.", repeats=True)
]
Depth: TypeAlias = Annotated[int | None, Option("N", "The most columns that one slice combines.", int)]
Alpha: TypeAlias = Annotated[
    float | None, Option("RATE", "The false discovery rate of the search, for each model.", float)
]
Favourable: TypeAlias = Annotated[
    Literal["flagged", "unflagged"] | None,
    Option("", "Which outcome people want. adverse_impact_ratio needs it.", choices=("flagged", "unflagged")),
]
ReferenceGroup: TypeAlias = Annotated[
    object,
    Option("GROUP", "What adverse_impact_ratio divides by. Default: the group that is favoured most often."),
]
PerClass: TypeAlias = Annotated[
    bool, Option("", "With many classes: each against the rest, and not the model as a whole.", bool)
]


def refuse_unused_costs(
    predictions: BoundPredictions,
    options: Mapping[str, Any],
    metrics: Iterable[Metric] = (),
    way: str = "",
    *,
    has_review: bool = False,
) -> None:
    """Refuse a cost that was given to the verb itself, and that none of these metrics uses.

    Costs in a recipe or in `Predictions` are for every verb, and are not refused. `way` says how the verb
    could use a cost.
    """
    unused = [name for name in COST_OPTIONS if options.get(name) is not None]
    if predictions.ranks_by_saving:
        unused = [name for name in unused if name in ("cost_review", "cost_matrix")]
    metrics = list(metrics)
    if predictions.picks_cheapest or any(map(_uses_cost_matrix, metrics)):
        unused = [name for name in unused if name != "cost_matrix"]
    if "cost_matrix" in unused:
        raise ArgumentError(
            f"No figure here uses {spell('--cost-matrix')}. It gives the metric cost of a whole model, in "
            "summary, compare, check and report."
        )
    stored = predictions.stored
    if stored is not None:  # The options of counting may be given again.
        counted_with = {*stored.columns, *(f"cost_{cell}" for cell in stored.prices)}
        unused = [name for name in unused if name not in counted_with]
    has_cost_metric = any(uses_costs(metric) and not _uses_cost_matrix(metric) for metric in metrics)
    if has_cost_metric:
        unused = [name for name in unused if name == "cost_review" and not has_review]
    if not unused:
        return
    advice = f"Leave it out, or {way}." if way and not has_cost_metric else "Leave it out."
    raise ArgumentError(f"No figure here uses {spell(flag_of(unused[0]))}. {advice}")


def _uses_cost_matrix(metric: Metric) -> bool:
    is_that_cost = metric.is_cost and bool(metric.over_classes)
    return is_that_cost or any(map(_uses_cost_matrix, metric.uses))


def uses_costs(metric: Metric) -> bool:
    """Whether it is the cost, or is computed from that."""
    parts = [part for statistic in metric.over_classes for part in statistic.parts]
    return metric.is_cost or any(map(uses_costs, (*metric.uses, *parts)))
