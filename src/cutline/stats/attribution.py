"""A metric's change between two sets of rows, split among slices and causes by Aumann and Shapley's method.

A slice adds a product to each cell of the confusion matrix: its share of the rows, the share of the cell's
class in it, and the rate at which that class falls into the cell. All of those move along a straight line
from the reference to the other rows. What each is credited with is the integral of the metric's slope in it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import CELLS, ROW_COST
from cutline.engine.batches import COSTS
from cutline.metrics.record import Array, Metric
from cutline.stats.influence import derivatives, in_trials, nudges

_NODES = 48
_MOST_UNEXPLAINED = 0.02  # Of the parts' sizes. Any more is no error of the integral, but a step.
_ROUNDING = 1e-9  # Of the metric's value.
_COST = len(CELLS)  # The metric's variables are the four cells, and then the cost from columns.


class Parts(NamedTuple):
    """What each slice adds to its group's change."""

    from_mix: Array
    from_prevalence: Array
    from_model: Array


class _Product(NamedTuple):
    """What the slices add to one variable. Each factor is (reference, others) × slices."""

    variable: int
    share: Array  # Of all rows.
    price: Array  # What a row of the class adds if it falls into the cell: 1, or its mean cost.
    class_share: Array
    rate: Array

    def at(self, position: float) -> Array:
        """The factors at this point of the path, as factors × slices."""
        return np.array([start + position * (end - start) for start, end in self[1:]])


@dataclass(frozen=True)
class Attribution:
    """Slices that each belong to one group, and that together hold all of its rows."""

    cells: Mapping[str, Array]  # Each summand as (reference, others) × `CELLS` × slices.
    group: Array
    groups: pl.DataFrame  # What else a metric may read of each group, such as its threshold.

    def parts(self, metric: Metric, before: Array, now: Array) -> Parts:
        """They add up to each group's change. They are NaN where that is, or across a step."""
        products = list(self._products())
        positions, weights = _quadrature()
        path = np.zeros((_COST + 1, len(self.groups), _NODES))
        for node, position in enumerate(positions):
            for product in products:
                path[product.variable, :, node] += self._by_group(product.at(position).prod(axis=0))
        slopes = self._slopes(metric, path) * weights

        parts = np.zeros((len(Parts._fields), len(self.group)))
        for node, position in enumerate(positions):
            for product in products:
                slope = slopes[product.variable, self.group, node]
                share, price, class_share, rate = product.at(position)
                moves = product.at(1) - product.at(0)
                parts[0] += slope * (moves[0] * price + share * moves[1]) * class_share * rate
                parts[1] += slope * share * price * moves[2] * rate
                parts[2] += slope * share * price * class_share * moves[3]
        return Parts(
            *self._adding_up(parts, now - before, _ROUNDING * np.maximum(np.abs(before), np.abs(now)))
        )

    def _by_group(self, values: Array) -> Array:
        return np.bincount(self.group, values, len(self.groups))

    def _products(self) -> Iterator[_Product]:
        weight = self.cells["weight"]
        size = weight.sum(axis=1)
        share = _rate(size, np.array([self._by_group(side)[self.group] for side in size]))
        for cell in range(len(CELLS)):
            of_class = slice(cell % 2, None, 2)
            class_size = weight[:, of_class].sum(axis=1)
            class_share = _rate(class_size, size)
            yield _Product(cell, share, np.ones(size.shape), class_share, _rate(weight[:, cell], class_size))
            if COSTS[0] in self.cells:
                cost = self.cells[COSTS[cell // 2]]
                class_cost = cost[:, of_class].sum(axis=1)
                price = _rate(class_cost, class_size)
                yield _Product(_COST, share, price, class_share, _rate(cost[:, cell], class_cost))

    def _slopes(self, metric: Metric, path: Array) -> Array:
        """In each variable, as variables × groups × nodes. A total is taken at the size of the other rows."""
        size = self._by_group(self.cells["weight"][1].sum(axis=0)).repeat(_NODES)[:, np.newaxis]
        point = self.groups[np.arange(len(self.groups)).repeat(_NODES)]

        def formula(variables: Array) -> Array:
            with np.errstate(divide="ignore", invalid="ignore"):
                scaled = variables * size / variables[:_COST].sum(axis=0)
            return in_trials(metric, dict(zip((*CELLS, ROW_COST), scaled, strict=True)), point)

        variables = path.reshape(len(path), -1)
        return derivatives(formula, variables, nudges(variables)).slopes.reshape(path.shape)

    def _adding_up(self, parts: Array, change: Array, rounding: Array) -> Array:
        """What little the numerical integral misses goes to the parts, by their size."""
        # A cause that changes nothing is left with the rounding error of the slopes.
        for of_cause in parts:
            of_cause[(self._by_group(np.abs(of_cause)) <= rounding)[self.group]] = 0
        size = self._by_group(np.abs(parts).sum(axis=0))
        missed = change - self._by_group(parts.sum(axis=0))
        factor = np.divide(missed, size, out=np.zeros(len(size)), where=size > 0)
        factor[~(np.abs(missed) <= _MOST_UNEXPLAINED * size + len(parts) * rounding)] = np.nan
        return np.asarray(parts + np.abs(parts) * factor[self.group])


def _rate(numerator: Array, denominator: Array) -> Array:
    """For (reference, others) × slices. Where one side has no such rows, the rate has not moved."""
    rate = np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator != 0)
    return np.where(denominator != 0, rate, rate[::-1])


def _quadrature() -> tuple[Array, Array]:
    """Gauss and Legendre's nodes on (0, 1), drawn toward the ends, where a rate near 0 makes slopes steep."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    even = (nodes + 1) / 2
    return even**2 * (3 - 2 * even), 3 * weights * even * (1 - even)
