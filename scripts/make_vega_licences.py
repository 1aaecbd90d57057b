"""Writes the licence notices of the script that draws the report's charts. It needs npm.

    python scripts/make_vega_licences.py

Run it when a new Altair or vl-convert brings another Vega.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import altair as alt
import vl_convert

NOTICES = Path(__file__).parents[1] / "src/cutline/reporting/static/vega-licences.txt"
# What only the packages' command lines use, and type declarations. None of it reaches a browser.
UNBUNDLED = {"commander", "iconv-lite", "rw", "vega-typings", "yargs"}


def bundled(folder, names):
    """These packages and all that they depend on."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found | UNBUNDLED and not name.startswith("@types/"):
            found.add(name)
            pending += json.loads((folder / name / "package.json").read_text()).get("dependencies", {})
    return sorted(found)


def notices():
    versions = {
        "vega": vl_convert.get_vega_version(),
        "vega-lite": alt.SCHEMA_VERSION.removeprefix("v"),
        "vega-embed": vl_convert.get_vega_embed_version(),
    }
    texts = {}
    with tempfile.TemporaryDirectory() as folder:
        wanted = [f"{name}@{version}" for name, version in versions.items()]
        subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", folder, *wanted], check=True)
        for name in bundled(packages := Path(folder, "node_modules"), versions):
            (path,) = (p for p in (packages / name).iterdir() if p.name.lower().startswith("licen"))
            texts.setdefault(path.read_text(encoding="utf-8").strip(), []).append(name)
    lead = "Cutline's reports hold Vega, Vega-Lite, Vega-Embed and the packages that those use."
    lead += " Their notices follow."
    ordered = sorted(texts.items(), key=lambda item: not item[1][0].startswith("vega"))
    return "\n\n".join([lead, *(f"==== {', '.join(names)}\n\n{text}" for text, names in ordered)]) + "\n"


if __name__ == "__main__":
    NOTICES.write_text(notices(), encoding="utf-8")
