"""`Goal`: what makes one threshold better than another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.engine.counting.confusion import Confusion, from_counts
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation
from cutline.evaluation.schema import threshold_spec
from cutline.expressions import Column, Columns
from cutline.metrics.conditions import Condition, Keys, all_hold, is_of_keys, parse_conditions
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.spec.job import Job
from cutline.thresholds.policy import DEFAULT_THRESHOLD
from cutline.verbs.choose.guarantees import Guarantee, guarantees_of

ALTERNATIVES = ("default 0.5", "flag nothing", "flag everything")


@dataclass(frozen=True)
class Goal:
    """An objective, and the conditions under which it is pursued."""

    objective: Metric
    sign: int  # 1 to maximize, −1 to minimize.
    conditions: Sequence[Condition] = ()
    guarantees: Sequence[Guarantee] = ()
    jointly: bool = False  # Whether they must hold in all of a model's segments at once.

    @classmethod
    def of(
        cls,
        job: Job,
        maximize: Column | None,
        minimize: Column | None,
        require: Columns | None,
        confidence: float | None,
        jointly: bool | None = False,
        keys: Keys | None = None,
    ) -> "Goal":
        """Its conditions may name the `keys`."""
        job.needs_scores("choose")
        catalog = job.threshold_metrics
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
        if jointly and confidence is None:
            raise ArgumentError("--jointly needs --confidence, such as --confidence 0.95.")
        conditions = parse_conditions(require, catalog, keys)
        if job.has_review and confidence is not None:
            raise ArgumentError(
                "--confidence cannot guarantee a review zone. Try it with --holdout or --folds."
            )
        return cls(
            objective,
            sign,
            conditions,
            [] if confidence is None else guarantees_of(job, conditions, confidence),
            bool(jointly),
        )

    @property
    def metrics(self) -> list[Metric]:
        """Those that it names."""
        named = (used for condition in self.conditions for used in condition.test.uses)
        return [self.objective, *(used for used in named if not is_of_keys(used.name))]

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
        job = evaluation.job
        is_known = job.binding.stored is None or DEFAULT_THRESHOLD in job.binding.stored.grid
        thresholds = (DEFAULT_THRESHOLD if is_known else np.inf,)
        (counts,) = evaluation.counts(threshold_spec(job, thresholds, [], None))
        default = from_counts(counts, thresholds)

        def moved(threshold: float, *, flagged: bool) -> Confusion:
            whole = {n: [tp + fn, fp + tn] for n, (tp, fp, fn, tn) in default.cells.items()}
            cells = {
                n: [*c, *np.zeros_like(c)] if flagged else [*np.zeros_like(c), *c] for n, c in whole.items()
            }
            return Confusion(default.group, np.full(len(default), threshold), cells)

        columns, cuts = {}, (default, moved(np.inf, flagged=False), moved(-np.inf, flagged=True))
        for name, confusion in zip(ALTERNATIVES, cuts, strict=True):
            cut = Confusion.of_zone(confusion, confusion) if job.has_review else confusion
            frame = cut.frame(counts.groups.described())
            columns[working(name)] = self.value(frame) * (
                1 if is_known or confusion is not default else np.nan
            )
            columns[meets(name)] = all_hold(self.conditions, frame)
        return pl.DataFrame(columns, nan_to_null=True)


def meets(alternative: str) -> str:
    return working(f"{alternative} meets")
