"""Which groups and cases a model ought to have, going by the other models, the labels and a saved choice."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import CLASS, UNSCORED, working
from cutline.engine.groups import NO_SCORE, SEEN
from cutline.engine.positions import joined_by
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, listing, suggestion
from cutline.evaluation.passes import Evaluation
from cutline.expressions import column
from cutline.gate.cases import ABSENT_CASES, UNPREDICTED, with_cases_elsewhere
from cutline.gate.judging import LACK
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Metric, ratio
from cutline.policies.policy import Policy
from cutline.wording import groups_text, key_text

MOST_UNSCORED = 0.01  # Of a model's cases, unless a condition names `unscored`.
UNSCORED_BOUND = f"unscored <= {MOST_UNSCORED}"
UNSCORED_SHARE = Metric("unscored", pl.col(UNSCORED), range=(0, 1), interval=None, can_excuse=True)
MODEL = working("model")  # Its name as users type it.
IS_JUDGED = working("is judged")  # Whether the conditions are put to the group.
# The size of the segment in its largest model: of the cases that can be judged, and with the unlabelled ones.
LARGEST, LARGEST_LOAD = working("largest"), working("largest load")
NO_BASELINE = working("no baseline")
_ROWS, _CASES, _UNSCORED, _ABSENCE = map(working, ("rows", "cases", "unscored cases", "absence"))
_FIRST, _LAST, _IS_PRESENT = map(working, ("first", "last", "is present"))
_OF_MODEL = working("unscored of the model")
_CHANCE = 0.001  # That any sound segment seems to lack more scores than the bound allows.


def bounds_unscored(conditions: Sequence[Condition]) -> bool:
    """Whether the user has set a bound of their own."""
    return any(condition.names(UNSCORED_SHARE.name) for condition in conditions)


@dataclass(frozen=True)
class Expected:
    """A row for every model in every segment, with the cases that it has and those that it ought to have."""

    predictions: BoundPredictions  # With no key for the classes, which all have the same cases.
    table: pl.DataFrame
    baseline: str | None

    @classmethod
    def of(
        cls,
        evaluation: Evaluation,
        policy: Policy | None = None,
        candidates: Collection[str] = (),
        baseline: str | None = None,
    ) -> "Expected":
        predictions = evaluation.predictions.by_class(False)
        table = _in_every_segment(predictions, _counted(evaluation))
        are_all_held = table[SEEN].equals(table[_ROWS]) and not evaluation.root.predictions.keys.per_class
        rows = evaluation.held_rows()
        has_ids = are_all_held and rows is not None and "id" in rows.data.extras
        table = with_cases_elsewhere(
            predictions, table, rows.view(predictions.keys.names) if rows and has_ids else None
        )
        table = table.with_columns(pl.col(_CASES, _UNSCORED) + pl.col(ABSENT_CASES) + pl.col(UNPREDICTED))
        absence = pl.when(pl.col(SEEN) == 0).then(pl.lit("no rows, though another model has some"))
        table = table.with_columns(absence.alias(_ABSENCE))
        is_expected = pl.lit(True) if candidates or baseline else _is_served(predictions, table)
        table = table.with_columns((is_expected | (pl.col(_CASES) > 0)).alias(IS_JUDGED))
        if policy is not None:
            table = pl.concat([table, _only_in_choice(predictions, policy, table)], how="diagonal_relaxed")
        names = list(map(key_text, table["model"])) if predictions.keys.model else [""] * len(table)
        if unknown := [name for name in candidates if name not in names]:
            models = list(dict.fromkeys(names))
            raise ArgumentError(
                f'--candidate "{unknown[0]}" is not a model. The models are: {listing(models)}.'
                + suggestion(unknown[0], models)
            )
        table = table.with_columns(pl.Series(MODEL, names))
        is_checked = pl.col(MODEL).is_in(list(candidates)) if candidates else pl.lit(True)
        if len(unserved := table.filter(~pl.col(IS_JUDGED))):
            predictions.observer.warn(
                f"There are no rows for {groups_text(unserved, predictions.keys.names)}, though "
                "another model has some. "
                "To require them, give --candidate or --id."
            )
        return cls(predictions, table.with_columns(pl.col(IS_JUDGED) & is_checked), baseline)

    def by(self, names: Sequence[str], *, allows_unscored: bool) -> pl.DataFrame:
        """A row for each group of these keys, with its `LACK`, `UNSCORED`, and the public columns above."""
        keys = [column(name) for name in names if name != CLASS or self.predictions.classes is None]
        table = self.table.group_by(*keys, MODEL, maintain_order=True).agg(
            pl.col(SEEN, _ROWS, _CASES, _UNSCORED).sum(),
            pl.col(IS_JUDGED).any(),
            pl.col(_ABSENCE).drop_nulls().first(),
        )
        # Where its cases are known, a group with no rows is left to the user's own bound on `unscored`.
        is_absent = pl.col(_CASES if allows_unscored else SEEN) == 0
        lacks: list[pl.Expr] = [pl.when(is_absent).then(_ABSENCE)]
        if (period := self.predictions.keys.period) is not None and period.name in names:
            undated = f'rows with no date in "{period.name}", which their own periods then lack'
            lacks.append(pl.when(column(period.name).is_null()).then(pl.lit(undated)))
        if not allows_unscored:
            lacks.append(pl.when(pl.col(_UNSCORED) >= pl.col(_CASES)).then(pl.lit("no row with a score")))
        segment = keys[1:] if self.predictions.keys.model else keys
        within = segment or [pl.lit(0)]
        is_baseline = pl.col(MODEL).eq_missing(pl.lit(self.baseline, pl.String))
        return table.select(
            *keys,
            MODEL,
            IS_JUDGED,
            pl.coalesce(lacks).alias(LACK),
            ratio(pl.col(_UNSCORED), pl.col(_CASES)).alias(UNSCORED),
            pl.min_horizontal(pl.col(_ROWS) + pl.col(_UNSCORED), _CASES).max().over(within).alias(LARGEST),
            pl.col(_CASES).max().over(within).alias(LARGEST_LOAD),
            (is_baseline & (pl.col(SEEN) == 0)).any().over(within).alias(NO_BASELINE),
        )

    def unscored(self) -> pl.DataFrame:
        """The groups that break `UNSCORED_BOUND`, with their `rows`, their share `UNSCORED` and a `LACK`.

        The bound is on a model's cases as a whole. So that a small segment cannot hide among them, it also
        holds in each one, but for what chance explains.
        """
        share = pl.col(_UNSCORED) / pl.col(_CASES)
        of_model = (pl.col(_UNSCORED).sum() / pl.col(_CASES).sum()).over(MODEL)
        bound = MOST_UNSCORED * (1 + 1e-9)
        groups = self.table.filter(IS_JUDGED).with_columns(share.alias(UNSCORED), of_model.alias(_OF_MODEL))
        over = groups.filter(pl.col(_CASES) > 0, pl.col(UNSCORED) > bound)
        if not over.filter(pl.col(_OF_MODEL) <= bound).is_empty():
            from scipy.special import bdtrc

            lacking, cases = (np.rint(over[name].to_numpy()).astype(np.int64) for name in (_UNSCORED, _CASES))
            is_beyond_chance = bdtrc(lacking - 1, cases, MOST_UNSCORED) < _CHANCE / len(groups)
            over = over.filter((pl.col(_OF_MODEL) > bound) | pl.Series(is_beyond_chance))
        reasons = [
            f"{whole:.1%} of the model's cases are unscored"
            if whole > bound
            else f"{own:.1%} are unscored here"
            for own, whole in over[UNSCORED, _OF_MODEL].rows()
        ]
        lack = pl.Series(LACK, reasons, pl.String) + ". To allow that, give a condition on unscored"
        return over.select(
            *map(column, self.predictions.keys.names), MODEL, UNSCORED, lack.alias(LACK), rows=_ROWS
        )


def _counted(evaluation: Evaluation) -> pl.DataFrame:
    """The groups that have rows, be those left out or not."""
    (counts,) = evaluation.sums(CountSpec((), ("rows",)))
    predictions, rows = evaluation.predictions, counts.array("rows")
    table = counts.groups.sizes(rows).rename({NO_SCORE: _UNSCORED})
    table = table.with_columns(pl.Series(_ROWS, np.rint(rows).astype(np.int64)), pl.col(SEEN).alias(_CASES))
    if predictions.classes and predictions.keys.per_class:
        return table.gather_every(len(predictions.classes.known)).drop(CLASS)
    return table


def _in_every_segment(predictions: BoundPredictions, table: pl.DataFrame) -> pl.DataFrame:
    if predictions.keys.model is None or not predictions.keys.segments:
        return table
    segments = table.select(column(key.name) for key in predictions.keys.segments).unique(maintain_order=True)
    every = table[["model"]].unique(maintain_order=True).join(segments, how="cross")
    sizes = [SEEN, _ROWS, _CASES, _UNSCORED]
    return joined_by(every, table, predictions.keys.names, sizes).with_columns(pl.col(sizes).fill_null(0))


def _is_served(predictions: BoundPredictions, table: pl.DataFrame) -> pl.Expr:
    """Whether a model ought to have rows in a group, where only the other models' rows tell.

    Models may serve different segments, and one may take over from another. But a model must have each
    period of one that ran from its own first period to its last.
    """
    if predictions.keys.model is None or predictions.keys.period is None:
        return pl.lit(False)
    period, segment = (
        column(predictions.keys.period.name),
        [key.name for key in predictions.keys.segments if key is not predictions.keys.period],
    )
    within, has_rows = [*map(column, ["model", *segment])], pl.col(SEEN) > 0
    spans = table.select(
        *map(column, predictions.keys.names),
        has_rows.alias(_IS_PRESENT),
        period.filter(has_rows).min().over(within).alias(_FIRST),
        period.filter(has_rows).max().over(within).alias(_LAST),
    ).with_row_index(_ROWS)
    keys = [column(key.name) for key in predictions.keys.segments]
    others = spans.filter(_IS_PRESENT).select(*keys, _FIRST, _LAST).unique()
    pairs = spans.filter(~pl.col(_IS_PRESENT)).join(others, keys, suffix=" beside", nulls_equal=True)
    ran_beside = (pl.col(f"{_FIRST} beside") <= pl.col(_FIRST)) & (pl.col(f"{_LAST} beside") >= pl.col(_LAST))
    served = pairs.filter(ran_beside | period.is_between(_FIRST, _LAST))[_ROWS]
    return pl.lit(spans[_ROWS].is_in(served.implode()))


def _only_in_choice(predictions: BoundPredictions, policy: Policy, table: pl.DataFrame) -> pl.DataFrame:
    """The groups that a choice has a threshold for, and that have no rows. A filter may mean that."""
    names = [name for name in policy.names if name != CLASS or predictions.classes is None]
    keys = [key for key in predictions.keys if key.name in names]
    filtered = {name.casefold() for name in predictions.where.needs()} if predictions.where else set()
    is_filtered = any(name.casefold() in filtered for key in keys if key.role for name in key.role.needs())
    if (
        policy.is_typed
        or not names
        or len(keys) < len(names)
        or predictions.keys.period in keys
        or is_filtered
    ):
        return table.clear()
    chosen = policy.table.drop_nulls("threshold").select(*map(column, names), "threshold")
    unused = replace(policy, table=chosen).unused(table).unique(maintain_order=True)
    if predictions.keys.model and "model" not in names:
        unused = table[["model"]].unique(maintain_order=True).join(unused, how="cross")
    return unused.with_columns(
        *(pl.lit(0).alias(name) for name in (SEEN, _ROWS, _CASES, _UNSCORED)),
        *(column(key.name).cast(key.dtype, strict=False) for key in keys),
        pl.lit("no rows, though the choice has a threshold for it").alias(_ABSENCE),
        pl.lit(True).alias(IS_JUDGED),
    )
