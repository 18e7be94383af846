"""Records with their tokens and content keys, and their grouping into batches."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import batched, chain

import numpy as np
from numpy.typing import NDArray

from hammer.captions import Caption
from sgs.base.files import map_files
from sgs.base.store import hash_values
from sgs.data.groups import assign_record_groups
from sgs.data.images import identify_image
from sgs.data.record import Record
from sgs.detectors.base import Tokenizer

TOKENIZER_BATCH_SIZE = 1024
SPECIAL_TOKEN = re.compile(r"<[^\s<>]+>")


@dataclass(frozen=True, slots=True)
class FixedBatch:
    """Consecutive rows that a detector must receive together."""

    pairs: Sequence[tuple[Record, Caption]]
    key: str  # Equal for the same items in the same order.


@dataclass(frozen=True, slots=True)
class Item:
    row: int
    record: Record
    caption: Caption
    image_sha256: str | None  # None if the image cannot be read.
    image_key: str  # Equal for the same bytes, read the same way.
    key: str  # Equal for the same image and caption.
    fixed_batch: FixedBatch | None = None
    batch_index: int = 0  # The item's index in `fixed_batch`.


def create_items(
    records: Sequence[Record], tokenizer: Tokenizer, fixed_batch_size: int | None = None
) -> list[Item]:
    texts = list(dict.fromkeys(record.text for record in records))
    # PIL images are unhashable, so they are deduplicated by object.
    names = [r.source if isinstance(r.source, str) else id(r.source) for r in records]
    sources = {name: record.source for name, record in zip(names, records, strict=True)}
    with ThreadPoolExecutor(1) as pool:
        tokenized = pool.map(tokenizer, batched(texts, TOKENIZER_BATCH_SIZE))
        identified = map_files(identify_image, list(sources.values()))
        captions = dict(zip(texts, chain(*tokenized), strict=True))
    identities = dict(zip(sources, identified, strict=True))
    items = []
    for row, (name, record) in enumerate(zip(names, records, strict=True)):
        identity = identities[name]
        conversions = (
            ["composited"] if identity.has_transparency and record.applies_orientation else []
        )
        conversions += ["scaled"] if identity.has_high_bit_depth else []
        conversions += [str(record.perturbation)] if record.perturbation else []
        # An unreadable image is keyed by its name. Decoding fails too, and reports the cause.
        image_key = hash_values(
            identity.sha256 or name, not record.applies_orientation, *conversions
        )
        # Outputs that were stored while `<eos>` could be a special token must not be reused.
        marker = (
            ["tokens as text"] if "<" in record.text and SPECIAL_TOKEN.search(record.text) else []
        )
        key = hash_values(image_key, record.text, *marker)
        items.append(Item(row, record, captions[record.text], identity.sha256, image_key, key))
    return _assign_fixed_batches(items, fixed_batch_size) if fixed_batch_size else items


def _assign_fixed_batches(items: Sequence[Item], size: int) -> list[Item]:
    assigned = []
    for part in batched(items, size):
        batch = FixedBatch(
            [(item.record, item.caption) for item in part],
            hash_values([item.key for item in part]),
        )
        assigned += [replace(item, fixed_batch=batch, batch_index=i) for i, item in enumerate(part)]
    return assigned


def assign_item_groups(items: Iterable[Item]) -> NDArray[np.intp]:
    """Return each item's group index. Items that share a news item or an image share a group."""
    items = list(items)
    return assign_record_groups([i.record for i in items], [i.image_sha256 for i in items])


def group_into_batches(items: Sequence[Item], size: int) -> list[list[Item]]:
    """Keep an image's rows together, so that it is encoded once, and sort by caption length."""
    if items and items[0].fixed_batch:  # File order, so that each fixed batch runs once.
        return list(map(list, batched(items, size)))
    by_image: dict[str, list[Item]] = {}
    for item in items:
        by_image.setdefault(item.image_key, []).append(item)
    groups = sorted(
        by_image.values(),
        key=lambda group: (max(len(item.caption.ids) for item in group), group[0].record.text),
    )
    batches: list[list[Item]] = []
    for group in groups:
        for part in batched(group, size):
            if not batches or len(batches[-1]) + len(part) > size:
                batches.append([])
            batches[-1] += part
    return batches
