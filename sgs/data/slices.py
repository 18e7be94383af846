"""The columns by which a run's rows are sliced and filtered: built-in ones, and the file's own."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sgs.base.errors import InputError, suggest_name
from sgs.config.data import normalize_label
from sgs.data.classes import parse_class
from sgs.data.record import Record, is_missing, parse_id
from sgs.data.tables import normalize_column_name

TYPE, OUTLET, VAL_FILE = BUILT_IN_COLUMNS = "type", "outlet", "val_file"
FILE_PREFIX = "column:"  # Selects a column of the file that has a built-in column's name.
MAX_SLICES = 100
MAX_LISTED_VALUES = 20


def list_slice_values(records: Sequence[Record], column: str) -> list[str]:
    """Return each record's value in `column`, or "" if it has none."""
    if column == TYPE:
        return [record.fake_cls or "" for record in records]
    if column == OUTLET and OUTLET not in (records[0].slice_values or {}):
        return _parse_outlets(records)
    values = ((record.slice_values or {}).get(column, "") for record in records)
    spellings: dict[str, str] = {}  # Values that differ only in case get the first one's spelling.
    return [spellings.setdefault(normalize_label(value), value) for value in values]


def list_file_columns(columns: Collection[str]) -> list[str]:
    """Return the names in a data file of those `columns` that are read from it."""
    names = (column for column in columns if column not in (TYPE, VAL_FILE))
    return [normalize_column_name(name.removeprefix(FILE_PREFIX)) for name in names]


def name_entries(paths: Sequence[Path]) -> list[str]:
    """Return each entry's value in the column `val_file`: its file name, made unique by index."""
    counts = Counter(path.name for path in paths)
    return [p.name if counts[p.name] == 1 else f"{p.name} ({i})" for i, p in enumerate(paths)]


def add_slice_values(
    records: Sequence[Record],
    rows: Sequence[Mapping[str, Any]],
    entry_name: str,
    columns: Collection[str],
) -> list[Record]:
    """Return the `records` of one entry with their values in `columns`. `rows` are their rows."""
    values = {VAL_FILE: [entry_name] * len(records)} if VAL_FILE in columns else {}
    for column in columns:
        for name in list_file_columns([column]):
            values[column] = [_format_cell(row.get(name)) for row in rows]
    if OUTLET in values and not any(values[OUTLET]):
        values[OUTLET] = _parse_outlets(records)
    return [
        replace(record, slice_values={column: values[column][index] for column in values})
        for index, record in enumerate(records)
    ]


def check_columns(key: str, columns: Collection[str], file_columns: Collection[str]) -> None:
    """Raise InputError if a column that the config's `key` names is in no data file."""
    for column in columns:
        if column not in BUILT_IN_COLUMNS and list_file_columns([column])[0] not in file_columns:
            known = {*BUILT_IN_COLUMNS, *filter(None, file_columns)}
            raise InputError(
                f"`{key}`: no file of `val_file` has a column {column!r}. "
                + suggest_name(column, known)
            )


def match_filters(records: Sequence[Record], where: Mapping[str, Sequence[str]]) -> list[bool]:
    """Return whether each record has one of the listed values in every column of `where`."""
    matches = [True] * len(records)
    for column, listed in where.items():
        values = list(map(normalize_label, list_slice_values(records, column)))
        expected = {parse_class(v, "custom") if column == TYPE else v for v in listed}
        if absent := expected.difference(values):
            known = [value for value, _ in Counter(values).most_common(MAX_LISTED_VALUES) if value]
            hint = f"Its most frequent values are: {', '.join(known)}." if known else "It is empty."
            raise InputError(f"`where.{column}`: no row has the value {min(absent)!r}. {hint}")
        matches = [match and v in expected for match, v in zip(matches, values, strict=True)]
    if not any(matches):
        raise InputError(f"`where`: no row matches all of {', '.join(where)}.")
    return matches


def check_slice_counts(records: Sequence[Record], columns: Collection[str]) -> None:
    """Raise InputError unless each of `columns` has from 1 to MAX_SLICES distinct values."""
    for column in columns:
        if not 0 < (count := len(set(list_slice_values(records, column)) - {""})) <= MAX_SLICES:
            raise InputError(
                f"`slices`: the column {column!r} has {count:,} distinct values on these rows; a "
                f"table needs from 1 to {MAX_SLICES}."
            )


def _format_cell(cell: Any) -> str:
    return "" if is_missing(cell) else str(parse_id(cell)).encode(errors="replace").decode().strip()


def _parse_outlets(records: Sequence[Record]) -> list[str]:
    """Return each row's news outlet, or "". DGM4 names it in the path of the item's original."""
    keys = [record.news_item or index for index, record in enumerate(records)]
    outlets = {
        key: match[1]
        for key, record in zip(keys, records, strict=True)
        if record.dataset != "dgm4plus"  # Its `origin` directory names a class.
        and (match := re.search(r"(?:^|[/\\])origin[/\\]([^/\\]+)[/\\]", record.image))
    }
    return [outlets.get(key, "") for key in keys]
