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
from sgs.data.table_identities import check_identities, format_key
from sgs.data.tables import LocatedRow, normalize_column_name, read_table


def join_scores(table: TableConfig, records: Sequence[Record]) -> NDArray[np.float64]:
    """Return one score a record, NaN for an empty cell."""
    column = normalize_column_name(table.column)
    rows = read_table(table.path, [*table.on, column])
    check_score_rows(table, rows)
    return np.array([parse_score(row[column]) for _, row in join_rows(table, rows, records)])


def check_score_rows(table: TableConfig, rows: Sequence[LocatedRow]) -> None:
    """Raise InputError unless each row has the join's fields and a score."""
    column, problems = normalize_column_name(table.column), []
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


def join_rows(
    table: TableConfig,
    rows: Sequence[LocatedRow],
    records: Sequence[Record],
    *,
    allow_repeats: bool = False,
) -> list[LocatedRow]:
    """Return the row of each record, which must match exactly one.

    With `allow_repeats`, records that share a key take that key's rows in order.
    """
    on, problems = ", ".join(table.on), []
    by_key: dict[tuple[str, ...], list[LocatedRow]] = {}
    for where, row in rows:
        key = tuple(format_key(name, row.get(name)) for name in table.on)
        if key in by_key and not allow_repeats:
            problems.append(f"{table.path}, {where}: the join is ambiguous, as {on} {key} repeats.")
        by_key.setdefault(key, []).append((where, row))
    indices = range(len(records))
    row_indices = _get_row_indices(table, len(rows), records) if "row" in table.on else indices
    owners: dict[tuple[str, ...], Record] = {}
    keys = []
    for index, record in zip(row_indices, records, strict=True):
        key = tuple(format_key(n, index if n == "row" else getattr(record, n)) for n in table.on)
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
    joined = [by_key[key].pop(0) if len(by_key[key]) > 1 else by_key[key][0] for key in keys]
    check_identities(table, joined, records)
    return joined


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
    identity = identify_image(first.source)
    return identity.sha256 is not None and identity == identify_image(second.source)


def parse_score(cell: Any) -> float:
    if cell is None or cell == "":
        return math.nan
    # A comma is a decimal mark, unless it could as well be separating thousands.
    if isinstance(cell, str) and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        cell = cell.replace(",", ".")
    if not isinstance(cell, int | float | str) or math.isinf(number := float(cell)):
        raise ValueError(cell)
    return number
