"""File formats, by their extensions and their first bytes."""

import re

import polars as pl

from cutline.sources.files.streams import Bytes, content, scannable, start_of
from cutline.sources.files.urls import Url

READ = {
    "Parquet": (".parquet .parq .pq", rb"PAR1"),
    "Arrow IPC": (".arrow .arrows .feather .ipc", rb"ARROW1|\xff{4}"),
    "JSON Lines": (".jsonl .ndjson", rb"(?!)"),
    "CSV": (".csv .tsv", rb"(?!)"),
    "xlsx": (".xlsx", rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
}
NOT_READ = {
    "ARFF": (".arff", rb"(?i)(\xef\xbb\xbf)?(\s|%[^\n]*+)*+@relation\s"),
    "ORC": (".orc", rb"ORC.{0,8}\0"),
    "Avro": (".avro", rb"Obj\x01"),
    "pickle": (".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    "NumPy": (".npy .npz", rb"\x93NUMPY"),
    "SAS": (".sas7bdat .xpt", rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}"),
    "Stata": (".dta", rb"<stata_dta>|[q-s][\x01\x02]\x01\0"),
    "SPSS": (".sav", rb"\$FL[23]@"),
    "R data": (".rds .rdata .rda", rb"(RDX\d\n)?X\n\0\0"),
    "MATLAB": (".mat", rb"MATLAB \d\.\d MAT-file"),
    "SQLite": (".sqlite", rb"SQLite format 3\0"),
    "DuckDB": (".duckdb", rb".{8}DUCK..\0"),
    "HDF5": (".h5 .hdf5", rb"\x89HDF"),
    "PDF": ("", rb"%PDF-"),
    "HTML or XML": ("", rb"(?i)\s*<(\?xml|!doctype|html)"),
}
_BY_EXTENSION = {end: format for format, (ends, _) in (READ | NOT_READ).items() for end in ends.split()}


def extension_of(name: str) -> str:
    """The extension in lower case, without that of a compression: `.csv` for `a.CSV.gz`."""
    found = re.search(r"[^/\\](\.[^./\\]+)$", re.sub(r"\.(gz|zst|bz2|xz|zip)$", "", name.lower()))
    return found[1] if found else ""


def format_by_name(name: str) -> str | None:
    """The format that a file's extension stands for."""
    return _BY_EXTENSION.get(extension_of(name))


def format_of(source: Bytes, name: str) -> str:
    """The format by the first bytes, or else by the name. What is nothing else is tried as CSV."""
    named = format_by_name(name)
    if isinstance(source, Url):
        return named or ("Parquet" if is_parquet(source) else "CSV")
    with content(source) as stream:
        start = stream.read(1 << 16)
    for format, (_, magic) in (READ | NOT_READ).items():
        if re.match(magic, start, re.DOTALL):
            return format
    return named if named in ("Parquet", "Arrow IPC", "JSON Lines") else "CSV"


def is_parquet(source: Bytes) -> bool:
    """Whether a file is Parquet, whatever its name."""
    if not isinstance(source, Url):
        return start_of(source).startswith(b"PAR1")
    try:
        pl.read_parquet_metadata(**scannable(source))
    except pl.exceptions.ComputeError:
        return False
    return True
