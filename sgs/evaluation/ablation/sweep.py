"""Evaluate many fusion settings on one set of outputs, with the same results as `test`.

It calls `fuse_outputs` and `compute_row_metrics` only on the rows and pieces that can change.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress

import numpy as np

from sgs.evaluation.inference.labels import Labels
from sgs.evaluation.metrics.row_metrics import RowMetrics, compute_row_metrics
from sgs.fusion.calibration import Calibration
from sgs.fusion.fuse import fuse_outputs, get_scene_only_setting
from sgs.fusion.outputs import (
    BoolArray,
    Detections,
    Evidence,
    Float64Array,
    IndexArray,
    RawOutputs,
    select_pieces,
)
from sgs.fusion.rule import FusionRule
from sgs.fusion.setting import FusionSetting

type FitInputs = tuple[Float64Array, Evidence, Evidence, BoolArray]


class Sweep:
    """Evaluates settings on the rows that are labelled and scored.

    `classes` has every row's `fake_cls`. Only a `METRIC@TYPE` objective needs it.
    """

    def __init__(self, outputs: RawOutputs, labels: Labels, classes: Sequence[str | None] = ()):
        self._outputs, self._labels = outputs, labels
        self._base = outputs.base or Detections.create_empty(len(labels.known), len(labels.pieces))
        self._rows = np.flatnonzero(labels.known)
        known_classes = np.array(list(compress(classes, labels.known)), dtype=np.str_)
        self.class_rows = {str(name): known_classes == name for name in np.unique(known_classes)}
        self.has_detector = outputs.base is not None
        # Fusion adds the scene's outputs to these wherever it applies.
        provided = outputs.base.provided if outputs.base else frozenset()
        row_metrics = compute_row_metrics(self._base, labels).select(self._rows)
        self.baseline = replace(row_metrics, provided=provided)
        self._select_pieces = lru_cache(maxsize=8)(self._select_known_pieces)
        self._evidence: dict[Calibration | None, Evidence] = {}

    def evaluate_setting(self, setting: FusionSetting) -> RowMetrics:
        """Return the per-row results of `test`'s `fused`, or of `scene` without a detector."""
        setting = setting if self.has_detector else get_scene_only_setting(setting)
        rule, weight = setting.build_rule(), setting.config.token_weight
        has_defaults = all(
            getattr(type(rule), name) is getattr(FusionRule, name)
            for name in ("fuse_boxes", "fuse_token_logits")
        )
        min_conflict = -math.log(max(weight, 1)) if has_defaults else None
        outputs, labels, dropped_counts = self._select_pieces(min_conflict)
        evidence = self._get_evidence(setting)
        scores = setting.compute_scores(evidence)
        excess = scores - setting.compute_threshold()
        is_flagged = excess > 0
        is_affected = rule.find_affected_rows(excess) | is_flagged
        # By default, boxes and tokens change only on flagged rows.
        rows = np.flatnonzero(is_flagged if has_defaults else is_affected)
        selection = rows, *select_pieces(rows, labels.piece_counts)
        selected = {name: values.take(rows) for name, values in evidence.items()}
        fused = fuse_outputs(outputs.select(*selection), setting, selected)
        changed = compute_row_metrics(fused.detections, labels.select(*selection))
        changed.pieces[:, 0] += dropped_counts[rows]
        row_metrics = self.baseline.replace_rows(rows, changed)
        if not self.has_detector:
            return row_metrics.rank_by_scene(scores)
        if is_affected.sum() > len(rows) and "binary" in setting.config.targets:
            binary = fuse_outputs(outputs, setting, evidence, binary_only=True).detections
            return replace(row_metrics, scores=binary.ranking_scores, flags=binary.flags)
        return row_metrics

    def get_fit_inputs(self, setting: FusionSetting, rows: IndexArray | slice) -> FitInputs:
        """Return the margins, cues, evidence and labels that the `logistic` rule is fitted on."""
        assert self._outputs.scene is not None
        pristine, fake = self._base.binary_logits[self._rows[rows]].T.astype(np.float64)
        cues = {name: cue[self._rows[rows]] for name, cue in self._outputs.scene.cues.items()}
        evidence = {name: cue[rows] for name, cue in self._get_evidence(setting).items()}
        return fake - pristine, cues, evidence, self.baseline.fake[rows]

    def _get_evidence(self, setting: FusionSetting) -> Evidence:
        assert self._outputs.scene is not None
        if setting.calibration not in self._evidence:
            cues = self._outputs.scene.select(self._rows).cues
            self._evidence[setting.calibration] = setting.compute_evidence(cues)
        return self._evidence[setting.calibration]

    def _select_known_pieces(
        self, min_conflict: float | None
    ) -> tuple[RawOutputs, Labels, IndexArray]:
        """Select the known rows' outputs and labels, and count each row's dropped pieces.

        Under the default token fusion, a piece that is not edited, marked, or in conflict above
        `min_conflict` is a true negative. With None, every piece is kept.
        """
        outputs, labels, rows = self._outputs, self._labels, self._rows
        assert outputs.scene is not None
        is_kept = labels.known[labels.piece_rows]
        if min_conflict is not None:
            conflicts = (
                cue[outputs.piece_words] > min_conflict for cue in outputs.scene.conflicts.values()
            )
            is_kept &= np.logical_or.reduce([labels.pieces, self._base.marked, *conflicts])
        pieces = np.flatnonzero(is_kept)
        selection = rows, pieces, np.searchsorted(rows, labels.piece_rows[pieces])
        kept = labels.select(*selection)
        dropped_counts = (labels.piece_counts[rows] - kept.piece_counts) * kept.words_known
        return outputs.select(*selection), kept, dropped_counts
