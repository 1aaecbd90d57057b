"""Requirements such as `precision >= 0.9`, and the value that each one is about."""

from dataclasses import dataclass, replace

import polars as pl

from cutline.arithmetic import SIGNS, outermost
from cutline.catalog import Catalog, Metric, with_metrics
from cutline.expressions import Column, Columns, alias_of, as_list, parse_sql, quote_f_scores
from cutline.wording import exact

_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">="}


@dataclass(frozen=True)
class Condition:
    """A test of one result row. The rest is known where the test is a single comparison."""

    text: str
    test: Metric
    subject: Metric | None = None  # The side that is not a constant, or the left one.
    sign: str | None = None
    bound: float | None = None

    def holds(self, frame: pl.DataFrame) -> pl.Series:
        """An undefined metric satisfies no condition."""
        return with_metrics(frame, [self.test])[self.test.name].fill_null(False)

    def value(self, frame: pl.DataFrame) -> pl.Series:
        if self.subject is None:
            return pl.repeat(None, frame.height, dtype=pl.Float64, eager=True)
        return with_metrics(frame, [self.subject])[self.subject.name].cast(pl.Float64)


def parse_conditions(asked: Columns | None, catalog: Catalog) -> list[Condition]:
    """SQL or Polars conditions over the catalog's metrics. `a AND b` gives two."""
    return [condition for item in as_list(asked) for condition in _conditions(item, catalog)]


def _conditions(asked: Column, catalog: Catalog) -> list[Condition]:
    expr = parse_sql(quote_f_scores(asked), "--require") if isinstance(asked, str) else asked
    text = asked.strip() if isinstance(asked, str) else alias_of(expr)
    test = catalog.one(expr.alias(text or "the condition"), "--require", dtype=pl.Boolean())
    test = replace(test, name="_holds")
    operator, sides = outermost(expr)
    if operator in ("And", "LogicalAnd") and (text is None or _in_words(expr)):
        return [condition for side in sides for condition in _conditions(side, catalog)]
    text = text or _in_words(expr) or str(expr)
    if operator not in SIGNS:
        roots = set(expr.meta.root_names())
        return [Condition(text, test, catalog.one(roots.pop(), "--require") if len(roots) == 1 else None)]
    sign, constants = SIGNS[operator], [not side.meta.root_names() for side in sides]
    if constants[0]:
        sides, sign = sides[::-1], _MIRRORED.get(sign, sign)
    side = sides[0].meta.output_name() if sides[0].meta.is_column() else sides[0].alias("_value")
    bound = pl.select(sides[1].cast(pl.Float64)).item() if any(constants) else None
    return [Condition(text, test, catalog.one(side, "--require"), sign, bound)]


def _in_words(expr: pl.Expr) -> str | None:
    """Comparisons of names and numbers, as they would be typed. None for anything more involved."""
    if not expr.meta.root_names():
        return exact(pl.select(expr.cast(pl.Float64)).item())
    if expr.meta.is_column() or alias_of(expr):
        return expr.meta.output_name()
    operator, sides = outermost(expr)
    word = {**SIGNS, "And": "AND", "LogicalAnd": "AND"}.get(operator or "")
    texts = [_in_words(side) for side in sides] if word else [None]
    return None if None in texts else f"{texts[0]} {word} {texts[1]}"
