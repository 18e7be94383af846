"""The interface of a fusion rule, with the default fusion of boxes and tokens."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from sgs.config import FusionConfig
from sgs.config.fields import CueKind
from sgs.fusion.logistic import LogisticModel
from sgs.fusion.outputs import (
    MAX_LOGIT,
    BoolArray,
    Detections,
    Evidence,
    Float32Array,
    Float64Array,
    IndexArray,
    SceneOutputs,
)

FULL_STRENGTH_WEIGHT = 0.25

type CueSelector = CueKind | Literal["provenance", "mismatch", "box"]
"""A subset of the cues. `provenance` is `generated`, `mismatch` is every other cue, and `box` is
the picture cues among those."""


class RuleSetting(Protocol):
    """The part of a `FusionSetting` that a rule reads."""

    @property
    def config(self) -> FusionConfig: ...

    @property
    def model(self) -> LogisticModel | None: ...

    def get_weights(self, kind: CueSelector | None = None) -> dict[str, float]: ...

    def compute_excess(
        self, evidence: Evidence, kind: CueSelector | None = None
    ) -> Float64Array: ...


@dataclass(frozen=True)
class FusionInput:
    setting: RuleSetting
    base: Detections
    scene: SceneOutputs
    evidence: Evidence
    scores: Float64Array  # (N,): the scene score; NaN where every weighted cue abstains
    excess: Float64Array  # (N,): the scene score minus its threshold
    piece_rows: IndexArray
    piece_words: IndexArray

    @property
    def margins(self) -> Float64Array:
        """The detector's log-odds (N,) of a fake."""
        pristine, fake = self.base.binary_logits.T.astype(np.float64)
        margins: Float64Array = fake - pristine
        return margins

    @property
    def strength(self) -> float:
        """The factor on the scene's odds: `binary_weight` / FULL_STRENGTH_WEIGHT, at most 1."""
        return min(self.setting.config.binary_weight / FULL_STRENGTH_WEIGHT, 1)

    @property
    def log_odds(self) -> Float64Array:
        """The scene's log-odds (N,) of a fake: at full strength, above 0 on flagged rows."""
        return self.setting.config.binary_weight * self.excess + math.log(self.strength)

    def build_logits(self, margins: Float64Array) -> Float32Array:
        """Return binary logits (N, 2) with these margins, or the detector's where one is NaN."""
        logits = self.base.binary_logits.copy()
        fake = logits[:, 0] + margins.clip(-MAX_LOGIT, MAX_LOGIT)
        np.copyto(logits[:, 1], fake, casting="same_kind", where=~np.isnan(fake))
        return logits

    def find_flagged_rows(self, kind: CueSelector, margin: float = 0) -> IndexArray:
        """Return the flagged rows on which one kind of cue alone exceeds its own threshold."""
        rows = np.flatnonzero(self.excess > 0)
        evidence = {name: values[rows] for name, values in self.evidence.items()}
        return rows[self.setting.compute_excess(evidence, kind) > margin]


class FusionRule(Protocol):
    """Combines the detector's outputs with the scene's.

    Each method returns a new array, in which a row depends only on that row's inputs.
    """

    def find_affected_rows(self, excess: Float64Array) -> BoolArray:
        """Return the rows that the rule can change. A sweep regrades only those."""
        return np.ones(len(excess), dtype=bool)

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        """Return logits (N, 2): pristine, fake."""

    def fuse_boxes(self, inputs: FusionInput) -> Float32Array:
        # Caption cues and `generated` do not locate an edit, and DGM4's text swaps have no box.
        rows = inputs.find_flagged_rows("box", inputs.setting.config.box_margin)
        subjects, boxes = inputs.scene.subject_boxes, inputs.base.boxes.copy()
        has_box = inputs.base.select(rows, rows[:0]).has_box
        rows = rows[~has_box & ~np.isnan(subjects[rows, 0])]
        boxes[rows] = subjects[rows]
        return boxes

    def fuse_token_logits(self, inputs: FusionInput) -> Float32Array:
        is_flagged = np.zeros(len(inputs.excess), dtype=bool)
        is_flagged[inputs.find_flagged_rows("caption")] = True
        pieces = np.flatnonzero(is_flagged[inputs.piece_rows])
        log_odds = compute_word_log_odds(inputs.scene, inputs.setting, inputs.piece_words[pieces])
        return add_odds(inputs.base.token_logits, pieces[log_odds > 0], log_odds[log_odds > 0])


class IsolatedRule(FusionRule):
    """Calls a user's rule with copies of the arrays, so that it cannot modify other results."""

    def __init__(self, rule: FusionRule) -> None:
        self.rule = rule

    def find_affected_rows(self, excess: Float64Array) -> BoolArray:
        return self.rule.find_affected_rows(excess.copy())

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        return self.rule.fuse_binary_logits(_copy_arrays(inputs))

    def fuse_boxes(self, inputs: FusionInput) -> Float32Array:
        return self.rule.fuse_boxes(_copy_arrays(inputs))

    def fuse_token_logits(self, inputs: FusionInput) -> Float32Array:
        return self.rule.fuse_token_logits(_copy_arrays(inputs))


def _copy_arrays(inputs: FusionInput) -> FusionInput:
    arrays = {name: deepcopy(value) for name, value in vars(inputs).items() if name != "setting"}
    return replace(inputs, **arrays)


def compute_word_log_odds(
    scene: SceneOutputs, setting: RuleSetting, words: IndexArray
) -> Float64Array:
    """Return each word's largest conflict, with its odds multiplied by `token_weight`."""
    conflict = np.full(len(words), -np.inf)
    for name in setting.get_weights("caption").keys() & scene.conflicts.keys():
        values = scene.conflicts[name][words]
        np.fmax(conflict, values, out=conflict, where=values != 0)  # 0 means no word score.
    weight = setting.config.token_weight
    conflict += math.log(weight) if weight else -np.inf
    return conflict


def add_odds(logits: Float32Array, indices: IndexArray, log_odds: Float64Array) -> Float32Array:
    """Add the scene's odds to the detector's at `indices`. Odds above 1 always give a flag."""
    pristine, fake = logits[indices].T
    raised = np.logaddexp(fake, pristine + np.minimum(log_odds, MAX_LOGIT)).astype(np.float32)
    logits = logits.copy()
    # Evidence only just over the threshold must survive the rounding to float32.
    floor = np.where(log_odds > 0, np.nextafter(pristine, np.float32(np.inf)), -np.inf)
    logits[indices, 1] = np.maximum(raised, floor)
    return logits
