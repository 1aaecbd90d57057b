"""`cutline matrix` for many classes: the full matrix, each class, their averages and the baselines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from cutline.cli.commands.confusion import MOST_MATRICES, full_matrix
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.columns import CLASS, TOTAL_OVER, UNLABELLED
from cutline.evaluation import Evaluation
from cutline.evaluation.classes import ClassEvaluation
from cutline.evaluation.lazy import conformed, evaluate
from cutline.evaluation.schema import sweep_columns, threshold_spec
from cutline.inputs.job import Job
from cutline.inputs.threshold import at_threshold
from cutline.metrics.classes import AVERAGES
from cutline.metrics.record import Metric
from cutline.policies.grids import SIGNS
from cutline.results.class_baselines import baselines_of
from cutline.stats.draws import Level
from cutline.wording import against, exact, group_text, number


@dataclass(frozen=True)
class _Figures:
    """In each table, a group's rows stand together."""

    job: Job
    averaged: list[Metric]
    classes: pl.DataFrame
    whole: pl.DataFrame
    pairs: pl.DataFrame | None


def write_class_matrix(session: Session) -> None:
    flags, output = session.flags, session.output
    job, level = (
        at_threshold(session.job, *map(flags.get, ("threshold", "top", "top_per"))),
        Level.of(flags.get("interval")),
    )
    asked, catalog = job.threshold_metrics.beside_counts(flags.get("metrics")), job.over_classes().all_metrics
    job.reserve(asked)
    schema, is_top = job.schema(sweep_columns(job, asked, level)), job.policy.is_top_class
    averaged = [metric for metric in asked if catalog.find(f"macro_{metric.name}")]
    names = [f"{kind}_{metric.name}" for metric in averaged for kind in AVERAGES]
    overall = catalog.resolve(
        [*names, "hamming_loss" if job.classes and job.classes.multilabel else "accuracy"]
    )

    def compute(classes: Evaluation) -> _Figures:
        assert isinstance(classes, ClassEvaluation)
        cases = classes.at(per_class=False)
        cases.read_for(
            overall, threshold_spec(job, job.policy, asked, level), pairs=is_top and _is_drawn(job)
        )
        table = classes.with_totals(lambda groups: groups.table(asked, level, policy=job.policy))
        whole = cases.with_totals(lambda groups: groups.table(overall, policy=job.policy))
        pairs = cases.with_totals(ClassEvaluation.pairs) if is_top and _is_drawn(job) else None  # type: ignore[arg-type]
        return _Figures(job, averaged, conformed(table, schema), whole, pairs)

    found = evaluate(job, compute)
    session.result = found.classes
    session.terminal.clear()
    if len(found.whole) > MOST_MATRICES:
        output.write(found.classes, job.names, after=session.cut_notes())
        return
    drawn = (block for group in range(len(found.whole)) for block in _drawing(found, group, output))
    output.write_blocks([*drawn, *map(output.sentence, session.cut_notes())])


def _is_drawn(job: Job) -> bool:
    """Whether the matrices of all groups are sure to be small."""
    return job.classes is not None and len(job.classes.known) <= (1000 if len(job.keys) == 1 else 30)


def _drawing(found: _Figures, group: int, output: Output) -> Iterator[Iterable[str]]:
    job, row = found.job, found.whole.row(group, named=True)
    keys, size = job.over_classes().names, len(found.classes) // len(found.whole)
    classes = found.classes.slice(group * size, size)
    if title := ": ".join(filter(None, [group_text(row, keys), _rule(job, row)])):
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
    at = " of the top class" * (name == "accuracy" and not job.policy.is_top_class)
    yield output.sentence(f"The {name.replace('_', ' ')}{at} is {number(row[name])}. That {said}.")


def _rule(job: Job, row: dict[str, Any]) -> str:
    if job.binding.hard:
        return ""
    if job.policy.is_top_class:
        return "predicting the class with the top score"
    cut = "its own threshold" if row["threshold"] is None else exact(row["threshold"])
    return f"flagging each class where its score {SIGNS[job.binding.rule]} {cut}"
