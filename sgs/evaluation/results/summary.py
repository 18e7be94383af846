"""The contents of a run's metrics file: figures, slices and what produced them."""

import platform
import re
from importlib.metadata import version
from typing import Any

import numpy as np

from sgs.base.files import hash_file
from sgs.base.store import Store, hash_values
from sgs.data.decoding import MISSING_IMAGE
from sgs.data.record import PRISTINE
from sgs.evaluation.metrics.values import (
    Metrics,
    compute_auc,
    compute_mean_percent,
    compute_metrics,
    count_metric_rows,
)
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.arrays import BoolArray
from sgs.fusion.setting import get_calibration_file

VERSION = 1
DEMO_DIRECTORY = "demo-sample"
SYSTEMS = ("hammer", "scene", "fused")
LIBRARIES = ("hammer-sgs", "torch", "timm", "transformers", "tokenizers", "pillow", "numpy")

DGM4_TEST_ROWS, DGM4_TEST_IDS = 50_705, 18_360


def summarize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    known, scene = evaluation.labels.known, evaluation.scene
    scored = np.array([image is not None for image in evaluation.inference.images])
    return {
        "version": VERSION,
        "units": "percent",
        "detector": detector.name if (detector := evaluation.inference.pipeline.detector) else None,
        "rows": {
            "total": len(known),
            "in_metrics": int(known.sum()),
            "errors": len(evaluation.errors),
            "unlabelled": int((scored & ~known).sum()),
            "skipped_by_cascade": int(evaluation.fused.skipped.sum()) if evaluation.fused else 0,
            "skipped_missing": evaluation.read_summary.skipped_missing_count,
            "without_image": _count_missing_images(evaluation),
            "truncated": _count_truncated(evaluation),
            "by_metric": count_metric_rows(next(iter(evaluation.grades.values())).select(known)),
        },
        **_compute_system_metrics(evaluation, known),
        "abstained": compute_mean_percent(np.isnan(scene.scene_scores[scored])) if scene else None,
        "cues": _compute_cue_metrics(evaluation),
        "published": detector.published if detector and _is_dgm4_test(evaluation) else None,
        "slices": _compute_slices(evaluation),
        "notes": _build_notes(evaluation),
        "fusion": _describe_fusion(evaluation),
        "config": evaluation.config.model_dump(mode="json"),
        "hashes": _collect_hashes(evaluation),
        "runtimes": {
            name: sorted(store.runtimes) for name, store in _get_stores(evaluation).items()
        },
        "versions": {"python": platform.python_version(), **{n: version(n) for n in LIBRARIES}},
    }


def get_outlets(evaluation: Evaluation) -> list[str]:
    """Return each row's news outlet, or "": DGM4 names it in the path of the item's original."""
    records = [item.record for item in evaluation.items]
    keys = [record.news_item or index for index, record in enumerate(records)]
    found = {
        key: match[1]
        for key, record in zip(keys, records, strict=True)
        if record.dataset != "dgm4plus"  # Its `origin` directory names a class.
        and (match := re.search(r"(?:^|[/\\])origin[/\\]([^/\\]+)[/\\]", record.image))
    }
    return [found.get(key, "") for key in keys]


def _count_missing_images(evaluation: Evaluation) -> int:
    return sum(image is MISSING_IMAGE for image in evaluation.inference.images)


def _count_truncated(evaluation: Evaluation) -> int:
    return sum(bool(image and image.truncated) for image in evaluation.inference.images)


def _compute_system_metrics(evaluation: Evaluation, rows: BoolArray) -> dict[str, Metrics | None]:
    found = {
        name: compute_metrics(grades.select(rows)) for name, grades in evaluation.grades.items()
    }
    return {name: found.get(name) for name in SYSTEMS}


def _compute_slices(evaluation: Evaluation) -> dict[str, Any]:
    known = evaluation.labels.known
    classes = np.array([item.record.fake_cls or "" for item in evaluation.items])
    sources = np.array(get_outlets(evaluation))
    by_type: dict[str, Any] = {}
    by_outlet = {}
    for name in sorted(set(classes[known].tolist())):
        rows = known & (classes == name)
        by_type[name] = {"rows": int(rows.sum()), **_compute_system_metrics(evaluation, rows)}
        # One class has no ROC curve, so it is ranked against the pristine rows.
        versus = rows | (known & (classes == PRISTINE))
        for system, grades in evaluation.grades.items():
            by_type[name][system]["AUC_cls"] = compute_auc(
                grades.scores[versus], grades.fake[versus]
            )
    for name in sorted(set(sources[known].tolist()) - {""}):
        rows = known & (sources == name)
        by_outlet[name] = {"rows": int(rows.sum()), **_compute_system_metrics(evaluation, rows)}
    return {"type": by_type, "outlet": by_outlet}


def _compute_cue_metrics(evaluation: Evaluation) -> dict[str, Metrics]:
    known, fake = evaluation.labels.known, evaluation.labels.fake
    cues = evaluation.outputs.scene.cues if evaluation.outputs.scene else {}
    return {
        name: {
            "AUC_cls": compute_auc(cue[known], fake[known]),
            "abstained": compute_mean_percent(np.isnan(cue[known])),
        }
        for name, cue in cues.items()
    }


def _is_dgm4_test(evaluation: Evaluation) -> bool:
    records = [item.record for item in evaluation.items]
    return (
        len(records) == DGM4_TEST_ROWS
        and len({record.id for record in records}) == DGM4_TEST_IDS
        and all(record.dataset == "dgm4" for record in records)
    )


def get_detector_notes(evaluation: Evaluation) -> list[str]:
    if (detector := evaluation.inference.pipeline.detector) is None:
        return []
    note = (
        f"precision=fast: {detector.name}'s figures are close to the exact ones, but not the same."
    )
    is_approximate = detector.runs_model and evaluation.config.precision == "fast"
    return [*detector.get_notes(), *[note] * is_approximate]


def _build_notes(evaluation: Evaluation) -> list[str]:
    config, fused = evaluation.config, evaluation.fused
    notes = [*get_detector_notes(evaluation), *evaluation.read_summary.notes]
    if evaluation.errors:
        row, error = next(iter(evaluation.errors.items()))
        notes.append(
            f"{len(evaluation.errors):,} rows could not be scored and are left out of the metrics; "
            f"see `error` in the predictions. Row {row}: {error}"
        )
    if missing_count := _count_missing_images(evaluation):
        notes.append(
            f"{missing_count:,} rows have no image file. They count in every metric, since no "
            "model reads images, and are grouped by `id` and image path instead of image content."
        )
    if truncated_count := _count_truncated(evaluation):
        notes.append(
            f"{truncated_count:,} rows have a truncated JPEG. They are scored and counted in the "
            "metrics, as in the original."
        )
    if any(DEMO_DIRECTORY in entry.path.parts for entry in config.val_file):
        notes.append("The demo has so few photos that it shows the workflow, not accuracy.")
    if evaluation.outputs.base is None:
        notes.append("The detector is off: the scene was checked, but not edited faces or words.")
    if fused and evaluation.base is None and (detector := evaluation.inference.pipeline.detector):
        name = detector.name
        notes.append(
            f"The cascade skipped {name} on {fused.skipped.sum():,} rows, so {name} alone has no "
            "figures. `fusion.cascade=flag` fills them in."
        )
    sgs = config.sgs
    if sgs and sgs.head and sgs.segmenter.type != "head" and not config.fusion.calibration:
        notes.append(
            "The head's calibration was made with its own masks, so with this segmenter the "
            "false-alarm rate may differ. `sgs calibrate` makes one that fits."
        )
    if any(item.record.dataset == "dgm4plus" for item in evaluation.items):
        notes.append(
            "DGM4+: every image counts as a scene mismatch, so `origin` is read as a fake with a "
            "truthful caption; `sgs submit` uses the challenge's labels instead. "
            "Its boxes are unannotated and stay out of the IoU. Its images "
            "are generated, and differ from real photos in more than their scenes."
        )
    return notes


def _describe_fusion(evaluation: Evaluation) -> dict[str, Any] | None:
    if (rule := evaluation.fusion) is None:
        return None
    return {
        "weights": {name: rule.get_weights().get(name, 0.0) for name in rule.kinds},
        "threshold": rule.compute_threshold(),
        "false_alarm_rate": rule.false_alarm_rate,
    }


def _get_stores(evaluation: Evaluation) -> dict[str, Store[Any]]:
    """Return the models' stores, by stage name. The first store holds only image sizes."""
    return {stage.name: store for stage, store in [*evaluation.inference.stores.stores.items()][1:]}


def _collect_hashes(evaluation: Evaluation) -> dict[str, Any]:
    calibration = get_calibration_file(evaluation.config)
    detector = evaluation.inference.pipeline.detector
    return {
        "detector": detector and detector.compute_identity(),
        "models": {name: store.settings for name, store in _get_stores(evaluation).items()},
        "calibration": calibration and hash_file(calibration),
        "data": {str(path): hash_file(path) for path in evaluation.read_summary.files},
        "inputs": evaluation.input_hash,
        "images": hash_values([item.image_key for item in evaluation.items]),
    }
