"""Signs that a wrong column was named, from samples of the rows that a pass takes along the way."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.engine.batches import Batch
from cutline.engine.codes import scramble
from cutline.errors import plural
from cutline.inputs.parts import Role, find_column
from cutline.metrics.record import Array
from cutline.observer import Reading
from cutline.spec.job import Job
from cutline.wording import key_text, shell_text, sql_constant

CASE_ID = "case id"  # The column of a chunk that holds the ids.
LOW_AUC, FEWEST_ROWS = 0.4, 8
_OF_A_BATCH, _OF_A_PASS, _IDS = 1 << 8, 1 << 15, 1 << 19  # Rows of each class that are kept; and ids.
_PREDICTED = ("prediction_label", "predicted_label", "predicted", "prediction", "pred", "label")


@dataclass
class RowSample:
    """Adds up over chunks and machines. Small tables are kept whole."""

    scores: list[pl.DataFrame] = field(default_factory=list)
    ids: list[pl.DataFrame] = field(default_factory=list)
    id_cutoff: int = 2**64 - 1  # Ids are sampled by their hashes, so that a repeat is kept with the first.
    _held: int = 0

    def blank(self) -> "RowSample":
        """For the next chunk."""
        return RowSample(id_cutoff=self.id_cutoff)

    def note_scores(self, batch: Batch) -> None:
        picked, stands_for = _sampled(batch.positive, _OF_A_BATCH)
        rows = batch[picked]
        weight = stands_for if rows.weight is None else stands_for * rows.weight
        columns = {"group": rows.group, "positive": rows.positive, "score": rows.score.astype(np.float64)}
        self.scores.append(pl.DataFrame({**columns, "weight": weight, "exact": stands_for == 1}))

    def note_ids(self, values: pa.Array, group: Array) -> None:
        ids = pl.Series(values)
        if ids.dtype.is_integer():
            hashes = scramble(ids.fill_null(0).to_numpy())
        else:
            hashes = (ids.cast(pl.String) if ids.dtype == pl.Categorical else ids).hash().to_numpy()
        kept = np.flatnonzero((hashes <= self.id_cutoff) & ids.is_not_null().to_numpy())
        self.ids.append(pl.DataFrame({"id": hashes[kept], "group": group[kept]}))

    def add(self, other: "RowSample") -> None:
        self.scores += other.scores
        self.ids += other.ids
        self.id_cutoff = min(self.id_cutoff, other.id_cutoff)
        self._held += sum(map(len, other.scores))
        if self._held > 4 * _OF_A_PASS:
            rows = pl.concat(self.scores)
            picked, stands_for = _sampled(rows["positive"].to_numpy(), _OF_A_PASS)
            exact = pl.col("exact") & pl.Series(stands_for == 1)
            self.scores = [rows[picked].with_columns(weight=pl.col("weight") * stands_for, exact=exact)]
            self._held = len(picked)
        while sum(map(len, self.ids)) > 2 * _IDS and self.id_cutoff:
            self.id_cutoff //= 2
            self.ids = [pl.concat(self.ids).filter(pl.col("id") <= self.id_cutoff)]

    def name_groups(self, keys: pl.DataFrame, job: Job) -> None:
        """Replace the numbers of groups, which hold within one scan only, by what their keys say."""

        def named(rows: pl.DataFrame) -> pl.DataFrame:
            model = (
                keys["model"].cast(pl.String).gather(rows["group"]) if job.model else pl.lit(None, pl.String)
            )
            return rows.with_columns(model=model)

        self.scores = [named(pl.concat(self.scores))] if self.scores else []
        if self.ids:
            rows = named(pl.concat(self.ids))
            self.ids = [rows.with_columns(group=keys.hash_rows().gather(rows["group"])) if job.keys else rows]

    def warn(self, job: Job, reading: Reading) -> None:
        binding = job.binding
        if self.ids and binding.id is not None and binding.unit is None:
            rows = pl.concat(self.ids).filter(pl.col("id") <= self.id_cutoff)
            if len(repeats := rows.filter(~pl.struct("id", "group").is_first_distinct())):
                size = plural(len(repeats), "row") if self.id_cutoff == 2**64 - 1 else "some rows"
                model = f', first for "{key_text(repeats["model"][0])}"' if binding.model else ""
                job.observer.warn(
                    f'--id "{binding.id.name}" repeats in {size}{model}, and every one of them counts. Keep '
                    f"one row for each case or, if that is meant, give --unit {shell_text(binding.id.name)}."
                )
        if self.scores and not binding.hard:
            verb = "count again with" if binding.stored else "give"
            for row in _by_model(pl.concat(self.scores)).iter_rows(named=True):
                role = next((r for r in binding.scores if r.name == row["model"]), binding.scores[0])
                whose = f'The scores in "{role.name}"' + f' of "{key_text(row["model"])}"' * bool(
                    binding.model
                )
                is_filtered = binding.where is not None and set(binding.where.needs()) & set(role.needs())
                if (
                    row["low"] >= 0.5
                    and row["low"] < row["high"] <= 1
                    and not is_filtered
                    and not binding.stored
                ):
                    job.observer.warn(f"{whose} all lie from 0.5 to 1. {_unfolding(job, role, reading)}")
                elif row["auc"] + 2 * row["error"] < LOW_AUC:
                    flipped = f"1 - {role.sql}" if row["low"] >= 0 and row["high"] <= 1 else f"-{role.sql}"
                    job.observer.warn(
                        f"{whose} rank the classes backwards, with a ROC AUC of about {row['auc']:.2f}. If "
                        f'they are for "{reading.negative}" and not "{reading.positive}", {verb} --score '
                        f"{shell_text(flipped)}, or --positive {shell_text(reading.negative)}."
                    )


def _sampled(positive: Array, most: int) -> tuple[Array, Array]:
    """About so many rows of each class, at random, and how many rows each stands for."""
    random, positives = np.random.default_rng(0), np.flatnonzero(positive)
    if len(positive) <= 8 * most:
        return np.arange(len(positive)), np.ones(len(positive))
    drawn = random.integers(0, len(positive), most)
    negatives = drawn[~positive[drawn]] if 2 * len(positives) < len(positive) else np.flatnonzero(~positive)
    sides = [
        side if len(side) <= most else random.choice(side, most, replace=False)
        for side in (positives, negatives)
    ]
    sizes = len(positives), len(positive) - len(positives)
    shares = [np.full(len(side), size / max(len(side), 1)) for side, size in zip(sides, sizes, strict=True)]
    return np.concatenate(sides), np.concatenate(shares)


def _by_model(rows: pl.DataFrame) -> pl.DataFrame:
    """The range of each model's scores, and a rough ROC AUC with the most that sampling may have moved it."""
    weight, positive = pl.col("weight"), pl.col("positive")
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
        error=pl.when(pl.col("exact").all()).then(0).otherwise(0.5 / pl.min_horizontal(sizes).sqrt()),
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
    found = ranks.join(spread, "model", nulls_equal=True)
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
