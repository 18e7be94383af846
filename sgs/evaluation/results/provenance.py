"""What produced a run's predictions: its settings, the hashes of its inputs, and its caveats."""

import platform
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from sgs.base.files import hash_file
from sgs.base.store import Row, hash_values
from sgs.config import EvalConfig
from sgs.data.decoding import MISSING_IMAGE
from sgs.data.predictions import Columns
from sgs.evaluation.inference.run import Inference
from sgs.fusion.setting import FusionSetting, get_calibration_file

DEMO_DIRECTORY = "demo-sample"
# The keys that change no score or metric.
UNHASHED_KEYS = {"batch_size_val", "workers", "report", "recompute", "method_name", "slices"}
GIT_TIMEOUT_SECONDS = 5
LIBRARIES = ("hammer-sgs", "torch", "timm", "transformers", "tokenizers", "pillow", "numpy")
DGM4_TEST_ROWS, DGM4_TEST_IDS = 50_705, 18_360


@dataclass(frozen=True)
class Provenance:
    """The fields of the metrics file that the predictions do not determine, as JSON values.

    The last four fields are empty for a run that stores no outputs. Every field has its default
    for a predictions file with no metrics file beside it.
    """

    detector: str | None = None  # The base detector's name.
    rows: Mapping[str, Any] = field(default_factory=dict)  # Counts of skipped and truncated rows.
    published: Mapping[str, float] | None = None  # The detector's published metrics on this data.
    notes: Sequence[str] = ()
    fusion: Row | None = None  # The cues' `weights` and `kinds`, and the `threshold`.
    config: Row = field(default_factory=dict)
    hashes: Row = field(default_factory=dict)
    runtimes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    working_directory: str | None = None  # Where the relative paths in `config` start.

    @classmethod
    def parse(cls, metrics: Row) -> Self:
        """Read the fields from the contents of a metrics file."""
        values = {f.name: metrics[f.name] for f in fields(cls) if f.name in metrics}
        # A file that does not name its detector is older than all but HAMMER and score tables.
        is_hammer = metrics.get("hammer") and not metrics.get("config", {}).get("detector_table")
        return cls(**{"detector": "HAMMER" if is_hammer else None, **values})


def build_provenance(
    inference: Inference, config: EvalConfig, setting: FusionSetting | None, columns: Columns
) -> Provenance:
    """Describe the run whose predictions, from `inference` under `setting`, are `columns`."""
    detector, stores = inference.pipeline.detector, inference.stores.stores
    unscored_count = len(inference.errors)
    skipped_count = columns["hammer_flag"].count(None) - unscored_count if detector else 0
    rows = {
        "skipped_by_cascade": skipped_count,
        "skipped_missing": inference.read_summary.skipped_missing_count,
        "without_image": sum(image is MISSING_IMAGE for image in inference.images),
        "truncated": sum(bool(image and image.truncated) for image in inference.images),
    }
    stored: dict[str, Any] = {}
    if any(store.directory for store in stores.values()):
        models = {
            s.name: store for s, store in stores.items() if s is not inference.pipeline.images
        }
        calibration = get_calibration_file(config)
        stored["hashes"] = {
            "detector": detector and detector.compute_identity(),
            "models": {name: store.settings for name, store in models.items()},
            "calibration": calibration and hash_file(calibration),
            "data": {str(path): hash_file(path) for path in inference.read_summary.files},
            "inputs": hash_inputs(inference, config, setting),
            "images": hash_values([item.image_key for item in inference.items]),
        }
        stored["runtimes"] = {name: sorted(store.runtimes) for name, store in models.items()}
        stored["versions"] = {"python": platform.python_version()}
        stored["versions"] |= {name: version(name) for name in LIBRARIES}
        stored["versions"] |= {"commit": commit} if (commit := read_commit()) else {}
        stored["working_directory"] = str(Path.cwd())
    return Provenance(
        detector=detector.name if detector else None,
        rows=rows,
        published=detector.published if detector and _is_dgm4_test(inference) else None,
        notes=_build_notes(inference, config, setting, rows),
        fusion=_describe_fusion(setting) if setting else None,
        config=config.model_dump(mode="json"),
        **stored,
    )


def hash_inputs(inference: Inference, config: EvalConfig, setting: FusionSetting | None) -> str:
    """Return a hash that is equal for runs with equal settings and inputs of equal content."""
    paths = [*inference.read_summary.files, *(table.path for table in config.score_tables)]
    return hash_values(
        config.model_dump(mode="json", exclude=UNHASHED_KEYS),
        [hash_file(path) for path in (*paths, get_calibration_file(config)) if path],
        setting and setting.identify_rule(),
        [(stage.settings, keys) for stage, keys in inference.stores.keys.items()],
    )


def read_commit(root: Path = Path(__file__).parents[3]) -> str | None:
    """Return the Git commit of the checkout `root`, with `-dirty` if a tracked file has changed.

    Return None if `root` is not a checkout, as after `pip install`, or if Git cannot run.
    """
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, cwd=root, stderr=subprocess.DEVNULL, text=True, timeout=GIT_TIMEOUT_SECONDS
        ).strip()
    return None


def _is_dgm4_test(inference: Inference) -> bool:
    records = [item.record for item in inference.items]
    return (
        inference.pipeline.config.perturb is None
        and len(records) == DGM4_TEST_ROWS
        and len({record.id for record in records}) == DGM4_TEST_IDS
        and all(record.dataset == "dgm4" for record in records)
    )


def _describe_fusion(setting: FusionSetting) -> Row:
    return {
        "weights": dict.fromkeys(setting.kinds, 0.0) | setting.get_weights(),
        "threshold": setting.compute_threshold(),
        "false_alarm_rate": setting.false_alarm_rate,
        "kinds": dict(setting.kinds),
    }


def _build_notes(
    inference: Inference, config: EvalConfig, setting: FusionSetting | None, rows: Mapping[str, int]
) -> list[str]:
    detector, errors = inference.pipeline.detector, inference.errors
    notes = [*inference.pipeline.list_detector_notes(), *inference.read_summary.notes]
    if errors:
        row, error = next(iter(errors.items()))
        notes.append(
            f"{len(errors):,} of {len(inference.items):,} rows could not be scored, and count in "
            f"no figure. The first is row {row}: {error}"
        )
    if rows["without_image"]:
        notes.append(
            f"{rows['without_image']:,} rows have no image file. They count in every metric, since "
            "no model reads images, and are grouped by `id` and image path, not by image content."
        )
    if rows["truncated"]:
        notes.append(
            f"{rows['truncated']:,} rows have a truncated JPEG. They are scored and counted in the "
            "metrics, as in the original."
        )
    if any(DEMO_DIRECTORY in entry.path.parts for entry in config.val_file):
        notes.append("The demo has so few photos that it shows the workflow, not accuracy.")
    if detector is None:
        notes.append("The detector is off: the scene was checked, but not edited faces or words.")
    elif rows["skipped_by_cascade"]:
        notes.append(
            f"The cascade skipped {detector.name} on {rows['skipped_by_cascade']:,} rows, so "
            f"{detector.name} alone has no figures. `fusion.cascade=flag` fills them in."
        )
    if setting and not setting.get_weights():
        result = f"the fused outputs equal {detector.name}'s" if detector else "no row is flagged"
        notes.append(f"Every cue's weight is 0, so there is no scene score, and {result}.")
    sgs = config.sgs
    if sgs and sgs.head and sgs.segmenter.type != "head" and not config.fusion.calibration:
        notes.append(
            "The head's calibration was made with its own masks, so with this segmenter the "
            "false-alarm rate may differ. `sgs calibrate` makes one that fits."
        )
    if any(item.record.dataset == "dgm4plus" for item in inference.items):
        notes.append(
            "DGM4+: every image counts as a scene mismatch, so `origin` is read as a fake with a "
            "truthful caption; `sgs submit` uses the challenge's labels instead. "
            "Its boxes are unannotated and stay out of the IoU. Its images "
            "are generated, and differ from real photos in more than their scenes."
        )
    return notes
