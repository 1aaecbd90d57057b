"""Everything that a report shows, gathered from one reading of the rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.catalog import CELLS
from cutline.counting.bins import GridBins
from cutline.counting.recounting import onto_grid
from cutline.observer import Reading
from cutline.reporting.breakdown import Segments, Trend, checks_of, focus_of, segments_of, slices_of, trend_of
from cutline.reporting.brief import Brief, distinct
from cutline.reporting.sources import Source, varies_within
from cutline.reporting.standings import Standings, calibration_of, comparisons_of, standings_of
from cutline.reporting.steps import bar_edges, explorer_steps, with_cuts

# These bound the page's weight: the explorer holds every figure of every group at every step.
_MOST_FIGURES, _MOST_SEGMENTS, _FEWEST_SEGMENTS = 600_000, 50, 4
CURVE_METRICS = ("precision", "recall", "fpr")


@dataclass(frozen=True)
class Sweeps:
    """The explorer's figures. `_model` and `_segment` are numbers, and the segment of all rows is −1."""

    steps: tuple[float, ...]
    table: pl.DataFrame
    cuts: dict[tuple[int, int], float]  # The threshold that was decided for each group that has one.


@dataclass(frozen=True)
class Findings:
    brief: Brief
    reading: Reading
    standings: Standings
    comparisons: dict[str, pl.DataFrame]
    segments: Segments | None
    sweeps: Sweeps
    trend: Trend | None
    calibration: pl.DataFrame | None
    histogram: pl.DataFrame | None  # A sweep at the edges of the score distribution's bars.
    slices: pl.DataFrame | None
    checks: pl.DataFrame | None

    @property
    def passed(self) -> bool:
        choice = self.standings.choice
        return bool(
            (choice is None or choice["feasible"].all())
            and (self.checks is None or self.checks["passed"].all())
        )


def gather(brief: Brief) -> Findings:
    source = Source.read(brief.job)
    reading = brief.job.observer.reading
    assert reading is not None
    standings = standings_of(brief, source)
    steps = [] if brief.job.binding.hard else explorer_steps(source.rows, brief.grid, brief.job.binding.rule)
    each = len(standings.names) * (len(steps) + 1) * (len(CELLS) + len(CURVE_METRICS) + len(brief.metrics))
    most = int(np.clip(_MOST_FIGURES // each, _FEWEST_SEGMENTS, _MOST_SEGMENTS))
    segments = segments_of(brief, source, standings, most)
    sweeps = _sweeps(brief, source, standings, segments, steps)
    trend, histogram = trend_of(brief, source, standings), _histogram(brief, source, steps)
    calibration = calibration_of(brief, source, standings)
    comparisons = comparisons_of(brief, source, standings)
    del source  # The search and the gate read for themselves.
    return Findings(
        brief, reading, standings, comparisons, segments, sweeps, trend, calibration, histogram,
        slices_of(brief, standings), checks_of(brief, standings),
    )  # fmt: skip


def _sweeps(
    brief: Brief, source: Source, standings: Standings, segments: Segments | None, steps: list[float]
) -> Sweeps:
    """Every model at every step, on all its rows and on each segment that is shown."""
    model_of = source.numbered(brief.models)[1]
    levels = [(source, brief.models, np.column_stack([model_of, np.full(len(model_of), -1)]))]
    if segments is not None:
        segment_of = source.numbered(brief.segments)[1]
        kept = np.isin(segment_of, list(segments.labels))
        pairs = np.column_stack([model_of, segment_of])[kept]
        levels.append((source.only(kept), [*brief.models, *brief.segments], pairs))
    cuts: dict[tuple[int, int], float] = {}
    groups = []
    for part, names, pairs in levels:
        keys = part.numbered(names)[0]
        groups.append(pairs[part.firsts(names)])
        if not varies_within(standings.cut, keys):
            decided = np.broadcast_to(standings.cut.thresholds(keys).ravel(), len(groups[-1]))
            cuts |= dict(zip(map(tuple, groups[-1].tolist()), decided.tolist(), strict=True))
    rule = brief.job.binding.rule
    grid = tuple(set(cuts.values())) if brief.job.binding.hard else with_cuts(steps, cuts.values(), rule)
    metrics = distinct([*brief.metrics, focus_of(brief, standings), *map(brief.metric, CURVE_METRICS)])
    tables = [
        part.table(names, GridBins(grid, rule), metrics).with_columns(
            _model=pairs[:, 0].repeat(len(grid)), _segment=pairs[:, 1].repeat(len(grid))
        )
        for (part, names, _), pairs in zip(levels, groups, strict=True)
    ]
    return Sweeps(grid, pl.concat(tables[::-1], how="diagonal_relaxed"), cuts)


def _histogram(brief: Brief, source: Source, steps: list[float]) -> pl.DataFrame | None:
    rule = brief.job.binding.rule
    spanning = steps if brief.grid == "auto" else explorer_steps(source.rows, "auto", rule)
    if len(edges := onto_grid(source.rows.grid, bar_edges(spanning))) < 2:
        return None
    return source.table(brief.models, GridBins(edges, rule), [])[[*brief.models, "threshold", *CELLS]]
