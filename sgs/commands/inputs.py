"""The inputs that `test` and `ablate` find under the output directory."""

from pathlib import Path

from sgs.config import EvalConfig
from sgs.detectors.hammer.checkpoints import find_run_checkpoint
from sgs.evaluation.results.summary import DEMO_DIRECTORY

DEMO = Path("demo")


def resolve_inputs[C: EvalConfig](
    config: C, output_directory: Path, log_num: str | None, epoch: str | None = None
) -> C:
    """Fill in the checkpoint of the run `log_num`, and write the sample of `val_file: demo`."""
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
