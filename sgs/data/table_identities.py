"""Check that the rows joined to records describe those records."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from sgs.base.errors import InputError
from sgs.base.files import map_files
from sgs.config import TableConfig
from sgs.data.images import identify_image
from sgs.data.record import Record
from sgs.data.tables import LocatedRow

MIN_CUT_WORDS = 20  # A shorter start of a caption could be another caption.


def check_identities(
    table: TableConfig, rows: Sequence[LocatedRow], records: Sequence[Record]
) -> None:
    """Raise InputError if a row's `id`, `text`, `image` or `image_sha256` is not its record's."""
    mismatches = list(_find_mismatches(rows, records))
    if mismatches:
        index, field, expected = mismatches[0]
        location, row = rows[index]
        raise InputError(
            f"{table.path}, {location} has the {field} {str(row[field])[:80]!r}, but the join on "
            f"{', '.join(table.on)} matches it to a record with {expected[:80]!r}. "
            f"{len(mismatches):,} of {len(rows):,} rows differ. If the order has changed, join "
            f"`on: [image, text]`. If the column `{field}` means something else, rename it."
        )


def format_key(field: str, value: Any) -> str:
    """Return a cell as NFC text. A spreadsheet may write an integer `row` or `id` as `3.0`."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    return re.sub(r"^(\d+)\.0+$", r"\1", text) if field in ("row", "id") else text


def _find_mismatches(
    rows: Sequence[LocatedRow], records: Sequence[Record]
) -> Iterator[tuple[int, str, str]]:
    """Yield the index of each row that differs, its first such field, and the record's value."""
    has_hashes = any(row.get("image_sha256") for _, row in rows)
    sources = [record.source for record in records] if has_hashes else []
    hashes = [identity.sha256 for identity in map_files(identify_image, sources)]
    for index, ((_, row), record) in enumerate(zip(rows, records, strict=True)):
        checks: dict[str, tuple[str, Callable[[str, str], bool]]] = {}
        if record.has_id:
            checks["id"] = format_key("id", record.id), _is_same_id
        checks["text"] = checks["caption"] = record.text, _is_same_caption
        # The content identifies an image that has been moved or renamed.
        if row.get("image_sha256") and (content_hash := hashes[index]):
            checks["image_sha256"] = content_hash, str.__eq__
        else:
            checks["image"] = record.image, _is_same_path
        for field, (expected, is_same) in checks.items():
            cell = format_key(field, row.get(field))
            if cell and cell != expected and not is_same(cell, format_key(field, expected)):
                yield index, field, expected
                break


def _is_same_id(first: str, second: str) -> bool:
    """A spreadsheet drops the leading zeros of a number."""
    return first.lstrip("0") == second.lstrip("0")


def _is_same_caption(cell: str, caption: str) -> bool:
    """A detector's own code may save the caption lower-cased, without punctuation, and cut."""
    start, whole = (re.sub(r"[\W_]", "", text.casefold()) for text in (cell, caption))
    return start == whole or (len(cell.split()) >= MIN_CUT_WORDS and whole.startswith(start))


def _is_same_path(first: str, second: str) -> bool:
    """Return whether one path ends with the other, so that their roots may differ."""
    paths = [PureWindowsPath(path) for path in (first, second)]
    if not all(path.suffix for path in paths):
        paths = [path.parent / path.stem for path in paths]
    parts = ([part for part in path.parts if part not in (path.anchor, "..")] for path in paths)
    return all(a.lower() == b.lower() for a, b in zip(*map(reversed, parts), strict=False))
