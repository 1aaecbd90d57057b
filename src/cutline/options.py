"""An option is declared once, as `Annotated[type, Option(...)]`.

A verb's signature and help, its flag and its key in a config file all come from that.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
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


def options_in(typed_dict: object) -> dict[str, Option]:
    """The options that a TypedDict declares."""
    return {name: hint.__metadata__[0] for name, hint in typed_dict.__annotations__.items()}


def options_of(verb: Callable[..., Any]) -> dict[str, Option]:
    """The options that a verb takes: its own, and then the common ones."""
    return verb.options  # type: ignore[attr-defined]


def described(options: Mapping[str, Option]) -> str:
    """The options as a docstring's last section."""
    return "\n\nOptions:\n" + "\n".join(f"    {name}: {option.help}" for name, option in options.items())


def verb(function: Function) -> Function:
    """Show all of the function's options to `help()` and to editors, and refuse any others."""
    return verb_without()(function)


def verb_without(**ways_out: str) -> Callable[[Function], Function]:
    """As `verb`, for one that lacks some of the common options. Each comes with a sentence on what to do.

    The command has no flag for them, so only Python's users read that sentence.
    """

    def declare(function: Function) -> Function:
        signature = inspect.signature(function)
        options = {name: option for name, option in _declared(signature).items() if name not in ways_out}
        positional = [
            name
            for name, parameter in signature.parameters.items()
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]

        @functools.wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            for name, value in given.items():
                if name in ways_out:
                    if value is not None and value is not False:
                        raise ArgumentError(f"{function.__name__} has no {name}. {ways_out[name]}")
                elif name not in options and name not in positional:
                    raise ArgumentError(f'There is no option "{name}".{suggestion(name, options)}')
            has_table = bool(arguments) or positional[0] in given
            if len(arguments) > len(positional) or not has_table:
                raise ArgumentError(f"{function.__name__} takes one table, and options by name. {FOR_ARRAYS}")
            return function(*arguments, **given)

        checked.__dict__.update(options=options, __signature__=_spelled_out(signature, options))
        checked.__doc__ = inspect.cleandoc(function.__doc__ or "") + described(options)
        return checked  # type: ignore[return-value]

    return declare


def _declared(signature: inspect.Signature) -> dict[str, Option]:
    """The parameters after the table, and then those that come through `**options: Unpack[...]`."""
    options: dict[str, Option] = {}
    for parameter in list(signature.parameters.values())[1:]:
        if parameter.kind == parameter.VAR_KEYWORD:
            options |= options_in(get_args(parameter.annotation)[0])
        else:
            options[parameter.name] = replace(parameter.annotation.__metadata__[0], default=parameter.default)
    return options


def _spelled_out(signature: inspect.Signature, options: Mapping[str, Option]) -> inspect.Signature:
    """With a keyword for each common option in place of `**options`, and no annotations to hide them."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.kind != parameter.VAR_KEYWORD
    ]
    for name, option in options.items():
        if name not in signature.parameters:
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default))
    return signature.replace(parameters=parameters)
