"""What the searches of `choose` start from."""

from cutline.columns import POSITIVE
from cutline.engine.curves.search import Search
from cutline.engine.curves.sweep import count_points
from cutline.engine.memory import check_room, room_for
from cutline.engine.reading.scan import HashColumn
from cutline.engine.sums import CountSpec
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import threshold_spec
from cutline.inputs.bound import BoundPredictions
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
    predictions = evaluation.predictions
    if predictions.stored is not None:
        predictions.observer.note("From stored counts, the threshold is the best one on their grid.")
    sums = threshold_spec(predictions, (), [], None).summands
    curves = evaluation.curves(sums, *extras, for_thresholds=True, with_loads=with_loads)
    if holds_cuts and len(curves.rows) * _BYTES_PER_CUT > room_for(predictions):
        what = "Choosing thresholds together holds every distinct score. That"
        check_room(predictions, count_points(curves) * _BYTES_PER_CUT, what, "Or choose from stored counts.")
    return Search(curves, predictions, reads)


def forms_of(evaluation: Evaluation, search: Search, *, has_review: bool) -> Forms:
    (counts,) = evaluation.sums(CountSpec())
    loads = None
    if search.curves.has_unlabelled:
        loads = evaluation.all_rows().sums(CountSpec())[0].array("weight")
    return Forms(counts.groups.described(), counts.array("weight", POSITIVE), has_review, loads)


def rounding_of(predictions: BoundPredictions) -> float:
    """The share of a sum by which rounding may move it. Running sums of weights gather more than counts."""
    return 1e-11 if predictions.weighted or predictions.costs else 1e-14
