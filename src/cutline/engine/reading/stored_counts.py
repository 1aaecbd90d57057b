"""Stored counts as batches. Each stored row acts as one heavy row at the edge of its bin."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import MARKER
from cutline.engine.batches import IS_UNLABELLED, Batch
from cutline.engine.codes import encode
from cutline.engine.groups import NO_LABEL, NO_SCORE, OUTSIDE_0_1, SEEN
from cutline.engine.reading.decoding import Decoder
from cutline.engine.reading.validation import FAULTS, Fault
from cutline.errors import ArgumentError, DataError
from cutline.metrics.record import Array
from cutline.policies.grids import Rule
from cutline.sources.parts import Role
from cutline.stored.format import LEFT_OUT, STORED, Description, columns_of

NEEDS_THRESHOLDS = (
    "The default grid is for probabilities, and some scores lie outside [0, 1]. Count with --thresholds."
)


def stored_roles(stored: Description) -> dict[str, Role]:
    """The columns that `StoredDecoder` reads, besides the keys."""
    kinds: dict[str, Any] = {
        name: "number" if name == "bin" or name.startswith(STORED) else "key"
        for name in columns_of(stored)
        if name != MARKER
    }
    return {name: Role("SOURCE", name, name, kind) for name, kind in kinds.items()}


def check_on_grid(grid: tuple[float, ...], thresholds: Array) -> None:
    """Between two thresholds of the grid, the counts are not known."""
    for off in thresholds[~np.isin(thresholds, grid) & ~np.isnan(thresholds)][:1].tolist():
        above = int(np.searchsorted(grid, off))
        raise ArgumentError(
            f"The threshold {off} is not on the grid of the stored counts. Its neighbours there are "
            f"{grid[above - 1]} and {grid[above]}. Use one of those, or count again with --thresholds."
        )


def bin_ends(grid: tuple[float, ...], score: Array, rule: Rule) -> tuple[Array, Array]:
    """The thresholds below and above the bin for which each score stands."""
    upper = np.searchsorted(grid, score) + (rule == "ge")
    return np.take(grid, upper - 1, mode="clip"), np.take(grid, upper, mode="clip")


def onto_grid(grid: tuple[float, ...] | None, thresholds: Iterable[float]) -> tuple[float, ...]:
    """Thresholds that only place a chart's steps, each moved up to one that stored counts know."""
    wanted = tuple(thresholds)
    return wanted if grid is None else tuple(np.unique(np.take(grid, np.searchsorted(grid, wanted))).tolist())


class StoredDecoder(Decoder):
    """Works on one chunk of stored rows."""

    def batches(self, identities: Mapping[str, Role]) -> Iterator[Batch]:
        if (every := self._heavy_rows()) is None:
            return
        positive, missing = self._read_classes("label")
        bins = self._numbers("bin")
        if self.predictions.keeps_unlabelled:
            missing = np.zeros(len(bins), bool) if missing is None else missing
            is_kept = missing & ~np.isnan(bins) & pl.Series(self.columns["problem"]).is_null().to_numpy()
            every, missing = every.with_extras(**{IS_UNLABELLED: is_kept}), missing & ~is_kept
        good = np.flatnonzero(self._count_stored(every, False if missing is None else missing))
        batch = self._on_grid(every[good], bins[good])
        if (batch.positive != positive[good]).any():
            raise DataError(
                f"{self.place} marks other labels as positive than --positive names. Count it again.",
                parts=(self.place,),
            )
        self.validation.rows += int(batch.extras[STORED + "rows"].sum())
        if len(good):
            self.sample.note_scores(batch)
            yield batch

    def _heavy_rows(self) -> Batch | None:
        """All but the description, unchecked and with no scores yet."""
        assert self.predictions.stored is not None
        self._keep(pl.Series(self.columns[STORED + "rows"]).is_not_null().to_numpy())
        if not (size := len(self.columns["bin"])):
            return None
        sums = {STORED + n: self._numbers(STORED + n) for n in self.predictions.stored.sums}
        sums |= {STORED + n: np.nan_to_num(sums[STORED + n]).astype(np.int64) for n in ("rows", "improbable")}
        rows = sums[STORED + "rows"]
        weight = sums.pop(STORED + "weight", rows)
        group = self.index.assign(
            [encode(self.columns[f"key{k}"]) for k in range(len(self.predictions.keys))], size
        )
        claimed = pl.Series(self.columns["positive"]).cast(pl.String).str.to_lowercase()
        positive = claimed.is_in(["true", "t", "1"]).fill_null(False).to_numpy()
        return Batch(group, positive, np.zeros(size), weight, {STORED + "weight_squared": rows} | sums)

    def _count_stored(self, every: Batch, missing: Array | bool, counted: Array | bool = True) -> Array:
        """Note the `counted` rows for their groups, with those that were left out. Gives the good ones."""
        rows, improbable = (every.extras[STORED + name] * counted for name in ("rows", "improbable"))
        problems = pl.Series(self.columns["problem"]).cast(pl.String)
        no_label = problems.ne_missing(LEFT_OUT).to_numpy() & missing
        is_faulty = problems.is_not_null().to_numpy() & self.predictions.keeps_unlabelled
        self._note_problems(problems, rows, no_label & ~is_faulty)
        no_score = problems.is_not_null().to_numpy()
        found = {SEEN: rows, NO_LABEL: rows * no_label, NO_SCORE: rows * no_score, OUTSIDE_0_1: improbable}
        for name, values in found.items():
            self.row_counts.append((name, np.bincount(every.group, values).astype(np.int64)))
        self.validation.has_outside |= bool(improbable.any())
        return np.asarray(~no_label & problems.is_null().to_numpy())

    def _on_grid(self, rows: Batch, bins: Array) -> Batch:
        """The rows with the edges of these bins as their scores."""
        stored = self.predictions.stored
        assert stored is not None
        if stored.thresholds is None and rows.extras[STORED + "improbable"].any():
            raise DataError(f"{self.place}: {NEEDS_THRESHOLDS}", parts=(self.place,))
        self._check_whole(rows, edges := bins - (self.predictions.rule == "ge"), len(stored.grid))
        return replace(rows, score=np.take(stored.grid, edges.astype(np.intp)), grid=stored.grid)

    def _check_whole(self, rows: Batch, bins: Array, size: int, *, is_known: bool = True) -> None:
        whole = all(np.isfinite(values).all() for values in rows.arrays().values())
        is_filled = (rows.extras[STORED + "rows"] > 0) & (bins >= 0) & (bins < size)
        if not (whole and is_known and is_filled.all()):
            raise DataError(
                f"The counts in {self.place} are damaged: a bin or a sum is missing or out of range.",
                parts=(self.place,),
            )

    def _numbers(self, name: str) -> Array:
        return pl.Series(self.columns[name]).cast(pl.Float64).to_numpy()

    def _note_problems(self, problems: pl.Series, rows: Array, no_label: Array) -> None:
        self.validation.note(Fault("missing", "label", "label"), int(rows[no_label].sum()), self.place)
        for problem in problems.drop_nulls().unique(maintain_order=True):
            kind, _, role = problem.partition(" ")
            if kind not in FAULTS:
                raise DataError(
                    f'The counts in {self.place} are damaged: "{problem}" is no known problem.',
                    parts=(self.place,),
                )
            found = problems.eq_missing(problem).to_numpy()
            self.validation.note(Fault(kind, role, role), int(rows[found].sum()), self.place)
