"""A chunk's columns become batches. Every convention on rows is checked here, in the pass that counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.columns import VAST
from cutline.engine.batches import COSTS, IS_UNLABELLED, Batch
from cutline.engine.codes import Coded, encode, encode_key, to_numpy
from cutline.engine.groups import NO_LABEL, NO_SCORE, OUTSIDE_0_1, SEEN, GroupIndex
from cutline.engine.reading.validation import Fault, Validation
from cutline.engine.reading.wrong_columns import CASE_ID, RowSample
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.arrays import filtered
from cutline.sources.classes import canonical
from cutline.sources.parts import Role

MANY_CLASSES = 50  # Reading stops here: the column is no label, and its values need not all be kept.


@dataclass
class Decoder:
    """Works on one chunk. Its columns are named as `Scan` requests them."""

    predictions: BoundPredictions
    policy: Policy  # With many labels, a case is right if all of them are at these thresholds.
    index: GroupIndex
    place: str
    columns: dict[str, pa.Array]
    extras: dict[str, Array]
    sample: RowSample
    wanted: frozenset[str]  # The extras that the pass was asked for.
    validation: Validation = field(default_factory=Validation)
    row_counts: list[tuple[str, Array]] = field(default_factory=list)  # Row counts by group.

    def batches(self, identities: Mapping[str, Role]) -> Iterator[Batch]:
        """One batch for each score column. `identities` are the hashed columns to carry along."""
        binding = self.predictions
        weight, gaps = self._weights()
        rows = len(self.columns["score0"])
        if not rows:
            return
        positive, no_label = self._read_classes("label") if "label" in self.columns else _no_labels(rows)
        unlabelled = self._unlabelled(no_label, rows)
        gaps += self._costs(positive, no_label)
        gaps += [self._identity(name, role) for name, role in identities.items()]
        keys = [
            encode_key(self.columns[f"key{k}"]) for k, key in enumerate(self.predictions.keys) if key.role
        ]
        for number, role in enumerate(binding.scores):
            group = self._groups(number, keys, rows)
            score, no_score, probabilities = self._scores(f"score{number}", role)
            self._count_lacking(group, no_label, [*gaps, no_score])
            masks = [mask for mask in (*gaps, no_score, unlabelled) if mask is not None]
            batch = Batch(group, positive, score, weight, self.extras)
            if masks:
                batch = batch[np.flatnonzero(~np.logical_or.reduce(masks))]
            if not probabilities:
                self._count_rows(OUTSIDE_0_1, batch.group[(batch.score < 0) | (batch.score > 1)])
            self.validation.rows += len(batch)
            if len(batch):
                if self.predictions.observer.checks_columns:
                    self.sample.note_scores(batch)
                yield batch

    def _groups(self, score: int, keys: list[Coded], rows: int) -> Array:
        """Each row's group, for the score column of this number."""
        binding = self.predictions
        model = [pl.Series([binding.scores[score].name]).to_arrow()] if binding.wide else []
        group = self.index.assign([*(Coded(np.zeros(rows, np.uint8), name) for name in model), *keys], rows)
        if not score and CASE_ID in self.columns:
            self.sample.note_ids(self.columns[CASE_ID], group)
        return group

    def _unlabelled(self, no_label: Array | None, rows: int) -> Array | None:
        """The rows to leave out for having no label. A job that keeps them has them marked instead."""
        if self.predictions.keeps_unlabelled:
            self.extras[IS_UNLABELLED] = np.zeros(rows, bool) if no_label is None else no_label
        elif no_label is not None:
            return self._note(Fault("missing", "label", self.predictions.label.name), no_label)
        return None

    def _count_lacking(self, group: Array, no_label: Array | None, gaps: list[Array | None]) -> None:
        """A row with no weight, cost or id goes unjudged as one with no score does, and counts as such."""
        if self.predictions.missing != "drop":
            return
        masks = [mask for mask in gaps if mask is not None]
        no_score = np.logical_or.reduce(masks) if masks else None
        if self.predictions.keeps_unlabelled and no_label is not None:
            no_label = None if no_score is None else no_label & no_score
        self._count_rows(SEEN, group)
        for name, lacking in ((NO_LABEL, no_label), (NO_SCORE, no_score)):
            if lacking is not None:
                self._count_rows(name, group[lacking])

    def _count_rows(self, name: str, group: Array) -> None:
        self.row_counts.append((name, np.bincount(group)))

    def _note(self, fault: Fault, bad: Array) -> Array | None:
        """Count the bad rows. Gives them back, or None if there are none."""
        rows = int(np.count_nonzero(bad))
        self.validation.note(fault, rows, self.place)
        return bad if rows else None

    def _keep(self, kept: Array) -> None:
        mask = pl.Series(kept)
        self.columns = {name: filtered(values, mask) for name, values in self.columns.items()}
        self.extras = {name: values[kept] for name, values in self.extras.items()}

    def _weights(self) -> tuple[Array | None, list[Array | None]]:
        """Also removes the rows of weight 0, before anything else can object to them."""
        role = self.predictions.weight
        if role is None:
            return None, []
        weight = to_numpy(self.columns["weight"]).astype(np.float64, copy=False)
        self.validation.heaviest = float(np.fmax.reduce(weight, initial=0))
        if weight.min() > 0 and self.validation.heaviest <= VAST:
            return weight, []
        kept = weight != 0
        self.validation.weightless += len(kept) - int(np.count_nonzero(kept))
        self._keep(kept)
        weight = weight[kept]
        return weight, [
            self._note(Fault("missing", "weight", role.name), np.isnan(weight)),
            self._note(Fault("negative", "weight", role.name), weight < 0),
            self._note(Fault("infinite", "weight", role.name), weight == np.inf),
            self._note(Fault("vast", "weight", role.name), (weight > VAST) & (weight < np.inf)),
        ]

    def _classes(self, name: str, role: Role) -> tuple[Array, Array | None]:
        """Which rows are positive, and which have no value."""
        positive, missing = self._read_classes(name)
        fault = Fault("missing", "label" if name.startswith("label") else "prediction", role.name)
        return positive, None if missing is None else self._note(fault, missing)

    def _read_classes(self, name: str) -> tuple[Array, Array | None]:
        codes, values = encode(self.columns[name])
        if len(values) == 2:
            second = codes != 0
            used = [code for code, found in enumerate((not second.all(), second.any())) if found]
        else:
            used = np.flatnonzero(np.bincount(codes.astype(np.intp)))[: 2 * MANY_CLASSES].tolist()
        is_positive, is_missing = np.zeros((2, len(values)), bool)
        for code in used:
            value = values[code].as_py()
            key = canonical(value)
            is_positive[code], is_missing[code] = key == self.predictions.two_classes.positive, key is None
            if key is not None:
                found = self.validation.classes if name.startswith("label") else self.validation.predicted
                found.setdefault(key, str(value).strip())
        if len(values) == 2 and is_positive[0] != is_positive[1]:
            positive = second if is_positive[1] else ~second
        else:
            positive = is_positive[codes]
        return positive, is_missing[codes] if is_missing.any() else None

    def _scores(self, name: str, role: Role) -> tuple[Array, Array | None, bool]:
        """The scores, the rows that have none, and whether all are sure to lie in [0, 1]."""
        if role.kind == "class":
            flagged, missing = self._classes(name, role)
            return flagged.astype(np.float32), missing, True
        array = self.columns[name]
        if pa.types.is_floating(array.type):
            score = to_numpy(array)
        else:
            # Polars, too, compares an integer with a decimal threshold in Float64.
            score = pl.Series(array).cast(pl.Float64).to_numpy()
            self._note(Fault("huge", "score", role.name), np.abs(score) >= 2.0**53)
        low, high = score.min(), score.max()
        missing = self._note(Fault("missing", "score", role.name), np.isnan(score)) if np.isnan(low) else None
        return score, missing, bool(low >= 0 and high <= 1)

    def _costs(self, positive: Array, no_label: Array | None) -> list[Array | None]:
        """A cost is needed only on the rows that can incur it: a miss's on the positives, and so on."""
        gaps: list[Array | None] = []
        for cell, role in self.predictions.costs.items():
            applies = positive if cell in ("tp", "fn") else ~positive
            applies = applies if no_label is None else applies & ~no_label
            cost = np.where(applies, pl.Series(self.columns[cell]).cast(pl.Float64).to_numpy(), 0)
            gaps += self._cost_faults(role, cost)
            for name, cells in zip(COSTS, (("tp", "fp"), ("fn", "tn")), strict=True):
                so_far = self.extras.setdefault(name, np.zeros(len(cost)))
                if cell in cells:
                    so_far += np.nan_to_num(cost, posinf=0, neginf=0)
        return gaps

    def _cost_faults(self, role: Role, cost: Array) -> list[Array | None]:
        is_vast = (np.abs(cost) > VAST) & np.isfinite(cost)
        faults = {"missing": np.isnan(cost), "infinite": np.isinf(cost), "vast": is_vast}
        return [self._note(Fault(kind, "cost", role.name), bad) for kind, bad in faults.items()]

    def _identity(self, name: str, role: Role) -> Array | None:
        hashes = pl.Series(self.columns[name])
        self.extras[name] = hashes.fill_null(0).to_numpy()
        return self._note(Fault("missing", name, role.name), hashes.is_null().to_numpy())


def _no_labels(rows: int) -> tuple[Array, Array]:
    """As `Decoder._read_classes`, for a file that has no label column."""
    return np.zeros(rows, bool), np.ones(rows, bool)
