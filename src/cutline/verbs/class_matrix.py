"""`matrix` for many classes, with what a reader wants beside it: the averages, and the full matrix."""

from dataclasses import dataclass

import polars as pl

from cutline.engine.sums import CountSpec
from cutline.evaluation.over_classes import Wanted, pair_spec, read_once
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import conformed, evaluate
from cutline.evaluation.schema import reserve, sweep_columns, threshold_spec
from cutline.evaluation.tables import metric_table, pair_table
from cutline.inputs.catalogs import all_metrics, usual_curve_metrics
from cutline.metrics.classes import AVERAGES
from cutline.verbs.sweep import MatrixPlan


@dataclass(frozen=True)
class ClassMatrix:
    """Three tables with the same groups in the same order. In each, a group's rows stand together."""

    classes: pl.DataFrame  # The result of `matrix`.
    groups: pl.DataFrame  # A row for each: the `AVERAGES` of some metrics, and accuracy or the Hamming loss.
    pairs: pl.DataFrame | None  # The result of `confusion`.
    averaged: list[str]  # The names of the metrics that have averages.
    is_multilabel: bool
    has_cost: bool  # Whether `groups` has that of a cost matrix.


def class_matrix(plan: MatrixPlan, *, with_pairs: bool) -> ClassMatrix:
    """All from one pass, for a plan with many classes and no folds. Only the top class gives pairs."""
    predictions = plan.predictions
    policy = plan.policy
    assert predictions.classes is not None
    is_multilabel = predictions.classes.multilabel
    has_pairs = with_pairs and policy.is_top_class
    reserve(predictions, plan.metrics)
    schema = predictions.schema(sweep_columns(predictions, policy, plan.metrics, plan.level))

    catalog = all_metrics(predictions.by_class(False), policy, usual_curve_metrics())
    averaged = [metric.name for metric in plan.metrics if catalog.find(f"macro_{metric.name}")]
    averages = [f"{kind}_{name}" for name in averaged for kind in AVERAGES]
    costs = ["cost"] if policy.is_top_class and catalog.find("cost") else []
    group_metrics = catalog.resolve([*averages, *costs, "hamming_loss" if is_multilabel else "accuracy"])

    def compute(by_class: Evaluation) -> ClassMatrix:
        cases = by_class.by_class(False)
        specs: list[CountSpec] = [
            cases.class_spec(threshold_spec(predictions, policy, plan.metrics, plan.level))
        ]
        if has_pairs:
            specs.append(pair_spec(cases))
        read_once(cases, Wanted.of(cases, group_metrics), specs)

        classes = by_class.with_totals(
            lambda rows: metric_table(rows, plan.metrics, plan.level, policy=policy)
        )
        groups = cases.with_totals(lambda rows: metric_table(rows, group_metrics, policy=policy))
        pairs = cases.with_totals(pair_table) if has_pairs else None
        return ClassMatrix(conformed(classes, schema), groups, pairs, averaged, is_multilabel, bool(costs))

    return evaluate(predictions, compute, policy)
