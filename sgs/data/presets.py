"""The layouts of related data sets, as their authors distribute them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sgs.base.errors import InputError
from sgs.config.fields import Dataset
from sgs.data.dgm4plus import ORIGIN_FILE
from sgs.data.tables import LocatedRow, read_table

VISUAL_NEWS_INDEX = "data.json"
VISUAL_NEWS_DIRECTORIES = ("visual_news/origin", "visualnews/origin", "VisualNews/origin")


@dataclass(frozen=True)
class Preset:
    """Defaults for a `val_file` entry, whose own `columns` and `labels` take precedence."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    signature: frozenset[str] = frozenset()  # Fields that identify the preset in a hint.
    metadata_directory: str | None = None  # The metadata's directory under the image root.
    expand_rows: Callable[[list[LocatedRow], Path], list[LocatedRow]] | None = None


def find_visual_news(metadata: Path) -> Path:
    """Return VisualNews' `origin` directory, which NewsCLIPpings keeps beside its own."""
    for parent in metadata.absolute().parents[:4]:
        for name in VISUAL_NEWS_DIRECTORIES:
            if (parent / name / VISUAL_NEWS_INDEX).is_file():
                return parent / name
    raise InputError(
        f"{metadata}: NewsCLIPpings takes its captions and images from VisualNews. Set "
        f"`data_root` to VisualNews' `origin` directory, which contains {VISUAL_NEWS_INDEX}."
    )


def _join_visual_news(rows: list[LocatedRow], root: Path) -> list[LocatedRow]:
    """Add the caption of each row's `id`, and the image of its `image_id`."""
    index = root / VISUAL_NEWS_INDEX
    entries = {
        str(entry.get("id")): entry
        for _, entry in read_table(index, [], check_size=False)
        if isinstance(entry, dict)
    }

    def get_required_field(location: str, row: Any, key: str, name: str) -> Any:
        identifier = row.get(key) if isinstance(row, dict) else None
        if name not in (entry := entries.get(str(identifier), {})):
            raise InputError(
                f"{index} has no entry with `{name}` for the `{key}` {identifier!r} of "
                f"NewsCLIPpings' {location}."
            )
        return entry[name]

    joined = []
    for location, row in rows:
        text = get_required_field(location, row, "id", "caption")
        image = get_required_field(location, row, "image_id", "image_path")
        joined.append((location, {**row, "text": text, "image": image}))
    return joined


def _add_verite_ids(rows: list[LocatedRow], _: Path) -> list[LocatedRow]:
    """Set each `id` to the fact check's number, as in `true_7.jpg` and `false_7.jpg`."""

    def add_id(row: Any) -> Any:
        path = row.get("image_path") if isinstance(row, dict) else None
        match = re.search(r"(?:true|false)_(\d+)\.\w+$", str(path))
        return {"id": int(match[1]), **row} if match else row

    return [(location, add_id(row)) for location, row in rows]


def _expand_cosmos_rows(rows: list[LocatedRow], _: Path) -> list[LocatedRow]:
    """Expand each train or val row into one unlabelled row for each caption in `articles`."""
    expanded: list[LocatedRow] = []
    for location, row in rows:
        if not isinstance(row, dict):
            expanded.append((location, row))
        elif isinstance(articles := row.get("articles"), list):
            captions = (a.get("caption") if isinstance(a, dict) else a for a in articles)
            unlabelled = {**row, "context_label": None}
            expanded += [(location, {**unlabelled, "caption1": caption}) for caption in captions]
        else:
            # Its README calls the field `label`; its code reads `context_label`.
            expanded.append((location, {"context_label": row.get("label"), **row}))
    return expanded


PRESETS: Mapping[Dataset, Preset] = {
    "verite": Preset(
        columns={"image": "image_path", "text": "caption", "fake_cls": "label"},
        labels={"true": "orig", "out-of-context": "out_of_context"},
        signature=frozenset(["image_path", "caption", "label"]),
        expand_rows=_add_verite_ids,
    ),
    "dgm4plus": Preset(metadata_directory=ORIGIN_FILE.parent.name),
    "samm": Preset(
        labels={
            "swap_manipulation": "face_swap&text_attribute",
            "attribute_manipulation": "face_attribute&text_attribute",
        },
        metadata_directory="jsons",
    ),
    "newsclippings": Preset(
        columns={"fake_cls": "falsified"},
        labels={"false": "orig", "true": "out_of_context", "0": "orig", "1": "out_of_context"},
        signature=frozenset(["image_id", "falsified"]),
        expand_rows=_join_visual_news,
    ),
    "cosmos": Preset(
        columns={"image": "img_local_path", "text": "caption1", "fake_cls": "context_label"},
        labels={"0": "orig", "1": "out_of_context"},
        signature=frozenset(["img_local_path"]),
        metadata_directory="annotations",
        expand_rows=_expand_cosmos_rows,
    ),
}


def get_preset(dataset: Dataset) -> Preset:
    return PRESETS.get(dataset, Preset())
