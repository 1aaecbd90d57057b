"""Fitting a saved table, of thresholds or a recalibration, to the predictions' models, keys and periods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError, listing
from cutline.inputs.adopting import column_in, has_columns, is_same_column, refuse_contradiction
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import BAND_NAME, Key, banded, period_key, plain_key
from cutline.inputs.recording import text_of
from cutline.inputs.roles import bind_role, checked_role
from cutline.observer import current_observer
from cutline.policies.parsing import Choice
from cutline.policies.policy import TOP_SCORE, ByGroup, Policy, split_scale
from cutline.policies.recalibration import Recalibration
from cutline.policies.settings import KeyRule, is_stored
from cutline.sources.roles import Role, find_column
from cutline.spelling import spell, spell_quoted
from cutline.wording import exact

SavedTable = TypeVar("SavedTable", bound=ByGroup)


def fitted(saved: SavedTable, predictions: BoundPredictions) -> tuple[SavedTable, list[Key]]:
    """The table with its keys spelled as those of the predictions are, and those keys."""
    _check_score(saved, predictions)
    known = {key.name: key for key in predictions.keys}
    spellings = {name: find_column(known, name) or name for name in saved.names}
    saved = replace(saved, table=saved.table.rename(spellings))
    if "model" in saved.names and "model" not in known and not _is_segment("model", predictions.choice):
        saved = _for_only_model(saved, predictions.scores[0].name)
    names = [name for name in saved.names if name != CLASS or predictions.classes is None]
    keys = [known.get(name) or _new_key(saved, name, predictions) for name in names]
    _check_periods(saved, next((key for key in keys if key.every), None))
    _check_bands(saved, keys, predictions)
    return saved, keys


# The keys that a choice records


def with_chosen_period(options: Mapping[str, Any], predictions: BoundPredictions) -> Mapping[str, Any]:
    """Where only one of `time` and `every` is given, the choice supplies the other."""
    choice = predictions.choice
    periods = {name: rule for name, rule in choice.settings.keys.items() if rule.every} if choice else {}
    time = options.get("time")
    every = options.get("every")
    if choice is None or not periods or (time is None) == (every is None):
        return options
    ((name, rule),) = periods.items()
    if time is None:
        return {**options, "time": column_in(choice, rule.column, "--time")}
    is_that_key = find_column(periods, bind_role(predictions.table, time, "--time", "time").name) == name
    return {**options, "every": rule.every} if is_that_key else options


def as_chosen(keys: Sequence[Key], predictions: BoundPredictions) -> list[Key]:
    """The user's segments. One that the choice has too is cut as it was there, or else refused."""
    choice = predictions.choice
    if choice is None:
        return list(keys)
    rules = [_rule_of(key.name, choice) for key in keys]
    return [
        key if rule is None else _reconciled(key, rule, predictions, choice)
        for key, rule in zip(keys, rules, strict=True)
    ]


def _rule_of(name: str, choice: Choice | None) -> KeyRule | None:
    if choice is None or (saved_name := find_column(choice.settings.keys, name)) is None:
        return None
    return choice.settings.keys[saved_name]


def _is_segment(name: str, choice: Choice | None) -> bool:
    """Whether the choice made this key itself, as `--by "version AS model"` does."""
    rule = _rule_of(name, choice)
    return rule is not None and rule.column != name


def _reconciled(key: Key, rule: KeyRule, predictions: BoundPredictions, choice: Choice) -> Key:
    assert key.role is not None
    table = predictions.table
    given = text_of(key.role)
    option = spell_quoted(key.role.option, key.name)
    is_comparable = has_columns(table, rule.column) and is_stored(given) and predictions.stored is None
    if is_comparable and not is_same_column(table, rule.column, given):
        refuse_contradiction(choice, f'by "{rule.column}"', spell_quoted(key.role.option, given))

    is_banded = key.edges is not None or key.quantiles is not None
    if rule.edges is None:
        if is_banded:
            refuse_contradiction(choice, f'for each value of "{key.name}"', option)
        if rule.every and not key.every:
            return _cut(key.role, rule, predictions, choice)
        if rule.zone and key.every and predictions.stored is None:
            return period_key(table, key.role.uncut, key.every, rule.zone)
        return key
    if is_banded and (key.edges, key.quantiles) not in ((rule.edges, None), (None, rule.quantiles)):
        edges = ", ".join(map(exact, rule.edges))
        refuse_contradiction(choice, f'with "{key.name}" cut at {edges}', spell("--bands"))
    if key.dtype == pl.String and not is_banded and not has_columns(table, rule.column):
        return key  # It holds the names of the bands.
    return _cut(key.role.uncut, rule, predictions, choice)


def _new_key(saved: ByGroup, name: str, predictions: BoundPredictions) -> Key:
    """A key of the saved table that the predictions do not have yet."""
    table = predictions.table
    choice = predictions.choice
    rule = _rule_of(name, choice) or KeyRule(name)
    is_counted_by = predictions.stored is not None and table.has(name)
    source = name if choice is None or is_counted_by else column_in(choice, rule.column, "--by")
    if not (table.has(name) if rule.column == name else has_columns(table, source)):
        made = "" if rule.column == name else f', made by "{rule.column}"'
        example = spell_quoted("--by", f"other AS {name}")
        raise ArgumentError(
            f'{saved.origin} gives a {saved.gives} for each "{name}"{made}, and these rows have no such key. '
            f"Say where it is, as in {example}, or take that column out."
        )
    role = replace(bind_role(table, source, "--by", "key"), name=name)
    return plain_key(table, role) if choice is None else _cut(role, rule, predictions, choice)


def _cut(role: Role, rule: KeyRule, predictions: BoundPredictions, choice: Choice) -> Key:
    """The role in the choice's bands or periods."""
    table = predictions.table
    if rule.every is not None:
        return period_key(table, replace(role, option="--time", kind="time"), rule.every, rule.zone)
    if rule.edges is None:
        return plain_key(table, role)
    counted_edges = predictions.stored.cuts.get(role.name) if predictions.stored else None
    if counted_edges is None:
        return banded(checked_role(table, replace(role, option="--bands", kind="number")), rule.edges)
    if counted_edges != str(list(rule.edges)):
        raise ArgumentError(f'{table.name} was not counted in the bands of "{role.name}" that {choice} has.')
    return plain_key(table, role)


# Checks


def check_scale(policy: Policy, scale: str | None, *, is_same_score: bool = True) -> None:
    """`scale` is the fingerprint of the recalibration that the scores go through.

    Another column may hold scores that were recalibrated earlier, and a new fit still gives probabilities.
    """
    _, policy_scale = split_scale(policy.score)
    if policy.is_typed or policy_scale == scale:
        return
    option = spell("--recalibration")
    if policy_scale and scale:
        mismatch = f"made with {option}, and is used with another"
    elif policy_scale:
        mismatch = f"made with {option}, and is used without it"
    else:
        mismatch = f"made without {option}, and is used with it"
    finding = f"{policy.origin} was {mismatch}. The scores are then on another scale."
    if is_same_score and not (policy_scale and scale):
        raise ArgumentError(f"{finding} Give {option} as it was given to choose, or choose again.")
    current_observer().warn(finding)


def _check_score(saved: ByGroup, predictions: BoundPredictions) -> None:
    """Warn if the table was made for another column of scores."""
    saved_score, _ = split_scale(saved.score)
    names = [role.name for role in predictions.scores] if predictions.wide else [predictions.score_name]
    if isinstance(saved, Recalibration) and saved.classes:  # It serves under `--top-class` too.
        names = [name.removeprefix(TOP_SCORE) for name in names]
    other_scores = [name for name in names if saved_score and name.casefold() != saved_score.casefold()]
    if isinstance(saved, Policy):
        check_scale(saved, predictions.scale, is_same_score=bool(predictions.scale) or not other_scores)
    if other_scores and not (predictions.wide and "model" in saved.names):
        current_observer().warn(
            f'{saved.origin} was {saved.made} for the score "{saved_score}", and is used on '
            f'"{other_scores[0]}".'
        )


def _check_periods(saved: ByGroup, period: Key | None) -> None:
    if period is None or period.every is None:
        if saved.every not in (None, "1d"):
            raise ArgumentError(
                f"{saved.origin} has a {saved.gives} for each period. "
                f"Give {spell('--time')} and {spell('--every', saved.every)}."
            )
        return
    starts = saved.in_type_of(period.name, period.dtype)
    if saved.every not in (None, period.every) or (starts != starts.dt.truncate(period.every)).any():
        remedy = f" Give {spell('--every', saved.every)}." if saved.every else ""
        raise ArgumentError(
            f"{saved.origin} was {saved.made} for other periods than "
            f"{spell('--every', period.every)}.{remedy}"
        )


def _check_bands(saved: ByGroup, keys: Sequence[Key], predictions: BoundPredictions) -> None:
    """A table that records no edges must be given them, or its bands would match no row."""
    for key in keys:
        names = saved.table[key.name].drop_nulls()
        is_cut = key.edges is not None or key.quantiles is not None or predictions.stored is not None
        if is_cut or not key.dtype.is_numeric() or names.dtype != pl.String or names.is_empty():
            continue
        if names.str.contains(BAND_NAME).all():
            raise ArgumentError(
                f'{saved.origin} has bands of "{key.name}", and not their edges. Give the same '
                f"{spell('--bands')} as to {saved.verb}."
            )


def _for_only_model(saved: SavedTable, score: str) -> SavedTable:
    """Rows with no model key are the model that their score column names, or the table's only one."""
    models = saved.table["model"].cast(pl.String)
    if score in models:
        return replace(saved, table=saved.table.filter(models == score).drop("model"))
    if saved.is_typed or models.n_unique() > 1:
        raise ArgumentError(
            f"{saved.origin} gives {saved.gives}s for the models "
            f"{listing(models.unique(maintain_order=True))}, "
            "and these rows name none. Say which they are, as in "
            f"{spell_quoted('--score', f'{score} AS {models[0]}')}."
        )
    current_observer().warn(
        f'{saved.origin} was {saved.made} for the model "{models[0]}", and is used on "{score}".'
    )
    return replace(saved, table=saved.table.drop("model"))
