"""Columns that the names of `key=value` folders hold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

import polars as pl

from cutline.inputs.parts import Part, namesakes

NULL = "__HIVE_DEFAULT_PARTITION__"


def keys_in(file: PurePath, top: PurePath) -> dict[str, str]:
    """A file's keys. At and above the folder `top`, only an unbroken run of such folders counts."""
    while "=" in top.name:
        top = top.parent
    pairs = [name.split("=", 1) for name in file.parent.parts[len(top.parts) :] if "=" in name[1:]]
    return {unquote(key): unquote(value) for key, value in pairs}


def with_keys(parts: Sequence[Part], keys: Sequence[dict[str, str]]) -> list[Part]:
    """The parts with their keys as columns. A column in a file comes before a key of the same name."""
    names = dict.fromkeys(name for found in keys for name in found)
    columns = [_narrowed(pl.Series(name, [found.get(name) for found in keys], pl.String)) for name in names]
    keyed = []
    for index, part in enumerate(parts):
        hive = pl.DataFrame([key.slice(index, 1) for key in columns if not namesakes(part.schema, key.name)])
        keyed.append(replace(part, schema=pl.Schema({**part.schema, **hive.schema}), hive=hive))
    return keyed


def _narrowed(text: pl.Series) -> pl.Series:
    """Another type where nothing of the spelling is lost, so that `01` stays text."""
    text = text.replace([NULL, ""], None)
    truths = text.replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)
    numbers = [text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
    for typed in (*numbers, text.str.to_date("%Y-%m-%d", strict=False), truths):
        if typed.cast(pl.String).equals(text):
            return typed
    return text
