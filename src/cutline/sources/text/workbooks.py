"""A sheet of a workbook as CSV, with every digit of its numbers kept."""

from collections.abc import Collection

import polars as pl

from cutline.errors import ArgumentError, DataError, first_line, listing
from cutline.observer import current_observer
from cutline.sources.files.streams import Bytes, Copy, fetched, opened
from cutline.sources.text.dialect import TOP_ROWS


def sheet_as_text(source: Bytes, name: str, sheet: str | None, expected: Collection[str]) -> Copy:
    """The named sheet, or else the only one that has cells, or a header of the `expected` names."""
    try:
        import fastexcel
    except ImportError:
        raise ArgumentError(f'{name} is a workbook, which needs: pip install "cutline[xlsx]".') from None
    try:
        with opened(fetched(source)) as stream:
            book = fastexcel.read_excel(stream.read())
        if sheet is not None and sheet not in book.sheet_names:
            raise ArgumentError(f'{name} has no sheet "{sheet}". It has: {listing(book.sheet_names)}.')
        asked = book.sheet_names if sheet is None else [sheet]
        sheets = [book.load_sheet(each, header_row=None, dtypes="string") for each in asked]
        filled = [each for each in sheets if each.height and (sheet or each.visible == "visible")]
        if (
            len(filled) > 1
            and len(headed := [s for s in filled if _has_header(s.to_polars(), expected)]) == 1
        ):
            filled = headed
            current_observer().note(f'Read only the sheet "{filled[0].name}" of {name}.')
        if len(filled) > 1:
            raise ArgumentError(
                f"{name} has several sheets: {listing(each.name for each in filled)}. "
                f'Name one, as in "{name}#{filled[0].name}".'
            )
        if not filled:
            return Copy(b"")
        numbers = book.load_sheet(filled[0].name, header_row=None, dtypes="float").to_polars()
        texts, errors = filled[0].to_arrow_with_errors()
        cells = pl.DataFrame(map(_in_full, pl.DataFrame(texts), numbers))
        for error in errors.errors if errors else ():
            cells[error.offset_position] = "#N/A" if "(NA)" in error.detail else "#ERROR!"
    except fastexcel.FastExcelError as error:
        raise DataError(f"Cannot read {name} as a workbook: {first_line(error)}.") from error
    return Copy(b"sep=,\n" + cells.write_csv(include_header=False).encode())


def _has_header(cells: pl.DataFrame, expected: Collection[str]) -> bool:
    wanted = {name.strip().casefold() for name in expected}
    rows = cells.head(TOP_ROWS).iter_rows()
    return any(len(wanted & {cell.strip().casefold() for cell in row if cell}) > 1 for row in rows)


def _in_full(text: pl.Series, number: pl.Series) -> pl.Series:
    # As text, fastexcel rounds a number to nine decimals.
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text.str.replace(r"^([\d-]{10}) 00:00:00$", "$1"))
