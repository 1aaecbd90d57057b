"""Metrics as plain Polars aggregations, for `select`, `group_by`, `group_by_dynamic`, `rolling` and `over`.

>>> import polars as pl, cutline as cl
>>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
>>> rows.select(cl.agg.roc_auc("label", "score"), cl.agg.f1("label", "score", threshold=0.3)).row(0)
(0.75, 0.8)

Labels are Boolean or 0/1. A group's value is null if it has a bad row: another label, a missing label, score
or weight, or a weight that is negative or not finite. Every metric of `cl.metrics` is here, by any alias.
"""

from typing import Never, Protocol

import polars as pl

from cutline import metrics as _formulas
from cutline.agg.aggregations import Rows as _Rows
from cutline.agg.aggregations import at_threshold as _at_threshold
from cutline.agg.aggregations import average_precision, brier, gini, ks, log_loss, roc_auc
from cutline.errors import ArgumentError
from cutline.errors import suggestion as _suggestion
from cutline.expressions import Column
from cutline.metrics.threshold import THRESHOLD_METRICS as _METRICS
from cutline.policies.grids import Rule
from cutline.policies.policy import DEFAULT_THRESHOLD as _DEFAULT_THRESHOLD

__all__ = ["average_precision", "brier", "cost", "fbeta", "gini", "ks", "log_loss", "roc_auc"]
__all__ += list(_METRICS.entries)

auc = roc_auc
auroc = roc_auc
ap = average_precision


class _AtThreshold(Protocol):
    def __call__(
        self,
        label: Column = ...,
        score: Column = ...,
        threshold: float = ...,
        *,
        rule: Rule = ...,
        weight: Column | None = ...,
    ) -> pl.Expr: ...


def fbeta(
    label: Column = "label",
    score: Column = "score",
    threshold: float = _DEFAULT_THRESHOLD,
    *,
    beta: float,
    rule: Rule = "gt",
    weight: Column | None = None,
) -> pl.Expr:
    """F score with recall beta times as important as precision. It is named as in `f2`."""
    formula = _formulas.fbeta(beta)
    rows = _Rows.of(label, score, weight)
    return _at_threshold(formula, rows, threshold, rule).alias(formula.meta.output_name())


def cost(
    label: Column = "label",
    score: Column = "score",
    threshold: float = _DEFAULT_THRESHOLD,
    *,
    fp: float = 0,
    fn: float = 0,
    tp: float = 0,
    tn: float = 0,
    rule: Rule = "gt",
    weight: Column | None = None,
    **others: Never,
) -> pl.Expr:
    """Total cost of the outcomes, with gains as negative costs: each count times its price."""
    if any(isinstance(price, str | pl.Expr) for price in (fp, fn, tp, tn)):
        raise ArgumentError(
            'agg.cost takes numbers. For a cost that differs by row, use cl.matrix(rows, cost_fn="amount").'
        )
    formula = _formulas.cost(fp=fp, fn=fn, tp=tp, tn=tn, **others)
    return _at_threshold(formula, _Rows.of(label, score, weight), threshold, rule).alias("cost")


def __getattr__(name: str) -> _AtThreshold:
    metric = _METRICS.find(name)
    if metric is None:
        raise AttributeError(f"cutline.agg has no metric {name!r}.{_suggestion(name, __all__)}")

    def aggregation(
        label: Column = "label",
        score: Column = "score",
        threshold: float = _DEFAULT_THRESHOLD,
        *,
        rule: Rule = "gt",
        weight: Column | None = None,
    ) -> pl.Expr:
        return _at_threshold(metric.expr, _Rows.of(label, score, weight), threshold, rule).alias(name)

    aggregation.__name__ = name
    aggregation.__qualname__ = name
    aggregation.__doc__ = metric.description
    globals()[name] = aggregation  # The same function each time, which pickle asks for.
    return aggregation


def __dir__() -> list[str]:
    return __all__
