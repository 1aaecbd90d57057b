"""What every page has: its style sheet, its script and Vega's. What is slow to make is kept in a cache."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.resources import files
from pathlib import Path

import altair as alt
import jinja2
import vl_convert
from jinja2.bccache import Bucket

from cutline.charts import theme
from cutline.errors import ArgumentError
from cutline.saving import replacing

_STYLES = ("page.css", "tables.css", "charts.css", "explorer.css")
# They are joined into one module, which the last one starts.
_SCRIPTS = ("browser.js", "tables.js", "charts.js", "sweeps.js", "readout.js", "explorer.js", "page.js")
_COLOUR_NAMES = {theme.INK: "ink", theme.MUTED: "muted", theme.GUIDE: "guide", theme.GRID: "grid"}

_BUNDLER = (
    "import sys, vl_convert as v; sys.stdout.buffer.write(v.javascript_bundle(None, sys.argv[1]).encode())"
)
_CACHE_ERRORS = (OSError, RuntimeError, ArgumentError)  # A user with no home folder gives RuntimeError.


def asset(name: str) -> str:
    return files("cutline.reporting").joinpath("static", name).read_text(encoding="utf-8")


def page_script() -> str:
    return "\n".join(asset(name) for name in _SCRIPTS)


def style_sheet() -> str:
    return "\n".join([_colour_rules(), *(asset(name) for name in _STYLES)])


def themed(colour: str) -> str:
    """One of the charts' colours, as a CSS value that turns dark with the page."""
    return f"var({_css_variable(colour)})"


def _css_variable(colour: str) -> str:
    return "--" + _COLOUR_NAMES.get(colour, f"colour-{colour.removeprefix('#')}")


def _colour_rules() -> str:
    """A style sheet overrides the attributes by which Vega paints, so no chart has to be drawn again."""
    variables = []
    rules = []
    for light, dark in theme.ON_DARK.items():
        variables.append(f"{_css_variable(light)}: light-dark({light}, {dark});")
        for paint in ("fill", "stroke"):
            rules.append(f'.chart [{paint}="{light}"] {{ {paint}: {themed(light)}; }}')
    return "\n".join([f":root {{ --font: {theme.FONT}; {' '.join(variables)} }}", *rules])


@cache
def vega_script() -> Future[str]:
    """Starts to fetch Vega's script, once, so that the rows can be counted meanwhile."""
    version = alt.SCHEMA_VERSION.rpartition(".")[0]
    pool = ThreadPoolExecutor(1)
    script = pool.submit(_cached_bundle, version)
    pool.shutdown(wait=False)
    return script


def _cached_bundle(version: str) -> str:
    """The script from the user's cache, if that holds it whole. Otherwise it is bundled, and kept there."""
    name = f"vega-lite-{version}-vl-convert-{metadata.version('vl-convert-python')}.js"
    script = _read_cached(name)
    if script is None:
        script = _bundle(version).encode()
        _write_cached(name, script)
    return script.decode()


def _bundle(version: str) -> str:
    """Bundles in another process where one can be started, as the bundler holds Python's lock for seconds."""
    command = [str(sys.executable), "-P", "-c", _BUNDLER, version]
    with suppress(OSError, subprocess.CalledProcessError):
        script = subprocess.run(command, input=b"", capture_output=True, check=True).stdout.decode()
        if "vegaEmbed" in script:  # Where Python is embedded, `sys.executable` is another program.
            return script
    return vl_convert.javascript_bundle(vl_version=version)  # type: ignore[call-arg]


class CompiledTemplates(jinja2.BytecodeCache):
    """Keeps the templates' code in the user's cache, since compiling it would slow each small report.

    Jinja compiles a template again if its text or Python's version has changed.
    """

    def __init__(self) -> None:
        self._versions = f"cutline-{metadata.version('cutline')}-jinja-{metadata.version('jinja2')}"

    def load_bytecode(self, bucket: Bucket) -> None:
        code = _read_cached(self._file_name(bucket))
        if code is not None:
            bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        _write_cached(self._file_name(bucket), bucket.bytecode_to_string())

    def _file_name(self, bucket: Bucket) -> str:
        return f"template-{bucket.key}-{self._versions}"


def _read_cached(name: str) -> bytes | None:
    """A file of the user's cache. None if it is missing or damaged, or belongs to another user."""
    with suppress(*_CACHE_ERRORS):
        path = _cache_folder() / name
        if not path.is_file():
            return None
        with path.open("rb") as file:
            # Another user's file could hold any code.
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            first_line, _, content = file.read().partition(b"\n")
        if first_line == _checksum(name, content):
            return content
    return None


def _write_cached(name: str, content: bytes) -> None:
    """Keep a file in the user's cache, if that can be written."""
    with suppress(*_CACHE_ERRORS):
        folder = _cache_folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)  # A link must not be written through.
        with replacing(folder / name) as file:
            file.write(_checksum(name, content) + b"\n" + content)


def _checksum(name: str, content: bytes) -> bytes:
    return b"// " + hashlib.sha256(name.encode() + content).hexdigest().encode()


def _cache_folder() -> Path:
    parent = Path(os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA", ""))
    if not parent.is_absolute():
        parent = Path.home() / ".cache"
    return parent / "cutline"
