"""The table `decisions`: a row for each case and model, as the engine reads and flags it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from cutline.engine.batches import IS_UNLABELLED
from cutline.engine.counting.bins import bins_for
from cutline.engine.curves.pairing import pairing_key
from cutline.engine.memory import check_room
from cutline.engine.reading.passes import fetch, source_schema
from cutline.engine.reading.scan import POSITION
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.pieces import row_bytes
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.grids import as_printed, turned
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.verbs.flag.plan import DECISION, DECISIONS, FLAGGED
from cutline.verbs.mistakes import source_names

CASE_NUMBER = "case_number"


@dataclass(frozen=True)
class Decisions:
    """The keys, what the engine made of each row, and those of the source's columns that are wanted."""

    schema: pl.Schema
    source: pl.Schema
    shown_as: dict[str, str]
    flags: bool

    @classmethod
    def of(
        cls, predictions: BoundPredictions, policy: Policy | None, wanted: Collection[str] | None
    ) -> "Decisions":
        """With no policy there are no flags. `wanted` is None for all columns."""
        if policy is not None and policy.splits_ties:
            raise ArgumentError("The table decisions cannot rank a review queue. cutline flag does.")
        figures: dict[str, Any] = {}
        if pairing_key(predictions) and (wanted is None or CASE_NUMBER in wanted):
            figures[CASE_NUMBER] = pl.Int64
        figures |= {"score": pl.Float64, "positive": pl.Boolean}
        figures["weight"] = pl.Float64 if predictions.weighted else pl.Int64
        if policy is not None:
            figures |= (
                {FLAGGED: pl.Boolean, DECISION: pl.String} if policy.has_review else {FLAGGED: pl.Boolean}
            )
        types = predictions.with_keys(totals=False).schema(figures)
        leading = {name: types[name] for name in (*predictions.keys.names, *figures)}

        source = source_schema(predictions)
        shown_as = source_names(predictions, source, leading | _added_later(predictions))
        shown_as = {name: shown for name, shown in shown_as.items() if wanted is None or shown in wanted}
        source = pl.Schema({name: source[name] for name in shown_as})
        schema = pl.Schema(leading | {shown: source[name] for name, shown in shown_as.items()})
        return cls(schema, source, shown_as, policy is not None)

    def table(self, evaluation: Evaluation) -> pl.DataFrame:
        root = evaluation.root
        predictions = root.predictions
        if predictions.has_label_column:
            # Checks the rows, and any policy.
            root.sums(CountSpec(root.policy) if self.flags else CountSpec())
        if not predictions.has_label_column or (
            predictions.may_lack_labels and predictions.missing != "estimate"
        ):
            root = root.all_rows()
        rows = root.rows(POSITION, "id")
        check_room(
            predictions,
            2 * len(rows) * row_bytes(self.schema),
            "The table decisions",
            f"Narrow it with {spell('--where')}.",
        )
        data = rows[0 : len(rows)]  # In memory, wherever they are held.
        order = np.lexsort((data.extras[POSITION], _model_numbers(rows.groups().keys)[data.group]))
        data = data[order]

        positive = pl.Series(data.positive)
        if IS_UNLABELLED in data.extras:
            positive = positive.set(pl.Series(data.extras[IS_UNLABELLED]), None)
        if predictions.has_label_column and positive.has_nulls():
            predictions.observer.note(
                "The table decisions keeps the rows with no label. Their positive is null."
            )
        columns: dict[str, Any] = {
            **(rows.groups().keys[data.group].to_dict() if root.keys.names else {}),
            "score": turned(as_printed(data.score), predictions.rule),
            "positive": positive,
            "weight": np.ones(len(data), np.int64) if data.weight is None else data.weight,
        }
        if self.flags:
            bins = bins_for(root.policy, predictions.rule)
            decision = rows.each(lambda batch: bins.of(batch, rows), np.int8)[0 : len(rows)][order]
            columns[FLAGGED] = decision == (2 if root.policy.has_review else 1)
            if root.policy.has_review:
                columns[DECISION] = pl.Series(DECISIONS).gather(decision)
        has_case_numbers = CASE_NUMBER in self.schema and CASE_NUMBER not in root.keys.names
        if has_case_numbers:
            case = pl.Series(data.extras["id" if predictions.id else POSITION])
            columns[CASE_NUMBER] = case.rank("dense")
        table = pl.DataFrame(columns)
        if has_case_numbers and table[[*root.keys.model_names, CASE_NUMBER]].is_duplicated().any():
            raise DataError(f"A model has the same {spell('--id')} twice, so its cases cannot be paired.")
        if not self.shown_as:
            return table
        source = fetch(predictions, data.extras[POSITION], self.source)
        return table.with_columns(source[name].alias(shown) for name, shown in self.shown_as.items())


def _added_later(predictions: BoundPredictions) -> dict[str, pl.DataType]:
    """Every table of a query has `model`, and `period` whatever the time's own name."""
    period = predictions.keys.period
    return {"model": pl.String()} | ({} if period is None else {"period": period.dtype})


def _model_numbers(keys: pl.DataFrame) -> Array:
    if "model" not in keys:
        return np.zeros(max(len(keys), 1), np.uint32)
    return keys["model"].rle_id().to_numpy()
