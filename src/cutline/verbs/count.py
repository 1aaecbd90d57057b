"""`count`: the one step that touches rows, as a small table to store and merge."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BIN, CLASS, MARKER, NO_LABEL_COLUMN, POSITIVE, PREDICTED, working
from cutline.engine.counting.cases import CASE_CELL, count_classes
from cutline.engine.groups import NO_LABEL, NO_SCORE, NOT_ADDING_UP, OUTSIDE_0_1, SEEN, Groups
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.reading.stored_counts import NEEDS_THRESHOLDS, check_on_grid
from cutline.engine.reading.validation import RIGHT
from cutline.engine.sums import GROUP, CountSpec, Sums
from cutline.errors import ArgumentError, DataError, plural
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.options import Option, verb_without
from cutline.policies.grids import Thresholds
from cutline.policies.policy import DEFAULT_THRESHOLD
from cutline.sources.parts import Role
from cutline.spelling import spell
from cutline.stored.format import (
    LEFT_OUT,
    NO_SCORE_PROBLEM,
    STORED,
    UNNORMALIZED,
    Description,
    Origin,
    columns_of,
    fixed_grid,
)

_GROUP = working("group")
_SAMPLED_BYTES = 1 << 16


@verb_without(totals="Give `totals=` to the verb that reads the counts.")
def count(
    predictions: Input,
    *,
    thresholds: Annotated[
        Thresholds | None,
        Option("SPEC", "A fixed grid, such as -5:5:0.01. Default: a fine one for probabilities."),
    ] = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Counts to store and merge. Saved as Parquet, they serve the other verbs in place of predictions.

    The result has sums by group, bin and label. Stored counts as the source are merged, and rolled up to
    `by`. Rows with no label, or no label column, are kept for `monitor`.

    >>> import polars as pl, cutline as cl
    >>> monday = cl.count(pl.DataFrame({"label": [1, 0], "score": [0.9, 0.6]})).collect()
    >>> tuesday = cl.count(pl.DataFrame({"label": [1, 0], "score": [0.4, 0.1]})).collect()
    >>> cl.matrix(pl.concat([monday, tuesday])).select("tp", "fp", "fn", "tn").collect().row(0)
    (1, 1, 1, 1)
    """
    bound = bind(predictions, options, needs_labels=False)
    if bound.classes or bound.prevalence is not None:
        bound.needs_label_column()
    else:
        bound = replace(bound, keeps_unlabelled=True)
    if bound.unit:
        raise ArgumentError(f"Stored counts keep no units. Leave {spell('--unit')} out.")
    if bound.classes and bound.costs:
        raise ArgumentError("Stored counts of many classes keep no costs from columns. Give them as numbers.")
    bound = bound.by_class(False)
    description = _planned(bound, thresholds)
    schema = bound.schema(columns_of(description))
    schema = pl.Schema({name: schema[name] for name in (*bound.keys.names, *columns_of(description))})
    return deferred(bound, lambda evaluation: _table(evaluation, description), schema)


def _planned(predictions: BoundPredictions, thresholds: Thresholds | None) -> Description:
    """The description, but for what only the rows can tell."""
    binding, grid = predictions, fixed_grid(thresholds)
    if grid is not None:
        predictions.needs_scores("--thresholds")
    cuts = {
        key.name: key.every or str(list(key.edges or ()))
        for key in predictions.keys
        if key.every or key.edges
    }
    if (stored := binding.stored) is not None:
        kept = {
            key.name: key.role.source
            for key in predictions.keys
            if key.role and isinstance(key.role.source, str)
        }
        cuts = {name: stored.cuts[source] for name, source in kept.items() if source in stored.cuts} | cuts
        check_on_grid(stored.grid, np.array(grid or []))
        grid = stored.thresholds if grid is None else grid  # type: ignore[assignment]
        return replace(
            stored,
            thresholds=grid,
            keys=predictions.keys.names,
            cuts=cuts,
            prices=dict(binding.prices),
            missing=binding.missing,
            prevalence=binding.true_prevalence,
            review_price=binding.review_price,
        )
    if any(key.quantiles for key in predictions.keys):
        raise ArgumentError(
            "Bands at quantiles depend on the rows, so such counts would not merge. Give edges."
        )
    roles: dict[str, list[Role]] = {
        "label": [binding.label],
        "predicted" if binding.hard else "score": list(binding.scores),
        **({"weight": [binding.weight]} if binding.weight else {}),
        **{f"cost_{cell}": [role] for cell, role in binding.costs.items()},
    }
    dtypes = {
        _item_type(part.dtype(role)) for part in binding.table.one_per_schema for role in binding.scores
    }
    compared = {
        str(dtype).lower() if dtype.is_float() and not binding.hard else "float64" for dtype in dtypes
    }
    columns = {option: [role.name for role in named] for option, named in roles.items()}
    if not binding.has_label_column:
        columns["label"] = [NO_LABEL_COLUMN]
    positive = RIGHT if binding.is_top_class else binding.two_classes.named
    return Description(
        thresholds=[DEFAULT_THRESHOLD] if binding.hard else grid,
        rule=binding.rule,
        score_type="float64" if binding.recalibration else "+".join(sorted(compared)),
        positive=None if positive is None else str(positive),
        keys=predictions.keys.names,
        cuts=cuts,
        columns=columns,
        prices=dict(binding.prices),
        missing=binding.missing,
        sources=(),
        classes=predictions.classes.known.names if predictions.classes else None,
        multilabel=bool(predictions.classes and predictions.classes.multilabel),
        top_class=binding.is_top_class,
        prevalence=binding.prevalence,
        recalibration=binding.scale,
        review_price=binding.review_price,
    )


def _item_type(dtype: Any) -> pl.DataType:
    """Of the scores in a list or a struct."""
    if isinstance(dtype, pl.Struct):
        return max((_item_type(field.dtype) for field in dtype.fields), key=lambda own: own.is_float())
    return _item_type(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype


def _table(evaluation: Evaluation, description: Description) -> pl.DataFrame:
    predictions = evaluation.predictions
    groups, counted, by_class = (_of_many if predictions.classes else _of_two)(evaluation, description)
    if description.thresholds is None and groups.frame[OUTSIDE_0_1].sum():
        raise DataError(NEEDS_THRESHOLDS)
    counted = counted.with_columns(problem=pl.lit(None, pl.String))
    rows = pl.concat([counted, *_left_out(groups, counted), *by_class], how="diagonal_relaxed")
    rows = pl.DataFrame(
        [*groups.frame[rows[_GROUP]].select(pl.nth(range(len(predictions.keys.names)))), *rows]
    )
    sources = list(_origins(predictions, rows))
    header = pl.DataFrame({MARKER: [replace(description, sources=sources).text(rows.height)]})
    absent = {
        name: dtype for name, dtype in columns_of(description).items() if name not in (*rows.columns, MARKER)
    }
    return pl.concat([header, rows, pl.DataFrame(schema=absent)], how="diagonal")


def _of_two(evaluation: Evaluation, wanted: Description) -> tuple[Groups, pl.DataFrame, list[pl.DataFrame]]:
    """The groups, the rows that hold each case once, and any other rows."""
    (counts,) = evaluation.sums(CountSpec(wanted.grid, tuple(wanted.sums), is_fine=True))
    reading = evaluation.predictions.observer.reading
    assert reading is not None
    bins, positive = _bins(counts), pl.col("positive")
    _warn_of_unlabelled(evaluation.predictions, int(bins.filter(positive.is_null())[STORED + "rows"].sum()))
    label = pl.when(positive).then(pl.lit(reading.positive)).when(~positive).then(pl.lit(reading.negative))
    return counts.groups, bins.select(_GROUP, label.alias("label"), pl.exclude(_GROUP)), []


def _warn_of_unlabelled(predictions: BoundPredictions, rows: int) -> None:
    predictions.warn_of_no_label_column()
    if rows and predictions.has_label_column:
        found = f"{plural(rows, 'row')} {'has' if rows == 1 else 'have'} no label"
        predictions.observer.warn(
            f"Left out under --missing drop: {found}. Only monitor will use them."
            if predictions.missing == "drop"
            else f"{found}. The counts keep them for monitor, and other verbs will need --missing drop."
        )


def _of_many(evaluation: Evaluation, wanted: Description) -> tuple[Groups, pl.DataFrame, list[pl.DataFrame]]:
    many = evaluation.predictions.classes
    assert many is not None
    cases, *classes = evaluation.reduce(partial(count_classes, many=many, description=wanted), [CASES])
    names, group, facts = pl.lit(pl.Series(many.known.names)), pl.col("group"), cases.groups.frame

    def once(name: str) -> pl.Expr:
        """A count of a whole group, in its first row."""
        return pl.lit(facts[name]).gather(group) * group.is_first_distinct()

    counted = cases.frame.select(
        group.alias(_GROUP),
        *(names.gather(name).alias(name) for name in (ACTUAL, PREDICTED)),
        "bin",
        pl.exclude(*CASE_CELL, "improbable").name.prefix(STORED),
        once(OUTSIDE_0_1).alias(STORED + "improbable"),
        once(NOT_ADDING_UP).alias(STORED + UNNORMALIZED),
    )
    place = pl.col(_GROUP)
    split = [names.gather(place % len(many.known)).alias(CLASS), place // len(many.known)]
    return (
        cases.groups,
        counted,
        [_bins(own).with_columns(split) for own in classes],
    )


def _bins(sums: Sums) -> pl.DataFrame:
    return sums.frame.select(
        pl.col(GROUP).cast(pl.Int64).alias(_GROUP),
        POSITIVE,
        pl.col(BIN).cast(pl.Int64),
        pl.col(sums.spec.summands).name.prefix(STORED),
    )


def _left_out(groups: Groups, counted: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Rows for what `--missing drop` left out, so that readers can still tell the shares of such rows."""
    facts = groups.frame
    kept = np.bincount(counted[_GROUP], counted[STORED + "rows"], len(facts)).astype(np.int64)
    others = facts[SEEN] - facts[NO_LABEL] - kept
    neither = (facts[NO_SCORE] - others.clip(0)).clip(0)
    for rows, problem in (
        (facts[NO_LABEL] - neither, None),
        (neither, NO_SCORE_PROBLEM),
        (others, LEFT_OUT),
    ):
        frame = rows.alias(STORED + "rows").to_frame().with_row_index(_GROUP)
        yield frame.filter(rows > 0).with_columns(problem=pl.lit(problem, pl.String))


def _recorded(condition: str) -> str:
    """A condition in Polars' notation, as format 1 holds it, so that its spacing does not matter."""
    try:
        return str(pl.sql_expr(condition))
    except pl.exceptions.PolarsError:
        return condition


def _origins(predictions: BoundPredictions, rows: pl.DataFrame) -> Iterator[Origin]:
    """Each source with a fingerprint of its content, by which a second count of it is known."""
    binding = predictions
    where = None if binding.where is None else _recorded(binding.where.typed)
    if binding.stored is not None:
        for source in binding.stored.sources:
            yield replace(source, where=" AND ".join(filter(None, [source.where, where])) or None)
        return
    for part in binding.table.parts:
        files = [(k, member.name) for k, member in enumerate(part.members) if member.rows]
        for index, name in files or [(0, part.name)]:
            keys = "".join(f"{key.name}={key[index]}/" for key in part.hive)
            with part.reading():
                yield _origin(name, keys, rows, where)


def _origin(name: str, keys: str, rows: pl.DataFrame, where: str | None) -> Origin:
    path = Path(name)
    if "://" in name or path.is_dir():  # A URL, or a lake table.
        return Origin(name, name, "", where)
    if path.is_file():
        with path.open("rb") as file:
            start, size = file.read(_SAMPLED_BYTES), file.seek(0, 2)
            file.seek(max(size - _SAMPLED_BYTES, 0))
            digest = hashlib.sha256(f"{keys}{size}".encode() + start + file.read())
        return Origin(keys + path.name, name, digest.hexdigest()[:32], where)
    # A frame has no bytes of its own, so its counts stand for it.
    content = rows.with_columns(pl.selectors.float().cast(pl.Float32)).write_ndjson()
    return Origin(name, "", hashlib.sha256(content.encode()).hexdigest()[:32], where)
