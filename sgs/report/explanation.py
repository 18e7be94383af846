"""Explain one row of predictions. The terminal, the figures and the HTML cards all render this."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from sgs.base.store import Row
from sgs.config.fields import CueKind
from sgs.config.fusion import TARGETS
from sgs.data.predictions import find_provided_outputs, get_final_system
from sgs.data.record import PRISTINE
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.calibration import Calibration
from sgs.fusion.outputs import Float64Array
from sgs.report.marks import (
    BOX_FIELDS,
    BoxMark,
    WordMark,
    get_word_indices,
    list_box_marks,
    list_word_marks,
)
from sgs.scoring.cue_specs import CUE_SPECS, LANGUAGE_NOTE, get_cue_spec

CUE_LEGEND = (
    "A higher cue is more suspect. The scene score grows with how rare the cues' values are among "
    "the calibration's authentic photos."
)
TYPE_FINDINGS = {
    "face_swap": "A face looks swapped",
    "face_attribute": "A facial expression looks edited",
    "text_swap": "The caption seems to come from another story",
    "text_attribute": "The caption's sentiment looks edited",
}
"""The sentence for each manipulation type that a base detector predicts."""
UNSPECIFIC_FINDING = "The photo or its caption looks manipulated"
FACTS_NOTE = "Names, dates, places and events were not checked."
PROBABILITY_THRESHOLD = 0.5
RARE_FRACTION = 0.05
MAX_PHRASE_CHARACTERS = 400


@dataclass(frozen=True)
class ExplanationContext:
    """The run's settings that a row of predictions does not contain."""

    detector_name: str | None = None
    detector_provides_boxes: bool = True
    scene_threshold: float | None = None
    weights: Mapping[str, float] = field(default_factory=dict)  # Has every enabled cue.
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

    @cached_property
    def _calibration(self) -> Calibration:
        return Calibration(self.reference, math.nan, self.weights)  # Evidence needs no rate.

    def find_strongest_cue(self, row: Row) -> str | None:
        """Return the cue with the most weighted evidence, or None if no cue is calibrated."""
        evidence_by_cue = {
            name: weight * float(self._calibration.compute_evidence(name, value))
            for name, weight in self.weights.items()
            if (value := row.get(f"cue_{name}")) is not None
        }
        positive = (name for name, evidence in evidence_by_cue.items() if evidence > 0)
        return max(positive, key=evidence_by_cue.__getitem__, default=None)


@dataclass(frozen=True)
class Finding:
    """A score or a cue. `key` is its field in the predictions; `value` is None if it abstained."""

    key: str
    label: str
    value: float | None
    comment: str
    is_suspect: bool = False
    threshold: float | None = None  # Only scores have a threshold.
    authentic_share: float | None = None  # The fraction of authentic cue values >= `value`.

    def format_value(self) -> str:
        digits = 3 if self.key in ("hammer_score", "fused_score") else 2
        return "–" if self.value is None else f"{self.value:z.{digits}f}"


@dataclass(frozen=True)
class Explanation:
    """A row's verdict in words, followed by its figures.

    For a row with an error, `reason` is the error, and there are no scores or cues.
    """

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
    cause: str | None = None  # The cue or the manipulation type that `headline` states.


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
        "Notes": " ".join(note for note in row["notes"] if note != LANGUAGE_NOTE),
    }
    is_flagged = row[f"{system}_flag"]
    causes = _list_causes(row, system, context) if is_flagged else []
    sentences = [
        *(f"{TYPE_FINDINGS[cause]}." for cause in causes[1:]),
        _describe_reason(row, system, context),
        *[LANGUAGE_NOTE] * (LANGUAGE_NOTE in row["notes"]),
        *([] if is_flagged else _list_pass_caveats(row, words)),
    ]
    cause = causes[0] if causes else None
    return Explanation(
        _format_finding(cause) if is_flagged else _format_pass_headline(row, system, context),
        " ".join(sentences),
        is_flagged,
        names,
        (row["width"], row["height"]),
        words,
        list_box_marks(row),
        list(_explain_scores(row, context)),
        [_explain_cue(name, row, context) for name in context.weights],
        {label: text for label, text in details.items() if text},
        cause,
    )


def list_legend_entries(explanations: Sequence[Explanation], has_mask: bool) -> list[LegendEntry]:
    """Return an entry for each mark in `explanations`, which must all come from one run."""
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


def _is_scene_flag_used(row: Row, system: str, context: ExplanationContext) -> bool:
    return bool(row["scene_flag"]) and (system == "scene" or "binary" in context.targets)


def _list_causes(row: Row, system: str, context: ExplanationContext) -> list[str]:
    """List the strongest cue if the scene flags `row`, then the detector's types if it does."""
    cue = context.find_strongest_cue(row) if _is_scene_flag_used(row, system, context) else None
    types = row["hammer_types"] if row["hammer_flag"] else None
    return [*([cue] if cue else ()), *(types or ())]


def _format_finding(cause: str | None) -> str:
    if cause is None:
        return UNSPECIFIC_FINDING
    finding = TYPE_FINDINGS.get(cause) or get_cue_spec(cause).finding
    return finding or f"The cue “{cause}” is unusually high"


def _format_pass_headline(row: Row, system: str, context: ExplanationContext) -> str:
    """Return the headline of an unflagged row, limited to the photo if no model read a caption."""
    if system == "scene" and row["scene_score"] is None:
        return "No verdict"
    headline = "No scene mismatch found" if system == "scene" else "No manipulation found"
    has_caption_cue = any(
        weight and context.kinds.get(name) == "caption" and row.get(f"cue_{name}") is not None
        for name, weight in context.weights.items()
    )
    is_caption_checked = row["text"].strip() and (system != "scene" or has_caption_cue)
    return headline if is_caption_checked else f"{headline} in the photo alone"


def _list_pass_caveats(row: Row, words: Sequence[WordMark]) -> Iterator[str]:
    """Yield the limits of an unflagged row's verdict, and the reason for any marks on it."""
    if not row["text"].strip():
        yield "There is no caption."
    yield FACTS_NOTE
    is_present_by_mark = {
        "box": any(box.owner != "truth" for box in list_box_marks(row)),
        "suspect words": any(owner != "truth" for word in words for owner in word.owners),
        "types": bool(_describe_types(row)),
    }
    if marks := [name for name, is_present in is_present_by_mark.items() if is_present]:
        yield f"The marks ({', '.join(marks)}) are separate predictions, and do not flag the pair."


def _describe_reason(row: Row, system: str, context: ExplanationContext) -> str:
    detector = context.owner_names["hammer"]
    parts = [detector] if row["hammer_flag"] else []
    parts += ["the scene score"] if _is_scene_flag_used(row, system, context) else []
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
        comment = f"{'rare' if share < RARE_FRACTION else 'common'}: {comment}"
    if not context.weights[name]:
        return Finding(key, label, value, f"{comment}; its weight is 0", authentic_share=share)
    is_rare = share is not None and share < RARE_FRACTION
    if is_rare and not row["scene_flag"]:
        comment, is_rare = f"{comment}; too weak to flag the scene", False
    return Finding(key, label, value, comment, is_rare, authentic_share=share)


def _describe_cue_abstention(name: str, row: Row, context: ExplanationContext) -> str:
    reads_caption = context.kinds.get(name, get_cue_spec(name).kind) == "caption"
    if reads_caption and not row["text"].strip():
        return "there is no caption"
    if name not in CUE_SPECS:
        return "its scorer or table gave no value"
    if reads_caption and LANGUAGE_NOTE in row["notes"]:
        return "the caption is not in English"
    if row["subject_box"] is None and all(row.get(f"cue_{cue}") is None for cue in CUE_SPECS):
        return "no subject or background was found"
    if row["subject_box"] is None and CUE_SPECS[name].needs_subject:
        return "no subject was found"
    return "the caption is boilerplate" if reads_caption else "the head gave no value"


def _describe_types(row: Row) -> str:
    types = row.get("fused_types")
    if types is None:
        # Predictions without `scene_types` are older than `generated_image`.
        scene_types = row.get("scene_types") or ["scene_mismatch"] * bool(row["scene_flag"])
        types = [*(row["hammer_types"] or ()), *scene_types]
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
        yield "the cues that locate a subject are too weak on their own"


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
