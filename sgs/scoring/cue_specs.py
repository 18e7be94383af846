"""The table of the scene head's cues. Fusion, the predictions and the reports derive from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sgs.config.fields import CueKind


class Ramp(NamedTuple):
    """Turns a cue's surprisal into evidence, which grows by `slope` from about `onset` on."""

    onset: float
    slope: float


DEFAULT_RAMP = Ramp(3.0, 1.0)
"""A value counts for little until under 5% of authentic photos reach it."""


@dataclass(frozen=True)
class CueSpec:
    kind: CueKind  # A `caption` cue abstains without a caption, and can mark words.
    label: str
    similarity_label: str | None = None  # Of its `sim_NAME` field, if the predictions have one.
    finding: str = ""  # The sentence that leads a verdict which this cue flags.
    needs_subject: bool = False
    ramp: Ramp = DEFAULT_RAMP
    overlap_group: str | None = None  # Of the cues in one group, only the strongest counts.
    judges_provenance: bool = False  # It supplies no box, and its type is `generated_image`.


CUE_SPECS: Mapping[str, CueSpec] = {
    # An unrelated caption raises both caption cues, and must not count twice.
    "fg_text": CueSpec(
        "caption",
        "Subject vs. caption",
        "subject–caption",
        "The caption does not match the photo",
        needs_subject=True,
        overlap_group="text",
    ),
    "bg_text": CueSpec(
        "caption",
        "Background vs. caption",
        "background–caption",
        "The caption does not match the photo",
        overlap_group="text",
    ),
    # The picture cues have steeper ramps, since their moderate values are common in authentic news.
    "fg_bg": CueSpec(
        "picture",
        "Subject vs. background",
        "subject–background",
        "The subject does not belong in this scene",
        needs_subject=True,
        ramp=Ramp(3.5, 2.0),
    ),
    "backdrop": CueSpec(
        "picture",
        "Implausible backdrop",
        "backdrop",
        "The scene looks implausible",
        ramp=Ramp(4.25, 2.0),
    ),
    "generated": CueSpec(
        "picture",
        "Generated picture",
        finding="The picture looks generated",
        ramp=Ramp(3.0, 2.0),
        judges_provenance=True,
    ),
}
SIMILARITY_LABELS = {
    f"sim_{name}": spec.similarity_label
    for name, spec in CUE_SPECS.items()
    if spec.similarity_label
}
"""The fields of the predictions that hold region scores."""

LANGUAGE_NOTE = "The caption is not in English, so the scene head did not judge it."
"""A row with this note has no caption cues."""


def get_cue_spec(name: str) -> CueSpec:
    """Return the spec of one of the head's cues, or the defaults for any other cue."""
    return CUE_SPECS.get(name) or CueSpec("picture", name)
