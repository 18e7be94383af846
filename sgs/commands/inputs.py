"""The inputs that `test` and `ablate` find under the output directory."""

from pathlib import Path
from typing import Any

from sgs.config import EvalConfig
from sgs.data.layout import resolve_directory
from sgs.detectors.hammer.checkpoints import find_run_checkpoint
from sgs.evaluation.results.provenance import DEMO_DIRECTORY

DEMO = Path("demo")


def resolve_inputs[C: EvalConfig](
    config: C, output_directory: Path, log_num: str | None, epoch: str | None = None
) -> C:
    """Find the checkpoint of run `log_num`, resolve directories, and write the demo sample."""
    config = _resolve_directories(config)
    if config.checkpoint is None and log_num is not None:
        checkpoint = find_run_checkpoint(output_directory, log_num, epoch or config.default_epoch)
        config = config.model_copy(update={"checkpoint": checkpoint})
    if [entry.path for entry in config.val_file] != [DEMO] or DEMO.is_file():
        return config
    from sgs.data.demo import write_demo

    path = write_demo(output_directory / DEMO_DIRECTORY)
    return config.model_copy(
        update={"val_file": [config.val_file[0].model_copy(update={"path": path})]}
    )


def _resolve_directories[C: EvalConfig](config: C) -> C:
    """Replace each DGM4+ directory in `val_file` and `ablation.tune_file` by its record file."""
    update: dict[str, Any] = {"val_file": [resolve_directory(e, config) for e in config.val_file]}
    if (ablation := getattr(config, "ablation", None)) and ablation.tune_file:
        entries = [resolve_directory(entry, config) for entry in ablation.tune_file]
        update["ablation"] = ablation.model_copy(update={"tune_file": entries})
    return config.model_copy(update=update)
