"""Confusion counts at every distinct score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cutline.engine.batches import ALL_ROWS
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.blocks import CurveBlock, Curves
from cutline.engine.parallel import Result
from cutline.engine.sums import MAX_RESULT_ROWS
from cutline.errors import DataError
from cutline.metrics.record import Array
from cutline.policies.grids import Rule, as_printed


def count_points(curves: Curves) -> int:
    """The distinct scores of all the groups."""
    return sum(curves.map(lambda block: len(block.firsts)))


def every_score(curves: Curves, rule: Rule, work: Callable[[Confusion], Result]) -> Iterator[Result]:
    """Work on the whole sweep, a block at a time. Each threshold is the shortest decimal for its score."""
    if (points := count_points(curves)) > MAX_RESULT_ROWS:
        raise DataError(
            f"--thresholds all would give {points:,} rows, more than the limit of {MAX_RESULT_ROWS:,}. "
            "Use a grid such as quantiles:1000. `summary` and `choose` are exact without this table."
        )
    sizes = curves.rows.score_sizes()

    def printed(block: CurveBlock) -> Result:
        confusion = from_block(block, curves.sums, rule)
        threshold = confusion.threshold.astype(np.float64)
        for size in (2, 4):
            narrow = np.flatnonzero(sizes[confusion.group] == size)
            threshold[narrow] = as_printed(threshold[narrow].astype(f"f{size}"))
        return work(replace(confusion, threshold=threshold + 0.0))

    return curves.map(printed)


def from_block(block: CurveBlock, sums: Sequence[str], rule: Rule) -> Confusion:
    """Each distinct score as a threshold, and the infinite end that completes the curve."""
    score, starts = block.score, block.starts
    if rule == "gt":
        ends, beside, infinity = starts[0 if np.isnan(block.before) else 1 :], 0, -np.inf
    else:
        lasts = np.append(starts[1:], len(score)) - 1
        ends, beside, infinity = lasts[: None if np.isnan(block.after) else -1], 1, np.inf
    ends = ends[score[ends] != infinity]  # No threshold lies beyond an infinite score.

    def completed(values: Array, at_ends: Array | float) -> Array:
        return np.insert(values, ends + beside, at_ends) if len(ends) else values

    def cells(name: str) -> list[Array]:
        split = block.sums(name)
        side = (split.above, split.below) if rule == "gt" else (split.below, split.above)
        # Under `gt` a score's own rows join those below it, except at the end; under `ge`, those above.
        apart = [completed(side[0][k], side[0][k, ends] + split.at[k, ends]) for k in (1, 0)]
        joined = [completed(side[1][k] + split.at[k], 0) for k in (1, 0)]
        return [cell[:, np.newaxis] for cell in (apart + joined if rule == "gt" else joined + apart)]

    group = completed(block.group, block.group[ends])
    threshold = completed(score, infinity)
    own = {name: cells(name) for name in sums if not name.startswith(ALL_ROWS)}
    whole = {name.removeprefix(ALL_ROWS): cells(name) for name in sums if name.startswith(ALL_ROWS)}
    return Confusion(group, threshold, own, all_rows=Confusion(group, threshold, whole) if whole else None)
