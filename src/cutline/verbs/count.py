"""`count`: the one step that touches rows, as a small table to store and merge."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, CLASS, MARKER, NO_LABEL_COLUMN, PREDICTED, working
from cutline.engine.counting.cases import CELL, CaseCounts, count_classes
from cutline.engine.counting.sparse import POSITIVE_ROWS, UNLABELLED_ROWS, Sparse, count_sparsely
from cutline.engine.groups import NO_LABEL, NO_SCORE, NOT_ADDING_UP, OUTSIDE_0_1, SEEN, Groups
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.reading.stored_counts import NEEDS_THRESHOLDS, check_on_grid
from cutline.engine.reading.validation import RIGHT
from cutline.errors import ArgumentError, DataError, plural
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import deferred
from cutline.inputs.job import Input, Job, make_job
from cutline.inputs.options import Options
from cutline.options import Option, verb
from cutline.policies.grids import Thresholds
from cutline.policies.policy import DEFAULT_THRESHOLD
from cutline.sources.parts import Role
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


@verb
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
    job = make_job(predictions, options, needs_labels=False)
    if job.classes or job.binding.prevalence is not None:
        job.binding.needs_label_column()
    else:
        job = replace(job, keeps_unlabelled=True)
    if job.totals or job.binding.unit:
        raise ArgumentError(
            "Stored counts keep no units and no totals. Give --totals to the verb that reads them."
        )
    if job.classes and job.binding.costs:
        raise ArgumentError("Stored counts of many classes keep no costs from columns. Give them as numbers.")
    job = replace(job, per_class=False)
    description = _planned(job, thresholds)
    schema = job.schema(columns_of(description))
    schema = pl.Schema({name: schema[name] for name in (*job.names, *columns_of(description))})
    return deferred(job, lambda evaluation: _table(evaluation, description), schema)


def _planned(job: Job, thresholds: Thresholds | None) -> Description:
    """The description, but for what only the rows can tell."""
    binding, grid = job.binding, fixed_grid(thresholds)
    if grid is not None:
        job.needs_scores("--thresholds")
    cuts = {key.name: key.every or str(list(key.edges or ())) for key in job.keys if key.every or key.edges}
    if (stored := binding.stored) is not None:
        kept = {
            key.name: key.role.source for key in job.keys if key.role and isinstance(key.role.source, str)
        }
        cuts = {name: stored.cuts[source] for name, source in kept.items() if source in stored.cuts} | cuts
        check_on_grid(stored.grid, np.array(grid or []))
        grid = stored.thresholds if grid is None else grid  # type: ignore[assignment]
        return replace(
            stored,
            thresholds=grid,
            keys=job.names,
            cuts=cuts,
            prices=dict(binding.prices),
            missing=binding.missing,
            prevalence=binding.true_prevalence,
            review_price=binding.review_price,
        )
    if any(key.quantiles for key in job.keys):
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
    positive = RIGHT if binding.is_top_class else binding.classes.named
    return Description(
        thresholds=[DEFAULT_THRESHOLD] if binding.hard else grid,
        rule=binding.rule,
        score_type="float64" if binding.recalibration else "+".join(sorted(compared)),
        positive=None if positive is None else str(positive),
        keys=job.names,
        cuts=cuts,
        columns=columns,
        prices=dict(binding.prices),
        missing=binding.missing,
        sources=(),
        classes=job.classes.known.names if job.classes else None,
        multilabel=bool(job.classes and job.classes.multilabel),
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
    job = evaluation.job
    groups, counted, by_class = (_of_many if job.classes else _of_two)(evaluation, description)
    if description.thresholds is None and groups.frame[OUTSIDE_0_1].sum():
        raise DataError(NEEDS_THRESHOLDS)
    counted = counted.with_columns(problem=pl.lit(None, pl.String))
    rows = pl.concat([counted, *_left_out(groups, counted), *by_class], how="diagonal_relaxed")
    rows = pl.DataFrame([*groups.frame[rows[_GROUP]].select(pl.nth(range(len(job.names)))), *rows])
    sources = list(_origins(job, rows))
    header = pl.DataFrame({MARKER: [replace(description, sources=sources).text(rows.height)]})
    absent = {
        name: dtype for name, dtype in columns_of(description).items() if name not in (*rows.columns, MARKER)
    }
    return pl.concat([header, rows, pl.DataFrame(schema=absent)], how="diagonal")


def _of_two(evaluation: Evaluation, wanted: Description) -> tuple[Groups, pl.DataFrame, list[pl.DataFrame]]:
    """The groups, the rows that hold each case once, and any other rows."""
    (counts,) = evaluation.reduce(
        partial(count_sparsely, grid=wanted.grid, sums=wanted.sums, rule=wanted.rule)
    )
    reading = evaluation.job.observer.reading
    assert reading is not None
    bins, positive = _bins(counts), pl.col("positive")
    _warn_of_unlabelled(evaluation.job, int(bins.filter(positive.is_null())[STORED + "rows"].sum()))
    label = pl.when(positive).then(pl.lit(reading.positive)).when(~positive).then(pl.lit(reading.negative))
    return counts.groups, bins.select(_GROUP, label.alias("label"), pl.exclude(_GROUP)), []


def _warn_of_unlabelled(job: Job, rows: int) -> None:
    job.warn_of_no_label_column()
    if rows and job.binding.has_label_column:
        found = f"{plural(rows, 'row')} {'has' if rows == 1 else 'have'} no label"
        job.observer.warn(
            f"Left out under --missing drop: {found}. Only monitor will use them."
            if job.binding.missing == "drop"
            else f"{found}. The counts keep them for monitor, and other verbs will need --missing drop."
        )


def _of_many(evaluation: Evaluation, wanted: Description) -> tuple[Groups, pl.DataFrame, list[pl.DataFrame]]:
    many = evaluation.job.classes
    assert many is not None
    cases, *classes = evaluation.reduce(partial(count_classes, many=many, wanted=wanted), [CASES])
    assert isinstance(cases, CaseCounts)
    names, group, facts = pl.lit(pl.Series(many.known.names)), pl.col("group"), cases.groups.frame

    def once(name: str) -> pl.Expr:
        """A count of a whole group, in its first row."""
        return pl.lit(facts[name]).gather(group) * group.is_first_distinct()

    counted = cases.sums.select(
        group.alias(_GROUP),
        *(names.gather(name).alias(name) for name in (ACTUAL, PREDICTED)),
        "bin",
        pl.exclude(*CELL, "improbable").name.prefix(STORED),
        once(OUTSIDE_0_1).alias(STORED + "improbable"),
        once(NOT_ADDING_UP).alias(STORED + UNNORMALIZED),
    )
    place = pl.col(_GROUP)
    split = [names.gather(place % len(many.known)).alias(CLASS), place // len(many.known)]
    return (
        cases.groups,
        counted,
        [_bins(own).with_columns(split) for own in classes if isinstance(own, Sparse)],
    )


def _bins(counts: Sparse) -> pl.DataFrame:
    group, bin, kind = (pl.lit(pl.Series(values)) for values in counts.places())
    return counts.sums.select(
        group.alias(_GROUP),
        pl.when(kind != UNLABELLED_ROWS).then(kind == POSITIVE_ROWS).alias("positive"),
        bin.cast(pl.Int64).alias("bin"),
        pl.exclude("cell").name.prefix(STORED),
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


def _origins(job: Job, rows: pl.DataFrame) -> Iterator[Origin]:
    """Each source with a fingerprint of its content, by which a second count of it is known."""
    binding = job.binding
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
