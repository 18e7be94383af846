"""Infer a data set's image root, and diagnose missing images."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from sgs.config.data import DataConfig, DataEntry
from sgs.config.fields import Dataset
from sgs.data.dgm4plus import find_metadata_file, has_dgm4plus_layout
from sgs.data.presets import find_visual_news, get_preset
from sgs.data.record import Record

LFS_POINTER = b"version https://git-lfs"
MAX_POINTER_BYTES = 200
MAX_LISTED_IMAGES = 5


def infer_dataset(metadata: Path) -> Dataset:
    if metadata.absolute().parts[-3:-1] == ("DGM4", "metadata"):
        return "dgm4"
    return "dgm4plus" if has_dgm4plus_layout(metadata) else "custom"


def get_dataset(entry: DataEntry, config: DataConfig) -> Dataset:
    return entry.dataset or config.dataset or infer_dataset(entry.path)


def resolve_directory(entry: DataEntry, config: DataConfig) -> DataEntry:
    """Return `entry`, with a DGM4+ directory replaced by the main record file in it."""
    if not entry.path.is_dir() or get_dataset(entry, config) != "dgm4plus":
        return entry
    return entry.model_copy(update={"path": find_metadata_file(entry.path)})


def infer_data_root(metadata: Path, dataset: Dataset = "custom") -> Path:
    if dataset == "newsclippings":
        return find_visual_news(metadata)
    parents = metadata.absolute().parents
    if infer_dataset(metadata) == "dgm4":
        return parents[2]
    return parents[1 if parents[0].name == get_preset(dataset).metadata_directory else 0]


def is_lfs_pointer(path: Path) -> bool:
    return path.stat().st_size <= MAX_POINTER_BYTES and path.read_bytes().startswith(LFS_POINTER)


def has_image_file(record: Record) -> bool:
    return not isinstance(record.source, str) or os.path.exists(record.source)  # noqa: PTH110


def check_image_files(
    metadata: Path, root: Path, located: Sequence[tuple[str, Record]], missing_hint: str = ""
) -> list[str]:
    """Return one problem for the missing images, and one for those that are Git LFS pointers."""
    missing, pointers = [], []
    for location, record in located:
        path = str(record.source)
        try:
            # os.stat, because building a Path for each of 50,000 records takes longer than this.
            if os.stat(path).st_size <= MAX_POINTER_BYTES and is_lfs_pointer(Path(path)):  # noqa: PTH116
                pointers.append(path)
        except OSError:
            missing.append((location, record))
    problems = []
    if pointers:
        problems.append(
            f"{metadata}: {len(pointers):,} images are Git LFS pointers, such as {pointers[0]}. "
            "Run `git lfs pull`."
        )
    if missing:
        examples = "".join(
            f"\n    {location}: {item.source!s}" for location, item in missing[:MAX_LISTED_IMAGES]
        )
        problems.append(
            f"{metadata}: {len(missing):,} of {len(located):,} images are missing. "
            f"{_suggest_fix(metadata, root, missing[0][1])}{missing_hint}{examples}"
        )
    return problems


def _suggest_fix(metadata: Path, root: Path, record: Record) -> str:
    """Return the likeliest reason that the image of `record` is missing, with its fix."""
    relative = Path(record.image.replace("\\", "/").lstrip("/"))
    ancestors = [*metadata.absolute().parents[:4], *root.absolute().parents[:2], Path.cwd()]
    subdirectories = [
        child for directory in (root, metadata.parent) for child in sorted(directory.glob("*/"))
    ]
    roots = [directory.resolve() for directory in (*ancestors, *subdirectories[:200])]
    if image_root := next((other for other in roots if (other / relative).is_file()), None):
        return f"They are under another root: set `data_root={image_root}`."
    for directory in (root, *roots):
        for parent in relative.parents[:-1]:
            if (archive := directory / f"{parent}.zip").is_file():
                if is_lfs_pointer(archive):
                    return f"{archive} is a Git LFS pointer: run `git lfs pull`, then unzip it."
                return f"{archive} is not unpacked yet: run `sgs prepare --dgm4 {directory}`."
    path = Path(str(record.source))
    if match := next(
        (p for p in path.parent.glob("*") if p.name.lower() == path.name.lower()), None
    ):
        return f"Check the letter case of their names: {match.name} exists."
    if match := next(path.parent.glob(f"{glob.escape(path.name)}.*"), None):
        return (
            f"Their paths lack a suffix: {match.name} exists. Set "
            f'`val_file.columns.image="{{COLUMN}}{match.suffix}"`.'
        )
    return f"Image paths start at {root}; set `data_root` if that is wrong."
