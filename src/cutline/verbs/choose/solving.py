"""What the searches of `choose` start from."""

from cutline.engine.counting.counts import CountSpec
from cutline.engine.curves.search import Search
from cutline.engine.curves.sweep import count_points
from cutline.engine.memory import check_room, room_for
from cutline.engine.reading.scan import HashColumn
from cutline.evaluation import Evaluation
from cutline.evaluation.schema import threshold_spec
from cutline.inputs.job import Job
from cutline.metrics.linear import Forms

_BYTES_PER_CUT = 64


def search_of(
    evaluation: Evaluation,
    reads: set[str],
    *extras: HashColumn,
    with_loads: bool,
    holds_cuts: bool = False,
) -> Search:
    """`holds_cuts` is for a search that keeps every cut in memory, and is refused if they do not fit."""
    job = evaluation.job
    if job.binding.stored is not None:
        job.observer.note("From stored counts, the threshold is the best one on their grid.")
    sums = threshold_spec(job, (), [], None).sums
    curves = evaluation.curves(sums, *extras, for_thresholds=True, with_loads=with_loads)
    if holds_cuts and len(curves.rows) * _BYTES_PER_CUT > room_for(job):
        what = "Choosing thresholds together holds every distinct score. That"
        check_room(job, count_points(curves) * _BYTES_PER_CUT, what, "Or choose from stored counts.")
    return Search(curves, job.binding, reads)


def forms_of(evaluation: Evaluation, search: Search) -> Forms:
    (counts,) = evaluation.counts(CountSpec())
    loads = None
    if search.curves.has_unlabelled:
        loads = evaluation.all_rows().counts(CountSpec())[0].sums["weight"].sum(axis=(1, 2, 3))
    return Forms(counts.groups.described(), counts.sums["weight"][:, 0, 0], evaluation.job.has_review, loads)


def rounding_of(job: Job) -> float:
    """The share of a sum by which rounding may move it. Running sums of weights gather more than counts."""
    return 1e-11 if job.weighted or job.binding.costs else 1e-14
