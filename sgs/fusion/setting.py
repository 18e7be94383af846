"""A fusion setting: the weights and the threshold that turn cues into scene scores and flags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from sgs.base.errors import InputError, raise_problems, suggest_name
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.config import EvalConfig, FusionConfig
from sgs.config.fields import CueKind
from sgs.fusion.calibration import Calibration
from sgs.fusion.logistic import LogisticModel
from sgs.fusion.outputs import BoolArray, Evidence, Float64Array
from sgs.fusion.rule import CueSelector, FusionRule, IsolatedRule
from sgs.plugins import FUSION_RULES, find_class, hash_class_code
from sgs.scoring.cue_specs import CUE_SPECS, get_cue_spec
from sgs.scoring.head_file import read_head_info


class IdentifiedDetector(Protocol):
    """The part of a base detector that a fitted rule is checked against."""

    name: str

    @property
    def store_name(self) -> str: ...

    def compute_identity(self) -> str: ...


@dataclass(frozen=True)
class FusionSetting:
    """A `fusion` config with its calibration and fitted rule.

    `kinds` has the kind of each enabled cue. Without a calibration, the raw cues are summed.
    """

    config: FusionConfig
    kinds: Mapping[str, CueKind]
    calibration: Calibration | None
    model: LogisticModel | None = None  # Of the `logistic` rule, once it is fitted.

    def __post_init__(self) -> None:
        raise_problems(
            [
                f"fusion.weights.{name}: no enabled scorer has that cue. "
                + suggest_name(name, self.kinds)
                for name in self.config.weights
                if name not in self.kinds
            ]
        )
        if self.calibration is None and self.get_weights() and self.config.threshold is None:
            raise InputError(
                "These cues have no calibration. Run them on authentic photos, then `sgs "
                "calibrate` and set `fusion.calibration`; or set `fusion.threshold` on their sum."
            )
        self.compute_threshold()
        self.build_rule()

    def build_rule(self) -> FusionRule:
        rule: FusionRule = self.rule_class()
        return rule if self.config.rule in FUSION_RULES else IsolatedRule(rule)

    @cached_property
    def rule_class(self) -> type[Any]:
        rule_class = find_class("fusion.rule", self.config.rule, FUSION_RULES, "fuse_binary_logits")
        if not hasattr(rule_class, "find_affected_rows"):
            raise InputError(f"{self.config.rule} must subclass `sgs.fusion.rule.FusionRule`.")
        return rule_class

    @classmethod
    def from_config(
        cls, config: EvalConfig, kinds: Mapping[str, CueKind], detector: IdentifiedDetector | None
    ) -> Self:
        path = get_calibration_file(config)
        setting = cls(
            config.fusion, kinds, None if path is None else load_calibration(path, config)
        )
        if not setting.needs_fitting or detector is None:
            return setting
        if (rule_file := config.fusion.rule_file) is None:
            raise InputError(
                "fusion.rule=logistic needs its fitted `fusion.rule_file`. `sgs ablate` and `sgs "
                "calibrate --rule logistic` write one."
            )
        model = LogisticModel.load(rule_file)
        if not config.fusion.allow_other_detector:
            _check_detector(rule_file, model, detector)
        expected = {
            "cues with a weight": (sorted(model.cues), sorted(setting.get_weights())),
            "calibration": (model.calibration, path and hash_file(path)),
        }
        for name, (fitted, configured) in expected.items():
            if fitted != configured:
                raise InputError(
                    f"{rule_file} was fitted with the {name} {fitted}, and this run has "
                    f"{configured}. Use the settings that it was fitted with, or fit it again."
                )
        return replace(setting, model=model)

    @property
    def needs_fitting(self) -> bool:
        return self.config.rule == "logistic" and bool(self.get_weights())

    def replace_keys(self, **keys: Any) -> Self:
        """Return this setting with other `fusion` keys, unfitted."""
        return replace(self, config=self.config.model_copy(update=keys), model=None)

    def identify_rule(self) -> list[str]:
        """Return values that identify the code of a user's rule, and the fitted parameters."""
        name = self.config.rule
        code = [] if name in FUSION_RULES else [hash_values(hash_class_code(name, self.rule_class))]
        return [*code, *([self.model.model_dump_json()] if self.model else [])]

    def get_weights(self, kind: CueSelector | None = None) -> dict[str, float]:
        """Return the weights above zero, of all the cues or of one kind."""
        weights = {**(self.calibration.weights if self.calibration else {}), **self.config.weights}
        return {
            name: weights[name]
            for name in self.kinds
            if weights.get(name) and kind in (None, *self._list_selectors(name))
        }

    def _list_selectors(self, name: str) -> tuple[CueSelector, ...]:
        kind = self.kinds[name]
        spec = self.calibration.get_cue_spec(name) if self.calibration else get_cue_spec(name)
        if spec.judges_provenance:
            return kind, "provenance"
        return (kind, "mismatch", "box") if kind == "picture" else (kind, "mismatch")

    def find_scene_types(self, cues: Mapping[str, Float64Array]) -> tuple[BoolArray, BoolArray]:
        """Return which rows are flagged as a scene mismatch, and which as a generated image.

        A flagged row has the type whose cues give more of its score, and also the other type if
        that type's cues would flag the row on their own.
        """
        evidence, threshold = self.compute_evidence(cues), self.compute_threshold()
        is_flagged = self.compute_scores(evidence) > threshold
        mismatch, generated = (
            np.nan_to_num(self.compute_scores(evidence, selector), nan=-np.inf)
            for selector in ("mismatch", "provenance")
        )
        return (
            is_flagged & ((mismatch > threshold) | (mismatch >= generated)),
            is_flagged & ((generated > threshold) | (generated > mismatch)),
        )

    def _normalize_weights(self, kind: CueSelector | None) -> dict[str, float]:
        """Scale the weights so that the largest is the calibration's largest.

        An explicit `threshold` is in the units of the weighted sum, so it keeps them as given.
        """
        weights = self.get_weights(kind)
        if not weights or self.calibration is None or self.config.threshold is not None:
            return weights
        scale = max(self.calibration.weights.values()) / max(self.get_weights().values())
        return {name: float(f"{weight * scale:.12g}") for name, weight in weights.items()}

    @property
    def false_alarm_rate(self) -> float | None:
        if self.calibration is None or self.config.threshold is not None:
            return None
        return self.config.false_alarm_rate or self.calibration.false_alarm_rate

    def compute_threshold(self, kind: CueSelector | None = None) -> float:
        if not (weights := self._normalize_weights(kind)):
            return np.inf
        if self.calibration is None:
            return np.inf if self.config.threshold is None else self.config.threshold
        rate = self.false_alarm_rate or self.calibration.false_alarm_rate
        calibrated = self.calibration.compute_threshold(weights, rate)
        return calibrated if self.config.threshold is None else self.config.threshold

    def compute_evidence(self, cues: Mapping[str, Float64Array]) -> Evidence:
        """Return each cue on its calibrated scale, which does not depend on the weights."""
        if self.calibration is None:
            return cues
        return {name: self.calibration.compute_evidence(name, cue) for name, cue in cues.items()}

    def compute_scores(self, evidence: Evidence, kind: CueSelector | None = None) -> Float64Array:
        """Return each row's scene score: NaN where every weighted cue abstains."""
        weights = self._normalize_weights(kind)
        if self.calibration is not None:
            return self.calibration.combine_evidence(evidence, weights)
        terms = np.stack([evidence[name] * weights.get(name, np.nan) for name in self.kinds])
        return np.where(np.isnan(terms).all(axis=0), np.nan, np.nansum(terms, axis=0))

    def compute_excess(self, evidence: Evidence, kind: CueSelector | None = None) -> Float64Array:
        """Return each row's scene score minus the threshold. Above zero flags the row."""
        return self.compute_scores(evidence, kind) - self.compute_threshold(kind)


def _check_detector(rule_file: Path, model: LogisticModel, detector: IdentifiedDetector) -> None:
    """Raise InputError unless `model` was fitted on the scores of `detector`."""
    if model.detector_identities:
        if detector.compute_identity() in model.detector_identities:
            return
    # Without identities, only names can be compared. Version 1 calls hammer-small "HAMMER".
    elif model.detector.lower() in (detector.name.lower(), detector.store_name):
        return
    raise InputError(
        f"{rule_file} was fitted with the detector {model.detector}, and this run's detector, "
        f"{detector.name}, has a different checkpoint, table, code or options. Fit a rule for this "
        "detector. If both give scores of the same model, such as its validation and test tables, "
        "set `fusion.allow_other_detector=true`."
    )


def get_calibration_file(config: EvalConfig) -> Path | None:
    """Return `fusion.calibration`, or else the calibration in the scene head's directory."""
    if config.fusion.raw_cues or config.sgs is None:
        return None
    if config.fusion.calibration or config.sgs.head is None:
        return config.fusion.calibration
    return config.sgs.head.weights_file.with_name("calibration.json")


def load_calibration(path: Path, config: EvalConfig) -> Calibration:
    """Load the calibration at `path`.

    Raise InputError if it was made with another scene head, as its false-alarm rate would be wrong.
    """
    calibration, head = Calibration.load(path), config.sgs and config.sgs.head
    if head and calibration.head and calibration.head != hash_file(head.weights_file):
        raise InputError(
            f"The calibration {path} was made with other scene head weights than "
            f"{head.weights_file}. Use the weights that it was made with, or make a new one: run "
            "`sgs test` on authentic photos without `fusion.calibration`, then `sgs calibrate`."
        )
    names_no_head = calibration.head is None and any(
        name in CUE_SPECS and not CUE_SPECS[name].judges_provenance for name in calibration.cues
    )
    if (
        head
        and names_no_head
        and not read_head_info(head.weights_file).format.accepts_unnamed_calibration
    ):
        raise InputError(
            f"The calibration {path} names no scene head, so it is valid only for a head of "
            f"format 1, and {head.weights_file} is newer. Make a new one: run `sgs test` on "
            "authentic photos without `fusion.calibration`, then `sgs calibrate`."
        )
    return calibration
