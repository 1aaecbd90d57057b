"""Fitting `--threshold` to a job, which gains any keys that the thresholds depend on."""

from dataclasses import replace

import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError, listing
from cutline.sources.classes import ClassList
from cutline.spec.job import Job, with_segments
from cutline.spec.roles import bind_role
from cutline.spec.segments import Key, plain_key
from cutline.thresholds.policy import Policy, Threshold, in_type_of, parse_policy


def at_threshold(job: Job, threshold: Threshold | None) -> Job:
    """The job with its `policy`."""
    if threshold is None:
        return job
    job.needs_scores("--threshold")
    policy, table, used = parse_policy(threshold), job.binding.table, job.binding.score_name
    policy.check_rule(job.binding.rule)
    if policy.score is not None and not job.binding.wide and policy.score.casefold() != used.casefold():
        job.observer.warn(
            f'{policy.origin} was chosen for the score "{policy.score}", and is used on "{used}".'
        )
    if job.classes is not None:
        policy = _for_classes(policy, job.classes.known)
    elif policy.classes is not None:
        raise ArgumentError(f"{policy.origin} has a threshold for each class. Give --classes as to choose.")
    if "model" in policy.names and "model" not in job.names:
        policy = _for_only_model(policy, job)
    absent = [name for name in policy.names if name not in [*job.names, *[CLASS] * bool(job.classes)]]
    if unknown := [name for name in absent if not table.has(name)]:
        raise ArgumentError(
            f'{policy.origin} gives a threshold for each "{unknown[0]}", and these rows have no such key. '
            "Give the same --by as to choose."
        )
    _check_periods(policy, job.period)
    keys = [plain_key(table, bind_role(table, name, "--by", "key")) for name in absent]
    return replace(with_segments(job, keys), policy=policy)


def _for_classes(policy: Policy, classes: ClassList) -> Policy:
    """The policy with its classes spelled as in this list. Pairs such as `spam=0.3` may name classes."""
    is_typed = policy.rule is None and policy.names == ["model"]
    if not is_typed and CLASS not in policy.names:
        return policy
    saved = policy.table["model" if is_typed else CLASS]
    places = [classes.place(name) for name in saved]
    if is_typed and max(places) < 0:
        return policy
    if is_typed and min(places) < 0:
        unknown = saved[places.index(min(places))]
        raise ArgumentError(f'--threshold names "{unknown}". The classes are: {listing(classes.names)}.')
    names = [str(name) if k < 0 else classes.names[k] for k, name in zip(places, saved, strict=True)]
    table = policy.table.with_columns(pl.Series(saved.name, names)).rename({saved.name: CLASS})
    if table.drop("threshold").is_duplicated().any():
        raise ArgumentError(f"{policy.origin} has more than one threshold for a class.")
    return replace(policy, table=table)


def _check_periods(policy: Policy, period: Key | None) -> None:
    if period is None or period.every is None or period.name not in policy.names:
        if policy.every not in (None, "1d"):
            raise ArgumentError(
                f"{policy.origin} has a threshold for each period. Give --time and --every {policy.every}."
            )
        return
    starts = in_type_of(policy.table[period.name], period.dtype)
    if policy.every not in (None, period.every) or (starts != starts.dt.truncate(period.every)).any():
        remedy = f" Give --every {policy.every}." if policy.every else ""
        raise ArgumentError(
            f"{policy.origin} was chosen for other periods than --every {period.every}.{remedy}"
        )


def _for_only_model(policy: Policy, job: Job) -> Policy:
    """Rows with no model key are the model that their score column names, or the policy's only one."""
    score, models = job.binding.scores[0].name, policy.table["model"].cast(pl.String)
    if score not in models and (policy.rule is None or models.n_unique() > 1):
        raise ArgumentError(
            f"{policy.origin} gives thresholds for the models {listing(models.unique(maintain_order=True))}, "
            f"and these rows name none. Say which they are, as in --score '{score} AS {models[0]}'."
        )
    if score not in models:
        job.observer.warn(
            f'{policy.origin} was chosen for the model "{models[0]}", and is used on "{score}".'
        )
    own = policy.table.filter(models == score) if score in models else policy.table
    return replace(policy, table=own.drop("model"))
