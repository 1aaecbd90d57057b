"""Draws of metrics over many classes. Whole cases are resampled, since a case's classes are not independent.

All of a case's rows lie in one bucket, and every class weights the buckets alike. So each draw of each class
is of the same resample, and an average over the classes can be taken draw by draw.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import ROW_COST
from cutline.engine.counting.confusion import Confusion
from cutline.metrics.record import Array, ClassStatistic, Metric
from cutline.stats.curve_draws import Deviations
from cutline.stats.curve_intervals import normal_ends
from cutline.stats.difference import Difference
from cutline.stats.draws import (
    JEFFREYS,
    Level,
    balanced_draws,
    error_of_draws,
    made_up_draws,
    small_sample_factor,
)
from cutline.stats.evidence import effective_buckets
from cutline.stats.threshold_intervals import CELL_CLASSES, CellSums, metrics_of_draws, wilson_ends


def made_up_rows(statistic: ClassStatistic, classes: int) -> float:
    """In each cell, so that a small class with no error yet still varies.

    A sum over all classes, such as mcc, needs no more of them than one class does.
    """
    return JEFFREYS / (1 if statistic.is_average else classes)


def by_group(draws: Array, exact: Array, classes: int) -> Array:
    """From 2 × rows × draws to 2 × groups × draws × classes. An undefined class stays so in each draw."""
    kept = np.where(np.isnan(exact)[:, np.newaxis], np.nan, draws)
    return kept.reshape(2, -1, classes, draws.shape[-1]).swapaxes(2, 3)


def _made_up(classes: int, rows: float) -> Array:
    """As cells × classes × draws. A wrong case is a miss of one class and a false alarm of another."""
    tp, fn, tn = made_up_draws(3 * classes, rows).reshape(3, classes, -1)
    return np.array([tp, np.roll(fn, 1, axis=0), fn, tn])


def drawn_at_threshold(
    confusion: Confusion, frame: pl.DataFrame, parts: Sequence[Metric], classes: int, made_up: float
) -> tuple[dict[str, Array], Array]:
    """Each part `by_group`, as resampled and then with made-up rows too; and each group's buckets in use."""
    spread = CellSums.of(confusion.cells, CELL_CLASSES, clustered=False)
    plain = balanced_draws(np.array(confusion.cells["weight"], np.float64))[..., 1:]
    noise = np.tile(_made_up(classes, made_up), (1, len(confusion) // classes, 1))
    costs, found = confusion.columns().get(ROW_COST), []
    for cells in (plain, plain + noise * spread.made_up[..., np.newaxis]):
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = spread.sums.sum(axis=0)[:, np.newaxis] / cells.sum(axis=0)
        cost = None if costs is None else balanced_draws(costs)[..., 1:] * scale
        found.append(metrics_of_draws(frame, cells * scale, cost, parts))
    exact = {part.name: frame[part.name].cast(pl.Float64).to_numpy() for part in parts}
    drawn = {name: by_group(np.array([own[name] for own in found]), exact[name], classes) for name in exact}
    return drawn, effective_buckets(np.array(confusion.cells["weight"], np.float64)[:, ::classes].sum(axis=0))


def drawn_on_curves(moved: Deviations, exact: Sequence[Array], classes: int) -> list[Array]:
    """Each part `by_group`, as resampled and then with the row that a thin class may lack."""
    effects, shares = moved.unseen_rows()
    noise = np.tile(_made_up(classes, 1)[0], (len(moved.evidence.buckets) // classes, 1))
    down, up = effects * np.sqrt(shares)
    made_up = np.where(down > up, -down, up)[..., np.newaxis] * noise
    return [
        by_group(own[:, np.newaxis] + np.array([drawn, drawn + more]), own, classes)
        for own, drawn, more in zip(exact, moved.drawn, made_up, strict=True)
    ]


@dataclass(frozen=True)
class Drawn:
    """One metric's value in each group, and its draws as groups × draws."""

    value: Array
    plain: Array
    padded: Array  # With made-up rows. They add spread, and their pull on the value is ignored.
    buckets: Array

    def ends(self, metric: Metric, level: Level) -> tuple[Array, Array]:
        """The ends allow for the classes' bias. It is small, but unlike noise it does not average out."""
        (low, high), bias = metric.range, self.plain.mean(axis=1) - self.value
        error = self.padded.std(axis=1) * small_sample_factor(self.buckets, level)
        centres = np.clip([self.value, self.value - bias], low, high)
        if metric.is_raised_by_noise or not np.isfinite(high - low):
            lower, upper = normal_ends(metric, centres, level.z * error)
        else:
            # Wilson's interval, for as many rows as would give a share this spread.
            share, width = ((self.padded.mean(axis=1) + self.value) / 2 - low) / (high - low), high - low
            size = share * (1 - share) / np.square(np.where(error > 1e-12, error / width, np.nan))
            lower, upper = (low + width * end for end in wilson_ends((centres - low) / width, size, level))
        return np.fmin(*lower), np.fmax(*upper)

    def at(self, places: Array, size: int) -> "Drawn":
        """The groups moved to these places among so many. The others are undefined."""

        def spread(values: Array) -> Array:
            full = np.full((size, *values.shape[1:]), np.nan)
            full[places] = values
            return full

        return Drawn(*map(spread, (self.value, self.plain, self.padded, self.buckets)))

    def difference(self, baseline: Array) -> Difference:
        """From each group's baseline. The made-up rows are shared between the two, and are not paired."""
        buckets, made_up = (
            np.minimum(self.buckets, self.buckets[baseline]),
            (self.padded - self.plain).var(axis=1),
        )
        error = error_of_draws(self.plain - self.plain[baseline], buckets)
        error = np.sqrt(np.square(error) + (made_up + made_up[baseline]) / 4)
        return Difference(self.value, self.value[baseline], error, buckets)
