"""A `FlagPlan` as one SQL expression. A row that the rule does not cover gets null."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from cutline.columns import ROUNDING
from cutline.errors import ArgumentError
from cutline.expressions.databases import DatabaseTable, date_trunc, template
from cutline.expressions.exporting import Exporter, constant, double
from cutline.expressions.sql import Node
from cutline.inputs.keys import Key, band_names
from cutline.metrics.record import EPSILON
from cutline.policies.grids import in_precision, is_downward
from cutline.policies.policy import ByGroup, Policy
from cutline.policies.recalibration import Sigmoid, Steps
from cutline.policies.savings import expected_saving
from cutline.sources.roles import Role
from cutline.spelling import spell_quoted
from cutline.verbs.flag.plan import DECISIONS, FlagPlan, spellings

_COMPARISONS = {"gt": exp.GT, "ge": exp.GTE, "lt": exp.LT, "le": exp.LTE}
_UNITS = {"1m": "minute", "1h": "hour", "1d": "day"}  # Of the periods that a ranking can go by.
_LARGEST_EXPONENT = 700  # PostgreSQL raises an error where `exp` overflows.


@dataclass(frozen=True)
class Query:
    """A column's precision is asked of the database. Only the report's page goes by the plan's own table."""

    plan: FlagPlan
    dialect: str
    is_for_page: bool = False

    def text(self, node: Node, *, pretty: bool = True) -> str:
        return str(node.sql(self.dialect, pretty=pretty))

    def expression(self) -> Node:
        """True or false, or a decision."""
        policy = self.plan.policy
        if policy.top:
            text = "CASE WHEN :score IS NOT NULL THEN :is_in END"
            return template(
                text, score=self._score, is_in=self._is_in_top(policy, self._score.is_(exp.null()))
            )
        is_flagged = self._passes("threshold")
        if not policy.has_review:
            return is_flagged
        names = dict(zip(("passed", "reviewed", "acted"), DECISIONS, strict=True))
        if policy.queue is not None:
            return template(
                "CASE CAST(:flagged AS INT) WHEN 1 THEN :acted WHEN 0 THEN "
                "CASE WHEN :is_in THEN :reviewed ELSE :passed END END",
                flagged=is_flagged,
                is_in=self._is_in_top(policy.queue, is_flagged),
                **names,
            )
        return template(
            "CASE CAST(:flagged AS INT) + CAST(:doubtful AS INT) "
            "WHEN 2 THEN :acted WHEN 1 THEN :reviewed WHEN 0 THEN :passed END",
            flagged=is_flagged,
            doubtful=self._passes(policy.cuts[0]),
            **names,
        )

    def passes(self, threshold: Callable[[float], Node], cut: str = "threshold") -> Node:
        """The comparison of the score with its group's threshold, which `threshold` writes."""
        policy = self.plan.policy
        otherwise = None if policy.otherwise is None else threshold(policy.otherwise)
        return _COMPARISONS[self.plan.rule](
            this=self._score.copy(), expression=self._looked_up(policy, cut, threshold, otherwise)
        )

    def threshold(self, value: float) -> Node:
        """A threshold in the precision of the score."""
        plan = self.plan
        is_computed = plan.is_inverted or plan.recalibration or plan.costs
        return double(value) if is_computed else self._in_precision_of(plan.score, value)

    def _passes(self, cut: str) -> Node:
        return self.passes(self.threshold, cut)

    # Columns

    @cached_property
    def _exporter(self) -> Exporter:
        return Exporter(self.dialect, self.plan.table.whole().schema, is_portable=self.is_for_page)

    def _dtype(self, role: Role) -> pl.DataType:
        dtypes = {part.dtype(role.uncut) for part in self.plan.table.one_per_schema}
        return dtypes.pop() if len(dtypes) == 1 else pl.Float64()

    def _value(self, role: Role) -> Node:
        if isinstance(role.source, str):
            return self._exporter.column(role.source)
        if not role.is_sql:
            raise ArgumentError(
                f"{spell_quoted(role.option, role.name)} is a Polars expression. Give it as SQL."
            )
        if not self.plan.table.parts[0].is_row_by_row(role.uncut):
            raise ArgumentError(
                f"{spell_quoted(role.option, role.name)} depends on all rows. Put a number in place of the "
                "aggregate."
            )
        return self._exporter.expression(role.typed)

    def _is_picked(self, role: Role) -> bool:
        """Whether its type is the database's own, and not that of a computation."""
        return isinstance(role.source, str) or self._exporter.is_path(role.typed)

    def _number(self, role: Role) -> Node:
        """As a double, with NaN as null."""
        value = self._value(role)
        dtype = self._dtype(role)
        is_double = dtype.is_float() and not self._is_picked(role)
        return self._exporter.without_nan(
            value.unnest() if is_double else self._exporter.as_double(value, dtype)
        )

    def _in_precision_of(self, role: Role, value: float) -> Node:
        """A number that is compared with the role. A stored Float32 0.7 is not below 0.7."""
        dtype = self._dtype(role)
        is_known = self.is_for_page or not self._is_picked(role)
        # No database has Float16, and each reads it as Float32.
        narrow = float(in_precision((value,), np.dtype(np.float16 if dtype == pl.Float16 else np.float32))[0])
        if is_known or narrow == value:
            return double(narrow if dtype in (pl.Float16, pl.Float32) else value)
        kind = DatabaseTable(self.dialect, "").type_of(self._value(role))
        name = "real" if self.dialect == "postgres" else "float"
        text = "CASE :kind WHEN :name THEN :narrow ELSE :wide END"
        return template(text, kind=kind, name=name, narrow=double(narrow), wide=double(value))

    # The score

    @cached_property
    def _score(self) -> Node:
        plan = self.plan
        score = self._number(plan.score)
        if plan.needs_probabilities:
            score = _as_probability(score)
        recalibration = plan.recalibration
        if recalibration is not None:
            raw_score = score
            score = self._looked_up(
                recalibration,
                recalibration.gives,
                lambda number: _through(recalibration.functions[int(number)], raw_score),
            )
        if not plan.costs:
            return score
        costs = {
            cell: self._number(cost) if isinstance(cost, Role) else double(cost)
            for cell, cost in plan.costs.items()
        }
        return self._exporter.without_nan(expected_saving(_as_probability(score), costs))

    def _is_in_top(self, ranking: Policy, apart: Node) -> Node:
        """Among the rows that agree in `apart`. Tied rows go by any id."""
        top = ranking.top
        assert top is not None
        groups = [*(self._group(self.plan.keys[name]) for name in ranking.names), exp.paren(apart)]
        order = [
            exp.Ordered(this=self._score.copy(), desc=not is_downward(self.plan.rule), nulls_first=False)
        ]
        if self.plan.id is not None:
            order.append(exp.Ordered(this=self._value(self.plan.id), nulls_first=False))
        place = exp.Window(this=exp.RowNumber(), partition_by=groups, order=exp.Order(expressions=order))
        if not top.is_percent:
            return exp.LTE(this=place, expression=exp.convert(int(top.size)))
        rows = exp.Window(this=exp.Count(this=exp.Star()), partition_by=[group.copy() for group in groups])
        return template(":place * 100 <= :rows * :share", place=place, rows=rows, share=double(top.size))

    # The keys

    def _looked_up(
        self, saved: ByGroup, name: str, leaf: Callable[[float], Node], otherwise: Node | None = None
    ) -> Node:
        """A CASE for each key, one inside the other, that ends in a column's values."""

        def by_keys(rows: pl.DataFrame, names: Sequence[str]) -> Node:
            if not names:
                return leaf(rows[name][0])
            branches = [
                exp.If(
                    this=self._is_key(self.plan.keys[names[0]], part[names[0]].head(1), saved),
                    true=by_keys(part, names[1:]),
                )
                for part in rows.partition_by(names[0], maintain_order=True)
            ]
            return exp.Case(ifs=branches, default=otherwise and otherwise.copy())

        rows = saved.table.filter(saved.table[name].is_not_null())
        if rows.is_empty():
            return exp.cast(exp.null(), "double")
        return by_keys(rows, saved.names)

    def _is_key(self, key: Key, saved_value: pl.Series, saved: ByGroup) -> Node:
        """The condition that a row's key has this one value."""
        role = key.role
        assert role is not None
        value: Any = saved_value.item()
        is_number = key.edges is not None or key.dtype.is_float()
        column = self._number(role) if is_number else self._value(role)
        if value is None:
            return column.is_(exp.null())
        if key.edges is not None:
            return self._is_in_band(role, key.edges, value)
        if key.every is not None:
            return self._is_in_period(role, saved_value, key.every)
        if key.dtype.is_float():
            return column.eq(self._in_precision_of(role, float(saved_value.cast(pl.String).item())))
        if not isinstance(value, str):
            return column.eq(constant(value, self.dialect))
        distinct = saved.table[key.name].unique(maintain_order=True)
        own_place = distinct.index_of(value)
        texts = [
            constant(text, self.dialect) for text, place in spellings(distinct).items() if place == own_place
        ]
        as_text = exp.cast(column, "text")
        return as_text.eq(texts[0]) if len(texts) == 1 else as_text.isin(*texts)

    def _is_in_band(self, role: Role, edges: tuple[float, ...], name: str) -> Node:
        names = band_names(edges)
        if name not in names:  # The edges have been edited.
            return exp.false()
        place = names.index(name)
        number = self._number(role)
        bounds = [number >= self._in_precision_of(role, edge) for edge in edges[max(place - 1, 0) : place]]
        bounds += [number < self._in_precision_of(role, edge) for edge in edges[place : place + 1]]
        return exp.and_(*bounds) if bounds else exp.not_(number.is_(exp.null()))

    def _is_in_period(self, role: Role, start: pl.Series, every: str) -> Node:
        """By its two ends, which mean the same in every database and in every session's time zone."""
        ends = pl.concat([start, start.dt.offset_by(every)])
        zone = getattr(self._dtype(role), "time_zone", None)
        if zone and ends.dtype == pl.Date:
            # Where the clocks skip midnight, the day starts an hour later.
            hours = [ends.cast(pl.Datetime).dt.offset_by(shift) for shift in ("0h", "1h")]
            first, second = (
                hour.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null") for hour in hours
            )
            ends = first.fill_null(second)
        low, high = (constant(end, self.dialect) for end in ends)
        time = self._time(role)
        return exp.and_(time >= low, time < high)

    def _time(self, role: Role) -> Node:
        is_text = self._dtype(replace(role, kind="key")) == pl.String
        return exp.cast(self._value(role), "timestamp") if is_text else self._value(role)

    def _group(self, key: Key) -> Node:
        """A value that is the same for the rows of one group."""
        role = key.role
        assert role is not None
        if key.edges is not None:
            bands = [
                exp.If(this=self._is_in_band(role, key.edges, name), true=exp.convert(place))
                for place, name in enumerate(band_names(key.edges))
            ]
            return exp.Case(ifs=bands)
        if key.every is None:
            return self._number(role) if key.dtype.is_float() else self._value(role)
        if key.every not in _UNITS:
            raise ArgumentError(f"In SQL, a ranking goes by minutes, hours or days, and not by {key.every}.")
        time = self._time(role)
        zone = getattr(self._dtype(role), "time_zone", None)
        if zone and key.every == "1d" and self.dialect == "spark":
            time = exp.Anonymous(this="CONVERT_TIMEZONE", expressions=[exp.convert(zone), time])
        elif zone and key.every != "1m" and self.dialect != "spark":
            time = exp.Anonymous(this="TIMEZONE", expressions=[exp.convert(zone), time])
        return date_trunc(_UNITS[key.every], time)


def _as_probability(score: Node) -> Node:
    text = "CASE WHEN :score BETWEEN :low AND :high THEN :score END"
    return template(text, score=score, low=double(-ROUNDING), high=double(1 + ROUNDING))


def _clipped(value: Node, low: float, high: float) -> Node:
    """Unlike LEAST and GREATEST, this keeps a null."""
    text = "CASE WHEN :x < :low THEN :low WHEN :x > :high THEN :high ELSE :x END"
    return template(text, x=value, low=double(low), high=double(high))


def _through(function: Steps | Sigmoid, score: Node) -> Node:
    """The function of a score, by the same steps as its own."""
    if isinstance(function, Steps):
        starts = function.score.tolist()
        levels = function.probability.tolist()
        slopes = np.nan_to_num(np.diff(levels) / np.diff(starts)).tolist()
        branches = [exp.If(this=score < double(starts[0]), true=double(levels[0]))]
        for start, end, level, slope in zip(starts, starts[1:], levels, slopes, strict=False):
            line = double(slope) * (score - double(start)) + double(level) if slope else double(level)
            branches.append(exp.If(this=score < double(end), true=line))
        return exp.Case(ifs=[*branches, exp.If(this=score >= double(starts[-1]), true=double(levels[-1]))])
    if function.needs_probabilities:
        scaled = template("(LN(:p) - LN(1 - :p))", p=_clipped(_as_probability(score), EPSILON, 1 - EPSILON))
    else:
        scaled = _clipped(score, -1e300, 1e300)
    log_odds = double(function.slope) * scaled + double(function.intercept)
    exponent = _clipped(log_odds, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    return exp.Div(this=double(1), expression=template("(1 + EXP(0 - :x))", x=exponent), typed=True)
