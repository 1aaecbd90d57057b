"""Every call for reading that Polars marks as unstable or keeps private."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any

import polars as pl

from cutline.errors import CutlineError
from cutline.expressions import column

_END = "\0end"


def _polars(module: str, name: str) -> Any:
    try:
        return getattr(import_module(f"polars.{module}".rstrip(".")), name)
    except (ImportError, AttributeError):
        raise CutlineError(
            f"Polars {pl.__version__} lacks {module}.{name}. Upgrade Cutline, or install Polars 2.2."
        ) from None


def batches(frame: pl.LazyFrame, size: int | None = None) -> Iterator[pl.DataFrame]:
    """A query's rows in order, `size` at a time."""
    # After a panic, Polars ends the batches as if all were read. So a last row has to prove the end.
    for rows in pl.concat([frame, pl.LazyFrame({_END: [True]})], how="diagonal").collect_batches(
        chunk_size=size
    ):
        is_last = rows[_END].count()
        if rows.height > is_last:
            yield rows.drop(_END).head(rows.height - is_last)
        if is_last:
            return
    raise pl.exceptions.ComputeError("Polars stopped before the last row")


def scan_batches(read: Callable[[list[str]], Iterable[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """A query over the batches that `read` gives. It is told which columns are needed."""

    def source(
        columns: list[str] | None, condition: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in read(names := columns or schema.names()):
            rows = batch.slice(0, most)
            most = None if most is None else most - rows.height
            yield (rows if condition is None else rows.filter(condition)).select(map(column, names))
            if most == 0:
                return

    return _polars("io.plugins", "register_io_source")(source, schema=schema)


def defer(compute: Callable[[], Iterable[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """A query over pieces that are computed at each collect, once however many branches read them."""
    # Polars drops a cache whose readers all begin with a filter, unless a step lies between.
    return scan_batches(lambda _: compute(), schema).cache().select(pl.all())


def in_batches(
    frame: pl.LazyFrame, step: Callable[[pl.DataFrame], pl.DataFrame], schema: pl.Schema, size: int
) -> pl.LazyFrame:
    """The frame after a step that sees `size` rows at a time, and may run queries of its own."""
    # `map_batches` would get a scan's own small batches, whose calls then cost more than their rows.
    return scan_batches(lambda _: map(step, batches(frame, size)), schema)


def read_lines(url: str, options: dict[str, str] | None, most: int | None) -> Iterator[bytes]:
    """The first lines of UTF-8 text, or all, in blocks. Polars offers no other way to an object's bytes."""
    for rows in batches(pl.scan_lines(url, n_rows=most, glob=False, storage_options=options)):
        yield rows.write_csv(include_header=False, quote_style="never").encode()


def expand(pattern: str, options: dict[str, str] | None) -> list[str]:
    """The URLs of the objects that match a glob and are not empty. None of them is fetched."""
    paths = _polars("io._expand_paths", "_expand_paths")(pattern, storage_options=options)
    return paths.collect().to_series().to_list()


def iceberg_options(options: dict[str, str]) -> dict[str, str]:
    """Polars' storage options, and the same again under PyIceberg's names."""
    names = _polars("io.iceberg._dataset", "ICEBERG_TO_OBJECT_STORE_CONFIG_KEY_MAP")
    prefixes = ("", "aws_", "azure_", "azure_storage_")
    given = {p + key.lower() + end: v for key, v in options.items() for p in prefixes for end in ("", "_url")}
    # The two libraries spell timeouts in different ways.
    return {own: given[key] for own, key in names.items() if key in given and "timeout" not in key} | options
