"""From records to fused and graded outputs: the path that every command shares."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

from sgs.base.errors import collect_errors, raise_problems
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.config import EvalConfig
from sgs.data.record import ReadSummary, Record
from sgs.data.records import read_records
from sgs.evaluation.inference.items import Item, assign_item_groups
from sgs.evaluation.inference.pipeline import Pipeline, build_pipeline
from sgs.evaluation.inference.run import Inference, run_inference
from sgs.evaluation.metrics.grades import Grades, grade_detections
from sgs.evaluation.metrics.labels import Labels, build_labels, get_piece_labels
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.fusion.arrays import Detections, RawOutputs
from sgs.fusion.fuse import FusedOutputs, fuse_outputs
from sgs.fusion.setting import FusionSetting, get_calibration_file
from sgs.runtime.processes import SINGLE_PROCESS, ProcessGroup

SPEED_KEYS = {"batch_size_val", "workers", "report", "recompute"}


@dataclass(frozen=True)
class Evaluation:
    """Stored outputs under one fusion setting. Everything here is a pure function of those."""

    inference: Inference
    config: EvalConfig
    fusion: FusionSetting | None

    @property
    def items(self) -> Sequence[Item]:
        return self.inference.items

    @property
    def errors(self) -> Mapping[int, str]:
        return self.inference.errors

    @property
    def outputs(self) -> RawOutputs:
        return self.inference.outputs

    @property
    def read_summary(self) -> ReadSummary:
        """The files that the records came from; empty for records built in memory."""
        return self.items[0].record.read_summary or ReadSummary()

    @cached_property
    def labels(self) -> Labels:
        return self.build_labels(self.items)

    def build_labels(self, items: Sequence[Item]) -> Labels:
        """`items` are this run's, possibly with other labels."""
        sizes = [image.size if image else None for image in self.inference.images]
        pieces = [get_piece_labels(item, self.config.max_words) for item in items]
        return build_labels([item.record for item in items], sizes, pieces)

    @cached_property
    def scene(self) -> FusedOutputs | None:
        """The scene's cues alone."""
        return fuse_outputs(replace(self.outputs, base=None), self.fusion) if self.fusion else None

    @cached_property
    def fused(self) -> FusedOutputs | None:
        fusion, outputs = self.fusion, self.outputs
        return fuse_outputs(outputs, fusion) if fusion and outputs.base else None

    @property
    def base(self) -> Detections | None:
        """The detector alone, which is undefined once the cascade has skipped a row."""
        return None if self.fused and self.fused.skipped.any() else self.outputs.base

    @cached_property
    def grades(self) -> dict[str, Grades]:
        """Those of `hammer` (the base detector), `scene` and `fused` that are on, for every row."""
        grades = {}
        if self.base:
            grades["hammer"] = grade_detections(self.base, self.labels)
        if self.scene:
            scene_grades = grade_detections(self.scene.detections, self.labels)
            grades["scene"] = scene_grades.rank_by_scene(self.scene.scene_scores)
        if self.fused:
            grades["fused"] = grade_detections(self.fused.detections, self.labels)
        return grades

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The detector alone, then fused; or the one system that has metrics."""
        known, grades = self.labels.known, self.grades
        if not known.any():
            return []
        name = (detector := self.inference.pipeline.detector) and detector.name
        names = (
            {"hammer": f"{name}", "fused": f"{name} + SGS"} if name else {"scene": "Scene alone"}
        )
        systems = {
            title: grades[key].select(known) for key, title in names.items() if key in grades
        }
        groups = assign_item_groups(compress(self.items, known))
        return compare_systems(systems, groups, resamples=1000 if len(systems) > 1 else 0)

    @cached_property
    def input_hash(self) -> str:
        """Equal for runs whose settings, and the content of whose inputs, are equal."""
        config = self.config
        paths = [*self.read_summary.files, *(table.path for table in config.score_tables)]
        return hash_values(
            config.model_dump(mode="json", exclude=SPEED_KEYS),
            [hash_file(path) for path in (*paths, get_calibration_file(config)) if path],
            self.fusion and self.fusion.hash_rule_files(),
            [(stage.settings, keys) for stage, keys in self.inference.stores.keys.items()],
        )


def check_inputs(config: EvalConfig) -> tuple[list[Record], Pipeline]:
    """Read the records and build the pipeline, and report their problems together."""
    problems: list[str] = []
    require_images = config.detector_table is None or config.sgs is not None
    with collect_errors(problems):
        pipeline = build_pipeline(config)
        require_images = pipeline.needs_images
    with collect_errors(problems):
        records = read_records(config, require_images=require_images)
    raise_problems(problems)
    return records, pipeline


def evaluate_records(
    records: Sequence[Record],
    pipeline: Pipeline,
    output_directory: Path | None = None,
    *,
    show_progress: bool = True,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> Evaluation:
    """Reuse, and add to, the outputs stored under `output_directory`."""
    with ThreadPoolExecutor(1) as pool:
        # Stores are named by the hashes of their weights, which need no records.
        settings = [
            pool.submit(getattr, s, "settings") for s in pipeline.stages if output_directory
        ]
        items = pipeline.create_items(records)
        for future in settings:
            future.result()
    inference = run_inference(
        items, pipeline, output_directory, show_progress=show_progress, processes=processes
    )
    return Evaluation(inference, pipeline.config, pipeline.fusion)


def evaluate_config(config: EvalConfig, output_directory: Path | None = None) -> Evaluation:
    return evaluate_records(*check_inputs(config), output_directory)
