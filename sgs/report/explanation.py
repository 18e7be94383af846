"""Explain one row of predictions. The terminal, the figures and the HTML cards all render this."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from sgs.base.store import Row
from sgs.config.fields import CueKind
from sgs.config.fusion import TARGETS
from sgs.data.predictions import find_provided_outputs, get_final_system
from sgs.data.record import PRISTINE
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import Float64Array
from sgs.report.marks import (
    BOX_FIELDS,
    BoxMark,
    WordMark,
    get_word_indices,
    list_box_marks,
    list_word_marks,
)
from sgs.scoring.cue_specs import CUE_SPECS, get_cue_spec

CUE_LEGEND = (
    "A higher cue is more suspect. The scene score grows with how rare the cues' values are among "
    "the calibration's authentic photos."
)
PROBABILITY_THRESHOLD = 0.5
RARE_SHARE = 0.05
MAX_PHRASE_CHARACTERS = 400


@dataclass(frozen=True)
class ExplanationContext:
    """The run's settings that a row of predictions does not contain."""

    detector_name: str | None = None
    detector_provides_boxes: bool = True
    scene_threshold: float | None = None
    weights: Mapping[str, float] = field(default_factory=dict)  # Of every enabled cue.
    kinds: Mapping[str, CueKind] = field(default_factory=dict)
    reference: Mapping[str, Float64Array] = field(default_factory=dict)  # Authentic cue values.
    targets: Collection[str] = TARGETS

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> Self:
        provenance, fusion = evaluation.provenance, evaluation.provenance.fusion or {}
        return cls(
            provenance.detector,
            "box" in find_provided_outputs(evaluation.columns, "hammer"),
            fusion.get("threshold"),
            fusion.get("weights", {}),
            fusion.get("kinds", {}),
            evaluation.reference,
            provenance.config.get("fusion", {}).get("targets", TARGETS),
        )

    @property
    def owner_names(self) -> dict[str, str]:
        """The display name of each owner of boxes and words."""
        detector = self.detector_name or "Detector"
        return {"truth": "Labelled", "hammer": detector, "scene": "Scene", "fused": "Fused"}


@dataclass(frozen=True)
class Finding:
    """A score or a cue. `key` is its field in the predictions; `value` is None if it abstained."""

    key: str
    label: str
    value: float | None
    comment: str
    is_suspect: bool = False
    threshold: float | None = None  # Of a score.
    authentic_share: float | None = None  # Of a cue: the share of the reference at or above it.

    def format_value(self) -> str:
        digits = 3 if self.key in ("hammer_score", "fused_score") else 2
        return "–" if self.value is None else f"{self.value:z.{digits}f}"


@dataclass(frozen=True)
class Explanation:
    """For a row with an error, `reason` is the error and there are no findings."""

    headline: str
    reason: str
    is_flagged: bool
    owner_names: Mapping[str, str]
    image_size: tuple[int, int] | None
    words: Sequence[WordMark]
    boxes: Sequence[BoxMark] = ()
    scores: Sequence[Finding] = ()
    cues: Sequence[Finding] = ()
    details: Mapping[str, str] = field(default_factory=dict)  # Sentences, by label.


class LegendEntry(NamedTuple):
    kind: str  # `mask`, `box` or `words`.
    owner: str
    label: str


def explain_row(row: Row, context: ExplanationContext) -> Explanation:
    names = context.owner_names
    if row["error"]:
        return Explanation("Not scored", row["error"], False, names, None, list_word_marks(row))
    system, words = get_final_system(row), list_word_marks(row)
    details = {
        "Types": _describe_types(row),
        "Box": _describe_box(row, context),
        "Suspect words": _describe_words(row, words, context),
        "Not checked": "; ".join(_list_unchecked_parts(row, system)),
        "Notes": " ".join(row["notes"]),
    }
    return Explanation(
        _format_headline(row, system),
        _describe_reason(row, system, context),
        row[f"{system}_flag"],
        names,
        (row["width"], row["height"]),
        words,
        list_box_marks(row),
        list(_explain_scores(row, context)),
        [_explain_cue(name, row, context) for name in context.weights],
        {label: text for label, text in details.items() if text},
    )


def list_legend_entries(explanations: Sequence[Explanation], has_mask: bool) -> list[LegendEntry]:
    """Return an entry for each mark that occurs in `explanations`, which are of one run."""
    present = {("box", box.owner) for each in explanations for box in each.boxes}
    present |= {("words", o) for each in explanations for word in each.words for o in word.owners}
    return [LegendEntry("mask", "subject", "Subject mask")] * has_mask + [
        LegendEntry(kind, owner, f"{explanations[0].owner_names[owner]} {kind}")
        for kind in ("box", "words")
        for owner in BOX_FIELDS
        if (kind, owner) in present
    ]


def format_class(fake_cls: str) -> str:
    return "pristine" if fake_cls == PRISTINE else fake_cls.replace("&", " + ")


def _format_headline(row: Row, system: str) -> str:
    if system != "scene":
        return "Manipulated" if row[f"{system}_flag"] else "No manipulation found"
    if row["scene_score"] is None:
        return "No verdict"
    return "Scene mismatch" if row["scene_flag"] else "No scene mismatch found"


def _describe_reason(row: Row, system: str, context: ExplanationContext) -> str:
    detector = context.owner_names["hammer"]
    is_scene_fused = system == "scene" or "binary" in context.targets
    parts = [detector] if row["hammer_flag"] else []
    parts += ["the scene score"] if row["scene_flag"] and is_scene_fused else []
    if row[f"{system}_flag"]:
        if parts:
            return f"Flagged by {' and '.join(parts)}."
        return f"Flagged by the fused score; neither {detector} nor the scene score flags it alone."
    if parts:
        return f"Flagged by {' and '.join(parts)}, but the fused score is not above its threshold."
    if row["scene_flag"]:
        return "The scene score is above its threshold, but fusion.targets omits binary."
    if system == "scene" and row["scene_score"] is None:
        return f"The scene score abstained: {_describe_scene_abstention(row, context)}."
    return "No score is above its threshold."


def _explain_scores(row: Row, context: ExplanationContext) -> Iterator[Finding]:
    for system in ("hammer", "scene", "fused"):
        key, label = f"{system}_score", f"{context.owner_names[system]} score"
        threshold = context.scene_threshold if system == "scene" else PROBABILITY_THRESHOLD
        if (is_flagged := row[f"{system}_flag"]) is None:
            if system == "hammer" and row["fused_flag"] is not None:
                yield Finding(key, label, None, "skipped by the cascade")
        elif row[key] is None:
            reason = _describe_scene_abstention(row, context)
            yield Finding(key, label, None, f"abstained: {reason}", threshold=threshold)
        else:
            comment = f"{'above' if is_flagged else 'not above'} its threshold"
            if threshold is not None and math.isfinite(threshold):
                comment += f" of {threshold:z.2f}"
            yield Finding(key, label, row[key], comment, is_flagged, threshold)


def _describe_scene_abstention(row: Row, context: ExplanationContext) -> str:
    weighted = [name for name, weight in context.weights.items() if weight]
    if not weighted:
        return "no cue has a weight"
    reasons = {_describe_cue_abstention(name, row, context) for name in weighted}
    return "; ".join(sorted(reasons))


def _explain_cue(name: str, row: Row, context: ExplanationContext) -> Finding:
    key, label = f"cue_{name}", get_cue_spec(name).label
    if (value := row.get(key)) is None:
        reason = _describe_cue_abstention(name, row, context)
        return Finding(key, label, None, f"abstained: {reason}")
    reference = context.reference.get(name, np.empty(0))
    share, comment = None, "not calibrated"
    if count := int(np.count_nonzero(~np.isnan(reference))):
        share = int(np.count_nonzero(reference >= value)) / count
        percentage = f"{100 * share:.2g}" if share < 0.1 else f"{100 * share:.0f}"
        comment = f"reached by {percentage}% of authentic photos"
        if share == 0:
            comment = f"above all {count:,} authentic photos"
        comment = f"{'rare' if share < RARE_SHARE else 'common'}: {comment}"
    if not context.weights[name]:
        return Finding(key, label, value, f"{comment}; its weight is 0", authentic_share=share)
    is_rare = share is not None and share < RARE_SHARE
    return Finding(key, label, value, comment, is_rare, authentic_share=share)


def _describe_cue_abstention(name: str, row: Row, context: ExplanationContext) -> str:
    reads_caption = context.kinds.get(name, get_cue_spec(name).kind) == "caption"
    if reads_caption and not row["text"].strip():
        return "there is no caption"
    if name not in CUE_SPECS:
        return "its scorer or table gave no value"
    if row["subject_box"] is None and all(row.get(f"cue_{cue}") is None for cue in CUE_SPECS):
        return "no subject or background was found"
    if row["subject_box"] is None and CUE_SPECS[name].needs_subject:
        return "no subject was found"
    return "the caption is boilerplate" if reads_caption else "the head gave no value"


def _describe_types(row: Row) -> str:
    types = row.get("fused_types")
    if types is None:
        types = [*(row["hammer_types"] or ()), *(["scene_mismatch"] if row["scene_flag"] else ())]
    return ", ".join(types)


def _describe_box(row: Row, context: ExplanationContext) -> str:
    detector, system = context.owner_names["hammer"], get_final_system(row)
    if not (box := row[f"{system}_box"]):
        return f"none: {'; '.join(_list_missing_box_reasons(row, context))}"
    corners = "({:z.0f}, {:z.0f}) to ({:z.0f}, {:z.0f}) in pixels".format(*box)
    if box == row["hammer_box"]:
        unused = "; it takes precedence over the scene's" if row["scene_box"] else ""
        return f"{detector}'s, {corners}{unused}"
    if box == row["subject_box"]:
        return f"the scene's, around the subject, {corners}"
    return f"the fusion rule's, {corners}"


def _list_missing_box_reasons(row: Row, context: ExplanationContext) -> Iterator[str]:
    if row["hammer_flag"] is not None:
        result = "located no edit in the image"
        if not context.detector_provides_boxes:
            result = "does not predict boxes"
        yield f"{context.owner_names['hammer']} {result}"
    if row["scene_flag"] is None:
        return
    if not row["scene_flag"]:
        yield "the scene is not flagged"
    elif row["subject_box"] is None:
        yield "the scene has no subject to enclose"
    elif row["scene_box"]:
        yield "fusion does not use the scene's box"
    else:
        yield "only picture cues can locate a subject, and they are too weak on their own"


def _describe_words(row: Row, words: Sequence[WordMark], context: ExplanationContext) -> str:
    groups = []
    for owner, name in (("hammer", context.owner_names["hammer"]), ("scene", "the scene")):
        runs = groupby(words, key=lambda word: owner in word.owners)
        phrases = [" ".join(word.text for word in run) for is_marked, run in runs if is_marked]
        if text := ", ".join(f"“{phrase}”" for phrase in phrases):
            ellipsis = "…" if len(text) > MAX_PHRASE_CHARACTERS else ""
            groups.append(f"{name}'s: {text[:MAX_PHRASE_CHARACTERS]}{ellipsis}")
    if groups:
        return "; ".join(groups)
    if get_word_indices(row, "scene"):
        return "none: fusion does not use the scene's words"
    has_word_output = row[f"{get_final_system(row)}_words"] is not None
    return "none" if has_word_output else "none: no enabled model marks words"


def _list_unchecked_parts(row: Row, system: str) -> Iterator[str]:
    if system == "scene":
        yield "edited faces and words (the detector is off: it needs a checkpoint)"
    if row["scene_flag"] is None:
        yield "the scene (sgs is off)"
    if not row["text"].strip():
        yield "the caption (there is none)"
