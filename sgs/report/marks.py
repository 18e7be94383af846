"""A row's boxes and marked words, each with its owner: `truth`, `hammer`, `scene` or `fused`."""

from collections.abc import Sequence
from typing import NamedTuple

from sgs.base.store import Row
from sgs.data.predictions import get_final_system
from sgs.data.record import Record

BOX_FIELDS = {
    "hammer": "hammer_box",
    "scene": "scene_box",
    "fused": "fused_box",
    "truth": "fake_image_box",
}
CORNER_FRACTION = 0.22  # The length of a corner bracket, relative to the box's shorter side.


class BoxMark(NamedTuple):
    owner: str
    corners: Sequence[float]  # In pixels.

    def list_polylines(self) -> list[list[tuple[float, float]]]:
        """Return the outline, or only the corners of a fused box, which overlaps another box."""
        x0, y0, x1, y1 = self.corners
        if self.owner != "fused":
            return [[(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]]
        length = CORNER_FRACTION * min(x1 - x0, y1 - y0)
        return [
            [(x + dx, y), (x, y), (x, y + dy)]
            for x, dx in ((x0, length), (x1, -length))
            for y, dy in ((y0, length), (y1, -length))
        ]


class WordMark(NamedTuple):
    text: str
    owners: Sequence[str] = ()


def list_box_marks(row: Row) -> list[BoxMark]:
    """Return the boxes in drawing order."""
    return [BoxMark(owner, row[name]) for owner, name in BOX_FIELDS.items() if row[name]]


def list_word_marks(row: Row) -> list[WordMark]:
    """Return the caption's words. `scene` owns a word only if the final system marks it."""
    final = set() if row["error"] else get_word_indices(row, get_final_system(row))
    detector = get_word_indices(row, "hammer")
    record = Record(
        0,
        "",
        "",
        dataset=row.get("dataset", "custom"),
        fake_cls=row["fake_cls"],
        word_positions=row["fake_text_pos"],
    )
    indices = {
        "truth": set(record.edited_word_indices or ()),
        "hammer": detector,
        "scene": (final & get_word_indices(row, "scene")) | (final - detector),
    }
    return [
        WordMark(word, tuple(owner for owner in indices if index in indices[owner]))
        for index, word in enumerate(row["text"].split())
    ]


def get_word_indices(row: Row, system: str) -> set[int]:
    return {word["index"] for word in row[f"{system}_words"] or ()}


def truncate_words(words: Sequence[WordMark], max_characters: int) -> list[WordMark]:
    """Return the words within `max_characters`, followed by an ellipsis if any text was dropped."""
    kept: list[WordMark] = []
    remaining = max_characters
    for word in words:
        if len(word.text) > remaining:
            partial = [WordMark(word.text[:remaining], word.owners)] if remaining > 0 else []
            return [*kept, *partial, WordMark("…")]
        kept.append(word)
        remaining -= len(word.text) + 1
    return kept
