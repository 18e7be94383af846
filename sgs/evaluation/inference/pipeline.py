"""The stages that a config enables, in execution order, and its fusion setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from sgs.base.errors import InputError
from sgs.config import EvalConfig, SgsConfig
from sgs.config.fields import CueKind
from sgs.config.head import HeadConfig
from sgs.data.record import Record
from sgs.data.score_tables import join_scores
from sgs.detectors.base import BaseDetector, DetectorOutput, Tokenizer, TokenizerSpec
from sgs.detectors.detection import check_box_units
from sgs.detectors.factory import build_detector
from sgs.evaluation.inference.detector_stages import build_detector_stage
from sgs.evaluation.inference.head_stage import HeadStage
from sgs.evaluation.inference.items import Item, create_items
from sgs.evaluation.inference.plugin_stages import SegmenterStage, build_scorer_stage
from sgs.evaluation.inference.stages import ImageStage, Model, Stage
from sgs.fusion.outputs import Float64Array
from sgs.fusion.setting import FusionSetting
from sgs.scoring.base import Scores

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime


class TableOutputs(NamedTuple):
    """The outputs that come from the user's tables: one entry per record."""

    cues: Mapping[str, Float64Array]
    detections: Sequence[DetectorOutput | None] | None


@dataclass
class Pipeline:
    config: EvalConfig
    detector: BaseDetector | None = None
    masks: Stage[Scores] | None = None
    scorers: Sequence[Stage[Scores]] = ()
    fusion: FusionSetting | None = None
    images: ImageStage = field(default_factory=ImageStage)
    models: dict[str, Model[Any]] = field(default_factory=dict)  # Of the stages loaded so far.

    def __post_init__(self) -> None:
        if not self.needs_images:  # Sizes from headers say nothing of damage, so they stay apart.
            self.images.name = "image-sizes"

    @cached_property
    def detector_stage(self) -> Stage[DetectorOutput] | None:
        detector = self.detector
        return build_detector_stage(detector) if detector and detector.runs_model else None

    @property
    def stages(self) -> list[Stage[Any]]:
        """The stages in execution order. The detector is last, so that the cascade can skip it."""
        stages = (self.images, self.masks, *self.scorers, self.detector_stage)
        return list(dict.fromkeys(stage for stage in stages if stage is not None))

    @property
    def needs_images(self) -> bool:
        """Whether any model runs. Otherwise every output comes from a table."""
        return self.stages != [self.images]

    @property
    def tokenizer_spec(self) -> TokenizerSpec:
        """The detector's tokenizer, or the configured tokenizer if the detector is off."""
        detector = self.detector
        return detector.tokenizer_spec if detector else TokenizerSpec.from_config(self.config)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return (self.detector or self.tokenizer_spec).build_tokenizer()

    def list_detector_notes(self) -> list[str]:
        """Return the notes on the detector, its precision and the perturbation of its inputs."""
        perturbation = self.config.perturb
        notes = [f"perturb={perturbation}: every image was perturbed."] if perturbation else []
        if (detector := self.detector) is None:
            return notes
        note = (
            f"precision=fast: {detector.name}'s figures are close to the exact ones, but not the "
            "same."
        )
        is_approximate = detector.runs_model and self.config.precision == "fast"
        return [*notes, *detector.get_notes(), *[note] * is_approximate]

    def create_items(self, records: Sequence[Record]) -> list[Item]:
        """Tokenize and hash `records`, and assign them the configured perturbation."""
        if perturbation := self.config.perturb:
            records = [replace(record, perturbation=perturbation) for record in records]
        batch_size = self.detector.fixed_batch_size if self.detector else None
        return create_items(records, self.tokenizer, batch_size)

    def load_models(self, stages: Sequence[Stage[Any]], runtime: "Runtime") -> None:
        """Load the models of `stages` that are not in `models` yet."""
        # By default the detector is first, so that a wrong checkpoint fails early.
        for stage in stages if self.detector and self.detector.loads_last else reversed(stages):
            if stage.name not in self.models:
                self.models[stage.name] = stage.load_model(runtime)

    def join_tables(self, records: Sequence[Record]) -> TableOutputs:
        """Read the configured score tables, and join their rows to `records`."""
        tables = self.config.sgs.tables if self.config.sgs else {}
        cues = {name: join_scores(table, records) for name, table in tables.items()}
        if self.detector is None or self.detector.runs_model:
            return TableOutputs(cues, None)
        detections = self.detector.get_table_outputs(records)
        check_box_units(self.detector, detections)
        return TableOutputs(cues, detections)


def build_pipeline(config: EvalConfig) -> Pipeline:
    """Build the stages, and check the config's models and fusion settings. No weights load."""
    if config.perturb:
        check_perturbation_support(config)
    detector = build_detector(config)
    if config.sgs is None:
        if detector is None:
            raise InputError("There is nothing to run: `hammer` and `sgs` are both off.")
        return Pipeline(config, detector)
    masks, scorers = _build_scene_stages(config.sgs)
    fusion = FusionSetting.from_config(config, _collect_cue_kinds(config.sgs, scorers), detector)
    return Pipeline(config, detector, masks, scorers, fusion)


def check_perturbation_support(config: EvalConfig) -> None:
    """Raise InputError if `config` reads files that were computed from unperturbed images."""
    if tables := config.score_tables:
        raise InputError(
            f"The scores in {tables[0].path} cannot be recomputed for perturbed images. Remove "
            "`detector_table` and `sgs.tables`, or run that model as a detector or scorer class."
        )
    segmenter = config.sgs and config.sgs.segmenter
    if segmenter and segmenter.type == "precomputed" and segmenter.options.get("crops"):
        raise InputError(
            "The files in `sgs.segmenter.crops` were cut from unperturbed images. To perturb the "
            "images, set `sgs.segmenter.masks` instead."
        )


def _build_scene_stages(
    config: SgsConfig,
) -> tuple[Stage[Scores] | None, list[Stage[Scores]]]:
    if config.head is None and not config.scorers:
        return None, []
    other = None if config.segmenter.type == "head" else SegmenterStage(config.segmenter)
    if other is None and config.segmenter.options:
        raise InputError("The `head` segmenter has no options of its own: set them in `sgs.head`.")
    masks = other or HeadStage(config.head or HeadConfig(), None)
    scorers: list[Stage[Scores]] = [
        build_scorer_stage(name, scorer, masks) for name, scorer in config.scorers.items()
    ]
    if config.head:
        scorers.insert(0, HeadStage(config.head, other) if other else masks)
    return masks, scorers


def _collect_cue_kinds(config: SgsConfig, scorers: Sequence[Stage[Any]]) -> dict[str, CueKind]:
    declared = [item for stage in scorers for item in stage.cues.items()]
    declared += [(name, table.kind) for name, table in config.tables.items()]
    names = [name for name, _ in declared]
    if not names:
        raise InputError("`sgs` is on but has no cue: enable its head, a scorer or a table.")
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two scorers or tables declare the cue {duplicates[0]!r}. Rename one.")
    return dict(declared)
