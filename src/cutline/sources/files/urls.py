"""URLs, with as much of the interface of `Path` as it takes to list them by the same rules."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TypeAlias

import polars as pl

from cutline.errors import ArgumentError
from cutline.sources.unstable import expand

StorageOptions: TypeAlias = Mapping[str, str] | Sequence[str]

_NOT_LISTABLE = re.compile(r"[^ !$&'()+,\-./0-9:;=@A-Z_a-z]")  # Polars finds nothing below such a name.


def is_url(source: str) -> bool:
    """Whether a source starts with a scheme, such as `s3://`."""
    return re.match(r"[a-zA-Z][a-zA-Z\d+]+://", source) is not None


def shown(source: str) -> str:
    """A source as messages name it: without a password, or the query in which a signed URL has its secret."""
    source = re.sub(r"(?<=://)[^/@:]*:[^/]*@", "", source)
    query = r"\?.*" if source.lower().startswith(("http://", "https://")) else r"\?[\w-]+=[^/]*&.*"
    return re.sub(query, "", source) if is_url(source) else source


def parse_options(given: StorageOptions | None) -> dict[str, str] | None:
    """Storage options as Polars takes them, from a mapping or from `KEY=VALUE` flags."""
    if given is None or isinstance(given, Mapping):
        return None if given is None else dict(given)
    pairs = [text.split("=", 1) for text in ([given] if isinstance(given, str) else given)]
    if any(len(pair) != 2 for pair in pairs):
        raise ArgumentError("--storage-options takes KEY=VALUE, as in aws_region=eu-west-1.")
    return {key.strip(): value for key, value in pairs}


@dataclass(frozen=True, order=True, repr=False)
class Url:
    """An object or a prefix. One listing of a prefix answers all questions about what lies below it."""

    address: str
    options: dict[str, str] | None = field(compare=False)
    listed: dict[str, dict[str, set[str]]] = field(compare=False)  # By prefix, the names in each folder.

    def __str__(self) -> str:
        return shown(self.address)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Url, (self.address, self.options, {})  # A worker needs no listing.

    def __truediv__(self, name: str) -> "Url":
        return replace(self, address=f"{self.address}/{name}")

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(str(self).split("/"))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> "Url":
        return self if len(self.parts) <= 3 else replace(self, address="/".join(self.parts[:-1]))

    @property
    def parents(self) -> list["Url"]:
        return [] if (parent := self.parent) == self else [parent, *parent.parents]

    @property
    def is_web(self) -> bool:
        """Whether it names a file on a web server, which has no folders to list."""
        return self.address.lower().startswith(("http://", "https://", "hf://"))

    def exists(self) -> bool:
        """Any name but a pattern is taken to exist, since one may be allowed to read and not to list."""
        return self.is_web or not re.search(r"[*?[]", self.address) or self in self.parent.iterdir()

    def is_dir(self) -> bool:
        try:
            return not self.is_web and bool(self._names())
        except (OSError, pl.exceptions.ComputeError) as error:
            if re.search(r"\b40\d [A-Z]", str(error)):  # Listing is not allowed here.
                return False
            raise

    def iterdir(self) -> Iterator["Url"]:
        return (self / name for name in self._names())

    def glob(self, pattern: Sequence[str]) -> Iterator["Url"]:
        """What lies below and matches these names, where `**` stands for any number of folders."""
        if not pattern or pattern[0] == "**":
            yield from self.glob(pattern[1:]) if pattern else [self]
        for child in self.iterdir() if pattern else ():
            if fnmatchcase(child.name, pattern[0]):
                yield from child.glob(pattern if pattern[0] == "**" else pattern[1:])

    def _names(self) -> set[str]:
        chain = [str(url) for url in (self, *self.parents)]
        listable = (address for address in chain if not _NOT_LISTABLE.search(address))
        top = next((address for address in chain if address in self.listed), next(listable, chain[-1]))
        if top not in self.listed:
            tree = defaultdict(set)
            for found in expand(f"{top}/**/*", self.options):
                folder = top
                for name in found.split("/")[top.count("/") + 1 :]:
                    tree[folder].add(name)
                    folder += f"/{name}"
            self.listed[top] = tree
        return self.listed[top].get(chain[0], set())
