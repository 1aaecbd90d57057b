"""What `--recalibration` and `--prevalence` do to each batch, once its rows have been checked."""

from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.columns import working
from cutline.engine.batches import Batch
from cutline.engine.codes import encode_key
from cutline.engine.groups import GroupIndex
from cutline.engine.positions import positions
from cutline.errors import DataError
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.sources.parts import Role
from cutline.stored.format import STORED

FACTOR = working("factor")  # The column of `BoundPredictions.negative_weights`.
_GROUP = "recalibration group"
_WEIGHT_POWERS = {"rows": 0, "improbable": 0, "weight_squared": 2}  # In stored sums. The others have 1.


class Adjuster:
    """Lasts for one pass. A recalibration's keys need not be the job's, so it numbers them itself."""

    def __init__(self, predictions: BoundPredictions, index: GroupIndex) -> None:
        self._predictions, self._index = predictions, index
        self._recalibration = predictions.recalibration
        self._keys = [key for key in predictions.recalibration_keys if key.role]
        self._groups = GroupIndex(self._keys)

    def roles(self) -> dict[str, Role]:
        """The columns that it needs."""
        return {f"{_GROUP} {k}": key.role for k, key in enumerate(self._keys) if key.role}

    def extras(self, columns: dict[str, pa.Array], rows: int) -> dict[str, Array]:
        """What a chunk's batches must carry to `adjusted`."""
        if self._recalibration is None or not rows:
            return {}
        return {_GROUP: self._groups.assign([encode_key(columns.pop(name)) for name in self.roles()], rows)}

    def adjusted(self, batch: Batch) -> Batch:
        if self._recalibration is not None:
            batch = self._recalibrated(batch)
        return batch if self._predictions.negative_weights is None else self._reweighted(batch)

    def _recalibrated(self, batch: Batch) -> Batch:
        assert self._recalibration is not None
        extras = dict(batch.extras)
        group = extras.pop(_GROUP)
        used = np.flatnonzero(np.bincount(group))  # The rows of the others may all have been left out.
        keys = self._groups.keys()[used] if self._keys else pl.DataFrame(height=1)
        if self._predictions.wide:
            keys = keys.with_columns(model=pl.lit(self._index.keys()["model"][int(batch.group[0])]))
        numbers = np.zeros(used[-1] + 1, np.int32)
        numbers[used] = self._recalibration.lookup(keys)
        score = self._recalibration.apply(numbers[group], batch.score)
        if np.isnan(score.min()):
            raise DataError(self._recalibration.outside())
        return replace(batch, score=score, extras=extras)

    def _reweighted(self, batch: Batch) -> Batch:
        models = self._predictions.negative_weights
        assert models is not None
        factors = models[FACTOR].to_numpy()
        if len(factors) > 1:  # A model that is not among them has no rows left.
            model = positions(self._index.keys(), models.drop(FACTOR))
            factors = factors[np.nan_to_num(model).astype(np.intp)][batch.group]
        factor = np.where(batch.positive, 1.0, factors)
        stored = {
            name: values * factor**power
            for name, values in batch.extras.items()
            if name.startswith(STORED) and (power := _WEIGHT_POWERS.get(name.removeprefix(STORED), 1))
        }
        weight = factor if batch.weight is None else factor * batch.weight
        return replace(batch, weight=weight).with_extras(**stored)
