"""`choose --require-total`: a condition on all of a model's rows, and the figures that show it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import GAP, LOADS, PROBABILITIES, TOTAL, UNCONSTRAINED
from cutline.errors import ArgumentError
from cutline.expressions import Columns
from cutline.expressions.arithmetic import SAME
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.key_terms import JobKeys
from cutline.metrics.conditions import Condition, is_of_keys, parse_conditions
from cutline.metrics.linear import Forms, NotLinear
from cutline.metrics.record import Metric, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.metrics.totals import SUMS
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.parity import Window
from cutline.verbs.fairness import GAPS, MEASURES, compared_within, with_gaps

OPTION = "--require-total"
_ADDITIVE = "such as recall, fpr, accuracy, flagged or cost"


@dataclass(frozen=True)
class TotalCondition:
    """A goal with a condition on each model's rows as a whole."""

    goal: Goal
    condition: Condition
    subject: Metric
    window: Window | None  # For a condition on a gap of `fairness`.

    @classmethod
    def of(cls, predictions: BoundPredictions, goal: Goal, asked: Columns) -> "TotalCondition":
        known = threshold_metrics(predictions, goal.policy)
        gaps = {name: Metric(name, pl.col(name), range=(0, 1), canonical=name) for name in GAPS}
        conditions = parse_conditions(
            asked, replace(known, entries=known.entries | gaps), JobKeys(by_model(predictions)), OPTION
        )
        if len(conditions) != 1:
            raise ArgumentError(f"{OPTION} takes one condition, not {len(conditions)}. --require takes more.")
        for option, is_given in (("--review", goal.policy.has_review), ("--confidence", goal.guarantees)):
            if is_given:
                raise ArgumentError(
                    f"{OPTION} cannot be solved with {option}. Give each segment its own --require."
                )
        (condition,), forms = conditions, _any_forms(predictions)
        if not _adds_up(lambda: forms.of(goal.objective).is_linear):
            raise ArgumentError(
                f"{OPTION} needs an objective that adds up over the segments, {_ADDITIVE}. "
                f'"{goal.objective.name}" does not.'
            )
        window = None
        if condition.test.reads() & GAPS.keys():
            compared_within(predictions)
            window = _window(condition)
        elif condition.sign == "=" or not _adds_up(lambda: forms.limits(condition)[0][0].is_linear):
            raise ArgumentError(
                f'{OPTION} cannot solve "{condition.text}". It takes a floor or a ceiling on what adds up '
                f"over the segments, {_ADDITIVE}; or on a gap of fairness."
            )
        assert condition.subject is not None
        subject = condition.subject
        return cls(goal, condition, replace(subject, name="value") if subject.term else subject, window)

    @property
    def metrics(self) -> list[Metric]:
        """Those to show for each segment."""
        return self.rates or [used for used in self.condition.test.uses if not is_of_keys(used.name)]

    @property
    def reads_load(self) -> bool:
        return self.goal.reads_load or any(metric.reads_load for metric in self.metrics)

    @property
    def totals(self) -> list[str]:
        return list(dict.fromkeys(TOTAL + metric.name for metric in (self.goal.objective, self.subject)))

    @property
    def columns(self) -> Schema:
        return dict.fromkeys([*self.totals, UNCONSTRAINED + self.goal.objective.name, GAP], pl.Float64)

    @property
    def rates(self) -> list[Metric]:
        """Those that are to be close together."""
        return THRESHOLD_METRICS.resolve(MEASURES[GAPS[self.subject.canonical or ""]] if self.window else ())

    def by_model(self, predictions: BoundPredictions, frame: pl.DataFrame) -> pl.DataFrame:
        """From the groups' counts, a row for each model with their sums, and with any gap between them."""
        model = ["model"] * bool(predictions.keys.model)
        figures = [pl.col(name).sum() for name in (*SUMS, *LOADS) if name in frame]
        figures.append(pl.col(PROBABILITIES).first())
        if self.window and (name := self.subject.canonical):
            frame = with_gaps(frame, predictions, GAPS[name])
            worst = pl.col(name).min() if name.endswith("ratio") else pl.col(name).max()
            figures.append(pl.when(pl.col(name).null_count() == 0).then(worst))
        models = frame.group_by(model, maintain_order=True).agg(figures) if model else frame.select(figures)
        return models.head(len(frame))  # The sums of no groups are no figures.

    def figures(self, predictions: BoundPredictions, frame: pl.DataFrame) -> pl.DataFrame:
        """From the groups' counts, a row for each model with its `totals`."""
        models, metrics = self.by_model(predictions, frame), (self.goal.objective, self.subject)
        totals = {TOTAL + metric.name: with_metrics(models, [metric])[metric.name] for metric in metrics}
        return pl.DataFrame({**({"model": models["model"]} if predictions.keys.model else {}), **totals})


def by_model(predictions: BoundPredictions) -> BoundPredictions:
    return predictions.by(()).by_class(False)


def _any_forms(predictions: BoundPredictions) -> Forms:
    """Those of a made-up model. Whether a metric adds up does not depend on the rows."""
    keys = (
        pl.DataFrame(schema=JobKeys(by_model(predictions)).types).clear(1)
        if predictions.keys.model
        else pl.DataFrame(height=1)
    )
    return Forms(keys.with_columns(**{PROBABILITIES: True}), np.array([[7.0, 3.0]]))


def _adds_up(test: Callable[[], bool]) -> bool:
    try:
        return test()
    except NotLinear:
        return False


def _window(condition: Condition) -> Window:
    """With the leeway that comparisons give to the last bits."""
    name, sign, bound = (
        condition.subject and condition.subject.canonical,
        condition.sign or "",
        condition.bound,
    )
    leeway = SAME / 2 if "=" in sign else -2 * SAME
    if name in GAPS and bound is not None:
        if (
            name.endswith("difference")
            and sign.startswith("<")
            and (bound > 0 or (bound == 0 and "=" in sign))
        ):
            return Window(1, bound * (1 + leeway) or 5e-16)
        if name.endswith("ratio") and sign.startswith(">") and 0 < bound <= 1 and (bound < 1 or "=" in sign):
            return Window((1 + leeway) / bound, 0, np.finfo(np.float64).tiny)
    raise ArgumentError(
        f'{OPTION} cannot solve "{condition.text}". Give a ceiling on a difference, as in '
        '"equal_opportunity_difference <= 0.02", or a floor on a ratio, as in '
        '"demographic_parity_ratio >= 0.8".'
    )
