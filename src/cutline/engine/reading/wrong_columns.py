"""Signs that a wrong column was named, from samples of the rows that a pass takes along the way."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.engine.batches import IS_UNLABELLED, Batch
from cutline.engine.codes import scramble
from cutline.errors import plural, shortened
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.classes.advice import PREDICTED_NAMES
from cutline.inputs.classes.names import flag_for
from cutline.metrics.record import Array
from cutline.observer import Reading
from cutline.sources.arrays import decoded
from cutline.sources.parts import Role, find_column
from cutline.wording import key_text, shell_text, sql_constant

CASE_ID = "case id"  # The column of a chunk that holds the ids.
LOW_AUC, FEWEST_ROWS = 0.4, 8
_OF_A_BATCH, _OF_A_PASS, _IDS = 1 << 8, 1 << 13, 1 << 19  # Rows of each class that are kept; and ids.
_ALL_IDS = 2**64 - 1
_MOST_REORDERED = 100  # Classes.


Sample: TypeAlias = dict[str, Array]  # Columns of equal length.


@dataclass
class RowSample:
    """Adds up over chunks and machines. Small tables are kept whole."""

    scores: list[Sample] = field(default_factory=list)
    ids: list[Sample] = field(default_factory=list)
    id_cutoff: int = _ALL_IDS  # Ids are sampled by their hashes, so that a repeat is kept with the first.
    answers: Array | int = 0  # Of many classes: some cases, as true class × top class.
    _sizes: Counter[str] = field(default_factory=Counter)

    def note_scores(self, batch: Batch) -> None:
        if IS_UNLABELLED in batch.extras and batch.extras[IS_UNLABELLED].any():
            batch = batch[np.flatnonzero(~batch.extras[IS_UNLABELLED])]
        if not len(batch):
            return
        rows = {"group": batch.group, "positive": batch.positive, "score": batch.score}
        self.scores.append(
            _thinned(rows | ({} if batch.weight is None else {"weight": batch.weight}), _OF_A_BATCH)
        )

    def note_answers(self, actual: Array, predicted: Array, classes: int) -> None:
        if classes <= _MOST_REORDERED:
            some = _drawn(len(actual), _OF_A_PASS) if len(actual) > _OF_A_PASS else slice(None)
            pairs = np.bincount(actual[some] * classes + predicted[some], minlength=classes**2)
            self.answers = self.answers + pairs.reshape(classes, classes)

    def note_ids(self, values: pa.Array, group: Array) -> None:
        ids = decoded(values)
        hashes = scramble(ids.fill_null(0).to_numpy()) if ids.dtype.is_integer() else ids.hash().to_numpy()
        kept = np.flatnonzero((hashes <= self.id_cutoff) & ids.is_not_null().to_numpy())
        self.ids.append({"id": hashes[kept], "group": group[kept]})

    def add(self, other: "RowSample") -> None:
        self.scores += other.scores
        self.ids += other.ids
        self.answers = self.answers + other.answers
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

    def name_groups(self, keys: pl.DataFrame, predictions: BoundPredictions) -> None:
        """Replace the numbers of groups, which hold within one scan only, by what their keys say."""
        if (scores := _joined(self.scores)) and predictions.keys.model:
            groups, places = np.unique(scores["group"], return_inverse=True)
            names = np.array([shortened(key_text(name)) for name in keys["model"].gather(groups)])
            self.scores = [scores | {"model": names[places]}]
        self.ids = [_joined(self.ids)] if self.ids else []
        if self.ids and predictions.keys:
            self.ids[0]["group"] = keys.hash_rows().to_numpy()[self.ids[0]["group"]]

    def warn(self, predictions: BoundPredictions, reading: Reading) -> None:
        if self.ids and predictions.id is not None:
            self._warn_of_repeats(predictions, predictions.id)
        if isinstance(self.answers, np.ndarray):
            _warn_of_order(predictions, self.answers)
        if self.scores and not predictions.hard and not predictions.many:
            rows = _joined(self.scores)
            names, model = np.unique(rows.pop("model", np.full(len(rows["score"]), "")), return_inverse=True)
            for number in np.flatnonzero(np.bincount(model) >= FEWEST_ROWS):
                own = np.flatnonzero(model == number)
                _warn_of_scores(
                    predictions, reading, names[number], {name: values[own] for name, values in rows.items()}
                )

    def _warn_of_repeats(self, predictions: BoundPredictions, id: Role) -> None:
        ids = _joined(self.ids)
        is_first = pl.Series(ids["id"] + scramble(ids["group"])).is_first_distinct()
        if len(repeats := np.flatnonzero(~is_first.to_numpy())):
            size = plural(len(repeats), "row") if self.id_cutoff == _ALL_IDS else "some rows"
            size += " of one model" * bool(predictions.model_column)
            predictions.observer.warn(
                f'--id "{id.name}" repeats in {size}, and every one of them counts. Keep one row for each '
                f"case or, if that is meant, give --unit {shell_text(id.name)}."
            )


def _warn_of_scores(predictions: BoundPredictions, reading: Reading, model: str, rows: Sample) -> None:
    binding, low, high = predictions, rows["score"].min(), rows["score"].max()
    if rows["positive"].all() or not rows["positive"].any():
        return
    role = next((role for role in binding.scores if role.name == model), binding.scores[0])
    whose = f'The scores in "{role.name}"' + f' of "{model}"' * bool(binding.model_column)
    is_filtered = binding.where is not None and set(binding.where.needs()) & set(role.needs())
    auc, error = _rough_auc(rows)
    if 0.5 <= low < high <= 1 and not is_filtered and not binding.stored:
        predictions.observer.warn(f"{whose} all lie from 0.5 to 1. {_unfolding(predictions, role, reading)}")
    elif auc + 2 * error < LOW_AUC:
        flipped, verb = (
            f"{int(low >= 0 and high <= 1)} - {role.sql}",
            "count with" if binding.stored else "give",
        )
        predictions.observer.warn(
            f"{whose} rank the classes backwards, with a ROC AUC of about {auc:.2f}. If they are for "
            f'"{reading.negative}" and not "{reading.positive}", {verb} --score {shell_text(flipped)}.'
        )


def _warn_of_order(predictions: BoundPredictions, answers: Array) -> None:
    """Whether the scores would be right far more often under another order of the classes."""
    cases, now = answers.sum(), np.trace(answers)
    margin = 0.2 * cases + np.sqrt(len(answers) * cases)  # The best of all orders gains that much by chance.
    if answers.max(axis=0).sum() - now < margin or predictions.many is None:
        return
    from scipy.optimize import linear_sum_assignment

    places, order = linear_sum_assignment(answers.T + np.eye(len(answers)) / 2, maximize=True)
    if (best := answers[order, places].sum()) - now >= margin:
        predictions.observer.warn(
            f"The top class is right in about {now / cases:.0%} of the cases. If the scores are in the order "
            f"of {flag_for([predictions.many.known.names[k] for k in order])}, that is {best / cases:.0%}."
        )


def _rough_auc(rows: Sample) -> tuple[float, float]:
    """The sample's ROC AUC, and the most that its standard error can be as an estimate of the table's."""
    weight, point = (
        rows["stands_for"] * rows.get("weight", 1),
        np.unique(rows["score"], return_inverse=True)[1],
    )
    down, up = shares = [weight * side / weight[side].sum() for side in (~rows["positive"], rows["positive"])]
    at = np.bincount(point, down)
    error = 0.5 * np.sqrt(max(np.square(share).sum() for share in shares)) * (rows["stands_for"].max() > 1)
    return float((up * (np.cumsum(at) - at / 2)[point]).sum()), float(error)


def _joined(samples: list[Sample]) -> Sample:
    return {
        name: np.concatenate([rows[name] for rows in samples]) for name in (samples[0] if samples else ())
    }


@lru_cache(8)
def _drawn(rows: int, size: int) -> Array:
    return np.random.default_rng(0).integers(0, rows, size)


def _thinned(rows: Sample, most: int) -> Sample:
    """About so many rows of each class, at random. `stands_for` is how many rows each then represents."""
    positive = rows["positive"]
    if len(positive) <= 8 * most:
        return {"stands_for": np.ones(len(positive))} | {name: values.copy() for name, values in rows.items()}
    drawn, found = _drawn(len(positive), 8 * most), np.count_nonzero(positive)
    is_positive, sizes = positive[drawn], np.array([len(positive) - found, found])
    sides = [drawn[~is_positive][:most], drawn[is_positive][:most]]
    for label in (
        label for label, side in enumerate(sides) if len(side) < most // 4
    ):  # A rare class takes a search.
        sides[label] = np.random.default_rng(0).permutation(np.flatnonzero(positive == bool(label)))[:most]
    picked, lengths = np.concatenate(sides), list(map(len, sides))
    share = np.repeat(sizes / np.maximum(lengths, 1), lengths)
    kept = {name: values[picked] for name, values in rows.items()}
    return kept | {"stands_for": kept.get("stands_for", 1) * share}


def _unfolding(predictions: BoundPredictions, score: Role, reading: Reading) -> str:
    """How to turn the confidence of the predicted class into the probability of the positive one."""
    from cutline.expressions.syntax import identifier

    schema, label = predictions.table.parts[0].schema, predictions.label
    found = [name for name in (find_column(schema, guess) for guess in PREDICTED_NAMES) if name]
    truth = find_column(schema, label.needs()[0]) if label.needs() else None
    predicted = next((name for name in found if name != truth), found[0] if found else None)
    test = f"{identifier(predicted) if predicted else 'PREDICTED_CLASS'} = {sql_constant(reading.positive)}"
    mended = shell_text(f"CASE WHEN {test} THEN {score.sql} ELSE 1 - {score.sql} END")
    other = f', and name the truth with --label, which is now "{truth}"' if predicted == truth else ""
    return (
        "If they are the confidence of the predicted class, as PyCaret, Weka and Hugging Face write it, "
        f"give --score {mended}{other}."
    )
