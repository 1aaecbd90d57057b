"""The files that names, folders and globs stand for, by one set of rules for paths and URLs.

Listing reads no table, yet gives each file's hive keys. So files can be left out before they are opened.
"""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

import polars as pl

from cutline.errors import ArgumentError, CutlineError, listing
from cutline.observer import Quiet, current_observer, observing
from cutline.sources.files.formats import NOT_READ, READ, extension_of, format_by_name, is_parquet
from cutline.sources.files.hive import key_columns, keys_in
from cutline.sources.files.lakes import ICEBERG_LOG, Lake
from cutline.sources.files.streams import reading
from cutline.sources.files.urls import Url, is_url, shown
from cutline.sources.unstable import expand

Location: TypeAlias = Path | Url
Result = TypeVar("Result")

_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|started_.*|committed_.*)|.*\.crc|.*_\$folder\$")
_REQUESTS = 16  # At a time.


@dataclass(frozen=True)
class File:
    """A file, or a whole lake table."""

    name: str  # As messages and stored counts call it.
    path: Location  # Absolute, with links left in place, since their names can hold keys.
    start: Location  # The folder in which the search for it began.
    source: Location | Lake  # What is read, with links followed.
    sheet: str | None
    stamp: object  # Differs once the file has changed. None for a pipe.

    @property
    def size(self) -> int | None:
        """The bytes of a regular local file."""
        return self.stamp[0] if isinstance(self.source, Path) and isinstance(self.stamp, tuple) else None


@dataclass(frozen=True)
class Listing:
    """What some sources held at one moment."""

    sources: list[str] = field(repr=False)
    options: dict[str, str] | None = field(repr=False)
    files: list[File]
    lakes: set[Lake]  # Those that the files lie in.

    def keyed(self) -> tuple[list[File], pl.DataFrame]:
        """Each file once, and the hive keys with a row for each. Refuses files with deleted rows."""
        for lake in self.lakes:
            lake.check_live([path for file in self.files for path in _ways_to(file)])
        starts = [{f.start.parts for f in self.files if isinstance(f.start, kind)} for kind in (Path, Url)]
        # Unlike `commonpath`, this takes paths on two drives. It is given names, not characters.
        local, remote = (len(os.path.commonprefix(list(parts))) for parts in starts)  # noqa: RUF071
        chosen: dict[object, tuple[File, dict[str, str]]] = {}
        for file in self.files:
            folder = file.path.parts if isinstance(file.source, Lake) else file.path.parts[:-1]
            keys = keys_in(folder, remote if isinstance(file.path, Url) else local)
            # Of two ways to one file, the one with more keys is kept: `day=3/` and not the link `latest/`.
            if len(keys) > len(chosen.setdefault((file.source, file.sheet), (file, keys))[1]):
                chosen[file.source, file.sheet] = file, keys
        return [file for file, _ in chosen.values()], key_columns([keys for _, keys in chosen.values()])

    def rewritten(self) -> str | None:
        """The name of a local file that is no longer the one that was listed. This lists nothing anew."""
        for file in (file for file in self.files if isinstance(file.source, Path) and file.stamp):
            with suppress(OSError):
                if _stamp(file.path) == file.stamp:
                    continue
            return file.name
        return None

    def changed(self) -> str | None:
        """The name of a file that has since been rewritten, replaced, removed or added."""
        try:
            with observing(Quiet()):
                now = _list(self.sources, self.options)
        except CutlineError:
            lasting = (file for file in self.files if file.stamp)
            return next((file.name for file in sorted(lasting, key=lambda file: file.path.exists())), None)
        before, after = ({file.path: file.stamp for file in side.files} for side in (self, now))
        names = [f.name for f in self.files + now.files if before.get(f.path) != after.get(f.path)]
        return next(iter(names + [str(lake.root) for lake in self.lakes ^ now.lakes]), None)


def list_files(sources: list[str], options: dict[str, str] | None) -> Listing:
    """List the sources. Among several, as from a shell's `out/*`, writers' markers are passed over."""
    kept = [s for s in sources if len(sources) == 1 or not _is_marker(Path(s))]
    absolute = [s if is_url(s) else str(Path(s).expanduser().absolute()) for s in kept]
    return replace(_list(kept, options), sources=absolute)


def for_each(work: Callable[[Any], Result], items: Collection[Any], *, remote: bool) -> list[Result]:
    """The work on each item, in threads where it waits for a network."""
    if not remote:
        return list(map(work, items))
    context = copy_context()
    with ThreadPoolExecutor(_REQUESTS) as pool:
        return list(pool.map(lambda item: context.copy().run(work, item), items))


def _list(sources: list[str], options: dict[str, str] | None) -> Listing:
    remote, blank = any(map(is_url, sources)), Url("", options, {})
    found = for_each(lambda source: _files(source, blank), sources, remote=remote)
    files = [file for each in found for file in each]
    folders = {path.parent for file in files for path in _ways_to(file)}
    above = {each for folder in folders for each in (folder, *folder.parents)}
    with reading(listing(map(shown, sources), 3)):
        return Listing(sources, options, files, set(filter(None, for_each(Lake.at, above, remote=remote))))


def _ways_to(file: File) -> set[Location]:
    """The file's paths, with and without its links, if it could hold rows of a lake table."""
    if isinstance(file.source, Lake) or format_by_name(file.path.name) not in ("Parquet", None):
        return set()
    return {file.path, file.source}


def _files(source: str, blank: Url) -> list[File]:
    """The files of one source. `blank` has the storage options, and what has been listed so far."""
    named, is_file_url = re.fullmatch(r"(?i)(.*\.(?:xls[xmb]?|ods))#(.+)", source), source[:7] == "file://"
    text, sheet = named.groups() if named and not Path(source).expanduser().exists() else (source, None)
    path: Location
    if is_file_url:
        path = Path(unquote(re.sub(r"^file://(localhost)?(/(?=\w:))?", "", text)))
    else:
        path = replace(blank, address=text) if is_url(text) else Path(text).expanduser()
    if isinstance(path, Url) and not path.is_web:
        path = replace(path, address=text.rstrip("/"))

    def name_of(found: Location) -> str:
        return str(found) if not is_file_url else text if found == path else f"file://{found}"

    with reading(str(path)):
        if lake := _lake(path):
            stamp = lake, [_stamp(file) for _, file in lake.log[-1:]]
            start = _absolute(path if path.is_dir() else path.parent.parent)
            return [File(name_of(path), _absolute(path), start, lake, None, stamp)]
        start, files = _search(path)
        start, real = _absolute(start), cache(_real)

        def followed(file: Location) -> Location:
            if isinstance(file, Url) or file.is_symlink():
                return _real(file)
            # The same object where it serves, since a path works out its text and hash only once.
            return file if real(folder := file.parent) == folder else real(folder) / file.name

        return [File(name_of(f), _absolute(f), start, followed(f), sheet, _stamp(f)) for f in files]


def _lake(path: Location) -> Lake | None:
    if ICEBERG_LOG.fullmatch(path.name) and path.parent.name == "metadata" and path.exists():
        return Lake("Iceberg", _real(path).parent.parent, ((0, _real(path)),))
    return Lake.at(_real(path)) if path.is_dir() else None


def _search(path: Location) -> tuple[Location, Sequence[Location]]:
    """The folder where the search starts, and the files. A name that exists is never taken as a pattern."""
    if isinstance(path, Url) and re.fullmatch(r"hf://.*([*?[].*|/[^./]*)", path.address):
        # Hugging Face lists a folder or glob under other addresses, on the web.
        urls = expand(re.sub(r"^([^*?[]*?)/?$", r"\1/", path.address), path.options)
        files = [replace(path, address=url) for url in sorted(urls)]
        return path.parents[-1], [file for file in files if not _is_hidden(file.name)]
    if path.is_dir():
        start, found = path, _tables_in(path)
    elif path.exists():
        return path.parent, [path]
    else:
        start = next(folder for folder in path.parents if folder.exists())
        found = [
            file
            for match in _matches(start, path.parts[len(start.parts) :])
            if not any(map(_is_hidden, match.parts[len(start.parts) :])) and not _MARKER.fullmatch(match.name)
            for file in (_tables_in(match) if match.is_dir() else [match])
        ]
    if not found:
        raise ArgumentError(f"Found no {'table in' if path.is_dir() else 'file at'} {path}.")
    return start, found


def _matches(start: Location, pattern: Sequence[str]) -> Sequence[Location]:
    if isinstance(start, Url):
        return sorted(start.glob(pattern))
    return sorted(start / match for match in glob.glob("/".join(pattern), root_dir=start, recursive=True))  # noqa: PTH207


def _walk(folder: Location, above: frozenset[Location] = frozenset()) -> Iterator[Location]:
    if (real := _real(folder)) in above:  # A link back up.
        return
    for name in sorted(path.name for path in folder.iterdir()):
        path = folder / name
        if name == "_temporary" and path.is_dir() and any(_walk(path)):
            current_observer().warn(f"Skipped {path}. The job that writes {folder} may not have finished.")
        elif not _is_hidden(name):
            yield from _walk(path, above | {real}) if path.is_dir() else [path]


def _tables_in(folder: Location) -> list[Location]:
    files = list(_walk(folder))
    tables: dict[str, list[Location]] = {}
    for file in files:
        if (format := "Parquet" if _is_bare_parquet(file) else format_by_name(file.name)) in READ:
            tables.setdefault(format, []).append(file)
    if len(tables) > 1:
        # One is often an export of the other, and its rows would count twice.
        examples = [f"{format} ({found[0].name})" for format, found in tables.items()]
        raise ArgumentError(
            f"{folder} holds tables in several formats: {listing(examples)}. "
            f'Pick with a glob, as in "{folder}/**/*{Path(next(iter(tables.values()))[0].name).suffix}".'
        )
    return (
        next(iter(tables.values()), None)
        or [file for file in files if extension_of(file.name) in (".txt", ".json")]  # Often just notes.
        or [file for file in files if format_by_name(file.name) in NOT_READ or is_parquet(file)]
    )


def _is_bare_parquet(file: Location) -> bool:
    """Hive and Athena write numbered files with no extension. To test each at a URL would take long."""
    if "." in file.name:
        return False
    return bool(re.search(r"\d", file.name)) if isinstance(file, Url) else file.is_file() and is_parquet(file)


def _is_marker(path: Path) -> bool:
    return _MARKER.fullmatch(path.name) is not None or "_temporary" in path.parts


def _is_hidden(name: str) -> bool:
    """Whether a search passes over a file or folder of this name, as Spark and Hive do."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _absolute(path: Location) -> Location:
    if isinstance(path, Url) or (path.is_absolute() and ".." not in path.parts):
        return path
    return Path(os.path.abspath(path))  # noqa: PTH100


def _real(path: Location) -> Location:
    if isinstance(path, Url):
        return path
    real = Path(os.path.realpath(path))
    return real if real.exists() else path.absolute()  # `/dev/fd/3` may lead nowhere.


def _stamp(path: Location) -> object:
    if isinstance(path, Url):
        return path.name  # Polars lists names alone.
    found = path.stat()
    # The time of the last change of any kind, which unlike that of writing cannot be set back.
    return (
        (found.st_size, found.st_mtime_ns, found.st_ino, found.st_ctime_ns)
        if S_ISREG(found.st_mode)
        else None
    )
