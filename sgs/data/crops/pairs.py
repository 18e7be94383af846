"""Pair foreground and background crops in the released checker's three ways."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgs.base.errors import InputError, collect_errors
from sgs.data.crops.files import ImageDirectory, assign_file_names
from sgs.data.tables import LocatedRow, read_table

SIDES = ("fg", "bg")


@dataclass(frozen=True)
class CropPair:
    """The paths of a foreground and a background crop. With an `error`, either may be None."""

    id: str
    fg: Path | None = None
    bg: Path | None = None
    error: str | None = None


def read_pairs(fg_dir: Path | None, bg_dir: Path | None, data: Path | None) -> list[CropPair]:
    """Return a pair for each row of `data`, or else for each file stem in either directory."""
    rows = read_table(data, ["id", *SIDES]) if data else []
    if any(isinstance(row, dict) and row.keys() & SIDES for _, row in rows):
        assert data is not None
        directories = (fg_dir or data.parent, bg_dir or data.parent)
        return [_parse_pair(location, row, directories) for location, row in rows]
    if data and not rows:
        raise InputError(f"{data} lists no pairs.")
    if fg_dir is None or bg_dir is None:
        raise InputError("Give --fg_dir and --bg_dir, or a --data table with columns id, fg, bg.")
    fg, bg = ImageDirectory(fg_dir), ImageDirectory(bg_dir)
    if data:
        return _find_pairs_by_id(rows, fg, bg)
    if not (stems := sorted(fg.files.keys() | bg.files.keys())):
        raise InputError(f"There are no pictures in {fg_dir} or {bg_dir}.")
    return [_find_pair(stem, stem, fg, bg) for stem in stems]


def _parse_pair(location: str, row: Any, directories: tuple[Path, Path]) -> CropPair:
    cells = row if isinstance(row, dict) else {}
    paths: list[Path | None] = []
    problems = []
    for side, directory in zip(SIDES, directories, strict=True):
        if isinstance(cell := cells.get(side), str) and cell and "\0" not in cell:
            paths.append((directory / cell.replace("\\", "/")).absolute())
        else:
            paths.append(None)
            problems.append(f"{location} has no {side} path.")
    return CropPair(_get_id(cells) or "", paths[0], paths[1], " ".join(problems) or None)


def _find_pairs_by_id(
    rows: list[LocatedRow], fg: ImageDirectory, bg: ImageDirectory
) -> list[CropPair]:
    """Find each row's pair under the file stem that `sgs make_crops` assigns to its id."""
    images = [row.get("image") if isinstance(row, dict) else None for _, row in rows]
    # As in `parse_record`, a record's id defaults to its index.
    ids = [_get_id(row) or (str(n) if images[n] else "") for n, (_, row) in enumerate(rows)]
    first_images: dict[str, Any] = {}
    pairs = []
    for (location, _), record_id, image, name in zip(
        rows, ids, images, assign_file_names(ids), strict=True
    ):
        # Fall back to the id's own file, unless it was cut from another photo with that id.
        if first_images.setdefault(record_id, image) == image and name not in fg.files:
            name = record_id
        pairs.append(
            _find_pair(record_id, name, fg, bg)
            if record_id
            else CropPair("", error=f"{location} has no id.")
        )
    return pairs


def _find_pair(identifier: str, name: str, fg: ImageDirectory, bg: ImageDirectory) -> CropPair:
    problems: list[str] = []
    paths: list[Path | None] = [None, None]
    for index, directory in enumerate((fg, bg)):
        with collect_errors(problems):
            paths[index] = directory.find(name)
    return CropPair(identifier, paths[0], paths[1], " ".join(problems) or None)


def _get_id(row: Any) -> str | None:
    value = row.get("id") if isinstance(row, dict) else row
    return str(value) if isinstance(value, str | int | float) else None
