import json
import shlex
from dataclasses import dataclass

import pytest
from places import place, s3, store  # noqa: F401

from cutline.cli.main import run


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder, on an 80-column terminal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(line):
        code = run(shlex.split(line))
        return Done(code, *capfd.readouterr())

    return invoke


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few hundred rows take the paths of millions: many chunks, split groups, lookup tables."""
    for module in (
        "sources.parts",
        "sources.parquet",
        "engine.reading.class_decoding",
        "engine.curves.rows",
        "engine.curves.sorting",
        "engine.curves.blocks",
        "engine.curves.corners",
        "engine.curves.loading",
        "engine.curves.quantile_bins",
    ):
        monkeypatch.setattr(f"cutline.{module}.CHUNK_ROWS", 37)
    monkeypatch.setattr("cutline.engine.counting.bins._WORTH_A_TABLE", 0)
