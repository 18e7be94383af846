"""The DGM4+ challenge's answers and score. Unlike our metrics, it grades the caption alone."""

from collections.abc import Sequence
from typing import NamedTuple

from sgs.base.store import Row
from sgs.evaluation.results.predictions import get_final_system

ORIGIN, TEXT_TYPES = "origin", ("text_swap", "text_attribute")
SCORE_WEIGHTS = {"binary_f1": 0.5, "text_f1": 0.3, "type_f1": 0.2}


class Answer(NamedTuple):
    confidence: float  # That the caption is manipulated.
    manipulation_type: str
    words: list[int]


def predict_answer(row: Row) -> Answer:
    """A row that could not be scored is answered as authentic, with confidence 0."""
    if row["error"] is not None or row["caption_score"] <= 0.5:
        return Answer(row["caption_score"] or 0.0, ORIGIN, [])
    words = [word["index"] for word in row[f"{get_final_system(row)}_words"] or ()]
    swap, attribute = (row.get("hammer_type_logits") or [-1] * 2)[-2:]
    if max(swap, attribute) >= 0:
        is_swap = swap >= attribute
    else:  # The scene's cues have no type. An attribute edit changes few words.
        is_swap = not words or 2 * len(words) >= len(row["text"].split())
    # The challenge labels every word of a swapped caption.
    words = list(range(len(row["text"].split()))) if is_swap else words
    return Answer(row["caption_score"], TEXT_TYPES[0 if is_swap else 1], words)


def get_true_type(row: Row) -> str:
    return next((name for name in TEXT_TYPES if name in row["fake_cls"]), ORIGIN)


def compute_challenge_score(rows: Sequence[Row], answers: Sequence[Answer]) -> dict[str, float]:
    """Return the three F1 scores, from 0 to 1, their weighted sum, and the false-alarm rate."""
    pairs = [(get_true_type(r), a.manipulation_type) for r, a in zip(rows, answers, strict=True)]
    manipulated = [pair for pair in pairs if pair[0] != ORIGIN]
    words = [
        (set(r["fake_text_pos"] or ()), set(a.words)) for r, a in zip(rows, answers, strict=True)
    ]
    type_f1 = [
        _compute_f1([(true == name, given == name) for true, given in manipulated])
        for name in TEXT_TYPES
    ]
    parts = {
        "binary_f1": _compute_f1([(true != ORIGIN, given != ORIGIN) for true, given in pairs]),
        "text_f1": _compute_f1(
            [(w in true, w in given) for true, given in words for w in true | given]
        ),
        "type_f1": sum(type_f1) / len(type_f1),
    }
    parts["score"] = sum(SCORE_WEIGHTS[name] * value for name, value in parts.items())
    if alarms := [given != ORIGIN for true, given in pairs if true == ORIGIN]:
        parts["false_alarm_rate"] = sum(alarms) / len(alarms)
    return parts


def _compute_f1(pairs: Sequence[tuple[bool, bool]]) -> float:
    """Return the F1 of (label, prediction) pairs; 0 if neither has a positive."""
    return 2 * sum(true and given for true, given in pairs) / max(sum(map(sum, pairs)), 1)
