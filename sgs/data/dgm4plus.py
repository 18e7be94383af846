"""Find the files of DGM4+, and count their rows against the published class sizes.

Its author stores the `origin` rows in a second file, whose image paths start at `origin/`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from sgs.base.errors import InputError
from sgs.data.tables import TABLE_SUFFIXES, LocatedRow

METADATA_NAMES = ("metadata.json", "metadata.jsonl")  # The author's two have the same rows.
ORIGIN_FILE = Path("origin/donedata/DGM4AI_Origin.json")
ORIGIN, TEXT_TYPES = "origin", ("text_swap", "text_attribute")
EXPECTED_COUNTS = {ORIGIN: 2000, "text_swap": 1500, "text_attribute": 1500}
ATTRIBUTE_WORD_OFFSET = 1
"""An edited word's index in a `text_attribute` caption, minus the index in `fake_text_pos`."""


def has_dgm4plus_layout(path: Path) -> bool:
    """Return whether `path` is a record file of the author's layout, or a directory with them."""
    if path.is_dir():
        return any(map(find_origin_file, _list_metadata_files(path)))
    return path.name == ORIGIN_FILE.name or find_origin_file(path) is not None


def find_metadata_file(directory: Path) -> Path:
    """Return the main record file in `directory` or in one of its subdirectories."""
    candidates = _list_metadata_files(directory) or [
        path for path in sorted(directory.glob("[!.]*")) if path.suffix.lower() in TABLE_SUFFIXES
    ]
    if len(candidates) != 1:
        raise InputError(
            f"Expected one {METADATA_NAMES[0]} of DGM4+ in {directory} or a subdirectory; found "
            f"{', '.join(map(str, candidates[:5])) or 'none'}. Set the path to the record file."
        )
    return candidates[0]


def find_origin_file(metadata: Path) -> Path | None:
    """Return the file of `origin` rows that belongs to `metadata`, if there is one."""
    path = metadata.parent / ORIGIN_FILE
    return path if metadata.name in METADATA_NAMES and path.is_file() else None


def select_new_origin_rows(
    origin_rows: list[LocatedRow], main_rows: Sequence[LocatedRow]
) -> list[LocatedRow]:
    """Return `origin_rows`, or no rows if `main_rows` were merged with them already."""
    main_names, names = (
        {get_file_name(row.get("image")) for _, row in rows if isinstance(row, dict)}
        for rows in (main_rows, origin_rows)
    )
    return [] if names & main_names else origin_rows


def get_file_name(image: object) -> str:
    return PureWindowsPath(str(image)).name


def get_caption_class(fake_cls: str) -> str:
    """Return the DGM4+ class of a canonical `fake_cls`: its text type, or `origin`."""
    return next((name for name in TEXT_TYPES if name in fake_cls), ORIGIN)


def describe_class_counts(classes: Iterable[str | None]) -> str:
    """Return a note that compares the files' canonical `fake_cls` values with EXPECTED_COUNTS."""
    counts = Counter(get_caption_class(name) if name else None for name in classes)
    parts = [f"{counts[name]:,} of {size:,} `{name}`" for name, size in EXPECTED_COUNTS.items()]
    parts += [f"{counts[None]:,} unlabelled"] if counts[None] else []
    if dict(counts) == EXPECTED_COUNTS:
        return f"The DGM4+ files are complete: {', '.join(parts)} rows."
    hint = f" The `origin` rows are in {ORIGIN_FILE.as_posix()}, beside {METADATA_NAMES[0]}."
    note = f"The DGM4+ files differ from the published set: {', '.join(parts)} rows."
    return note if counts[ORIGIN] or counts[None] else note + hint


def _list_metadata_files(directory: Path) -> list[Path]:
    patterns = (prefix + name for prefix in ("", "*/") for name in METADATA_NAMES)
    return next(filter(None, (sorted(directory.glob(pattern)) for pattern in patterns)), [])
