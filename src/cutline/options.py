"""An option is declared once, as `Annotated[type, Option(...)]`.

A verb's signature and help, its flag and its key in a config file all come from that.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

from cutline.errors import FOR_ARRAYS, ArgumentError, suggestion

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """What people are told of an option, and how the command line reads it."""

    metavar: str  # Stands for the value in `--help`.
    help: str
    type: Callable[[str], object] = str  # `bool` makes it a switch.
    repeats: bool = False  # Whether the flag may be given several times, for a list.
    choices: tuple[str, ...] = ()
    section: str = "Options of this command"  # Its heading in `--help`.
    default: object = None  # For one in a TypedDict. A function's own parameter has its default there.


def options_in(options: object) -> dict[str, Option]:
    """Those of a TypedDict."""
    return {name: hint.__metadata__[0] for name, hint in options.__annotations__.items()}


def options_of(verb: Callable[..., Any]) -> dict[str, Option]:
    """A verb's own, then those that it takes through `**options: Unpack[...]`."""
    found: dict[str, Option] = {}
    for name, parameter in list(inspect.signature(inspect.unwrap(verb)).parameters.items())[1:]:
        if parameter.kind == parameter.VAR_KEYWORD:
            found |= options_in(get_args(parameter.annotation)[0])
        else:
            found[name] = replace(parameter.annotation.__metadata__[0], default=parameter.default)
    return found


def described(options: dict[str, Option]) -> str:
    """The options as a docstring's last section."""
    return "\n\nOptions:\n" + "\n".join(f"    {name}: {option.help}" for name, option in options.items())


def verb(function: Function) -> Function:
    """Show all of the function's options to `help()` and to editors, and refuse any others."""
    options, parameters = options_of(function), inspect.signature(function).parameters
    positional = [name for name, p in parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD]

    @functools.wraps(function)
    def checked(*arguments: Any, **given: Any) -> Any:
        for name in given.keys() - options.keys() - parameters.keys():
            raise ArgumentError(f'There is no option "{name}".{suggestion(name, options)}')
        if len(arguments) > len(positional) or not (arguments or positional[0] in given):
            raise ArgumentError(f"{function.__name__} takes one table, and options by name. {FOR_ARRAYS}")
        return function(*arguments, **given)

    own = [p.replace(annotation=p.empty) for p in parameters.values() if p.kind != p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for name, option in options.items()
        if name not in parameters
    ]
    checked.__signature__ = inspect.signature(function).replace(parameters=own + shared)  # type: ignore[attr-defined]
    checked.__doc__ = inspect.cleandoc(function.__doc__ or "") + described(options)
    return checked  # type: ignore[return-value]
