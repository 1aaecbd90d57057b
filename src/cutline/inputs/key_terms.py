"""Keys in conditions, as in `recall >= CASE WHEN shop = 'a' THEN 0.75 ELSE 0.9 END`."""

from dataclasses import dataclass

import polars as pl

from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import column
from cutline.expressions.arithmetic import on_rows
from cutline.expressions.polars_tree import filled, is_row_by_row
from cutline.expressions.terms import Term, placeholder
from cutline.inputs.bound import BoundPredictions
from cutline.sources.parts import find_column
from cutline.sources.uses import Read, with_reads


@dataclass(frozen=True)
class JobKeys:
    """A job's keys mean what the same columns would in `--where`."""

    predictions: BoundPredictions

    @property
    def types(self) -> dict[str, pl.DataType]:
        return {key.name: key.dtype for key in self.predictions.keys}

    def has(self, name: str) -> bool:
        return find_column(self.types, name) is not None

    def hint(self, name: str, option: str) -> str | None:
        if self.has(name) or not self.predictions.table.has(name):
            return None
        return (
            f'{option} names "{name}", which is a column, and neither a metric nor a key of what is judged. '
            f"In choose and check, --by {name} makes it a key. "
            "A report's goal and --require-total are of whole models."
        )

    def expression(self, term: Term, option: str) -> pl.Expr:
        subject = f"{option} names the key {listing(term.columns)}"
        if self.predictions.keys.totals and any(
            find_column(self.types, name) != "model" for name in term.columns
        ):
            raise ArgumentError(f"{subject}, which a total does not have. Leave --totals out.")
        renamed, reads = with_reads(term, is_label=False)
        places = {read.alias: placeholder(number) for number, read in enumerate(reads)}
        keys, empty = list(map(self._read, reads)), pl.LazyFrame(schema=self.types)
        bands = " A band is text, such as '1: <50'." * any(
            key.edges or key.quantiles for key in self.predictions.keys if key.name in term.columns
        )
        try:
            types = empty.select(map(pl.Expr.alias, keys, places.values())).collect_schema()
            expr = filled(on_rows(renamed.renamed(places.__getitem__), types), keys)
            (dtype,) = empty.select(expr).collect().dtypes
        except pl.exceptions.PolarsError as error:
            raise ArgumentError(f"{subject}, and cannot be computed: {first_line(error)}.{bands}") from None
        if not (dtype.is_numeric() or dtype == pl.Boolean) or not is_row_by_row(expr, self.types):
            raise ArgumentError(f"{subject}, but makes no number or condition of it for each segment.")
        return expr

    def _read(self, read: Read) -> pl.Expr:
        """A text file's keys are text, and are converted as its columns are."""
        key = next(key for key in self.predictions.keys if key.name == find_column(self.types, read.name))
        if key.dtype != pl.String or key.role is None or not isinstance(key.role.source, str):
            return column(key.name).cast(pl.String) if key.dtype == pl.Enum else column(key.name)
        part = self.predictions.table.parts[0]
        return part.convert(column(key.name), part.actual(key.role.source, key.role), read.kind)
