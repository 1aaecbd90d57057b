"""Values that `--classes all` would take for classes, although they are more likely something else."""

from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

import polars as pl

from cutline.errors import DataError, listing
from cutline.sources.classes import canonical
from cutline.sources.parts import Table, chunks_of
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted

_RARE_IN_NAMES = (";", "|")
_COMMON_IN_NAMES = (",", "+", "/", " ")
SEPARATORS = (*_RARE_IN_NAMES, *_COMMON_IN_NAMES)
_DEFAULT_NAME = "label_"  # Hugging Face calls the class 0 `LABEL_0`, unless it is told its name.


def refuse_joined_tags(names: Sequence[str]) -> None:
    """Refuse values such as `spam;scam`, whose pieces are classes too."""
    for separator in SEPARATORS:
        if example := _joined_tags(names, separator):
            raise DataError(
                f'"{example}" looks like several tags in one cell. If a case can have several, give '
                f"{spell_quoted('--tag-separator', separator)}. If that is one class, name the classes in "
                f"{spell('--classes')}."
            )


def _joined_tags(names: Sequence[str], separator: str) -> str | None:
    """One of the names that this separator seems to join from tags."""
    pieces = {name: set(map(canonical, name.split(separator))) - {None} for name in names}
    joined = [name for name in names if len(pieces[name]) > 1]
    alone = {piece for name in names if len(pieces[name]) == 1 for piece in pieces[name]}
    if separator in _RARE_IN_NAMES:
        # In a hierarchy such as `news|sport`, a piece keeps its place. With `;`, any repeat counts.
        uses = set()
        for name in joined:
            for place, piece in enumerate(name.split(separator)):
                uses.add((canonical(piece), name if separator == ";" else place))
        tags = alone | {piece for piece, count in Counter(piece for piece, _ in uses).items() if count > 1}
        return next((name for name in joined if not tags.isdisjoint(pieces[name])), None)
    # `tiger cat` can be a class beside `tiger` and `cat`, but not most such names at once.
    of_classes = [name for name in joined if pieces[name] <= alone]
    return of_classes[0] if 2 * len(of_classes) > len(joined) else None


def refuse_near_spellings(names: Sequence[str]) -> None:
    """Refuse values that differ only in the form of their letters or by a final stop, as typed ones do."""
    spellings: dict[str | None, str] = {}
    for name in names:
        twin = spellings.setdefault(canonical(normalize("NFKC", name).rstrip(".")), name)
        if canonical(twin) != canonical(name):
            raise DataError(
                f'"{twin}" and "{name}" may be one class in two spellings. Mend one of them, or if they are '
                f"two, name the classes in {spell('--classes')}."
            )


def refuse_unshared(table: Table, label: Role, predicted: Role, model: Role | None) -> None:
    """Refuse a model that never names a class of the truth. Every row counts, whatever the filter.

    Reading stops once each model so far has named one, unless other models may follow.
    """
    roles = {"label": label, "predicted": predicted} | ({"model": model} if model else {})
    truth: set[object] = set()
    answers: dict[object, set[object]] = {}
    for chunk in chunks_of(table, roles, None):
        truth.update(_values(chunk["label"]))
        rows = pl.DataFrame({"model": chunk.get("model"), "predicted": chunk["predicted"]}).unique()
        for (name,), of_model in rows.group_by("model"):
            answers.setdefault(name, set()).update(_values(of_model["predicted"]))
        if model is None and any(_share_a_class(truth, values) for values in answers.values()):
            return
    for name, values in answers.items():
        whose = f'"{predicted.name}"' if model is None else f'"{predicted.name}" of the model "{name}"'
        refuse_if_apart(label, truth, whose, values)


def refuse_if_apart(label: Role, truth: set[object], whose: str, answers: set[object]) -> None:
    """Refuse a model's classes if they have none in common with the labels."""
    if not truth or not answers or _share_a_class(truth, answers):
        return
    labels = sorted(map(str, truth))
    names = sorted(map(str, answers))
    remedy = f"Spell them alike, with an expression in {spell('--label')}."
    if all(name.lower().startswith(_DEFAULT_NAME) for name in names):
        as_named = spell_quoted("--label", f"'LABEL_' || CAST({label.sql} AS INT)")
        remedy = f"If LABEL_0 is the class 0, give {as_named}."
    raise DataError(
        f'The labels in "{label.name}" ({listing(labels, 5)}) and the classes in {whose} '
        f"({listing(names, 5)}) have no value in common, so no case could be right. {remedy} If that is "
        f"truly so, name all the classes in {spell('--classes')}."
    )


def _values(values: pl.Series) -> list[object]:
    distinct = (values.explode() if values.dtype.is_nested() else values).unique()
    return [value for value in distinct if canonical(value) is not None]


def _share_a_class(truth: set[object], answers: set[object]) -> bool:
    return not set(map(canonical, truth)).isdisjoint(map(canonical, answers))
