"""`--top`: where each group's ranking is cut, so that it flags exactly so many rows."""

import numpy as np
import polars as pl

from cutline.engine.curves.blocks import CurveBlock, Curves, run_starts
from cutline.metrics.record import Array
from cutline.policies.decimals import shortest_between
from cutline.policies.grids import Rule, as_printed
from cutline.policies.policy import TIED_SCORE, TIED_SHARE, Top

_DUST = 1e-12  # Of the places. Ten weights of 0.1 fill one.


def top_cuts(curves: Curves, top: Top, rule: Rule) -> pl.DataFrame:
    """For each group with rows: its keys, `TIED_SCORE`, `TIED_SHARE`, and a `threshold` to show.

    That threshold flags the same rows, or else is the score whose rows share the last places.
    """

    def local(block: CurveBlock) -> Array:
        sums = block.sums("weight")
        above, places = sums.above.sum(axis=0), top.places(sums.totals.sum(axis=0))
        fitting = np.flatnonzero(above <= places * (1 + _DUST))
        at = fitting[run_starts(block.group[fitting])[: len(fitting)]]
        left = places[at] - above[at]
        share = np.where(left > places[at] * _DUST, left, 0) / sums.at[:, at].sum(axis=0)
        is_last = np.append(block.group, block.group[-1])[at + 1] != block.group[at]
        higher = np.where(is_last, np.nan, np.append(block.score, block.after)[at + 1])
        return np.array([block.group[at], block.score[at], np.where(share > 1 - _DUST, 1, share), higher])

    found = np.concatenate(list(curves.map(local)), axis=1)
    group, score, share, higher = found[:, run_starts(found[0])]
    group = group.astype(np.intp)
    threshold, sizes = np.empty(len(score)), curves.rows.score_sizes()[group]
    for size in np.unique(sizes):
        own, dtype = sizes == size, np.dtype(f"f{size}")
        between = shortest_between(score[own], higher[own], dtype, rule)
        threshold[own] = np.where(share[own] > 0, as_printed(score[own].astype(dtype)), between)
    if curves.rows.grid is not None:  # There a score is the edge of its bin.
        threshold[:] = np.where((share > 0) | (rule == "gt"), score, higher)
    threshold[share == 1] = -np.inf
    cuts = pl.DataFrame({"threshold": threshold, TIED_SCORE: score, TIED_SHARE: share})
    return pl.DataFrame([*(key.gather(group) for key in curves.rows.groups().keys), *cuts])
