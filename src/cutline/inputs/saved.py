"""Fitting a saved table, of thresholds or a recalibration, to the models, keys and periods of a job."""

from dataclasses import replace
from typing import TypeVar

import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError, listing
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, plain_key
from cutline.inputs.roles import bind_role
from cutline.observer import current_observer
from cutline.policies.by_group import PERIOD_LENGTH, SCORE_COLUMN, ByGroup
from cutline.policies.policy import Policy, split_scale, with_scale
from cutline.sources.parts import find_column

Table = TypeVar("Table", bound=ByGroup)


def made_for(binding: BoundPredictions) -> dict[str, str]:
    """What a saved table must remember, so that it is not used on other scores or periods."""
    # In a wide table the key `model` names the scores.
    score = with_scale("" if binding.wide else binding.score_name, binding.scale)
    columns = {SCORE_COLUMN: score} if score else {}
    if binding.keys.period and binding.keys.period.every:
        columns[PERIOD_LENGTH] = binding.keys.period.every
    return columns


def fitted(saved: Table, binding: BoundPredictions) -> tuple[Table, list[Key]]:
    """The table with its keys spelled as in the job, and those keys."""
    _check_score(saved, binding)
    keys = binding.keys
    known, table = {key.name: key for key in keys}, binding.table
    spelled = {name: find_column(known, name) or name for name in saved.names}
    saved = replace(saved, table=saved.table.rename(spelled))
    if "model" in saved.names and "model" not in known:
        saved = _for_only_model(saved, binding)
    names = [name for name in saved.names if name != CLASS or not binding.many or binding.many.top_class]
    for name in (name for name in names if name not in known and not table.has(name)):
        raise ArgumentError(
            f'{saved.origin} gives a {saved.gives} for each "{name}", and these rows have no such key. '
            f"Give the same --by as to {saved.verb}, or take that column out."
        )
    _check_periods(saved, keys.period)
    return saved, [known.get(n) or plain_key(table, bind_role(table, n, "--by", "key")) for n in names]


def check_scale(policy: Policy, used: str | None, *, is_same_score: bool = True) -> None:
    """`used` is the fingerprint of the recalibration that the scores go through now.

    Another column may hold scores that were recalibrated earlier, and a new fit still gives probabilities.
    """
    made = split_scale(policy.score)[1]
    if policy.is_typed or made == used:
        return
    now = "with another" if made and used else "without it" if made else "with it"
    finding = (
        f"{policy.origin} was made {'with' if made else 'without'} --recalibration, and is used {now}. "
        "The scores are then on another scale."
    )
    if is_same_score and not (made and used):
        raise ArgumentError(f"{finding} Give --recalibration as it was given to choose, or choose again.")
    current_observer().warn(finding)


def _check_score(saved: ByGroup, binding: BoundPredictions) -> None:
    score, _ = split_scale(saved.score)
    names = [role.name for role in binding.scores] if binding.wide else [binding.score_name]
    others = [name for name in names if name.casefold() != score.casefold()]
    if isinstance(saved, Policy):
        check_scale(saved, binding.scale, is_same_score=bool(binding.scale) or not (score and others))
    if score and others and not (binding.wide and "model" in saved.names):
        current_observer().warn(
            f'{saved.origin} was {saved.made} for the score "{score}", and is used on "{others[0]}".'
        )


def _check_periods(saved: ByGroup, period: Key | None) -> None:
    if period is None or period.every is None or period.name not in saved.names:
        if saved.every not in (None, "1d"):
            raise ArgumentError(
                f"{saved.origin} has a {saved.gives} for each period. Give --time and --every {saved.every}."
            )
        return
    starts = saved.in_type_of(period.name, period.dtype)
    if saved.every not in (None, period.every) or (starts != starts.dt.truncate(period.every)).any():
        remedy = f" Give --every {saved.every}." if saved.every else ""
        raise ArgumentError(
            f"{saved.origin} was {saved.made} for other periods than --every {period.every}.{remedy}"
        )


def _for_only_model(saved: Table, binding: BoundPredictions) -> Table:
    """Rows with no model key are the model that their score column names, or the table's only one."""
    score, models = binding.scores[0].name, saved.table["model"].cast(pl.String)
    if score not in models and (saved.is_typed or models.n_unique() > 1):
        raise ArgumentError(
            f"{saved.origin} gives {saved.gives}s for the models "
            f"{listing(models.unique(maintain_order=True))}, "
            f"and these rows name none. Say which they are, as in --score '{score} AS {models[0]}'."
        )
    if score not in models:
        current_observer().warn(
            f'{saved.origin} was {saved.made} for the model "{models[0]}", and is used on "{score}".'
        )
    own = saved.table.filter(models == score) if score in models else saved.table
    return replace(saved, table=own.drop("model"))
