"""The door: a verb's first argument and its common options become `BoundPredictions`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import polars as pl

from cutline.errors import ArgumentError, DataError
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.delay import Delay
from cutline.inputs.fitting import as_chosen, fitted, with_chosen_period
from cutline.inputs.keys import ALL_TIME, Key, Keys, band_keys, bind_columns, period_key, plain_key
from cutline.inputs.predictions import Predictions, bound_of
from cutline.inputs.roles import bind_role
from cutline.metrics.curve import CurveOptions
from cutline.observer import current_observer
from cutline.options import options_in
from cutline.policies.parsing import choice_in
from cutline.sources.opening import Source
from cutline.sources.parts import Table
from cutline.spelling import spell, spell_quoted

Input: TypeAlias = Predictions | Source

MOVING_BANDS = "Bands at quantiles move with the rows, so a recalibration cannot depend on them. Give edges."
_LEAST_LIMIT = 1e6


def bind(
    source: Input,
    options: Mapping[str, Any],
    *,
    threshold: object = None,
    per_class: bool | None = None,
    needs_labels: bool | Literal["for some figures"] = True,
) -> BoundPredictions:
    """Check the options against the table's columns. No row is read.

    Many classes are each set against the rest, unless the verb has the option `per_class` and it is off.
    A saved choice as the `threshold` supplies the options that are left out.
    """
    if isinstance(source, BoundPredictions):  # A report's are bound already, and only their grouping changes.
        assert options.keys() <= {"by", "totals", *options_in(CurveOptions)}
        regrouped = source.by(options.get("by") or (), totals=bool(options.get("totals")))
        return regrouped.by_class(per_class is None or per_class)
    predictions = bound_of(source, options, choice_in(threshold))
    if needs_labels == "for some figures":
        predictions = predictions.with_labels_optional()
    elif needs_labels:
        predictions.needs_label_column()
    predictions = replace(
        predictions,
        keys=Keys(_model_key(predictions), totals=bool(options.get("totals"))),
        cluster=options.get("cluster"),
        memory_limit=_in_bytes(options.get("memory_limit")),
        observer=current_observer(),
    )
    options = with_chosen_period(options, predictions)
    predictions = predictions.with_segments(as_chosen(_segments(predictions.table, options), predictions))
    predictions = replace(predictions, delay=_delay(predictions, options))
    predictions = _with_fitted_recalibration(predictions)
    check_per_class(predictions, per_class)
    return predictions.by_class(per_class is None or per_class)


def check_per_class(predictions: BoundPredictions, per_class: bool | None) -> None:
    if per_class and predictions.classes is None:
        raise ArgumentError(
            f"{spell('--per-class')} needs {spell('--classes')}, without {spell('--top-class')}."
        )


def _model_key(predictions: BoundPredictions) -> Key | None:
    if predictions.model_column is not None:
        return plain_key(predictions.table, predictions.model_column, "model")
    return Key("model", pl.String(), None) if predictions.wide else None


def _segments(table: Table, options: Mapping[str, Any]) -> list[Key]:
    time = options.get("time")
    every = options.get("every")
    if time is None and every is not None:
        raise ArgumentError(f"{spell('--every')} needs {spell('--time')}, the column that holds the dates.")
    cut_keys = band_keys(table, options.get("bands") or {})
    if time is not None and every != ALL_TIME:
        cut_keys.append(period_key(table, bind_role(table, time, "--time", "time"), every or "1d"))
    # A column that is both in `by` and cut keeps its place in `by`.
    by_name = {key.name: key for key in cut_keys}
    roles = bind_columns(table, options.get("by"), "--by")
    return [by_name.get(role.name) or plain_key(table, role) for role in roles] + cut_keys


def _delay(predictions: BoundPredictions, options: Mapping[str, Any]) -> Delay | None:
    if options.get("delay") is None:
        if options.get("as_of") is not None:
            raise ArgumentError(f"{spell('--as-of')} needs {spell('--delay')}, the time that a label takes.")
        return None
    if options.get("time") is None:
        raise ArgumentError(
            f"{spell('--delay')} needs {spell('--time')}, the column that holds the dates. For figures that "
            f"are not split by period, add {spell('--every', ALL_TIME)}."
        )
    role = bind_role(predictions.table, options["time"], "--time", "time")
    predictions.check_stored(role)
    stored = predictions.stored
    stored_every = stored.cuts.get(stored.period or "") if stored else None
    return Delay.of(predictions.table, role, options["delay"], options.get("as_of"), stored_every)


def _with_fitted_recalibration(predictions: BoundPredictions) -> BoundPredictions:
    if predictions.recalibration is None:
        return predictions
    predictions.needs_scores(spell("--recalibration"))
    predictions.needs_rows(spell("--recalibration"))
    recalibration, keys = fitted(predictions.recalibration, predictions)
    if any(key.quantiles for key in keys):
        raise ArgumentError(MOVING_BANDS)
    return replace(predictions, recalibration=recalibration, recalibration_keys=tuple(keys))


def _in_bytes(size: object) -> float | None:
    """From a number of bytes, or text such as 1GB, 512 MiB or 2g."""
    if size is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match is None:
        raise ArgumentError(f'{spell("--memory-limit")} is a size such as 1GB or 512MiB, not "{size}".')
    number, prefix, is_binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    count = float(number) * (1024 if is_binary else 1000) ** power
    if count < _LEAST_LIMIT:
        raise ArgumentError(
            f"{spell_quoted('--memory-limit', str(size))} is under 1MB. Give it a unit, as in 1GB."
        )
    return count


def unfiltered_table(predictions: BoundPredictions) -> Table:
    """With any files that `--where` ruled out by the keys of their folders."""
    table = predictions.table
    may_lack_files = predictions.where is not None and any("=" in path for path in table.files)
    return predictions.reopen(where=None).table if may_lack_files and predictions.reopen else table


def with_as_of(predictions: BoundPredictions) -> BoundPredictions:
    """With the moment from which any delay is counted back. No filter moves it: the labels are as old."""
    delay = predictions.delay
    if delay is None:
        return predictions
    if delay.as_of is None:
        delay = delay.as_of_latest(unfiltered_table(predictions))
    predictions.observer.note(str(delay))
    return replace(predictions, delay=delay)


def refreshed(predictions: BoundPredictions) -> BoundPredictions:
    """On their files as those are now, if a result would still have the columns that were promised."""
    if predictions.reopen is None or (changed := predictions.table.changed()) is None:
        return predictions
    try:
        fresh = predictions.reopen()
        is_same = _promised(fresh, predictions.keys) == _promised(predictions, predictions.keys)
    except ArgumentError as error:
        raise DataError(f"Cannot read {changed} as it is now. {error}") from None
    if not is_same:
        raise DataError(f"{changed} has changed since it was opened, and so have its columns. Open it again.")
    # The classes, and with them the columns of labels and scores, may follow from the rows.
    reopened = replace(
        predictions,
        table=fresh.table,
        stored=fresh.stored,
        many=fresh.many,
        label=fresh.label,
        scores=fresh.scores,
    )
    return reopened.by_class(predictions.keys.per_class)


def _promised(predictions: BoundPredictions, keys: Keys) -> object:
    """What the columns of a result depend on."""
    table = predictions.table
    roles = [key.role for key in keys if key.role]
    if predictions.stored is None:
        roles += predictions.scores
    types = [{part.dtype(role) for part in table.one_per_schema} for role in roles]
    sources = [listing.sources for listing in table.listings]
    description = predictions.stored and predictions.stored.agreed()
    return sources, types, predictions.model_column is None, description
