"""Validate the results of a segmenter or scorer before they are stored."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from sgs.base.errors import InputError, suggest_name
from sgs.config.fields import CueKind
from sgs.data.masks import Mask
from sgs.scoring.base import Sample, Scores


def validate_masks(key: str, masks: Any, count: int) -> list[Mask | None]:
    _check_count(key, masks, count)
    for mask in masks:
        if mask is not None and not (
            isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.dtype == bool
        ):
            description = " ".join(
                str(getattr(mask, name, "")) for name in ("dtype", "shape")
            ).strip()
            raise InputError(
                f"{key} returned a {type(mask).__name__} {description}. A mask is a NumPy array of "
                "booleans (H, W), or None for no subject."
            )
    return [mask if mask is not None and mask.any() else None for mask in masks]


def validate_scores(
    key: str, results: Any, samples: Sequence[Sample], cues: Mapping[str, CueKind]
) -> list[Scores]:
    """Return `results` in plain types, without the cues that abstain by NaN or None."""
    _check_count(key, results, len(samples))
    try:
        return [_convert_scores(*pair, cues) for pair in zip(results, samples, strict=True)]
    except InputError as error:
        raise InputError(f"{key} returned {error}") from error


def _check_count(key: str, results: Any, count: int) -> None:
    if not isinstance(results, list | tuple | np.ndarray):
        raise InputError(f"{key} returned a {type(results).__name__}, not a list.")
    if len(results) != count:
        raise InputError(f"{key} returned {len(results)} results for a batch of {count}.")


def _convert_scores(scores: Any, sample: Sample, declared: Mapping[str, CueKind]) -> Scores:
    if not isinstance(scores, Scores) or not all(
        isinstance(part, Mapping) for part in (scores.cues, scores.details, scores.words)
    ):
        raise InputError(
            f"{scores!r:.80}. Return `sgs.scoring.base.Scores(cues={{name: value}})` for a sample."
        )
    if unknown := [str(name) for name in scores.cues if name not in declared]:
        raise InputError(f"the undeclared cue {unknown[0]!r}. {suggest_name(unknown[0], declared)}")
    cues = {name: _convert_number(f"cue {name!r}", value) for name, value in scores.cues.items()}
    details = {
        str(name): value
        if isinstance(value, str | int)
        else _convert_number(f"detail {name!r}", value)
        for name, value in scores.details.items()
    }
    count = len(sample.caption.split())
    words = {
        str(name): _convert_word_scores(name, values, count)
        for name, values in scores.words.items()
    }
    return Scores({n: value for n, value in cues.items() if not math.isnan(value)}, details, words)


def _convert_number(description: str, value: Any) -> float:
    if getattr(value, "ndim", None) == 0:  # A NumPy or torch scalar.
        value = value.item()
    if value is None:
        return math.nan
    if not isinstance(value, Real) or math.isinf(value):
        raise InputError(
            f"{value!r:.80} for the {description}. Expected a finite number, or NaN to abstain."
        )
    return float(value)


def _convert_word_scores(name: str, values: Any, count: int) -> Any:
    try:
        array = np.array(values, dtype=np.float32)  # A copy: the scorer may reuse its buffer.
    except (TypeError, ValueError):
        array = np.full(count + 1, np.nan, dtype=np.float32)
    if not np.isfinite(array).all():
        raise InputError(f"word scores for {name!r} that are not all finite numbers.")
    if array.shape != (count,):
        raise InputError(
            f"word scores of shape {array.shape} for {name!r}, but `caption.split()` has {count} "
            "words."
        )
    return array
