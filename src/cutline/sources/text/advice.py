"""Expressions to paste, for a column that holds its numbers or times in a form that is not read unasked."""

import re

_TIMES = (  # By the size of the numbers.
    (3e4, "days since 1970", "CAST(CAST({} AS INT) AS DATE)"),
    (1e6, "a spreadsheet's dates", "CAST(CAST({} AS INT) - 25569 AS DATE)"),
    (1e8, "dates such as 20240325", "strptime(CAST(CAST({} AS INT) AS TEXT), '%Y%m%d')"),
    (1e11, "Unix seconds", "CAST(CAST({} AS BIGINT) * 1000000 AS TIMESTAMP)"),
    (1e14, "Unix milliseconds", "CAST(CAST({} AS BIGINT) * 1000 AS TIMESTAMP)"),
    (1e17, "Unix microseconds", "CAST(CAST({} AS BIGINT) AS TIMESTAMP)"),
    (float("inf"), "Unix nanoseconds", "CAST(CAST({} / 1000 AS BIGINT) AS TIMESTAMP)"),
)
_WRAPPED = re.compile(r"[\w.]*[(\[].*\d")  # `tensor(0.95)`, `np.float32(0.95)`, `[0.05 0.95]`
# Not what follows `=`, as in `device='cuda:0'`. It has no sign that a shell would act on.
_LAST_NUMBER = "^(?:[^=]*[^-+.=0-9A-Za-z])?(-?[0-9][-+.eE0-9]*)"


def for_time(name: str, example: float) -> str:
    """How to read a column of numbers such as `example` as times."""
    _, unit, sql = next((row for row in _TIMES if abs(example) < row[0]), _TIMES[-1])
    return f'If they are {unit}, use --time "{sql.format(_quoted(name))} AS {_quoted(name)}"'


def for_number(name: str, example: str) -> str | None:
    """How to read a column of text such as `tensor(0.95)` as numbers. None for other text."""
    sql = f"CAST(regexp_extract({_quoted(name)}, '{_LAST_NUMBER}', 1) AS DOUBLE) AS {_quoted(name)}"
    return f'For the last number in each cell, name it as "{sql}"' if _WRAPPED.match(example) else None


def _quoted(name: str) -> str:
    """The name in SQL, inside a shell's double quotes."""
    return name if name.isidentifier() else rf"\"{name}\""
