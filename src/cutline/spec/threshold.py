"""Fitting `--threshold` to a job, which gains any keys that the thresholds depend on."""

from dataclasses import replace

import polars as pl

from cutline.errors import ArgumentError, listing
from cutline.spec.job import Job, with_segments
from cutline.spec.roles import bind_role
from cutline.spec.segments import Key, plain_key
from cutline.thresholds.policy import Policy, Threshold, in_type_of, parse_policy


def at_threshold(job: Job, threshold: Threshold | None) -> Job:
    """The job with its `policy`."""
    if threshold is None:
        return job
    job.needs_scores("--threshold")
    policy, table, used = parse_policy(threshold), job.binding.table, job.binding.scores[0].name
    policy.check_rule(job.binding.rule)
    if policy.score is not None and not job.binding.wide and policy.score.casefold() != used.casefold():
        job.observer.warn(
            f'{policy.origin} was chosen for the score "{policy.score}", and is used on "{used}".'
        )
    if "model" in policy.names and "model" not in job.names:
        policy = _for_only_model(policy, job)
    absent = [name for name in policy.names if name not in job.names]
    if unknown := [name for name in absent if not table.has(name)]:
        raise ArgumentError(
            f'{policy.origin} gives a threshold for each "{unknown[0]}", and these rows have no such key. '
            "Give the same --by as to choose."
        )
    _check_periods(policy, job.period)
    keys = [plain_key(table, bind_role(table, name, "--by", "key")) for name in absent]
    return replace(with_segments(job, keys), policy=policy)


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
