"""A gate as JUnit XML, which CI services show as tests: one for each group and condition."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import polars as pl

from cutline.errors import plural
from cutline.results.text import printable
from cutline.wording import exact, group_text, told_apart


def junit_of(table: pl.DataFrame, keys: Sequence[str], verb: str = "check") -> bytes:
    """A case fails exactly where `passed` is false, so the file and the exit code agree."""
    counts = {"tests": len(table), "failures": (~table["passed"]).sum(), "errors": 0}
    counts["skipped"] = table["passed"].null_count()
    totals = {"name": f"cutline {verb}", **{name: str(count) for name, count in counts.items()}}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for row in table.iter_rows(named=True):
        names = {"classname": group_text(row, keys) or "all rows", "name": row["condition"]}
        case = ElementTree.SubElement(suite, "testcase", {k: printable(text) for k, text in names.items()})
        found = _finding(row)
        if row["passed"]:
            ElementTree.SubElement(case, "system-out").text = found
        else:
            outcome = "skipped" if row["passed"] is None else "failure"
            ElementTree.SubElement(case, outcome, message=found).text = found
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _finding(row: Mapping[str, Any]) -> str:
    rows = plural(row["rows"] or 0, "row")
    if row["status"] == "skipped":
        others = "" if row["passed"] is None else " It was skipped in every group of this model."
        return f"Not checked: there are only {rows}.{others}"
    value, other = told_apart(row["value"], row["compared_with"])
    parts = [
        "No single value" if row["value"] is None else f"The value is {value}",
        "" if row["compared_with"] is None else f"compared with {other}",
        "" if row["threshold"] is None else f"at the threshold {exact(row['threshold'])}",
        f"on {rows}.",
    ]
    needed = f" At these rates about {row['rows_needed']:,} would pass." if row.get("rows_needed") else ""
    remark = f" Alert: {printable(row['remark'])}." if row.get("remark") else ""
    reason = f" Reason: {printable(row['why_failed'])}." if row.get("why_failed") else ""
    return ", ".join(filter(None, parts)) + needed + reason + remark
