"""The slices that are large enough to test, which of them are discoveries, and the SQL that selects them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE
from cutline.engine.counting.by_slice import FREE, MATRIX, SliceSums, value_key
from cutline.engine.groups import Groups
from cutline.engine.sums import BUCKET, Sums
from cutline.inputs.keys import Key, band_names
from cutline.metrics.record import Array
from cutline.observer import Observer
from cutline.policies.positions import positions
from cutline.sources.parts import Table
from cutline.sources.roles import Role
from cutline.spelling import spell
from cutline.stats.inference import benjamini_hochberg
from cutline.verbs.slices.significance import Measure, SliceCounts
from cutline.wording import exact, sql_text


@dataclass(frozen=True)
class Candidates:
    """Slices of one model's rows, or of one segment's."""

    codes: Array  # Slices × searched columns: the position of each value.
    counts: SliceCounts
    whole: SliceCounts  # One set: all the rows.

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, slices: Array) -> "Candidates":
        return Candidates(self.codes[slices], self.counts[slices], self.whole)

    def rests(self) -> SliceCounts:
        """For each slice, all the other rows."""
        return self.whole - self.counts


def candidates_by(sums: SliceSums, names: Sequence[str], min_rows: int) -> tuple[Groups, list[Candidates]]:
    """The groups by these keys, and in each one the slices that have enough rows."""
    # Keys that only the thresholds depend on do not split the search.
    pooled_keys = set(sums.whole.groups.names) - set(names)

    def pooled(by_all_keys: Sums) -> Sums:
        if not pooled_keys:
            return by_all_keys
        return by_all_keys.by([name for name in by_all_keys.groups.names if name not in pooled_keys])

    key_frames = []
    pieces = []
    for by_slice in map(pooled, sums.pieces):
        sizes = by_slice.array("rows", MATRIX)[:, 0]
        is_large = sizes > min_rows - 0.5  # Under `--top`, a size can be off by a rounding error.
        if not is_large.all():
            by_slice = by_slice.for_groups(by_slice.groups.only(is_large), np.flatnonzero(is_large))
        key_frames.append(by_slice.groups.keys)
        pieces.append(_slice_counts(by_slice))
    keys = pl.concat(key_frames)
    codes = keys[[value_key(column) for column in range(len(sums.keys))]].to_numpy()
    counts = SliceCounts.joined(pieces)
    del pieces

    whole = pooled(sums.whole)
    whole_counts = _slice_counts(whole)
    group_of_slice = positions(keys, whole.groups.keys)[: keys.height]
    ends = np.cumsum(np.bincount(group_of_slice, minlength=len(whole.groups)))
    candidates = []
    for group, slices in enumerate(np.split(np.argsort(group_of_slice, kind="stable"), ends[:-1])):
        candidates.append(Candidates(codes[slices], counts[slices], whole_counts[group : group + 1]))
    return whole.groups, candidates


def _slice_counts(sums: Sums) -> SliceCounts:
    """With each group as a set."""
    arrays = {}
    for summand in sums.spec.summands:
        by_cell = np.moveaxis(sums.array(summand, MATRIX, BIN, POSITIVE, BUCKET), 0, -2)
        # Flagged rows come first in `CELLS`, and positives before negatives.
        arrays[summand] = by_cell[:, ::-1, ::-1].reshape(4 * len(by_cell), *by_cell.shape[-2:])
    if "weight" in arrays:
        return SliceCounts(**arrays)
    return SliceCounts(arrays["rows"], arrays["rows"], arrays["rows"])


# Discoveries


def p_values_of(searches: Sequence[tuple[Measure, Candidates]], alpha: float) -> list[tuple[Array, Array]]:
    """The p-values of each search's slices, and those adjusted over all the searches. NaN where untested."""
    from scipy.special import ndtr, ndtri

    z_scores = [measure.z_scores(candidates.counts, candidates.rests()) for measure, candidates in searches]
    p_values = ndtr(-np.concatenate(z_scores))
    starts = np.cumsum([len(candidates) for _, candidates in searches])[:-1]
    significant = np.split(benjamini_hochberg(p_values) <= alpha, starts)

    # Bonferroni's correction: a real slice has many relatives, which would loosen Benjamini-Hochberg's.
    test_count = int(np.count_nonzero(~np.isnan(p_values)))
    critical_z = -ndtri(alpha / max(test_count, 1))
    redundant = []
    for (measure, candidates), z, is_significant in zip(searches, z_scores, significant, strict=True):
        redundant.append(_are_redundant(measure, candidates, z, is_significant, critical_z))
    # For the same reason, a redundant slice counts as a test but not as a discovery.
    adjusted = benjamini_hochberg(np.where(np.concatenate(redundant), 1, p_values))
    return list(zip(np.split(p_values, starts), np.split(adjusted, starts), strict=True))


def _are_redundant(
    measure: Measure, candidates: Candidates, z_scores: Array, is_significant: Array, critical_z: float
) -> Array:
    """Which of the significant slices only restate another.

    A child restates its parent unless it is worse than the parent's other rows. A parent restates its
    children if it is no longer worse without them. Where both could be said, the family's strongest stays.
    """
    is_redundant = np.zeros(len(candidates), bool)
    if not is_significant.any():
        return is_redundant
    counts = candidates.counts

    child, parent = _children_and_parents(candidates.codes, is_significant)
    rest_of_parent = counts[parent] - counts[child]
    is_worse_than_parent = measure.z_scores(counts[child], rest_of_parent) > critical_z
    is_parent_weak_anyway = measure.z_scores(rest_of_parent, candidates[parent].rests()) > critical_z
    strongest_in_family = z_scores.copy()
    np.fmax.at(strongest_in_family, parent, z_scores[child])
    is_strongest = z_scores[child] >= strongest_in_family[parent]
    # A child with all its parent's rows is only a longer name for it.
    is_smaller = rest_of_parent.sizes() > 0
    explains_parent = is_worse_than_parent | (is_strongest & is_smaller & ~is_parent_weak_anyway)
    is_redundant[child[~explains_parent]] = True

    # Children that fix the same columns share no row, so they can be taken out of their parent together.
    child = child[explains_parent]
    parent_and_columns = np.column_stack([parent[explains_parent], candidates.codes[child] != FREE])
    families, family_of_child = np.unique(parent_and_columns, axis=0, return_inverse=True)
    parent = families[:, 0]
    without_children = counts[parent] - counts[child].unions(family_of_child, len(families))
    is_still_weak = measure.z_scores(without_children, candidates[parent].rests()) > critical_z
    is_redundant[parent[~is_still_weak]] = True

    # Columns that nearly copy each other explain one another in a circle.
    if is_redundant[is_significant].all():
        is_redundant[np.nanargmax(z_scores)] = False
    return is_redundant & is_significant


def _children_and_parents(codes: Array, is_child: Array) -> tuple[Array, Array]:
    """Pairs of each of those slices with every slice that leaves some of its columns open."""

    def fixed_values(number: int) -> tuple[tuple[int, int], ...]:
        return tuple((column, code) for column, code in enumerate(codes[number].tolist()) if code != FREE)

    depths = (codes != FREE).sum(axis=1)
    possible_parents = np.flatnonzero(depths < depths.max()).tolist()
    numbers = {fixed_values(number): number for number in possible_parents}
    children = []
    parents = []
    for child in np.flatnonzero(is_child).tolist():
        values = fixed_values(child)
        for depth in range(1, len(values)):
            for fewer_values in combinations(values, depth):
                children.append(child)
                parents.append(numbers[fewer_values])
    return np.array(children, np.intp), np.array(parents, np.intp)


# SQL


def slice_conditions(codes: Array, conditions: Sequence["Conditions"]) -> list[str]:
    """The SQL condition of each slice, given those of each searched column."""
    texts = []
    for slice_codes in codes.tolist():
        pieces = [conditions[column][code] for column, code in enumerate(slice_codes) if code != FREE]
        texts.append(" AND ".join(pieces))
    return texts


@dataclass(frozen=True)
class Conditions:
    """For each of a key's values, by its position, the SQL condition that selects exactly its rows."""

    key: Key
    values: pl.Series
    table: Table
    observer: Observer

    def __getitem__(self, position: int) -> str:
        value = self.values[position : position + 1]
        if value.has_nulls():
            return f"{self._subject} IS NULL"
        if self.key.edges is not None:
            return self._in_band(self.key.edges, value[0])
        if self.key.every is not None:
            return self._in_period(self.key.every, value)
        return self._equal_to(value)

    @property
    def _role(self) -> Role:
        assert self.key.role is not None
        return self.key.role

    @cached_property
    def _subject(self) -> str:
        """The column or expression."""
        if not isinstance(self._role.source, str) and not self._role.is_sql:
            self.observer.warn(
                f'"{self._role.name}" is computed, and is not a column of the table. To use a slice in '
                f"{spell('--where')}, put the expression in place of that name."
            )
        return self._role.sql

    @cached_property
    def _source_types(self) -> set[pl.DataType]:
        """The types that the table's parts give the values, before they are cut."""
        uncut = Role(self._role.option, self._role.name, self._role.source, self._role.kind)
        return {part.dtype(uncut) for part in self.table.one_per_schema}

    def _equal_to(self, value: pl.Series) -> str:
        subject = self._subject
        dtype = value.dtype
        if dtype == pl.Boolean:
            return f"{subject} = {str(value[0]).upper()}"
        if dtype.is_float() and len(self._source_types) > 1:
            return f"CAST({subject} AS DOUBLE) = {_sql_number(value[0])}"
        if dtype.is_float():
            # Through text, which gives a Float32 its shortest digits.
            return f"{subject} = {_sql_number(float(value.cast(pl.String)[0]))}"
        if dtype.is_numeric():
            return f"{subject} = {value.cast(pl.String)[0]}"
        if dtype == pl.Date:
            return f"{subject} = DATE '{value[0]}'"
        if dtype == pl.Binary:
            return f"{subject} = x'{value[0].hex()}'"
        if dtype in (pl.Duration, pl.Time):
            return f"CAST({subject} AS BIGINT) = {value.to_physical()[0]}"
        if not all(source_type in (pl.String, pl.Categorical, pl.Enum) for source_type in self._source_types):
            subject = f"CAST({subject} AS TEXT)"
        return f"{subject} = {sql_text(value.cast(pl.String)[0])}"

    def _in_band(self, edges: tuple[float, ...], name: str) -> str:
        band = band_names(edges).index(name)
        bounds = []
        if band > 0:
            bounds.append(f"{self._subject} >= {_sql_number(edges[band - 1])}")
        if band < len(edges):
            bounds.append(f"{self._subject} < {_sql_number(edges[band])}")
        return " AND ".join(bounds) or f"{self._subject} IS NOT NULL"

    def _in_period(self, every: str, start: pl.Series) -> str:
        subject = self._subject
        if start.dtype == pl.Date:
            ends = [f"'{start[0]}'", f"'{start.dt.offset_by(every)[0]}'"]
            if self._source_types == {pl.Date}:
                ends = [f"DATE {end}" for end in ends]
            else:
                # A cast would give the date in UTC, and periods follow the column's own time zone.
                subject = f"STRFTIME({subject}, '%F')"
        else:
            # Daylight saving makes periods uneven, so each ends where the next one that has rows starts.
            starts = self.values.filter(self.values >= start).sort().head(2)
            ends = [f"TIMESTAMP '{end}'" for end in starts.cast(pl.Datetime("us")).dt.strftime("%F %T")]
            subject = f"CAST({subject} AS TIMESTAMP)"
        if len(ends) == 1:
            return f"{subject} >= {ends[0]}"
        return f"{subject} >= {ends[0]} AND {subject} < {ends[1]}"


def _sql_number(value: float) -> str:
    return exact(value) if math.isfinite(value) else f"CAST('{value}' AS DOUBLE)"
