"""A chunk's labels, tags and scores for many classes, as arrays of classes × cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.engine.codes import encode, to_numpy
from cutline.errors import DataError, listing
from cutline.inputs.classes.columns import as_pairs, is_spark_vector
from cutline.metrics.record import Array
from cutline.policies.grids import as_printed
from cutline.sources.arrays import decoded
from cutline.sources.classes import NO_CLASS, OUTSIDE, ClassList, canonical, class_name
from cutline.sources.parts import Role


@dataclass
class ClassColumn:
    """Reads one role's values, and keeps what is wrong with them."""

    classes: ClassList
    role: Role
    unknown: Counter[str] = field(default_factory=Counter)  # Rows, by a value that is no class.
    lengths: Counter[int] = field(default_factory=Counter)  # Rows, by a list's wrong length.

    def places(self, array: pa.Array) -> Array:
        """Each value's class, or else `NO_CLASS` or `OUTSIDE`."""
        if not len(array):
            return np.zeros(0, np.int16)
        codes, values = encode(array)
        listed = values.to_pylist()
        table = np.fromiter(map(self.classes.place, listed), np.int16, len(listed))
        if (table == OUTSIDE).any():
            rows = np.bincount(codes.astype(np.intp), minlength=len(table))
            for code in np.flatnonzero((table == OUTSIDE) & (rows > 0)).tolist():
                self.unknown[class_name(listed[code])] += int(rows[code])
        return table.take(codes, mode="wrap")

    def tags(self, array: pa.Array) -> tuple[Array, Array]:
        """Which classes each case has, and the cases with no list. A list may also hold 0 or 1 for each."""
        lists = self._lists(decoded(array))
        sizes, items = _sizes(lists), lists.to_arrow().flatten()
        keys = {canonical(value) for value in pl.Series(items).unique()} - {None}
        is_named = max(map(self.classes.place, "01")) >= 0
        if pa.types.is_boolean(items.type) or (keys and keys <= {"0", "1"} and not is_named):
            is_set = pl.Series(items).cast(pl.String).str.contains(r"(?i)^\s*(1|t|y)").cast(pl.Float32)
            flags = self._matrix(is_set.to_arrow(), sizes)
            return flags == 1, np.asarray(np.isnan(flags).any(axis=0))
        place, case = self.places(items), np.repeat(np.arange(len(sizes)), sizes.clip(0))
        found = np.zeros((len(self.classes), len(sizes)), bool)
        found[place[place >= 0], case[place >= 0]] = True
        if keys <= {"0", "1"} and np.count_nonzero(found) < np.count_nonzero(place >= 0):
            raise DataError(
                f'The lists in "{self.role.name}" repeat the tags 0 and 1. If they hold a 0 or 1 for each '
                "class, give --classes names that are no numbers."
            )
        return found, sizes < 0

    def scores(self, array: pa.Array) -> Array:
        """From lists in the classes' order, lists of pairs, structs or Spark's vectors. NaN for no score."""
        values = as_pairs(decoded(array))
        if is_spark_vector(values.dtype):
            return self._vectors(values.struct.unnest())
        if values.dtype == pl.Struct:
            fields = {self.classes.place(own.name): own for own in values.struct.unnest()}
            if absent := [name for k, name in enumerate(self.classes.names) if k not in fields]:
                raise DataError(
                    f'"{self.role.name}" has no score for {listing(absent, 5)}. Its fields are: '
                    f"{listing(values.struct.fields)}."
                )
            return stacked([self._numbers(fields[k]) for k in range(len(self.classes))])
        lists = self._lists(values)
        sizes, items = _sizes(lists), lists.to_arrow().flatten()
        if pa.types.is_struct(items.type):
            return self._pairs(pl.Series(items).struct.unnest(), sizes)
        return self._matrix(self._numbers(pl.Series(items)), sizes)

    def _lists(self, values: pl.Series) -> pl.Series:
        if values.dtype not in (pl.List, pl.Array):
            raise DataError(f'{self.role.option} "{self.role.name}" is {values.dtype}, but must be a list.')
        return values

    def _numbers(self, values: pl.Series) -> pa.Array:
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            raise DataError(f'The scores in "{self.role.name}" are {values.dtype}, but must be numbers.')
        return (values if values.dtype.is_float() else values.cast(pl.Float64)).to_arrow()

    def _fitting(self, sizes: Array) -> Array:
        """The cases whose list has a value for each class."""
        fits = sizes == len(self.classes)
        wrong, rows = np.unique(sizes[~fits & (sizes >= 0)], return_counts=True)
        self.lengths.update(dict(zip(wrong.tolist(), rows.tolist(), strict=True)))
        return fits

    def _matrix(self, items: pa.Array, sizes: Array) -> Array:
        """A list of the wrong length gives zeros, so that it is not counted as missing too."""
        values, fits = to_numpy(items), self._fitting(sizes)
        if fits.all():
            return values.reshape(len(sizes), -1).T
        found = np.zeros((len(sizes), len(self.classes)), values.dtype)
        found[fits] = values[np.repeat(fits, sizes.clip(0))].reshape(-1, len(self.classes))
        found[sizes < 0] = np.nan
        return found.T

    def _vectors(self, fields: pl.DataFrame) -> Array:
        """Spark writes a dense vector as the type 1, and a sparse one as 0, with its size and indices."""
        sparse = np.flatnonzero(fields["type"].eq_missing(0).to_numpy())
        dense = fields.select(pl.when(pl.col("type") == 1).then("values")).to_series()
        found = self._matrix(self._numbers(pl.Series(dense.to_arrow().flatten())), _sizes(dense))
        if len(sparse):
            found[:, sparse] = 0
            sparse = sparse[self._fitting(fields["size"].fill_null(0).to_numpy()[sparse])]
            places, values = (fields[name][sparse].to_arrow().flatten() for name in ("indices", "values"))
            found[to_numpy(places), np.repeat(sparse, _sizes(fields["values"][sparse]))] = to_numpy(values)
        return found

    def _pairs(self, fields: pl.DataFrame, sizes: Array) -> Array:
        """Lists of a class and its score, as Hugging Face and BigQuery ML write them."""
        if sorted(dtype.is_float() for dtype in fields.dtypes) != [False, True]:
            raise DataError(
                f'The items of "{self.role.name}" must be a class and its score, but have: '
                f"{listing(fields.columns)}."
            )
        names, scores = sorted(fields, key=lambda values: values.dtype.is_float())
        place, case = self.places(names.to_arrow()), np.repeat(np.arange(len(sizes)), sizes.clip(0))
        values, is_known = scores.to_numpy(), place > NO_CLASS
        self._fitting(sizes)
        found = np.full((len(self.classes), len(sizes)), np.nan, values.dtype)
        found[place[is_known], case[is_known]] = values[is_known]
        return found


def _sizes(lists: pl.Series) -> Array:
    """Each list's length, or −1 where there is none."""
    lengths = lists.arr.len() if lists.dtype == pl.Array else lists.list.len()
    return np.where(lists.is_null().to_numpy(), -1, lengths.cast(pl.Int64).fill_null(0).to_numpy())


def stacked(columns: Sequence[pa.Array]) -> Array:
    """Where types are mixed, each narrow score becomes the decimal that it prints as."""
    values = [to_numpy(c) if pa.types.is_floating(c.type) else pl.Series(c).to_numpy() for c in columns]
    is_alike = len({own.dtype for own in values}) == 1 and values[0].dtype.kind == "f"
    return np.stack(values if is_alike else list(map(as_printed, values)))
