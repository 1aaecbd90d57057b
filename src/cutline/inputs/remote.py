"""Addresses in object stores, which Polars lists and reads."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TypeAlias

import polars as pl

from cutline.errors import ArgumentError, DataError, first_line
from cutline.inputs.folders import LOGS, is_hidden
from cutline.inputs.formats import ARROW, JSON, PARQUET
from cutline.inputs.hive import keys_in, with_keys
from cutline.inputs.parts import Part
from cutline.inputs.text.convert import Notation
from cutline.inputs.text.scanned import ScannedPart

StorageOptions: TypeAlias = Mapping[str, str] | Sequence[str]

_TEXT = (".csv", ".tsv", *JSON)
_REQUESTS = 16  # At a time, while the files' columns are fetched.
_FAILURES = (pl.exceptions.PolarsError, OSError)


def is_address(source: str) -> bool:
    """Whether this is a URL."""
    return re.match(r"[a-zA-Z][a-zA-Z\d+]+://", source) is not None


def shown(source: str) -> str:
    """A source as messages name it: without a password, or the query in which a signed URL has its secret."""
    source = re.sub(r"(?<=://)[^/@:]*:[^/]*@", "", source)
    return source.partition("?")[0] if source.startswith(("http://", "https://")) else source


def open_addresses(urls: Sequence[str], given: StorageOptions | None, notation: Notation) -> list[Part]:
    """A part for each file at these addresses."""
    options = {"storage_options": _as_mapping(given)}
    keys: dict[str, dict[str, str]] = {}
    for url in map(_as_prefix, urls):
        root = PurePosixPath(re.sub(r"[^/]*[*?[].*", "", shown(url)))
        top = root.parent if _suffix(str(root)) in (*_TEXT, *ARROW, *PARQUET) else root
        for file in _listed(url, options):
            path = PurePosixPath(shown(file))
            if not any(map(is_hidden, path.parts[len(root.parts) :])):
                keys[file] = keys_in(path, top)
    with ThreadPoolExecutor(_REQUESTS) as pool:
        parts = list(pool.map(partial(_open, options=options, notation=notation), keys))
    return with_keys(parts, list(keys.values()))


def _as_mapping(given: StorageOptions | None) -> dict[str, str] | None:
    if given is None or isinstance(given, Mapping):
        return None if given is None else dict(given)
    pairs = [text.split("=", 1) for text in ([given] if isinstance(given, str) else given)]
    if any(len(pair) != 2 for pair in pairs):
        raise ArgumentError("--storage-options takes KEY=VALUE, as in aws_region=eu-west-1.")
    return {key.strip(): value for key, value in pairs}


def _suffix(url: str) -> str:
    return PurePosixPath(re.sub(r"\.(gz|zst)$", "", shown(url).lower())).suffix


def _as_prefix(url: str) -> str:
    """Without its last slash, Polars takes a folder's address for a file's."""
    is_folder = not url.startswith("http") and not _suffix(url) and not re.search(r"[*?[]", url)
    return url.rstrip("/") + "/" if is_folder else url


def _failure(url: str, error: Exception) -> DataError:
    cause = first_line(error).replace(url, shown(url)).partition(": <?xml")[0]
    return DataError(f"Cannot read {shown(url)}: {cause}.")


def _listed(url: str, options: dict[str, Any]) -> list[str]:
    """Polars offers no listing, but a scan can tell which file each row is from."""
    suffix, root = _suffix(url), re.sub(r"[^/]*[*?[].*", "", url)
    if url.startswith("http") or (root == url and suffix in (*_TEXT, *ARROW, *PARQUET)):
        return [url]
    if _is_delta(root, options):
        raise ArgumentError(f"{root} is {LOGS['_delta_log']}.")
    more: dict[str, Any] = {"include_file_paths": "\0path", **options}
    try:
        if suffix in _TEXT:
            rows = pl.scan_lines(url, **more)
        elif suffix in ARROW:
            rows = pl.scan_ipc(url, hive_partitioning=False, **more)
        else:
            more |= {"schema": {}, "extra_columns": "ignore", "hidden_file_prefix": ("_", ".")}
            rows = pl.scan_parquet(url, hive_partitioning=False, **more)
        files = rows.select("\0path").unique().collect(engine="streaming").to_series().sort().to_list()
    except _FAILURES as error:
        raise _failure(url, error) from error
    if not files:
        raise DataError(f"Found no rows at {url}.")
    return files


def _is_delta(root: str, options: dict[str, Any]) -> bool:
    table = re.sub(r"(/[^/]+=[^/]*)*/?$", "", root)
    try:
        return pl.scan_lines(f"{table}/_delta_log/*.json", **options).head(1).collect().height > 0
    except _FAILURES:
        return False


def _open(url: str, options: dict[str, Any], notation: Notation) -> Part:
    suffix = _suffix(url)
    scan: Callable[..., pl.LazyFrame]
    try:
        if suffix in JSON:
            schema = pl.scan_ndjson(url, infer_schema_length=None, **options).collect_schema()
            scan = partial(pl.scan_ndjson, url, schema=schema, **options)
        elif suffix in _TEXT:
            scan = partial(_csv_rows, url, separator="\t" if suffix == ".tsv" else ",", **options)
        elif suffix in ARROW:
            scan = partial(pl.scan_ipc, url, glob=False, hive_partitioning=False, **options)
        else:
            scan = partial(pl.scan_parquet, url, glob=False, hive_partitioning=False, **options)
            scan = partial(scan, schema=scan().collect_schema())  # Planning then sends no request.
        part = ScannedPart(shown(url), scan().collect_schema(), None, scan)
    except _FAILURES as error:
        raise _failure(url, error) from error
    return part.sampled(notation) if suffix in _TEXT else part


def _csv_rows(url: str, **options: Any) -> pl.LazyFrame:
    # This reads every column, without which Polars would overlook a row with too many fields.
    rows = pl.scan_csv(url, glob=False, infer_schema=False, **options)
    return rows.filter(pl.any_horizontal(pl.all().is_not_null()))
