"""Read rows from JSON, JSON Lines, Parquet, or a CSV as spreadsheets save it, gzipped or not."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from sgs.base.errors import InputError
from sgs.base.files import decode_text, read_bytes
from sgs.base.limits import MAX_RECORDS, MAX_TABLE_BYTES, check_table_size

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".parquet", ".gz")
GZIP_SIGNATURE, PARQUET_SIGNATURE = b"\x1f\x8b", b"PAR1"
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
IMAGE_SUFFIX = r"\.(jpe?g|jf?if|png|webp|bmp|gif|tiff?|avif|hei[cf]|ppm)"
LocatedRow = tuple[str, Any]
"""A row's location, such as "line 3", and the row: a dict, unless JSON held something else."""


class MissingColumnsError(InputError):
    """A CSV has no header with the required columns. `found` lists its likeliest header."""

    found: Sequence[str] = ()


def read_table(
    path: Path, columns: Collection[str], *, check_size: bool = True
) -> list[LocatedRow]:
    """Return the rows, with keys as `normalize_column_name` spells them.

    A CSV's header is the first line that has all of `columns`. Its cells stay strings, and its
    empty rows are skipped.
    """
    if check_size and path.is_file():
        check_table_size(path, byte_count=path.stat().st_size)
    table = list(islice(_parse_content(path, columns), MAX_RECORDS + 1))
    check_table_size(path, row_count=len(table))
    return table


def remove_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _parse_content(path: Path, columns: Collection[str]) -> Iterator[LocatedRow]:
    content = read_bytes(path)
    if content.startswith(GZIP_SIGNATURE):
        content = _decompress_gzip(content, path)
    suffix = remove_gzip_suffix(path).suffix.lower()
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
    if suffix == ".parquet" or content[:4] == content[-4:] == PARQUET_SIGNATURE:
        from sgs.data.parquet import parse_parquet

        rows = _locate_rows(parse_parquet(content, path))
    elif suffix in JSON_SUFFIXES:
        rows = _parse_json(decode_text(content, path), path)
    else:
        return _parse_csv(decode_text(content, path), path, columns)
    return ((location, _normalize_keys(row)) for location, row in rows)


def _decompress_gzip(content: bytes, path: Path) -> bytes:
    """Decompress `content`, and stop as soon as the output exceeds MAX_TABLE_BYTES."""
    try:
        with gzip.open(io.BytesIO(content)) as file:
            decompressed = file.read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or truncated gzip file: {error}.") from error
    check_table_size(path, byte_count=len(decompressed))
    return decompressed


@lru_cache
def normalize_column_name(name: str) -> str:
    return "_".join(name.lower().split())


def _parse_json(text: str, path: Path) -> Iterator[LocatedRow]:
    try:
        document = _decode_json(text)
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("[") or re.match(r"\s*\{\s*\n", text):
            raise InputError(f"{path}, line {error.lineno} {_format_json_error(error)}") from error
        yield from parse_json_lines(io.StringIO(text), path)
        return
    if isinstance(document, dict):
        document = document.get("items", _get_annotations(document))
    if not isinstance(document, list):
        raise InputError(f"{path} must hold a list of records.")
    yield from _locate_rows(document)


def _locate_rows(rows: Iterable[Any]) -> Iterator[LocatedRow]:
    return ((f"record {index}", row) for index, row in enumerate(rows))


def _get_annotations(document: dict[str, Any]) -> list[Any]:
    """Return the list under `annotations`, as in NewsCLIPpings, or else the one record."""
    annotations = document.get("annotations")
    return annotations if isinstance(annotations, list) and "image" not in document else [document]


def parse_json_lines(lines: Iterable[str], path: Path) -> Iterator[LocatedRow]:
    for line_number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield f"line {line_number}", _decode_json(line)
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{path}, line {line_number} {_format_json_error(error)}"
                ) from error


def _decode_json(text: str) -> Any:
    """Parse JSON, including what Python's `json` module writes beyond the standard.

    NaN becomes None, `Infinity` a string, and an unpaired surrogate (half an emoji) a `?`.
    """
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as strict_error:
        try:
            document = json.loads(text, parse_constant=lambda name: None if name == "NaN" else name)
            return orjson.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        except json.JSONDecodeError:
            raise
        except (RecursionError, ValueError):  # Too deeply nested, or an integer is too long.
            raise strict_error from None


def _format_json_error(error: json.JSONDecodeError) -> str:
    return f"is not valid JSON at {error.doc[error.pos : error.pos + 20]!r}: {error.msg}."


def _normalize_keys(row: Any) -> Any:
    return (
        {normalize_column_name(key): value for key, value in row.items()}
        if isinstance(row, dict)
        else row
    )


def _parse_csv(text: str, path: Path, columns: Collection[str]) -> Iterator[LocatedRow]:
    delimiter, header_offset = _find_header(text, path, columns)
    lines = list(islice(io.StringIO(text), header_offset, None))
    quoting: Any = csv.QUOTE_NONE if _is_unquoted_tsv(lines, delimiter) else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    separator = re.escape(delimiter)
    embedded_row = re.compile(rf"(?im)(^|{separator})\S+{IMAGE_SUFFIX} *({separator}|$)")
    try:
        header = [normalize_column_name(name) for name in next(reader)]
        if duplicates := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path} has two columns named {duplicates[0]!r}. Remove one.")
        for cells in reader:
            location = f"line {header_offset + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, {location} has more cells than the header. Put quotes around any "
                    f"cell that contains {delimiter!r}."
                )
            if any("\n" in c and delimiter in c and embedded_row.search(c) for c in cells):
                raise InputError(
                    f"{path}, {location} ends a quoted cell that contains other rows. Put quotes "
                    'around any cell that starts with ", and double each " inside it.'
                )
            if (
                any(cell.strip() for cell in cells)
                and list(map(normalize_column_name, cells)) != header
            ):
                yield (
                    location,
                    {key: cell.strip() for key, cell in zip(header, cells, strict=False)},
                )
    except csv.Error as error:
        raise InputError(f"{path}, line {header_offset + reader.line_num}: {error}.") from error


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
    for line_index, line in enumerate(islice(io.StringIO(text), HEADER_SEARCH_LINES)):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = [
                normalize_column_name(cell.strip().strip('"')) for cell in line.split(delimiter)
            ]
            if set(names).issuperset(columns):
                return delimiter, line_index
            if sum(map(bool, found)) < 2 and sum(map(bool, names)) > sum(map(bool, found)):
                found = names  # The first line with several cells; a title has one.
    error = MissingColumnsError(
        f"{path} has no header line with the columns: {', '.join(columns)}. Its columns are: "
        f"{', '.join(filter(None, found))[:400] or 'none'}."
    )
    error.found = found
    raise error
