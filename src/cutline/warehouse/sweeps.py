"""`sweep --emit-sql` and `matrix --emit-sql`: a query whose result is the verb's own frame.

It is laid out by hand, since a person is to review it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlglot import exp

from cutline.columns import CELLS, LOADS, NO_LABEL_COLUMN, PROBABILITIES, ROUNDING, ROW_COST, UNLABELLED
from cutline.errors import ArgumentError, plural
from cutline.expressions.databases import quoted_name, template
from cutline.expressions.sql import Node
from cutline.metrics.record import Metric
from cutline.metrics.threshold import priced_catalog
from cutline.policies.grids import SQL_SIGNS, Rule, is_downward, parse_grid
from cutline.policies.policy import DEFAULT_THRESHOLD
from cutline.sources.classes import spellings
from cutline.sources.notation import MISSING
from cutline.warehouse.formulas import metric_sql
from cutline.warehouse.grids import Run, as_float32, double_type, grid_lines, number, runs_of
from cutline.warehouse.inputs import Inputs, translating

_USUAL_GRID = "0:1:0.01"
_MOST_THRESHOLDS = 10_001  # Each group's bins are joined to each.
_WAY_OUT = (
    "Store counts with count --emit-sql and give it when you read them, or write it as a SQL expression."
)
_OUTSIDE = f"score < {-ROUNDING:f} OR score > {1 + ROUNDING:f}"
_NO_LABEL = [word for word in MISSING if not word.startswith("\\")]  # A backslash is only a text file's way.
_COSTS = tuple(f"cost_{cell}" for cell in CELLS)
# The query's own columns. A key with such a name goes by another until the end.
_WORKING_NAMES = {
    *("label", "score", "is_float32", "weight", "problem", "nearest", "step", "threshold", "edge", "below"),
    *("size", "outside", "is_positive", "class_name", "row_cost", "flagged_load", "passed_load", "verdict"),
    *("are_probabilities", *_COSTS, *(f"state_of_{cost}" for cost in _COSTS)),
}


def sweep_query(dialect: str, table: str, options: Mapping[str, Any]) -> str:
    grid = parse_grid(options.get("thresholds", _USUAL_GRID))
    if not isinstance(grid, tuple) or len(grid) > _MOST_THRESHOLDS:
        raise ArgumentError(
            f"--emit-sql takes up to {_MOST_THRESHOLDS:,} fixed --thresholds, such as {_USUAL_GRID}."
        )
    return _query(dialect, table, options, grid, "thresholds")


def matrix_query(dialect: str, table: str, options: Mapping[str, Any]) -> str:
    given = options.get("threshold", [DEFAULT_THRESHOLD])
    try:
        (threshold,) = map(float, given)
    except (ValueError, TypeError):
        raise ArgumentError(
            "matrix --emit-sql takes one number as --threshold. flag --emit-sql writes a saved choice as SQL."
        ) from None
    grid = parse_grid([threshold], "--threshold")
    assert isinstance(grid, tuple)
    return _query(dialect, table, options, grid, "threshold")


def _query(dialect: str, table: str, options: Mapping[str, Any], grid: Sequence[float], option: str) -> str:
    with translating(dialect):
        inputs = Inputs.of(dialect, table, options, [option, "metrics"], _WAY_OUT)
        if inputs.columns["label"][0] == NO_LABEL_COLUMN:
            raise ArgumentError("This query needs labels. Name their column with --label.")
        has_cost_columns = not inputs.columns.keys().isdisjoint(_COSTS)
        metrics = priced_catalog(inputs.prices, by_row=has_cost_columns).beside_counts(options.get("metrics"))
        results = {
            name.lower() for name in ("threshold", *CELLS, UNLABELLED, *(each.name for each in metrics))
        }
        if clashes := [key for key in inputs.key_names if key.lower() in results]:
            raise ArgumentError(
                f'The key "{clashes[0]}" is named like a result column. Rename it, as in --by "{clashes[0]} '
                f'AS {clashes[0]}_key".'
            )
        query = _Sweep(
            inputs,
            grid,
            metrics,
            rule=options.get("rule", "gt"),
            drops_missing=options.get("missing") == "drop",
            grid_option=None if option in options else f"--{option}",
        )
        return inputs.finished(query.text())


@dataclass(frozen=True)
class _Sweep:
    """Each method whose name is a step's gives the lines of that step."""

    inputs: Inputs
    grid: Sequence[float]
    metrics: Sequence[Metric]
    rule: Rule
    drops_missing: bool
    grid_option: str | None  # Set if it was left out, so that the grid suits only probabilities.

    def text(self) -> str:
        sign = SQL_SIGNS[self.rule]
        steps = [
            ("predictions", "The columns that are read. NaN counts as missing.", self._predictions()),
            ("thresholds", "", self._thresholds()),
            ("checked", "A row that cannot be counted has a problem.", self._checked()),
            ("binned", "Rows are summed by the number of thresholds below their score.", self._binned()),
            ("labelled", "", self._labelled()),
            ("verdict", "Any problem stops the query with an error.", self._verdict()),
            ("counts", "", self._counts()),
        ]
        lines = [
            f"-- Counts and metrics at {plural(len(self.grid), 'threshold')}, written by Cutline. "
            f"A row is flagged if its score {sign} the threshold."
        ]
        for place, (name, comment, body) in enumerate(steps):
            lines += [
                f"{'' if place else 'WITH '}cutline_{name} AS (",
                *([f"    -- {comment}"] if comment else []),
            ]
            lines += [f"    {line}" for line in body]
            lines.append(")," if place < len(steps) - 1 else ")")
        return "\n".join([*lines, *self._result()])

    # Names and fragments

    @property
    def _dialect(self) -> str:
        return self.inputs.source.dialect

    def _quoted(self, name: str) -> str:
        return self.inputs.text_of(quoted_name(name))

    @cached_property
    def _keys(self) -> list[str]:
        names = enumerate(self.inputs.key_names)
        return [
            f"key_{place}" if name.lower() in _WORKING_NAMES else self._quoted(name) for place, name in names
        ]

    def _after_keys(self, *columns: str) -> str:
        return ", ".join([*self._keys, *columns])

    @cached_property
    def _costs(self) -> list[str]:
        return [name for name in _COSTS if name in self.inputs.columns]

    @property
    def _is_weighted(self) -> bool:
        return "weight" in self.inputs.columns

    @cached_property
    def _even_run(self) -> Run | None:
        """The grid as one run, if its steps are so wide that rounding finds the nearest."""
        run, *others = runs_of(self.grid)
        is_wide = run.stride > 1e-5 * max(abs(run.first), abs(run.first + run.stride * run.size))
        return run if not others and is_wide else None

    # The steps

    def _predictions(self) -> list[str]:
        inputs = self.inputs
        source = inputs.source
        lines: list[str] = []
        for name, score in inputs.scores.items():
            keys: list[Node] = [exp.convert(name)] if inputs.is_wide else []
            keys += [key if by in inputs.cuts else source.without_nan(key) for by, key in inputs.keys.items()]
            outputs = dict(zip(self._keys, keys, strict=True))
            outputs["label"] = template("CAST(:x AS TEXT)", x=inputs.columns["label"][1])
            outputs["score"] = source.as_number(score)
            outputs["is_float32"] = template(":kind IN ('float', 'real')", kind=source.type_of(score))
            for option in ("weight", *self._costs):
                if option in inputs.columns:
                    outputs[option] = source.as_number(inputs.columns[option][1])
            columns = [f"{inputs.text_of(node)} AS {alias}" for alias, node in outputs.items()]
            lines += [
                *(["UNION ALL"] if lines else []),
                *_select(columns),
                f"FROM {inputs.text_of(source.node)}",
            ]
            if inputs.where is not None:
                lines.append(f"WHERE {inputs.text_of(inputs.where)}")
        return lines

    def _thresholds(self) -> list[str]:
        return [
            "-- Float32 scores meet a threshold in their own type, so that a score of 0.3 equals 0.3.",
            f"SELECT step, threshold, {as_float32(self.grid, self._dialect)} AS edge",
            "FROM (",
            *(f"    {line}" for line in grid_lines(self.grid, self._dialect)),
            ") AS grid",
        ]

    def _checked(self) -> list[str]:
        infinity = number(float("inf"), self._dialect)
        problems = {"score IS NULL": "missing score"}
        if self._is_weighted:
            problems[f"weight < 0 OR weight = {infinity}"] = "negative or infinite weight"
            problems["weight IS NULL"] = "missing weight"
        if self.grid_option:
            problems[_OUTSIDE] = f"score outside [0, 1], which needs {self.grid_option}"
        problems = dict(sorted(problems.items(), key=lambda problem: problem[1].startswith("missing")))
        tests = " ".join(f"WHEN {test} THEN '{problem}'" for test, problem in problems.items())
        columns = ["*", f"CASE {tests} END AS problem"]
        if run := self._even_run:
            lowest, highest = (number(self.grid[place], self._dialect) for place in (0, -1))
            within = f"LEAST(GREATEST(score, {lowest}), {highest})"
            position = f"{within} * {run.scale}"
            if (run.first, run.stride) != (0, 1):
                position = f"({position} - {number(run.first, self._dialect)}) / {run.stride}"
            columns.append(f"CAST(ROUND({position}) AS INT) AS nearest")
        where = ["WHERE weight IS NULL OR weight <> 0"] if self._is_weighted else []
        return [*_select(columns), "FROM cutline_predictions", *where]

    def _binned(self) -> list[str]:
        sign = ">" if self.rule in ("gt", "le") else ">="
        is_above = f"score {sign} CASE WHEN is_float32 THEN edge ELSE threshold END"
        if self._even_run:
            below = f"step + CASE WHEN {is_above} THEN 1 ELSE 0 END"
            source = "cutline_checked LEFT JOIN cutline_thresholds ON step = nearest"
        else:
            below = f"(SELECT COUNT(*) FROM cutline_thresholds WHERE {is_above})"
            source = "cutline_checked"
        weight = "SUM(weight)" if self._is_weighted else f"CAST(COUNT(*) AS {double_type(self._dialect)})"
        groups = ["label", "problem", "below"]
        sums = ["COUNT(*) AS size", f"{weight} AS weight"]
        if self._reads(PROBABILITIES):
            sums.append(f"COUNT(CASE WHEN {_OUTSIDE} THEN 1 END) AS outside")
        infinity = number(float("inf"), self._dialect)
        for cost in self._costs:
            sums.append(f"SUM(weight * {cost}) AS {cost}" if self._is_weighted else f"SUM({cost}) AS {cost}")
            groups.append(f"state_of_{cost}")
        states = [
            f"CASE WHEN {cost} IS NULL THEN 'missing' WHEN ABS({cost}) = {infinity} THEN 'infinite' END "
            f"AS state_of_{cost}"
            for cost in self._costs
        ]
        return [
            *_select([self._after_keys(*groups), *sums]),
            "FROM (",
            f"    SELECT {', '.join(['cutline_checked.*', f'{below} AS below', *states])}",
            f"    FROM {source}",
            ") AS placed",
            f"GROUP BY {self._after_keys(*groups)}",
        ]

    def _labelled(self) -> list[str]:
        inputs = self.inputs
        text = "LOWER(TRIM(label))"
        if inputs.has_numbered_labels:
            text = f"REGEXP_REPLACE({text}, '[.]0*$', '')"
        no_label = _NO_LABEL if inputs.positive is None else ["", "nan"]  # Among words, NA may be a class.
        is_known = f"class_name NOT IN ({self._texts(no_label)})"
        is_positive = f"CASE WHEN {is_known} THEN class_name IN ({self._texts(inputs.positive_texts)}) END"
        return [
            *_select(["*", f"{is_positive} AS is_positive"]),
            f"FROM (SELECT *, {text} AS class_name FROM cutline_binned) AS named",
        ]

    def _texts(self, texts: Sequence[str]) -> str:
        return ", ".join(self.inputs.text_of(exp.convert(text)) for text in texts)

    @cached_property
    def _problem(self) -> str:
        """With that of any cost which the row can incur."""
        problems = ["problem"]
        for cost in self._costs:
            can_incur = "is_positive" if cost in ("cost_tp", "cost_fn") else "NOT is_positive"
            problems.append(f"CASE WHEN {can_incur} THEN state_of_{cost} || ' cost' END")
        return f"COALESCE({', '.join(problems)})" if self._costs else "problem"

    def _verdict(self) -> list[str]:
        tests = []
        if self.drops_missing:
            tests.append(f"WHEN {self._problem} NOT LIKE 'missing %' THEN {self._problem}")
        else:
            tests.append(f"WHEN {self._problem} IS NOT NULL THEN {self._problem}")
            tests.append("WHEN is_positive IS NULL THEN 'missing label'")
        negative = "CASE WHEN NOT is_positive THEN class_name END"
        if self.inputs.positive is None:
            negatives = self._texts(sorted(spellings("0") | {"-1"}))
            tests.append(
                f"WHEN {negative} NOT IN ({negatives}) THEN 'label that needs --positive: ' || class_name"
            )
            negative = "CASE WHEN NOT is_positive THEN class_name = '-1' END"
        message = "'Cutline found a ' || found"
        raising = {"duckdb": f"ERROR({message})", "spark": f"RAISE_ERROR({message})"}
        error = raising.get(self._dialect, f"CAST({message} AS INT)")
        return [
            f"SELECT CASE WHEN found IS NOT NULL THEN {error} END AS verdict",
            "FROM (",
            "    SELECT COALESCE(",
            f"        MIN(CASE {tests[0]}",
            *(f"            {test}" for test in tests[1:]),
            "        END),",
            f"        CASE WHEN COUNT(DISTINCT {negative}) > 1 THEN 'second negative label' END",
            "    ) AS found",
            "    FROM cutline_labelled",
            ") AS problems",
        ]

    def _counts(self) -> list[str]:
        flagged, passed = (
            ("below <= step", "below > step") if is_downward(self.rule) else ("below > step", "below <= step")
        )
        sound = f"{self._problem} IS NULL AND " if self.drops_missing else ""
        tests = {
            "tp": f"{sound}is_positive AND {flagged}",
            "fp": f"{sound}NOT is_positive AND {flagged}",
            "fn": f"{sound}is_positive AND {passed}",
            "tn": f"{sound}NOT is_positive AND {passed}",
        }

        def total(test: str, value: str = "weight") -> str:
            return f"SUM(CASE WHEN {test} THEN {value} ELSE 0 END)"

        columns = [f"{total(test)} AS {cell}" for cell, test in tests.items()]
        if self._costs:
            costs = [total(tests[cost.removeprefix("cost_")], cost) for cost in self._costs]
            columns.append(f"{' + '.join(costs)} AS row_cost")
        if self.drops_missing:  # A load counts the rows that have no label too.
            columns += [
                f"{total(sound + flagged)} AS flagged_load",
                f"{total(sound + passed)} AS passed_load",
            ]
            unlabelled = f"CAST({total('is_positive IS NULL', 'size')} AS {double_type(self._dialect)})"
            columns.append(f"{unlabelled} / SUM(size) AS {UNLABELLED}")
        if self._reads(PROBABILITIES):
            model = f"PARTITION BY {self._keys[0]}" if "model" in self.inputs.key_names[:1] else ""
            are_probabilities = "FALSE" if is_downward(self.rule) else f"SUM(SUM(outside)) OVER ({model}) = 0"
            columns.append(f"{are_probabilities} AS are_probabilities")
        return [
            *_select([self._after_keys("threshold"), *columns]),
            "FROM cutline_labelled CROSS JOIN cutline_thresholds",
            f"GROUP BY {self._after_keys('threshold')}",
        ]

    def _reads(self, name: str) -> bool:
        return any(name in metric.reads() for metric in self.metrics)

    def _result(self) -> list[str]:
        columns = []
        for key, name in zip(self._keys, map(self._quoted, self.inputs.key_names), strict=True):
            columns.append(key if key == name else f"{key} AS {name}")
        columns.append("threshold")
        columns += [cell if self._is_weighted else f"CAST({cell} AS BIGINT) AS {cell}" for cell in CELLS]
        names = {PROBABILITIES: "are_probabilities", ROW_COST: "row_cost"}
        names |= dict(zip(LOADS, ("flagged_load", "0", "passed_load"), strict=True))
        for metric in self.metrics:
            formula = metric_sql(metric, self._dialect, names, as_load=self.drops_missing)
            if metric.canonical == "flagged" and not self._is_weighted:
                formula = f"CAST({formula} AS BIGINT)"
            columns.append(f"{formula} AS {self._quoted(metric.name)}")
        if self.drops_missing and self.inputs.keys.keys() - {"model"}:
            columns.append(UNLABELLED)
        order = [f"{place + 1} NULLS LAST" for place in range(len(self._keys))]
        return [
            *_select(columns),
            "FROM cutline_counts",
            "WHERE (SELECT verdict FROM cutline_verdict) IS NULL",
            f"ORDER BY {', '.join([*order, 'threshold'])}",
        ]


def _select(columns: Sequence[str]) -> list[str]:
    return ["SELECT", *(f"    {column}," for column in columns[:-1]), f"    {columns[-1]}"]
