"""Signs that a wrong column was named, from samples of the rows that a pass takes along the way."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.engine.batches import Batch
from cutline.engine.codes import scramble
from cutline.errors import plural
from cutline.metrics.record import Array
from cutline.observer import Reading
from cutline.sources.parts import Role, find_column
from cutline.spec.job import Job
from cutline.wording import key_text, shell_text, sql_constant

CASE_ID = "case id"  # The column of a chunk that holds the ids.
LOW_AUC, FEWEST_ROWS = 0.4, 8
_OF_A_BATCH, _OF_A_PASS, _IDS = 1 << 8, 1 << 15, 1 << 19  # Rows of each class that are kept; and ids.
_ALL_IDS, _ODD = 2**64 - 1, 0x9E3779B97F4A7C15
_PREDICTED = ("prediction_label", "predicted_label", "predicted", "prediction", "pred", "label")


Sample: TypeAlias = dict[str, Array]  # Columns of equal length.


@dataclass
class RowSample:
    """Adds up over chunks and machines. Small tables are kept whole."""

    scores: list[Sample] = field(default_factory=list)
    ids: list[Sample] = field(default_factory=list)
    id_cutoff: int = _ALL_IDS  # Ids are sampled by their hashes, so that a repeat is kept with the first.
    _sizes: Counter[str] = field(default_factory=Counter)

    def note_scores(self, batch: Batch) -> None:
        rows = {"group": batch.group, "positive": batch.positive, "score": batch.score}
        self.scores.append(
            _thinned(rows | ({} if batch.weight is None else {"weight": batch.weight}), _OF_A_BATCH)
        )

    def note_ids(self, values: pa.Array, group: Array) -> None:
        ids = pl.Series(values)
        if ids.dtype.is_integer():
            hashes = scramble(ids.fill_null(0).to_numpy())
        else:
            hashes = (ids.cast(pl.String) if ids.dtype == pl.Categorical else ids).hash().to_numpy()
        kept = np.flatnonzero((hashes <= self.id_cutoff) & ids.is_not_null().to_numpy())
        self.ids.append({"id": hashes[kept], "group": group[kept]})

    def add(self, other: "RowSample") -> None:
        self.scores += other.scores
        self.ids += other.ids
        self.id_cutoff = min(self.id_cutoff, other.id_cutoff)
        self._sizes.update(
            scores=sum(len(s["group"]) for s in other.scores), ids=sum(len(s["id"]) for s in other.ids)
        )
        if self._sizes["scores"] > 9 * _OF_A_PASS:
            self.scores, self._sizes["scores"] = [_thinned(_joined(self.scores), _OF_A_PASS)], 2 * _OF_A_PASS
        while self._sizes["ids"] > 2 * _IDS and self.id_cutoff:
            self.id_cutoff, ids = self.id_cutoff // 2, _joined(self.ids)
            self.ids = [{name: values[ids["id"] <= self.id_cutoff] for name, values in ids.items()}]
            self._sizes["ids"] = len(self.ids[0]["id"])

    def name_groups(self, keys: pl.DataFrame, job: Job) -> None:
        """Replace the numbers of groups, which hold within one scan only, by what their keys say."""
        models = np.array(
            [key_text(name) for name in keys["model"]] if job.model else [""] * max(len(keys), 1), object
        )
        for samples in (self.scores, self.ids):
            samples[:] = [rows | {"model": models[rows["group"]]} for rows in [_joined(samples)] if rows]
        if self.ids and job.keys:
            self.ids[0]["group"] = keys.hash_rows().to_numpy()[self.ids[0]["group"]]

    def warn(self, job: Job, reading: Reading) -> None:
        if self.ids and job.binding.id is not None and job.binding.unit is None:
            self._warn_of_repeats(job, job.binding.id)
        if self.scores and not job.binding.hard:
            for row in _by_model(pl.DataFrame(_joined(self.scores))).iter_rows(named=True):
                _warn_of_scores(job, reading, row)

    def _warn_of_repeats(self, job: Job, id: Role) -> None:
        ids = _joined(self.ids)
        is_first = pl.Series(ids["id"] + ids["group"].astype(np.uint64) * np.uint64(_ODD)).is_first_distinct()
        if len(repeats := np.flatnonzero(~is_first.to_numpy())):
            size = plural(len(repeats), "row") if self.id_cutoff == _ALL_IDS else "some rows"
            model = f', first for "{ids["model"][repeats[0]]}"' if job.binding.model else ""
            job.observer.warn(
                f'--id "{id.name}" repeats in {size}{model}, and every one of them counts. Keep one row for '
                f"each case or, if that is meant, give --unit {shell_text(id.name)}."
            )


def _warn_of_scores(job: Job, reading: Reading, row: dict[str, Any]) -> None:
    binding = job.binding
    role = next((role for role in binding.scores if role.name == row["model"]), binding.scores[0])
    whose = f'The scores in "{role.name}"' + f' of "{row["model"]}"' * bool(binding.model)
    is_filtered = binding.where is not None and set(binding.where.needs()) & set(role.needs())
    if 0.5 <= row["low"] < row["high"] <= 1 and not is_filtered and not binding.stored:
        job.observer.warn(f"{whose} all lie from 0.5 to 1. {_unfolding(job, role, reading)}")
    elif row["auc"] + 2 * row["error"] < LOW_AUC:
        flipped = f"1 - {role.sql}" if row["low"] >= 0 and row["high"] <= 1 else f"-{role.sql}"
        job.observer.warn(
            f"{whose} rank the classes backwards, with a ROC AUC of about {row['auc']:.2f}. If they are for "
            f'"{reading.negative}" and not "{reading.positive}", '
            f"{'count again with' if binding.stored else 'give'} "
            f"--score {shell_text(flipped)}."
        )


def _joined(samples: list[Sample]) -> Sample:
    return {
        name: np.concatenate([rows[name] for rows in samples]) for name in (samples[0] if samples else ())
    }


def _thinned(rows: Sample, most: int) -> Sample:
    """About so many rows of each class, at random. `stands_for` is how many rows each then represents."""
    positive = rows["positive"]
    if len(positive) <= 8 * most:
        return {"stands_for": np.ones(len(positive))} | {name: values.copy() for name, values in rows.items()}
    random, found = np.random.default_rng(0), np.count_nonzero(positive)
    is_rare = 2 * found < len(positive)
    rare, drawn = np.flatnonzero(positive if is_rare else ~positive), random.integers(0, len(positive), most)
    sides = (
        rare if len(rare) <= most else random.choice(rare, most, replace=False),
        drawn[positive[drawn] != is_rare],
    )
    sizes, picked = (len(rare), len(positive) - len(rare)), np.concatenate(sides)
    share = np.concatenate(
        [np.full(len(side), size / max(len(side), 1)) for side, size in zip(sides, sizes, strict=True)]
    )
    kept = {name: values[picked] for name, values in rows.items()}
    return kept | {"stands_for": kept.get("stands_for", 1) * share}


def _by_model(rows: pl.DataFrame) -> pl.DataFrame:
    """The range of each model's scores, and a rough ROC AUC with the most that sampling may have moved it."""
    weight, positive = pl.col("stands_for") * rows.get_column("weight", default=1), pl.col("positive")
    rows, weight = rows.with_columns(weight=weight), pl.col("weight")
    points = rows.group_by("model", "score").agg(
        weight.filter(positive).sum().alias("up"),
        weight.filter(~positive).sum().alias("down"),
    )
    up, down = pl.col("up"), pl.col("down")
    sizes = [
        weight.filter(side).sum() ** 2 / (weight.filter(side) ** 2).sum() for side in (positive, ~positive)
    ]
    spread = rows.group_by("model").agg(
        pl.len(),
        error=pl.when(pl.max("stands_for") == 1).then(0).otherwise(0.5 / pl.min_horizontal(sizes).sqrt()),
    )
    ranks = (
        points.sort("score")
        .group_by("model")
        .agg(
            low=pl.min("score"),
            high=pl.max("score"),
            auc=(up / up.sum() * (down.cum_sum() - down / 2) / down.sum()).sum(),
        )
    )
    found = ranks.join(spread, "model")
    return found.filter(pl.col("len") >= FEWEST_ROWS, pl.col("auc").is_not_nan()).sort("model")


def _unfolding(job: Job, score: Role, reading: Reading) -> str:
    """How to turn the confidence of the predicted class into the probability of the positive one."""
    from cutline.expressions.syntax import identifier

    schema, label = job.binding.table.parts[0].schema, job.binding.label
    found = [name for name in (find_column(schema, guess) for guess in _PREDICTED) if name]
    truth = find_column(schema, label.needs()[0]) if label.needs() else None
    predicted = next((name for name in found if name != truth), found[0] if found else None)
    test = f"{identifier(predicted) if predicted else 'PREDICTED_CLASS'} = {sql_constant(reading.positive)}"
    mended = shell_text(f"CASE WHEN {test} THEN {score.sql} ELSE 1 - {score.sql} END")
    other = f', and name the truth with --label, which is now "{truth}"' if predicted == truth else ""
    return (
        "If they are the confidence of the predicted class, as PyCaret, Weka and Hugging Face write it, "
        f"give --score {mended}{other}."
    )
