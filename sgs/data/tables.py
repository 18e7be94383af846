"""Read rows from JSON, JSON Lines, or a CSV as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from sgs.base.errors import InputError
from sgs.base.files import read_text
from sgs.base.limits import MAX_RECORDS, MAX_TABLE_BYTES

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
IMAGE_SUFFIX = r"\.(jpe?g|jf?if|png|webp|bmp|gif|tiff?|avif|hei[cf]|ppm)"
LocatedRow = tuple[str, Any]
"""A row's location, such as "line 3", and the row: a dict, unless JSON held something else."""


class MissingColumnsError(InputError):
    """A CSV has no header with the required columns. `found` are those of its likeliest header."""

    found: Sequence[str] = ()


def read_table(
    path: Path, columns: Collection[str], *, check_size: bool = True
) -> list[LocatedRow]:
    """Return the rows, with keys as `normalize_column_name` spells them.

    A CSV's header is the first line that has all of `columns`. Its cells stay strings, and its
    empty rows are skipped.
    """
    if check_size and path.is_file() and path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes. Split it.")
    text = read_text(path)
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    rows = _parse_json(text, path) if is_json else _parse_csv(text, path, columns)
    if is_json:
        rows = ((where, _normalize_keys(row)) for where, row in rows)
    table = list(islice(rows, MAX_RECORDS + 1))
    if len(table) > MAX_RECORDS:
        raise InputError(f"{path} is over the limit of {MAX_RECORDS:,} records. Split it.")
    return table


@lru_cache
def normalize_column_name(name: str) -> str:
    return "_".join(name.lower().split())


def _parse_json(text: str, path: Path) -> Iterator[LocatedRow]:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if text.lstrip().startswith("[") or re.match(r"\s*\{\s*\n", text):
            raise InputError(f"{path}, line {error.lineno} {_format_json_error(error)}") from error
        yield from parse_json_lines(io.StringIO(text), path)
        return
    if isinstance(document, dict):
        document = document.get("items", _get_annotations(document))
    if not isinstance(document, list):
        raise InputError(f"{path} must hold a list of records.")
    for index, row in enumerate(document):
        yield f"record {index}", row


def _get_annotations(document: dict[str, Any]) -> list[Any]:
    """Return the list under `annotations`, as in NewsCLIPpings, or else the one record."""
    annotations = document.get("annotations")
    return annotations if isinstance(annotations, list) and "image" not in document else [document]


def parse_json_lines(lines: Iterable[str], path: Path) -> Iterator[LocatedRow]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield f"line {number}", orjson.loads(line)
            except orjson.JSONDecodeError as error:
                raise InputError(f"{path}, line {number} {_format_json_error(error)}") from error


def _format_json_error(error: orjson.JSONDecodeError) -> str:
    return f"is not valid JSON at {error.doc[error.pos : error.pos + 20]!r}: {error.msg}."


def _normalize_keys(row: Any) -> Any:
    return (
        {normalize_column_name(key): value for key, value in row.items()}
        if isinstance(row, dict)
        else row
    )


def _parse_csv(text: str, path: Path, columns: Collection[str]) -> Iterator[LocatedRow]:
    delimiter, skipped = _find_header(text, path, columns)
    lines = list(islice(io.StringIO(text), skipped, None))
    quoting: Any = csv.QUOTE_NONE if _is_unquoted_tsv(lines, delimiter) else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    separator = re.escape(delimiter)
    embedded_row = re.compile(rf"(?im)(^|{separator})\S+{IMAGE_SUFFIX} *({separator}|$)")
    try:
        header = [normalize_column_name(name) for name in next(reader)]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path} has two columns named {twice[0]!r}. Remove one.")
        for cells in reader:
            where = f"line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, {where} has more cells than the header. Put quotes around any cell "
                    f"that contains {delimiter!r}."
                )
            if any("\n" in c and delimiter in c and embedded_row.search(c) for c in cells):
                raise InputError(
                    f"{path}, {where} ends a quoted cell that contains other rows. Put quotes "
                    'around any cell that starts with ", and double each " inside it.'
                )
            if (
                any(cell.strip() for cell in cells)
                and list(map(normalize_column_name, cells)) != header
            ):
                yield where, {key: cell.strip() for key, cell in zip(header, cells, strict=False)}
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: {error}.") from error


def _is_unquoted_tsv(lines: list[str], delimiter: str) -> bool:
    """Return whether each line is a whole row, which reading `"` as a quote would merge or reject.

    Tab-separated files are often written with no quoting, since captions contain no tabs.
    """
    rows = [line for line in lines if line.strip()]
    if delimiter != "\t" or len({line.count("\t") for line in rows}) > 1:
        return False
    try:
        reader = csv.reader(rows, delimiter="\t", skipinitialspace=True, strict=True)
        return any("\t" in cell for cells in reader for cell in cells)
    except csv.Error:
        return True


def _find_header(text: str, path: Path, columns: Collection[str]) -> tuple[str, int]:
    """Return the delimiter, and the number of lines above the header."""
    found: list[str] = []
    for number, line in enumerate(islice(io.StringIO(text), HEADER_SEARCH_LINES)):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = [
                normalize_column_name(cell.strip().strip('"')) for cell in line.split(delimiter)
            ]
            if set(names).issuperset(columns):
                return delimiter, number
            if sum(map(bool, found)) < 2 and sum(map(bool, names)) > sum(map(bool, found)):
                found = names  # The first line with several cells; a title has one.
    error = MissingColumnsError(
        f"{path} has no header line with the columns: {', '.join(columns)}. Its columns are: "
        f"{', '.join(filter(None, found))[:400] or 'none'}."
    )
    error.found = found
    raise error
