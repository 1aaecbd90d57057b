"""`Goal`: what makes one threshold better than another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.engine.counting.confusion import Confusion
from cutline.errors import ArgumentError, listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.sweeps import confusion_at
from cutline.expressions import Column, Columns
from cutline.gate.expected import UNSCORED_SHARE, bounds_unscored
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.metrics.conditions import Condition, Keys, all_hold, is_of_keys, parse_conditions
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.metrics.totals import is_share_of_classes
from cutline.policies.policy import DEFAULT_THRESHOLD, Policy
from cutline.verbs.choose.guarantees import Guarantee, guarantees_of

ALTERNATIVES = ("default 0.5", "flag nothing", "flag everything")


@dataclass(frozen=True)
class Goal:
    """An objective, and the conditions under which it is pursued."""

    objective: Metric
    sign: int  # 1 to maximize, −1 to minimize.
    policy: (
        Policy  # Stands for the thresholds that are to be chosen: it says whether they have a review zone.
    )
    conditions: Sequence[Condition] = ()
    guarantees: Sequence[Guarantee] = ()
    jointly: bool = False  # Whether they must hold in all of a model's segments at once.
    on_unscored: Sequence[Condition] = ()  # No threshold bears on these, which are for held-out rows.

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        policy: Policy,
        maximize: Column | None,
        minimize: Column | None,
        require: Columns | None,
        confidence: float | None,
        jointly: bool | None = False,
        keys: Keys | None = None,
    ) -> "Goal":
        """Its conditions may name the `keys`."""
        predictions.needs_scores("choose")
        catalog = threshold_metrics(predictions, policy)
        if maximize is None and minimize is None and catalog.find("cost"):
            minimize = "cost"
        if maximize is not None and minimize is None:
            objective, sign = catalog.one(maximize, "--maximize"), 1
        elif minimize is not None and maximize is None:
            objective, sign = catalog.one(minimize, "--minimize"), -1
        else:
            raise ArgumentError(
                "Give one goal: --maximize METRIC, --minimize METRIC, or costs such as --cost-fn."
            )
        if is_share_of_classes(objective):
            raise ArgumentError(
                f"{objective.name} is the same at every threshold, so it cannot choose one. Name a metric "
                f"such as {listing(catalog.defaults[:3])}."
            )
        if jointly and confidence is None:
            raise ArgumentError("--jointly needs --confidence, such as --confidence 0.95.")
        known = replace(catalog, entries=catalog.entries | {UNSCORED_SHARE.name: UNSCORED_SHARE})
        asked = parse_conditions(require, known, keys)
        on_unscored = [condition for condition in asked if bounds_unscored([condition])]
        conditions = [condition for condition in asked if not bounds_unscored([condition])]
        if mixed := [condition.text for condition in on_unscored if condition.test.reads_counts]:
            raise ArgumentError(f'--require "{mixed[0]}" mixes unscored with a metric. Give two conditions.')
        if policy.has_review and confidence is not None:
            raise ArgumentError(
                "--confidence cannot guarantee a review zone. Try it with --holdout or --folds."
            )
        return cls(
            objective,
            sign,
            policy,
            conditions,
            [] if confidence is None else guarantees_of(predictions, conditions, confidence),
            bool(jointly),
            on_unscored,
        )

    @property
    def metrics(self) -> list[Metric]:
        """Those that it names."""
        named = (used for condition in self.conditions for used in condition.test.uses)
        return [self.objective, *(used for used in named if not is_of_keys(used.name))]

    @property
    def reads_load(self) -> bool:
        return any(metric.reads_load for metric in self.metrics)

    def reads(self) -> set[str]:
        return self.objective.reads().union(*(condition.test.reads() for condition in self.conditions))

    def value(self, frame: pl.DataFrame) -> Array:
        return with_metrics(frame, [self.objective])[self.objective.name].cast(pl.Float64).to_numpy()

    def merit(self, frame: pl.DataFrame) -> Array:
        """What is to be made large, but for the guarantees. NaN where a condition fails."""
        return np.where(all_hold(self.conditions, frame), self.sign * self.value(frame), np.nan)

    @property
    def chosen(self) -> Metric:
        """The objective in the goal's direction, as a metric whose threshold the same rows chose."""
        return replace(self.objective, best="high" if self.sign > 0 else "low", merit=self.merit)

    def alternatives(self, evaluation: Evaluation) -> pl.DataFrame:
        """For each group and each of the `ALTERNATIVES`: the objective, and whether it `meets` the goal."""
        predictions = evaluation.predictions
        is_known = predictions.stored is None or DEFAULT_THRESHOLD in predictions.stored.grid
        thresholds = (DEFAULT_THRESHOLD if is_known else np.inf,)
        groups, confusion_in = confusion_at(evaluation, thresholds, self.metrics)
        default = confusion_in(slice(None))
        columns, cuts = {}, (default, _moved(default, np.inf), _moved(default, -np.inf))
        for name, confusion in zip(ALTERNATIVES, cuts, strict=True):
            cut = Confusion.of_zone(confusion, confusion) if self.policy.has_review else confusion
            frame = cut.frame(groups.described())
            columns[working(name)] = self.value(frame) * (
                1 if is_known or confusion is not default else np.nan
            )
            columns[meets(name)] = all_hold(self.conditions, frame)
        return pl.DataFrame(columns, nan_to_null=True)


def _moved(confusion: Confusion, threshold: float) -> Confusion:
    """The same rows at an infinite threshold."""
    cells = {}
    for name, (tp, fp, fn, tn) in confusion.cells.items():
        classes, none = [tp + fn, fp + tn], [np.zeros_like(tp)] * 2
        cells[name] = classes + none if threshold < 0 else none + classes
    all_rows = None if confusion.all_rows is None else _moved(confusion.all_rows, threshold)
    return Confusion(confusion.group, np.full(len(confusion), threshold), cells, all_rows=all_rows)


def meets(alternative: str) -> str:
    return working(f"{alternative} meets")
