"""Each shape of input has an adapter, which turns its chunks into batches of group, label, score and weight.

`adapter_for` is the one place where a pass asks which shape it has.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cutline.engine.batches import COSTS, OWN_COST, Batch
from cutline.engine.groups import OUTSIDE_0_1
from cutline.engine.reading.adjusting import Adjuster
from cutline.engine.reading.many_classes import ManyClassAdapter
from cutline.engine.reading.stored_counts import StoredAdapter, StoredClassAdapter
from cutline.engine.reading.validation import ChunkRows, Mask, any_of, row_roles
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.grids import is_improbable, turned
from cutline.policies.policy import Policy
from cutline.sources.parts import Part
from cutline.sources.roles import Role


class Adapter(Protocol):
    """Reads one shape of input. It holds no state, so that threads can share it."""

    @property
    def width(self) -> int:
        """How many scores a row has, where each class has one. Wide rows are read in short chunks."""

    @property
    def grid(self) -> tuple[float, ...] | None:
        """The only values that the scores of its batches can have, if there are such."""

    def roles(self, parts: Sequence[Part]) -> dict[str, Role]:
        """The columns to read from these parts, besides the keys."""

    def batches(self, chunk: ChunkRows) -> Iterator[Batch]:
        """The chunk's sound rows. What is wrong with the others is tallied in the chunk."""


def adapter_for(
    predictions: BoundPredictions, policy: Policy, extras: Collection[str], adjuster: Adjuster
) -> Adapter:
    """The adapter whose batches carry these extras."""
    wanted = frozenset(extras)
    stored = predictions.stored
    if stored is not None and predictions.classes is not None:
        return StoredClassAdapter(stored, predictions.classes, in_buckets="row" in wanted)
    if stored is not None:
        return StoredAdapter(stored, samples_scores=not predictions.hard and not predictions.is_top_class)
    if predictions.many is not None:
        return ManyClassAdapter(predictions, predictions.many, policy, wanted, adjuster.class_scores)
    return TwoClassAdapter(predictions, wanted)


@dataclass(frozen=True)
class TwoClassAdapter:
    """Gives one batch for each score column. A hard prediction becomes a score of 0 or 1."""

    predictions: BoundPredictions
    wanted: frozenset[str]

    width = 1
    grid = None

    def roles(self, parts: Sequence[Part]) -> dict[str, Role]:
        return row_roles(self.predictions, parts, self.wanted)

    def batches(self, chunk: ChunkRows) -> Iterator[Batch]:
        weight, gaps = chunk.read_weights()
        rows = len(chunk)
        if not rows:
            return
        positive, no_label = _read_labels(chunk)
        unlabelled = chunk.check_labelled(no_label)
        gaps += self._read_costs(chunk, positive, no_label)
        gaps += chunk.read_identifiers(self.wanted)
        keys = chunk.read_keys()
        is_hard = self.predictions.hard

        for model, role in enumerate(self.predictions.scores):
            group = chunk.assign_groups(model, keys, rows)
            if is_hard:
                flagged, no_score = chunk.read_indicator(f"score{model}", role, "prediction")
                score = flagged.astype(np.float32)
                are_probabilities = True
            else:
                score, no_score, are_probabilities = chunk.read_scores(f"score{model}", role)
                score = turned(score, self.predictions.rule)
            chunk.count_left_out(group, no_label, [*gaps, no_score])

            batch = Batch(group, positive, score, weight, chunk.extras)
            is_left_out = any_of([*gaps, no_score, unlabelled])
            if is_left_out is not None:
                batch = batch[np.flatnonzero(~is_left_out)]
            if not len(batch):
                continue
            if not are_probabilities:
                chunk.count(OUTSIDE_0_1, batch.group[is_improbable(batch.score)])
            chunk.validation.rows += len(batch)
            if self.predictions.observer.checks_columns and not is_hard:
                chunk.sample.note_scores(batch)
            yield batch

    def _read_costs(self, chunk: ChunkRows, positive: Array, no_label: Mask) -> list[Mask]:
        """Put what each row costs if it is flagged, and if not, among the extras. Gives the bad rows."""
        costs = self.predictions.costs
        if not costs:
            return []
        if_flagged = np.zeros(len(positive))
        if_passed = np.zeros(len(positive))
        gaps = []
        for cell, role in costs.items():
            # A cost is needed only on the rows that can incur it: a miss's on the positives, and so on.
            applies = positive if cell in ("tp", "fn") else ~positive
            if no_label is not None:
                applies = applies & ~no_label
            own_cost = chunk.numbers(cell)
            cost = np.where(applies, own_cost, 0)
            if self.predictions.ranks_by_saving:  # A row's rank must not depend on its label.
                chunk.extras[OWN_COST + cell] = own_cost
                gaps += chunk.check_cost(role, own_cost)
            else:
                gaps += chunk.check_cost(role, cost)
            total = if_flagged if cell in ("tp", "fp") else if_passed
            total += np.nan_to_num(cost, posinf=0, neginf=0)
        chunk.extras.update(zip(COSTS, (if_flagged, if_passed), strict=True))
        return gaps


def _read_labels(chunk: ChunkRows) -> tuple[Array, Mask]:
    """Which rows are positive, and which have no label. A file may have no label column at all."""
    if "label" in chunk.columns:
        return chunk.read_two_classes("label", "label")
    return np.zeros(len(chunk), bool), np.ones(len(chunk), bool)
