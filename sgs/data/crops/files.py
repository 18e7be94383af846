"""Name and find crop files, and read and write their manifest."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sgs.base.errors import InputError
from sgs.base.files import write_text
from sgs.data.images import identify_image, list_images
from sgs.data.record import Record
from sgs.data.tables import read_table

MANIFEST = "crops.json"
MANIFEST_VERSION = 1
MAX_NAME_BYTES = 200


def assign_file_names(ids: Sequence[str]) -> list[str]:
    """Return a distinct, path-safe file stem for each id: `7`, then `7_2` for its first repeat."""
    stems = [_sanitize_name(identifier) for identifier in ids]
    # Ids that are valid names are kept. Case is ignored, as some file systems ignore it.
    reserved = {
        name.casefold() for name, record_id in zip(stems, ids, strict=True) if name == record_id
    }
    used_names: set[str] = set()
    repeat_counts: Counter[str] = Counter()
    names = []
    for stem, record_id in zip(stems, ids, strict=True):
        name = stem
        while name.casefold() in used_names or (name != record_id and name.casefold() in reserved):
            repeat_counts[stem] += 1
            name = f"{stem}_{repeat_counts[stem] + 1}"
        used_names.add(name.casefold())
        names.append(name)
    return names


def _sanitize_name(identifier: str) -> str:
    name = re.sub(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|]', "_", identifier)
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "_"


class ImageDirectory:
    """A directory's images by stem. A stem is never used as a path or a pattern."""

    def __init__(self, path: Path, *, nested: bool = False) -> None:
        if not path.is_dir():
            raise InputError(f"There is no directory {path}.")
        self.path = path = path.absolute()
        self.files: dict[str, list[Path]] = {}
        for file in list_images(path, nested=nested):
            name = file.relative_to(path).as_posix() if nested else file.name
            self.files.setdefault(name.removesuffix(file.suffix), []).append(file)

    def find(self, name: str) -> Path:
        files = self.files.get(name, [])
        if not files:
            raise InputError(f"{self.path} has no picture named {name!r}.")
        if len(files) > 1:
            file_names = " and ".join(sorted(file.name for file in files))
            raise InputError(f"{self.path} has both {file_names}; remove one.")
        return files[0]


class ManifestEntry(NamedTuple):
    """The image that a crop was cut from. Its hash is optional in the file."""

    image: str
    sha256: str | None

    def matches(self, other: "ManifestEntry") -> bool:
        hashes = {self.sha256, other.sha256} - {None}
        return self.image == other.image and len(hashes) < 2


def create_manifest_entry(record: Record) -> ManifestEntry:
    return ManifestEntry(record.image, identify_image(record.source).sha256)


def read_manifest(path: Path) -> dict[str, ManifestEntry]:
    """Return the entries by file stem."""
    try:
        ((_, document),) = read_table(path, [])
        if document["version"] == MANIFEST_VERSION:
            images, hashes = dict(document["images"]), dict(document.get("sha256", {}))
            return {name: ManifestEntry(images[name], hashes.get(name)) for name in images}
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} is not a version {MANIFEST_VERSION} manifest of `sgs make_crops`.")


def write_manifest(path: Path, entries: Mapping[str, ManifestEntry]) -> None:
    document = {
        "version": MANIFEST_VERSION,
        "images": {name: entry.image for name, entry in entries.items()},
        "sha256": {name: entry.sha256 for name, entry in entries.items()},
    }
    write_text(path, json.dumps(document, indent=1) + "\n")
