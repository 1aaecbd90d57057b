"""A backtest's record for each model and segment: how often the goal held, and what choosing again gained."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from cutline.columns import BEST, CELLS, FINAL, KEPT, working
from cutline.errors import plural
from cutline.expressions.terms import column
from cutline.metrics.conditions import Condition, is_total
from cutline.metrics.record import with_metrics
from cutline.policies.positions import joined_by
from cutline.verbs.backtest.plan import BacktestPlan
from cutline.wording import are_equal, key_text, number, told_apart

_SHORTFALL = working("shortfall")


@dataclass(frozen=True)
class Record:
    """One model and segment, over the periods that could be judged and whose labels are final."""

    group: dict[str, Any]
    periods: pl.DataFrame
    provisional: int  # The number of periods that are left out because their labels are not final.
    plan: BacktestPlan

    def sentences(self) -> list[str]:
        if self.periods.is_empty():
            return ["No period could be judged: none has both final labels and earlier rows to choose on."]
        sentences = [self._how_often(), self._worst(), self._gain()]
        return [sentence for sentence in sentences if sentence]

    def _how_often(self) -> str:
        judged = plural(len(self.periods), "period")
        sentence = f"The goal held in {self.periods['held'].sum():,} of {judged}."
        if not self.plan.choice.conditions:
            sentence = f"The goal has no condition to break, and was tried on {judged}."
        if infeasible := self.periods["threshold"].null_count():
            sentence += f" For {infeasible:,} of them, no threshold met it on the earlier rows."
        if self.provisional:
            sentence += f" That leaves out {plural(self.provisional, 'period')} whose labels are not final."
        return sentence

    def _worst(self) -> str | None:
        """The period that broke a condition by most or, if none did, that with the worst objective."""
        tried = self.periods.drop_nulls("threshold")
        broken = tried.filter(~pl.col("held"))
        name = self.plan.objective.name
        badness = column(name).cast(pl.Float64) * -self.plan.choice.goal.sign
        if len(broken):
            worst = broken.sort(_SHORTFALL, badness, descending=True, nulls_last=True)
            finding = f"which broke {worst['unmet'][0]}"
        elif tried[name].count():
            worst = tried.sort(badness, descending=True, nulls_last=True)
            finding = f"with {name} {number(worst[name][0])}"
        else:
            return None
        return f"The worst was {key_text(worst[self.plan.period.name][0])}, {finding}."

    def _gain(self) -> str | None:
        name = self.plan.objective.name
        if KEPT + name not in self.periods:
            return None
        both = self.periods.filter(column(name).is_not_null(), column(KEPT + name).is_not_null())
        if both.is_empty():
            return None
        chosen, kept = both.select(column(name).mean(), column(KEPT + name).mean()).row(0)
        chosen_text, kept_text = told_apart(chosen, kept)
        gain = (chosen - kept) * self.plan.choice.goal.sign
        outcome = f"{'gained' if gain > 0 else 'lost'} {number(abs(gain))}"
        if are_equal(chosen, kept):
            outcome = "changed nothing"
        sentence = (
            f"Choosing again {outcome} in the mean {name} of a period: {chosen_text}, against {kept_text} "
            "from keeping the first threshold"
        )
        if self.plan.choice.conditions:
            sentence += f", which would have held in {self.periods[KEPT + 'held'].sum():,}"
        if not both[BEST + name].has_nulls():
            sentence += (
                f". Hindsight would have reached {number(both.select(column(BEST + name).mean()).item())}"
            )
        return sentence + "."


def records_of(table: pl.DataFrame, plan: BacktestPlan) -> list[Record]:
    """From the result of `backtest`."""
    names = [name for name in plan.predictions.keys.names if name != plan.period.name]
    table = table.with_columns(_shortfalls(table, plan))
    records = []
    for _, rows in table.group_by(list(map(column, names)) or pl.lit(0), maintain_order=True):
        judged = rows.drop_nulls("held")
        final = judged.filter(FINAL) if FINAL in judged else judged
        is_tried = pl.col("threshold").is_not_null() | pl.col("held").is_not_null()
        provisional = len(rows.filter(is_tried, ~pl.col(FINAL))) if FINAL in rows else 0
        group = {name: rows[name][0] for name in names}
        records.append(Record(group, final, provisional, plan))
    return records


def _shortfalls(table: pl.DataFrame, plan: BacktestPlan) -> pl.Series:
    """For each row, the largest of any condition. That of a total condition is its model's in that period."""
    shortfalls = [_shortfall(condition, table) for condition in plan.choice.goal.conditions]
    in_total = plan.choice.in_total
    if in_total is not None:
        names = [*plan.predictions.keys.model_names, plan.period.name]
        summed = [*CELLS, in_total.subject.name] if is_total(in_total.subject) else CELLS
        totals = table.group_by(map(column, names)).agg(
            column(name).sum() for name in set(summed) if name in table
        )
        totals = totals.with_columns(_shortfall(in_total.condition, totals).alias(_SHORTFALL))
        shortfalls.append(pl.lit(joined_by(table[names], totals, names, [_SHORTFALL])[_SHORTFALL]))
    return table.with_columns(pl.max_horizontal(0.0, *shortfalls).alias(_SHORTFALL))[_SHORTFALL]


def _shortfall(condition: Condition, periods: pl.DataFrame) -> pl.Expr:
    """How far each period is on the wrong side of a bound, as a share of it. Null if that cannot be told."""
    subject = condition.subject
    if subject is None or condition.bound is None or condition.sign in ("=", None):
        return pl.lit(None, pl.Float64)
    if subject.name not in periods:
        if not subject.reads() <= set(periods.columns):
            return pl.lit(None, pl.Float64)
        periods = with_metrics(periods, [subject])
    excess = (periods[subject.name].cast(pl.Float64) - condition.bound) / (abs(condition.bound) or 1)
    return pl.lit(excess if condition.sign in ("<", "<=") else -excess)
