"""A table tells whether its files are still those that it was opened on."""

import os
from pathlib import Path

import pytest
from tables import ONE, put

import cutline as cl
from cutline.sources.opening import Opening, open_table


@pytest.fixture(autouse=True)
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("out/a.parquet")
    put("out/b.parquet")


def rewrite_and_keep_the_time():
    before = Path("out/b.parquet").stat()
    while Path("out/b.parquet").stat().st_ctime_ns == before.st_ctime_ns:  # Clocks of files are coarse.
        put("out/b.parquet", ONE.with_columns(score=0.1))
        os.utime("out/b.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))


def replace():
    put("new.parquet")
    Path("new.parquet").replace("out/b.parquet")


@pytest.mark.parametrize("source", ["out", "out/*.parquet", ["out/a.parquet", "out/b.parquet"]])
@pytest.mark.parametrize("change", [rewrite_and_keep_the_time, replace, Path("out/b.parquet").unlink])
def test_a_file_that_changed_is_named(source, change):
    table = open_table(source)
    assert table.changed() is None
    change()
    assert Path(table.changed()) == Path("out/b.parquet")


def test_a_new_table_is_a_change_and_a_new_note_is_not(place):
    table = open_table(place("out"), Opening(storage_options=place.options))
    for name in ("_SUCCESS", "log.txt"):
        put(f"out/{name}", b"x")
    place.sync()
    assert table.changed() is None
    put("out/c.parquet")
    place.sync()
    assert Path(table.changed()).name == "c.parquet"


def test_the_labels_are_watched_too():
    put("scores.csv", b"id,score\n1,0.9\n")
    put("labels.csv", b"id,label\n1,1\n")
    table = cl.Predictions("scores.csv", labels="labels.csv", id="id")._bound.table
    put("labels.csv", b"label,id\n0,1\n\n")
    assert table.changed() == "labels.csv"


def test_a_link_that_is_moved_is_a_change():
    Path("latest.parquet").symlink_to("out/a.parquet")
    table = open_table("latest.parquet")
    Path("latest.parquet").unlink()
    Path("latest.parquet").symlink_to("out/b.parquet")
    assert table.changed() == "latest.parquet"


def test_another_working_folder_and_a_frame_are_no_change(monkeypatch):
    table = open_table("out/*.parquet")
    monkeypatch.chdir("out")
    assert table.changed() is open_table(ONE).changed() is None
