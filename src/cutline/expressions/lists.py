"""Spark's vectors, and lists that were saved as text: by Python, numpy, JSON, PostgreSQL or Spark.

A vector is a struct. If it is dense, its `type` is 1 and `values` has all its items. If it is sparse, its
`type` is 0, `values` has only the items at its `indices`, and the others up to its `size` are 0.
"""

import polars as pl

from cutline.errors import DataError

# What stands around the list in `tensor([0.2, 0.8], device='cuda:0')`.
_WRAPPERS = r"[A-Za-z_][\w.]*\(|\w+=.*"
_SPARSE_TEXT = r"^\s*\(\d+,\s*\[|^\s*SparseVector\("
_QUOTED_OR_BARE = r"""'[^']*'|"[^"]*"|[^\s,'"\[\]{}][^,\[\]{}]*"""


def is_vector(dtype: pl.DataType) -> bool:
    """In JSON, a column of dense vectors has no `size` or `indices`."""
    if not isinstance(dtype, pl.Struct):
        return False
    fields = dtype.to_schema()
    return fields.keys() <= {"type", "size", "indices", "values"} and {"type", "values"} <= fields.keys()


def vector_item(vectors: pl.Expr, dtype: pl.DataType, index: pl.Expr) -> pl.Expr:
    """The item at an index from 0, or from the end if that is negative. Null if there is no such item."""
    assert isinstance(dtype, pl.Struct)
    values = pl.field("values")
    item = values.list.get(pl.field("index"), null_on_oob=True)
    if "indices" in dtype.to_schema():
        size = pl.field("size")
        place = pl.when(pl.field("index") < 0).then(size + pl.field("index")).otherwise(pl.field("index"))
        gaps = (pl.field("indices").cast(pl.List(pl.Int64)) - place).list.eval(pl.element().abs())
        stored_item = values.list.get(gaps.list.arg_min(), null_on_oob=True)
        sparse_item = (
            pl.when(gaps.list.min() == 0).then(stored_item).when(place.is_between(0, size - 1)).then(0)
        )
        item = pl.when(pl.field("type") == 0).then(sparse_item).otherwise(item)
    # As fields, the vectors and the index are computed once, however often they are named.
    return vectors.struct.with_fields(index=index).struct.with_fields(item=item).struct.field("item")


def dense_values(vectors: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The field `values`, for a use that takes its items by their places. A sparse vector is an error."""
    assert isinstance(dtype, pl.Struct)
    return vectors.map_batches(_values_if_dense, dtype.to_schema()["values"], is_elementwise=True)


def _values_if_dense(vectors: pl.Series) -> pl.Series:
    if (vectors.struct.field("type") == 0).any():
        raise DataError(
            f'Some vectors in "{vectors.name}" are sparse, so their values leave the zeros out. Pick an item '
            f"in SQL, as in {vectors.name}[2]."
        )
    return vectors.struct.field("values")


def vectors_in(text: pl.Expr, *, strict: bool) -> pl.Expr:
    """From `[0.2, 0.8]` and its kin, and from the sparse `(2,[1],[0.8])` and `SparseVector(2, {1: 0.8})`.

    An item that is no number is an error if `strict`, and otherwise null.
    """
    text = text.cast(pl.String)
    has_indices = text.str.contains(_SPARSE_TEXT)
    # In any other text a colon stays, so that the keys of a dict are not taken for items.
    bare = pl.when(has_indices).then(text.str.replace_all(":", " ", literal=True)).otherwise(text)
    words = bare.str.replace_all(_WRAPPERS, " ").str.extract_all(r"[^\s,;\[\](){}]+")
    parsed = pl.struct(
        numbers=words.cast(pl.List(pl.Float64), strict=strict),
        is_sparse=has_indices,
        in_pairs=text.str.contains("{", literal=True),
    )
    numbers = pl.field("numbers")
    is_sparse = pl.field("is_sparse")
    stored = numbers.list.len() // 2
    after_size = numbers.list.slice(1)
    indices = pl.when(pl.field("in_pairs")).then(after_size.list.gather_every(2))
    values = (
        pl.when(~is_sparse).then(numbers).when(pl.field("in_pairs")).then(after_size.list.gather_every(2, 1))
    )
    vector = pl.struct(
        type=(~is_sparse).cast(pl.Int8),
        size=pl.when(is_sparse).then(numbers.list.first()).cast(pl.Int64),
        indices=pl.when(is_sparse)
        .then(indices.otherwise(after_size.list.head(stored)))
        .cast(pl.List(pl.Int64)),
        values=values.otherwise(after_size.list.slice(stored)),
    )
    return parsed.struct.with_fields(vector=vector).struct.field("vector")


# The type of `vectors_in`.
VECTOR = pl.Struct(
    {"type": pl.Int8, "size": pl.Int64, "indices": pl.List(pl.Int64), "values": pl.List(pl.Float64)}
)


def names_in(text: pl.Expr) -> pl.Expr:
    """From `['a', 'b']`, `["a","b"]` or `{a,b}`, and from numpy's `[0 2]`."""
    text = text.cast(pl.String)
    are_numbers = text.str.contains(r"^\s*\[[\d\s.+-]*\]\s*$")
    text = pl.when(are_numbers).then(text.str.replace_all(r"\s+", ",")).otherwise(text)
    names = text.str.extract_all(_QUOTED_OR_BARE)
    return names.list.eval(pl.element().str.replace(r"""^'(.*)'$|^"(.*)"$""", "${1}${2}"))
