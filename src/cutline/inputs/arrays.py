"""A dict of columns becomes a frame. A column is a list, a Series, or anything with `__array__`."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import as_list
from cutline.inputs.classes.names import named_classes, sum_tolerance
from cutline.observer import current_observer
from cutline.sources.classes import Classes, canonical, class_name
from cutline.sources.schemas import to_polars


def is_array(values: object) -> bool:
    """Whether it holds a value for each row, and is no single value, name or expression."""
    if isinstance(values, list | tuple | range | pl.Series):
        return True
    return hasattr(values, "__array__") and not isinstance(values, pl.Expr) and getattr(values, "ndim", 1) > 0


def frame_of(columns: Mapping[Any, Any], given: Mapping[str, Any]) -> pl.DataFrame:
    """Rows are matched by position. `given` are the options of `Predictions`, which name the scores."""
    convert = _converted if given.get("classes") is None else _with_classes
    found = {str(name): convert(str(name), values) for name, values in columns.items()}
    if len({len(values) for values in found.values()}) > 1:
        lengths = listing(f'"{name}" has {len(values):,}' for name, values in found.items())
        raise ArgumentError(f"The arrays differ in length: {lengths}. Each needs one value for each row.")
    _warn_of_indexes(columns)
    scores = [name for name in as_list(given.get("score")) or ["score"] if isinstance(name, str)]
    for name, values in found.items():
        if isinstance(values, np.ndarray) and name not in scores:
            raise ArgumentError(
                f'"{name}" is a matrix of shape {values.shape}, but must have one value for each row. '
                "Pick a column of it, as in values[:, 1]."
            )
    return pl.DataFrame(
        [
            values if isinstance(values, pl.Series) else _positive_column(name, values, found, given)
            for name, values in found.items()
        ]
    )


def _converted(name: str, values: Any) -> pl.Series | np.ndarray:
    """A column, or else a matrix."""
    if not is_array(values):
        raise ArgumentError(f'"{name}" is {type(values).__name__}, but must be a list, array or Series.')
    try:
        if isinstance(values, pl.Series) and values.dtype not in (pl.List, pl.Array):
            return values.alias(name)
        if isinstance(values, pl.Series):
            values = values.to_list() if values.dtype == pl.List else values.to_numpy()
        if isinstance(values, list | tuple):
            # Plain values do not go through numpy, which would turn a NaN among texts into "nan".
            if values and _is_array_or_tensor(values[0]):
                values = np.array([np.asarray(item) for item in values])
        elif not isinstance(values, pa.Array | pa.ChunkedArray) and not _is_pandas_column(values):
            values = values if np.ma.isMaskedArray(values) else np.asarray(values)
        if isinstance(values, np.ndarray) and values.ndim > 1:
            if values.shape[1:] != (1,):
                return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values
            values = values[:, 0]
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
        return to_polars(pa.table({name: values})).to_series()
    except (pa.ArrowException, ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise ArgumentError(f'Cannot make one column of "{name}": {first_line(error)}.') from None


def _with_classes(name: str, values: Any) -> pl.Series:
    """A matrix becomes a column of lists, as do sets or lists of tags."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _holds_tags(values):
        return pl.Series(
            name,
            [None if tags is None else list(map(class_name, tags)) for tags in values],
            pl.List(pl.String),
        )
    if isinstance(found := _converted(name, values), pl.Series):
        return found
    if found.ndim != 2:
        raise ArgumentError(f'"{name}" has the shape {found.shape}, but must be cases × classes.')
    is_indicator = found.dtype.kind in "iu" or name in ("label", "predicted")
    is_indicator = is_indicator and found.dtype.kind in "iuf" and bool(np.isin(found, (0, 1)).all())
    return pl.Series(name, np.ascontiguousarray(found, bool if is_indicator else None))


def _holds_tags(values: Any) -> bool:
    """Whether the values are sets, collections of several sizes, or several names each."""
    is_column = is_array(values) and getattr(values, "ndim", 1) == 1
    first = (
        next((item for item in values if item is not None), None)
        if is_column and np.iterable(values)
        else None
    )
    if (
        not isinstance(first, list | tuple | set | frozenset | np.ndarray | pl.Series)
        or getattr(first, "ndim", 1) != 1
    ):
        return False
    is_ragged = any(item is None or len(item) != len(first) for item in values)
    is_named = len(first) > 1 and all(isinstance(tag, str) for tag in first)
    return is_ragged or is_named or isinstance(first, set | frozenset)


def in_class_order(label: Any, models: Mapping[str, Any], classes: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The classes, if the arrays have many; and the arrays, with a DataFrame's columns in that order."""
    label = label.toarray() if hasattr(label, "toarray") else label
    width = max((shape[1] for shape in map(_shape, models.values()) if len(shape) == 2), default=0)
    is_unnamed = classes is None or (isinstance(classes, str) and named_classes(classes) is None)
    if _holds_tags(label):
        tags = sorted({tag for own in label if own is not None for tag in own})  # As in MultiLabelBinarizer.
        classes = classes if not is_unnamed else tags if len(tags) == width else "all"
    elif is_unnamed and len(shape := _shape(label)) == 2 and shape[1] > 1:
        classes = _headings(label) or list(range(shape[1]))
    elif is_unnamed and width > (2 if classes is None else 1):
        classes = _sorted_classes(label, models, width)
    names = None if classes is None else named_classes(classes)

    def ordered(values: Any) -> Any:
        own = _headings(values)
        return (
            np.asarray(values)[:, list(map(own.index, names))] if names and set(own) == set(names) else values
        )

    return classes, ordered(label), {name: ordered(values) for name, values in models.items()}


def _shape(values: Any) -> tuple[int, ...]:
    if isinstance(values, pl.Series) and values.dtype.is_nested() and len(values):
        return len(values), len(values[0] if values[0] is not None else ())
    if isinstance(values, list | tuple) and values and _is_array_or_tensor(values[0]):
        return len(values), *np.shape(values[0])
    return tuple(getattr(values, "shape", ()))


def _headings(values: Any) -> list[str]:
    return list(map(class_name, getattr(values, "columns", ())))


def _sorted_classes(label: Any, models: Mapping[str, Any], width: int) -> list[Any]:
    """As in `predict_proba`, unless the scores are a DataFrame with a column named for each label."""
    values = pl.Series(_converted("label", label)).unique().drop_nulls().to_list()
    names = sorted(value for value in values if canonical(value) is not None)
    headings = _headings(next(iter(models.values())))
    if headings and set(map(class_name, names)) <= set(headings):
        return headings
    if len(names) == width:
        return names
    if len(names) > 2 and names[0] == 0 and set(names) < set(range(width)):
        return list(range(width))
    raise ArgumentError(
        f"The scores have {width:,} columns, and the labels have {len(names):,} classes. Say which class "
        "each column is for, as in classes=model.classes_."
    )


def _is_array_or_tensor(item: object) -> bool:
    return isinstance(item, list | tuple) or (hasattr(item, "__array__") and not isinstance(item, np.generic))


def _is_pandas_column(values: object) -> bool:
    return type(values).__module__.partition(".")[0] == "pandas" and getattr(values, "ndim", 0) == 1


def _warn_of_indexes(columns: Mapping[Any, Any]) -> None:
    indexes = {name: v.index for name, v in columns.items() if hasattr(getattr(v, "index", None), "equals")}
    for (name, own), (other, theirs) in combinations(indexes.items(), 2):
        if not own.equals(theirs) and own.isin(theirs).all() and theirs.isin(own).all():
            current_observer().warn(
                f'"{name}" and "{other}" have the same pandas index in different orders. Rows are matched by '
                "position. To match them by index, reindex one like the other."
            )
            return


def _positive_column(
    name: str, matrix: np.ndarray, columns: Mapping[str, Any], given: Mapping[str, Any]
) -> pl.Series:
    """Of `predict_proba`'s two columns, which are in the order of the sorted classes."""
    if matrix.shape[1:] != (2,):
        raise ArgumentError(
            f'"{name}" is a matrix of shape {matrix.shape}, but must have one score for each row, or the two '
            "columns of predict_proba. For many classes, give --classes."
        )
    if matrix.dtype.kind not in "biuf" or (abs(matrix.sum(axis=1, dtype=float) - 1) > sum_tolerance(2)).any():
        raise ArgumentError(
            f'The two columns of "{name}" do not add up to 1, so they are not from predict_proba. Give one '
            "score for each row, such as the difference of two logits, or a dict of models."
        )
    label, positive = given.get("label"), Classes(given.get("positive")).positive
    labels = columns.get(label) if isinstance(label, str) else None
    values = [] if labels is None else labels.unique().to_list()
    classes = list(dict.fromkeys(map(canonical, sorted(v for v in values if canonical(v) is not None))))
    if len(classes) == 2:
        # If the positive class is neither of them, the labels are refused when they are read.
        place = int(classes[0] != positive)
    elif labels is not None and (
        len(classes) > 2 or {*classes, positive} in ({"1"}, {"0", "1"}, {"-1", "1"})
    ):
        place = int(positive == "1")
    else:
        raise ArgumentError(
            f'The labels do not show which column of "{name}" is the positive class. Give only that one.'
        )
    return pl.Series(name, np.ascontiguousarray(matrix[:, place]))
