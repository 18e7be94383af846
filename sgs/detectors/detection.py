"""A user's detector output, from a class or from a table, and its conversion to logits."""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import orjson

from hammer.config import TYPES
from sgs.base.errors import InputError, suggest_name
from sgs.data.record import PRISTINE, parse_numbers
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.fusion.outputs import MAX_LOGIT, NEGATIVE_LOGIT, Float32Array, OutputKind

CERTAIN_LOGIT = 800.0  # For probabilities of 0 and 1: above the logit of any other float64.
# The range of a run's largest box coordinate if the boxes are fractions of the image. Unclipped
# fractions can exceed 1. Below the range, every box is at the origin, which means "no box".
FRACTION_RANGE = (0.02, 2.0)
OUTPUT_KINDS: Mapping[str, OutputKind] = {"types": "types", "box": "box", "words": "tokens"}
"""The optional fields of `Detection`, and the output that each one provides."""

type Scale = Literal["probability", "logit"]


@dataclass(frozen=True)
class Detection:
    """A detector's result for one image and caption.

    score: the probability that the pair is fake.
    types: names from `face_swap`, `face_attribute`, `text_swap` and `text_attribute`; or a
        mapping from such names to scores, by which mAP ranks the rows.
    box: the edited region as pixel corners (xmin, ymin, xmax, ymax), or None.
    words: the indices of the edited words in `caption.split()`.
    """

    score: float
    types: Sequence[str] | Mapping[str, float] | None = None
    box: Sequence[float] | None = None
    words: Sequence[int] | None = None


def convert_detection(detection: Detection, caption: str, scale: Scale) -> DetectorOutput:
    """Validate `detection`, whose lists may be a table's cells, and return it as logits."""
    return DetectorOutput(
        binary_logits=np.array([0, _convert_score(detection.score, scale)], np.float32),
        type_logits=_convert_types(detection.types, scale),
        corners=_convert_box(_parse_list(detection.box)),
        word_indices=_convert_words(_parse_list(detection.words), len(caption.split())),
    )


def check_box_units(detector: BaseDetector, outputs: Iterable[DetectorOutput | None]) -> None:
    """Raise InputError if the boxes in a run's `outputs` are fractions of the image.

    One box cannot show this, because HAMMER predicts "no box" as a box near the origin.
    """
    largest = max((max(out.corners) for out in outputs if out and out.corners), default=0)
    if FRACTION_RANGE[0] < largest < FRACTION_RANGE[1] and not detector.has_pixel_boxes:
        table = detector.config.detector_table
        raise InputError(
            f"{table.path if table else detector.config.detector.type}: the boxes look "
            f"normalized, as the largest coordinate is {largest:g}. Give [xmin, ymin, xmax, ymax] "
            "in pixels, not in fractions of the image, and no box where nothing is edited."
        )


def _convert_score(score: Any, scale: Scale) -> float:
    score = score.item() if getattr(score, "ndim", None) == 0 else score
    if not isinstance(score, Real) or not math.isfinite(value := float(score)):
        raise InputError(f"the score is {score!r:.40}; a base detector needs one for every record.")
    if scale == "logit":
        return min(max(value, -MAX_LOGIT), MAX_LOGIT)
    if not 0 <= value <= 1:
        raise InputError(
            f"the score {value:g} is outside 0 to 1. For log-odds, set `scale: logit`."
        )
    if value in (0, 1):
        return CERTAIN_LOGIT if value else -CERTAIN_LOGIT
    return math.log(value) - math.log1p(-value)


def _parse_list(value: Any) -> list[Any]:
    """Parse a sequence or a table cell (JSON, a Python literal or delimited items) as a list."""
    if value is None:
        return []
    if isinstance(value, str):
        for parse in (orjson.loads, ast.literal_eval):
            try:
                if isinstance(parsed := parse(value), list | None):
                    return parsed or []
            except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                continue
        is_missing = value.strip().lower() in ("nan", "null", "none", "na", "n/a")
        return [] if is_missing else re.findall(r"""[^\s,;&|\[\]()'"]+""", value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple | set | range):
        return [value]
    return [item.tolist() if hasattr(item, "tolist") else item for item in value]


def _convert_types(value: Any, scale: Scale) -> Float32Array:
    """Return the type logits (4,) of a list of names, or of a mapping from names to scores."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value.replace("'", '"'))
    if isinstance(value, Mapping):
        logits = {str(name).lower(): _convert_score(score, scale) for name, score in value.items()}
    else:
        logits = {str(name).lower(): -NEGATIVE_LOGIT for name in _parse_list(value)}
    if unknown := sorted(logits.keys() - {PRISTINE, *TYPES}):
        raise InputError(f"unknown type {unknown[0][:40]!r}. {suggest_name(unknown[0], TYPES)}")
    return np.array([logits.get(name, NEGATIVE_LOGIT) for name in TYPES], np.float32)


def _convert_box(values: list[Any]) -> tuple[float, ...] | None:
    try:
        if not (corners := tuple(parse_numbers(values))):
            return None
        xmin, ymin, xmax, ymax = corners
        if xmax < xmin or ymax < ymin:
            raise ValueError(corners)
    except ValueError:
        raise InputError(
            f"the box {values!r:.80} is malformed or inverted. Expected [xmin, ymin, xmax, ymax] "
            "in pixels, or null."
        ) from None
    return corners if any(corners) else None


def _convert_words(values: Sequence[Any], word_count: int) -> tuple[int, ...]:
    # The predictions file gives each word as {index, text}.
    values = [value.get("index") if isinstance(value, Mapping) else value for value in values]
    try:
        indices = parse_numbers(values)
        if not all(index.is_integer() and 0 <= index < word_count for index in indices):
            raise ValueError(indices)
    except ValueError:
        raise InputError(
            f"the words {values!r:.80} are malformed or out of range. Expected indices from 0 "
            f"into the caption's {word_count} whitespace-separated words."
        ) from None
    return tuple(map(int, indices))
