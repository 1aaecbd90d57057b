"""`--config`: options from a TOML file. They become defaults, so flags win; but filters add up."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cutline.errors import ArgumentError, suggestion
from cutline.inputs.reference import is_condition
from cutline.sources.results import TABLE_ENDINGS

_FILTERS = "cutline.where"  # The key, in the context's `meta`, of the file's conditions on the rows.


def apply_config(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    """Read the file into the context's defaults.

    A top-level key serves every command that has such an option, and a table the command it is named for.
    """
    if path is None:
        return None
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot read {path}: {error}.") from None

    # The whole file is checked, whichever command reads it.
    options = _options_by_command(context)
    sections = {name: settings.pop(name) for name in options if isinstance(settings.get(name), dict)}
    shared = _checked(settings, set().union(*options.values()), str(path))
    sections = {
        name: _checked(table, options[name], f"[{name}] in {path}") for name, table in sections.items()
    }

    command = context.command.name or ""
    defaults = {}
    filters: list[str] = []
    for layer in (shared, sections.get(command, {})):
        for name, value in layer.items():
            if name not in options[command]:
                continue
            typed = _as_flag(value, options[command][name], path.parent)
            if name == "where":
                filters += typed
            else:
                defaults[name] = typed
    context.meta[_FILTERS] = filters
    context.default_map = defaults
    return path


def typed_flags(context: click.Context) -> set[str]:
    """The options that were on the command line, and not only in the file."""
    return {
        name for name in context.params if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    }


def given_options(values: Mapping[str, Any], context: click.Context) -> dict[str, Any]:
    """Of click's values for all options, those that a flag or the file gave and that are to be used."""
    given = {name: value for name, value in values.items() if value is not None and value != ()}
    for name in _overruled(given.keys(), typed_flags(context) & given.keys(), context.command.name):
        given.pop(name, None)
    # Were a flag to replace the file's `split = 'test'`, the training rows would come back.
    if filters := (*context.meta.get(_FILTERS, ()), *given.get("where", ())):
        given["where"] = filters
    return given


def _overruled(given: Collection[str], typed: set[str], command: str | None) -> set[str]:
    """The settings that a flag excludes, as --minimize does `maximize`."""
    winners = set(typed)
    rivals = [{"score", "predicted"}, {"maximize", "minimize", "threshold", "top"}]
    if command == "fairness":
        # It takes one threshold or many. Where a shared file holds both, the one wins.
        one_or_many = {"threshold", "top", "thresholds"}
        rivals.append(one_or_many)
        if not typed & one_or_many:
            winners |= {"threshold", "top"}.intersection(given)

    overruled = set()
    for options in rivals:
        if options & winners:
            overruled |= options - winners
    if "top" in winners:
        overruled.add("review_top")
    is_queued = "review_top" in given and "review_top" not in overruled
    if ("top" in overruled or command == "choose") and not is_queued:
        overruled.add("top_per")
    if winners & {"threshold", "top"}:  # No threshold is then chosen.
        overruled |= {"require_total", "review"}
    return overruled - winners


def _options_by_command(context: click.Context) -> dict[str, dict[str, click.Parameter]]:
    root = context.find_root().command
    assert isinstance(root, click.Group)
    options = {}
    for name in root.list_commands(context):
        command = root.get_command(context, name)
        assert command is not None
        options[name] = {parameter.name: parameter for parameter in command.params if parameter.name}
    return options


def _checked(settings: Mapping[str, Any], known: Collection[str], place: str) -> dict[str, Any]:
    """The settings under the names of their options, which have no dashes."""
    settings = {key.replace("-", "_"): value for key, value in settings.items()}
    unknown = [key for key in settings if key not in known or key == "config"]
    if unknown:
        raise ArgumentError(
            f'{place} has "{unknown[0]}", which is not an option.{suggestion(unknown[0], known)}'
        )
    return settings


def _as_flag(value: Any, option: click.Parameter, folder: Path) -> str | list[str]:
    """A setting as it would be typed."""
    if isinstance(value, dict):
        texts = [f"{key}={_text(entry)}" for key, entry in value.items()]
    elif isinstance(value, list):
        texts = [_text(entry) for entry in value]
    else:
        texts = [_text(value)]
    texts = _with_paths_from(folder, texts, option)
    takes_several = option.multiple or option.nargs == -1
    return texts if takes_several else ",".join(texts)


def _with_paths_from(folder: Path, texts: list[str], option: click.Parameter) -> list[str]:
    """Those of the texts that are paths start from the file's own folder."""

    def in_folder(text: str) -> str:
        return str(folder / Path(text).expanduser())

    if option.name in ("threshold", "query"):  # A number or a query, unless it ends like a file.
        return [
            in_folder(text) if text.lower().endswith((*TABLE_ENDINGS, ".sql")) else text for text in texts
        ]
    if option.name == "reference":
        are_paths = not is_condition([in_folder(text) for text in texts])
    else:
        are_paths = option.name in ("source", "labels", "recalibration", "cost_matrix") or isinstance(
            option.type, click.Path
        )
    if not are_paths:
        return texts
    return [text if text == "-" or "://" in text else in_folder(text) for text in texts]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
