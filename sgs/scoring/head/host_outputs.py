"""A batch's outputs on the host, and their conversion to scores and subject masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sgs.scoring.base import Scores
from sgs.scoring.cue_specs import CUE_SPECS

ABSTENTION = -np.inf
"""The value of a cue that abstains. NaN would hide damaged weights."""
DETAILS = ("fg_text", "bg_text", "fg_bg", "backdrop")
"""The cues that have a region score, `sim_NAME`."""
WORDS = ("fg_text", "bg_text", "sim_fg_text", "sim_bg_text")
UNREAD_WORD_SCORES = np.array([-20, -20, 0, 0], np.float32)
EMBEDDINGS = ("foreground", "background", "image", "caption")
MIN_COMPONENT_SHARE = 0.1
"""An 8-connected component under this fraction of its mask's largest component is dropped."""


def drop_small_components(masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a copy of masks (B, H, W) without their small connected components."""
    masks, neighbourhood = masks.copy(), np.ones((3, 3), bool)
    for mask in masks:
        labels, component_count = ndimage.label(mask, neighbourhood)
        if component_count > 1:
            pixel_labels = labels[mask]
            areas = np.bincount(pixel_labels)
            mask[mask.copy()] = (areas >= MIN_COMPONENT_SHARE * areas.max())[pixel_labels]
    return masks


@dataclass(frozen=True)
class SubjectArrays:
    """The subjects of U images: `masks` (U, 112, 112), `has_subject` and `is_scored` (U,)."""

    masks: NDArray[np.bool_]
    has_subject: NDArray[np.bool_]
    is_scored: NDArray[np.bool_]
    is_predicted: bool

    def build_masks(self) -> NDArray[np.bool_]:
        """Return masks (U, 112, 112), which are empty where there is no subject."""
        masks = drop_small_components(self.masks) if self.is_predicted else self.masks.copy()
        masks[~self.has_subject] = False
        return masks


@dataclass(frozen=True)
class CueArrays:
    """`CueOutputs` and embeddings (N, 4, E) of N captions; `words` has an array for each."""

    cue_names: Sequence[str]
    image_index: Sequence[int]
    subjects: SubjectArrays
    cues: NDArray[np.float32]
    details: NDArray[np.float32]
    words: Sequence[NDArray[np.float32]]
    embeddings: NDArray[np.float32]

    def build_scores(self) -> list[Scores]:
        """Return N scores, which omit the cues that abstain."""
        return list(map(self._build_row, range(len(self.cues))))

    def _build_row(self, row: int) -> Scores:
        if not self.subjects.is_scored[image := self.image_index[row]]:
            return Scores()
        words, has_subject = self.words[row], bool(self.subjects.has_subject[image])
        defined = _list_defined_cues(len(words) > 0, has_subject)
        cues = zip(self.cue_names, self.cues[row].tolist(), strict=True)
        scored = {name: cue for name, cue in cues if name in defined and cue != ABSTENTION}
        details = zip(DETAILS, self.details[row].tolist(), strict=True)
        similarities = {f"sim_{name}": value for name, value in details if name in defined}
        names = scored | similarities
        return Scores(
            scored,
            similarities,
            {name: row for name, row in zip(WORDS, words.T.copy(), strict=True) if name in names},
            dict([*zip(EMBEDDINGS, self.embeddings[row], strict=True)][0 if has_subject else 1 :]),
        )


@cache
def _list_defined_cues(has_words: bool, has_subject: bool) -> list[str]:
    return [
        name
        for name, spec in CUE_SPECS.items()
        if (has_words or spec.kind != "caption") and (has_subject or not spec.needs_subject)
    ]
