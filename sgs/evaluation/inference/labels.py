"""The records' labels, as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hammer.config import TYPES
from sgs.base.errors import InputError
from sgs.data.record import PRISTINE, SCENE_MISMATCH, Record
from sgs.evaluation.inference.items import Item
from sgs.fusion.outputs import BoolArray, Float32Array, IndexArray


@dataclass(frozen=True)
class Labels:
    known: BoolArray  # (N,): labelled, and scored without an error
    fake: BoolArray  # (N,)
    scene: BoolArray  # (N,): a scene mismatch, with or without other edits
    types: BoolArray  # (N, 4)
    boxes: Float32Array  # (N, 4): normalised (cx, cy, w, h); zeros for none; NaN if not annotated
    words_known: BoolArray  # (N,)
    pieces: BoolArray  # (P,)
    piece_rows: IndexArray  # (P,)
    dgm4: BoolArray  # (N,): a box with left edge 0 counts as no box, as in the original

    @cached_property
    def piece_counts(self) -> IndexArray:
        return np.bincount(self.piece_rows, minlength=len(self.known))

    def select(self, rows: IndexArray, pieces: IndexArray, piece_rows: IndexArray) -> Self:
        by_row = ("known", "fake", "scene", "types", "boxes", "words_known", "dgm4")
        arrays = {name: getattr(self, name).take(rows, axis=0) for name in by_row}
        return type(self)(**arrays, pieces=self.pieces.take(pieces), piece_rows=piece_rows)


def build_labels(
    records: Sequence[Record],
    sizes: Sequence[tuple[int, int] | None],
    piece_labels: Sequence[BoolArray],
) -> Labels:
    """Convert the labels of `records` to arrays.

    `sizes` has each image's width and height, or None if its row has an error.
    """
    fake, scene, types = parse_class_labels(records)
    boxes = list(map(normalize_target_box, (record.box for record in records), sizes))
    return Labels(
        known=np.array([bool(r.fake_cls and size) for r, size in zip(records, sizes, strict=True)]),
        fake=fake,
        scene=scene,
        types=types,
        boxes=np.array(boxes, dtype=np.float32),
        words_known=np.array([record.word_positions is not None for record in records]),
        pieces=np.concatenate(piece_labels),
        piece_rows=np.repeat(np.arange(len(records)), list(map(len, piece_labels))),
        dgm4=np.array([record.has_dgm4_labels for record in records]),
    )


def parse_class_labels(records: Sequence[Record]) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return the `fake`, `scene` and `types` of `Labels`."""
    classes = np.array([record.fake_cls or "" for record in records], dtype=np.str_)
    return (
        (classes != "") & (classes != PRISTINE),
        np.strings.find(classes, SCENE_MISMATCH) >= 0,
        np.strings.find(classes[:, None], np.array(TYPES)) >= 0,
    )


def check_both_classes(records: Iterable[Record], description: str, suffix: str = "") -> None:
    """Raise InputError unless `records` has a pristine row and a fake row.

    The message starts with `description`, which names the records, and ends with `suffix`.
    """
    classes = {record.fake_cls for record in records} - {None}
    if PRISTINE not in classes or len(classes) < 2:
        missing = "fake" if PRISTINE in classes else "pristine" if classes else "labelled"
        raise InputError(
            f"{description} include no {missing} row. Detections are measured against false "
            f"alarms, so `fake_cls` must be `{PRISTINE}` on some rows and a fake on others.{suffix}"
        )


def normalize_target_box(
    box: tuple[float, ...] | None, size: tuple[int, int] | None
) -> tuple[float, ...]:
    """Return pixel corners as normalised (cx, cy, w, h), truncated as the original does."""
    if box is None or size is None:
        return (np.nan,) * 4
    if not box:
        return (0.0,) * 4
    (xmin, ymin, xmax, ymax), (width, height) = box, size
    x, y, w, h = int(xmin), int(ymin), int(xmax - xmin), int(ymax - ymin)
    return (x + w / 2) / width, (y + h / 2) / height, w / width, h / height


def get_piece_labels(item: Item, max_words: int) -> BoolArray:
    """Return whether each token of the item's caption belongs to an edited word."""
    words, positions = item.caption.words, set(item.record.edited_word_indices or ())
    if item.record.has_dgm4_labels:
        # These indices are offset after a hyphen or a symbol, but the published metrics use them.
        words, positions = item.caption.tokenizer_words, {p for p in positions if p < max_words}
    return np.array([word in positions for word in words.tolist()], dtype=bool)
