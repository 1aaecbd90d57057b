"""Signs that a wrong column was named, from samples of the rows that a pass takes along the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.engine.batches import IS_UNLABELLED, Batch
from cutline.engine.numbering import scramble
from cutline.errors import plural, shortened
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_advice import PREDICTED_NAMES
from cutline.inputs.class_columns import flag_for
from cutline.metrics.record import Array
from cutline.observer import Observer, Reading
from cutline.policies.grids import is_downward, upward
from cutline.sources.arrays import decoded
from cutline.sources.roles import Role, find_column
from cutline.spelling import spell, spell_quoted
from cutline.wording import key_text, sql_constant

LOW_AUC = 0.4
FEWEST_ROWS = 8
_OF_A_BATCH = 1 << 8  # Rows of each class that are kept.
_OF_A_PASS = 1 << 13
_IDS = 1 << 19  # About how many ids are kept.
_ALL_IDS = 2**64 - 1
_MOST_REORDERED = 100  # Classes.

Sample: TypeAlias = dict[str, Array]  # Columns of equal length.


@dataclass
class RowSample:
    """Adds up over chunks and machines. Small tables are kept whole.

    An adapter notes only what has a meaning for its shape of input, and `warn` looks at whatever was noted.
    """

    scores: list[Sample] = field(default_factory=list)
    ids: list[Sample] = field(default_factory=list)
    id_cutoff: int = _ALL_IDS  # Ids are sampled by their hashes, so that a repeat is kept with the first.
    answers: Array | int = 0  # Of many classes: some cases, as true class × top class.
    class_names: Sequence[str] = ()
    _score_count: int = 0
    _id_count: int = 0

    def note_scores(self, batch: Batch) -> None:
        if IS_UNLABELLED in batch.extras and batch.extras[IS_UNLABELLED].any():
            batch = batch[np.flatnonzero(~batch.extras[IS_UNLABELLED])]
        if not len(batch):
            return
        rows = {"group": batch.group, "positive": batch.positive, "score": batch.score}
        if batch.weight is not None:
            rows["weight"] = batch.weight
        self.scores.append(_thinned(rows, _OF_A_BATCH))

    def note_answers(self, actual: Array, predicted: Array, class_names: Sequence[str]) -> None:
        classes = len(class_names)
        if classes > _MOST_REORDERED:
            return
        drawn = _drawn(len(actual), _OF_A_PASS) if len(actual) > _OF_A_PASS else slice(None)
        pairs = np.bincount(actual[drawn] * classes + predicted[drawn], minlength=classes**2)
        self.answers = self.answers + pairs.reshape(classes, classes)
        self.class_names = class_names

    def note_ids(self, values: pa.Array, group: Array) -> None:
        ids = decoded(values)
        hashes = scramble(ids.fill_null(0).to_numpy()) if ids.dtype.is_integer() else ids.hash().to_numpy()
        kept = np.flatnonzero((hashes <= self.id_cutoff) & ids.is_not_null().to_numpy())
        self.ids.append({"id": hashes[kept], "group": group[kept]})

    def add(self, other: "RowSample") -> None:
        self.answers = self.answers + other.answers
        self.class_names = self.class_names or other.class_names

        self.scores += other.scores
        self._score_count += sum(len(rows["score"]) for rows in other.scores)
        if self._score_count > 9 * _OF_A_PASS:
            self.scores = [_thinned(_joined(self.scores), _OF_A_PASS)]
            self._score_count = 2 * _OF_A_PASS

        self.ids += other.ids
        self.id_cutoff = min(self.id_cutoff, other.id_cutoff)
        self._id_count += sum(len(rows["id"]) for rows in other.ids)
        while self._id_count > 2 * _IDS and self.id_cutoff:
            self.id_cutoff //= 2
            ids = _joined(self.ids)
            self.ids = [_rows_of(ids, ids["id"] <= self.id_cutoff)]
            self._id_count = len(self.ids[0]["id"])

    def name_groups(self, keys: pl.DataFrame, *, has_models: bool) -> None:
        """Replace the numbers of groups, which hold within one scan only, by what their keys say."""
        if self.scores and has_models:
            rows = _joined(self.scores)
            groups, places = np.unique(rows["group"], return_inverse=True)
            names = np.array([shortened(key_text(name)) for name in keys["model"].gather(groups)])
            self.scores = [rows | {"model": names[places]}]
        if self.ids and keys.width:
            ids = _joined(self.ids)
            self.ids = [ids | {"group": keys.hash_rows().to_numpy()[ids["group"]]}]

    def warn(self, predictions: BoundPredictions, reading: Reading) -> None:
        if self.ids and predictions.id is not None:
            self._warn_of_repeats(predictions, predictions.id)
        if isinstance(self.answers, np.ndarray):
            _warn_of_order(predictions.observer, self.answers, self.class_names)
        if self.scores:
            rows = _joined(self.scores)
            models = rows.pop("model", np.full(len(rows["score"]), ""))
            names, model = np.unique(models, return_inverse=True)
            for number in np.flatnonzero(np.bincount(model) >= FEWEST_ROWS):
                _warn_of_scores(predictions, reading, names[number], _rows_of(rows, model == number))

    def _warn_of_repeats(self, predictions: BoundPredictions, id: Role) -> None:
        ids = _joined(self.ids)
        is_first = pl.Series(ids["id"] + scramble(ids["group"])).is_first_distinct()
        repeats = int(np.count_nonzero(~is_first.to_numpy()))
        if not repeats:
            return
        extent = plural(repeats, "row") if self.id_cutoff == _ALL_IDS else "some rows"
        if predictions.model_column is not None:
            extent += " of one model"
        predictions.observer.warn(
            f"{spell_quoted('--id', id.name)} repeats in {extent}, and every one of them counts. Keep one "
            f"row for each case or, if that is meant, give {spell_quoted('--unit', id.name)}."
        )


# Sampling


def _joined(samples: list[Sample]) -> Sample:
    return {name: np.concatenate([rows[name] for rows in samples]) for name in samples[0]}


def _rows_of(sample: Sample, picked: Array) -> Sample:
    return {name: values[picked] for name, values in sample.items()}


@lru_cache(8)
def _drawn(rows: int, size: int) -> Array:
    return np.random.default_rng(0).integers(0, rows, size)


def _thinned(rows: Sample, most: int) -> Sample:
    """About so many rows of each class, at random. `stands_for` is how many rows each then represents."""
    positive = rows["positive"]
    if len(positive) <= 8 * most:
        return {"stands_for": np.ones(len(positive))} | {name: values.copy() for name, values in rows.items()}
    drawn = _drawn(len(positive), 8 * most)
    by_class = []
    for label in (False, True):
        picked = drawn[positive[drawn] == label][:most]
        if len(picked) < most // 4:  # A rare class takes a search.
            picked = np.random.default_rng(0).permutation(np.flatnonzero(positive == label))[:most]
        by_class.append(picked)
    positives = np.count_nonzero(positive)
    class_sizes = np.array([len(positive) - positives, positives])
    sample_sizes = [len(picked) for picked in by_class]
    stands_for = np.repeat(class_sizes / np.maximum(sample_sizes, 1), sample_sizes)
    kept = _rows_of(rows, np.concatenate(by_class))
    return kept | {"stands_for": kept.get("stands_for", 1) * stands_for}


# Warnings


def _warn_of_scores(predictions: BoundPredictions, reading: Reading, model: str, rows: Sample) -> None:
    """For the confidence of the predicted class, and for the scores of the other class."""
    if rows["positive"].all() or not rows["positive"].any():
        return
    role = next((role for role in predictions.scores if role.name == model), predictions.scores[0])
    subject = f'The scores in "{role.name}"'
    if predictions.model_column is not None:
        subject += f' of "{model}"'
    low = rows["score"].min()
    high = rows["score"].max()
    is_stored = predictions.stored is not None
    is_filtered = predictions.where is not None and not set(predictions.where.needs()).isdisjoint(
        role.needs()
    )
    is_turned = is_downward(predictions.rule)
    if 0.5 <= low < high <= 1 and not is_filtered and not is_stored and not is_turned:
        advice = _advice_for_confidence(predictions, role, reading)
        predictions.observer.warn(f"{subject} all lie from 0.5 to 1. {advice}")
        return
    auc, error = _rough_auc(rows)
    if auc + 2 * error >= LOW_AUC:
        return
    action = "count with" if is_stored else "give"
    if is_turned:
        remedy = f"If high ones mean positive, {action} {spell('--rule', upward(predictions.rule))}."
    else:
        flipped = f"1 - {role.sql}" if low >= 0 and high <= 1 else f"0 - {role.sql}"
        remedy = (
            f'If they are for "{reading.negative}" and not "{reading.positive}", {action} '
            f"{spell_quoted('--score', flipped)}. To keep their own units, {action} {spell('--rule', 'lt')}."
        )
    predictions.observer.warn(
        f"{subject} rank the classes backwards, with a ROC AUC of about {auc:.2f}. {remedy}"
    )


def _rough_auc(rows: Sample) -> tuple[float, float]:
    """The sample's ROC AUC, and the most that its standard error can be as an estimate of the table's."""
    weight = rows["stands_for"] * rows.get("weight", 1)
    positive = rows["positive"]
    negative_share = weight * ~positive / weight[~positive].sum()
    positive_share = weight * positive / weight[positive].sum()
    point = np.unique(rows["score"], return_inverse=True)[1]
    negatives_at = np.bincount(point, negative_share)
    negatives_below = np.cumsum(negatives_at) - negatives_at / 2  # Ties count by half.
    auc = float((positive_share * negatives_below[point]).sum())
    if rows["stands_for"].max() <= 1:  # The sample is the whole table.
        return auc, 0.0
    return auc, float(0.5 * np.sqrt(max(np.square(negative_share).sum(), np.square(positive_share).sum())))


def _advice_for_confidence(predictions: BoundPredictions, score: Role, reading: Reading) -> str:
    """How to turn the confidence of the predicted class into the probability of the positive one."""
    from cutline.expressions.queries import identifier

    schema = predictions.table.parts[0].schema
    label_columns = predictions.label.needs()
    truth = find_column(schema, label_columns[0]) if label_columns else None
    candidates = [column for name in PREDICTED_NAMES if (column := find_column(schema, name))]
    candidates.sort(key=lambda column: column == truth)  # The label's own column is the last resort.
    predicted = candidates[0] if candidates else None
    test = f"{identifier(predicted) if predicted else 'PREDICTED_CLASS'} = {sql_constant(reading.positive)}"
    remedy = spell_quoted("--score", f"CASE WHEN {test} THEN {score.sql} ELSE 1 - {score.sql} END")
    if predicted == truth:
        remedy += f', and name the truth with {spell("--label")}, which is now "{truth}"'
    return (
        "If they are the confidence of the predicted class, as PyCaret, Weka and Hugging Face write it, "
        f"give {remedy}."
    )


def _warn_of_order(observer: Observer, answers: Array, class_names: Sequence[str]) -> None:
    """Warn if the scores would be right far more often under another order of the classes."""
    cases = answers.sum()
    right = np.trace(answers)
    margin = 0.2 * cases + np.sqrt(len(answers) * cases)  # The best of all orders gains that much by chance.
    if answers.max(axis=0).sum() - right < margin:
        return
    from scipy.optimize import linear_sum_assignment

    places, order = linear_sum_assignment(answers.T + np.eye(len(answers)) / 2, maximize=True)
    best = answers[order, places].sum()
    if best - right >= margin:
        observer.warn(
            f"The top class is right in about {right / cases:.0%} of the cases. If the scores are in the "
            f"order of {flag_for([class_names[place] for place in order])}, that is {best / cases:.0%}."
        )
