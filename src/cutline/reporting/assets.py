"""The files that go into every page: its own, and Vega's script."""

import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib.resources import files

import altair as alt
import vl_convert

_BUNDLE = (
    "import sys, vl_convert as v; sys.stdout.buffer.write(v.javascript_bundle(None, sys.argv[1]).encode())"
)


def asset(name: str) -> str:
    return files("cutline.reporting").joinpath("static", name).read_text(encoding="utf-8")


@cache
def vega_script() -> Future[str]:
    """Starts to bundle Vega, once, so that the rows can be counted meanwhile."""
    pool = ThreadPoolExecutor(1)
    script = pool.submit(_bundle, alt.SCHEMA_VERSION.rpartition(".")[0])
    pool.shutdown(wait=False)
    return script


def _bundle(version: str) -> str:
    """In another process where one can be started, since the bundler holds Python's lock for seconds."""
    command = [str(sys.executable), "-P", "-c", _BUNDLE, version]
    try:
        return subprocess.run(command, input=b"", capture_output=True, check=True).stdout.decode()
    except (OSError, subprocess.CalledProcessError):
        return vl_convert.javascript_bundle(vl_version=version)  # type: ignore[call-arg]
