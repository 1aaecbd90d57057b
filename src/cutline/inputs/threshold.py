"""Fitting `--threshold` or `--top` to a job, which gains any keys that the thresholds depend on."""

from dataclasses import replace

import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError, listing
from cutline.expressions import Columns, as_list
from cutline.inputs.job import Job, with_segments
from cutline.inputs.saved import fitted
from cutline.inputs.segments import Key, bind_columns, plain_key
from cutline.policies.parsing import Threshold, parse_policy
from cutline.policies.policy import Policy, Top
from cutline.sources.classes import ClassList
from cutline.sources.cuts import Periods
from cutline.sources.parts import find_column

_PERIODS = {"1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}


def at_threshold(
    job: Job,
    threshold: Threshold | None,
    top: float | str | None = None,
    top_per: Columns | None = None,
    *,
    takes_review: bool = False,
) -> Job:
    """The job with its `policy`. Only a verb that `takes_review` can work at a pair of thresholds."""
    job = _at_cut(job, threshold, top, top_per, takes_review)
    if takes_review:
        job.warn_of_unused_review_price()
    return job


def _at_cut(
    job: Job,
    threshold: Threshold | None,
    top: float | str | None,
    top_per: Columns | None,
    takes_review: bool,
) -> Job:
    if top is not None and threshold is not None:
        raise ArgumentError("Give --threshold or --top, not both.")
    if top is not None:
        return _at_top(job, Top.of(top), top_per)
    if as_list(top_per):
        raise ArgumentError("--top-per needs --top, such as --top 500.")
    if threshold is None:
        return job
    job.needs_scores("--threshold")
    policy = parse_policy(threshold)
    policy.check_rule(job.binding.rule)
    if policy.has_review and (not takes_review or job.is_over_classes):
        verbs = (
            "matrix, mistakes and check --per-class" if job.classes else "matrix, check, mistakes and report"
        )
        raise ArgumentError(
            f"{policy.origin} has a review zone, which {verbs} can apply. "
            "Here, give one of its two thresholds."
        )
    if job.classes is not None:
        policy = _for_classes(policy, job.classes.known)
    elif policy.classes is not None:
        raise ArgumentError(f"{policy.origin} has a threshold for each class. Give --classes as to choose.")
    policy, keys = fitted(policy, job.binding, job.keys)
    job = with_segments(job, [key for key in keys if key.name not in job.names])
    return replace(job.with_review() if policy.has_review else job, policy=policy)


def _at_top(job: Job, top: Top, per: Columns | None) -> Job:
    """A key of `per` that is not one of the job's own splits the ranking, and not the result."""
    job.needs_scores("--top")
    if job.classes is not None:
        raise ArgumentError(f"--top ranks rows by one score. {job.classes.to_one_score}")
    table, known = job.binding.table, {key.name: key for key in job.keys}
    keys = [job.model] if job.model else []
    for item in as_list(per):
        if isinstance(item, str) and (name := find_column(known, item)):
            keys.append(_ranking_key(known[name]))
            continue
        for role in bind_columns(table, item, "--top-per"):
            name = find_column(known, role.source) if isinstance(role.source, str) else None
            is_key = name and role.name == role.source
            keys.append(_ranking_key(known[name]) if name and is_key else plain_key(table, role))
    ranked = with_segments(job, [key for key in keys if key is not known.get(key.name)])
    ranked.schema({"threshold": pl.Float64})
    top = replace(top, per=tuple(_in_words(key) for key in keys if key is not job.model))
    if job.period and job.period in keys and job.period.every != "1d":
        job.observer.note(f"--top {top} holds{top.each}.")
    if not top.is_percent:
        job.note_counts_of_sample(f"--top {top}")
    schema = {key.name: key.dtype for key in keys} | {"threshold": pl.Float64()}
    policy = Policy(pl.DataFrame(schema=schema), f"--top {top}", job.binding.rule, top=top)
    return replace(job, policy=policy, unshown=ranked.segments[len(job.segments) :])


def _ranking_key(key: Key) -> Key:
    """The column of `--time` stands for its days, or for its periods if those are shorter."""
    if key.role is None or key.every is None or key.every == "1d" or key.every[-1] in "mh":
        return key
    days = replace(key.role, then=Periods("1d", pl.Date()))
    return Key(f"day of {key.name}", pl.Date(), days, every="1d")


def _in_words(key: Key) -> str:
    return key.name if key.every is None else _PERIODS.get(key.every, f"period of {key.every}")


def _for_classes(policy: Policy, classes: ClassList) -> Policy:
    """The policy with its classes spelled as in this list. Pairs such as `spam=0.3` may name classes."""
    is_typed = policy.is_typed and policy.names == ["model"]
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
    if table[replace(policy, table=table).names].is_duplicated().any():
        raise ArgumentError(f"{policy.origin} has more than one threshold for a class.")
    return replace(policy, table=table)
