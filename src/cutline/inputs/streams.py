"""From a file to bytes that Polars can scan: decompressed and in UTF-8, through a copy only where needed."""

import bz2
import io
import lzma
import mmap
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa

from cutline.errors import DataError, listing

COMPRESSED = (".gz", ".zst", ".bz2", ".xz", ".zip")
_IN_MEMORY = 1 << 22
_LOOK, _BLOCK = 1 << 25, 1 << 16
# Among all code pages, a table's few accented words are too little to go by.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932", "gb18030", "cp949"),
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


Bytes: TypeAlias = Path | Copy


def copied(stream: IO[bytes]) -> Copy:
    """What is left of a stream, in a form that can be read more than once."""
    return Copy(lambda file: shutil.copyfileobj(stream, file))


def scannable(source: Bytes) -> Any:
    """What a Polars scan takes."""
    return source.data if isinstance(source, Copy) else source


def opened(source: Bytes) -> io.BufferedReader:
    """The bytes from their start, with a position of their own."""
    if isinstance(source, Path):
        return source.open("rb")
    data = source.data
    view = data if isinstance(data, bytes) else mmap.mmap(data.fileno(), 0, access=mmap.ACCESS_READ)
    return io.BufferedReader(pa.BufferReader(view))


def start_of(source: Bytes) -> bytes:
    """The first bytes, by which formats are known."""
    with opened(source) as stream:
        return stream.read(8)


def codec_of(source: Bytes) -> str | None:
    """The compression, if it is one that Polars undoes as it scans."""
    start = start_of(source)
    return "gzip" if start.startswith(b"\x1f\x8b") else "zstd" if start.startswith(b"(\xb5/\xfd") else None


def content(source: Bytes) -> io.BufferedReader:
    """The bytes as a scan sees them."""
    codec = codec_of(source)
    return io.BufferedReader(pa.CompressedInputStream(opened(source), codec)) if codec else opened(source)


def unpacked(source: Bytes, name: str) -> Bytes:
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


def encoding_of(source: Bytes) -> str:
    """The likeliest encoding, judged by the first lines that are not plain ASCII."""
    import chardet

    telling = b""
    with content(source) as stream:
        for _ in range(_LOOK // _BLOCK):
            block = stream.read(_BLOCK) + stream.readline(_BLOCK)
            if block.count(0) * 10 > len(block):  # Two or four bytes to a letter: lines cannot be picked.
                telling += block
            elif not block.isascii():
                telling += b"".join(x for x in block.replace(b"\0", b"").splitlines(True) if not x.isascii())
            if not block or len(telling) > _BLOCK:
                break
    return chardet.detect(telling, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def text_of(source: Bytes, encoding: str) -> io.TextIOWrapper:
    """The text, with every kind of line end as a line feed."""
    return io.TextIOWrapper(content(source), encoding)
