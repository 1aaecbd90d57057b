"""Which metrics the page shows, and where, for each shape of input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from cutline.columns import CLASS, LOADS, PREDICTED
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.class_binding import ManyClasses
from cutline.policies.policy import Policy

_FLAGGED, _REVIEWED, _ = LOADS


@dataclass(frozen=True)
class Layout:
    """What the page shows of one shape of input. The lists are of metrics' names."""

    task: Literal["flagging", "answering", "reviewing", "classes"]  # It picks the decision's sentences.
    areas: list[str]  # ROC AUC, if there are scores to rank by.
    always: list[str]  # What sentences and tables use, whichever metrics were asked for.
    ranking: list[str]  # With no aim, the first that has a value ranks the models.
    compared: list[str]
    at_a_glance: list[str]
    focus: list[str]  # The first that has a value tells segments, slices and periods apart.
    by_segment: list[str]
    by_period: list[str]
    segment_sizes: list[str]
    rates: list[str] = field(default_factory=list)  # Those behind the gaps, which segments add on request.
    in_sentences: list[str] = field(default_factory=list)
    caught: list[str] = field(default_factory=list)  # What ranks the models within a budget.
    load: tuple[str, str] | None = None  # The word for the rows that are acted on, and their column.
    class_types: Mapping[str, pl.DataType] = field(default_factory=dict)  # By these, mistakes sort by class.


def _two_class_layout(predictions: BoundPredictions, policy: Policy, areas: list[str]) -> Layout:
    recall = "overall_recall" if policy.has_review else "recall"  # What reviews find counts too.
    outcome = ["coverage", "selective_accuracy"] if predictions.is_top_class else [recall, "precision"]
    usual = ["accuracy", "balanced_accuracy", "majority_accuracy", "precision", "recall", "specificity"]
    catalog = threshold_metrics(predictions, policy)
    in_sentences = [*outcome, *filter(catalog.find, ["cost"])]
    layout = Layout(
        task="flagging",
        areas=areas,
        always=[*filter(catalog.find, usual), *outcome, *areas],
        ranking=[*(areas or ["balanced_accuracy"]), "accuracy"],
        compared=[*areas, "precision", "recall"],
        at_a_glance=outcome,
        focus=[recall, "specificity"],
        by_segment=["precision", "recall", *areas],
        by_period=["precision"],
        segment_sizes=["rows", "positives"],
        rates=["flag_rate", "fpr"],
        in_sentences=[*in_sentences, "accuracy"],
        caught=[recall],
        load=("flagged", _FLAGGED),
    )
    if predictions.is_top_class:
        layout = replace(
            layout,
            task="answering",
            in_sentences=in_sentences,
            caught=["selective_accuracy"],
            load=("answered", _FLAGGED),
        )
    if policy.has_review:
        layout = replace(layout, task="reviewing", load=("reviewed", _REVIEWED))
    return layout


def _class_layout(classes: ManyClasses, areas: list[str]) -> Layout:
    of_labels = ["hamming_loss", "micro_f1"] if classes.multilabel else []
    has_top_score = bool(areas) and not classes.multilabel
    return Layout(
        task="classes",
        areas=areas,
        always=["rows", "precision", "recall", *of_labels, *areas],
        ranking=["f1", "accuracy"],
        compared=["accuracy", *areas, "precision", "recall"],
        at_a_glance=["accuracy", "f1"],
        # An average over the classes is unsteady in a small segment.
        focus=["micro_f1", "accuracy"] if classes.multilabel else ["accuracy"],
        by_segment=["f1"],
        by_period=["f1"],
        segment_sizes=["rows"],
        class_types=dict.fromkeys([CLASS, PREDICTED] if has_top_score else [CLASS], classes.key.dtype),
    )


def layout_of(predictions: BoundPredictions, policy: Policy) -> Layout:
    areas = [] if predictions.hard else ["roc_auc"]
    if predictions.classes is None:
        return _two_class_layout(predictions, policy, areas)
    return _class_layout(predictions.classes, areas)
