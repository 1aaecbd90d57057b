"""Stored counts as batches. Each stored row acts as one heavy row at the edge of its bin."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from cutline.engine.batches import Batch
from cutline.engine.codes import encode
from cutline.engine.groups import NO_LABEL, NO_SCORE, OUTSIDE_0_1, SEEN
from cutline.engine.reading.decoding import Decoder
from cutline.engine.reading.validation import FAULTS, Fault
from cutline.errors import ArgumentError, DataError
from cutline.metrics.record import Array
from cutline.sources.parts import Role
from cutline.stored.format import LEFT_OUT, NO_SCORE_PROBLEM, STORED, Description
from cutline.thresholds.grids import Rule

NEEDS_THRESHOLDS = (
    "The default grid is for probabilities, and some scores lie outside [0, 1]. Count with --thresholds."
)


def stored_roles(stored: Description) -> dict[str, Role]:
    """The columns that `StoredDecoder` reads, besides the keys."""
    kinds: dict[str, Any] = {"label": "key", "positive": "key", "problem": "key", "bin": "number"}
    kinds |= {STORED + name: "number" for name in stored.sums}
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
        binding, stored = self.job.binding, self.job.binding.stored
        assert stored is not None
        self._keep(pl.Series(self.columns[STORED + "rows"]).is_not_null().to_numpy())  # Not the description.
        if not (size := len(self.columns["label"])):
            return
        sums = {STORED + n: self._numbers(STORED + n) for n in stored.sums}
        rows, improbable = (
            np.nan_to_num(sums.pop(STORED + n)).astype(np.int64) for n in ("rows", "improbable")
        )
        keys = [encode(self.columns[f"key{k}"]) for k in range(len(self.job.keys))]
        group = self.index.assign(keys, size)
        problems = pl.Series(self.columns["problem"]).cast(pl.String)
        positive, missing = self._read_classes("label")
        no_label = problems.ne_missing(LEFT_OUT).to_numpy() & (False if missing is None else missing)
        self._note_problems(problems, rows, no_label)
        good = np.flatnonzero(~no_label & problems.is_null().to_numpy())
        no_score = problems.is_in([LEFT_OUT, NO_SCORE_PROBLEM]).fill_null(False).to_numpy()
        row_counts = {
            SEEN: rows,
            NO_LABEL: rows * no_label,
            NO_SCORE: rows * no_score,
            OUTSIDE_0_1: improbable,
        }
        for name, values in row_counts.items():
            self.row_counts.append((name, np.bincount(group, values).astype(np.int64)))
        if stored.thresholds is None and improbable[good].any():
            raise DataError(f"{self.place}: {NEEDS_THRESHOLDS}")
        place, grid = self._numbers("bin")[good], np.array(stored.grid)
        edge = place - (binding.rule == "ge")
        claimed = (
            pl.Series(self.columns["positive"]).cast(pl.String).str.to_lowercase().is_in(["true", "t", "1"])
        )
        whole = all(np.isfinite(values[good]).all() for values in sums.values()) and (rows[good] > 0).all()
        if not whole or not ((edge >= 0) & (edge < len(grid))).all():
            raise DataError(
                f"The counts in {self.place} are damaged: a bin or a sum is missing or out of range."
            )
        if (claimed.fill_null(False).to_numpy() != positive)[good].any():
            raise DataError(
                f"{self.place} marks other labels as positive than --positive names. Count it again."
            )
        weight = sums.pop(STORED + "weight", rows)
        extras = {
            STORED + "weight_squared": rows,
            STORED + "rows": rows,
            STORED + "improbable": improbable,
        } | sums
        self.validation.rows += int(rows[good].sum())
        if len(good):
            kept = {name: values[good] for name, values in extras.items()}
            score = grid[edge.astype(np.intp)]
            self.sample.note_scores(
                batch := Batch(group[good], positive[good], score, weight[good], kept, stored.grid)
            )
            yield batch

    def _numbers(self, name: str) -> Array:
        return pl.Series(self.columns[name]).cast(pl.Float64).to_numpy()

    def _note_problems(self, problems: pl.Series, rows: Array, no_label: Array) -> None:
        self.validation.note(Fault("missing", "label", "label"), int(rows[no_label].sum()), self.place)
        for problem in problems.drop_nulls().unique(maintain_order=True):
            kind, _, role = problem.partition(" ")
            if kind not in FAULTS:
                raise DataError(f'The counts in {self.place} are damaged: "{problem}" is no known problem.')
            found = problems.eq_missing(problem).to_numpy()
            self.validation.note(Fault(kind, role, role), int(rows[found].sum()), self.place)
