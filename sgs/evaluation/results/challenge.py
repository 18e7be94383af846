"""The DGM4+ challenge's answers and score. Unlike our metrics, it judges the caption alone."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from sgs.base.store import Row
from sgs.data.dgm4plus import ATTRIBUTE_WORD_OFFSET, ORIGIN, TEXT_TYPES, get_caption_class
from sgs.data.predictions import get_final_system

SCORE_WEIGHTS = {"binary_f1": 0.5, "text_f1": 0.3, "type_f1": 0.2}
SCORE_TOLERANCE = 1e-6  # `hammer_score` and `caption_score` are rounded differently.


class Answer(NamedTuple):
    confidence: float  # The probability that the caption is manipulated.
    manipulation_type: str
    words: list[int]  # Indexed as the challenge's labels are.


def predict_answer(row: Row) -> Answer:
    """Convert a row of predictions to an answer. An error row is authentic, with confidence 0."""
    score = row["caption_score"]
    if row["error"] is not None or score <= 0.5:
        return Answer(score or 0.0, ORIGIN, [])
    words = [word["index"] for word in row[f"{get_final_system(row)}_words"] or ()]
    if not words and _is_picture_detection(row):
        return Answer(1 - score, ORIGIN, [])
    word_count = len(row["text"].split())
    swap_logit, attribute_logit = (row.get("hammer_type_logits") or [-1] * 2)[-2:]
    if max(swap_logit, attribute_logit) >= 0:
        is_swap = swap_logit >= attribute_logit
    else:  # No type was predicted. An attribute edit changes few words.
        is_swap = not words or 2 * len(words) >= word_count
    if is_swap:  # The challenge labels every word of a swapped caption.
        return Answer(score, "text_swap", list(range(word_count)))
    offset = ATTRIBUTE_WORD_OFFSET if row["dataset"] == "dgm4plus" else 0
    return Answer(score, "text_attribute", [index - offset for index in words if index >= offset])


def _is_picture_detection(row: Row) -> bool:
    """Return whether `caption_score` is only an untyped detector's score for the picture.

    Such a detector either reports words and marks none, or reports no words and gives a box.
    """
    if row.get("hammer_type_logits") or row["hammer_score"] is None:
        return False
    if row["caption_score"] > row["hammer_score"] + SCORE_TOLERANCE:  # A caption cue raised it.
        return False
    return bool(row["hammer_box"]) if row["hammer_words"] is None else not row["hammer_words"]


def assign_submission_ids(rows: Sequence[Row]) -> list[str]:
    """Return a unique id for each row, because `text_grounding.json` is keyed by id.

    A repeated `id` gets the image's file stem as a suffix, and then the row's index if necessary.
    """
    ids = [str(row["id"]) for row in rows]
    suffixes = [PureWindowsPath(row["image"]).stem for row in rows]
    while len(counts := Counter(ids)) < len(ids):
        ids = [
            f"{row_id}_{suffix}" if counts[row_id] > 1 else row_id
            for row_id, suffix in zip(ids, suffixes, strict=True)
        ]
        suffixes = [str(index) for index in range(len(rows))]
    return ids


def compute_challenge_score(rows: Sequence[Row], answers: Sequence[Answer]) -> dict[str, float]:
    """Return the three F1 scores, from 0 to 1, their weighted sum, and the false-alarm rate."""
    pairs = [
        (get_caption_class(r["fake_cls"]), a.manipulation_type)
        for r, a in zip(rows, answers, strict=True)
    ]
    manipulated = [pair for pair in pairs if pair[0] != ORIGIN]
    words = [
        (set(r["fake_text_pos"] or ()), set(a.words)) for r, a in zip(rows, answers, strict=True)
    ]
    type_f1 = [
        _compute_f1([(true == name, predicted == name) for true, predicted in manipulated])
        for name in TEXT_TYPES
    ]
    parts = {
        "binary_f1": _compute_f1(
            [(true != ORIGIN, predicted != ORIGIN) for true, predicted in pairs]
        ),
        "text_f1": _compute_f1(
            [(w in true, w in predicted) for true, predicted in words for w in true | predicted]
        ),
        "type_f1": sum(type_f1) / len(type_f1),
    }
    parts["score"] = sum(SCORE_WEIGHTS[name] * value for name, value in parts.items())
    if false_alarms := [predicted != ORIGIN for true, predicted in pairs if true == ORIGIN]:
        parts["false_alarm_rate"] = sum(false_alarms) / len(false_alarms)
    return parts


def _compute_f1(pairs: Sequence[tuple[bool, bool]]) -> float:
    """Return the F1 of (label, prediction) pairs; 0 if neither has a positive."""
    return 2 * sum(true and predicted for true, predicted in pairs) / max(sum(map(sum, pairs)), 1)
