"""Fuse the scene's evidence into the base detector's binary logit, box and token logits."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sgs.base.errors import InputError
from sgs.config.fusion import TARGETS, Target
from sgs.fusion.outputs import BoolArray, Detections, Evidence, Float64Array, RawOutputs
from sgs.fusion.rule import FULL_STRENGTH_WEIGHT, FusionInput
from sgs.fusion.setting import FusionSetting

BINARY: tuple[Target, ...] = ("binary",)


@dataclass(frozen=True)
class FusedOutputs:
    scene_scores: Float64Array  # (N,); NaN where every cue abstains
    scene_flags: BoolArray
    skipped: BoolArray  # The rows on which the cascade skips the detector.
    base: Detections  # The detector's outputs, empty on the skipped rows.
    detections: Detections


def fuse_outputs(
    outputs: RawOutputs,
    setting: FusionSetting,
    evidence: Evidence | None = None,
    *,
    binary_only: bool = False,
) -> FusedOutputs:
    """Fuse the scene's outputs into the detector's. With no detector, return the scene's alone.

    A sweep passes cached `evidence`, and with `binary_only` skips the boxes and tokens.
    """
    scene = outputs.scene
    assert scene is not None
    evidence = evidence or setting.compute_evidence(scene.cues)
    scores = setting.compute_scores(evidence)
    excess = scores - setting.compute_threshold()
    skipped = (excess > 0) & (setting.config.cascade == "skip")
    fused = base = _clear_skipped_rows(outputs, skipped)
    if outputs.base is None:
        fused, setting = replace(fused, provided=scene.provided), get_scene_only_setting(setting)
    if setting.get_weights():
        pieces = outputs.piece_rows, outputs.piece_words
        inputs = FusionInput(setting, fused, scene, evidence, scores, excess, *pieces)
        fused = _apply_rule(setting, inputs, BINARY if binary_only else setting.config.targets)
        if skipped.any() and outputs.base is not None:
            scene_only = get_scene_only_setting(setting)
            alone = _apply_rule(scene_only, replace(inputs, setting=scene_only), BINARY)
            logits = np.where(skipped[:, None], alone.binary_logits, fused.binary_logits)
            fused = replace(fused, binary_logits=logits)
    return FusedOutputs(scores, excess > 0, skipped, base, fused)


def get_scene_only_setting(setting: FusionSetting) -> FusionSetting:
    """Return the setting for rows with no detector output: it flags them by the scene score."""
    binary_weight = max(setting.config.binary_weight, FULL_STRENGTH_WEIGHT)
    return setting.replace_keys(rule="gated", targets=TARGETS, binary_weight=binary_weight)


def _apply_rule(
    setting: FusionSetting, inputs: FusionInput, targets: Collection[Target]
) -> Detections:
    config, base, rule = setting.config, inputs.base, setting.build_rule()
    abstains = np.isnan(inputs.scores)
    arrays = {}
    if "binary" in targets and config.binary_weight:
        arrays["binary_logits"] = rule.fuse_binary_logits(inputs)
    if "box" in targets:
        arrays["boxes"] = rule.fuse_boxes(inputs)
    if "tokens" in targets:
        arrays["token_logits"] = rule.fuse_token_logits(inputs)
    checked: dict[str, Any] = {}
    for name, array in arrays.items():
        original = getattr(base, name)
        if np.shape(array) != original.shape:
            raise InputError(
                f"fusion.rule {config.rule} returned {name} of shape {np.shape(array)}; expected "
                f"{original.shape}."
            )
        # A row on which every cue abstains keeps the detector's outputs under any rule.
        kept = np.flatnonzero(abstains[inputs.piece_rows] if name == "token_logits" else abstains)
        values = checked[name] = np.array(array, dtype=np.float32)
        values[kept] = original.take(kept, axis=0)
        if not np.isfinite(values).all():
            raise InputError(f"fusion.rule {config.rule} returned {name} that are not finite.")
    added = {kind for kind in inputs.scene.provided if kind in targets}
    return replace(base, **checked, provided=base.provided | added)


def _clear_skipped_rows(outputs: RawOutputs, skipped: BoolArray) -> Detections:
    if outputs.base is None:
        return Detections.create_empty(len(skipped), len(outputs.piece_rows))
    if not skipped.any():
        return outputs.base
    base, empty = deepcopy(outputs.base), Detections.create_empty(1, 1)
    base.binary_logits[skipped] = empty.binary_logits
    base.type_logits[skipped] = empty.type_logits
    base.boxes[skipped] = empty.boxes
    base.token_logits[np.flatnonzero(skipped[outputs.piece_rows])] = empty.token_logits
    return base
