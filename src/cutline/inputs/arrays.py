"""A dict of columns becomes a frame. A column is a list, a Series, or anything with `__array__`."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import as_list
from cutline.inputs.class_columns import named_classes, sum_tolerance
from cutline.observer import current_observer
from cutline.sources.arrays import to_polars
from cutline.sources.classes import Classes, canonical, class_name
from cutline.spelling import spell


def is_array(values: object) -> bool:
    """Whether it holds a value for each row, and is no single value, name or expression."""
    if isinstance(values, list | tuple | range | pl.Series):
        return True
    return hasattr(values, "__array__") and not isinstance(values, pl.Expr) and getattr(values, "ndim", 1) > 0


def frame_of(arrays: Mapping[Any, Any], options: Mapping[str, Any]) -> pl.DataFrame:
    """Rows are matched by position. `options` are those of `Predictions`, which name the scores."""
    convert = _column_or_matrix if options.get("classes") is None else _column_of_lists
    columns = {str(name): convert(str(name), values) for name, values in arrays.items()}
    if len({len(values) for values in columns.values()}) > 1:
        lengths = listing(f'"{name}" has {len(values):,}' for name, values in columns.items())
        raise ArgumentError(f"The arrays differ in length: {lengths}. Each needs one value for each row.")
    _warn_of_indexes(arrays)

    scores = [name for name in as_list(options.get("score")) or ["score"] if isinstance(name, str)]
    matrices = {name: values for name, values in columns.items() if isinstance(values, np.ndarray)}
    for name, matrix in matrices.items():
        if name not in scores:
            raise ArgumentError(
                f'"{name}" is a matrix of shape {matrix.shape}, but must have one value for each row. '
                "Pick a column of it, as in values[:, 1]."
            )
    label = options.get("label")
    labels = columns.get(label) if isinstance(label, str) else None
    for name, matrix in matrices.items():
        columns[name] = _positive_column(name, matrix, labels, Classes(options.get("positive")).positive)
    return pl.DataFrame(list(columns.values()))


def _column_or_matrix(name: str, values: Any) -> pl.Series | np.ndarray:
    if not is_array(values):
        raise ArgumentError(f'"{name}" is {type(values).__name__}, but must be a list, array or Series.')
    if isinstance(values, pl.Series) and values.dtype not in (pl.List, pl.Array):
        return values.alias(name)
    try:
        values = _for_arrow(values)
        if isinstance(values, np.ndarray) and values.ndim > 1:
            if values.shape[1:] != (1,):
                return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values
            values = values[:, 0]
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
        return to_polars(pa.table({name: values})).to_series()
    except (pa.ArrowException, ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise ArgumentError(f'Cannot make one column of "{name}": {first_line(error)}.') from None


def _for_arrow(values: Any) -> Any:
    """A column in a form that pyarrow takes. Rows of several values become a numpy matrix."""
    if isinstance(values, pl.Series):
        values = values.to_list() if values.dtype == pl.List else values.to_numpy()
    if isinstance(values, list | tuple):
        # Plain values do not go through numpy, which would turn a NaN among texts into "nan".
        return np.array([np.asarray(row) for row in values]) if _is_list_of_rows(values) else values
    if (
        isinstance(values, pa.Array | pa.ChunkedArray)
        or _is_pandas_column(values)
        or np.ma.isMaskedArray(values)
    ):
        return values
    return np.asarray(values)


def _is_list_of_rows(values: object) -> bool:
    """Whether it is a list of lists, arrays or tensors."""
    if not isinstance(values, list | tuple) or not values:
        return False
    row = values[0]
    return isinstance(row, list | tuple) or (hasattr(row, "__array__") and not isinstance(row, np.generic))


def _is_pandas_column(values: object) -> bool:
    return type(values).__module__.partition(".")[0] == "pandas" and getattr(values, "ndim", 0) == 1


def _warn_of_indexes(arrays: Mapping[Any, Any]) -> None:
    indexes = {}
    for name, values in arrays.items():
        if hasattr(getattr(values, "index", None), "equals"):
            indexes[name] = values.index
    for (first_name, first), (second_name, second) in combinations(indexes.items(), 2):
        if not first.equals(second) and first.isin(second).all() and second.isin(first).all():
            current_observer().warn(
                f'"{first_name}" and "{second_name}" have the same pandas index in different orders. Rows '
                "are matched by position. To match them by index, reindex one like the other."
            )
            return


def _sorted_values(labels: Any) -> list[Any]:
    """The distinct labels that are not missing."""
    return sorted(value for value in labels.unique().to_list() if canonical(value) is not None)


# Two classes


def _positive_column(name: str, matrix: np.ndarray, labels: Any, positive: str | None) -> pl.Series:
    """Of `predict_proba`'s two columns, which are in the order of the sorted classes."""
    if matrix.shape[1:] != (2,):
        raise ArgumentError(
            f'"{name}" is a matrix of shape {matrix.shape}, but must have one score for each row, or the two '
            f"columns of predict_proba. For many classes, give {spell('--classes')}."
        )
    if matrix.dtype.kind not in "biuf" or (abs(matrix.sum(axis=1, dtype=float) - 1) > sum_tolerance(2)).any():
        raise ArgumentError(
            f'The two columns of "{name}" do not add up to 1, so they are not from predict_proba. Give one '
            "score for each row, such as the difference of two logits, or a dict of models."
        )
    place = None if labels is None else _place_of_positive(labels, positive)
    if place is None:
        raise ArgumentError(
            f'The labels do not show which column of "{name}" is the positive class. Give only that one.'
        )
    return pl.Series(name, np.ascontiguousarray(matrix[:, place]))


def _place_of_positive(labels: Any, positive: str | None) -> int | None:
    """Labels with a third class, or with two that are not positive, are refused when they are read."""
    classes = list(dict.fromkeys(canonical(value) for value in _sorted_values(labels)))
    if len(classes) == 2:
        return 0 if classes[0] == positive else 1
    if len(classes) > 2 or {*classes, positive} in ({"1"}, {"0", "1"}, {"-1", "1"}):
        return 1 if positive == "1" else 0
    return None


# Many classes


def _column_of_lists(name: str, values: Any) -> pl.Series:
    """A matrix becomes a column of lists, as do sets or lists of tags. A plain column stays one."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _holds_tags(values):
        lists = [None if tags is None else [class_name(tag) for tag in tags] for tags in values]
        return pl.Series(name, lists, pl.List(pl.String))
    matrix = _column_or_matrix(name, values)
    if isinstance(matrix, pl.Series):
        return matrix
    if matrix.ndim != 2:
        raise ArgumentError(f'"{name}" has the shape {matrix.shape}, but must be cases × classes.')
    indicator_kinds = "iuf" if name in ("label", "predicted") else "iu"
    is_indicator = matrix.dtype.kind in indicator_kinds and np.isin(matrix, (0, 1)).all()
    return pl.Series(name, np.ascontiguousarray(matrix, bool if is_indicator else None))


def _holds_tags(values: Any) -> bool:
    """Whether the values are sets, collections of several sizes, or several names each."""
    if not is_array(values) or getattr(values, "ndim", 1) != 1 or not np.iterable(values):
        return False
    first = next((row for row in values if row is not None), None)
    if isinstance(first, set | frozenset):
        return True
    if not isinstance(first, list | tuple | np.ndarray | pl.Series) or getattr(first, "ndim", 1) != 1:
        return False
    is_ragged = any(row is None or len(row) != len(first) for row in values)
    return is_ragged or (len(first) > 1 and all(isinstance(tag, str) for tag in first))


def in_class_order(
    label: Any, models: Mapping[str, Any], classes: Any, *, is_hard: bool
) -> tuple[Any, Any, dict[str, Any]]:
    """The classes, if the arrays have many; and the arrays, with a DataFrame's columns in that order."""
    if hasattr(label, "toarray"):  # A sparse matrix.
        label = label.toarray()
    if classes is None or (isinstance(classes, str) and named_classes(classes) is None):
        classes = _classes_of_arrays(label, models, classes, are_guesses=is_hard)
    names = None if classes is None else named_classes(classes)

    def ordered(values: Any) -> Any:
        headings = _headings(values)
        if not names or set(headings) != set(names):
            return values
        return np.asarray(values)[:, [headings.index(name) for name in names]]

    return classes, ordered(label), {name: ordered(values) for name, values in models.items()}


def _classes_of_arrays(
    label: Any, models: Mapping[str, Any], classes: str | None, *, are_guesses: bool
) -> Any:
    """The classes that the arrays' shapes imply. `classes` is None or `all`, and stays if they imply none."""
    shapes = [_shape(values) for values in models.values()]
    width = max((shape[1] for shape in shapes if len(shape) == 2), default=0)
    if _holds_tags(label):
        tags = sorted({tag for row in label if row is not None for tag in row})  # As in MultiLabelBinarizer.
        return tags if len(tags) == width else "all"
    label_shape = _shape(label)
    if len(label_shape) == 2 and label_shape[1] > 1:
        return _headings(label) or list(range(label_shape[1]))
    if width > 1 and are_guesses:
        return "all"
    if width > 2 or (width == 2 and classes is not None):
        return _classes_of_columns(label, models, width)
    return classes


def _classes_of_columns(label: Any, models: Mapping[str, Any], width: int) -> list[Any]:
    """As in `predict_proba`, unless the scores are a DataFrame with a column named for each label."""
    values = _sorted_values(pl.Series(_column_or_matrix("label", label)))
    headings = _headings(next(iter(models.values())))
    if headings and {class_name(value) for value in values} <= set(headings):
        return headings
    if len(values) == width:
        return values
    if len(values) > 2 and values[0] == 0 and set(values) < set(range(width)):
        return list(range(width))
    raise ArgumentError(
        f"The scores have {width:,} columns, and the labels have {len(values):,} classes. Say which class "
        "each column is for, as in classes=model.classes_."
    )


def _shape(values: Any) -> tuple[int, ...]:
    if isinstance(values, pl.Series) and values.dtype.is_nested() and len(values):
        return len(values), 0 if values[0] is None else len(values[0])
    if _is_list_of_rows(values):
        return len(values), *np.shape(values[0])
    return tuple(getattr(values, "shape", ()))


def _headings(values: Any) -> list[str]:
    """A DataFrame's columns, as the names of classes."""
    return [class_name(column) for column in getattr(values, "columns", ())]
