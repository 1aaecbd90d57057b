"""What happens to each batch once its rows are checked: new scores, new weights, and each row's stratum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.columns import working
from cutline.engine.batches import BUCKETS, BY_STRATUM, OWN_COST, STANDS_FOR, STRATUM, Batch
from cutline.engine.counting.bins import GridBins
from cutline.engine.groups import GroupIndex
from cutline.engine.numbering import encode_key, scramble
from cutline.errors import DataError
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key
from cutline.inputs.strata import Strata
from cutline.metrics.record import Array
from cutline.policies.grids import is_improbable
from cutline.policies.positions import positions
from cutline.policies.recalibration import Recalibration
from cutline.policies.savings import expected_saving, needs_probabilities
from cutline.sources.roles import Role

FACTOR = working("factor")  # The column of `BoundPredictions.negative_weights`.
_STRATUM_GROUP = "stratum group"


class _OtherGroups:
    """Numbers the rows by keys that need not be those of the pass."""

    def __init__(self, name: str, keys: Sequence[Key]) -> None:
        self.name = name  # Of the extra that carries each row's number.
        self._index = GroupIndex([key for key in keys if key.role])
        roles = [key.role for key in keys if key.role]
        self.roles = {f"{name} {number}": role for number, role in enumerate(roles)}

    def numbers(self, columns: dict[str, pa.Array], rows: int) -> Array:
        """It takes its `roles` out of the columns."""
        return self._index.assign([encode_key(columns.pop(name)) for name in self.roles], rows)

    def present(self, numbers: Array) -> tuple[pl.DataFrame, Array]:
        """The keys that these rows have, and each row's place among them."""
        is_present = np.bincount(numbers) > 0  # The rows of the others may all have been left out.
        keys = self._index.keys()[np.flatnonzero(is_present)] if self.roles else pl.DataFrame(height=1)
        return keys, (np.cumsum(is_present) - 1)[numbers]


class Adjuster:
    """Applies `--recalibration`, `--rank`, `--prevalence`, `--strata` and `--missing estimate`."""

    def __init__(self, predictions: BoundPredictions, index: GroupIndex) -> None:
        self._predictions = predictions
        self._index = index
        self._other_groups: dict[str, _OtherGroups] = {}
        if predictions.recalibration is not None:
            self._other_groups["recalibration"] = _OtherGroups(
                "recalibration group", predictions.recalibration_keys
            )
        self._strata = predictions.strata
        if self._strata is not None:
            self._other_groups["strata"] = _OtherGroups(_STRATUM_GROUP, self._strata.keys)
            self._stratum_bins = GridBins(self._strata.grid, predictions.rule)

    @property
    def roles(self) -> dict[str, Role]:
        return {name: role for groups in self._other_groups.values() for name, role in groups.roles.items()}

    def extras(self, columns: dict[str, pa.Array], rows: int) -> dict[str, Array]:
        """What a chunk's batches must carry to `adjusted`. It takes its `roles` out of the columns."""
        return {groups.name: groups.numbers(columns, rows) for groups in self._other_groups.values()}

    def adjusted(self, batch: Batch) -> Batch:
        """It may be left with no rows."""
        predictions = self._predictions
        if predictions.recalibration is not None and not predictions.recalibration.classes:
            batch, score = self._recalibrated(batch, batch.score, predictions.recalibration)
            batch = replace(batch, score=score)
        if predictions.ranks_by_saving:
            batch = self._as_savings(batch)
        if predictions.negative_weights is not None:
            batch = self._at_prevalence(batch, predictions.negative_weights)
        if self._strata is not None:
            batch = self._in_strata(batch, self._strata)
        return batch

    def class_scores(self, cases: Batch, scores: Array) -> tuple[Batch, Array]:
        """For a recalibration of all classes together, which must come before the top one is picked."""
        recalibration = self._predictions.recalibration
        if recalibration is None or not recalibration.classes:
            return cases, scores
        return self._recalibrated(cases, scores, recalibration)

    def _keys_of(self, batch: Batch, purpose: str) -> tuple[Batch, pl.DataFrame, Array]:
        """The batch without that extra, the keys that its rows have, and each row's place among them."""
        groups = self._other_groups[purpose]
        extras = dict(batch.extras)
        keys, place = groups.present(extras.pop(groups.name))
        if self._predictions.wide:
            keys = keys.with_columns(model=pl.lit(self._index.keys()["model"][int(batch.group[0])]))
        return replace(batch, extras=extras), keys, place

    def _recalibrated(self, batch: Batch, scores: Array, recalibration: Recalibration) -> tuple[Batch, Array]:
        batch, keys, place = self._keys_of(batch, "recalibration")
        fits = np.broadcast_to(recalibration.lookup(keys), len(keys)).astype(np.int32)
        probabilities = recalibration.apply(fits[place], scores)
        if np.isnan(probabilities.min()):
            raise DataError(recalibration.outside())
        return batch, probabilities

    def _as_savings(self, batch: Batch) -> Batch:
        if is_improbable(batch.score).any():
            raise DataError(needs_probabilities())
        extras = dict(batch.extras)
        costs = {cell: extras.pop(OWN_COST + cell) for cell in self._predictions.costs}
        saving = expected_saving(batch.score.astype(np.float64), {**self._predictions.prices, **costs})
        return replace(batch, score=saving, extras=extras)

    def _at_prevalence(self, batch: Batch, negative_weights: pl.DataFrame) -> Batch:
        factors = negative_weights[FACTOR].to_numpy()
        if len(factors) > 1:
            model = positions(self._index.keys(), negative_weights.drop(FACTOR))
            # A model that has no factor has no rows left, so any will do for it.
            factors = factors[np.nan_to_num(model).astype(np.intp)][batch.group]
        return batch.reweighted(np.where(batch.positive, 1.0, factors))

    def _in_strata(self, batch: Batch, strata: Strata) -> Batch:
        by_class = batch.by_class
        batch, keys, place = self._keys_of(batch, "strata")
        group = positions(keys, strata.groups).astype(np.int64)[place]
        stratum = strata.of_rows(group, self._stratum_bins.place(batch.score))
        # Where there are more strata than buckets, random signs keep those of one bucket from adding up.
        signs = np.where(scramble(strata.numbers) & np.uint64(1), 1, -1)
        extras = {
            STRATUM: (strata.numbers % BUCKETS).astype(np.uint8)[stratum],
            BY_STRATUM: (signs * strata.factors)[stratum],
        }
        batch = batch.with_extras(**extras)
        if by_class is not None:  # One class after the other.
            batch = replace(batch, by_class=lambda: _with_tiled(by_class(), extras))
        if strata.weights is None:
            return batch
        weights = strata.weights[stratum]
        # In a load each row stands for itself, and lies in no stratum.
        if self._predictions.keeps_unlabelled:
            return batch.with_extras(**{STANDS_FOR: weights, BY_STRATUM: np.zeros(len(batch), np.float32)})
        return batch.reweighted(weights)[np.flatnonzero(weights)]


def _with_tiled(rows: Batch, extras: dict[str, Array]) -> Batch:
    kept = {name: values for name, values in rows.extras.items() if name != _STRATUM_GROUP}
    tiled = {name: np.tile(values, len(rows) // len(values)) for name, values in extras.items()}
    return replace(rows, extras=kept | tiled)
