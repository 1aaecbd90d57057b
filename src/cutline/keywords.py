"""Messages are written with options as flags. In Python they are read with keywords in their place."""

import re
import shlex

from cutline.spelling import is_command_line

_FLAG = re.compile(
    r"""
      (?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)
      (?:[ ](?:
          (?P<quoted>"[^"]*")
        | (?P<shell>(?:'[^']*'|"'")+)
        | (?P<parameter>\w+)=VALUE
        | (?P<number>-?\d+(?:\.\d+)?|[A-Z]{2,})(?![\w:/]|[.,]\w)
        | (?P<text>(?:drop|all|auto|gt|ge)\b|[^\s"']*(?:[\d%]|,\w)(?:[^\s"']*\w)?)
      ))?
    | "[^"]*"  # Users' own text stays as it is.
    """,
    re.VERBOSE,
)


def for_reader(message: str) -> str:
    """The message with options as its reader types them.

    >>> for_reader("Leave them out with --missing drop, or give --cost-fp 5.")
    'Leave them out with missing="drop", or give cost_fp=5.'
    """
    return message if is_command_line() else _FLAG.sub(_keyword, message)


def as_typed(text: str) -> str:
    """A user's text for a message. If it looks like a flag it is put in quotes, and so stays as it is."""
    return f'"{text}"' if any(found["name"] for found in _FLAG.finditer(text)) else text


def _keyword(found: re.Match[str]) -> str:
    if found["name"] is None:
        return found[0]
    name, kind = found["name"].replace("-", "_"), found.lastgroup or "name"
    value = found[kind]
    match kind:
        case "name":
            return f"`{name}=`"
        case "shell":
            value = repr(shlex.split(value)[0])
        case "parameter":
            value = f'{{"{value}": VALUE}}'
        case "text":
            value = f'"{value}"'
    return f"{name}={value}"
