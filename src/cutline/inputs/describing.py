"""What stored counts record of the predictions that they are made from."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import NO_LABEL_COLUMN, RIGHT
from cutline.errors import ArgumentError
from cutline.inputs.bound import BoundPredictions
from cutline.policies.grids import Thresholds
from cutline.policies.policy import DEFAULT_THRESHOLD
from cutline.spelling import spell, spell_quoted
from cutline.stored import (
    Description,
    Origin,
    fixed_grid,
)
from cutline.stored.grid import check_default_grid, check_on_grid

_SAMPLED_BYTES = 1 << 16  # A file's fingerprint is of its size, and of so much of each end.


def describe(predictions: BoundPredictions, thresholds: Thresholds | None) -> Description:
    """All but the `origins`, which only the rows can tell. Refuses what counts cannot keep."""
    if predictions.unit:
        raise ArgumentError(f"Stored counts keep no units. Leave {spell('--unit')} out.")
    if predictions.stratum:
        raise ArgumentError(f"Stored counts keep no strata. Leave {spell('--strata')} out.")
    if predictions.missing == "estimate":
        option = spell("--missing", "estimate")
        raise ArgumentError(f"Stored counts keep the unlabelled rows. Give {option} when you read them.")
    if predictions.classes and predictions.costs:
        raise ArgumentError("Stored counts of many classes keep no costs from columns. Give them as numbers.")
    predictions.needs_top_class("count")
    if predictions.ranks_by_saving:
        example = spell_quoted("--score", "p * amount - (1 - p) * 5")
        raise ArgumentError(
            f"Stored counts keep no {spell('--rank')}. Count the saving itself, as in {example}."
        )
    grid = fixed_grid(thresholds)
    if grid is not None:
        predictions.needs_scores(spell("--thresholds"))
    if predictions.stored is None:
        return _describe_rows(predictions, grid)
    return _describe_merged(predictions, predictions.stored, grid)


def _describe_rows(predictions: BoundPredictions, grid: list[float] | None) -> Description:
    if any(key.quantiles for key in predictions.keys):
        raise ArgumentError(
            "Bands at quantiles depend on the rows, so such counts would not merge. Give edges."
        )
    check_default_grid(grid, predictions.rule)
    classes = predictions.classes
    positive = RIGHT if predictions.is_top_class else predictions.two_classes.named
    return Description(
        thresholds=[DEFAULT_THRESHOLD] if predictions.hard else grid,
        rule=predictions.rule,
        score_type=_score_type(predictions),
        positive=None if positive is None else str(positive),
        keys=predictions.keys.names,
        cuts=_cuts(predictions),
        columns=_columns_by_option(predictions),
        prices=dict(predictions.prices),
        missing="drop" if predictions.leaves_rows_out else "error",
        sources=(),
        classes=classes.known.names if classes else None,
        multilabel=bool(classes and classes.multilabel),
        top_class=predictions.is_top_class,
        prevalence=predictions.prevalence,
        recalibration=predictions.scale,
        review_price=predictions.review_price,
    )


def _describe_merged(
    predictions: BoundPredictions, stored: Description, grid: list[float] | None
) -> Description:
    """Where the source is stored counts already."""
    check_on_grid(stored.grid, np.array(grid or []), stored.rule)
    cuts = {}
    for key in predictions.keys:
        if key.role and isinstance(key.role.source, str) and key.role.source in stored.cuts:
            cuts[key.name] = stored.cuts[key.role.source]
    return replace(
        stored,
        thresholds=stored.thresholds if grid is None else grid,
        keys=predictions.keys.names,
        cuts=cuts | _cuts(predictions),
        prices=dict(predictions.prices),
        missing="drop" if predictions.leaves_rows_out else "error",
        prevalence=predictions.true_prevalence,
        review_price=predictions.review_price,
    )


def _cuts(predictions: BoundPredictions) -> dict[str, str]:
    """The length of each key's periods, or the edges of its bands."""
    cuts = {}
    for key in predictions.keys:
        if key.every:
            cuts[key.name] = key.every
        elif key.edges:
            cuts[key.name] = str(list(key.edges))
    return cuts


def _columns_by_option(predictions: BoundPredictions) -> dict[str, list[str]]:
    columns = {"label": [predictions.label.name if predictions.has_label_column else NO_LABEL_COLUMN]}
    columns["predicted" if predictions.hard else "score"] = [role.name for role in predictions.scores]
    if predictions.weight:
        columns["weight"] = [predictions.weight.name]
    for cell, role in predictions.costs.items():
        columns[f"cost_{cell}"] = [role.name]
    return columns


def _score_type(predictions: BoundPredictions) -> str:
    """The types in which scores are compared with thresholds, such as "float32" or "float32+float64"."""
    if predictions.recalibration or predictions.hard:
        return "float64"
    names = set()
    for part in predictions.table.one_per_schema:
        for role in predictions.scores:
            dtype = _item_type(part.dtype(role))
            names.add(str(dtype).lower() if dtype.is_float() else "float64")
    return "+".join(sorted(names))


def _item_type(dtype: Any) -> pl.DataType:
    """The type of one score, where they may be in a list or a struct."""
    if isinstance(dtype, pl.List | pl.Array):
        return _item_type(dtype.inner)
    if isinstance(dtype, pl.Struct):
        field_types = [_item_type(field.dtype) for field in dtype.fields]
        return next((field_type for field_type in field_types if field_type.is_float()), field_types[0])
    item_type: pl.DataType = dtype
    return item_type


# The sources


def origins(predictions: BoundPredictions, rows: pl.DataFrame) -> list[Origin]:
    """Each source with a fingerprint of its content, by which a second count of it is known."""
    where = None if predictions.where is None else _as_recorded(predictions.where.typed)
    origins = []
    if predictions.stored is not None:
        for origin in predictions.stored.sources:
            conditions = [condition for condition in (origin.where, where) if condition]
            origins.append(replace(origin, where=" AND ".join(conditions) or None))
        return origins
    for part in predictions.table.parts:
        files = {number: member.name for number, member in enumerate(part.members) if member.rows}
        for number, name in (files or {0: part.name}).items():
            hive_path = "".join(f"{key.name}={key[number]}/" for key in part.hive)
            with part.reading():
                origins.append(_origin(name, hive_path, rows, where))
    return origins


def _as_recorded(condition: str) -> str:
    """A condition in Polars' notation, as format 1 holds it, so that its spacing does not matter."""
    try:
        return str(pl.sql_expr(condition))
    except pl.exceptions.PolarsError:
        return condition


def _origin(name: str, hive_path: str, rows: pl.DataFrame, where: str | None) -> Origin:
    path = Path(name)
    if "://" in name or path.is_dir():  # A URL, or a lake table.
        return Origin(name, name, "", where)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(_SAMPLED_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _SAMPLED_BYTES, 0))
            end = file.read()
        fingerprint = _fingerprint(f"{hive_path}{size}".encode() + start + end)
        return Origin(hive_path + path.name, name, fingerprint, where)
    # A frame has no bytes of its own, so its counts stand for it.
    content = rows.with_columns(pl.selectors.float().cast(pl.Float32)).write_ndjson()
    return Origin(name, "", _fingerprint(content.encode()), where)


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
