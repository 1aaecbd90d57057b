"""Options from a TOML file. They become defaults, so flags win, but for `where`, which adds up."""

import tomllib
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cutline.errors import ArgumentError, suggestion
from cutline.inputs.reference import is_condition
from cutline.sources.results import TABLE_ENDINGS

_FILE_ENDINGS = (*TABLE_ENDINGS, ".sql")
_FILTERS = "cutline.where"  # In the context's `meta`: the file's conditions on the rows.


def apply_config(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    """Top-level keys serve every command that has such an option; a table named for a command, only that."""
    if path is None:
        return None
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot read {path}: {error}.") from None
    root = context.find_root().command
    assert isinstance(root, click.Group)
    commands = {
        name: found for name in root.list_commands(context) if (found := root.get_command(context, name))
    }
    options = {name: {p.name: p for p in command.params if p.name} for name, command in commands.items()}
    sections = {name: settings.pop(name) for name in commands if isinstance(settings.get(name), dict)}
    shared = _checked(settings, {name for known in options.values() for name in known}, str(path))
    own = {
        name: _checked(found, set(options[name]), f"[{name}] in {path}") for name, found in sections.items()
    }
    verb = context.command.name or ""
    layers = [
        {
            name: _as_flag(value, options[verb][name], path.parent)
            for name, value in layer.items()
            if name in options[verb]
        }
        for layer in (shared, own.get(verb, {}))
    ]
    context.meta[_FILTERS] = [condition for layer in layers for condition in layer.pop("where", [])]
    context.default_map = layers[0] | layers[1]
    return path


def typed_flags(context: click.Context) -> set[str]:
    """The options that were on the command line, and not only in the file."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source == ParameterSource.COMMANDLINE}


def with_filters(given: dict[str, Any], context: click.Context) -> dict[str, Any]:
    """Filters add up: were a flag to replace `split = 'test'`, the training rows would come back."""
    conditions = (*context.meta.get(_FILTERS, ()), *given.get("where", ()))
    return given | {"where": conditions} if conditions else given


def without_overruled(given: dict[str, Any], context: click.Context) -> dict[str, Any]:
    """A flag also wins over a setting that it excludes, as --minimize does over `maximize`."""
    typed = typed_flags(context) & given.keys()
    rivals = [{"score", "predicted"}, {"maximize", "minimize", "threshold", "top"}]
    if context.command.name == "fairness":  # It takes one or the other, and a shared recipe may hold both.
        rivals.append({"threshold", "top", "thresholds"})
        typed |= {"threshold", "top"} & given.keys() if not typed & rivals[-1] else set()
    overruled = {name for group in rivals if group & typed for name in group - typed}
    overruled |= {"top_per"} - typed if "top" in overruled else set()
    if typed & {"threshold", "top"}:  # No threshold is then chosen.
        overruled |= {"require_total", "review"} - typed
    return {name: value for name, value in given.items() if name not in overruled}


def _checked(settings: dict[str, Any], known: set[str], where: str) -> dict[str, Any]:
    named = {key.replace("-", "_"): value for key, value in settings.items()}
    for key in named.keys() - (known - {"config"}):
        raise ArgumentError(f'{where} has "{key}", which is not an option.{suggestion(key, known)}')
    return named


def _as_flag(value: Any, option: click.Parameter, folder: Path) -> Any:
    """A setting as it would be typed. Paths start from the file's own folder."""
    if isinstance(value, dict):
        value = [f"{key}={_text(item)}" for key, item in value.items()]
    texts = [_text(item) for item in (value if isinstance(value, list) else [value])]
    always = option.name in ("source", "labels", "recalibration") or isinstance(option.type, click.Path)
    maybe = option.name in ("threshold", "query")
    if option.name == "reference":  # Or else it is a condition.
        always = not is_condition([str(folder / Path(text).expanduser()) for text in texts])
    texts = [
        str(folder / Path(text).expanduser())
        if (always and text != "-" and "://" not in text) or (maybe and text.lower().endswith(_FILE_ENDINGS))
        else text
        for text in texts
    ]
    return texts if option.multiple or option.nargs == -1 else ",".join(texts)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
