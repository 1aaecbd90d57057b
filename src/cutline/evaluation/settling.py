"""What a first look at the rows must settle: the weights of `--prevalence`, and the cuts of `--top`."""

from dataclasses import replace

import numpy as np
import polars as pl

from cutline.engine.counting.counts import CountSpec
from cutline.engine.curves.top import top_cuts
from cutline.engine.reading.adjusting import FACTOR
from cutline.engine.reading.band_edges import with_edges
from cutline.engine.reading.passes import quietly
from cutline.errors import DataError
from cutline.evaluation import Evaluation
from cutline.evaluation.classes import ClassEvaluation
from cutline.evaluation.loads import lacks_their_scores, unknown_loads
from cutline.inputs.job import Job
from cutline.policies.policy import TIED_SHARE
from cutline.wording import groups_text


def evaluation_of(job: Job) -> Evaluation:
    """Its own `job` has the policy as it was settled."""
    if job.classes:
        return ClassEvaluation(job)
    if job.binding.prevalence is not None:
        job = replace(job, negative_weights=_negative_weights(job, job.binding.prevalence))
    if job.policy.top is None:
        return Evaluation(job)
    segments = tuple(with_edges(key, job.binding) for key in (*job.segments, *job.unshown))
    whole = Evaluation(_with_cuts(replace(job, segments=segments, unshown=())))
    return whole.by(job.names, totals=job.totals) if job.unshown else whole


def _negative_weights(job: Job, prevalence: float) -> pl.DataFrame:
    """Positives keep their weight, so that tp and fn are still those of the sample."""
    (counts,) = Evaluation(quietly(job.by(()))).counts(CountSpec())
    negatives, positives = counts.sums["weight"][:, 0, 0].T
    if (lacking := (negatives == 0) | (positives == 0)).any():
        whose = f" for {groups_text(counts.groups.keys.filter(lacking), ['model'])}" if job.model else ""
        raise DataError(f"--prevalence needs rows of both classes, and there is only one{whose}.")
    factors = positives / negatives * (1 - prevalence) / prevalence
    # Models that scored the same rows differ only in the order of their sums, and must weigh a case alike.
    order = np.argsort(factors)
    is_new = np.append(True, np.diff(factors[order]) > 1e-11 * factors[order][1:])
    factors[order] = factors[order][is_new][np.cumsum(is_new) - 1]
    return pl.DataFrame([*counts.groups.keys, pl.Series(FACTOR, factors)])


def _with_cuts(job: Job) -> Job:
    policy, rule = job.policy, job.binding.rule
    assert policy.top is not None
    # Rows with no label take their places, as they will in use.
    ranked = replace(quietly(job.by(policy.names)), cluster=None, keeps_unlabelled=job.may_lack_labels)
    curves = Evaluation(ranked).curves()
    if job.may_lack_labels and lacks_their_scores(ranked):
        raise DataError(f"{unknown_loads(job)} --top needs the rows themselves.")
    cuts = top_cuts(curves, policy.top, rule)
    if job.cluster is not None:
        job.observer.warn("--top needs every score in one place, so the rows are ranked here.")
    if job.binding.stored is not None:
        job.observer.note("In stored counts, --top takes the rows of one bin to be tied.")
    if (cuts[TIED_SHARE] == 1).all() and not policy.top.is_percent:
        each = " in any group of --top-per" * (policy.names != ["model"] * bool(job.model))
        job.observer.warn(f"{policy.origin} flags every row, since there are no more than that{each}.")
    elif cuts[TIED_SHARE].is_between(0, 1, "none").any():
        job.observer.note(
            f"{policy.origin} ends within the rows at the threshold. They share the last places, so the "
            "counts are expected values."
        )
    # A group that has no row left is still looked up.
    return replace(job, policy=replace(policy, table=cuts, otherwise=np.nan))
