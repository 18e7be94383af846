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
from sgs.base.progress import show_progress_bar
from sgs.base.store import hash_values
from sgs.data.groups import assign_record_groups
from sgs.data.images import identify_image
from sgs.data.record import Record
from sgs.detectors.base import Tokenizer

HASHING_BATCH_SIZE = 65_536  # More images than this show a progress bar.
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
    image_key: str  # Equal for the same bytes, decoding options and perturbation.
    key: str  # Equal for the same image and caption.
    fixed_batch: FixedBatch | None = None
    batch_index: int = 0  # The item's index in `fixed_batch`.


def create_items(
    records: Sequence[Record], tokenizer: Tokenizer, fixed_batch_size: int | None = None
) -> list[Item]:
    """Tokenize the captions and hash the images of `records`. Returns one item per record."""
    texts = list(dict.fromkeys(record.text for record in records))
    # PIL images are unhashable, so they are deduplicated by object.
    source_keys = [r.source if isinstance(r.source, str) else id(r.source) for r in records]
    sources = {
        source_key: record.source for source_key, record in zip(source_keys, records, strict=True)
    }
    is_large = len(sources) > HASHING_BATCH_SIZE
    progress = show_progress_bar("Hashing", len(sources), is_large, "images")
    with ThreadPoolExecutor(1) as pool, progress as advance_progress:
        tokenized = pool.map(tokenizer, batched(texts, TOKENIZER_BATCH_SIZE))
        source_identities = []
        for chunk in batched(sources.values(), HASHING_BATCH_SIZE):
            source_identities += map_files(identify_image, chunk)
            advance_progress(len(chunk))
        captions = dict(zip(texts, chain(*tokenized), strict=True))
    identities = dict(zip(sources, source_identities, strict=True))
    items = []
    for row, (source_key, record) in enumerate(zip(source_keys, records, strict=True)):
        identity = identities[source_key]
        conversions = (
            ["composited"] if identity.has_transparency and record.applies_orientation else []
        )
        conversions += ["scaled"] if identity.has_high_bit_depth else []
        conversions += [str(record.perturbation)] if record.perturbation else []
        # An unreadable image is keyed by its source. Decoding fails too, and reports the cause.
        image_key = hash_values(
            identity.sha256 or source_key, not record.applies_orientation, *conversions
        )
        # Outputs that were stored while `<eos>` could be a special token must not be reused.
        key_suffix = (
            ["tokens as text"] if "<" in record.text and SPECIAL_TOKEN.search(record.text) else []
        )
        key = hash_values(image_key, record.text, *key_suffix)
        items.append(Item(row, record, captions[record.text], identity.sha256, image_key, key))
    return _assign_fixed_batches(items, fixed_batch_size) if fixed_batch_size else items


def _assign_fixed_batches(items: Sequence[Item], size: int) -> list[Item]:
    assigned = []
    for chunk in batched(items, size):
        batch = FixedBatch(
            [(item.record, item.caption) for item in chunk],
            hash_values([item.key for item in chunk]),
        )
        assigned += [
            replace(item, fixed_batch=batch, batch_index=i) for i, item in enumerate(chunk)
        ]
    return assigned


def assign_item_groups(items: Iterable[Item]) -> NDArray[np.intp]:
    """Return each item's group index. Items that share a news item or an image share a group."""
    items = list(items)
    return assign_record_groups([i.record for i in items], [i.image_sha256 for i in items])


def group_into_batches(items: Sequence[Item], size: int) -> list[list[Item]]:
    """Split `items` into batches of at most `size` items, sorted by caption length.

    The rows of one image stay together, so that the image is encoded once.
    """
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
        for chunk in batched(group, size):
            if not batches or len(batches[-1]) + len(chunk) > size:
                batches.append([])
            batches[-1] += chunk
    return batches
