"""The charts' script is bundled once, and no state of the cache can harm a page."""

import os

import pytest

from cutline.reporting import assets

SCRIPT = "window.vegaEmbed = 'é';\n// The end.\n"


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """The versions that were bundled."""
    calls = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(assets, "_bundle", lambda version: calls.append(version) or SCRIPT)
    return calls


def script():
    """As a new process would get it."""
    return assets.vega_script.__wrapped__().result()


def test_the_script_is_bundled_once_for_each_version(bundled, monkeypatch):
    assert ([script(), script()], len(bundled)) == ([SCRIPT] * 2, 1)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99")
    assert (script(), len(bundled)) == (SCRIPT, 2)


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda kept: kept[:-5], lambda kept: kept + b"alert(1)", lambda _: b"\xff\n\0"]
)
def test_a_damaged_cache_is_made_again(bundled, tmp_path, damage):
    script()
    (path,) = (tmp_path / "cutline").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert ([script(), script()], len(bundled)) == ([SCRIPT] * 2, 2)


def test_another_users_cache_is_not_trusted(bundled, monkeypatch):
    script()
    monkeypatch.setattr(os, "getuid", lambda: -1, raising=False)
    assert (script(), len(bundled)) == (SCRIPT, 2)


def test_a_cache_that_cannot_be_written_is_done_without(bundled, tmp_path):
    (tmp_path / "cutline").write_text("not a folder")
    assert ([script(), script()], len(bundled)) == ([SCRIPT] * 2, 2)
