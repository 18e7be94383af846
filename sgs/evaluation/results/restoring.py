"""Recover what a figure needs of a loaded run: its images, its masks and its calibration."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hammer.captions import Caption
from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.config import EvalConfig, parse_config
from sgs.config.fields import Dataset
from sgs.data.layout import infer_data_root
from sgs.data.masks import PackedMask
from sgs.data.record import Record, parse_record
from sgs.evaluation.inference.head_stage import HeadStage
from sgs.evaluation.inference.items import create_items
from sgs.evaluation.inference.plugin_stages import SegmenterStage
from sgs.evaluation.inference.stores import open_store
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.calibration import Calibration
from sgs.fusion.outputs import Float64Array
from sgs.fusion.setting import get_calibration_file
from sgs.scoring.base import Scores

_NO_TOKENS = np.zeros(0, dtype=np.int32)


def restore_rows(run: Evaluation, indices: Sequence[int], data_root: Path | None) -> Evaluation:
    """Return the rows `indices` of a loaded run, with their images' paths, masks and `reference`.

    A mask is None if its store was deleted, and `reference` is empty if the calibration changed.
    """
    if not run.provenance.config or not run.provenance.hashes:
        raise InputError(
            f"The metrics file beside {run.path} is missing or malformed. It has the run's "
            "thresholds and the location of its images."
        )
    config = parse_config(EvalConfig, run.provenance.config, origin=f"The run {run.path}")
    records = [_find_record(run, index, config, data_root) for index in indices]
    return replace(
        run,
        records=records,
        columns={name: [column[i] for i in indices] for name, column in run.columns.items()},
        subjects=_read_subjects(run, records, config),
        reference=_load_reference(run, config),
    )


def get_output_directory(run: Evaluation) -> Path:
    """Return the `--output_dir` of a loaded run."""
    assert run.path is not None
    return run.path.resolve().parent.parent.parent


def _find_record(run: Evaluation, index: int, config: EvalConfig, data_root: Path | None) -> Record:
    """Return a record whose source is the image that the run scored."""
    row = run.get_row(index)
    dataset = row.get("dataset") or config.dataset or run.records[index].dataset
    fields = {name: row[name] for name in ("id", "image", "text")}
    roots = [data_root] if data_root else _list_data_roots(run, config, dataset)
    records = [parse_record(fields, row["row"], f"{root}/", dataset) for root in roots]
    existing = [record for record in records if Path(str(record.source)).is_file()]
    for record in existing:
        if row.get("image_sha256") in (None, hash_file(str(record.source))):
            return replace(record, perturbation=config.perturb)
    problem = "has changed since the run" if existing else "does not exist"
    raise InputError(
        f"The image of row {row['row']}, {(existing or records)[0].source!s}, {problem}. "
        "Pass --data_root if the images have moved."
    )


def _read_subjects(
    run: Evaluation, records: Sequence[Record], config: EvalConfig
) -> list[PackedMask | None]:
    settings = run.provenance.hashes["models"]
    name = SegmenterStage.name if SegmenterStage.name in settings else HeadStage.name
    if name not in settings:
        return [None] * len(records)
    # Store keys do not depend on tokens, so the run's vocabulary is not needed.
    caption = Caption(_NO_TOKENS, _NO_TOKENS, _NO_TOKENS, cut=False)
    items = create_items(records, lambda texts: [caption] * len(texts))
    keys = [item.key if name == HeadStage.name else item.image_key for item in items]
    if config.sgs and config.sgs.segmenter.type == "precomputed":
        with suppress(InputError):  # Its keys hash the mask files, which may have been deleted.
            keys = list(map(SegmenterStage(config.sgs.segmenter).get_key, items))
    store = open_store(name, Scores.parse, settings[name], get_output_directory(run))
    store.read_outputs(set(keys))
    return [store.outputs[key].subject if key in store.outputs else None for key in keys]


def _list_data_roots(run: Evaluation, config: EvalConfig, dataset: Dataset) -> list[Path]:
    roots = []
    for entry in config.val_file:
        root = entry.data_root or config.data_root
        for path in _list_path_candidates(run, root or entry.path):
            with suppress(InputError):  # A preset searches for its root, and may not find it.
                roots.append(path if root else infer_data_root(path, dataset))
    return roots or [Path.cwd()]


def _list_path_candidates(run: Evaluation, path: Path) -> list[Path]:
    """List the locations of a run's `path`, allowing for a project that has moved."""
    recorded = Path(run.provenance.working_directory or Path.cwd())
    bases = recorded, Path.cwd(), *get_output_directory(run).parents
    return list(dict.fromkeys(base / path for base in bases))


def _load_reference(run: Evaluation, config: EvalConfig) -> dict[str, Float64Array]:
    path = get_calibration_file(config)
    for candidate in _list_path_candidates(run, path) if path else ():
        with suppress(OSError, InputError):
            if hash_file(candidate) == run.provenance.hashes.get("calibration"):
                return dict(Calibration.load(candidate).reference)
    return {}
