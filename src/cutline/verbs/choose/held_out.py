"""Trying a choice on held-out rows, whose counts must be scaled to meet its budgets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import CELLS, LOADS, REVIEWED, UNSCORED, working
from cutline.engine.positions import joined_by
from cutline.engine.sums import CountSpec
from cutline.evaluation.loads import has_unlabelled, with_loads
from cutline.evaluation.passes import Evaluation
from cutline.expressions.terms import Term, placeholder
from cutline.gate.expected import MOST_UNSCORED, Expected
from cutline.gate.judging import LACK, unmet
from cutline.inputs.keys import Key
from cutline.metrics.conditions import Condition
from cutline.metrics.totals import SUMS
from cutline.sources.parts import Role
from cutline.verbs.choose.total_condition import by_model

NO_HELD_OUT_ROWS = "no held-out row has a label and a score"
_SCALE, _LOAD_SCALE, _HELD = working("scale"), working("load scale"), working("held weight")
_IS_UNDATED, _UNDATED = working("is undated"), working("undated")


def scales(choosing: Evaluation, held: Evaluation, conditions: Sequence[Condition]) -> pl.DataFrame:
    """For each model, by how much its held-out counts would grow, were they of as many rows as chose."""
    reads_load = any(condition.test.reads_load for condition in conditions)
    chose, kept = (_weights(side, reads_load=reads_load) for side in (choosing, held))
    model = by_model(held.predictions).keys.names
    kept = kept.rename({name: _HELD + name for name in (_SCALE, _LOAD_SCALE)})
    both = joined_by(chose, kept, model, [_HELD + _SCALE, _HELD + _LOAD_SCALE])
    return both.select(*model, *(pl.col(name) / pl.col(_HELD + name) for name in (_SCALE, _LOAD_SCALE)))


def _weights(rows: Evaluation, *, reads_load: bool) -> pl.DataFrame:
    """Each model's weight: of the labelled rows, and of all that count in a load."""
    (labelled,) = rows.sums(CountSpec())
    whole = labelled
    if reads_load and has_unlabelled(rows.predictions, labelled.groups):
        (whole,) = rows.all_rows().sums(CountSpec())
    models, number = labelled.groups.merged(by_model(rows.predictions).keys.names)
    weights = {
        name: np.bincount(number, counts.array("weight"))
        for name, counts in ((_SCALE, labelled), (_LOAD_SCALE, whole))
    }
    return pl.DataFrame({**models.keys.to_dict(), **weights})


def scaled(counts: pl.DataFrame, by: pl.DataFrame) -> pl.DataFrame:
    """Held-out counts as a goal's conditions are put to them. `by` are the `scales`."""
    model = [name for name in by.columns if name not in (_SCALE, _LOAD_SCALE)]
    counts = joined_by(with_loads(counts), by, model, [_SCALE, _LOAD_SCALE])
    return counts.with_columns(
        *(pl.col(name) * pl.col(_SCALE) for name in SUMS if name in counts),
        pl.col(LOADS) * pl.col(_LOAD_SCALE),
    )


def unmet_on(counts: pl.DataFrame, conditions: Sequence[Condition], by: pl.DataFrame) -> pl.Series:
    """For each group of held-out counts, why it breaks the conditions. Null where it keeps them."""
    is_empty = pl.sum_horizontal(name for name in (*CELLS, *REVIEWED) if name in counts) == 0
    lack = pl.when(is_empty).then(pl.lit(NO_HELD_OUT_ROWS))
    return unmet(conditions, scaled(counts.with_columns(lack.alias(LACK)), by))


def undated_on(held: Evaluation, choosing: Evaluation, holdout: Role) -> pl.DataFrame:
    """For each model, a `LACK` if many of the rows that chose have no date: they may be held-out ones."""
    predictions, source = by_model(choosing.predictions), holdout.source
    assert isinstance(source, Term)
    is_null = Term("call", (source,), template=pl.col(placeholder(0)).is_null())
    key = Key(_IS_UNDATED, pl.Boolean(), replace(holdout, source=is_null))
    (counts,) = Evaluation(predictions.quietly().with_keys(segments=(key,))).sums(CountSpec())
    weight = pl.Series(_UNDATED, counts.array("weight"))
    undated = counts.groups.keys.with_columns(weight).filter(_IS_UNDATED)
    models = joined_by(_weights(held, reads_load=False), undated, predictions.keys.names, [_UNDATED])
    lack = pl.lit("rows with no date chose the threshold, and may belong to the holdout")
    return models.with_columns(
        pl.when(pl.col(_UNDATED) > MOST_UNSCORED * pl.col(_SCALE)).then(lack).alias(LACK)
    )


def unscored_on(held: Evaluation, bounds: Sequence[Condition]) -> pl.DataFrame:
    """The groups with too many unscored cases, and their `LACK`: by these conditions, or the usual one."""
    expected = Expected.of(held)
    if not bounds:
        return expected.unscored()
    groups = (
        expected.by(expected.predictions.keys.names, allows_unscored=True).drop(LACK).drop_nulls(UNSCORED)
    )
    return groups.with_columns(unmet(bounds, groups).alias(LACK)).drop_nulls(LACK)
