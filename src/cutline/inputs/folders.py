"""The files that a name, folder or glob stands for."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cutline.errors import ArgumentError, listing
from cutline.inputs.formats import ARROW, JSON, PARQUET
from cutline.inputs.streams import COMPRESSED, start_of
from cutline.observer import current_observer

_FAMILIES = {
    **dict.fromkeys(PARQUET, "Parquet"),
    **dict.fromkeys(ARROW, "Arrow"),
    **dict.fromkeys(JSON, "JSON Lines"),
    **dict.fromkeys((".csv", ".tsv"), "CSV"),
    ".xlsx": "xlsx",
}
_OFTEN_NOTES = (".txt", ".json")
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|started_.*|committed_.*)|.*\.crc|.*_\$folder\$")
LOGS = {
    "_delta_log": "a Delta table, so it may hold rows that were deleted. Give pl.scan_delta(…) as the source",
    ".hoodie": "a Hudi table, so it may hold rows that were deleted. Export the table first",
    "metadata/*.metadata.json": "an Iceberg table, so it may hold rows that were deleted. "
    "Give pl.scan_iceberg(…) as the source",
}


def find_files(path: Path) -> tuple[Path, list[Path]]:
    """The folder where the search starts, and the files. A name that exists is never taken as a pattern."""
    if path.is_dir():
        root, found = path, _tables_in(path)
    elif path.exists():
        for warning in _logs_above([path]):  # A shell may have expanded a glob.
            current_observer().warn(warning)
        return path.parent, [path]
    else:
        root = next((folder for folder in path.parents if folder.is_dir()), Path())
        matches = sorted(map(Path, glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)))  # noqa: PTH207
        shown = [root / match for match in matches if not any(map(is_hidden, match.parts))]
        found = [file for match in shown if not is_marker(match) for file in _matched(match)]
    if not found:
        raise ArgumentError(f"Found no {'table in' if path.is_dir() else 'file at'} {path}.")
    for refusal in _logs_above(found):
        raise ArgumentError(refusal)
    return root, found


def absolute(path: Path) -> Path:
    """The path from the root, with links left in place, since their names can hold keys."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_marker(path: Path) -> bool:
    """Whether a writer left this beside the data. A shell's `out/*` names such files too."""
    return _MARKER.fullmatch(path.name) is not None or "_temporary" in path.parts


def is_hidden(name: str) -> bool:
    """Whether a search passes over a file or folder of this name, as Spark and Hive do."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _matched(path: Path) -> list[Path]:
    return _tables_in(path) if path.is_dir() else [path]


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link back up.
        return
    for path in sorted(folder.iterdir()):
        if path.name == "_temporary" and any(file.is_file() for file in path.rglob("*")):
            current_observer().warn(f"Skipped {path}. The job that writes {folder} may not have finished.")
        elif not is_hidden(path.name):
            yield from _walk(path, above | {real}) if path.is_dir() else [path]


def _tables_in(folder: Path) -> list[Path]:
    families: dict[str | None, list[Path]] = {}
    for path in _walk(folder):
        families.setdefault(_family(path), []).append(path)
    others = families.pop(None, [])
    if len(families) > 1:
        # One is often an export of the other, and its rows would count twice.
        examples = [f"{family} ({files[0].name})" for family, files in families.items()]
        raise ArgumentError(
            f"{folder} holds tables in several formats: {listing(examples)}. "
            f'Pick with a glob, as in "{folder}/**/*{next(iter(families.values()))[0].suffix}".'
        )
    return next(iter(families.values()), [path for path in others if _suffix(path) in _OFTEN_NOTES])


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def _family(path: Path) -> str | None:
    # Hive and Athena write Parquet files that have no extension.
    bare = not path.suffix and path.is_file() and start_of(path).startswith(b"PAR1")
    return "Parquet" if bare else _FAMILIES.get(_suffix(path))


def _logs_above(files: list[Path]) -> Iterator[str]:
    for folder in {folder for file in files for folder in absolute(file).parents}:
        for pattern, what in LOGS.items():
            if (folder / Path(pattern).parts[0]).is_dir() and any(folder.glob(pattern)):
                yield f"{folder} is {what}."
