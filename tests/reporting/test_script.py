"""The charts' script is bundled once, templates are compiled once, and no state of the cache harms a page."""

import os

import jinja2
import pytest

from cutline.reporting import assets
from cutline.reporting.builder import TEMPLATES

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


def test_a_template_is_compiled_again_only_if_it_or_its_cache_has_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiled = []

    class Counting(jinja2.Environment):
        def compile(self, source, *arguments):
            compiled.append(source)
            return super().compile(source, *arguments)

    def rendered(source):
        """As a new process would render it."""
        loader = jinja2.DictLoader({"page.html": source})
        templates = Counting(loader=loader, autoescape=True, bytecode_cache=TEMPLATES.bytecode_cache)
        return templates.get_template("page.html").render(name="<b>")

    assert [rendered("a {{ name }}"), rendered("a {{ name }}")] == ["a &lt;b&gt;"] * 2
    assert len(compiled) == 1

    assert rendered("b {{ name }}") == "b &lt;b&gt;"
    assert len(compiled) == 2

    (path,) = (tmp_path / "cutline").iterdir()
    path.write_bytes(path.read_bytes()[:-5])
    assert rendered("b {{ name }}") == "b &lt;b&gt;"
    assert len(compiled) == 3
