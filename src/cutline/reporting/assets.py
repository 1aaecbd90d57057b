"""The files that go into every page: its own, and Vega's script."""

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
import vl_convert

from cutline.errors import ArgumentError
from cutline.saving import replacing

_BUNDLE = (
    "import sys, vl_convert as v; sys.stdout.buffer.write(v.javascript_bundle(None, sys.argv[1]).encode())"
)
_NO_CACHE = OSError, RuntimeError, ArgumentError  # A user with no home folder gives RuntimeError.


def asset(name: str) -> str:
    return files("cutline.reporting").joinpath("static", name).read_text(encoding="utf-8")


@cache
def vega_script() -> Future[str]:
    """Starts to fetch Vega's script, once, so that the rows can be counted meanwhile."""
    pool = ThreadPoolExecutor(1)
    script = pool.submit(_cached_bundle, alt.SCHEMA_VERSION.rpartition(".")[0])
    pool.shutdown(wait=False)
    return script


def _cached_bundle(version: str) -> str:
    """The script from the user's cache, if that holds it whole. Otherwise it is bundled, and kept there."""
    name = f"vega-lite-{version}-vl-convert-{metadata.version('vl-convert-python')}.js"

    def checksum(script: bytes) -> bytes:
        return b"// " + hashlib.sha256(name.encode() + script).hexdigest().encode()

    with suppress(*_NO_CACHE):
        path = _cache_folder() / name
        # Another user's file could put any script into the page.
        if path.is_file() and (not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()):
            first, _, script = path.read_bytes().partition(b"\n")
            if first == checksum(script):
                return script.decode()
    script = _bundle(version).encode()
    with suppress(*_NO_CACHE):
        (folder := _cache_folder()).mkdir(0o700, parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)  # A link must not be written through.
        with replacing(folder / name) as file:
            file.write(checksum(script) + b"\n" + script)
    return script.decode()


def _cache_folder() -> Path:
    given = Path(os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "cutline"


def _bundle(version: str) -> str:
    """In another process where one can be started, since the bundler holds Python's lock for seconds."""
    command = [str(sys.executable), "-P", "-c", _BUNDLE, version]
    with suppress(OSError, subprocess.CalledProcessError):
        script = subprocess.run(command, input=b"", capture_output=True, check=True).stdout.decode()
        if "vegaEmbed" in script:  # Where Python is embedded, `sys.executable` is another program.
            return script
    return vl_convert.javascript_bundle(vl_version=version)  # type: ignore[call-arg]
