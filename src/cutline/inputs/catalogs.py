"""What a result or a condition can name: the metrics that some predictions give, and their keys.

The metrics depend on the shape of the predictions, on their costs and on the policy.
"""

from dataclasses import dataclass, replace
from functools import cache

import polars as pl

from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions.arithmetic import on_rows
from cutline.expressions.terms import Term, column, filled, is_row_by_row, placeholder
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_lists import has_guesses
from cutline.metrics.catalog import Catalog
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import AURC, curve_catalog
from cutline.metrics.record import Metric
from cutline.metrics.threshold import answering_catalog, priced_catalog, review_catalog
from cutline.policies.policy import Policy
from cutline.sources.roles import Read, find_column, with_reads
from cutline.spelling import spell


@cache
def usual_curve_metrics() -> Catalog:
    """Those over all thresholds, for a verb that has no options for them."""
    return curve_catalog({})


def threshold_metrics(predictions: BoundPredictions, policy: Policy) -> Catalog:
    """Those at a threshold."""
    catalog = priced_catalog(predictions.prices, by_row=bool(predictions.costs))
    catalog = replace(catalog, functions_elsewhere=usual_curve_metrics().functions)
    if policy.has_review:
        catalog = review_catalog(catalog, predictions.prices, predictions.review_price)
    if predictions.classes:
        # Against the rest, nearly every class looks accurate.
        defaults = tuple(name for name in catalog.defaults if name != "accuracy")
        elsewhere = f"{catalog.elsewhere} So are averages, such as macro_f1."
        catalog = replace(catalog, defaults=defaults, elsewhere=elsewhere)
        if predictions.classes.cost_matrix is None:
            return catalog
        hint = f"{spell('--cost-matrix')} gives the cost of a whole model, in summary, compare and check."
        return replace(catalog, hints=catalog.hints | {"cost": hint})
    return answering_catalog(catalog) if predictions.is_top_class else catalog


def curve_metrics_for(predictions: BoundPredictions, curve_metrics: Catalog) -> Catalog:
    """Of stored counts, `all` leaves out the metrics that need every row's own score."""
    if predictions.is_top_class:
        curve_metrics = replace(curve_metrics, entries=curve_metrics.entries | {AURC.name: AURC})
    if predictions.stored is None:
        return curve_metrics
    return curve_metrics.keeping(lambda metric: not metric.is_fitted)


def two_class_metrics(predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog) -> Catalog:
    """Those at a threshold and, where there are scores, the `curve_metrics`."""
    catalog = threshold_metrics(predictions, policy)
    if not predictions.hard:
        defaults = ("roc_auc", "average_precision", *catalog.defaults)
        return replace(catalog.joined(curve_metrics_for(predictions, curve_metrics)), defaults=defaults)
    hint = (
        f"Measures over all thresholds need scores, and {spell('--predicted')} gives only classes. "
        f"Use {spell('--score')}."
    )
    sizes = {metric.name: metric for metric in curve_metrics if not metric.interval}
    hints = catalog.hints | dict.fromkeys(curve_metrics.entries, hint)
    return replace(catalog, entries=catalog.entries | sizes, hints=hints)


def all_metrics(predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog) -> Catalog:
    """Those of a model of many classes as a whole, or else the `two_class_metrics`."""
    catalog = two_class_metrics(predictions, policy, curve_metrics)
    if predictions.classes is None or predictions.keys.per_class:
        return catalog
    many = predictions.classes
    over_classes = class_catalog(
        catalog, multilabel=many.multilabel, ignored=many.ignored, has_costs=many.cost_matrix is not None
    )
    return over_classes.keeping(lambda metric: lack_for(predictions, metric) is None)


def lack_for(predictions: BoundPredictions, metric: Metric) -> str | None:
    """Which of `scores`, `guesses` and `rows` a metric over many classes needs, and the table lacks."""
    for statistic in metric.over_classes:
        if predictions.hard and any(part.reads_scores for part in statistic.parts):
            return "scores"
        top = statistic.top or 1
        if predictions.hard and top > 1 and not has_guesses(predictions.table, predictions.scores, top):
            return "guesses"
        is_by_case = statistic.rows == "balanced" or (statistic.rows == "cases" and statistic.needs_threshold)
        if is_by_case and predictions.stored:
            return "rows"
    return None


@dataclass(frozen=True)
class ConditionKeys:
    """Keys in conditions, as in `recall >= CASE WHEN shop = 'a' THEN 0.75 ELSE 0.9 END`.

    They mean what the same columns would in `--where`.
    """

    predictions: BoundPredictions

    @property
    def types(self) -> dict[str, pl.DataType]:
        return {key.name: key.dtype for key in self.predictions.keys}

    def has(self, name: str) -> bool:
        return find_column(self.types, name) is not None

    def hint(self, name: str, option: str) -> str | None:
        if self.has(name) or not self.predictions.table.has(name):
            return None
        return (
            f'{spell(option)} names "{name}", which is a column, and neither a metric nor a key of what is '
            f"judged. In choose and check, {spell('--by', name)} makes it a key. "
            f"A report's goal and {spell('--require-total')} are of whole models."
        )

    def expression(self, term: Term, option: str) -> pl.Expr:
        keys = self.predictions.keys
        subject = f"{spell(option)} names the key {listing(term.columns)}"
        if keys.totals and any(find_column(self.types, name) != "model" for name in term.columns):
            raise ArgumentError(f"{subject}, which a total does not have. Leave {spell('--totals')} out.")
        over_reads, reads = with_reads(term, is_label=False)
        placeholders = {read.alias: placeholder(number) for number, read in enumerate(reads)}
        values = [self._read(read) for read in reads]
        named_values = [value.alias(name) for value, name in zip(values, placeholders.values(), strict=True)]
        empty = pl.LazyFrame(schema=self.types)
        try:
            types = empty.select(named_values).collect_schema()
            expr = filled(on_rows(over_reads.renamed(lambda alias: placeholders[alias]), types), values)
            dtype = empty.select(expr).collect().dtypes[0]
        except pl.exceptions.PolarsError as error:
            message = f"{subject}, and cannot be computed: {first_line(error)}."
            if any(key.edges or key.quantiles for key in keys if key.name in term.columns):
                message += " A band is text, such as '1: <50'."
            raise ArgumentError(message) from None
        if not (dtype.is_numeric() or dtype == pl.Boolean) or not is_row_by_row(expr, self.types):
            raise ArgumentError(f"{subject}, but makes no number or condition of it for each segment.")
        return expr

    def _read(self, read: Read) -> pl.Expr:
        """A text file's keys are text, and are converted as its columns are."""
        name = find_column(self.types, read.name)
        key = next(key for key in self.predictions.keys if key.name == name)
        if key.dtype == pl.Enum:
            return column(key.name).cast(pl.String)
        if key.dtype != pl.String or key.role is None or not isinstance(key.role.source, str):
            return column(key.name)
        part = self.predictions.table.parts[0]
        return part.convert(column(key.name), part.actual(key.role.source, key.role), read.kind)
