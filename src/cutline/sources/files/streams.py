"""From a file to bytes that Polars can scan, through a temporary copy only where that is needed."""

import bz2
import csv
import io
import lzma
import mmap
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import polars as pl
import pyarrow as pa

from cutline.errors import DataError, first_line, listing
from cutline.sources.files.urls import Url
from cutline.sources.unstable import read_lines

PREVIEW_LINES = 10_000
_IN_MEMORY = 1 << 22
_READ_BY_PATH_ONLY = re.compile(r"invalid utf-?8|time zone: '.*?'|\w+_interval|column with .* occurrence")
_FAILURES = (
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError, EOFError),
    *(UnicodeError, lzma.LZMAError, zipfile.BadZipFile, csv.Error),
)


class Copy:
    """Bytes in a temporary file that has no name, so that no way of ending can leave it behind."""

    def __init__(self, write: Callable[[IO[bytes]], object] | bytes) -> None:
        self.data: bytes | IO[bytes]
        if isinstance(write, bytes):
            self.data = write
            return
        file = tempfile.TemporaryFile()  # noqa: SIM115
        close = weakref.finalize(self, file.close)
        write(file)
        small = file.tell() <= _IN_MEMORY  # A folder of many small files must not hold as many open.
        file.seek(0)
        self.data = file.read() if small else file
        if small:
            close()

    def __reduce__(self) -> tuple[Any, ...]:
        with opened(self) as stream:
            return Copy, (stream.read(),)


Local: TypeAlias = Path | Copy
Bytes: TypeAlias = Local | Url


@contextmanager
def reading(name: str, cause: Callable[[BaseException], str] = first_line) -> Iterator[None]:
    """Turn a reader's failure into an error that names what was being read."""
    try:
        yield
    except _FAILURES as error:
        reason = getattr(error, "strerror", None) or cause(error).partition(": <")[0]  # Not a server's page.
        if "://" in name and (found := _READ_BY_PATH_ONLY.search(reason)):
            reason = f"{found[0]}. Download it first: a local file may have that, one at a URL may not"
        # A traceback would show the library's own message, with the query of a signed URL.
        raise DataError(f"Cannot read {name}: {reason}.") from None if "://" in name else error


def copied(stream: IO[bytes]) -> Copy:
    """What is left of a stream, in a form that can be read more than once."""
    return Copy(lambda file: shutil.copyfileobj(stream, file))


def downloaded(url: Url) -> Copy | None:
    """A whole file from a web server, or None if the server does not give it."""
    from http.client import HTTPException
    from urllib.request import urlopen

    with suppress(OSError, HTTPException, ValueError), urlopen(url.address, timeout=60) as response:
        copy = copied(response)
        return None if response.length else copy  # Bytes that were promised and never came.
    return None


def fetched(source: Bytes, lines: int | None = None) -> Local:
    """The source itself, or for text at a URL a copy of its first lines, or of all."""
    if not isinstance(source, Url):
        return source
    return Copy(lambda file: file.writelines(read_lines(source.address, source.options, lines)))


def scannable(source: Bytes) -> dict[str, Any]:
    """The arguments by which a Polars scan finds the source."""
    if isinstance(source, Url):
        return {"source": source.address, "storage_options": source.options}
    if isinstance(source, Path):
        return {"source": source}
    # On Windows a temporary file has a name, and Polars could read the open file only once.
    name = getattr(source.data, "name", None)
    return {"source": name if isinstance(name, str) else source.data}


def opened(source: Local) -> io.BufferedReader:
    """The bytes from their start, with a position of their own."""
    if isinstance(source, Path):
        return source.open("rb")
    data = source.data
    view = data if isinstance(data, bytes) else mmap.mmap(data.fileno(), 0, access=mmap.ACCESS_READ)
    return io.BufferedReader(pa.BufferReader(view))


def start_of(source: Local) -> bytes:
    """The first bytes, by which formats are known."""
    with opened(source) as stream:
        return stream.read(8)


def codec_of(source: Local) -> str | None:
    """The compression, if it is one that Polars undoes as it scans."""
    start = start_of(source)
    return "gzip" if start.startswith(b"\x1f\x8b") else "zstd" if start.startswith(b"(\xb5/\xfd") else None


def content(source: Local) -> io.BufferedReader:
    """The bytes as a scan sees them."""
    codec = codec_of(source)
    return io.BufferedReader(pa.CompressedInputStream(opened(source), codec)) if codec else opened(source)


def unpacked(source: Local, name: str) -> Local:
    """The source without any compression that Polars does not know. A workbook stays as it is."""
    start = start_of(source)
    with opened(source) as stream:
        if re.match(rb"BZh[1-9]", start):
            return copied(bz2.open(stream))
        if start.startswith(b"\xfd7zXZ"):
            return copied(lzma.open(stream))
        if not start.startswith(b"PK\x03\x04"):
            return source
        with zipfile.ZipFile(stream) as archive:
            members = [m for m in archive.namelist() if not m.endswith("/") and not m.startswith("__MACOSX")]
            if "[Content_Types].xml" in members or "mimetype" in members:
                return source
            if len(members) != 1:
                raise DataError(f"{name} holds several files: {listing(members, 5)}. Unpack it first.")
            with archive.open(members[0]) as member:
                return copied(member)
