"""`count --emit-sql`: the query that makes stored counts inside a database."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cutline.columns import CELLS, MARKER, NO_LABEL_COLUMN, ROUNDING
from cutline.errors import ArgumentError
from cutline.expressions.databases import quoted_name, template
from cutline.expressions.sql import Node
from cutline.metrics.record import EPSILON
from cutline.policies.grids import SQL_SIGNS, Rule, Thresholds, is_downward, upward
from cutline.stored import CELL_COLUMNS, STORED, Description, Origin, columns_of, fixed_grid
from cutline.stored.grid import check_default_grid
from cutline.warehouse.grids import as_float32, grid_lines
from cutline.warehouse.inputs import Inputs, translating

_BRANCHES = 8  # Bins are found by a search tree with this many branches, one small join for each level.
_INFINITY = "CAST('Infinity' AS DOUBLE)"


def counting_query(dialect: str, table: str, options: Mapping[str, Any]) -> str:
    """A query whose exported result is accepted as stored counts."""
    is_for_reading = not options.keys().isdisjoint({"prevalence", "cost_review"})
    is_for_reading |= options.get("missing") == "estimate"
    way_out = "Give it when you read the counts." if is_for_reading else "Write it as a SQL expression."
    with translating(dialect):
        inputs = Inputs.of(dialect, table, options, ["thresholds"], way_out)
        source = inputs.source
        if source.dialect == "postgres":  # Its export would spell a Boolean as t or f.
            keys = {
                name: key if name in inputs.cuts else source.as_text(key) for name, key in inputs.keys.items()
            }
            inputs = replace(inputs, keys=keys)
        description = _describe(inputs, options.get("thresholds"), options)
        query = inputs.text_of(_whole_query(inputs, description), pretty=True, identify=True)
    grid = "\n".join(f"  {line}" for line in grid_lines(description.grid, source.dialect))
    return inputs.finished(f"WITH cutline_grid AS (\n{grid}\n), {query.removeprefix('WITH ')}")


def _describe(inputs: Inputs, thresholds: Thresholds | None, options: Mapping[str, Any]) -> Description:
    columns = {"score": list(inputs.scores)}
    for option, (name, _) in inputs.columns.items():
        columns[option] = [name]
    description = Description(
        thresholds=fixed_grid(thresholds),
        rule=options.get("rule", "gt"),
        score_type="",  # The database fills it in.
        positive=inputs.positive,
        keys=inputs.key_names,
        cuts=inputs.cuts,
        columns=columns,
        prices=inputs.prices,
        missing=options.get("missing", "error"),
        sources=[Origin(inputs.table_name, inputs.table_name, "", inputs.where_text)],
    )
    check_default_grid(description.thresholds, description.rule)
    # A database may take `Bin` and `bin` for one name, and an export would then rename one of them.
    clashes = [key for key in description.keys if key.lower() in columns_of(description)]
    if clashes:
        key = clashes[0]
        raise ArgumentError(
            f'The key "{key}" is named like a result column. Rename it, as in --by "{key} AS {key}_key".'
        )
    return description


# The query, one step at a time


def _whole_query(inputs: Inputs, description: Description) -> Node:
    """The counts under their stored names, and then the row that describes them."""
    sums = [STORED + name for name in description.sums]
    working_names = [*_key_columns(description), "y", "hit", "place", "fault", *sums]
    stored_names = [*description.keys, *CELL_COLUMNS, *sums]
    renamed = ", ".join(f"{name} AS :name{number}" for number, name in enumerate(working_names))
    nulls = ", ".join("NULL" for _ in working_names)
    names = {f"name{number}": quoted_name(name) for number, name in enumerate(stored_names)}
    result = template(
        f"""SELECT {renamed}, CAST(NULL AS TEXT) AS {MARKER} FROM cutline_summed
        UNION ALL SELECT {nulls}, :description FROM cutline_summed""",
        description=_description_text(description),
        **names,
    )
    steps = {
        "cutline_read": _read(inputs, description.rule),
        "cutline_judged": _judged(inputs),
        "cutline_edges": template(_edges(description)),
        "cutline_placed": template(_placed(description)),
        "cutline_summed": template(_summed(description)),
    }
    for name, step in steps.items():
        result = result.with_(name, step, copy=False)
    return result


def _key_columns(description: Description) -> list[str]:
    return [f"k{number}" for number in range(len(description.keys))]


def _read(inputs: Inputs, rule: Rule) -> Node:
    """The user's columns under working names: the keys, label `y`, score `s`, weight `w` and the costs."""
    source = inputs.source
    columns = {option: node for option, (_, node) in inputs.columns.items()}
    has_label = inputs.columns["label"][0] != NO_LABEL_COLUMN
    label = columns["label"] if has_label else template("NULL")
    selects = []
    for name, score in inputs.scores.items():
        keys = list(inputs.keys.values())
        if inputs.is_wide:
            keys.insert(0, template(":model", model=name))
        outputs = {f"k{number}": key for number, key in enumerate(keys)}
        outputs["y"] = template("NULLIF(NULLIF(TRIM(CAST(:label AS TEXT)), 'NaN'), 'nan')", label=label)
        outputs["kind"] = source.type_of(score)
        outputs["s"] = source.as_number(score)
        if is_downward(rule):
            outputs["s"] = template("0 - :score", score=outputs["s"])
        outputs["w"] = source.as_number(columns["weight"]) if "weight" in columns else template("1")
        for cell in CELLS:
            cost = columns.get(f"cost_{cell}")
            outputs[cell] = template("0") if cost is None else source.as_number(cost)
        selects.append(source.select(outputs, inputs.where))
    rows = selects[0]
    for select in selects[1:]:
        rows = rows.union(select, distinct=False)
    return rows


def _judged(inputs: Inputs) -> Node:
    """Adds whether the row is positive, as `hit`. The reader checks that against its own rules for labels."""
    label = "REGEXP_REPLACE(LOWER(y), '[.]0*$', '')" if inputs.has_numbered_labels else "LOWER(y)"
    texts = {f"text{number}": text for number, text in enumerate(inputs.positive_texts)}
    placeholders = ", ".join(f":{name}" for name in texts)
    # PostgreSQL raises an error where a product underflows, so the tiniest scores count as 0 in the sums.
    return template(
        f"""SELECT *, {label} IN ({placeholders}) AS hit, kind IN ('float', 'real') AS narrow,
            CASE WHEN s < 1e-100 THEN 0 WHEN s > 1 THEN 1 ELSE s END AS p
        FROM cutline_read WHERE w IS NULL OR w <> 0""",
        **texts,
    )


def _levels(description: Description) -> list[int]:
    """For each level of the search tree from its root, the number of bins under one branch."""
    level_count = math.ceil(math.log(len(description.grid) + 1.5, _BRANCHES))
    return [_BRANCHES**height for height in reversed(range(level_count))]


def _edges(description: Description) -> str:
    """The edges between the branches of each node, for Float64 scores and for Float32 ones."""
    levels = ", ".join(f"({bins})" for bins in _levels(description))
    edge = f"CASE WHEN is_narrow THEN {as_float32(description.grid, 'duckdb')} ELSE threshold END"
    edges = ", ".join(f"MAX(CASE WHEN branch = {n} THEN edge END) AS e{n}" for n in range(1, _BRANCHES))
    return f"""SELECT bins, is_narrow, node, {edges} FROM (
        SELECT bins, is_narrow, CAST(FLOOR((step + 1) / (bins * {_BRANCHES})) AS INT) AS node,
            CAST((step + 1) / bins AS INT) % {_BRANCHES} AS branch, {edge} AS edge
        FROM cutline_grid
        JOIN (VALUES {levels}) AS levels(bins) ON (step + 1) % bins = 0
        CROSS JOIN (VALUES (TRUE), (FALSE)) AS types(is_narrow)
    ) AS branches GROUP BY bins, is_narrow, node"""


def _placed(description: Description) -> str:
    """Adds each row's bin, found by exact comparisons, and what is wrong with the row if anything."""
    sign = SQL_SIGNS[upward(description.rule)]
    joins = []
    node = "0"  # The node of the search tree that a row has reached. Below the last level, its bin.
    for depth, bins in enumerate(_levels(description)):
        level = f"l{depth}"
        joins.append(
            f"LEFT JOIN cutline_edges AS {level} "
            f"ON {level}.bins = {bins} AND {level}.is_narrow = narrow AND {level}.node = {node}"
        )
        is_passed = [f"CAST(COALESCE(s {sign} {level}.e{n}, FALSE) AS INT)" for n in range(1, _BRANCHES)]
        node = f"{level}.node * {_BRANCHES} + {' + '.join(is_passed)}"

    flagged = "CASE WHEN hit THEN tp ELSE fp END"
    passed = "CASE WHEN hit THEN fn ELSE tn END"
    return f"""SELECT cutline_judged.*, {node} AS place, {flagged} AS if_flagged, {passed} AS if_passed, CASE
            WHEN w < 0 THEN 'negative weight'
            WHEN w = {_INFINITY} THEN 'infinite weight'
            WHEN ABS({flagged}) = {_INFINITY} OR ABS({passed}) = {_INFINITY} THEN 'infinite cost'
            WHEN kind LIKE '%int%' AND ABS(s) >= {2**53} THEN 'huge score'
            WHEN w IS NULL THEN 'missing weight'
            WHEN s IS NULL THEN 'missing score'
            WHEN {flagged} IS NULL OR {passed} IS NULL THEN 'missing cost'
        END AS fault FROM cutline_judged {" ".join(joins)}"""


def _summed(description: Description) -> str:
    """The sums for each group, label, bin and fault."""
    true_class_score = "CASE WHEN hit THEN p ELSE 1 - p END"
    least = f"CAST('{EPSILON!r}' AS DOUBLE)"
    most = f"CAST('{1 - EPSILON!r}' AS DOUBLE)"
    sums = {
        "rows": "COUNT(*)",
        "improbable": f"COUNT(CASE WHEN s < {-ROUNDING:f} OR s > {1 + ROUNDING:f} THEN 1 END)",
        "weight": "SUM(w)",
        "weight_squared": "SUM(w * w)",
        "score": "SUM(w * p)",
        "squared_error": "SUM(w * POWER(CASE WHEN hit THEN 1 - p ELSE p END, 2))",
        "log_error": f"-SUM(w * LN(LEAST(GREATEST({true_class_score}, {least}), {most})))",
        "cost_flagged": "SUM(w * if_flagged)",
        "cost_passed": "SUM(w * if_passed)",
    }
    groups = ", ".join([*_key_columns(description), "y", "hit", "place", "fault", "narrow"])
    columns = ", ".join(f"{sums[name]} AS {STORED}{name}" for name in description.sums)
    return f"SELECT {groups}, {columns} FROM cutline_placed GROUP BY {groups}"


def _description_text(description: Description) -> Node:
    """The description as JSON, around the two values that only the database knows."""
    record = description.record(lines=0)
    entries = [f'"{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in record.items()]
    lines_at = list(record).index("lines")
    score_type_at = list(record).index("score_type")
    return template(
        """:head || CAST(COUNT(*) AS TEXT) || :middle || CASE
            WHEN COUNT(CASE WHEN narrow THEN 1 END) = 0 THEN 'float64'
            WHEN COUNT(CASE WHEN narrow THEN 1 END) = COUNT(*) THEN 'float32' ELSE 'float32+float64'
        END || :tail""",
        head="{" + ", ".join(entries[:lines_at]) + ', "lines": ',
        middle=", " + ", ".join(entries[lines_at + 1 : score_type_at]) + ', "score_type": "',
        tail='", ' + ", ".join(entries[score_type_at + 1 :]) + "}",
    )
