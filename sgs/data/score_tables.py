"""Join a table of the user's own scores to the records."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.base.errors import InputError, raise_problems
from sgs.config import TableConfig
from sgs.data.images import identify_image
from sgs.data.record import Record
from sgs.data.tables import LocatedRow, normalize_column_name, read_table


def join_scores(table: TableConfig, records: Sequence[Record]) -> NDArray[np.float64]:
    """Return one score a record, NaN for an empty cell."""
    column = normalize_column_name(table.column)
    rows = join_rows(table, read_score_rows(table), records)
    return np.array([parse_score(row[column]) for _, row in rows])


def read_score_rows(table: TableConfig) -> list[LocatedRow]:
    """Return the table's rows. Each has the join's fields, and a cell that `parse_score` reads."""
    column, problems = normalize_column_name(table.column), []
    rows = read_table(table.path, [*table.on, column])
    for where, row in rows:
        if not isinstance(row, dict) or not row.keys() >= {*table.on, column}:
            found = f" It has: {', '.join(row)[:400]}." if isinstance(row, dict) else ""
            raise InputError(
                f"{table.path}, {where} needs the fields {', '.join(table.on)} and {column}.{found}"
            )
        try:
            parse_score(row[column])
        except ValueError:
            problems.append(f"{table.path}, {where}: {str(row[column])[:40]!r} is not a score.")
    raise_problems(problems)
    return rows


def join_rows(
    table: TableConfig, rows: Sequence[LocatedRow], records: Sequence[Record]
) -> list[LocatedRow]:
    """Return the row of each record, which must match exactly one."""
    on, problems = ", ".join(table.on), []
    by_key: dict[tuple[str, ...], LocatedRow] = {}
    for where, row in rows:
        key = tuple(_format_key(name, row[name]) for name in table.on)
        if key in by_key:
            problems.append(f"{table.path}, {where}: the join is ambiguous, as {on} {key} repeats.")
        by_key[key] = where, row
    indices = range(len(records))
    row_indices = _get_row_indices(table, len(rows), records) if "row" in table.on else indices
    owners: dict[tuple[str, ...], Record] = {}
    keys = []
    for index, record in zip(row_indices, records, strict=True):
        key = tuple(_format_key(n, index if n == "row" else getattr(record, n)) for n in table.on)
        owner = owners.setdefault(key, record)
        if "id" in table.on and len(table.on) == 1 and owner is not record:
            raise InputError(
                f"{table.path}: the join on id is ambiguous, as several records have the id "
                f"{record.id!r}. Join `on: row`, or `on: [image, text]`."
            )
        if "image" in table.on and not _is_same_image(owner, record):
            raise InputError(
                f"{table.path}: the join on {on} is ambiguous, as {owner.source!s} and "
                f"{record.source!s} both have `image` {record.image!r}. Join `on: row`, or give "
                "the records paths from one `data_root`."
            )
        if key not in by_key:
            problems.append(f"{table.path} has no row with {on} {', '.join(key)}.")
        keys.append(key)
    raise_problems(problems)
    return [by_key[key] for key in keys]


def _format_key(field: str, value: Any) -> str:
    """A spreadsheet or a data frame may write an integer `row` or `id` as `3.0`."""
    text = str(value).strip()
    return re.sub(r"^(\d+)\.0+$", r"\1", text) if field in ("row", "id") else text


def _get_row_indices(table: TableConfig, table_length: int, records: Sequence[Record]) -> list[int]:
    """Return each record's `row`: its index in the data files or in the selection, by length."""
    file_length = records[0].source_row_count
    in_file, in_selection = [record.source_index for record in records], list(range(len(records)))
    if table_length == file_length == len(records) and in_file != in_selection:
        raise InputError(
            f"{table.path}: the join on row is ambiguous, as `val_file` reorders its file's "
            f"{file_length:,} records. Join `on: [image, text]`."
        )
    if table_length == file_length:
        return in_file
    if table_length == len(records):
        return in_selection
    raise InputError(
        f"{table.path} has {table_length:,} rows. A join on row needs one for each of the "
        f"{file_length:,} records in the data files, or of the {len(records):,} selected."
    )


def _is_same_image(first: Record, second: Record) -> bool:
    if first.source is second.source or first.source == second.source:
        return True
    return identify_image(first.source) == identify_image(second.source)


def parse_score(cell: Any) -> float:
    if cell is None or cell == "":
        return math.nan
    # A comma is a decimal mark, unless it could as well be separating thousands.
    if isinstance(cell, str) and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        cell = cell.replace(",", ".")
    if not isinstance(cell, int | float | str) or math.isinf(number := float(cell)):
        raise ValueError(cell)
    return number
