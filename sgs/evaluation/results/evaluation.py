"""A run as plain data, and the two ways to get one: evaluate records, or load a finished run."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from sgs.base.errors import InputError, collect_errors, raise_problems
from sgs.base.store import Row
from sgs.config import EvalConfig
from sgs.data.groups import assign_record_groups
from sgs.data.masks import PackedMask
from sgs.data.predictions import Columns
from sgs.data.record import Record
from sgs.data.records import read_records
from sgs.data.slices import list_slice_values
from sgs.evaluation.inference.pipeline import Pipeline, build_pipeline
from sgs.evaluation.inference.run import Inference, run_inference
from sgs.evaluation.metrics.paired import Comparison
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.results.column_metrics import read_row_metrics
from sgs.evaluation.results.predictions import build_columns
from sgs.evaluation.results.provenance import Provenance, build_provenance
from sgs.evaluation.results.reading import (
    SLICE_PREFIX,
    build_stored_records,
    find_predictions_file,
    read_columns,
    read_metrics,
)
from sgs.evaluation.results.slices import PairedRows
from sgs.fusion.outputs import BoolArray, Float32Array, Float64Array, IndexArray
from sgs.fusion.setting import FusionSetting
from sgs.runtime.processes import SINGLE_PROCESS, ProcessGroup


@dataclass(frozen=True)
class Evaluation:
    """A run's records, predictions and provenance. It holds no model, and no open file.

    The predictions file omits the last three fields, so they are empty after `load`.
    `restore_rows` recovers what a figure needs of them.
    """

    records: Sequence[Record]
    columns: Columns
    provenance: Provenance
    path: Path | None = None  # The predictions file that the run was loaded from.
    subjects: Sequence[PackedMask | None] = ()  # By row.
    embeddings: Sequence[Mapping[str, Float32Array]] = ()  # By row.
    reference: Mapping[str, Float64Array] = field(default_factory=dict)  # Authentic cue values.

    @classmethod
    def build(cls, inference: Inference, config: EvalConfig, setting: FusionSetting | None) -> Self:
        """Fuse the outputs of `inference` under `setting`, which `config` describes."""
        columns = build_columns(inference, setting)
        records = [item.record for item in inference.items]
        for column in records[0].slice_values or ():
            columns[SLICE_PREFIX + column] = list_slice_values(records, column)
        return cls(
            records,
            columns,
            build_provenance(inference, config, setting, columns),
            subjects=inference.list_subjects(),
            embeddings=inference.list_embeddings(),
            reference=setting.calibration.reference if setting and setting.calibration else {},
        )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load a run's directory, its `evaluation` directory or a predictions file."""
        predictions = find_predictions_file(path)
        columns, provenance = read_columns(predictions), Provenance.parse(read_metrics(predictions))
        return cls(build_stored_records(columns), columns, provenance, predictions)

    def get_row(self, index: int) -> Row:
        return {name: column[index] for name, column in self.columns.items()}

    def generate_rows(self) -> Iterator[Row]:
        names = list(self.columns)
        for values in zip(*self.columns.values(), strict=True):
            yield dict(zip(names, values, strict=True))

    @cached_property
    def errors(self) -> dict[int, str]:
        return {index: error for index, error in enumerate(self.columns["error"]) if error}

    @property
    def image_hashes(self) -> Sequence[str | None]:
        return self.columns.get("image_sha256") or [None] * len(self.records)

    @cached_property
    def is_scored(self) -> BoolArray:
        return np.array([error is None for error in self.columns["error"]])

    @cached_property
    def is_in_metrics(self) -> BoolArray:
        """Whether each row counts in the metrics: it has a label, and no error."""
        return self.is_scored & np.array([record.fake_cls is not None for record in self.records])

    @cached_property
    def cues(self) -> dict[str, Float64Array]:
        """Each cue's values, with NaN where it abstains."""
        names = (name for name in self.columns if name.startswith("cue_"))
        return {name.removeprefix("cue_"): np.array(self.columns[name], float) for name in names}

    @cached_property
    def row_metrics(self) -> dict[str, RowMetrics]:
        """The per-row results of `hammer` (the base detector), `scene` and `fused`, where on."""
        return read_row_metrics(self.columns, self.records)

    @property
    def final_system(self) -> str:
        """The most complete of the systems in `row_metrics`."""
        return next(name for name in ("fused", "hammer", "scene") if name in self.row_metrics)

    def assign_groups(self, rows: BoolArray) -> IndexArray:
        """Return the index of the news item of each selected row."""
        records, hashes = compress(self.records, rows), compress(self.image_hashes, rows)
        return assign_record_groups(list(records), list(hashes))

    @cached_property
    def paired_rows(self) -> PairedRows:
        """The detector alone, then fused; or the one system that has metrics."""
        name = self.provenance.detector
        titles = {"hammer": name, "fused": f"{name} + SGS"} if name else {"scene": "Scene alone"}
        if method_name := self.provenance.config.get("method_name"):
            titles[self.final_system] = method_name
        systems = {titles[s]: self.row_metrics[s] for s in titles if s in self.row_metrics}
        return PairedRows(systems, self.records, self.image_hashes)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The comparison of `paired_rows` on all the rows that count; empty if there are none."""
        return self.paired_rows.compare_rows(self.is_in_metrics) if self.is_in_metrics.any() else []


def check_inputs(config: EvalConfig) -> tuple[list[Record], Pipeline]:
    """Read the records and build the pipeline, and report their problems together."""
    problems: list[str] = []
    require_images = config.detector_table is None or config.sgs is not None
    with collect_errors(problems):
        pipeline = build_pipeline(config)
        require_images = pipeline.needs_images
        if pipeline.fusion and pipeline.detector and pipeline.detector.name == config.method_name:
            raise InputError(f"method_name {config.method_name!r} is the detector's name.")
    with collect_errors(problems):
        records = read_records(
            config, require_images=require_images, slices=config.slices, where=config.where
        )
    raise_problems(problems)
    return records, pipeline


def infer_records(
    records: Sequence[Record],
    pipeline: Pipeline,
    output_directory: Path | None = None,
    *,
    show_progress: bool = True,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> Inference:
    """Run the models. Outputs stored under `output_directory` are reused, and new ones added."""
    with ThreadPoolExecutor(1) as pool:
        # Stores are named by the hashes of their weights, which need no records.
        settings = [
            pool.submit(getattr, s, "settings") for s in pipeline.stages if output_directory
        ]
        items = pipeline.create_items(records)
        for future in settings:
            future.result()
    return run_inference(
        items, pipeline, output_directory, show_progress=show_progress, processes=processes
    )


def evaluate_records(
    records: Sequence[Record],
    pipeline: Pipeline,
    output_directory: Path | None = None,
    *,
    show_progress: bool = True,
) -> Evaluation:
    """Run the models as `infer_records` does, and fuse their outputs as the config says."""
    inference = infer_records(records, pipeline, output_directory, show_progress=show_progress)
    return Evaluation.build(inference, pipeline.config, pipeline.fusion)


def evaluate_config(config: EvalConfig, output_directory: Path | None = None) -> Evaluation:
    return evaluate_records(*check_inputs(config), output_directory)
