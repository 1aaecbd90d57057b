"""The files that go into every page: its own, and Vega's script."""

import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib.resources import files

import altair as alt

_BUNDLE = (
    "import sys, vl_convert as v; sys.stdout.buffer.write(v.javascript_bundle(None, sys.argv[1]).encode())"
)


def asset(name: str) -> str:
    return files("cutline.reporting").joinpath(name).read_text(encoding="utf-8")


@cache
def vega_script() -> Future[str]:
    """Starts to bundle Vega. That holds Python's lock for seconds, so another process does it meanwhile."""
    command = [sys.executable, "-P", "-c", _BUNDLE, alt.SCHEMA_VERSION.rpartition(".")[0]]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pool = ThreadPoolExecutor(1)
    script = pool.submit(
        subprocess.check_output,
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        encoding="utf-8",
        start_new_session=True,  # Or a notebook's interrupt would end it, and its failure be cached.
    )
    pool.shutdown(wait=False)
    return script
