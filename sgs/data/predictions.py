"""The format of a run's predictions, which docs/formats.md describes field by field."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

VERSION = 1
SYSTEMS = ("hammer", "scene", "fused")
"""The prefixes of the fields of the base detector, the scene's cues, and their fusion."""
RECORD_FIELDS = ("id", "image", "text", "fake_cls", "fake_image_box", "fake_text_pos")
RESULT_FIELDS = (
    *("width", "height"),
    *("hammer_score", "hammer_flag", "hammer_types", "hammer_box", "hammer_words"),
    *("scene_score", "scene_flag", "subject_box", "scene_box", "scene_words"),
    *("fused_score", "fused_flag", "fused_box", "fused_words"),
)
"""Every predictions file has these fields. They are null where a part is off."""

type Columns = Mapping[str, Sequence[Any]]
"""Predictions by field, with one value a row."""


def get_final_system(row: Mapping[str, Any]) -> str:
    """Return the most complete result that the row has: fused, the detector's or the scene's."""
    return next(name for name in ("fused", "hammer", "scene") if row[f"{name}_flag"] is not None)


def find_provided_outputs(
    columns: Columns, system: str
) -> frozenset[Literal["types", "box", "tokens"]]:
    """Return the outputs that `system` predicts, even if it marks nothing on these rows."""
    has_types = system != "scene" and "hammer_type_logits" in columns
    has_tokens = f"{system}_token_counts" in columns or any(columns[f"{system}_words"])
    has_boxes = f"{system}_iou" in columns
    if "news_item" not in columns:  # The file is older than the IoU fields.
        is_network = has_types and "hammer_logit" not in columns
        boxes = columns["subject_box" if system == "scene" else f"{system}_box"]
        has_boxes = has_boxes or is_network or any(boxes)
    found: dict[Literal["types", "box", "tokens"], bool]
    found = {"types": has_types, "box": has_boxes, "tokens": has_tokens}
    return frozenset(output for output, is_provided in found.items() if is_provided)
