"""`cutline matrix` for many classes: the full matrix, each class, their averages and the baselines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from cutline.cli.commands.confusion import MOST_MATRICES, full_matrix
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.columns import CLASS, TOTAL_OVER, UNLABELLED
from cutline.engine.sums import CountSpec
from cutline.evaluation.over_classes import Wanted, pair_spec, read_once
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import conformed, evaluate
from cutline.evaluation.schema import reserve, sweep_columns, threshold_spec
from cutline.evaluation.tables import metric_table, pair_table
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics, usual_curve_metrics
from cutline.inputs.threshold import at_threshold
from cutline.metrics.classes import AVERAGES
from cutline.metrics.record import Metric
from cutline.policies.grids import SIGNS
from cutline.policies.policy import Policy
from cutline.results.class_baselines import baselines_of
from cutline.stats.draws import Level
from cutline.wording import against, exact, group_text, number


@dataclass(frozen=True)
class _Figures:
    """In each table, a group's rows stand together."""

    predictions: BoundPredictions
    policy: Policy
    averaged: list[Metric]
    classes: pl.DataFrame
    whole: pl.DataFrame
    pairs: pl.DataFrame | None


def write_class_matrix(session: Session) -> None:
    flags, output = session.flags, session.output
    predictions, policy = at_threshold(session.bound, *map(flags.get, ("threshold", "top", "top_per")))
    level = Level.of(flags.get("interval"))
    asked, catalog = (
        threshold_metrics(predictions, policy).beside_counts(flags.get("metrics")),
        all_metrics(predictions.by_class(False), policy, usual_curve_metrics()),
    )
    reserve(predictions, asked)
    schema, is_top = predictions.schema(sweep_columns(predictions, policy, asked, level)), policy.is_top_class
    averaged = [metric for metric in asked if catalog.find(f"macro_{metric.name}")]
    names = [f"{kind}_{metric.name}" for metric in averaged for kind in AVERAGES]
    overall = catalog.resolve(
        [*names, "hamming_loss" if predictions.classes and predictions.classes.multilabel else "accuracy"]
    )

    def compute(classes: Evaluation) -> _Figures:

        cases = classes.by_class(False)
        more: list[CountSpec] = [cases.class_spec(threshold_spec(predictions, policy, asked, level))]
        if is_top and _is_drawn(predictions):
            more.append(pair_spec(cases))
        read_once(cases, Wanted.of(cases, overall), more)
        table = classes.with_totals(lambda groups: metric_table(groups, asked, level, policy=policy))
        whole = cases.with_totals(lambda groups: metric_table(groups, overall, policy=policy))
        pairs = cases.with_totals(pair_table) if is_top and _is_drawn(predictions) else None
        return _Figures(predictions, policy, averaged, conformed(table, schema), whole, pairs)

    found = evaluate(predictions, compute, policy)
    session.result = found.classes
    session.terminal.clear()
    if len(found.whole) > MOST_MATRICES:
        output.write(found.classes, predictions.keys.names, after=session.cut_notes())
        return
    drawn = (block for group in range(len(found.whole)) for block in _drawing(found, group, output))
    output.write_blocks([*drawn, *map(output.sentence, session.cut_notes())])


def _is_drawn(predictions: BoundPredictions) -> bool:
    """Whether the matrices of all groups are sure to be small."""
    return predictions.classes is not None and len(predictions.classes.known) <= (
        1000 if len(predictions.keys) == 1 else 30
    )


def _drawing(found: _Figures, group: int, output: Output) -> Iterator[Iterable[str]]:
    predictions, row = found.predictions, found.whole.row(group, named=True)
    keys, size = predictions.by_class(False).keys.names, len(found.classes) // len(found.whole)
    classes = found.classes.slice(group * size, size)
    if title := ": ".join(filter(None, [group_text(row, keys), _rule(predictions, found.policy, row)])):
        yield output.sentence(title if keys else title[0].upper() + title[1:])
    if found.pairs is not None:
        yield from full_matrix(found.pairs.slice(group * size**2, size**2), output)
    shared = ["threshold"] * (classes["threshold"].n_unique() == 1)
    yield output.table(classes.drop(*keys, TOTAL_OVER, UNLABELLED, *shared, strict=False), [CLASS])
    if found.averaged:
        averages = {m.name: [number(row[f"{kind}_{m.name}"]) for kind in AVERAGES] for m in found.averaged}
        yield output.table(pl.DataFrame({"average": list(AVERAGES), **averages}), ["average"])
    name, baselines = baselines_of(classes, multilabel="hamming_loss" in row)
    said = against(row[name], baselines, higher_is_better=name == "accuracy")
    at = " of the top class" * (name == "accuracy" and not found.policy.is_top_class)
    yield output.sentence(f"The {name.replace('_', ' ')}{at} is {number(row[name])}. That {said}.")


def _rule(predictions: BoundPredictions, policy: Policy, row: dict[str, Any]) -> str:
    if predictions.hard:
        return ""
    if policy.is_top_class:
        return "predicting the class with the top score"
    cut = "its own threshold" if row["threshold"] is None else exact(row["threshold"])
    return f"flagging each class where its score {SIGNS[predictions.rule]} {cut}"
