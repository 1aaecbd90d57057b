"""A label column under another name, which would pass for labels that have not come."""

from collections.abc import Iterable

from cutline.columns import NO_LABEL_COLUMN
from cutline.errors import listing
from cutline.inputs.absent_labels import has_label
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.classes.names import values_in
from cutline.sources.classes import canonical
from cutline.sources.parts import Part, Role, Table


def renamed_label(predictions: BoundPredictions, reference: BoundPredictions | None) -> str | None:
    """A message, if a file has no label column but one of its own that holds just such values."""
    binding = predictions
    if binding.stored is not None or binding.label.name == NO_LABEL_COLUMN:
        return None
    bare = [part for part in binding.table.one_per_schema if not has_label(part, binding.label)]
    if not bare:
        return None
    labelled = [
        (part, side.label)
        for side in (binding, *([reference] if reference else []))
        for part in side.table.one_per_schema
        if side.stored is None and has_label(part, side.label)
    ]
    roles = [
        *binding.scores,
        binding.weight,
        binding.id,
        binding.where,
        *(key.role for key in predictions.keys),
    ]
    known = {name.casefold() for role in roles if role for name in role.needs()}
    known |= {name.casefold() for part, _ in labelled for name in part.schema}
    classes = {"0", "1"}.union(*(_first_values(part, label) for part, label in labelled[:1]))
    for part in bare:
        if found := list(_holding(part, classes, known)):
            return (
                f'{part.name} has no column "{binding.label.name}", but {listing(found, 5)} looks like one '
                "under another name. Rename it, or name it with --label. If no labels have come, give the "
                "file an empty label column, or give --label '' where no file has one."
            )
    return None


def _holding(part: Part, classes: set[str | None], known: set[str]) -> Iterable[str]:
    """The part's other columns whose first rows have several of these classes, and nothing else."""
    for name, dtype in part.schema.items():
        if name.casefold() not in known and not (dtype.is_nested() or dtype.is_temporal()):
            values = _first_values(part, Role("--label", name, name, "key"))
            if len(values) > 1 and values <= classes:
                yield f'"{name}"'


def _first_values(part: Part, role: Role) -> set[str | None]:
    return set(map(canonical, values_in(Table(part.name, (part,)), [role], None, chunks=1)))
