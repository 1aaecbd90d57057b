"""A list of scores beside a list of their names, as zero-shot pipelines and `torch.topk` write them.

Such scores are mostly sorted from the highest down, so a place in the list is no one class. The two lists
are read as one struct.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

import polars as pl

from cutline.errors import ArgumentError, listing
from cutline.expressions.lists import is_vector
from cutline.expressions.terms import COLUMN, Term, column, placeholder
from cutline.inputs.class_lists import as_lists, from_text, is_list, is_positional, struct_of
from cutline.inputs.roles import holds_floats, labelled_parts
from cutline.sources.classes import ClassList, canonical
from cutline.sources.parts import Request, Table, chunks_of
from cutline.sources.roles import Role, find_column
from cutline.spelling import spell, spell_quoted
from cutline.wording import sql_constant

_SAMPLE_ROWS = 1_000
_FEWEST_ROWS = 8  # In fewer, names may follow the top score by chance.
_BOTH = "names and scores"  # The operator of the term that makes the struct.


def is_list_of_numbers(table: Table, role: Role) -> bool:
    return is_list(role) and is_positional(table.parts[0].dtype(role))


def with_names(table: Table, scores: Role, names: Role) -> Role:
    """One role for both lists."""
    name_list = _as_list(table, names, column(placeholder(0))).cast(pl.List(pl.String))
    score_list = _as_list(table, scores, column(placeholder(1)))
    if not holds_floats(table.parts[0].dtype(scores)):
        score_list = score_list.cast(pl.List(pl.Float64))
    both = Term(_BOTH, (_term(names), _term(scores)), template=pl.struct(names=name_list, scores=score_list))
    return replace(scores, source=both, kind="natural", then=None)


def _as_list(table: Table, role: Role, stored: pl.Expr) -> pl.Expr:
    lists = from_text(stored, role) if role.kind == "text" else stored
    return lists.struct.field("values") if is_vector(table.parts[0].dtype(role)) else lists


def has_names_beside(role: Role) -> bool:
    """Whether the role comes from `with_names`."""
    return isinstance(role.source, Term) and role.source.operator == _BOTH


def _term(role: Role) -> Term:
    return Term.column(role.source) if isinstance(role.source, str) else role.source


class _Neighbours(NamedTuple):
    """The lists that could name some scores, going by the first rows. Each comes with its values there."""

    are_scores_sorted: bool
    shuffled: dict[Role, pl.Series]  # Their order differs from row to row.
    fixed: dict[Role, pl.Series]

    @classmethod
    def of(
        cls, table: Table, scores: Role, label: Role, classes: Sequence[str] | None, where: Role | None
    ) -> "_Neighbours":
        candidates = _other_lists(table, scores, label)
        if not candidates:
            return cls(False, {}, {})
        roles = {str(number): role for number, role in enumerate(candidates)} | {"scores": scores}
        if classes is None and labelled_parts(table, label).parts:
            table = labelled_parts(table, label)
            roles["label"] = label
        sample = _sample(table, roles, where)
        numbers = sample["scores"]
        known = classes or (_distinct(sample["label"]) if "label" in sample else [])
        is_sorted = _is_sorted(numbers)

        shuffled = {}
        fixed = {}
        for number, role in enumerate(candidates):
            names = sample[str(number)].cast(pl.List(pl.String))
            if not names.count() or not (names.list.n_unique() == numbers.list.len()).all():
                continue
            varies = names.drop_nulls().n_unique() > 1
            if varies and (is_sorted or (_are_classes(names, known) and not _are_guesses(names, numbers))):
                shuffled[role] = names.drop_nulls()
            elif not varies and _are_classes(names, known):
                fixed[role] = names.drop_nulls()
        return cls(is_sorted, shuffled, fixed)


def names_beside(
    table: Table, scores: Role, label: Role, classes: Sequence[str] | None, where: Role | None
) -> Role | None:
    """The list that names these scores, if the table has one. Refuses a table that leaves that in doubt."""
    is_sorted, shuffled, fixed = _Neighbours.of(table, scores, label, classes, where)
    if len(shuffled) == 1 and is_sorted:
        return next(iter(shuffled))
    if shuffled:
        raise _in_doubt(scores, list(shuffled))
    if classes is None:
        if len(fixed) > 1 or (fixed and is_sorted):
            raise _in_doubt(scores, list(fixed))
        return next(iter(fixed), None)

    place = ClassList(tuple(classes)).place
    order = list(range(len(classes)))
    contradicting = [role for role, names in fixed.items() if list(map(place, names[0])) != order]
    if contradicting:
        raise _in_doubt(scores, contradicting)
    # A list that says just what `--classes` does adds nothing, unless its order changes further down.
    return next((role for role, names in fixed.items() if _changes(table, role, names[:1], where)), None)


def _changes(table: Table, names: Role, first: pl.Series, where: Role | None) -> bool:
    chunks = chunks_of(table, {"_": names}, where)
    return any((chunk["_"].cast(first.dtype) != first).any() for chunk in chunks)


def refuse_guesses_as_names(table: Table, scores: Role, names: Role, where: Role | None) -> None:
    """Refuse a list that was given to name the scores, but only ranks them."""
    sample = _sample(table, {"scores": scores, "names": names}, where)
    lists = sample["names"].cast(pl.List(pl.String))
    varies = sample.height >= _FEWEST_ROWS and lists.list.first().drop_nulls().n_unique() > 1
    if varies and not _is_sorted(sample["scores"]) and _are_guesses(lists, sample["scores"]):
        raise ArgumentError(
            f'The lists in "{names.name}" rank the classes by "{scores.name}", whose items keep their '
            f"places. Give {spell('--score')} or {spell('--predicted')} alone."
        )


def refuse_pick_by_place(table: Table, score: Role, label: Role) -> None:
    """For two classes: refuse a list that is sorted by rank, or one item of it, as the positive's score."""
    if isinstance(score.source, Term) and score.source.operator == "item":
        items, position = score.source.operands
        if position.columns:
            return
        source = items.value if items.operator == COLUMN else items
        score = replace(score, name=score.typed.rpartition("[")[0], source=source)
    elif not any(dtype.is_nested() for dtype in _stored_types(table, score)):
        return
    lists = as_lists(table, score)
    if lists is None or not is_list_of_numbers(table, lists):
        return
    is_sorted, shuffled, _ = _Neighbours.of(table, lists, label, None, None)
    if not is_sorted or not shuffled:
        return
    names = max(shuffled, key=lambda role: SequenceMatcher(None, role.name, lists.name).ratio())
    positive = sql_constant(max(_distinct(shuffled[names]), key=str.casefold))
    by_name = f"CASE WHEN {names.name}[1] = {positive} THEN {lists.name}[1] ELSE {lists.name}[2] END"
    raise ArgumentError(
        f'The scores in "{lists.name}" are sorted by rank, and "{names.name}" seems to have their classes. '
        f"Pick the positive class by its name. If that is {positive}, give "
        f"{spell_quoted('--score', by_name)}."
    )


def _stored_types(table: Table, role: Role) -> list[pl.DataType]:
    schema = table.parts[0].schema
    columns = [find_column(schema, name) for name in role.needs()]
    return [schema[name] for name in columns if name is not None]


def _other_lists(table: Table, scores: Role, label: Role) -> list[Role]:
    """The lists of names or integers among the columns, or among the other fields of the scores' struct."""
    part = table.parts[0]
    roles = []
    if struct := struct_of(scores):
        for field in getattr(part.dtype(struct), "fields", ()):
            name = f"{scores.name.rpartition('.')[0]}.{field.name}"
            source = Term("field", (_term(struct),), field.name, from_sql=True)
            roles.append(Role("--predicted", name, source, "key"))
    in_use = {find_column(part.schema, name) for name in (*scores.needs(), *label.needs())}
    for name, dtype in part.schema.items():
        is_everywhere = all(find_column(each.schema, name) for each in table.one_per_schema)
        if name not in in_use and is_everywhere and dtype in (pl.List, pl.Array, pl.String):
            roles.append(Role("--predicted", name, name, "key"))
    lists = []
    for role in filter(None, (as_lists(table, role) for role in roles)):
        item = getattr(part.dtype(role), "inner", None)
        if item is not None and (item.is_integer() or item in (pl.String, pl.Categorical, pl.Enum)):
            lists.append(role)
    return lists


def _sample(table: Table, roles: dict[str, Role], where: Role | None) -> pl.DataFrame:
    """The first rows that have scores, with those as plain lists."""
    request = Request(roles, where)
    sample = pl.DataFrame()
    for part in table.parts_for(request):
        with part.reading():
            rows = part.select(request).head(_SAMPLE_ROWS - sample.height).collect()
        if is_vector(rows["scores"].dtype):
            rows = rows.with_columns(pl.col("scores").struct.field("values").alias("scores"))
        rows = rows.cast({"scores": pl.List(pl.Float64)}).drop_nulls("scores")
        sample = pl.concat([sample, rows], how="diagonal_relaxed")
        if sample.height >= _SAMPLE_ROWS:
            break
    return sample


def _is_sorted(lists: pl.Series) -> bool:
    return (lists == lists.list.sort(descending=True)).all() or (lists == lists.list.sort()).all()


def _distinct(values: pl.Series) -> list[str]:
    return (values.explode() if values.dtype.is_nested() else values).drop_nulls().unique().to_list()


def _are_classes(names: pl.Series, known: Sequence[str]) -> bool:
    """Whether the lists and the known classes have most of their values in common."""
    in_lists = set(map(canonical, _distinct(names)))
    classes = set(map(canonical, known))
    return 2 * len(in_lists & classes) > min(len(in_lists), len(classes))


def _are_guesses(names: pl.Series, scores: pl.Series) -> bool:
    """Whether the scores keep their places and only the names are ranked: the first then tells the top."""
    tops = pl.DataFrame({"name": names.list.first(), "place": scores.list.arg_max()})
    has_one_top = scores.list.eval(pl.element() == pl.element().max()).list.sum() == 1
    tops = tops.filter(has_one_top).drop_nulls().unique()
    return tops["name"].is_unique().all() and tops["place"].is_unique().all()


def _in_doubt(scores: Role, candidates: list[Role]) -> ArgumentError:
    names = listing(f'"{role.name}"' for role in candidates)
    return ArgumentError(
        f'The scores in "{scores.name}" may be in the order of the names in {names}. If so, say which list '
        f"names them, as in {spell_quoted('--predicted', candidates[0].name)} beside {spell('--score')}. If "
        f"each class keeps one place, {by_place_advice(scores)}"
    )


def by_place_advice(scores: Role) -> str:
    """How to say that each place in a list is one class, whatever it looks like."""
    items = spell_quoted("--score", f"{scores.sql}[1],{scores.sql}[2],…")
    return f"name the classes in {spell('--classes')} and their items as {items}."
